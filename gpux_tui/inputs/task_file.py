"""Calling the user's own task file. Nothing else starts its workers, so consent is checked here."""

import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.config.task_code import TaskCode
from gpux_tui.inputs.casting import Feeds, cast_inputs
from gpux_tui.inputs.rows import RowItem, SentFile, map_cells
from gpux_tui.project.project import Project
from gpux_tui.project.trust import require_trusted
from gpux_tui.workers.environments import DEFAULT, find_environment
from gpux_tui.workers.task_failures import TaskRaised, TaskSource, TimeLimit
from gpux_tui.workers.task_pool import TaskPool

_MAX_NAME_LENGTH = 60
_SHARE_OF_REQUEST_TIME = 0.9
# All that work on one reading of a task file share its workers, which end with it.
_pools: WeakKeyDictionary[TaskCode, TaskPool] = WeakKeyDictionary()
_pools_lock = threading.Lock()


class Preprocessed(NamedTuple):
    feeds: Feeds
    additions: bytes | None  # The task put these cells into the row. Only its worker reads them.


def _new_pool(project: Project, code: TaskCode) -> TaskPool:
    require_trusted(project)
    environment = find_environment(project.config.task_env or DEFAULT)
    if environment.ssh:
        raise GpuxError(
            f"task_env is {environment.name}, which is on another machine.",
            "Name one on this machine, where the data is. The model may still run on the other.",
        )
    source = TaskSource(code.file, list(code.sources), code.outline.defined)
    return TaskPool(environment, source, code.sources, project.config.runtime.timeout)


def task_pool(project: Project) -> TaskPool:
    """Return the workers of the project's task file, or raise if it may not run."""
    code = project.task_code
    if code is None:
        raise GpuxError(f"{project.config.task} cannot be read.", "See why with: gpux validate")
    with _pools_lock:
        if code not in _pools:
            _pools[code] = _new_pool(project, code)
        return _pools[code]


def close_task_pool(project: Project) -> None:
    pool = _pools.get(project.task_code) if project.task_code else None
    if pool:
        pool.close()


def has_own_preprocess(project: Project, job: Job) -> bool:
    if project.task_code is None:
        return False
    return "preprocess" in task_pool(project).defined(job).functions


def _safe_name(name: str) -> str:
    """Return a name that keeps a sent file's suffix, and cannot lead out of its folder."""
    last_part = re.split(r"[/\\]", name)[-1]
    return re.sub(r"[^\w.-]", "_", last_part[-_MAX_NAME_LENGTH:]).strip(".") or "file"


@contextmanager
def task_cells(row: RowItem) -> Iterator[dict[str, Any]]:
    """Yield the cells as the task gets them. Sent files are on disk during the block."""
    with ExitStack() as folders:

        def store(cell: Any) -> Any:
            if not isinstance(cell, SentFile):
                return cell
            folder = folders.enter_context(tempfile.TemporaryDirectory(prefix="gpux-"))
            path = Path(folder, _safe_name(cell.name))
            path.write_bytes(cell.content)
            return str(path)

        yield map_cells(row.cells, store)


def _time_limit(project: Project, row: RowItem) -> TimeLimit:
    """A call for a request ends a little before the request would, which can then say where."""
    config = project.config
    for_request = _SHARE_OF_REQUEST_TIME * config.serving.timeout
    if row.is_request and for_request < config.runtime.timeout:
        return TimeLimit(for_request, "serving.timeout")
    return TimeLimit(config.runtime.timeout)


def call_with_row(project: Project, function: str, row: RowItem, job: Job, **arguments: Any) -> Any:
    pool = task_pool(project)
    limit = _time_limit(project, row)
    with task_cells(row) as cells:
        return pool.call(function, job, row.folder, limit, row=cells, **arguments)


def _holds_text(feeds: Any) -> bool:
    values: list[Any] = []
    map_cells(feeds, values.append)
    return any(np.asarray(value).dtype.kind in "OU" for value in values)


def preprocess_row(project: Project, row: RowItem, job: Job) -> Preprocessed:
    returned = call_with_row(project, "preprocess", row, job)
    model = project.model
    try:
        feeds = cast_inputs(
            model.inputs, returned["feeds"], project.config.inputs, defaults=model.optional_inputs
        )
    except InputError as error:
        place = task_pool(project).source.place_of("preprocess")
        cause = f"{place}: what preprocess returned does not fit the model. "
        remedy = error.remedy
        if _holds_text(returned["feeds"]):
            remedy += " A cell that is text, as a CSV's are, needs float() or int()."
        raise TaskRaised(cause + error.cause, remedy) from error
    return Preprocessed(feeds, returned["additions"])
