"""What a user should know of a finished search, besides its best candidate."""

from collections.abc import Iterator

from gpux_tui.base.text import plural
from gpux_tui.providers.targets import Target
from gpux_tui.tune.board import Board
from gpux_tui.tune.candidates import form_of
from gpux_tui.tune.clock import OUT_OF_TIME

_LOW_AGREEMENT = 0.9


def closing_notes(
    board: Board, best: Target, unbatchable: str | None, workers: int
) -> Iterator[str]:
    """`workers` is the config's serving.max_workers."""
    if untried := sum(each.reason == OUT_OF_TIME for each in board.candidates):
        yield f"There was no time to try {plural(untried, 'candidate')}; raise --budget."
    if reused := sum(each.reused for each in board.candidates):
        yield f"The screening of {plural(reused, 'candidate')} was reused from an earlier search."
    graded = ((each, board[each].confirmation) for each in board)
    if failed := {str(form_of(each)) for each, grade in graded if grade and not grade.passes}:
        yield (
            f"{plural(len(failed), 'leader')} failed on the held-out rows, so those rows "
            "influenced the choice. Check the best candidate on other data with gpux eval."
        )
    agreement = board[best].agreement if board[best].last_scores.unit == "row" else None
    if agreement is not None and agreement < board.limits.get("min_agreement", _LOW_AGREEMENT):
        yield (
            f"The best candidate gives the original's answer on only {agreement:.1%} of the rows. "
            "If its answers must match earlier ones, such as stored embeddings, set "
            "--min-agreement."
        )
    if unbatchable:
        yield f"The best candidate cannot be batched: {unbatchable}."
    if "serving.max_workers" in board[best].settings:
        yield (
            f"These figures are for one session, but serving.max_workers is {workers}. Saving a "
            "winner sets it to 1."
        )
    if (now := board[board.present]).status == "rejected":
        yield f"Your current config, {board.present}, is rejected: {now.reason}."
