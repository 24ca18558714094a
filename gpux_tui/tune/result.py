"""What a search found."""

from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from gpux_tui.base.advice_field import AdviceText
from gpux_tui.bench.goals import Goal, goal_or_latency
from gpux_tui.bench.results import RaceRow, Verdict
from gpux_tui.bench.statistics import ratio_between
from gpux_tui.compare.scores import Scores
from gpux_tui.project.criteria import Criteria

_LOWEST_COSINE = -1


class Candidate(BaseModel):
    """A target with its figures, which are against the original model on default CPU."""

    target: str
    status: Literal["accepted", "rejected", "dropped", "finalist", "best"]
    reason: str | None = None
    speedup: float | None = None
    # For the goals cpu and memory, this is the original's cost divided by the candidate's. The
    # interval and the verdict are then about it.
    saving: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    median_ms: float | None = None
    cpu_ms: float | None = None
    peak_memory_bytes: int | None = None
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

    def record_costs(self, row: RaceRow, original: RaceRow, goal: Goal) -> None:
        """Take the figures from a race in which the original also ran."""
        self.median_ms = row.median_ms
        self.cpu_ms = row.cpu_ms
        self.peak_memory_bytes = row.peak_memory_bytes
        self.speedup = ratio_between(original, row, goal.speed)
        if goal.is_a_saving:
            self.saving = ratio_between(original, row, goal.name)

    @property
    def gain(self) -> float | None:
        """Return how many times better than the original it is, by what its races compare."""
        return self.saving or self.speedup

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
        """Return its distance from the original: KL, changed words, or 1 minus the cosine.

        This tells which of two is more exact, as a metric on a few hundred rows cannot.
        """
        if self.grade and self.grade.kl is not None:
            return self.grade.kl
        if self.grade and self.grade.edit_rate is not None:
            return self.grade.edit_rate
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

    @property
    def race_goal(self) -> Goal:
        return goal_or_latency(self.goal)


class TuneResult(Standings):
    best: Candidate
    present: str  # This is the target that the config runs now.
    keeps_present: bool
    speedup_over_present: float | None
    batchable: bool | None  # It is None if the search was stopped before that was tried.
    stopped: bool = False  # The search was stopped, and its best is the best so far.
    dims: dict[str, int]
    inputs: Literal["real", "generated"]
    rows: RowCounts | None
    seconds: float
    notes: list[AdviceText]
    settings: dict[str, Any]  # The winner needs these keys in gpux.yml, besides its target's.
