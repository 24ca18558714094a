"""One shape's part of a race: targets take turns in short slices, over rounds of fresh processes.

Whatever disturbs the machine then hits neighbouring slices alike, and cancels in their ratio.
Each machine has its own turns, at the same time as the others.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from gpux_tui.accuracy.judge import Judge
from gpux_tui.bench.meters import LoadMeter
from gpux_tui.bench.statistics import min_turns
from gpux_tui.bench.trial import Trial
from gpux_tui.workers.failures import OutOfMemory

_MAX_TURNS_PER_ROUND = 200
_TURNS_FOR_FIXED_RUNS = 12  # A round with a given number of runs has at most this many turns.
_MIN_RUNS_PER_ROUND = 2
_MAX_WARMUP_SECONDS = 1.0


def _split_evenly(total: int, part_count: int) -> list[int]:
    size, remainder = divmod(total, part_count)
    return [size + 1 if index < remainder else size for index in range(part_count)]


def _is_due(turn: int, own_turns: int, all_turns: int) -> bool:
    """Return whether a target takes this turn, so that its own are spread evenly over all."""
    return (turn + 1) * own_turns // all_turns > turn * own_turns // all_turns


@dataclass(frozen=True)
class Pace:
    """How long a race measures each target, and for which goal."""

    budget: float  # These seconds are for each target and shape, over all rounds.
    runs: int | None = None  # A number of runs replaces the budget.
    warmup: int | None = None
    goal: str = "latency"
    rounds: int = 3

    def runs_by_round(self) -> Sequence[int | None]:
        """Return the number of runs in each round, or None for each if the budget decides."""
        if not self.runs:
            return [None] * self.rounds
        if self.runs < _MIN_RUNS_PER_ROUND * self.rounds:  # So few are not worth fresh processes.
            return [self.runs]
        return _split_evenly(self.runs, self.rounds)


class _Round(NamedTuple):
    number: int
    runs: int | None  # With None, the budget decides.


@dataclass
class Scheduler:
    """Loads, warms up and times the trials of one shape, and leaves the samples in their rows."""

    trials: Sequence[Trial]
    judge: Judge
    pace: Pace
    report: Callable[[str, float], None]  # It takes what is going on, and the share that is done.
    load_meters: dict[str | None, LoadMeter] = field(default_factory=dict)  # Each machine has one.
    race_started: float = field(default_factory=time.monotonic)
    measures_power: bool = False
    one_at_a_time: bool = False  # This becomes true if the targets do not fit in memory together.
    _abandoned: threading.Event = field(default_factory=threading.Event)

    def run(self) -> None:
        try:
            for number, runs in enumerate(self.pace.runs_by_round()):
                self._run_round(_Round(number, runs))
        finally:
            self._unload(self.trials)

    @property
    def _round_count(self) -> int:
        return len(self.pace.runs_by_round())

    def _unload(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            if not trial.resident:
                trial.unload()

    def _say(self, text: str, rounds_done: float) -> None:
        self.report(text, rounds_done / self._round_count)

    def _trials_in(self, round_: _Round) -> list[Trial]:
        """Return the trials that take part in a round, in the order in which to load them."""
        trials = [trial for trial in self.trials if trial.running]
        if round_.number > 0 and not round_.runs:
            # A run that takes longer than the whole budget is not repeated in later rounds.
            trials = [trial for trial in trials if trial.run_seconds < self.pace.budget]
        if round_.number % 2 == 1:
            trials.reverse()
        return trials

    def _run_round(self, round_: _Round) -> None:
        is_last = round_.number == self._round_count - 1
        waiting = self._trials_in(round_)
        while waiting:
            group = self._load_group(waiting, round_)
            self._measure_all_machines(group, round_)
            # Power comes after the last turns, so that a warmer GPU does not slow them.
            if self.measures_power and is_last:
                self._measure_power(group)
            for trial in group:
                trial.record_memory()
            self._unload(group)

    def _load_group(self, waiting: list[Trial], round_: _Round) -> list[Trial]:
        """Take from `waiting` as many trials as fit in memory together, and warm them up."""
        warmup_seconds = min(_MAX_WARMUP_SECONDS, self.pace.budget / 2)
        group: list[Trial] = []
        while waiting:
            if group and self.one_at_a_time:
                break
            trial = waiting.pop(0)
            with trial.failing_alone():
                try:
                    trial.load(round_.number, self.judge)
                except OutOfMemory:
                    if not group:
                        raise
                    trial.unload()
                    waiting.insert(0, trial)
                    self.one_at_a_time = True
                    break
                self._say(f"Warming up {trial.row.target}", round_.number)
                trial.warm_up(warmup_seconds, self.pace.warmup)
                group.append(trial)
        return group

    def _measure_all_machines(self, group: list[Trial], round_: _Round) -> None:
        """Measure each machine on a thread of its own. The first has this thread, and reports."""
        if not group:
            return
        by_machine: dict[str | None, list[Trial]] = {}
        for trial in group:
            by_machine.setdefault(trial.row.machine, []).append(trial)
        first, *others = by_machine.values()
        with ThreadPoolExecutor(max(len(others), 1)) as pool:
            futures = [pool.submit(self._measure_machine, trials, round_) for trials in others]
            try:
                self._measure_machine(first, round_, reports=True)
                for future in futures:
                    future.result()
            except BaseException:
                self._abandoned.set()
                raise

    def _measure_machine(self, trials: list[Trial], round_: _Round, reports: bool = False) -> None:
        sessions = [trial.session for trial in trials if trial.session]
        if not sessions:
            return
        machine = trials[0].row.machine
        if machine not in self.load_meters:
            self.load_meters[machine] = LoadMeter(sessions[0].host)
        worker_pids = [session.pid for session in sessions]
        with self.load_meters[machine].measuring(worker_pids):
            for share_done in self._take_turns(trials, round_.runs):
                if self._abandoned.is_set():
                    break
                if reports:
                    self._say("Measuring", round_.number + share_done)

    def _turn_count(self, trial: Trial, runs: int | None) -> int:
        """Return how many turns a trial takes in one round. A slow target takes fewer."""
        if runs:
            return min(runs, _TURNS_FOR_FIXED_RUNS)
        round_seconds = self.pace.budget / self.pace.rounds
        turns = max(round_seconds / trial.slice_seconds, min_turns(self.pace.rounds))
        return int(min(turns, _MAX_TURNS_PER_ROUND))

    def _take_turns(self, trials: list[Trial], runs: int | None) -> Iterator[float]:
        """Time the trials in turn, and yield the share that is done after each turn."""
        turn_counts = {trial: self._turn_count(trial, runs) for trial in trials}
        all_turns = max(turn_counts.values())
        for turn in range(all_turns):
            runs_in_turn = _split_evenly(runs, all_turns)[turn] if runs else None
            # The order alternates, so that no target always goes first.
            order = trials if turn % 2 == 1 else trials[::-1]
            for trial in order:
                if trial.session and _is_due(turn, turn_counts[trial], all_turns):
                    with trial.failing_alone():
                        trial.take_turn(turn, time.monotonic() - self.race_started, runs_in_turn)
            yield (turn + 1) / all_turns

    def _measure_power(self, group: list[Trial]) -> None:
        for trial in group:
            if trial.has_meter:
                self._say(f"Measuring the power of {trial.row.target}", self._round_count)
                with trial.failing_alone():
                    trial.measure_power()
