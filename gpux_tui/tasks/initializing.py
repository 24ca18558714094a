"""Giving a config its task and its data, and writing the first version of a task file."""

import os
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.files import require_file, write_atomically
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_from, path_in, without_part
from gpux_tui.base.text import shorten, suggest
from gpux_tui.config.checks import check_config
from gpux_tui.config.edits import set_dotted_keys
from gpux_tui.config.inference import UNKNOWN_IMAGES, infer_settings
from gpux_tui.config.inferred import Inferred
from gpux_tui.config.templates import SPEECH_TIMEOUT
from gpux_tui.config.values import UnknownValue, read_task
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.datasets.whole_rows import WholeRows
from gpux_tui.inputs.rows import RowItem
from gpux_tui.model.reading import Model
from gpux_tui.project.location import Location, peek
from gpux_tui.project.project import Project, as_project
from gpux_tui.tasks.catalogue import is_task_file, task_entry
from gpux_tui.tasks.opening import open_task, task_of
from gpux_tui.tasks.starter import starter_text
from gpux_tui.tasks.task import FoundSettings

_COMMENT_TITLE = "# From gpux init:\n"
_COMMENT_INDENT = "#   "
_COMMENT_WIDTH = 100


@dataclass(frozen=True)
class Initialized:
    text: str  # This is the config, which is not saved yet.
    task_file: Path | None = None
    wrote_starter: bool = False
    found: FoundSettings | None = None


def typed_task(typed: str, folder: Path) -> str:
    """Return a task as the config names it."""
    try:
        task = read_task(typed)
    except UnknownValue as error:
        cause = f'There is no task "{shorten(typed)}".'
        raise InputError(cause, suggest(typed, error.choices)) from None
    except ValueError as error:
        raise InputError(str(error)) from None
    return path_from(folder, path_in(folder, task)) if is_task_file(task) else task


def can_add_task(config: Path, model: Model, task: str) -> bool:
    """Return whether a config is this model's and has no other task, so that nothing is lost."""
    source = peek(config, "model", "source")
    if source is None or peek(config, "task") not in (None, "", task):
        return False
    return path_in(config.parent, source).resolve() == model.path.resolve()


def _project(location: Location, text: str) -> Project:
    checked = check_config(text, location.folder)
    if checked.errors:
        raise GpuxError(checked.errors[0].cause, checked.errors[0].remedy)
    return as_project(location, checked, Job())


def _first_cells(project: Project, data: str | None, job: Job) -> dict[str, Any]:
    if data is None:
        return {}
    problem = None
    for row in WholeRows(project, DataRequest(data), job, whole=True, reads_items=False).rows():
        if isinstance(row.item, RowItem):
            return dict(row.item.cells)
        problem = problem or f"{row.place}: {row.problem}"
    raise InputError(f"No row can be read. {problem}")


def _write_starter(project: Project, path: Path, data: str | None, job: Job) -> bool:
    """Return False, and write nothing, if the user has such a file already."""
    if os.path.lexists(path):
        return False
    write_atomically(path, starter_text(project, _first_cells(project, data, job), job).encode())
    return True


def _check_data(project: Project, job: Job) -> None:
    """Warn of data that the task cannot read as it is. Its columns may have yet to be named."""
    task = open_task(project)
    if task.entry.data_kind != "rows":
        return
    try:
        task.open_data(DataRequest(), job)
    except InputError as error:
        job.warn(error.cause + " " + error.remedy)


def _unwritten_keys(project: Project, inferred: Inferred) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for section in ("preprocessing", "postprocessing", "transcription"):
        written = getattr(project.config, section).model_fields_set
        stated = getattr(inferred, section).items()
        keys |= {f"{section}.{name}": value for name, value in stated if name not in written}
    return keys


def _stated_keys(project: Project) -> dict[str, Any]:
    """Return what the model and its files say of the project's task, and the config does not."""
    inferred = infer_settings(project.model, project.folder, Job())
    if inferred.task != project.config.task:
        return {}
    return _unwritten_keys(project, inferred)


def _speech_keys(project: Project, task: str | None, job: Job) -> dict[str, Any]:
    """Return the keys that a config with no task lacks to be one for speech."""
    inferred = infer_settings(project.model, project.folder, job, task=task)
    keys = _unwritten_keys(project, inferred)
    keys["runtime.timeout"] = max(project.config.runtime.timeout, SPEECH_TIMEOUT)
    if inferred.decoder:
        # The ports were those of the encoder alone.
        keys |= {"inputs": None, "outputs": None}
        keys["model.decoder"] = path_from(project.folder, inferred.decoder)
    return keys


def _with_comment(text: str, sentences: list[str]) -> str:
    """Put the sentences above the settings that they are about, in place of any earlier ones."""
    text = re.sub(f"(?m)^{_COMMENT_TITLE}({_COMMENT_INDENT}.*\n)*", "", text)
    wrapper = textwrap.TextWrapper(_COMMENT_WIDTH, _COMMENT_INDENT, _COMMENT_INDENT + "  ")
    comment = _COMMENT_TITLE + "".join(f"{wrapper.fill(sentence)}\n" for sentence in sentences)
    section = re.search("(?m)^(pre|post)processing:", text)
    start = section.start() if section else 0
    return text[:start] + comment + text[start:]


def _complete_settings(location: Location, text: str, job: Job) -> Initialized:
    """Add the settings that the task lacks: from the model's files, or else by trying them."""
    text = set_dotted_keys(text, _stated_keys(_project(location, text)))
    task = task_of(_project(location, text))
    missing = task.missing_settings()
    if missing is None:
        return Initialized(text)
    if not task.project.config.evaluation.data:
        job.warn(" ".join(missing))
        return Initialized(text)
    if task.project.config.preprocessing.unsupported == [UNKNOWN_IMAGES]:
        text = set_dotted_keys(text, {"preprocessing.unsupported": None})
    found = task_of(_project(location, text)).find_settings(job)
    text = _with_comment(set_dotted_keys(text, found.keys), found.sentences)
    return Initialized(text, found=found)


def initialize(
    location: Location, text: str, task: str | None, data: str | None, job: Job
) -> Initialized:
    """Return a config's text with a task and data. An existing task file is left as it is."""
    # A task file may not exist yet, so the model is looked at without it.
    has_task_file = is_task_file(task or "")
    without_task = {"task": None, "evaluation": None} if has_task_file else {}
    plain = _project(location, set_dotted_keys(text, without_task))
    keys: dict[str, Any] = {"task": task} if task else {}
    if task_entry(task).takes_audio and not plain.task_entry.takes_audio:
        keys |= _speech_keys(plain, task, job)
    if data:
        if not (task or plain.config.task):
            remedy = Advice("Name its task with ", Setting.TASK, ", such as classify or ./task.py.")
            raise InputError("The model's task cannot be detected, and data needs one.", remedy)
        path = plain.find_file(data)
        if not path.is_dir():
            require_file(without_part(path))
        keys["evaluation.data"] = path_from(location.folder, path)
    text = set_dotted_keys(text, keys)
    if task and has_task_file:
        file = path_in(location.folder, task)
        return Initialized(text, file, _write_starter(plain, file, data, job))
    made = Initialized(text)
    if task_of(_project(location, text)).missing_settings():
        made = _complete_settings(location, text, job)
    if data and not made.found:
        _check_data(_project(location, made.text), job)
    return made
