"""The metric of the user's own task, which is a function of all predictions and rows at once."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.base.student import student_t
from gpux_tui.compare.scores import Interval, MetricInfo
from gpux_tui.engine import wire
from gpux_tui.inputs.rows import RowItem
from gpux_tui.tasks.metrics.metric import Counts, Metric
from gpux_tui.workers.task_failures import TaskRaised, TimeLimit
from gpux_tui.workers.task_pool import TaskPool

_ROWS_PER_TIMEOUT = 1000  # The metric gets runtime.timeout for each so many rows.
_MAX_RESAMPLES = 400
_MIN_FOR_PERCENTILES = 100
# A bootstrap ends once it has taken these seconds, and has had this many resamples.
_ENOUGH = ((0.5, 20), (3.0, 8), (10.0, 3))
_REMEMBERED_VALUES = 4
_MESSAGE_BYTES = 8 * 2**20

# This takes how often to count each row, and returns the metric of each list of predictions.
_Measure = Callable[[np.ndarray], list[float]]


class RowLabel(NamedTuple):
    """Any cell may be the truth, so a label is the whole row."""

    row: RowItem
    cells: Mapping[str, Any]  # A row is hashed by its files' content, and these add their names.


def custom_info(higher_is_better: bool) -> MetricInfo:
    return MetricInfo(
        name="custom", unit="number", higher_is_better=higher_is_better, drop_is_relative=True
    )


def _packed_in_parts(rows: Sequence[RowItem]) -> Iterator[list[bytes]]:
    """Rows may hold images, so only the worker ever has all of them in memory."""
    part = []
    size = 0
    for row in rows:
        part.append(wire.pack(dict(row.cells)))
        size += len(part[-1])
        if size >= _MESSAGE_BYTES:
            yield part
            part = []
            size = 0
    yield part


def _resampled(measure: _Measure, count: int) -> list[list[float]]:
    """Bootstrap until it has taken long enough. A slow metric gets fewer resamples."""
    random = np.random.default_rng(0)
    started = monotonic()
    values = []
    for attempts in range(1, _MAX_RESAMPLES + 1):
        drawn = random.integers(count, size=count)
        # A resample may lack a class that the metric needs.
        with suppress(TaskRaised):
            values.append(measure(np.bincount(drawn, minlength=count)))
        elapsed = monotonic() - started
        if any(elapsed > seconds and attempts >= enough for seconds, enough in _ENOUGH):
            break
    return values


def _around(estimate: float, resampled: Sequence[float], size: float) -> Interval:
    """Use the resamples' percentiles or, if they are too few for that, their deviation."""
    if len(resampled) >= _MIN_FOR_PERCENTILES:
        low, high = np.percentile(resampled, [2.5, 97.5])
        return float(low), float(high)
    degrees = len(resampled) - 1
    if degrees < 1:
        # Nothing is known, so the interval is as wide as the metric is large.
        half_width = max(abs(size), abs(estimate)) or 1
    else:
        half_width = student_t(degrees) * float(np.std(resampled, ddof=1))
    return estimate - half_width, estimate + half_width


class CustomMetric(Metric[dict[str, Any], RowLabel]):
    """A row's counts are its compressed prediction and the row itself."""

    def __init__(self, pool: TaskPool, higher_is_better: bool, job: Callable[[], Job]) -> None:
        """`job` gives the work whose cancelling stops the user's function."""
        self.info = custom_info(higher_is_better)
        self._pool = pool
        self._job = job
        self._max_rows_measured = 0
        self._remembered_value = lru_cache(_REMEMBERED_VALUES)(self._value_of)

    def row(self, prediction: dict[str, Any], label: RowLabel) -> Counts:
        return wire.pack(prediction), label.row

    def stack(self, counts: Sequence[Counts]) -> np.ndarray:
        return np.array(counts, dtype=object).reshape(len(counts), 2)

    @contextmanager
    def _measuring(self, job: Job, *of_targets: np.ndarray) -> Iterator[_Measure]:
        """Send the rows and each target's predictions to a worker, once for many samples."""
        rows: list[RowItem] = list(of_targets[0][:, 1])
        limit = TimeLimit(self._pool.timeout * math.ceil(len(rows) / _ROWS_PER_TIMEOUT))
        with self._pool.worker(job) as worker:
            call = partial(worker.call, job=job, folder=rows[0].folder, limit=limit)
            call("hold", predictions=[list(each[:, 0]) for each in of_targets])
            for packed_rows in _packed_in_parts(rows):
                call("hold_rows", rows=packed_rows)
            yield lambda counts: list(call("metric", counts=counts))

    def total(self, rows: np.ndarray, weights: np.ndarray) -> float:
        with self._measuring(self._job(), rows) as measure:
            [value] = measure(weights.astype(np.int64))
        return value

    def _value_of(self, counts: tuple[Counts, ...]) -> float:
        value = super().value(self.stack(counts))
        self._max_rows_measured = max(self._max_rows_measured, len(counts))
        return value

    def value(self, rows: np.ndarray) -> float:
        return self._remembered_value(tuple(map(tuple, rows)))

    def why_unmeasurable(self, rows: np.ndarray) -> str | None:
        """A part of the data may lack what the metric needs. On the whole, that is an error."""
        try:
            self.value(rows)
        except TaskRaised as error:
            if len(rows) >= self._max_rows_measured:
                raise
            return str(error)
        return None

    def _bootstrap(self, *of_targets: np.ndarray) -> list[list[float]]:
        with self._measuring(self._job().without_warnings(), *of_targets) as measure:
            return _resampled(measure, len(of_targets[0]))

    def interval(self, rows: np.ndarray) -> Interval:
        value = self.value(rows)
        return _around(value, [each for [each] in self._bootstrap(rows)], value)

    def drop_interval(self, reference_rows: np.ndarray, rows: np.ndarray) -> Interval:
        if list(reference_rows[:, 0]) == list(rows[:, 0]):
            return 0.0, 0.0
        reference = self.value(reference_rows)
        drops = [first - second for first, second in self._bootstrap(reference_rows, rows)]
        return _around(reference - self.value(rows), drops, reference)
