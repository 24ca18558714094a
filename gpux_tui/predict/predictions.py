"""`predict`: a task's answers to items or to a data file, as they come."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import escape_bytes
from gpux_tui.datasets.cells import fold, json_value
from gpux_tui.datasets.dataset import Row, names_data
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import EmbeddedFile, Item, describe_item, items_in
from gpux_tui.inputs.rows import RowItem, SentFile
from gpux_tui.predict.answering import Answered, Answerer
from gpux_tui.project.project import Project
from gpux_tui.session.build_store import use_build
from gpux_tui.session.loader import Prepare
from gpux_tui.session.plans import Plan
from gpux_tui.session.runner import Runner, open_runner
from gpux_tui.tasks.task import AnyTask
from gpux_tui.workers.session import Outputs

_MAX_REPORTED = 100
_MANY_ROWS = 100
_MANY_FILES = 16  # A file, such as an image, is far more work than a row of text.
_MAX_STREAMS = 8
_LARGE_MODEL_BYTES = 2**30  # Each stream needs its own activations.


def _item_row(item: Item, number: int, is_alone: bool) -> Row:
    cells: dict[str, Any] = {"input": item}
    if isinstance(item, str | tuple):
        texts = [item] if isinstance(item, str) else item
        cells = dict(zip(("text", "text_pair"), texts, strict=False))
    elif isinstance(item, RowItem):
        cells = {name: cell for name, cell in item.cells.items() if not isinstance(cell, SentFile)}
    elif isinstance(item, bytes):
        cells = {"input": number}
    return Row("" if is_alone else f"Input {number}", item, cells)


def typed_rows(task: AnyTask, typed: Sequence[str], pairs: Sequence[str], job: Job) -> list[Row]:
    """Return a row for each item that a user typed. With `pairs`, every input is a text."""
    project = task.project
    for each in typed:
        if each == "-" or names_data(project, each):
            name = "FILE" if each == "-" else each.removeprefix("@")
            raise InputError(
                f"{each} is not a single input.",
                Advice("For the rows of a file, give ", Setting.DATA.set_to(name)),
            )
    if pairs:
        items = items_in(project, {"text": list(typed), "text_pair": list(pairs)})
    else:
        items = [item for each in typed for item in task.typed_items(each, job)]
    return [_item_row(item, number, len(items) == 1) for number, item in enumerate(items, 1)]


def given_rows(task: AnyTask, values: Iterable[Any], is_alone: bool = False) -> Iterator[Row]:
    """Yield a row for each item in some values from Python."""
    for number, value in enumerate(values, 1):
        try:
            items = task.given_items(value)
        except GpuxError as error:
            yield Row("" if is_alone else f"Input {number}", None, problem=str(error))
        else:
            yield from (_item_row(item, number, is_alone and len(items) == 1) for item in items)


def has_several(rows: Iterable[Row]) -> tuple[bool, Iterator[Row]]:
    """Return whether there is more than one row, and all of the rows."""
    remaining = iter(rows)
    head = list(itertools.islice(remaining, 2))
    return len(head) > 1, itertools.chain(head, remaining)


def _with_a_stream_per_core(project: Project, plan: Plan, job: Job) -> Plan:
    """On a few cores, this beats one run on all of them, since parts of a run use only one."""
    target = plan.target
    cores = plan.hardware.cpu.usable_cores
    leaves_it_open = target.provider == "cpu" and target.threads is None and target.streams is None
    if leaves_it_open and 1 < cores <= _MAX_STREAMS and plan.model.size_bytes < _LARGE_MODEL_BYTES:
        target = replace(target, threads=1, streams=cores)
        plan = replace(plan, target=target).with_spec(threads=1)
    return use_build(project, plan, job)


def runner_for(
    project: Project, target: str | None, rows: Iterable[Row], job: Job
) -> tuple[Runner, Iterator[Row]]:
    """Open a runner that suits the number of rows, and return it with all of those rows."""
    remaining = iter(rows)
    head = list(itertools.islice(remaining, _MANY_ROWS))
    file_count = sum(isinstance(row.item, Path | EmbeddedFile) for row in head)
    prepare: Prepare = use_build
    if len(head) == _MANY_ROWS or file_count >= _MANY_FILES:
        prepare = _with_a_stream_per_core
    runner = open_runner(project, target, job, prepare)
    runner.timeout = project.config.runtime.timeout * (runner.plan.target.streams or 1)
    return runner, itertools.chain(head, remaining)


class BadRows:
    """It counts the rows that have no prediction, and reports the first ones."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.count = 0

    def add(self, answered: Answered) -> None:
        self.count += 1
        if self.count <= _MAX_REPORTED:
            self._job.warn(answered.problem)
        elif self.count == _MAX_REPORTED + 1:
            self._job.warn(
                f"Over {_MAX_REPORTED} rows are bad. Further bad rows are counted but not listed."
            )


