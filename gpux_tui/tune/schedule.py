"""How long the end of a search will take, and so how much time its earlier parts have."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpux_tui.bench.statistics import min_turns
from gpux_tui.providers.targets import Target
from gpux_tui.tune.leaderboard import Leaderboard
from gpux_tui.tune.time_budget import TimeBudget

_SLOW_LOAD_SECONDS = 1.0
_LOADS_IN_A_SHORT_BUDGET = 35
_WARM_UP_TURNS = 4  # These include the first answers, and each turn's lead-in.
# The final race measures each finalist for a time between these.
_MIN_RACE_SECONDS = 0.5
_MAX_RACE_SECONDS = 2.5
_MIN_RACE_TURNS = 2  # It also has the time for this many turns of the slowest.
# This share of any time that is left over may go on measuring, and about twice that on loading.
_SPARE_SHARE = 0.2


@dataclass
class SearchSchedule:
    budget: TimeBudget
    board: Leaderboard

    @property
    def race_rounds(self) -> int:
        """Return how often the final race loads each finalist, however short of time it is."""
        return 2 if self._load_seconds > _SLOW_LOAD_SECONDS else 3

    @property
    def is_hurried(self) -> bool:
        """Return whether the budget has room for only a few variants of a model of this size."""
        return self.budget.seconds < _LOADS_IN_A_SHORT_BUDGET * self._load_seconds

    @property
    def _load_seconds(self) -> float:
        return self.board.screening(self.board.original).load_seconds

    def race_seconds(self, targets: Sequence[Target]) -> float:
        """Estimate how long the shortest race of these targets takes."""
        if len(targets) < 2:
            return 0
        turns = _WARM_UP_TURNS + min_turns(self.race_rounds)
        seconds = 0.0
        for target in targets:
            screening = self.board.screening(target)
            round_seconds = screening.load_seconds + turns * screening.turn_seconds
            seconds += self.race_rounds * round_seconds + _MIN_RACE_SECONDS
        return seconds

    def _evaluation_seconds(self, target: Target) -> float:
        screening = self.board.screening(target)
        return screening.load_seconds + screening.evaluation_seconds

    def ending_seconds(self, finalists: Sequence[Target]) -> float:
        """Estimate the time to confirm the finalists, race them, and try batches on the last."""
        seconds = self.race_seconds(finalists) + self._evaluation_seconds(finalists[-1])
        if self.board.has_held_out:
            unconfirmed = [target for target in finalists if not self.board[target].confirmation]
            seconds += sum(self._evaluation_seconds(target) for target in unconfirmed)
        return seconds

    def seconds_to_explore(self) -> float:
        """Return the time that is left, less what the ending needs for the two leaders."""
        finalists = self.board.with_baselines(self.board.leaders()[:2])
        if len(finalists) > len(self.board.with_baselines([])):
            return self.budget.left - self.ending_seconds(finalists)
        # A small overrun is better than no result. A clear win can do without the final race, but
        # not without its confirmation, for which the original stands in.
        return self.budget.left_with_overrun - self._evaluation_seconds(self.board.original)

    def seconds_to_confirm(self) -> float:
        """Return the time that is left. Once there is a win, its race comes first."""
        best = self.board.best_so_far()
        if best is None:
            return self.budget.left_with_overrun
        return self.budget.left_with_overrun - self.race_seconds(self.board.with_baselines([best]))

    def has_time_to_race(self, finalists: Sequence[Target]) -> bool:
        return self.race_seconds(finalists) < self.budget.left_with_overrun

    def seconds_per_finalist(self, finalists: Sequence[Target]) -> float:
        """Return how long the final race should measure each of them."""
        spare = max(self.budget.left - self.ending_seconds(finalists), 0)
        seconds = _MIN_RACE_SECONDS + _SPARE_SHARE * spare / len(finalists)
        # A race gives no second round, and so no verdict, to a run that outlasts its time.
        slowest_turn = max(self.board.screening(target).turn_seconds for target in finalists)
        return max(min(seconds, _MAX_RACE_SECONDS), _MIN_RACE_TURNS * slowest_turn)
