"""The least time that a model's work can take on a machine, beside the time that it took."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from gpux_tui.profile.limit.peaks import Peaks
from gpux_tui.profile.limit.work import FP32, Arithmetic, Work

Bound = Literal["compute", "memory", "overhead"]
BOUNDS: tuple[Bound, ...] = get_args(Bound)
_CALL_MS = 0.002  # Starting a kernel takes about this long.
_MIN_EXPLAINED_SHARE = 0.05  # If its work needs less of a step's time than this, it is overhead.
_MAX_OVERHEAD_MS = 0.05  # A longer step with uncounted arithmetic is taken to be busy with that.


@dataclass(frozen=True, eq=False)
class Step:
    """A kernel, or a scope that was timed as a piece, with what limits it."""

    name: str
    time_ms: float
    work: Work
    bound: Bound
    limit_ms: float


def compute_ms(work: Work, peaks: Peaks) -> float:
    """Return the least time for the products, each at the peak of its own precision."""
    return 1000 * sum(macs / peaks.macs_per_s(kind) for kind, macs in work.macs.items())


def judge_step(name: str, time_ms: float, work: Work, peaks: Peaks, model_bytes: int) -> Step:
    """Find what bounds a step. The rest of the model pushes its data out of the caches."""
    arithmetic_ms = compute_ms(work, peaks)
    memory_ms = 1000 * work.moved_bytes / peaks.bytes_per_s(max(work.moved_bytes, model_bytes))
    limit_ms = max(arithmetic_ms, memory_ms)
    bound: Bound = "compute" if arithmetic_ms > memory_ms else "memory"
    if limit_ms < max(_CALL_MS, _MIN_EXPLAINED_SHARE * time_ms):
        bound = "compute" if work.left_out and time_ms > _MAX_OVERHEAD_MS else "overhead"
    return Step(name, time_ms, work, bound, limit_ms)


@dataclass(frozen=True)
class Limit:
    """No run is faster than its arithmetic, or than moving its weights, inputs and outputs."""

    peaks: Peaks
    work: Work
    needed_bytes: int
    time_ms: float  # This is the time of a quick run without the profiler.
    was_busy: bool = False  # Other programs ran while the model was timed.
    float_name: str = FP32  # The provider computes float32 in this precision.
    threads: int | None = None  # This is set if the target leaves some cores idle.
    steps: tuple[Step, ...] = ()  # The slowest comes first.
    is_part: bool = False  # One part of a model takes neither batches nor other sizes.

    @property
    def compute_ms(self) -> float:
        return compute_ms(self.work, self.peaks)

    @property
    def bytes_per_s(self) -> float:
        return self.peaks.bytes_per_s(self.needed_bytes)

    @property
    def memory_ms(self) -> float:
        return 1000 * self.needed_bytes / self.bytes_per_s

    @property
    def limit_ms(self) -> float:
        return max(self.compute_ms, self.memory_ms)

    @property
    def bound(self) -> Bound:
        return "compute" if self.compute_ms > self.memory_ms else "memory"

    @property
    def share(self) -> float:
        return self.limit_ms / self.time_ms

    @property
    def peak_macs_per_s(self) -> float:
        """Give the peak for this model's mix of precisions."""
        if not self.work.total_macs:
            return self.peaks.macs_per_s(Arithmetic(FP32))
        return 1000 * self.work.total_macs / self.compute_ms

    @property
    def precisions(self) -> dict[str, Work]:
        """Give the products of each precision, the commonest first."""
        works: dict[str, Work] = {}
        for kind, macs in self.work.macs.most_common():
            name = self.float_name if kind.precision == FP32 else kind.precision
            works.setdefault(name, Work()).macs[kind] = macs
        return works

    @property
    def time_shares(self) -> dict[Bound, float]:
        """Give the share of the steps' time under each bound."""
        total_ms = sum(step.time_ms for step in self.steps) or 1
        shares = dict.fromkeys(BOUNDS, 0.0)
        for step in self.steps:
            shares[step.bound] += step.time_ms / total_ms
        return shares

    def to_json(self) -> dict[str, Any]:
        precisions = {}
        for name, work in self.precisions.items():
            peak = 1000 * work.total_macs / compute_ms(work, self.peaks)
            precisions[name] = {"macs": work.total_macs, "peak_macs_per_s": peak}
        return {
            "peak_macs_per_s": self.peak_macs_per_s,
            "peak_bytes_per_s": self.peaks.main_memory_bytes_per_s,
            "share": self.share,
            "bound": self.bound,
            "time_ms": self.time_ms,
            "limit_ms": self.limit_ms,
            "macs": self.work.total_macs,
            "bytes": self.needed_bytes,
            "cached_bytes_per_s": self.bytes_per_s,
            "precisions": precisions,
            "nodes_left_out": self.work.left_out,
            "time_shares": self.time_shares,
            "timed_while_busy": self.was_busy,
            "peaks_measured_while_busy": self.peaks.was_busy,
        }
