"""One target's predictions, each reduced to what its scores need as soon as it comes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpux_tui.tasks.metrics.marks import RowMarks
from gpux_tui.tasks.metrics.metric import AnyMetric, Counts
from gpux_tui.tasks.task import AnyTask


@dataclass(frozen=True)
class Tally:
    """Each list has an entry for each row."""

    metric: AnyMetric | None
    shares: list[float]  # This is how far the row agrees with the reference.
    divergences: list[float | None]
    row_counts: list[Counts | None]  # A row with no label has None.
    marks: list[RowMarks]
    # These are the counts against the reference's answer. Only a metric of edits has any.
    changes: list[Counts] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.shares)

    def select(self, indices: Iterable[int]) -> Self:
        indices = list(indices)
        return type(self)(
            self.metric,
            [self.shares[index] for index in indices],
            [self.divergences[index] for index in indices],
            [self.row_counts[index] for index in indices],
            [self.marks[index] for index in indices],
            [self.changes[index] for index in indices] if self.changes else [],
        )

    @cached_property
    def counts(self) -> np.ndarray:
        """Return the metric's counts for each row that has a label."""
        known = [counts for counts in self.row_counts if counts is not None]
        return self.metric.stack(known) if self.metric else np.array([])

    @property
    def measurable_metric(self) -> AnyMetric | None:
        """Return the metric, if the labels of these rows can give it."""
        if not self.metric or not len(self.counts) or self.metric.why_unmeasurable(self.counts):
            return None
        return self.metric

    @property
    def edit_rate(self) -> float | None:
        if not (self.metric and self.changes):
            return None
        return self.metric.value(self.metric.stack(self.changes))

    @property
    def mean_divergence(self) -> float | None:
        known = [value for value in self.divergences if value is not None]
        if len(known) < len(self):
            return None
        # Rounding can take it just below 0.
        return max(float(np.mean(known)), 0)


class TallyBuilder:
    def __init__(self, task: AnyTask, metric: AnyMetric | None, scale: Any) -> None:
        self._task = task
        self._metric = metric
        self._scale = scale
        self._agreement = task.start_agreement(scale)
        self._divergences: list[float | None] = []
        self._counts: list[Counts | None] = []
        self._marks: list[RowMarks] = []
        self._changes: list[Counts] = []
        # Most rows have the same marks as some other row, so they share one object.
        self._known_marks: dict[RowMarks, RowMarks] = {}

    def __len__(self) -> int:
        return len(self._marks)

    def add(self, actual: Any, expected: Any, label: Any) -> None:
        self._agreement.add(actual, expected)
        self._divergences.append(self._task.divergence(actual, expected))
        if self._metric and label is not None:
            self._counts.append(self._metric.row(actual, label))
        else:
            self._counts.append(None)
        if self._metric and self._metric.counts_edits:
            self._changes.append(self._metric.row(actual, self._task.as_label(expected)))
        marks = self._task.marks(actual, expected, label, self._scale)
        self._marks.append(self._known_marks.setdefault(marks, marks))

    def tally(self) -> Tally:
        """Return the tally of the rows so far."""
        return Tally(
            self._metric,
            list(self._agreement.shares()),
            list(self._divergences),
            list(self._counts),
            list(self._marks),
            list(self._changes),
        )
