"""What a search found."""

from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from gpux_tui.bench.results import Verdict
from gpux_tui.compare.scores import Scores
from gpux_tui.project.criteria import Criteria


class Candidate(BaseModel):
    """Speed-ups, cosines and grades are against the original model on default CPU."""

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
    grade: Scores | None = None  # on the rows of the search
    confirmation: Scores | None = None  # on the held-out rows
    repair: str | None = None  # what was changed in a candidate that missed the limit, and why
    reused: bool = False  # whether an earlier search measured it
    settings: dict[str, Any] = Field(
        default_factory=dict, exclude=True
    )  # that it needs in gpux.yml
    criteria: list[Criteria] = Field(default_factory=list, exclude=True)  # that the search knew

    @property
    def is_untried(self) -> bool:
        return self.status == "dropped" and self.speedup is None

    @property
    def last_scores(self) -> Scores:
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
        """For telling the more exact of two, which a metric on a few hundred rows cannot."""
        if self.grade and self.grade.kl is not None:
            return self.grade.kl
        return 1 - (-1 if self.cosine is None else self.cosine)


class Rows(BaseModel):
    given: int
    search: int
    held_out: int


class Standings(BaseModel):
    """The candidates so far, the original first, and what they are held to."""

    goal: str = "latency"
    limits: dict[str, float] = {}  # by their keys in gpux.yml
    candidates: list[Candidate] = []


class TuneResult(Standings):
    best: Candidate
    present: str  # what the config runs now
    keeps_present: bool
    speedup_over_present: float | None
    batchable: bool
    dims: dict[str, int]
    inputs: Literal["real", "generated"]
    rows: Rows | None
    seconds: float
    notes: list[str]
    settings: dict[str, Any]  # keys besides the target that the winner needs in gpux.yml
