"""How much memory a candidate will take, and how much a search allows itself."""

from gpux_tui.base.text import format_size
from gpux_tui.providers.targets import BLOCK_WEIGHTS, CALIBRATED, DYNAMIC_INT8, GPTQ, Target
from gpux_tui.providers.translation import variant_of
from gpux_tui.workers.hosts import LOCAL, Host

_PROCESS_BYTES = 2**27
_MOST_COPIES = 2.7  # of a large model, which leaves room for the search itself
_ALWAYS_ALLOWED = 2**32
# For each step, as shares of the model's size: the peak while it is made, and what it makes.
_STEPS = {
    "optimized": (3.0, 1.0),
    "fused": (1.3, 1.0),
    "fp16": (2.0, 0.5),
    **dict.fromkeys(CALIBRATED, (2.0, 0.4)),
    **dict.fromkeys((*DYNAMIC_INT8, *BLOCK_WEIGHTS), (1.0, 0.4)),
    GPTQ: (2.5, 0.4),
}
_OTHER_STEPS = (0.1, 1.0)
_RANKING = 2.0
_LOADED = 1.2  # of the file's size


class MemoryBudget:
    def __init__(self, model_bytes: int, host: Host = LOCAL) -> None:
        """Variants are made here, and run on `host`."""
        self._size = model_bytes
        self._free_here, self._free = (h.hardware().memory_available_bytes for h in (LOCAL, host))
        self._most = min(max(_MOST_COPIES * model_bytes, _ALWAYS_ALLOWED), self._free)

    def _steps(self, target: Target) -> list[tuple[float, float]]:
        steps = filter(None, (variant_of(target) or "").split("+"))
        return [_STEPS.get(step, _OTHER_STEPS) for step in steps]

    def to_make(self, target: Target) -> float:
        peak = max((peak for peak, _ in self._steps(target)), default=0)
        return peak and peak * self._size + _PROCESS_BYTES

    def to_run(self, target: Target) -> float:
        share = min((share for _, share in self._steps(target)), default=1)
        return _LOADED * share * self._size + _PROCESS_BYTES

    def to_rank(self) -> float:
        return _RANKING * self._size + _PROCESS_BYTES

    def allows(self, *amounts: float) -> bool:
        return sum(amounts) <= self._most

    def why_too_large(self, target: Target) -> str | None:
        needs = (self.to_make(target), self._free_here), (self.to_run(target), self._free)
        for needed, free in sorted(needs, reverse=True):
            if needed > free:
                return "it needs about {} of memory, and {} is free".format(
                    *map(format_size, (needed, free))
                )
        return None
