"""The error that rounding leaves in a right answer, which is the default tolerance."""

from dataclasses import dataclass

import numpy as np

from gpux_tui.compare.scales import Scales
from gpux_tui.compare.similarity import LONG_ROW

_LOGIT_SCALE = 10
_SHARE_OF_RANGE = 0.05


@dataclass(frozen=True, order=True)
class Rounding:
    rtol: float
    share: float  # atol, as a share of a value's scale
    floor: float = 5e-7  # ONNX Runtime's own Sigmoid is off by 2e-7 near 0

    @property
    def grain(self) -> float:
        """Values that are closer than this share of their size cannot be told apart."""
        return self.rtol / 5

    def least(self, scales: Scales) -> float:
        return self.floor * (1 if scales.are_probabilities else min(1, scales.largest))

    def is_flat(self, scales: Scales) -> bool:
        return scales.high - scales.low <= max(self.grain * scales.largest, self.least(scales))

    def atol(self, scales: Scales) -> np.ndarray:
        return np.asarray(np.maximum(self.share * scales.each, self.least(scales)))

    def allowed(self, sizes: np.ndarray, scales: Scales) -> np.ndarray:
        """The error that each value of these magnitudes may have."""
        allowed = self.atol(scales) + self.rtol * sizes
        if scales.are_probabilities:  # they move with their logits, which are larger
            allowed += _LOGIT_SCALE * self.share * sizes * (1 - np.minimum(sizes, 1))
        if sizes.size >= LONG_ROW and not self.is_flat(scales):
            # A shared offset must not make room for more error than the values differ by.
            room = max(_SHARE_OF_RANGE * (scales.high - scales.low), self.least(scales))
            most = np.maximum(self.grain * sizes, room)
            np.minimum(allowed, most, out=allowed, where=scales.live)
        return np.asarray(allowed)


_SINGLE, _HALF, _BRAIN = Rounding(1e-3, 1e-4), Rounding(1e-2, 5e-3), Rounding(5e-2, 2e-2)
_BY_DTYPE = {"float64": Rounding(1e-6, 1e-8, 1e-14), "float16": _HALF, "bfloat16": _BRAIN}
_BY_ARITHMETIC = {"tf32": _HALF, "fp16": _HALF, "bf16": _BRAIN}  # TF32 has float16's digits


def rounding_of(dtype: str, arithmetic: str | None = None) -> Rounding:
    """That of the output's type, or of the target's arithmetic where that is coarser."""
    by_type = _BY_DTYPE.get(dtype, _SINGLE)
    return max(by_type, _BY_ARITHMETIC[arithmetic]) if arithmetic else by_type
