"""How many rounds a race has, and who takes part in each. It stops as soon as it is sure."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpux_tui.bench.statistics import min_turns, unsettled_rows
from gpux_tui.bench.trial import Trial

_USUAL_ROUNDS = 3
_MIN_ROUND_SECONDS = 0.18  # A round measures each target for at least this long.
_FIRST_LOOK = 2  # A race can stop after this many rounds.
_MIN_RUNS_PER_ROUND = 2
_RUNS_FOR_P95 = 20
# With the starting of its processes, a race may take this many times its measuring time.
_TIME_FACTOR = 2.8
_MAX_TURNS_PER_ROUND = 200
_TURNS_FOR_FIXED_RUNS = 12  # A round with a given number of runs has at most this many turns.


def split_evenly(total: int, part_count: int) -> list[int]:
    size, remainder = divmod(total, part_count)
    return [size + 1 if index < remainder else size for index in range(part_count)]


@dataclass(frozen=True)
class Pace:
    """How long a race measures each target, and for which goal."""

    budget: float  # Each target and shape is measured for at most these seconds, over all rounds.
    runs: int | None = None  # A number of runs replaces the budget, and is never cut short.
    warmup: int | None = None
    goal: str = "latency"
    rounds: int = _USUAL_ROUNDS  # A race that is not sure has at least this many.

    def runs_by_round(self) -> list[int]:
        """Share out the given number of runs among the rounds."""
        assert self.runs is not None
        if self.runs < _MIN_RUNS_PER_ROUND * self.rounds:  # So few are not worth fresh processes.
            return [self.runs]
        return split_evenly(self.runs, self.rounds)


class Round(NamedTuple):
    number: int
    runs: int | None  # With None, the budget decides.
    trials: list[Trial]  # They are in the order in which to load them.


class Rounds:
    """The rounds of one shape. Their number is planned once the first has loaded its targets."""

    def __init__(self, trials: Sequence[Trial], pace: Pace) -> None:
        self._trials = trials
        self._pace = pace
        self._runs = pace.runs_by_round() if pace.runs else []
        self.planned = len(self._runs) or pace.rounds
        self._stops_early = False
        self._deadline = math.inf
        self._round_started = time.monotonic()

    @property
    def _running(self) -> list[Trial]:
        return [trial for trial in self._trials if trial.running]

    def first(self) -> Round:
        return self._round(0, self._running)

    def _round(self, number: int, trials: list[Trial]) -> Round:
        runs = self._runs[number] if self._runs else None
        return Round(number, runs, trials[::-1] if number % 2 == 1 else trials)

    def plan(self) -> None:
        """Divide the budget among as many rounds as there is time to start.

        Only targets that take turns can be compared finely. Others keep the usual rounds.
        """
        trials = self._running
        machines = {trial.row.machine for trial in trials}
        if self._runs or self.planned < _FIRST_LOOK or len(trials) < 2 or len(machines) > 1:
            return
        self._stops_early = True
        budget = self._pace.budget
        measuring_seconds = budget * len(trials)
        starting_seconds = sum(trial.start_seconds for trial in trials)
        affordable = (_TIME_FACTOR - 1) * measuring_seconds / starting_seconds
        slice_seconds = max(trial.slice_seconds for trial in trials)
        divisible = budget / max(min_turns(_FIRST_LOOK) * slice_seconds, _MIN_ROUND_SECONDS)
        self.planned = max(int(min(affordable, divisible)), self.planned)
        self._round_started = time.monotonic() - starting_seconds
        self._deadline = self._round_started + _TIME_FACTOR * measuring_seconds

    def turn_count(self, trial: Trial, round_: Round) -> int:
        """Return how many turns a trial takes in a round. A slow target takes fewer."""
        if round_.runs:
            return min(round_.runs, _TURNS_FOR_FIXED_RUNS)
        turns = self._pace.budget / self.planned / trial.slice_seconds
        fewest = min_turns(_FIRST_LOOK if self._stops_early else self.planned)
        return int(min(max(turns, fewest), _MAX_TURNS_PER_ROUND))

    def _lacks_runs(self, trial: Trial) -> bool:
        """Return whether a trial has too few runs for its p95, though the budget has room."""
        runs = sum(len(piece.samples_ns) for piece in trial.row.slices)
        return runs < _RUNS_FOR_P95 and _RUNS_FOR_P95 * trial.run_seconds < self._pace.budget

    def _unsettled(self, trials: list[Trial]) -> list[Trial]:
        """Return the trials of which more must be known, with the baseline."""
        rows = unsettled_rows([trial.row for trial in trials], self._pace.goal)
        row_ids = {id(row) for row in rows}
        wanted = [trial for trial in trials if id(trial.row) in row_ids or self._lacks_runs(trial)]
        if not wanted:
            return []
        # A GPU's power is measured after the last round, so its targets stay until then.
        return [each for each in trials if each in wanted or each is trials[0] or each.has_meter]

    def after(self, last: Round) -> Round | None:
        """Return the next round, or None if the race is over."""
        number = last.number + 1
        now = time.monotonic()
        would_end = now + (now - self._round_started)
        self._round_started = now
        if number >= self.planned or (number >= self._pace.rounds and would_end > self._deadline):
            return None
        trials = self._running
        if not self._runs:
            # A run that takes longer than the whole budget is not repeated.
            trials = [trial for trial in trials if trial.run_seconds < self._pace.budget]
        if self._stops_early and number >= _FIRST_LOOK:
            trials = self._unsettled(trials)
        return self._round(number, trials) if trials else None
