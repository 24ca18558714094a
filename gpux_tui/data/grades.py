"""How right a target's answers are on the user's data."""

from pydantic import BaseModel

from gpux_tui.base.text import UNKNOWN

Interval = tuple[float, float]


def format_metric(metric: str | None, value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:.1%}" if metric == "accuracy" else f"{value:.4f}"


def format_points(share: float) -> str:
    """A difference in a metric, of which one point is a hundredth."""
    return f"{round(100 * share, 2) + 0:.2f}"


def format_span(interval: Interval) -> str:
    return " to ".join(map(format_points, interval))


class Grade(BaseModel):
    """Shares are from 0 to 1, intervals are at 95%, and what does not apply is None."""

    metric: str | None = None
    count: int
    value: float | None = None
    drop: float | None = None  # the reference's value less this one
    drop_interval: Interval | None = None
    agreement: float | None = None
    agreement_interval: Interval | None = None
    kl: float | None = None
    passes: bool
    sure: bool = True  # False where an interval reaches across a limit
    reason: str | None = None  # why it does not pass

    @property
    def summary(self) -> str:
        parts = []
        if self.value is not None:
            parts.append(f"{self.metric} {format_metric(self.metric, self.value)}")
        if self.drop is not None and self.drop_interval and any(self.drop_interval):
            span = format_span(self.drop_interval)
            parts.append(f"drop {format_points(self.drop)} points ({span})")
        if self.agreement is not None:
            parts.append(f"agreement {self.agreement:.1%}")
        return f"{', '.join(parts) or 'no answers'} on {self.count:,} rows"
