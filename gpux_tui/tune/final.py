"""The final race. Whoever leads a noisy screening was partly lucky, so it is measured afresh."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.bench.race import Race
from gpux_tui.bench.results import RaceRow
from gpux_tui.bench.scheduler import Pace
from gpux_tui.bench.statistics import compare_rows, least_turns
from gpux_tui.bench.trial import Competitor
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import Target
from gpux_tui.tune.board import Board
from gpux_tui.tune.candidates import form_of
from gpux_tui.tune.tuning_data import TuningData

_SLOW_LOAD_SECONDS = 2.0
_WARM_UP_TURNS = 4  # with the first answers, and each turn's lead-in
_LEAST_SECONDS, _MOST_SECONDS = 0.5, 4.0  # of measuring, for each finalist
_SPARE_SHARE = 0.5  # of the time that is left over, which goes on measuring for longer
_AS_FAST = 0.98
_PASSED_ON = ("busy", "throttled", "too-little", "attention-on-cpu")  # of the race's warnings


def _rounds(board: Board) -> int:
    return 2 if board.look(board.original).load_seconds > _SLOW_LOAD_SECONDS else 3


def race_seconds(board: Board, targets: Sequence[Target]) -> float:
    """About how long the shortest race of these takes."""
    turns = _WARM_UP_TURNS + least_turns(_rounds(board))
    looks = [board.look(target) for target in targets]
    one_round = sum(look.load_seconds + turns * look.turn_seconds for look in looks)
    original = board.look(board.original)
    reference = original.load_seconds + original.turn_seconds
    least = _rounds(board) * one_round + _LEAST_SECONDS * len(looks) + reference
    return least if len(looks) > 1 else 0


@dataclass
class Final:
    project: Project
    tuning_data: TuningData
    board: Board
    timed_by: str
    guard: ModelGuard
    notes: list[str]

    def seconds(self, finalists: Sequence[Target]) -> float:
        """For confirming these, racing them, and the trial of batches on the last of them."""
        board = self.board
        graded = [t for t in finalists if self.tuning_data.held_out and not board[t].confirmation]
        looks = map(board.look, [*graded, finalists[-1]])
        return sum(look.load_seconds + look.evaluation_seconds for look in looks) + race_seconds(
            board, finalists
        )

    def _race(self, targets: Sequence[Target], spare: float, job: Job) -> dict[str, RaceRow]:
        """The rows of the finalists that ran, with the right answer."""
        evaluator, board = self.tuning_data.evaluator, self.board
        for target in targets:
            if evaluator and (grade := board[target].grade):
                evaluator.record(target, grade)
        each = min(_LEAST_SECONDS + _SPARE_SHARE * max(spare, 0) / len(targets), _MOST_SECONDS)
        entries = [Competitor(str(target), self.project, target) for target in targets]
        pace = Pace(each, goal=self.timed_by, rounds=_rounds(board))
        race = Race(self.project, entries, pace, job, guard=self.guard, evaluator=evaluator)
        result = race.run([self.tuning_data.timed])
        self.notes += [notice.message for notice in result.warnings if notice.code in _PASSED_ON]
        standing = {}
        for target, row in zip(targets, result.targets, strict=True):
            candidate = board[target]
            for figure in ("speedup", "interval", "verdict", "median_ms"):
                setattr(candidate, figure, getattr(row, figure))
            if row.error or row.differs:
                candidate.status = "rejected"
                candidate.reason = row.parity.reason if row.parity else row.error
            else:
                standing[row.target] = row
        return standing

    def _mark(self, finalists: Sequence[Target]) -> None:
        board, leaders = self.board, self.board.leaders()
        behind = "larger" if board.goal == "size" else "slower"
        for target in board:
            if target in finalists:
                board[target].status = "finalist"
            elif board[target].status == "accepted":
                board[target].status = "dropped"
                why = (
                    f"{behind} than the finalists"
                    if target in leaders
                    else "a candidate with fewer layers in higher precision also passes"
                )
                board[target].reason = why
        board.publish()

    def _best_of(self, better: Sequence[Target]) -> Target:
        """Of those that are as good as the best, the most exact, and then the plainest."""
        board = self.board
        most = max(board.merit(board[target]) for target in better)
        close = [target for target in better if board.merit(board[target]) >= _AS_FAST * most]
        least = min(board[target].error for target in close)
        exact = [target for target in close if board[target].error <= 1.2 * least + 1e-6]
        fastest = max(board[target].speedup or 0 for target in exact)
        fast = [each for each in exact if (board[each].speedup or 0) >= _AS_FAST * fastest]
        return min(fast, key=lambda each: (each != form_of(each), -(board[each].speedup or 0)))

    def run(
        self, finalists: Sequence[Target], spare: float, job: Job
    ) -> tuple[Target, float | None]:
        """The best, which must clearly beat the holder, and its speed-up over that if that ran."""
        board, holder = self.board, self.board.holder
        self._mark(finalists)
        if len(finalists) == 1:
            return holder, 1.0
        standing = self._race(finalists, spare, job)
        if str(board.original) not in standing:
            reason = board[board.original].reason
            raise GpuxError(f"The original model failed in the final benchmark: {reason}")
        held = holder if str(holder) in standing else board.original
        better, gains = [], {str(held): 1.0}
        for target in finalists:
            row = standing.get(str(target))
            if row and (gain := compare_rows(standing[str(held)], row, self.timed_by)):
                gains[str(target)] = gain.speedup
                is_smaller = board.is_smaller(board[target], board[held])
                if is_smaller if board.goal == "size" else gain.verdict == "faster":
                    better.append(target)
        best = self._best_of(better) if better else held
        return best, gains[str(best)] if held == holder else None
