"""How many rounds a race has, and who takes part in each. It stops as soon as it is sure."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpux_tui.bench.statistics import has_unproven_difference, min_turns, unsettled_rows
from gpux_tui.bench.trial import Trial

_USUAL_ROUNDS = 3
# A round measures for this many times as long as its processes took to start. The first rounds
# are short, since they settle a large difference. In the later ones, noise needs more samples.
_FIRST_ROUNDS_FACTOR = 0.5
_LATER_ROUNDS_FACTOR = 1.6
_FIRST_LOOK = 2  # A race can stop after this many rounds.
_MIN_RUNS_PER_ROUND = 2
_RUNS_FOR_P95 = 20
# A race that is not sure may take this many times the budget for each target, starting included.
_TIME_FACTOR = 2.8
_MIN_BUDGET_FOR_OVERTIME = 0.5  # With fewer seconds, the user wants a quick answer.
_MAX_TURNS_PER_ROUND = 200
_TURNS_FOR_FIXED_RUNS = 12  # A round with a given number of runs has at most this many turns.


def split_evenly(total: int, part_count: int) -> list[int]:
    size, remainder = divmod(total, part_count)
    return [size + 1 if index < remainder else size for index in range(part_count)]


@dataclass(frozen=True)
class Pace:
    """How long a race measures each target, and for which goal."""

    budget: float  # The usual rounds measure each target and shape for at most these seconds.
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
    """The rounds of one shape. Those that are left are planned anew as each loads its targets."""

    def __init__(self, trials: Sequence[Trial], pace: Pace) -> None:
        self._trials = trials
        self._pace = pace
        self._runs = pace.runs_by_round() if pace.runs else []
        self.planned = len(self._runs) or pace.rounds
        self._round_seconds = pace.budget / self.planned  # A round measures each target so long.
        self._deadline: float | None = None  # It is set only for a race that can stop early.

    @property
    def _running(self) -> list[Trial]:
        return [trial for trial in self._trials if trial.running]

    def first(self) -> Round:
        return self._round(0, self._running)

    def _round(self, number: int, trials: list[Trial]) -> Round:
        runs = self._runs[number] if self._runs else None
        return Round(number, runs, trials[::-1] if number % 2 == 1 else trials)

    def _can_stop_early(self) -> bool:
        """Only targets that take turns can be compared finely. Others keep the usual rounds."""
        trials = self._running
        takes_turns = len(trials) > 1 and len({trial.row.machine for trial in trials}) == 1
        return takes_turns and not self._runs and self._pace.rounds >= _FIRST_LOOK

    def plan(self, round_: Round) -> None:
        """Set the length of a round whose targets are loaded, and see how many more would fit."""
        trials = [trial for trial in round_.trials if trial.running]
        starting_seconds = sum(trial.start_seconds for trial in trials)
        if round_.number == 0 and self._can_stop_early():
            started = time.monotonic() - starting_seconds
            self._deadline = started + _TIME_FACTOR * self._pace.budget * len(trials)
        if self._deadline is None or not trials:
            return
        factor = _FIRST_ROUNDS_FACTOR if round_.number < _FIRST_LOOK else _LATER_ROUNDS_FACTOR
        longest = self._pace.budget / self._pace.rounds
        self._round_seconds = min(factor * starting_seconds / len(trials), longest)
        measuring_seconds = 0.0
        for trial in trials:
            measuring_seconds += self.turn_count(trial, round_) * trial.slice_seconds
        seconds_left = self._deadline - time.monotonic() - measuring_seconds
        rounds_left = int(seconds_left / (starting_seconds + measuring_seconds))
        self.planned = max(round_.number + 1 + max(rounds_left, 0), self._pace.rounds)

    def turn_count(self, trial: Trial, round_: Round) -> int:
        """Return how many turns a trial takes in a round. A slow target takes fewer."""
        if round_.runs:
            return min(round_.runs, _TURNS_FOR_FIXED_RUNS)
        turns = round(self._round_seconds / trial.slice_seconds)
        fewest = min_turns(self.planned if self._deadline is None else _FIRST_LOOK)
        return min(max(turns, fewest), _MAX_TURNS_PER_ROUND)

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

    def _needs_overtime(self, number: int) -> bool:
        """A few noisy rounds cannot prove even a large difference, so it gets as many again."""
        is_hurried = self._pace.budget < _MIN_BUDGET_FOR_OVERTIME
        if self._deadline is None or is_hurried or number >= 2 * self._pace.rounds:
            return False
        return has_unproven_difference([trial.row for trial in self._running], self._pace.goal)

    def after(self, last: Round) -> Round | None:
        """Return the next round, or None if the race is over."""
        number = last.number + 1
        if number >= self.planned:
            if not self._needs_overtime(number):
                return None
            self.planned = number + 1
        trials = self._running
        if not self._runs:
            # A run that takes longer than the whole budget is not repeated.
            trials = [trial for trial in trials if trial.run_seconds < self._pace.budget]
        if self._deadline is not None and number >= _FIRST_LOOK:
            trials = self._unsettled(trials)
        return self._round(number, trials) if trials else None
