"""The final race. Whoever leads a noisy screening was partly lucky, so it is measured afresh."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpux_tui.accuracy.judge import Judge
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.bench.goals import GOALS, Goal
from gpux_tui.bench.race import Race
from gpux_tui.bench.results import RaceRow
from gpux_tui.bench.rounds import Pace
from gpux_tui.bench.statistics import compare_rows, ratio_between
from gpux_tui.bench.trial import Competitor
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import Target
from gpux_tui.tune.forms import has_settings
from gpux_tui.tune.leaderboard import Leaderboard
from gpux_tui.tune.result import Candidate
from gpux_tui.tune.tuning_data import TuningData

_MIN_GAIN = 1.03  # A smaller gain is not worth a change of config, however certain it is.
# A finalist ties with the best one if it has this share of its merit or speed.
_TIE_RATIO = 0.98
# It is as exact as the most exact one if its error is within this ratio, and this margin.
_ERROR_TIE_RATIO = 1.2
_ERROR_TIE_MARGIN = 1e-6
_WORSE_WORDS = {"size": "larger", "cpu": "costlier", "memory": "costlier"}
# These warnings of the race become notes of the search.
_REPORTED_WARNINGS = ("busy", "throttled", "too-little", "attention-on-cpu")


class FinalOutcome(NamedTuple):
    best: Target
    speedup_over_incumbent: float | None  # It is None if the incumbent failed in the race.


def _record_row(candidate: Candidate, row: RaceRow, original: RaceRow, goal: Goal) -> None:
    """Replace the figures of a candidate's screening with those of the race."""
    candidate.record_costs(row, original, goal)
    candidate.interval = row.interval
    candidate.verdict = row.verdict
    if row.error or row.differs:
        candidate.status = "rejected"
        candidate.reason = row.parity.reason if row.parity else row.error


def mark_finalists(board: Leaderboard, finalists: Sequence[Target]) -> None:
    """Give the finalists their status, and drop the other accepted candidates."""
    leaders = board.leaders()
    worse = _WORSE_WORDS.get(board.goal, "slower")
    for target in board:
        candidate = board[target]
        if target in finalists:
            candidate.status = "finalist"
        elif target in leaders:
            candidate.drop_out(f"{worse} than the finalists")
        elif candidate.status == "accepted":
            candidate.drop_out("a candidate with fewer layers in higher precision also passes")
    board.publish()


@dataclass
class FinalRace:
    project: Project
    data: TuningData
    board: Leaderboard
    pace: Pace
    guard: ModelGuard
    judge: Judge
    notes: list[str] = field(default_factory=list)

    def run(self, finalists: Sequence[Target], job: Job) -> FinalOutcome:
        """Pick the best finalist. The incumbent stays unless another clearly beats it."""
        board = self.board
        incumbent = board.incumbent
        mark_finalists(board, finalists)
        if len(finalists) == 1:
            return FinalOutcome(incumbent, 1.0)
        rows = self._race(finalists, job)
        if str(board.original) not in rows:
            reason = board[board.original].reason or ""
            raise GpuxError("The original model failed in the final benchmark: " + reason)
        finishers = [target for target in finalists if str(target) in rows]
        if incumbent in finishers:
            return self._best_against(incumbent, finishers, rows)
        best, _ = self._best_against(board.original, finishers, rows)
        return FinalOutcome(best, None)

    def _race(self, finalists: Sequence[Target], job: Job) -> dict[str, RaceRow]:
        """Race the finalists, and return the rows of those that ran and gave the right answer."""
        evaluator = self.data.evaluator
        for target in finalists:
            scores = self.board[target].grade
            if evaluator and scores:
                # The race then need not evaluate it again.
                evaluator.record(target, scores)
        competitors = [Competitor(str(target), self.project, target) for target in finalists]
        race = Race(
            self.project,
            competitors,
            self.pace,
            job,
            guard=self.guard,
            evaluator=evaluator,
            judge=self.judge.with_evaluator(evaluator),
        )
        result = race.run([self.data.timed])
        for warning in result.warnings:
            if warning.code in _REPORTED_WARNINGS:
                self.notes.append(warning.message)
        rows = {}
        for target, row in zip(finalists, result.targets, strict=True):
            _record_row(self.board[target], row, result.targets[0], result.goal)
            if self.board[target].status != "rejected":
                rows[str(target)] = row
        return rows

    def _best_against(
        self, baseline: Target, finishers: Sequence[Target], rows: dict[str, RaceRow]
    ) -> FinalOutcome:
        """Return the best target that beats the baseline, or else that, with its speed-up on it."""
        goal = GOALS[self.pace.goal]
        baseline_row = rows[str(baseline)]
        winners = []
        for target in finishers:
            comparison = compare_rows(baseline_row, rows[str(target)], goal.name)
            if comparison is None:
                continue
            if self.board.goal == "size":
                wins = self.board.is_clearly_smaller(self.board[target], self.board[baseline])
            else:
                wins = comparison.verdict == "faster" and comparison.speedup > _MIN_GAIN
            if wins:
                winners.append(target)
        if not winners:
            return FinalOutcome(baseline, 1.0)
        best = self._break_ties(winners)
        return FinalOutcome(best, ratio_between(baseline_row, rows[str(best)], goal.speed))

    def _break_ties(self, targets: Sequence[Target]) -> Target:
        """Narrow the targets by merit, then by error, then by speed, and prefer a plain one."""
        board = self.board

        def speedup(target: Target) -> float:
            return board[target].speedup or 0

        min_merit = _TIE_RATIO * max(board.merit(board[target]) for target in targets)
        targets = [target for target in targets if board.merit(board[target]) >= min_merit]
        lowest_error = min(board[target].error for target in targets)
        max_error = _ERROR_TIE_RATIO * lowest_error + _ERROR_TIE_MARGIN
        targets = [target for target in targets if board[target].error <= max_error]
        min_speedup = _TIE_RATIO * max(map(speedup, targets))
        targets = [target for target in targets if speedup(target) >= min_speedup]
        plain = [target for target in targets if not has_settings(target)]
        return max(plain or targets, key=speedup)
