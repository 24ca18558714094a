"""Calibration for static int8, which finds the range of each activation on the user's inputs."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from onnx import ModelProto

from gpux_tui.model.tensors import Source
from gpux_tui.variants.streaming import stream_values

# This maps a value's name to the low and the high end of its range.
Ranges = dict[str, tuple[float, float]]

_PERCENTILE = 0.99999
_INT8_LEVELS = 128  # An int8 can hold this many magnitudes.
_HISTOGRAM_BINS = 2048
_THRESHOLDS_TRIED = 256
_MIN_QUANTIZED_COUNT = 1e-4  # This keeps the logarithm finite.
# KL divergence overrates a narrow range where a few values are very common, as on blank paper.
_MAX_CLIPPED_SHARE = 0.001


def _kl_divergence(counts: np.ndarray, kept_bins: int) -> float:
    """Return the KL divergence between a clipped histogram and its quantized form."""
    clipped = counts[:kept_bins].copy()
    clipped[-1] += counts[kept_bins:].sum()
    is_used = clipped > 0

    # Quantizing spreads the count of each int8 level evenly over the used bins that it covers.
    level_of_bin = (np.arange(kept_bins) * _INT8_LEVELS // kept_bins)[is_used]
    count_by_level = np.bincount(level_of_bin, weights=counts[:kept_bins][is_used])
    bins_by_level = np.bincount(level_of_bin)
    quantized = count_by_level[level_of_bin] / bins_by_level[level_of_bin]
    quantized = np.maximum(quantized, _MIN_QUANTIZED_COUNT)

    before = clipped[is_used] / clipped.sum()
    after = quantized / quantized.sum()
    return float(np.sum(before * np.log(before / after)))


def entropy_bins(histogram: np.ndarray) -> int:
    """Return how many bins of a histogram of magnitudes to keep, for int8 to lose the least."""
    counts = histogram.astype(np.float64)
    # Zero is exact at any scale, and after a Relu it would outweigh the rest.
    counts[0] = counts[1]
    if not counts.any() or len(counts) <= _INT8_LEVELS:
        return len(counts)
    min_bins = max(_bins_holding(counts, 1 - _MAX_CLIPPED_SHARE), _INT8_LEVELS)
    candidates = np.linspace(len(counts), min_bins, _THRESHOLDS_TRIED).astype(int)
    return int(min(candidates, key=lambda kept_bins: _kl_divergence(counts, kept_bins)))


def _bins_holding(histogram: np.ndarray, share: float) -> int:
    """Return how many of the first bins it takes to hold this share of the values."""
    return int(np.searchsorted(histogram.cumsum(), share * histogram.sum())) + 1


def finite_range(value: np.ndarray) -> tuple[float, float]:
    """Return the least and the greatest of the finite values and zero."""
    low = float(value.min(initial=0))
    high = float(value.max(initial=0))
    if math.isfinite(high - low):
        return low, high
    return finite_range(value[np.isfinite(value)])


def _full_ranges(
    proto: ModelProto, source: Source, names: Sequence[str], inputs: Sequence[Path]
) -> Ranges:
    """Return the minimum and maximum of each value over all inputs, widened to include zero."""
    lows = dict.fromkeys(names, 0.0)
    highs = dict.fromkeys(names, 0.0)
    for name, value in stream_values(proto, source, lows, inputs):
        low, high = finite_range(value)
        lows[name] = min(lows[name], low)
        highs[name] = max(highs[name], high)
    return {name: (lows[name], highs[name]) for name in names}


def _histograms(
    proto: ModelProto, source: Source, peaks: Mapping[str, float], inputs: Sequence[Path]
) -> dict[str, np.ndarray]:
    """Return a histogram of each value's magnitudes, from zero up to its peak."""
    histograms = {name: np.zeros(_HISTOGRAM_BINS, np.int64) for name in peaks}
    for name, value in stream_values(proto, source, peaks, inputs):
        positions = np.abs(value.ravel(), dtype=np.float32) * (_HISTOGRAM_BINS / peaks[name])
        bins = np.fmin(positions, _HISTOGRAM_BINS - 1).astype(int)
        histograms[name] += np.bincount(bins, minlength=_HISTOGRAM_BINS)
    return histograms


def measure_ranges(
    proto: ModelProto, source: Source, names: Sequence[str], inputs: Sequence[Path], step: str
) -> Ranges:
    """Return the range to quantize each named value to, clipped as the step's method says."""
    ranges = _full_ranges(proto, source, names, inputs)
    if step == "int8-minmax":
        return ranges

    # An output of the model is never clipped, since its largest scores are what counts.
    output_names = {info.name for info in proto.graph.output}
    peaks = {}
    for name, ends in ranges.items():
        peak = float(np.abs(ends).max())
        if peak > 0 and name not in output_names:
            peaks[name] = peak

    for name, histogram in _histograms(proto, source, peaks, inputs).items():
        if step == "int8-entropy":
            kept_bins = entropy_bins(histogram)
        else:
            kept_bins = _bins_holding(histogram, _PERCENTILE)
        threshold = peaks[name] * kept_bins / _HISTOGRAM_BINS
        low, high = ranges[name]
        ranges[name] = (max(low, -threshold), min(high, threshold))
    return ranges
