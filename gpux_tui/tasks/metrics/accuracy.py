"""The share of rows whose top class is labelled."""

import math
from collections.abc import Callable

import numpy as np

from gpux_tui.compare.scores import ACCURACY, Interval
from gpux_tui.tasks.metrics.intervals import Z_95, share_interval
from gpux_tui.tasks.metrics.metric import Counts, Metric, Prediction


class Accuracy(Metric[Prediction, frozenset[int]]):
    """Its intervals are no bootstraps, which would be sure of a sample that has no error."""

    info = ACCURACY

    def __init__(self, class_of: Callable[[Prediction], int]) -> None:
        self._class_of = class_of

    def row(self, prediction: Prediction, label: frozenset[int]) -> Counts:
        return (float(self._class_of(prediction) in label),)

    def total(self, rows: np.ndarray, weights: np.ndarray) -> float:
        return float(np.average(rows[:, 0], weights=weights))

    def interval(self, rows: np.ndarray) -> Interval:
        return share_interval(rows[:, 0])

    def drop_interval(self, reference_rows: np.ndarray, rows: np.ndarray) -> Interval:
        """Return Bonett and Price's interval for the difference of two paired shares."""
        count = len(rows) + 2
        lost = (int((reference_rows > rows).sum()) + 1) / count
        won = (int((reference_rows < rows).sum()) + 1) / count
        drop = lost - won
        half_width = Z_95 * math.sqrt((lost + won - drop**2) / count)
        return max(drop - half_width, -1), min(drop + half_width, 1)
