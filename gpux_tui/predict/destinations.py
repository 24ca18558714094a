"""From the name of `predict`'s output to what writes it."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import Dataset
from gpux_tui.predict.picture_folder import PictureFolder
from gpux_tui.predict.prediction_files import PredictionFile
from gpux_tui.predict.transcript_files import (
    SUBTITLE_SUFFIXES,
    TRANSCRIPT_FORMATS,
    TranscriptFile,
    TranscriptFolder,
)
from gpux_tui.project.protection import protect
from gpux_tui.tasks.task import AnyTask


def _names_folder(typed: str) -> bool:
    path = Path(typed)
    return typed != "-" and (typed.endswith(("/", os.sep)) or not path.suffix or path.is_dir())


def gets_subtitles(task: AnyTask, typed: str | None) -> bool:
    """Return whether an output needs the times of what is said."""
    if not (typed and task.transcribes):
        return False
    return _names_folder(typed) or Path(typed).suffix.lower() in SUBTITLE_SUFFIXES


def open_destination(
    typed: str,
    task: AnyTask,
    dataset: Dataset | None,
    top: int,
    job: Job,
    has_several_rows: bool,
    *,
    inputs: Iterable[str] = (),
    target: str | None = None,
) -> PredictionFile | PictureFolder | TranscriptFile | TranscriptFolder:
    """Refuse an output that cannot or must not be written, before any work is done."""
    path = Path(typed)
    if task.finds_boxes and _names_folder(typed):
        return PictureFolder(path, task, dataset, job)
    if task.transcribes and _names_folder(typed):
        return TranscriptFolder(path, task, job)
    data = str(dataset.path) if dataset else None
    files = dataset.image_set.files if dataset and dataset.image_set else ()
    reads = [(file, "a part of the data") for file in files]
    protect(path, task.project, inputs=[*inputs, data], targets=[target], reads=reads)
    if task.transcribes and path.suffix.lower() in TRANSCRIPT_FORMATS:
        return TranscriptFile(path, task, has_several_rows)
    return PredictionFile(path, task, dataset, top, job)
