"""The metrics of tasks, with 95% intervals. Two targets see the same rows, so drops are paired."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpux_tui.compare.scores import Interval

_Z = 1.96
_RESAMPLES = 1000
_FEWEST_GROUPS = 4
_LEAST_LOG = -80.0  # about the least that a float32 holds
_MOST_LOG_RATIO = 8.0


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


def mean_interval(groups: Sequence[np.ndarray]) -> Interval:
    """Of values that come in groups of similar ones. A few groups are split, to have enough."""
    values = np.concatenate(groups).astype(np.float64)
    if len(groups) < _FEWEST_GROUPS:
        groups = np.array_split(values, min(_FEWEST_GROUPS, len(values)))
    mean, free = float(values.mean()), max(len(groups) - 1, 1)
    spread = sum(float((each - mean).sum()) ** 2 for each in groups) * len(groups) / free
    student = _Z + 2.4 / free + 3.6 / free**2  # within 1% of Student's t, from 3 degrees on
    half = student * math.sqrt(spread) / len(values)
    return mean - half, mean + half


def token_divergence(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> np.ndarray:
    """The KL divergence from `theirs` at each token, of two results of `engine.scoring.score`.

    It is exact for the likeliest tokens and for the others as a whole. How the others share their
    probability is estimated from a sample of them, without bias.
    """
    p, q, p_rest, q_rest = (
        np.maximum(side[name], _LEAST_LOG, dtype=np.float64)
        for name in ("picked", "rest")
        for side in (theirs, ours)
    )
    half = p.shape[1] // 2
    likeliest = (np.exp(p[:, :half]) * (p - q)[:, :half]).sum(1)
    ratios = ((q - p)[:, half:] - (q_rest - p_rest)[:, None]).clip(max=_MOST_LOG_RATIO)
    among = (np.expm1(ratios) - ratios).mean(1)
    return np.asarray(np.maximum(likeliest + np.exp(p_rest) * (p_rest - q_rest + among), 0))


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
