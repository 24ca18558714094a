"""How much memory a candidate will take, and how much a search allows itself."""

from typing import NamedTuple

from gpux_tui.base.text import format_size
from gpux_tui.model.reading import Model
from gpux_tui.providers.targets import (
    BLOCK_WEIGHTS,
    CALIBRATED,
    DYNAMIC_INT8,
    GPTQ,
    INT8_GPTQ,
    ROWS_GPTQ,
    Target,
)
from gpux_tui.providers.translation import variant_of
from gpux_tui.workers.hosts import LOCAL, Host


class _StepCost(NamedTuple):
    """The memory that a step of a variant takes, in multiples of the model's size."""

    peak: float
    result: float


_STEP_COSTS = {
    "optimized": _StepCost(peak=3.0, result=1.0),
    "fused": _StepCost(peak=1.3, result=1.0),
    "fp16": _StepCost(peak=2.0, result=0.5),
    **dict.fromkeys(CALIBRATED, _StepCost(peak=2.0, result=0.4)),
    **dict.fromkeys((*DYNAMIC_INT8, *BLOCK_WEIGHTS), _StepCost(peak=1.0, result=0.4)),
    INT8_GPTQ: _StepCost(peak=4.0, result=0.4),
    **dict.fromkeys((GPTQ, ROWS_GPTQ), _StepCost(peak=2.5, result=0.4)),
}
_OTHER_STEP_COST = _StepCost(peak=0.1, result=1.0)
_PROCESS_BYTES = 128 * 2**20
_ALWAYS_ALLOWED_BYTES = 4 * 2**30
# These are multiples of a model file's size.
_LOADED_COPIES = 1.2
_RANKING_COPIES = 2.0
_MAX_COPIES = 2.7  # This leaves room for the search itself.


def _step_costs(target: Target) -> list[_StepCost]:
    variant = variant_of(target)
    if not variant:
        return []
    return [_STEP_COSTS.get(step, _OTHER_STEP_COST) for step in variant.split("+")]


class MemoryBudget:
    """Variants are made on this machine, and run on the host, which may be another."""

    def __init__(self, model: Model, host: Host = LOCAL) -> None:
        self._model_bytes = model.size_bytes
        self._part_bytes = {name: part.size_bytes for name, part in model.parts.items()}
        self._free_here = LOCAL.hardware().memory_available_bytes
        self._free_on_host = host.hardware().memory_available_bytes
        wanted_bytes = max(_MAX_COPIES * self._model_bytes, _ALWAYS_ALLOWED_BYTES)
        self._max_bytes = min(wanted_bytes, self._free_on_host)

    def _graphs(self, target: Target) -> list[tuple[list[_StepCost], int]]:
        """Return the steps and the size of each part, or else of the whole model."""
        if not self._part_bytes:
            return [(_step_costs(target), self._model_bytes)]
        return [
            (_step_costs(target.for_part(part)), size) for part, size in self._part_bytes.items()
        ]

    def bytes_to_make(self, target: Target) -> float:
        peaks = [cost.peak * size for costs, size in self._graphs(target) for cost in costs]
        return max(peaks) + _PROCESS_BYTES if peaks else 0

    def bytes_to_run(self, target: Target) -> float:
        weight_bytes = 0.0
        for costs, size in self._graphs(target):
            weight_bytes += size * min((cost.result for cost in costs), default=1)
        return _LOADED_COPIES * weight_bytes + _PROCESS_BYTES

    def bytes_to_rank(self) -> float:
        return _RANKING_COPIES * self._model_bytes + _PROCESS_BYTES

    def allows(self, needed_bytes: float) -> bool:
        return needed_bytes <= self._max_bytes

    def why_too_large(self, target: Target) -> str | None:
        """Describe the largest need of a target that cannot be met, or return None."""
        making = (self.bytes_to_make(target), self._free_here)
        running = (self.bytes_to_run(target), self._free_on_host)
        for needed, free in sorted([making, running], reverse=True):
            if needed > free:
                return (
                    f"it needs about {format_size(needed)} of memory, and {format_size(free)} is "
                    "free"
                )
        return None
