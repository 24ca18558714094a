"""How right a target's answers are on the user's data."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, computed_field, model_validator

from gpux_tui.base.text import UNKNOWN, plural

Interval = tuple[float, float]
_MAX_FIXED_POINT = 1e5


def format_points(share: float) -> str:
    """Write a difference in a metric in points, each of which is a hundredth."""
    # Adding zero turns a negative zero into a positive one.
    return f"{round(100 * share, 2) + 0:.2f}"


def format_span(interval: Interval) -> str:
    low, high = interval
    return f"{format_points(low)} to {format_points(high)}"


class MetricInfo(BaseModel):
    """A metric's name, unit and direction. They are stored with its scores."""

    model_config = ConfigDict(frozen=True)

    name: str
    unit: Literal["share", "correlation", "number"]
    higher_is_better: bool = True
    # If this is true, a limit of 1% allows a change by 1% of the value, and not by one point.
    drop_is_relative: bool = False
    # If this is true, results by class give each class's own figure, and not its share found.
    is_by_class: bool = False

    def format(self, value: float | None) -> str:
        if value is None:
            return UNKNOWN
        if self.unit == "share":
            return f"{value:.1%}"
        if self.unit == "correlation":
            return f"{value:.4f}"
        if 1 <= abs(value) < _MAX_FIXED_POINT:
            return f"{value:.2f}"
        return f"{value:.4g}"

    def loss(self, drop: float, reference: float) -> float:
        """Return how much worse a drop makes the metric, in the terms of `max_drop`."""
        worsening = drop if self.higher_is_better else -drop
        if self.drop_is_relative:
            return worsening / (abs(reference) or 1)
        return worsening

    def worst_allowed(self, reference: float, max_drop: float) -> float:
        allowed = max_drop * abs(reference) if self.drop_is_relative else max_drop
        return reference - allowed if self.higher_is_better else reference + allowed


ACCURACY = MetricInfo(name="accuracy", unit="share")
SPEARMAN = MetricInfo(name="spearman", unit="correlation")
PERPLEXITY = MetricInfo(
    name="perplexity", unit="number", higher_is_better=False, drop_is_relative=True
)
# The history of release 0.2 holds only a metric's name. This is what each name stood for.
_STORED_BY_NAME: dict[str, dict[str, Any]] = {
    "accuracy": {"metric_info": ACCURACY},
    "spearman": {"metric_info": SPEARMAN},
    "perplexity": {"metric_info": PERPLEXITY, "unit": "token"},
}


ClassChangeKind = Literal["lost", "added"]


class ClassChange(BaseModel):
    """A class that a target lost, or wrongly added, more often than chance explains."""

    label: str
    kind: ClassChangeKind
    changed: int  # This is net of the changes for the better.
    count: int
    example: str  # This names one of the rows.

    @property
    def share(self) -> float:
        return self.changed / self.count


class GroupAgreement(BaseModel):
    """The agreement on some of the distinct rows."""

    count: int
    agreement: float
    interval: Interval
    example: str  # This names the row that agrees least.


class FoundObjects(BaseModel):
    """How many objects a target and the reference find."""

    actual: int
    expected: int
    interval: Interval  # This is that of `actual` minus `expected`.
    example: str  # This names the row where they differ most.


class DistinctRows(BaseModel):
    """The figures with each row counted once, however many copies it has."""

    count: int
    loss: float | None
    agreement: float | None


class Scores(BaseModel):
    """Shares are from 0 to 1, intervals are at 95%, and a figure that does not apply is None."""

    metric_info: MetricInfo | None = None
    count: int
    unit: str = "row"  # This is what `count` counts.
    value: float | None = None
    drop: float | None = None  # This is the reference's value minus `value`.
    drop_interval: Interval | None = None
    agreement: float | None = None
    agreement_interval: Interval | None = None
    edit_rate: float | None = None  # This is WER or CER against the reference's answers.
    kl: float | None = None
    kl_interval: Interval | None = None
    kl_p99: float | None = None
    calibrated: int = 0  # This many more were left out, since they calibrated the target.
    distinct: DistinctRows | None = None  # It is set if some rows are copies.
    where_labelled: GroupAgreement | None = None
    where_unlabelled: GroupAgreement | None = None  # Labels that look wrong count as none.
    class_changes: list[ClassChange] = []
    found: FoundObjects | None = None
    passes: bool
    sure: bool = True  # It is false if an interval reaches across a limit.
    reason: str | None = None  # This says why it does not pass.

    @model_validator(mode="before")
    @classmethod
    def _describe_stored_metric(cls, stored: Any) -> Any:
        if isinstance(stored, dict) and "metric_info" not in stored:
            return _STORED_BY_NAME.get(str(stored.get("metric")), {}) | stored
        return stored

    @computed_field  # type: ignore[prop-decorator]
    @property
    def metric(self) -> str | None:
        return self.metric_info.name if self.metric_info else None

    @property
    def distinct_count(self) -> int:
        return self.distinct.count if self.distinct else self.count

    @property
    def drop_is_relative(self) -> bool:
        return self.metric_info is not None and self.metric_info.drop_is_relative

    def _as_loss(self, drop: float) -> float:
        if self.metric_info is None:
            return drop
        reference = (self.value or 0) + (self.drop or 0)
        return self.metric_info.loss(drop, reference)

    @property
    def loss(self) -> float | None:
        """Return how much worse the metric is than the reference's, which `max_drop` limits."""
        return None if self.drop is None else self._as_loss(self.drop)

    @property
    def loss_interval(self) -> Interval | None:
        if self.drop_interval is None:
            return None
        ends = [self._as_loss(end) for end in self.drop_interval]
        return min(ends), max(ends)

    def _metric_text(self) -> str | None:
        if self.metric_info is None or self.value is None:
            return None
        text = f"{self.metric} {self.metric_info.format(self.value)}"
        if self.drop_is_relative:
            if not self.loss:
                return text
            change = -self.loss if self.metric_info.higher_is_better else self.loss
            return f"{text} ({change:+.1%})"
        if self.loss is not None and self.loss_interval and any(self.loss_interval):
            span = format_span(self.loss_interval)
            change_word = "drop" if self.metric_info.higher_is_better else "rise"
            return f"{text}, {change_word} {format_points(self.loss)} points ({span})"
        return text

    @property
    def summary(self) -> str:
        parts = []
        if self.kl and self.kl_p99 is not None:
            parts.append(f"KL {self.kl:.2g} (p99 {self.kl_p99:.2g})")
        if metric_text := self._metric_text():
            parts.append(metric_text)
        if self.agreement is not None:
            parts.append(f"agreement {self.agreement:.1%}")
        return f"{', '.join(parts) or 'no answers'} on {plural(self.count, self.unit)}"
