"""The metrics of tasks, with 95% intervals. Two targets see the same rows, so drops are paired."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpux_tui.data.grades import Interval

_Z = 1.96
_RESAMPLES = 1000


@dataclass(frozen=True)
class Metric:
    """Its functions take what the model said for each row, and the labels last."""

    name: str
    value: Callable[[np.ndarray, np.ndarray], float]
    interval: Callable[[np.ndarray, np.ndarray], Interval]
    drop_interval: Callable[[np.ndarray, np.ndarray, np.ndarray], Interval]


def share_interval(hits: np.ndarray) -> Interval:
    """Wilson's, which holds at 0% and 100% too."""
    count, share = len(hits), float(hits.mean())
    centre = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    half = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    half /= 1 + _Z**2 / count
    return max(min(centre - half, share), 0), min(max(centre + half, share), 1)


def _accuracy_drop(reference: np.ndarray, other: np.ndarray, labels: np.ndarray) -> Interval:
    """Bonett and Price's. Unlike a bootstrap, it is not sure of itself when no row has changed."""
    was_right, is_right, count = reference == labels, other == labels, len(labels) + 2
    lost = (int((was_right & ~is_right).sum()) + 1) / count
    won = (int((is_right & ~was_right).sum()) + 1) / count
    half = _Z * math.sqrt((lost + won - (lost - won) ** 2) / count)
    return max(lost - won - half, -1), min(lost - won + half, 1)


class _Ranks:
    """Ranks under any weights, so that a resample needs no new sort. Ties share their mean."""

    def __init__(self, values: np.ndarray) -> None:
        self._groups = np.unique(values, return_inverse=True)[1]

    def centred(self, weights: np.ndarray) -> np.ndarray:
        sizes = np.bincount(self._groups, weights)
        return np.asarray((sizes.cumsum() - sizes / 2 - weights.sum() / 2)[self._groups])


def _correlation(ours: _Ranks, theirs: _Ranks, weights: np.ndarray) -> float:
    x, y = ours.centred(weights), theirs.centred(weights)
    scale = math.sqrt(float((weights * x * x).sum() * (weights * y * y).sum()))
    return float((weights * x * y).sum()) / scale if scale else 0.0


def _spearman(scores: np.ndarray, labels: np.ndarray) -> float:
    return _correlation(_Ranks(scores), _Ranks(labels), np.ones(len(labels)))


def _bootstrap(statistic: Callable[[np.ndarray], float], count: int) -> Interval:
    random = np.random.default_rng(0)
    draws = (
        np.bincount(random.integers(count, size=count), None, count) for _ in range(_RESAMPLES)
    )
    low, high = np.percentile([statistic(weights) for weights in draws], [2.5, 97.5])
    return float(low), float(high)


def _spearman_interval(scores: np.ndarray, labels: np.ndarray) -> Interval:
    ours, theirs = _Ranks(scores), _Ranks(labels)
    return _bootstrap(lambda weights: _correlation(ours, theirs, weights), len(labels))


def _spearman_drop(reference: np.ndarray, other: np.ndarray, labels: np.ndarray) -> Interval:
    before, after, right = map(_Ranks, (reference, other, labels))
    return _bootstrap(
        lambda weights: _correlation(before, right, weights) - _correlation(after, right, weights),
        len(labels),
    )


ACCURACY = Metric(
    "accuracy",
    lambda chosen, labels: float(np.mean(chosen == labels)),
    lambda chosen, labels: share_interval(chosen == labels),
    _accuracy_drop,
)
SPEARMAN = Metric("spearman", _spearman, _spearman_interval, _spearman_drop)
