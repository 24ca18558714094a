"""How right a target's answers are on the user's data."""

from pydantic import BaseModel

from gpux_tui.base.text import UNKNOWN, plural

Interval = tuple[float, float]
PERPLEXITY = "perplexity"


def format_metric(metric: str | None, value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if metric == PERPLEXITY:
        return f"{value:.2f}" if value < 1e5 else f"{value:.2g}"
    return f"{value:.1%}" if metric == "accuracy" else f"{value:.4f}"


def format_points(share: float) -> str:
    """A difference in a metric, of which one point is a hundredth."""
    return f"{round(100 * share, 2) + 0:.2f}"


def format_span(interval: Interval) -> str:
    return " to ".join(map(format_points, interval))


class Scores(BaseModel):
    """Shares are from 0 to 1, intervals are at 95%, and what does not apply is None."""

    metric: str | None = None
    count: int
    value: float | None = None
    drop: float | None = None  # the reference's value less this one
    drop_interval: Interval | None = None
    agreement: float | None = None
    agreement_interval: Interval | None = None
    kl: float | None = None
    kl_interval: Interval | None = None
    kl_p99: float | None = None  # of a language model's tokens
    passes: bool
    sure: bool = True  # False where an interval reaches across a limit
    reason: str | None = None  # why it does not pass

    @property
    def is_of_text(self) -> bool:
        return self.metric == PERPLEXITY

    @property
    def unit(self) -> str:
        return "token" if self.is_of_text else "row"

    def _as_loss(self, drop: float) -> float:
        return -drop / ((self.value or 1) + (self.drop or 0) or 1) if self.is_of_text else drop

    @property
    def loss(self) -> float | None:
        """What max_drop bounds: the drop, or the share by which perplexity rises."""
        return None if self.drop is None else self._as_loss(self.drop)

    @property
    def loss_interval(self) -> Interval | None:
        ends = [self._as_loss(end) for end in self.drop_interval or ()]
        return (min(ends), max(ends)) if ends else None

    @property
    def summary(self) -> str:
        parts = []
        if self.is_of_text and self.kl:
            parts.append(f"KL {self.kl:.2g} (p99 {self.kl_p99:.2g})")
        if self.value is not None:
            parts.append(f"{self.metric} {format_metric(self.metric, self.value)}")
        if self.is_of_text and self.loss:
            parts[-1] += f" ({self.loss:+.1%})"
        elif self.drop is not None and self.drop_interval and any(self.drop_interval):
            span = format_span(self.drop_interval)
            parts.append(f"drop {format_points(self.drop)} points ({span})")
        if self.agreement is not None:
            parts.append(f"agreement {self.agreement:.1%}")
        return f"{', '.join(parts) or 'no answers'} on {plural(self.count, self.unit)}"
