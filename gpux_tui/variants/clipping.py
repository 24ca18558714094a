"""Choosing the range in which 8 bits lose the least of a value, from its histogram."""

from collections.abc import Callable

import numpy as np

from gpux_tui.variants.calibrating import finite_range
from gpux_tui.variants.gates import Gate

MAX_LEVEL = 255
# A bin holds the floats that share their first 16 bits, so no range has to be known beforehand.
_DROPPED_BITS = 16
_BINS = 2**16
_MAX_COUNTED = 2**18  # Of a larger tensor, only about this many values are counted.
_SHARES = np.geomspace(1, 0.15, 64)  # Each end of the range is tried at these shares of itself.
# The rare large values are the ones that stand for objects, so their errors count several times.
_CLIPPING_PENALTY = 4


def step_and_zero_point(low: float, high: float) -> tuple[float, int]:
    """Return those of an unsigned 8-bit value whose range holds zero and is not empty."""
    step = (high - low) / MAX_LEVEL
    return step, round(-low / step)


class Histogram:
    """The finite values that one tensor takes over all calibration inputs."""

    def __init__(self) -> None:
        self.low = 0.0
        self.high = 0.0
        self._counts = np.zeros(_BINS, np.int32)
        self._random = np.random.default_rng(0)

    def add(self, value: np.ndarray) -> None:
        values = value.astype(np.float32, copy=False).ravel()
        low, high = finite_range(values)
        self.low = min(self.low, low)
        self.high = max(self.high, high)
        if len(values) > _MAX_COUNTED:
            values = values[self._random.integers(len(values), size=_MAX_COUNTED)]
        self._counts += np.bincount(values.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)

    def best_range(self, gate: Gate | None, is_symmetric: bool) -> tuple[float, float]:
        """Return the range with the least squared error, which is measured after any gate."""
        low = max(self.low, gate.floor) if gate else self.low
        high = self.high
        if low == high:
            return low, high
        error_of = self._error_function(gate, smallest_step=_SHARES[-1] * (high - low) / MAX_LEVEL)
        if is_symmetric:
            peak = min(max(-low, high) * _SHARES, key=lambda peak: error_of(-peak, peak))
            return -peak, peak
        high = min(high * _SHARES, key=lambda end: error_of(low, end))
        low = min(low * _SHARES, key=lambda end: error_of(end, high))
        return low, high

    def _error_function(
        self, gate: Gate | None, smallest_step: float
    ) -> Callable[[float, float], float]:
        bins = np.flatnonzero(self._counts).astype(np.uint32)
        middles = ((bins << _DROPPED_BITS) + 2 ** (_DROPPED_BITS - 1)).view(np.float32)
        # Tiny values become zero in any range, and fill most of the bins.
        matters = np.isfinite(middles)
        matters[matters] = np.abs(middles[matters]) > smallest_step / 2
        values = middles[matters].astype(np.float64)
        counts = self._counts[bins[matters]]
        function = gate.function if gate else np.positive
        expected = function(values)

        def error_of(low: float, high: float) -> float:
            step, zero_point = step_and_zero_point(low, high)
            levels = np.rint(values / step)
            clipped = levels.clip(-zero_point, MAX_LEVEL - zero_point)
            penalties = np.where(clipped == levels, 1, _CLIPPING_PENALTY)
            return float(np.sum(penalties * counts * (function(clipped * step) - expected) ** 2))

        return error_of
