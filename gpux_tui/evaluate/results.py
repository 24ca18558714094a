"""What `eval` finds."""

from pydantic import BaseModel, Field

from gpux_tui.accuracy.evaluator import Disagreement, Terms
from gpux_tui.base.advice_field import AdviceText
from gpux_tui.bench.results import Verdict
from gpux_tui.compare.scores import Interval, MetricInfo, Scores


class Standing(Scores):
    """One target: its grade, and its time for one row at a time."""

    target: str
    status: str  # ok, or failed where it did not run
    error: AdviceText | None = None
    provider: str | None = None
    host: str | None = None
    is_reference: bool = False
    changed: int | None = None  # rows whose answer is not the reference's
    median_ms: float | None = None
    speedup: float | None = None  # over the first target
    verdict: Verdict | None = None
    tokens_per_second: float | None = None
    speed: str = Field("", exclude=True)  # the speed-up and its verdict, in words


class Evaluation(BaseModel):
    project: str
    task: str
    data: str
    data_name: str = Field(exclude=True)
    metric: str | None
    metric_info: MetricInfo | None
    terms: Terms = Field(exclude=True)
    count: int
    labelled: int
    skipped: int  # bad rows
    cut: int  # texts that were too long
    reference_target: str | None
    reference: float | None
    reference_interval: Interval | None
    limits: dict[str, float | None]
    timed_on: str | None
    targets: list[Standing]
    changes: list[Disagreement]
    notes: list[AdviceText] = []

    @property
    def passes(self) -> bool:
        return all(target.passes for target in self.targets)
