"""One shape's part of a race: targets take turns in short slices, over rounds of fresh processes.

Whatever disturbs the machine then hits neighbouring slices alike, and cancels in their ratio.
Each machine has its own turns, at the same time as the others.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from gpux_tui.accuracy.judge import Judge
from gpux_tui.bench.rounds import Pace, Round, Rounds, split_evenly
from gpux_tui.bench.trial import Trial
from gpux_tui.workers.failures import OutOfMemory
from gpux_tui.workers.load_meter import LoadMeter

_MAX_WARMUP_SECONDS = 1.0


def _is_due(turn: int, own_turns: int, all_turns: int) -> bool:
    """Return whether a target takes this turn, so that its own are spread evenly over all."""
    return (turn + 1) * own_turns // all_turns > turn * own_turns // all_turns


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

    _rounds: Rounds = field(init=False)
    _share_done: float = 0

    def run(self) -> None:
        self._rounds = Rounds(self.trials, self.pace)
        round_: Round | None = self._rounds.first()
        try:
            while round_:
                round_ = self._run_round(round_)
        finally:
            self._unload(self.trials)

    def _unload(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            if not trial.resident:
                trial.unload()

    def _say(self, text: str, rounds_done: float) -> None:
        # The plan may grow, but progress does not go back.
        self._share_done = max(self._share_done, rounds_done / self._rounds.planned)
        self.report(text, self._share_done)

    def _run_round(self, round_: Round) -> Round | None:
        """Run a round, and return the next one."""
        next_round = None
        waiting = list(round_.trials)
        # The first round times the loading, which nothing may disturb.
        if round_.number > 0 and not self.one_at_a_time:
            for trial in waiting:
                with trial.failing_alone():
                    trial.start_worker()
        while waiting:
            group = self._load_group(waiting, round_)
            if not self.one_at_a_time:
                self._rounds.plan(round_)
            self._measure_all_machines(group, round_)
            for trial in group:
                with trial.failing_alone():
                    trial.end_round()
            if waiting:
                is_last = round_.number == self._rounds.planned - 1
            else:
                next_round = self._rounds.after(round_)
                is_last = next_round is None
            # Power comes after the last turns, so that a warmer GPU does not slow them.
            if self.measures_power and is_last:
                self._measure_power(group)
            self._unload(group)
        return next_round

    def _load_group(self, waiting: list[Trial], round_: Round) -> list[Trial]:
        """Take from `waiting` as many trials as fit in memory together, and warm them up."""
        warmup_seconds = min(_MAX_WARMUP_SECONDS, self.pace.budget / 2)
        group: list[Trial] = []
        while waiting:
            if group and self.one_at_a_time:
                break
            trial = waiting.pop(0)
            if not trial.running:
                continue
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

    def _measure_all_machines(self, group: list[Trial], round_: Round) -> None:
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

    def _measure_machine(self, trials: list[Trial], round_: Round, reports: bool = False) -> None:
        sessions = [trial.session for trial in trials if trial.session]
        if not sessions:
            return
        machine = trials[0].row.machine
        if machine not in self.load_meters:
            self.load_meters[machine] = LoadMeter(sessions[0].host)
        worker_pids = [session.pid for session in sessions]
        with self.load_meters[machine].measuring(worker_pids):
            for share_done in self._take_turns(trials, round_):
                if self._abandoned.is_set():
                    break
                if reports:
                    self._say("Measuring", round_.number + share_done)

    def _take_turns(self, trials: list[Trial], round_: Round) -> Iterator[float]:
        """Time the trials in turn, and yield the share that is done after each turn."""
        runs = round_.runs
        turn_counts = {trial: self._rounds.turn_count(trial, round_) for trial in trials}
        all_turns = max(turn_counts.values())
        for turn in range(all_turns):
            runs_in_turn = split_evenly(runs, all_turns)[turn] if runs else None
            # The order alternates, so that no target always goes first.
            order = trials if turn % 2 == 1 else trials[::-1]
            for trial in order:
                if trial.session and _is_due(turn, turn_counts[trial], all_turns):
                    with trial.failing_alone():
                        trial.take_turn(turn, time.monotonic() - self.race_started, runs_in_turn)
            yield (turn + 1) / all_turns

    def _measure_power(self, group: list[Trial]) -> None:
        for trial in group:
            if trial.session and trial.has_meter:
                self._say(f"Measuring the power of {trial.row.target}", self._rounds.planned)
                with trial.failing_alone():
                    trial.measure_power()