class Predictions:
    """The results for some rows, as they come. They can be iterated over once."""

    def __init__(
        self, task: AnyTask, runner: Runner, rows: Iterable[Row], job: Job, max_rows: int | None
    ) -> None:
        self._rows = rows
        self.count = 0
        self.bad = BadRows(job)
        self._runner = runner
        self._job = job
        self._task = task
        self.audio_seconds = 0.0  # This much audio has been transcribed.
        self._run_ms = 0.0
        self._lock = threading.Lock()
        self.answerer = Answerer(task, runner.plan, self._run, job, max_rows=max_rows)

    def _run(self, feeds: Feeds) -> Outputs:
        outputs, milliseconds = self._runner.run(feeds, self._job)
        with self._lock:
            self._run_ms += milliseconds
        return outputs

    @property
    def model_ms(self) -> float:
        """Return the model's mean time for a row so far. That of several streams overlaps."""
        return self._run_ms / max(self.count, 1)

    @property
    def steps_ms(self) -> dict[str, float]:
        """Return the mean time of each other step for a row, if the task times any."""
        totals = self.answerer.clock.milliseconds
        return {name: total / max(self.count, 1) for name, total in totals.items()}

    def __iter__(self) -> Iterator[Answered]:
        for answered in self.answerer.answer(self._rows, "Predicting"):
            self.count += 1
            if answered.error:
                self.bad.add(answered)
            elif transcript := self._task.transcript(answered.prediction):
                self.audio_seconds += transcript.seconds
            yield answered
        self.answerer.report_cuts()


def free_name(name: str, taken: Iterable[str]) -> str:
    """Return a name for a predicted column that none of the input's columns has."""
    folded = set(map(fold, taken))
    while fold(name) in folded:
        name = f"predicted_{name}"
    return name


def free_names(names: Sequence[str], taken: Iterable[str]) -> list[str]:
    """Return a free name for each predicted column. A renamed one avoids the others too."""
    taken = list(taken)
    folded = set(map(fold, taken))
    free: list[str] = []
    for name in names:
        if fold(name) in folded:
            free.append(free_name(name, [*taken, *names, *free]))
        else:
            free.append(name)
    return free


def without_error_key(fields: dict[str, Any]) -> dict[str, Any]:
    """The user's own task may give its answer the key that marks a bad row."""
    if "error" not in fields:
        return fields
    renamed = free_name("error", fields)
    return {renamed if name == "error" else name: value for name, value in fields.items()}


def file_name(row: Row) -> str:
    """Return the name of a row's file, with its subfolders if the data is a folder."""
    name = describe_item(row.item)
    in_folder = row.cells.get("file")
    if isinstance(in_folder, str) and in_folder.endswith(f"/{name}"):
        name = in_folder
    return escape_bytes(name)


def json_cells(row: Row) -> dict[str, Any]:
    """Return a row's cells as JSON can hold them, whatever bytes the file had."""
    cells = dict(row.cells)
    for name, cell in cells.items():
        cells[name] = escape_bytes(cell) if isinstance(cell, str) else json_value(cell)
    return cells


def as_prediction(task: AnyTask, answered: Answered, top: int = 0) -> dict[str, Any]:
    """A row of a file has its `line` and its cells as `input`, and a bad row has `error`."""
    row = answered.row
    if answered.error:
        found = {**dict.fromkeys(task.fields), "error": str(answered.error)}
    else:
        found = task.as_json(answered.prediction, top)
    is_from_file = row.done is not None
    if is_from_file:
        if not answered.error:
            found = without_error_key(found)
        # The user's own task may have given its answer these keys.
        for name in found.keys() & {"line", "input"}:
            found = found | {free_name(name, found): found[name]}
        return found | {"line": row.line, "input": json_cells(row)}
    return found
