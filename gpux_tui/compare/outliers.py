"""Telling the usual values among a model's answers from the outliers and the extremes."""

import numpy as np

_FAR_OUT = 3  # Tukey calls a value this many interquartile ranges beyond a quartile "far out".
_EXTREME_PERCENT = 1


def within_fences(values: np.ndarray) -> np.ndarray:
    """Return for each value whether it is no outlier. Repeated values count once."""
    first, third = np.percentile(np.unique(values), [25, 75], method="nearest")
    reach = _FAR_OUT * (third - first)
    return np.asarray((values >= first - reach) & (values <= third + reach))


def extreme_bounds(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds beyond which the lowest and highest values lie, along the last axis."""
    low = np.percentile(values, _EXTREME_PERCENT, axis=-1, method="higher")
    high = np.percentile(values, 100 - _EXTREME_PERCENT, axis=-1, method="lower")
    return low, high
