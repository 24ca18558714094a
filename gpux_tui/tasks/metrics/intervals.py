"""Confidence intervals at 95%."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gpux_tui.base.student import student_t
from gpux_tui.compare.scores import Interval

Z_95 = 1.96
_RESAMPLES = 1000
_MIN_GROUPS = 4
_JACKKNIFE_GROUPS = 64


def share_interval(hits: np.ndarray) -> Interval:
    """Return Wilson's interval for the share of true values. It holds at 0% and 100% too.

    Values between 0 and 1 vary less than true and false do, so for them it errs on the wide side.
    """
    count = len(hits)
    share = float(hits.mean())
    shrinkage = 1 + Z_95**2 / count
    centre = (share + Z_95**2 / (2 * count)) / shrinkage
    variance = share * (1 - share) / count + Z_95**2 / (4 * count**2)
    half_width = Z_95 * math.sqrt(variance) / shrinkage
    low = min(centre - half_width, share)
    high = max(centre + half_width, share)
    return max(low, 0), min(high, 1)


def mean_interval(groups: Sequence[np.ndarray]) -> Interval:
    """Return the interval of the mean of values that come in groups of similar ones."""
    values = np.concatenate(groups).astype(np.float64)
    if len(groups) < _MIN_GROUPS:
        groups = np.array_split(values, min(_MIN_GROUPS, len(values)))
    mean = float(values.mean())
    degrees = max(len(groups) - 1, 1)
    squares = sum(float((group - mean).sum()) ** 2 for group in groups)
    half_width = student_t(degrees) * math.sqrt(squares * len(groups) / degrees) / len(values)
    return mean - half_width, mean + half_width


def bootstrap_interval(statistic: Callable[[np.ndarray], float], count: int) -> Interval:
    """Resample `count` rows. The statistic is given the number of times that each was drawn."""
    random = np.random.default_rng(0)
    values = []
    for _ in range(_RESAMPLES):
        drawn = random.integers(count, size=count)
        values.append(statistic(np.bincount(drawn, minlength=count)))
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)


def jackknife_interval(
    statistic: Callable[[np.ndarray], float], count: int, bounds: Interval
) -> Interval:
    """Leave out each group of rows in turn. The statistic is given a 0 or a 1 for each row."""
    group_count = min(count, _JACKKNIFE_GROUPS)
    if group_count < 2:
        return bounds
    groups = np.random.default_rng(0).permutation(count) % group_count
    values = [statistic(np.where(groups == group, 0, 1)) for group in range(group_count)]
    degrees = group_count - 1
    half_width = student_t(degrees) * math.sqrt(degrees * np.var(values))
    value = statistic(np.ones(count))
    return max(value - half_width, bounds[0]), min(value + half_width, bounds[1])
