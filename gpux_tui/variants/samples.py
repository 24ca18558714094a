"""The real inputs that a variant is calibrated on: a folder of them, or a part of a data file."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.files import digest
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest, Row
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.sources import complete, files_in, from_file, naming
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import Target
from gpux_tui.tasks.fingerprint import inputs_fingerprint, values_key
from gpux_tui.tasks.opening import task_of
from gpux_tui.tasks.task import AnyTask

_MAX_FILES = 256
_MAX_ROWS = 64
_ONE_ROW_IN = 4  # The rest of the data is left for judging.


def calibration_files(project: Project) -> list[Path]:
    folder = project.config.runtime.calibration
    if not folder:
        return []
    files = files_in(project.path(folder))
    # They are spread out, since names often sort by class.
    step = math.ceil(len(files) / _MAX_FILES)
    return files[::step]


def calibration_rows(task: AnyTask, data: str) -> list[Row]:
    """Return some rows of the data, always the same ones."""
    request = DataRequest(str(task.project.path(data)), limit=_MAX_ROWS * _ONE_ROW_IN)
    rows = list(task.open_data(request, Job()).rows())
    return [row for row in rows[::_ONE_ROW_IN] if row.item is not None]


def are_calibrated_on(task: AnyTask, rows: Sequence[Row], data: str | None) -> list[bool]:
    """For each row, return whether calibration sees it, in `data` or in the project's folder."""
    digests = {digest(file) for file in calibration_files(task.project)}
    locations = {row.place for row in calibration_rows(task, data)} if data else set()

    def is_seen(row: Row) -> bool:
        if digests and isinstance(row.item, Path) and digest(row.item) in digests:
            return True
        return row.place in locations

    return [is_seen(row) for row in rows]


class Samples:
    """Inputs from the target's `data`, else from runtime.calibration, else evaluation.data."""

    def __init__(self, project: Project, target: Target) -> None:
        self._project = project
        self._task = task_of(project)
        self._files = [] if target.data else calibration_files(project)
        self._task_feeds: list[Feeds] = []
        self._rows: list[Row] = []
        if self._files:
            return
        data = target.data or project.config.evaluation.data
        self._task_feeds = self._task.calibration_feeds(data) or []
        if data and not self._task_feeds:
            self._rows = calibration_rows(self._task, data)

    def __bool__(self) -> bool:
        return bool(self._files or self._rows or self._task_feeds)

    def key(self) -> str:
        """Return a cache key that changes with the tensors that these samples give."""
        items = [row.item for row in self._rows]
        return values_key([inputs_fingerprint(self._project), self._files, items, self._task_feeds])

    def _file_feeds(self, job: Job) -> Iterator[Feeds]:
        for file in self._files:
            job.say(f"Reading {file.name} for calibration")
            feeds = from_file(self._project, file, job)
            with naming(file):
                yield complete(self._project, feeds)

    def _row_feeds(self, job: Job) -> Iterator[Feeds]:
        """Yield the first example of each row, and pass over bad rows."""
        failures = []
        for row in self._rows:
            job.say(f"Reading {row.place} for calibration")
            assert row.item is not None
            try:
                yield self._task.preprocess(row.item, Job())[0].feeds
            except (GpuxError, OSError) as error:
                failures.append(f"{row.place}: {error}")
        if failures and len(failures) == len(self._rows):
            raise InputError(f"No row can be used for calibration. {failures[0]}")

    def feeds(self, job: Job) -> Iterator[Feeds]:
        yield from self._file_feeds(job)
        yield from self._task_feeds
        yield from self._row_feeds(job)
