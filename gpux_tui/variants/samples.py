"""The real inputs that a variant is calibrated on: a folder of them, or a part of a data file."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import PART_MARK
from gpux_tui.datasets.dataset import DataRequest, Row, input_files, sample
from gpux_tui.datasets.modalities import Modality
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.rows import RowItem
from gpux_tui.inputs.sources import complete, from_file, naming
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import NEEDS_INPUTS, Target
from gpux_tui.providers.translation import variant_of
from gpux_tui.tasks.fingerprint import inputs_fingerprint, values_key
from gpux_tui.tasks.opening import task_of
from gpux_tui.tasks.task import AnyTask, TaskError

_MAX_FILES = 256
_MAX_ROWS = 64
_ROWS_OF_A_COMMON_LABEL = 8
_ONE_ROW_IN = 4  # The rest of the data is left for judging.
_TRAINING_SPLIT = f"{PART_MARK}train"
_MIN_TRAINING_IMAGES = 16
# Larger data can spare the rows, and its training images would take long to list.
_MAX_IMAGES_WORTH_SAVING = 1000


def calibration_files(project: Project) -> list[Path]:
    folder = project.config.runtime.calibration
    if not folder:
        return []
    files = input_files(project, project.path(folder))
    # They are spread out, since names often sort by class.
    step = math.ceil(len(files) / _MAX_FILES)
    return files[::step]


def row_key(item: object) -> str:
    """Return a key that a row shares with its copies, and with nothing else."""
    return values_key([item.essence() if isinstance(item, RowItem) else item])


def _represents(chosen: Sequence[Row], rows: Sequence[Row]) -> bool:
    """Return whether the chosen rows have each common label, and leave enough rows to judge."""
    chosen_labels = {str(row.label) for row in chosen}
    for label, count in Counter(str(row.label) for row in rows).items():
        if count >= _ROWS_OF_A_COMMON_LABEL and label not in chosen_labels:
            return False
    distinct_count = len({row_key(row.item) for row in rows})
    return len({row_key(row.item) for row in chosen}) <= math.ceil(distinct_count / 2)


def _images_of(task: AnyTask, data: str) -> set[Path]:
    """Return the images of a detector's data set, or none for data of another kind."""
    if task.columns.get("label") is not Modality.BOXES:
        return set()
    image_set = task.open_data(DataRequest(str(task.project.path(data))), Job()).image_set
    return {image.path for image in image_set.images} if image_set else set()


def data_to_calibrate_on(task: AnyTask, data: str) -> str:
    """Return the training images of a small data set, so that all its others can be evidence."""
    judged = _images_of(task, data)
    if not judged or len(judged) > _MAX_IMAGES_WORTH_SAVING:
        return data
    training_data = data + _TRAINING_SPLIT
    try:
        training = _images_of(task, training_data)
    except (GpuxError, OSError):  # It has no such split, or its images were not copied along.
        return data
    is_usable = len(training) >= _MIN_TRAINING_IMAGES and training.isdisjoint(judged)
    return training_data if is_usable else data


def calibration_rows(task: AnyTask, data: str) -> list[Row]:
    """Return some rows of the data. Other rows would change the model of every tuned config."""
    request = DataRequest(str(task.project.path(data)), limit=_MAX_ROWS * _ONE_ROW_IN)
    dataset = task.open_data(request, Job())
    rows = list(dataset.rows())
    is_judged_on = data == task.project.config.evaluation.data
    if dataset.image_set and data.endswith(_TRAINING_SPLIT) and not is_judged_on:
        usable = [row for row in rows if row.item is not None]
        return [usable[index] for index in sample(len(usable), _MAX_ROWS)]
    chosen = [row for row in rows[::_ONE_ROW_IN] if row.item is not None]
    rows = [row for row in rows if row.item is not None]
    if _represents(chosen, rows):
        return chosen
    # The classes take turns, or the rows are repeated.
    distinct = list({row_key(row.item): row for row in rows}.values())
    count = math.ceil(len(distinct) / _ONE_ROW_IN)
    return [distinct[index] for index in sample(len(distinct), count)]


def is_calibrated(target: Target) -> bool:
    return replace(target, variant=variant_of(target)).has_step(*NEEDS_INPUTS)


class Samples:
    """Inputs from the target's `data`, else from runtime.calibration, else evaluation.data."""

    def __init__(self, project: Project, target: Target) -> None:
        project = project.at_size(target.size)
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

    def row_keys(self) -> set[str]:
        """Return the keys of the rows that calibration sees, in whatever data they turn up."""
        items = [*self._files, *(row.item for row in self._rows)]
        return set(map(row_key, items))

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
                yield self._task.preprocess(row.item, job.without_warnings())[0].feeds
            except TaskError:
                raise
            except (GpuxError, OSError) as error:
                failures.append(f"{row.place}: {error}")
        if failures and len(failures) == len(self._rows):
            raise InputError(f"No row can be used for calibration. {failures[0]}")

    def feeds(self, job: Job) -> Iterator[Feeds]:
        yield from self._file_feeds(job)
        yield from self._task_feeds
        yield from self._row_feeds(job)
