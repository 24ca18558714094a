"""The scale on which each value of an output is judged.

Rounding error grows with the values around it, so the usual scale is the output's largest
magnitude. But one output often holds values of different kinds: masked and live logits, or boxes in
pixels and scores from 0 to 1. Each kind then has a scale of its own.
"""

import math
from dataclasses import dataclass

import numpy as np

# Values are of another kind if they are 2^5 times smaller, and the odds of that are under 2^-20.
_APART_BITS = 5
_CHANCE_BITS = 20
_LEAST_MASK = 2.0**13  # -1e4 is the smallest in common use
_LOWEST_HALF = -65504
_FEW = 16
_DEAD = 1e-3  # trained models have channels that are 1e-7 throughout, and mean nothing


@dataclass(frozen=True)
class Scales:
    live: np.ndarray  # False where the value is a mask or not finite
    each: np.ndarray
    low: float  # the range of the live values
    high: float

    @property
    def largest(self) -> float:
        return max(-self.low, self.high)

    @property
    def are_mixed(self) -> bool:
        """Whether a good part of the values is of a smaller kind, as scores beside boxes are."""
        return bool(np.mean(self.each < self.largest) > 0.1)

    @property
    def are_probabilities(self) -> bool:
        return self.low >= 0 and self.high <= 1 + 1e-3  # a half-precision softmax can pass 1


def _band_starts(sizes: np.ndarray) -> list[float]:
    """The magnitudes at which bands begin. Between two is a gap that chance does not explain."""
    _, octaves = np.frexp(sizes[sizes > 0])
    if not octaves.size:
        return []
    first = int(octaves.min())
    counts = np.bincount(octaves - first)
    used = np.flatnonzero(counts)
    gaps, below = np.diff(used), np.cumsum(counts[used])[:-1]
    starts = used[1:][(gaps > _APART_BITS) & (gaps * below >= _CHANCE_BITS)]
    return [math.ldexp(0.5, first + int(start)) for start in (0, *starts)]


def _own_scale(low: np.ndarray, high: np.ndarray, largest: float) -> np.ndarray:
    """Small values of one sign are scores or switched-off activations. Their errors come from
    logits of ordinary size, so their scale does not go below 1."""
    least = min(largest, 1) * np.where((low < 0) & (high > 0), _DEAD, 1)
    return np.asarray(np.maximum(np.maximum(-low, high), least))


def _lower_for_channels(each: np.ndarray, values: np.ndarray, largest: float) -> None:
    """Any axis may hold the channels, so the slices along each one are looked at."""
    for axis, length in enumerate(values.shape):
        if 1 < length < values.size:
            others = tuple(other for other in range(values.ndim) if other != axis)
            low, high = values.min(others, keepdims=True), values.max(others, keepdims=True)
            # After a ReLU half of all values are zero, so each zero is one bit of evidence.
            nonzero = np.count_nonzero(values, others, keepdims=True)
            needed = _CHANCE_BITS + math.log2(length) - (values.size // length - nonzero)
            bits = np.maximum(needed / np.maximum(nonzero, 1), _APART_BITS)
            is_quiet = (np.maximum(-low, high) < largest / 2**bits) & ((nonzero > 0) | (needed < 0))
            np.minimum(each, _own_scale(low, high, largest), out=each, where=is_quiet)


def find_scales(expected: np.ndarray) -> Scales:
    """`expected` is float64, and has at least one axis and one value."""
    live = np.isfinite(expected)
    sizes = np.where(live, np.abs(expected), 0)
    starts = _band_starts(sizes)
    # A mask is a band far above the rest, in which all values are much the same.
    while starts and starts[-1] >= max(_LEAST_MASK, sizes.max(initial=0, where=live) / 4):
        if not (rest := live & (sizes < starts.pop())).any():
            break
        live = rest
    if not live.any():
        return Scales(live, np.zeros_like(expected), 0, 0)
    low = float(expected.min(initial=np.inf, where=live))
    high = float(expected.max(initial=-np.inf, where=live))
    largest = max(-low, high)
    values = np.where(live, expected, 0)
    each = np.full(expected.shape, largest)
    for start in reversed(starts[1:]):
        below = sizes < start
        band = values[below]
        each[below] = _own_scale(band.min(), band.max(), largest)
    _lower_for_channels(each, values, largest)
    if expected.size <= _FEW and largest >= 2**_APART_BITS:  # too few to tell a score by its like
        np.minimum(each, 1, out=each, where=(values > 0) & (values <= 1))
    return Scales(live, each, low, high)


def same_values(actual: np.ndarray, expected: np.ndarray, scales: Scales) -> np.ndarray:
    """Where the two are equal, or both masked: half precision cannot hold a lower mask."""
    are_masked = ~scales.live & (expected <= _LOWEST_HALF) & (actual <= -_LEAST_MASK)
    return np.asarray((actual == expected) | are_masked)
