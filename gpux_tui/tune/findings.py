"""Making a search's result, at its end or at any moment before that."""

from dataclasses import dataclass

from gpux_tui.project.project import Project
from gpux_tui.providers.targets import Target
from gpux_tui.tasks.opening import task_of
from gpux_tui.tune.leaderboard import Leaderboard
from gpux_tui.tune.notes import STOPPED, closing_notes
from gpux_tui.tune.result import TuneResult
from gpux_tui.tune.time_budget import TimeBudget
from gpux_tui.tune.tuning_data import TuningData


@dataclass
class Findings:
    project: Project
    data: TuningData
    board: Leaderboard
    budget: TimeBudget
    present: Target  # The config runs this, perhaps on another machine than the searched one.
    notes: list[str]

    @property
    def uses_batches(self) -> bool:
        """Return whether a server would run the timed work in batches, if the model allows it."""
        return self.data.timed.is_served_in_batches and not task_of(self.project).runs_items_alone

    def screened_speedup(self, target: Target) -> float | None:
        """Return a target's speed-up over the config's, as their screenings have it."""
        board = self.board
        speedup = board[target].speedup
        present_speedup = board[board.present].speedup
        if board.incumbent != self.present or not (speedup and present_speedup):
            return None
        return speedup / present_speedup

    def result_so_far(self) -> TuneResult | None:
        """Return a copy that the search will not change, or None if no win is confirmed."""
        best = self.board.best_so_far()
        if best is None:
            return None
        result = self.result(best, self.screened_speedup(best), None)
        result.candidates = [candidate.model_copy() for candidate in result.candidates]
        result.best = result.candidates[list(self.board).index(best)]
        result.best.status = "best"
        result.stopped = True
        result.batchable = None
        result.notes.append(STOPPED)
        return result

    def result(
        self, best: Target, speedup_over_present: float | None, why_unbatchable: str | None
    ) -> TuneResult:
        board = self.board
        timed = self.data.timed
        max_workers = self.project.config.serving.max_workers
        notes = [*self.notes, *self.budget.warnings]
        notes += closing_notes(board, best, why_unbatchable, max_workers)
        return TuneResult(
            goal=board.goal,
            limits=board.limits,
            candidates=board.candidates,
            best=board[best],
            present=str(self.present),
            keeps_present=best == self.present,
            speedup_over_present=speedup_over_present,
            batchable=self.uses_batches and why_unbatchable is None,
            dims=timed.dims,
            inputs="real" if self.data.is_real else "generated",
            rows=self.data.rows,
            seconds=self.budget.spent,
            notes=list(dict.fromkeys(notes)),
            settings=board[best].settings,
        )
