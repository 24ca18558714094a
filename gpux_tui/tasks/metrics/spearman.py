"""Spearman's rank correlation between the scores and the labels."""

import math
from collections.abc import Callable

import numpy as np

from gpux_tui.compare.scores import SPEARMAN
from gpux_tui.tasks.metrics.metric import MIN_ROWS_TO_DOUBT, Counts, Metric, Prediction

_MIN_CORRELATION = 0.1


class _Ranks:
    """The ranks of some values under any weights, so that a resample needs no new sort."""

    def __init__(self, values: np.ndarray) -> None:
        self._tie_groups = np.unique(values, return_inverse=True)[1]

    def centred(self, weights: np.ndarray) -> np.ndarray:
        """Return each value's rank minus the mean rank. Ties share the mean of their ranks."""
        sizes = np.bincount(self._tie_groups, weights)
        ranks = sizes.cumsum() - sizes / 2 - weights.sum() / 2
        return np.asarray(ranks[self._tie_groups])


class Spearman(Metric[Prediction, float]):
    info = SPEARMAN

    def __init__(self, score_of: Callable[[Prediction], float]) -> None:
        self._score_of = score_of

    def row(self, prediction: Prediction, label: float) -> Counts:
        return self._score_of(prediction), label

    def why_unmeasurable(self, rows: np.ndarray) -> str | None:
        if np.ptp(rows[:, 1]) == 0:
            return "Every label is the same, so there is no correlation to measure."
        return None

    def doubt_about_labels(self, rows: np.ndarray) -> str | None:
        correlation = self.value(rows)
        if len(rows) < MIN_ROWS_TO_DOUBT or correlation >= _MIN_CORRELATION:
            return None
        return (
            f"their rank correlation with the reference's scores is {correlation:.2f}. Check their "
            "column, and that a higher label means a higher score."
        )

    def total(self, rows: np.ndarray, weights: np.ndarray) -> float:
        return self.statistic(rows)(weights)

    def statistic(self, rows: np.ndarray) -> Callable[[np.ndarray], float]:
        scores = _Ranks(rows[:, 0])
        labels = _Ranks(rows[:, 1])

        def correlation(weights: np.ndarray) -> float:
            x = scores.centred(weights)
            y = labels.centred(weights)
            scale = math.sqrt(float((weights * x * x).sum() * (weights * y * y).sum()))
            return float((weights * x * y).sum()) / scale if scale else 0.0

        return correlation
