"""What every metric offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from gpux_tui.compare.scores import Interval, MetricInfo
from gpux_tui.tasks.metrics.intervals import bootstrap_interval

Prediction = TypeVar("Prediction")
Label = TypeVar("Label")
Counts = tuple[Any, ...]
MIN_ROWS_TO_DOUBT = 30  # Fewer labels than this may look wrong by chance.


class Metric(ABC, Generic[Prediction, Label]):
    """A metric reduces each row to a few numbers, and totals those of many rows.

    `rows` is always what `stack` makes of the counts of those rows.
    """

    info: MetricInfo
    # Such a metric is a distance, so it also tells how far a prediction is from the reference's.
    counts_edits = False

    @abstractmethod
    def row(self, prediction: Prediction, label: Label) -> Counts: ...

    def stack(self, counts: Sequence[Counts]) -> np.ndarray:
        """Return an array with one row's counts at each index. They need not be numbers."""
        return np.array(counts)

    @abstractmethod
    def total(self, rows: np.ndarray, weights: np.ndarray) -> float:
        """Return the metric, with each row counted as many times as its weight says."""

    def why_unmeasurable(self, rows: np.ndarray) -> str | None:
        """Return a sentence if the labels of these rows cannot give the metric."""
        return None

    def doubt_about_labels(self, rows: np.ndarray) -> str | None:
        """Return the words that complete "The labels look wrong:", if these rows suggest it."""
        return None

    def caveat(self, rows: np.ndarray) -> str | None:
        """Return a sentence if the figure for these rows means less than it seems to."""
        return None

    def can_confirm(self, rows: np.ndarray) -> bool:
        """Return whether these rows are enough to be held out of a search, and judge its winner."""
        return True

    def is_only_rounding(self, rows: np.ndarray) -> bool:
        """Return whether the metric is so near 0 that a relative change in it means nothing."""
        return False

    def by_class(self, rows: np.ndarray) -> dict[str, tuple[int, float]] | None:
        """Return each class's count and its own figure, if the metric is the mean of those."""
        return None

    def value(self, rows: np.ndarray) -> float:
        return self.total(rows, np.ones(len(rows)))

    def statistic(self, rows: np.ndarray) -> Callable[[np.ndarray], float]:
        """Return the metric as a function of the weights, for a bootstrap."""
        return partial(self.total, rows)

    def interval(self, rows: np.ndarray) -> Interval:
        return bootstrap_interval(self.statistic(rows), len(rows))

    def drop_interval(self, reference_rows: np.ndarray, rows: np.ndarray) -> Interval:
        """Return the interval of the reference's metric minus the other's."""
        reference = self.statistic(reference_rows)
        other = self.statistic(rows)
        return bootstrap_interval(lambda weights: reference(weights) - other(weights), len(rows))


AnyMetric = Metric[Any, Any]
