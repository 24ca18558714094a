"""The answer to why one target is slower or faster than another."""

from dataclasses import dataclass, field
from typing import Any

from gpux_tui.base.advice import join_advice
from gpux_tui.bench.results import Verdict
from gpux_tui.compare.parity import Parity
from gpux_tui.profile.divergence import Trace


@dataclass(frozen=True)
class Cause:
    kind: str
    name: str
    delta_ms: float  # This is positive if it makes the target slower.
    finding: str
    remedy: str = ""
    change: str = ""  # It came with this change, such as "threads=1".
    method: str = "race"  # It was measured by a "race", by "kernels" or by "pieces".
    part: str | None = None  # Its kernels are in this part, if the model has parts.

    @property
    def message(self) -> str:
        return join_advice([self.finding, self.remedy])

    def to_json(self) -> dict[str, Any]:
        keys = ("kind", "name", "delta_ms", "message", "change", "method", "part")
        return {key: getattr(self, key) for key in keys}


@dataclass(frozen=True)
class Timing:
    """What the race found for the two targets."""

    reference_ms: float
    target_ms: float
    verdict: Verdict | None
    is_noisy: bool = False

    @property
    def delta_ms(self) -> float:
        return self.target_ms - self.reference_ms


@dataclass
class Explanation:
    target: str
    reference: str
    dims: dict[str, int]
    timing: Timing | None = None  # There is none if the reference did not run.
    causes: list[Cause] = field(default_factory=list)  # The largest comes first.
    notes: list[str] = field(default_factory=list)
    parity: Parity | None = None
    trace: Trace | None = None

    @property
    def unexplained_ms(self) -> float | None:
        if self.timing is None:
            return None
        return self.timing.delta_ms - sum(cause.delta_ms for cause in self.causes)

    def to_json(self) -> dict[str, Any]:
        timing = self.timing
        return {
            "target": self.target,
            "divergence": self.trace.divergence if self.trace else None,
            "other_divergence": self.trace.also if self.trace else None,
            "parity": self.parity,
            "reference": self.reference,
            "dims": self.dims,
            "reference_ms": timing.reference_ms if timing else None,
            "target_ms": timing.target_ms if timing else None,
            "delta_ms": timing.delta_ms if timing else None,
            "verdict": timing.verdict if timing else None,
            "causes": [cause.to_json() for cause in self.causes],
            "unexplained_ms": self.unexplained_ms,
            "notes": self.notes,
        }
