"""The row that a test case keeps, since the postprocess of a task file may need it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.build.case_records import pack_values, unpack_values
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Example
from gpux_tui.inputs.rows import RowItem
from gpux_tui.inputs.task_file import task_cells
from gpux_tui.project.project import Project
from gpux_tui.tasks.opening import task_of
from gpux_tui.tasks.task import AnyTask

PackedRow = dict[str, Any]
_MAX_FILE_BYTES = limits.JSON_BYTES // 4  # A case must stay small enough to be read again.


def packed_row(project: Project, typed: str | None, job: Job) -> PackedRow | None:
    """Return the one row in what was typed, or else in benchmark.input, with its files' content."""
    code = project.task_code
    if code is None or "postprocess" not in code.outline.defined:
        return None
    configured = project.config.benchmark.input
    if not typed and configured:
        typed = f"@{project.path(configured)}"
    if not typed:
        return None
    try:
        rows = task_of(project).typed_items(typed, job.without_warnings())
    except GpuxError:  # It may hold tensors that make no row.
        return None
    if len(rows) != 1 or not isinstance(rows[0], RowItem):
        return None
    if sum(file.stat().st_size for file in rows[0].files()) > _MAX_FILE_BYTES:
        return None
    return pack_values(rows[0].with_files())


def _example_of(task: AnyTask, row: RowItem, feeds: Feeds, job: Job) -> Example | None:
    try:
        [example] = task.preprocess(row, job.without_warnings())
    except GpuxError:  # The task may have changed, or may read files that the row does not name.
        return None
    for name, value in example.feeds.items():
        if isinstance(value, np.ndarray) and value.shape != np.shape(feeds.get(name, ())):
            return None
    return example


@contextmanager
def row_example(
    task: AnyTask, packed: PackedRow | None, feeds: Feeds, job: Job
) -> Iterator[Example | None]:
    """Yield what the task makes of a case's row, or None if that does not fit the case's inputs.

    The row's files are on disk during the block.
    """
    if packed is None or not task.runs_user_code:
        yield None
        return
    folder = task.project.folder
    with task_cells(RowItem(unpack_values(packed), folder)) as cells:
        yield _example_of(task, RowItem(cells, folder), feeds, job)
