"""The user's own task: a Python file with their preprocess, postprocess, metric and agrees."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base.errors import GpuxError, RunError, RunTimeout, WorkerDied
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_shape, listing, shorten
from gpux_tui.compare.json_values import KeyScales, differing_keys, values_agree
from gpux_tui.compare.scores import MetricInfo
from gpux_tui.datasets.dataset import DataRequest, Dataset, Row
from gpux_tui.datasets.modalities import Modality
from gpux_tui.datasets.whole_rows import WholeRows, usual_item
from gpux_tui.inputs.items import Example, Item, encode_items, with_text_read
from gpux_tui.inputs.row_items import as_row, rows_in, typed_rows
from gpux_tui.inputs.rows import RowItem
from gpux_tui.inputs.task_file import call_with_row, close_task_pool, preprocess_row, task_pool
from gpux_tui.project.project import Project
from gpux_tui.tasks.metrics.custom import CustomMetric, RowLabel, custom_info
from gpux_tui.tasks.metrics.marks import Mark, RowMarks
from gpux_tui.tasks.task import Part, Task, TaskError, require_finite
from gpux_tui.workers.session import Outputs
from gpux_tui.workers.task_failures import TaskRaised, TimeLimit

Answer = dict[str, Any]
# If a function hangs or crashes on this many rows in a row, the rows are not at fault.
_MAX_STALLS = 3
_MAX_SHOWN_VALUES = 8
_MAX_SHOWN_CHARACTERS = 200


class TaskStopped(TaskError, RunError):
    """The task file cannot answer any row."""


class _TensorsOnly(Answer):
    """The outputs of a run with no row, in place of a prediction that needs one."""


class _Context(NamedTuple):
    row: RowItem
    additions: bytes | None
    job: Job  # Cancelling it stops `postprocess` too.


def _without_batch_axis(outputs: Outputs) -> Answer:
    answer = {}
    for name, value in outputs.items():
        is_array = isinstance(value, np.ndarray)
        if is_array and value.dtype.kind == "f":
            require_finite(value)
        has_one_row = value.shape[:1] == (1,) if is_array else value and len(value) == 1
        if has_one_row and not isinstance(value, Mapping):
            value = value[0]
        if isinstance(value, np.ndarray | np.generic):
            is_numbers = value.ndim > 0 and value.dtype.kind in "biuf"
            # A view would keep its whole batch in memory.
            value = value.copy() if is_numbers else value.tolist()
        answer[name] = value
    return answer


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        if value.size > _MAX_SHOWN_VALUES:
            return f"{value.dtype} {format_shape(value.shape)}"
        value = value.tolist()
    if isinstance(value, list):
        return f"[{listing(list(map(_describe, value)), _MAX_SHOWN_VALUES)}]"
    if isinstance(value, Mapping):
        return f"{{{_describe_keys(value)}}}"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _describe_keys(answer: Mapping[str, Any]) -> str:
    described = [
        f"{key}: {shorten(_describe(value), _MAX_SHOWN_CHARACTERS)}"
        for key, value in answer.items()
    ]
    return listing(described, _MAX_SHOWN_VALUES)


class Custom(Task[Answer, RowLabel]):
    """Where the file leaves out a function, what gpux.yml says is done in its place."""

    has_slow_steps = True
    runs_user_code = True
    fills_fixed_batch = True  # The user's own preprocess gives the batch axis itself.

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._stalls = {"preprocess": 0, "postprocess": 0}
        self._judging_job = Job()

    @cached_property
    def columns(self) -> Mapping[str, Modality]:
        return {}

    def require_predictions(self) -> None:
        task_pool(self.project)

    def require_supported(self) -> None:
        if self.settings.unsupported and not self._has("postprocess", Job()):
            super().require_supported()

    def start(self, job: Job) -> None:
        self._has("preprocess", job)

    def close(self) -> None:
        close_task_pool(self.project)

    def _has(self, function: str, job: Job) -> bool:
        try:
            return function in task_pool(self.project).defined(job).functions
        except GpuxError as error:
            log = error.log if isinstance(error, RunError) else ""
            raise TaskStopped(error.cause, error.remedy, log) from error

    def _job(self) -> Job:
        """Return the evaluation's job. Its answers may still be compared after it has ended."""
        return Job() if self._judging_job.cancelled else self._judging_job

    @contextmanager
    def _counting_stalls(self, function: str, row: RowItem) -> Iterator[None]:
        """Give up on data once every row stalls. A server goes on, whatever its clients send."""
        try:
            yield
        except (RunTimeout, WorkerDied) as error:
            self._stalls[function] += 1
            if self._stalls[function] < _MAX_STALLS or row.is_request:
                raise
            self._stalls[function] = 0
            raise TaskStopped(error.cause, error.remedy, error.log) from error
        self._stalls[function] = 0

    # Items

    def typed_items(self, typed: str, job: Job) -> Sequence[Item]:
        return typed_rows(self.project, typed, job)

    def given_items(self, given: Any) -> Sequence[Item]:
        return rows_in(self.project, given)

    def open_data(self, request: DataRequest, job: Job, whole: bool = False) -> Dataset:
        code = self.project.task_code
        # The text nearly always tells, and then a cached variant's key needs no code to run.
        is_plainly_defined = code is not None and "preprocess" in code.outline.defined
        reads_items = not (is_plainly_defined or self._has("preprocess", job))
        return WholeRows(self.project, request, job, whole, reads_items)

    # From a row to a prediction

    def preprocess(self, item: Item, job: Job) -> list[Example]:
        row = as_row(self.project, item)
        if self._has("preprocess", job):
            with self._counting_stalls("preprocess", row):
                feeds, additions = preprocess_row(self.project, row, job)
            return [Example(feeds, _Context(row, additions, job))]
        usual = with_text_read(self.project, usual_item(self.project, row))
        [example] = encode_items(self.project, [usual], job)
        return [replace(example, context=_Context(row, None, job))]

    def _run_postprocess(self, outputs: Outputs, context: _Context) -> Answer:
        row, additions, job = context
        with self._counting_stalls("postprocess", row):
            answer: Answer = call_with_row(
                self.project, "postprocess", row, job, outputs=outputs, additions=additions
            )
        return answer

    def postprocess(self, parts: Sequence[Part]) -> Answer:
        [(example, outputs)] = parts
        context = example.context or _Context(RowItem({}, Path.cwd()), None, Job())
        if not self._has("postprocess", context.job):
            return _without_batch_axis(outputs)
        if example.context:
            return self._run_postprocess(outputs, context)
        # Tensors and generated inputs have no row, which the function may well need.
        with suppress(TaskRaised):
            return self._run_postprocess(outputs, context)
        return _TensorsOnly(_without_batch_axis(outputs))

    # Showing a prediction

    def as_json(self, prediction: Answer, top: int = 0) -> dict[str, Any]:
        return prediction

    def as_array(self, prediction: Answer) -> np.ndarray:
        if len(prediction) == 1:
            with suppress(ValueError):
                array = np.asarray(*prediction.values())
                if array.dtype.kind in "biuf":
                    return array
        cause = f"An array holds one key of numbers, and the keys are {listing(list(prediction))}."
        raise GpuxError(cause, "Write the predictions to a .jsonl or .csv file.")

    def summary(self, prediction: Answer) -> str:
        return _describe_keys(prediction) or "{}"

    def contrast(self, actual: Answer, expected: Answer) -> str:
        """Say how much of a large array has changed, since its summary would not show that."""
        changes = []
        keys = differing_keys(actual, expected, self.scale([expected]))
        for name in dict.fromkeys(key[0] for key in keys):
            value = actual.get(name)
            other = expected.get(name)
            if not isinstance(value, np.ndarray) or not isinstance(other, np.ndarray):
                continue
            if value.size > _MAX_SHOWN_VALUES and value.shape == other.shape:
                changes.append(f"{np.mean(value != other):.1%} of {name} differs")
        return "; ".join([self.summary(actual), *changes])

    # Judging predictions

    @cached_property
    def _metrics(self) -> list[CustomMetric]:
        if not self._has("metric", self._job()):
            return []
        pool = task_pool(self.project)
        return [CustomMetric(pool, pool.defined(self._job()).higher_is_better, self._job)]

    @property
    def metrics(self) -> Sequence[CustomMetric]:
        return self._metrics

    def metric_info(self, name: str | None = None) -> MetricInfo | None:
        """Read it from the file's text, since a form shows this before anything may run."""
        code = self.project.task_code
        if code is None or "metric" not in code.outline.defined:
            return None
        return custom_info(code.outline.constants.get("HIGHER_IS_BETTER") is not False)

    def read_labels(
        self, dataset: Dataset, rows: Sequence[Row], first: Answer, job: Job
    ) -> Sequence[RowLabel | None]:
        self._judging_job = job
        labels: list[RowLabel | None] = []
        for row in rows:
            if self.metrics and isinstance(row.item, RowItem):
                labels.append(RowLabel(row.item, row.item.cells))
            else:
                labels.append(None)
        return labels

    def label_text(self, label: RowLabel) -> str:
        return shorten(_describe(label.cells.get("label", "")))

    def scale(self, expected: Iterable[Answer]) -> KeyScales:
        return KeyScales(expected)

    def marks(
        self, actual: Answer, expected: Answer, label: RowLabel | None, scale: KeyScales
    ) -> RowMarks:
        """A target must not lose even a rare class, or the most extreme values of a key."""
        actual_marks = frozenset(map(Mark, scale.kept_classes(actual, expected)))
        expected_marks = frozenset(map(Mark, scale.classes_in(expected)))
        if actual_marks != expected_marks and self.agrees(actual, expected, scale):
            return RowMarks(expected_marks, expected_marks)
        return RowMarks(actual_marks, expected_marks)

    def agrees(self, actual: Answer, expected: Answer, scale: KeyScales) -> bool:
        job = self._job()
        are_tensors = isinstance(actual, _TensorsOnly) or isinstance(expected, _TensorsOnly)
        if are_tensors or not self._has("agrees", job):
            return values_agree(actual, expected, scale)
        pool = task_pool(self.project)
        folder = pool.source.file.parent
        limit = TimeLimit(pool.timeout)
        return bool(pool.call("agrees", job, folder, limit, prediction=actual, reference=expected))
