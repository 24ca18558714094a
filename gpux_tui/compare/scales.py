"""The scale on which each value of an output is judged.

Rounding error grows with the values around it, so the usual scale is the output's largest
magnitude. But one output often holds values of different kinds: masked and live logits, or boxes in
pixels and scores from 0 to 1. Each kind then has a scale of its own.
"""

import math
from dataclasses import dataclass

import numpy as np

LONG_ROW = 8  # The direction or the spread of fewer values says too little.

# Values are of another kind if they are 2^5 times smaller, and the odds of that are under 2^-20.
_GAP_BITS = 5
_EVIDENCE_BITS = 20
_MIN_MASK_MAGNITUDE = 2.0**13  # The smallest mask in common use is -1e4.
_LOWEST_FLOAT16 = -65504
_FEW_VALUES = 16
_MIN_SIGNED_SCALE = 1e-3  # Trained models have channels that are 1e-7 throughout, and mean nothing.
_MIN_MIXED_SHARE = 0.1
_MAX_PROBABILITY = 1 + 1e-3  # A half-precision softmax can pass 1.


@dataclass(frozen=True)
class Scales:
    live: np.ndarray  # It is false where the value is a mask or not finite.
    per_value: np.ndarray
    low: float  # This is the lowest live value.
    high: float  # This is the highest live value.

    @property
    def largest(self) -> float:
        return max(-self.low, self.high)

    @property
    def are_mixed(self) -> bool:
        """Return whether many values are of a smaller kind, as scores beside boxes are."""
        return bool(np.mean(self.per_value < self.largest) > _MIN_MIXED_SHARE)

    @property
    def are_probabilities(self) -> bool:
        return self.low >= 0 and self.high <= _MAX_PROBABILITY


def _band_starts(magnitudes: np.ndarray) -> list[float]:
    """Split magnitudes into bands at each gap that chance does not explain.

    Return the magnitude at which each band begins, from the lowest up.
    """
    _, exponents = np.frexp(magnitudes[magnitudes > 0])
    if not exponents.size:
        return []
    lowest_exponent = int(exponents.min())
    counts = np.bincount(exponents - lowest_exponent)
    used_octaves = np.flatnonzero(counts)
    gaps = np.diff(used_octaves)
    counts_below = np.cumsum(counts[used_octaves])[:-1]
    is_real_gap = (gaps > _GAP_BITS) & (gaps * counts_below >= _EVIDENCE_BITS)
    first_octaves = [0, *used_octaves[1:][is_real_gap]]
    return [math.ldexp(0.5, lowest_exponent + int(octave)) for octave in first_octaves]


def _without_masks(
    finite: np.ndarray, magnitudes: np.ndarray, band_starts: list[float]
) -> tuple[np.ndarray, list[float]]:
    """Return where the live values are, and the starts of the bands that are not masks.

    A mask is a band far above the rest, in which all values are much the same.
    """
    live = finite
    starts = list(band_starts)
    while starts:
        largest = magnitudes.max(initial=0, where=live)
        is_mask = starts[-1] >= max(_MIN_MASK_MAGNITUDE, largest / 4)
        if not is_mask:
            break
        below_mask = live & (magnitudes < starts.pop())
        if not below_mask.any():
            break
        live = below_mask
    return live, starts


def _scale_of_range(low: np.ndarray, high: np.ndarray, largest: float) -> np.ndarray:
    """Return the scale of a group of small values, given the largest magnitude in the output.

    Small values of one sign are scores or switched-off activations. Their errors come from logits
    of ordinary size, so their scale does not go below 1.
    """
    has_both_signs = (low < 0) & (high > 0)
    min_scale = min(largest, 1) * np.where(has_both_signs, _MIN_SIGNED_SCALE, 1)
    return np.asarray(np.maximum(np.maximum(-low, high), min_scale))


def _lower_for_small_channels(scales: np.ndarray, values: np.ndarray, largest: float) -> None:
    """Lower the scales in place, for each channel whose values are too small to be chance."""
    # Any axis may hold the channels, so the slices along each one are looked at.
    for axis, channels in enumerate(values.shape):
        if not 1 < channels < values.size:
            continue
        other_axes = tuple(other for other in range(values.ndim) if other != axis)
        low = values.min(other_axes, keepdims=True)
        high = values.max(other_axes, keepdims=True)
        nonzeros = np.count_nonzero(values, other_axes, keepdims=True)
        zeros = values.size // channels - nonzeros

        # After a ReLU half of all values are zero, so each zero is one bit of evidence. The other
        # values must give the missing bits, each by being that many octaves below the largest.
        missing_bits = _EVIDENCE_BITS + math.log2(channels) - zeros
        octaves = np.maximum(missing_bits / np.maximum(nonzeros, 1), _GAP_BITS)
        is_small = np.maximum(-low, high) < largest / 2**octaves
        has_evidence = (nonzeros > 0) | (missing_bits < 0)
        channel_scales = _scale_of_range(low, high, largest)
        np.minimum(scales, channel_scales, out=scales, where=is_small & has_evidence)


def find_scales(expected: np.ndarray) -> Scales:
    """Find the scales of a float64 tensor that has at least one axis and one value."""
    finite = np.isfinite(expected)
    magnitudes = np.where(finite, np.abs(expected), 0)
    live, band_starts = _without_masks(finite, magnitudes, _band_starts(magnitudes))
    if not live.any():
        return Scales(live, np.zeros_like(expected), low=0, high=0)

    low = float(expected.min(initial=np.inf, where=live))
    high = float(expected.max(initial=-np.inf, where=live))
    largest = max(-low, high)
    values = np.where(live, expected, 0)
    scales = np.full(expected.shape, largest)
    for start in reversed(band_starts[1:]):
        is_below = magnitudes < start
        smaller = values[is_below]
        scales[is_below] = _scale_of_range(smaller.min(), smaller.max(), largest)
    _lower_for_small_channels(scales, values, largest)
    if expected.size <= _FEW_VALUES and largest >= 2**_GAP_BITS:
        # There are too few values to show a gap, so any from 0 to 1 is taken for a score.
        np.minimum(scales, 1, out=scales, where=(values > 0) & (values <= 1))
    return Scales(live, scales, low, high)


def same_values(actual: np.ndarray, expected: np.ndarray, scales: Scales) -> np.ndarray:
    """Return where two tensors are equal or both masked.

    Masks may differ, since half precision cannot hold one below its lowest value.
    """
    is_expected_masked = ~scales.live & (expected <= _LOWEST_FLOAT16)
    is_actual_masked = actual <= -_MIN_MASK_MAGNITUDE
    return np.asarray((actual == expected) | (is_expected_masked & is_actual_masked))
