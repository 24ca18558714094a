"""One shape's part of a race: targets take turns in short slices, over rounds of fresh processes.

Whatever disturbs the machine then hits neighbouring slices alike, and cancels in their ratio.
Each machine has its own turns, at the same time as the others.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from gpux_tui.accuracy.judge import Judge
from gpux_tui.bench.meters import LoadMeter
from gpux_tui.bench.statistics import least_turns
from gpux_tui.bench.trial import Trial
from gpux_tui.workers.failures import OutOfMemory

_MOST_TURNS = 200  # in one round
_TURNS_WITH_RUNS = 12


def _spread(total: int, parts: int) -> list[int]:
    return [total // parts + (index < total % parts) for index in range(parts)]


@dataclass(frozen=True)
class Pace:
    budget: float
    runs: int | None = None
    warmup: int | None = None
    goal: str = "latency"
    rounds: int = 3

    def runs_by_round(self) -> Sequence[int | None]:
        """None where the budget decides. A few runs are not worth fresh processes."""
        if not self.runs:
            return [None] * self.rounds
        return _spread(self.runs, self.rounds if self.runs >= 2 * self.rounds else 1)


@dataclass
class Scheduler:
    trials: Sequence[Trial]
    judge: Judge
    pace: Pace
    report: Callable[[str, float], None]  # what is going on, and the share that is done
    loads: dict[str | None, LoadMeter] = field(default_factory=dict)  # by machine
    began: float = field(default_factory=time.monotonic)  # when the race did
    measures_power: bool = False
    apart: bool = False  # whether the targets turned out not to fit in memory together
    _abandoned: threading.Event = field(default_factory=threading.Event)

    def run(self) -> None:
        try:
            for number, runs in enumerate(self.pace.runs_by_round()):
                self._round(number, runs)
        finally:
            self._unload(self.trials)

    def _unload(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            if not trial.resident:
                trial.unload()

    def _say(self, text: str, rounds_done: float) -> None:
        self.report(text, rounds_done / len(self.pace.runs_by_round()))

    def _round(self, number: int, runs: int | None) -> None:
        waiting = [trial for trial in self.trials if trial.running]
        if number and not runs:  # one run over the whole budget is not repeated in later rounds
            waiting = [each for each in waiting if each.run_seconds < self.pace.budget]
        if number % 2:
            waiting.reverse()
        while waiting:
            group = self._load_group(waiting, number)
            self._measure_machines(group, number, runs)
            if self.measures_power and number == len(self.pace.runs_by_round()) - 1:
                self._measure_power(group, number)
            for trial in group:
                trial.note_memory()
            self._unload(group)

    def _measure_machines(self, group: list[Trial], number: int, runs: int | None) -> None:
        """The first machine's turns are on this thread, and report the progress."""
        machines: dict[str | None, list[Trial]] = {}
        for trial in group:
            machines.setdefault(trial.row.machine, []).append(trial)
        first, *others = machines.values() or [[]]
        with ThreadPoolExecutor(max(len(others), 1)) as pool:
            elsewhere = [pool.submit(self._measure, each, number, runs, False) for each in others]
            try:
                self._measure(first, number, runs, True)
                for turns in elsewhere:
                    turns.result()
            except BaseException:
                self._abandoned.set()
                raise

    def _measure(self, trials: list[Trial], number: int, runs: int | None, reports: bool) -> None:
        if not (sessions := [trial.session for trial in trials if trial.session]):
            return
        if (machine := trials[0].row.machine) not in self.loads:
            self.loads[machine] = LoadMeter(sessions[0].host)
        with self.loads[machine].measuring([session.pid for session in sessions]):
            for share in self._take_turns(trials, runs):
                if self._abandoned.is_set():
                    break
                if reports:
                    self._say("Measuring", number + share)

    def _measure_power(self, group: list[Trial], number: int) -> None:
        """After the last turns, so that a warmer GPU does not slow them."""
        for trial in group:
            if trial.has_meter:
                self._say(f"Measuring the power of {trial.row.target}", number + 1)
                with trial.failing_alone():
                    trial.measure_power()

    def _load_group(self, waiting: list[Trial], number: int) -> list[Trial]:
        """Take from `waiting` as many as can be loaded together."""
        group: list[Trial] = []
        while waiting and not (self.apart and group):
            trial = waiting.pop(0)
            with trial.failing_alone():
                try:
                    trial.load(number, self.judge)
                except OutOfMemory:
                    if not group:
                        raise
                    trial.unload()
                    waiting.insert(0, trial)
                    self.apart = True
                    break
                self._say(f"Warming up {trial.row.target}", number)
                trial.warm_up(min(1.0, self.pace.budget / 2), self.pace.warmup)
                group.append(trial)
        return group

    def _turns_of(self, trial: Trial, runs: int | None) -> int:
        if runs:
            return min(runs, _TURNS_WITH_RUNS)
        seconds = self.pace.budget / self.pace.rounds
        least = least_turns(self.pace.rounds)
        return int(np.clip(seconds / trial.slice_seconds, least, _MOST_TURNS))

    def _take_turns(self, group: list[Trial], runs: int | None) -> Iterator[float]:
        """Gives the share that is done after each turn."""
        wanted = {trial: self._turns_of(trial, runs) for trial in group}
        turns = max(wanted.values(), default=0)
        for turn in range(turns):
            runs_now = _spread(runs, turns)[turn] if runs else None
            for trial in group if turn % 2 else reversed(group):  # none always goes first
                # A slow target's few turns are spread evenly among those of the others.
                count = wanted[trial]
                is_due = (turn + 1) * count // turns > turn * count // turns
                if is_due and trial.session:
                    with trial.failing_alone():
                        trial.take_turn(turn, time.monotonic() - self.began, runs_now)
            yield (turn + 1) / turns
