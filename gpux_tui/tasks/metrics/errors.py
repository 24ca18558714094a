"""How far a regressor's answers are from the labels."""

import math
from collections.abc import Callable

import numpy as np

from gpux_tui.compare.scores import MetricInfo
from gpux_tui.tasks.metrics.metric import MIN_ROWS_TO_DOUBT, Counts, Metric, Prediction

# An error below this share of the labels' spread is no more than their rounding.
_ROUNDING = 0.005


def _errors(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows[:, 0] - rows[:, 1])


def _info(name: str) -> MetricInfo:
    return MetricInfo(name=name, unit="number", higher_is_better=False, drop_is_relative=True)


class _MeanError(Metric[Prediction, float]):
    def __init__(self, score_of: Callable[[Prediction], float]) -> None:
        self._score_of = score_of

    def row(self, prediction: Prediction, label: float) -> Counts:
        return self._score_of(prediction), label

    def is_only_rounding(self, rows: np.ndarray) -> bool:
        low, high = np.percentile(rows[:, 1], [25, 75])
        return bool(self.value(rows) <= _ROUNDING * (high - low))

    def doubt_about_labels(self, rows: np.ndarray) -> str | None:
        if len(rows) < MIN_ROWS_TO_DOUBT:
            return None
        labels = rows[:, 1]
        if np.mean(_errors(rows) ** 2) <= labels.var():
            return None
        scores = rows[:, 0]
        return (
            "the reference is further from them than their own mean is. They run from "
            f"{labels.min():.4g} to {labels.max():.4g}, and its answers from {scores.min():.4g} "
            f"to {scores.max():.4g}. Check their column and their unit."
        )


class RootMeanSquaredError(_MeanError[Prediction]):
    info = _info("rmse")

    def total(self, rows: np.ndarray, weights: np.ndarray) -> float:
        return math.sqrt(np.average(_errors(rows) ** 2, weights=weights))


class MeanAbsoluteError(_MeanError[Prediction]):
    info = _info("mae")

    def total(self, rows: np.ndarray, weights: np.ndarray) -> float:
        return float(np.average(np.abs(_errors(rows)), weights=weights))
