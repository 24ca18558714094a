"""What a search found."""

from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from gpux_tui.base.advice_field import AdviceText
from gpux_tui.bench.results import Verdict
from gpux_tui.compare.scores import Scores
from gpux_tui.project.criteria import Criteria

_LOWEST_COSINE = -1


class Candidate(BaseModel):
    """A target with its figures, which are against the original model on default CPU."""

    target: str
    status: Literal["accepted", "rejected", "dropped", "finalist", "best"]
    reason: str | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    median_ms: float | None = None
    cosine: float | None = None
    max_abs_error: float | None = None
    size_bytes: int | None = None
    grade: Scores | None = None  # These are its scores on the rows of the search.
    confirmation: Scores | None = None  # These are its scores on the held-out rows.
    repair: str | None = None  # This says what was changed in a form that missed the limit.
    reused: bool = False  # It is true if an earlier search measured the candidate.
    # These are the keys that it needs in gpux.yml, besides those of its target.
    settings: dict[str, Any] = Field(default_factory=dict, exclude=True)
    # These are the criteria that the search knew, by which later edits are noticed.
    criteria: list[Criteria] = Field(default_factory=list, exclude=True)

    def drop_out(self, reason: str) -> None:
        """Take the candidate out of the search, though its answers were not found wrong."""
        self.status = "dropped"
        self.reason = reason

    @property
    def is_untried(self) -> bool:
        return self.status == "dropped" and self.speedup is None

    @property
    def all_scores(self) -> list[Scores]:
        return [scores for scores in (self.grade, self.confirmation) if scores]

    @property
    def last_scores(self) -> Scores:
        """Return its scores on the held-out rows, else those of the search, else empty ones."""
        return self.confirmation or self.grade or Scores(count=0, passes=False)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def drop(self) -> float | None:
        return self.last_scores.drop

    @computed_field  # type: ignore[prop-decorator]
    @property
    def agreement(self) -> float | None:
        return self.last_scores.agreement

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kl(self) -> float | None:
        return self.last_scores.kl

    @property
    def error(self) -> float:
        """Return its distance from the original: the KL divergence, or else 1 minus the cosine.

        This tells which of two is more exact, as a metric on a few hundred rows cannot.
        """
        if self.grade and self.grade.kl is not None:
            return self.grade.kl
        cosine = _LOWEST_COSINE if self.cosine is None else self.cosine
        return 1 - cosine


class Screening(BaseModel):
    """A screened candidate, and how long each part of its screening took."""

    candidate: Candidate
    load_seconds: float = 0
    turn_seconds: float = 0  # One turn of a race took this long.
    evaluation_seconds: float = 0


class RowCounts(BaseModel):
    given: int
    search: int
    held_out: int


class Standings(BaseModel):
    """The candidates so far, the original first, and the limits that they are held to."""

    goal: str = "latency"
    limits: dict[str, float] = {}  # The keys are those of gpux.yml.
    candidates: list[Candidate] = []


class TuneResult(Standings):
    best: Candidate
    present: str  # This is the target that the config runs now.
    keeps_present: bool
    speedup_over_present: float | None
    batchable: bool
    dims: dict[str, int]
    inputs: Literal["real", "generated"]
    rows: RowCounts | None
    seconds: float
    notes: list[AdviceText]
    settings: dict[str, Any]  # The winner needs these keys in gpux.yml, besides its target's.
