"""One target's predictions, each reduced to what its scores need as soon as it comes."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gpux_tui.tasks.metrics.metric import Counts
from gpux_tui.tasks.task import AnyTask


class Tally:
    def __init__(self, task: AnyTask, scale: float) -> None:
        self._task = task
        self._scale = scale
        self._agrees: list[bool] = []
        self._divergences: list[float | None] = []
        self._counts: list[Counts | None] = []  # A row with no label has None.

    def __len__(self) -> int:
        return len(self._agrees)

    def add(self, actual: Any, expected: Any, label: Any) -> None:
        task = self._task
        self._agrees.append(task.agrees(actual, expected, self._scale))
        self._divergences.append(task.divergence(actual, expected))
        self._counts.append(None if label is None else task.metrics[0].row(actual, label))

    def select(self, indices: Sequence[int]) -> Self:
        selected = type(self)(self._task, self._scale)
        selected._agrees = [self._agrees[index] for index in indices]
        selected._divergences = [self._divergences[index] for index in indices]
        selected._counts = [self._counts[index] for index in indices]
        return selected

    @property
    def agrees(self) -> np.ndarray:
        return np.array(self._agrees)

    @property
    def counts(self) -> np.ndarray:
        """Return the metric's counts for each row that has a label."""
        return self._task.metrics[0].stack(
            [counts for counts in self._counts if counts is not None]
        )

    @property
    def mean_divergence(self) -> float | None:
        known = [value for value in self._divergences if value is not None]
        if len(known) < len(self):
            return None
        # Rounding can take it just below 0.
        return max(float(np.mean(known)), 0)
