"""What `eval` finds."""

from pydantic import BaseModel, Field

from gpux_tui.accuracy.classes import ClassResult
from gpux_tui.accuracy.evaluator import Disagreement, Terms
from gpux_tui.base.advice_field import AdviceText
from gpux_tui.bench.results import Verdict
from gpux_tui.compare.scores import Interval, MetricInfo, Scores


class Standing(Scores):
    """One target's scores, and its time for one row at a time."""

    target: str
    status: str  # This is "ok", or "failed" if it did not run.
    error: AdviceText | None = None
    provider: str | None = None
    host: str | None = None
    is_reference: bool = False
    changed: int | None = None  # This counts the rows whose answer is not the reference's.
    classes: list[ClassResult] | None = None  # The classes that lost most come first.
    median_ms: float | None = None
    steps_ms: dict[str, float] | None = None  # An answer takes these steps besides the run.
    speedup: float | None = None  # This is relative to the first target.
    verdict: Verdict | None = None
    tokens_per_second: float | None = None
    times_real_time: float | None = None
    part_shares: dict[str, float] | None = None
    speed: str = Field("", exclude=True)  # This is the speed-up and its verdict, in words.


class Evaluation(BaseModel):
    project: str
    task: str
    data: str
    data_name: str = Field(exclude=True)
    metric: str | None
    metric_info: MetricInfo | None
    terms: Terms = Field(exclude=True)
    count: int
    distinct: int
    labelled: int
    skipped: int  # This counts the bad rows.
    cut: int  # This counts the texts that were truncated.
    reference_target: str | None
    reference: float | None
    reference_interval: Interval | None
    limits: dict[str, float | None]
    timed_on: str | None
    targets: list[Standing]
    changes: list[Disagreement]
    notes: list[AdviceText] = []
    problems: list[AdviceText] = Field(default=[], exclude=True)  # The notes begin with these.

    @property
    def passes(self) -> bool:
        return all(target.passes for target in self.targets)
