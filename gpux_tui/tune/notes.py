"""What a user should know of a finished search, besides its best candidate."""

from collections.abc import Iterator

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.text import plural
from gpux_tui.providers.targets import Target
from gpux_tui.tune.forms import form_of
from gpux_tui.tune.leaderboard import Leaderboard
from gpux_tui.tune.result import Candidate
from gpux_tui.tune.time_budget import OUT_OF_TIME

_LOW_AGREEMENT = 0.9
_FROM_SCREENING = "so the best candidate's figures for speed are from its short screening."
STOPPED = f"The search was stopped before its final race, {_FROM_SCREENING}"
NO_TIME_TO_RACE = f"There was no time for a final race, {_FROM_SCREENING}"


def _count_unconfirmed_forms(board: Leaderboard) -> int:
    """Count the forms that failed on the held-out rows."""
    forms = set()
    for target in board:
        scores = board[target].confirmation
        if scores and not scores.passes:
            forms.add(str(form_of(target)))
    return len(forms)


def _notes_on_search(board: Leaderboard) -> Iterator[str]:
    untried = [candidate for candidate in board.candidates if candidate.reason == OUT_OF_TIME]
    if untried:
        count = plural(len(untried), "candidate")
        yield Advice(f"There was no time to try {count}; raise ", Setting.BUDGET, ".")
    reused = [candidate for candidate in board.candidates if candidate.reused]
    if reused:
        count = plural(len(reused), "candidate")
        yield f"The screening of {count} was reused from an earlier search."
    grades = [candidate.grade for candidate in board.candidates if candidate.grade]
    if calibrated := next((grade for grade in grades if grade.calibrated and grade.metric), None):
        yield (
            f"A calibrated candidate's {calibrated.metric} leaves out the "
            f"{plural(calibrated.calibrated, calibrated.unit)} that calibrated it, and is judged "
            "against the original's without them."
        )
    if failures := _count_unconfirmed_forms(board):
        yield (
            f"{plural(failures, 'leader')} failed on the held-out rows, so those rows "
            "influenced the choice. Check the best candidate on other data with gpux eval."
        )


def _has_low_agreement(candidate: Candidate, limits: dict[str, float]) -> bool:
    # Agreement on tokens is often low, and the conclusion gives it.
    if candidate.agreement is None or candidate.last_scores.unit != "row":
        return False
    return candidate.agreement < limits.get("min_agreement", _LOW_AGREEMENT)


def closing_notes(
    board: Leaderboard, best: Target, why_unbatchable: str | None, max_workers: int
) -> Iterator[str]:
    yield from _notes_on_search(board)
    winner = board[best]
    if _has_low_agreement(winner, board.limits):
        yield Advice(
            f"The best candidate gives the original's answer on only {winner.agreement:.1%} of the "
            "rows. If its answers must match earlier ones, such as stored embeddings, set ",
            Setting.MIN_AGREEMENT,
            ".",
        )
    if why_unbatchable:
        yield Advice("The best candidate cannot be batched: ", why_unbatchable, ".")
    if "serving.max_workers" in winner.settings:
        yield (
            f"These figures are for one session, but serving.max_workers is {max_workers}. Saving "
            "a winner sets it to 1."
        )
    present = board[board.present]
    if present.status == "rejected":
        yield Advice(
            f"Your current config, {board.present}, is rejected: ", str(present.reason), "."
        )
