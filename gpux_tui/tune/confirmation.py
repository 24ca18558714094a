"""Checking a leader on the held-out rows, which had no part in making it the leader."""

from dataclasses import dataclass

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.base.advice import Advice
from gpux_tui.compare.scores import Scores
from gpux_tui.providers.targets import Target
from gpux_tui.tune.forms import form_of, without_resources
from gpux_tui.tune.leaderboard import Leaderboard
from gpux_tui.tune.memo import Memo
from gpux_tui.tune.screener import Screener
from gpux_tui.tune.time_budget import OUT_OF_TIME, TimeBudget


@dataclass
class Confirmer:
    held_out: Evaluator | None
    board: Leaderboard
    screener: Screener
    memo: Memo
    budget: TimeBudget

    def confirm(self, target: Target, seconds: float | None) -> bool:
        """Return whether the target passes, as it does where no rows are held out.

        If it fails, it is rejected. If `seconds` are not enough to tell, it is dropped.
        """
        if self.held_out is None:
            return True
        scores = self._known_scores(target) or self._evaluate(target, self.held_out, seconds)
        if scores is None:
            self.board[target].drop_out(OUT_OF_TIME)
            return False
        self.board[target].confirmation = scores
        if target not in (self.board.original, self.board.present):
            self.memo.keep(self.board.screening(target))
        if not scores.passes:
            self._reject_form(form_of(target), scores)
        self.board.publish()
        return scores.passes

    def _known_scores(self, target: Target) -> Scores | None:
        """Return the held-out scores of a target that gives the very same answers, if any has."""
        for other in self.board:
            scores = self.board[other].confirmation
            if scores and without_resources(other) == without_resources(target):
                return scores
        return None

    def _evaluate(
        self, target: Target, evaluator: Evaluator, seconds: float | None
    ) -> Scores | None:
        return self.budget.run_within(
            seconds, lambda job: self.screener.evaluate(target, evaluator, job)
        )

    def _reject_form(self, form: Target, scores: Scores) -> None:
        """Reject the form with any settings, except for those with which it has passed."""
        reason = Advice(f"on the held-out {scores.unit}s, ", scores.reason or "it failed")
        for target in self.board:
            own_scores = self.board[target].confirmation
            has_passed = own_scores is not None and own_scores.passes
            if form_of(target) == form and not has_passed:
                self.board.reject(target, reason)
