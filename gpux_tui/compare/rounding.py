"""The error that rounding leaves in a right answer, which is the default tolerance."""

from dataclasses import dataclass

import numpy as np

from gpux_tui.compare.scales import LONG_ROW, Scales

_LOGIT_SCALE = 10  # This is the usual size of the logits behind a probability.
_MAX_SHARE_OF_RANGE = 0.05


@dataclass(frozen=True, order=True)
class Rounding:
    """The error to expect of one number format. A coarser format compares as greater."""

    rtol: float
    atol_share: float  # This is atol, as a share of a value's scale.
    floor: float = 5e-7  # ONNX Runtime's own Sigmoid is off by 2e-7 near 0.

    @property
    def resolution(self) -> float:
        """Values that are closer than this share of their size cannot be told apart."""
        return self.rtol / 5

    def min_atol(self, scales: Scales) -> float:
        """Return the error that is always allowed. It shrinks for an output of tiny values."""
        if scales.are_probabilities:
            return self.floor
        return self.floor * min(1, scales.largest)

    def is_flat(self, scales: Scales) -> bool:
        """Tell whether all of an output's values are the same, apart from rounding."""
        noise = max(self.resolution * scales.largest, self.min_atol(scales))
        return scales.high - scales.low <= noise

    def atol(self, scales: Scales) -> np.ndarray:
        return np.asarray(np.maximum(self.atol_share * scales.per_value, self.min_atol(scales)))

    def allowed_error(self, magnitudes: np.ndarray, scales: Scales) -> np.ndarray:
        """Return the error that each value may have."""
        allowed = self.atol(scales) + self.rtol * magnitudes
        if scales.are_probabilities:
            # A probability p moves by p × (1 - p) times the error of its logit.
            logit_error = _LOGIT_SCALE * self.atol_share
            allowed += logit_error * magnitudes * (1 - np.minimum(magnitudes, 1))
        if magnitudes.size >= LONG_ROW and not self.is_flat(scales):
            # A shared offset must not make room for more error than the values differ by.
            by_range = max(_MAX_SHARE_OF_RANGE * (scales.high - scales.low), self.min_atol(scales))
            limit = np.maximum(self.resolution * magnitudes, by_range)
            np.minimum(allowed, limit, out=allowed, where=scales.live)
        return np.asarray(allowed)


_FLOAT64 = Rounding(rtol=1e-6, atol_share=1e-8, floor=1e-14)
_FLOAT32 = Rounding(rtol=1e-3, atol_share=1e-4)
_FLOAT16 = Rounding(rtol=1e-2, atol_share=5e-3)
_BFLOAT16 = Rounding(rtol=5e-2, atol_share=2e-2)
_BY_DTYPE = {"float64": _FLOAT64, "float16": _FLOAT16, "bfloat16": _BFLOAT16}
# TF32 has as many digits as float16.
_BY_ARITHMETIC = {"tf32": _FLOAT16, "fp16": _FLOAT16, "bf16": _BFLOAT16}


def rounding_of(dtype: str, arithmetic: str | None = None) -> Rounding:
    """Return the rounding of an output's type, or of the target's arithmetic if that is coarser."""
    by_dtype = _BY_DTYPE.get(dtype, _FLOAT32)
    if not arithmetic:
        return by_dtype
    return max(by_dtype, _BY_ARITHMETIC[arithmetic])
