"""Checks of the user's own task file, from its text alone."""

import difflib
from pathlib import Path

from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.files import near_file
from gpux_tui.base.paths import exists, path_in
from gpux_tui.config.document import Document
from gpux_tui.config.no_effect import report_no_effect
from gpux_tui.config.schema import Config
from gpux_tui.config.task_code import TaskCode, outline_of, read_task_code
from gpux_tui.tasks.catalogue import is_task_file

_TASK = ("task",)
_NAMES = ("preprocess", "postprocess", "metric", "agrees", "HIGHER_IS_BETTER")
_MIN_LIKENESS = 0.85


def _check_syntax(document: Document, config: Config, code: TaskCode) -> None:
    for file, source in code.sources.items():
        if error := outline_of(source).error:
            line, reason = error
            cause = f"{code.name_of(file)}:{line}: SyntaxError: {reason}."
            if config.task_env:
                remedy = f"Correct it, unless the Python of {config.task_env} is a newer one."
                document.report("warning", "task-syntax", _TASK, cause, remedy)
            else:
                document.report("error", "task-syntax", _TASK, cause, "Correct it.")


def _check_names(document: Document, code: TaskCode) -> None:
    """Refuse a misspelt function, since its default would silently give other answers."""
    outline = code.outline
    missing = {name.lower(): name for name in _NAMES if name not in outline.defined}
    for name, line in outline.defined.items():
        if name in outline.used or name in _NAMES or name.startswith("_"):
            continue
        meant = difflib.get_close_matches(name.lower(), missing, n=1, cutoff=_MIN_LIKENESS)
        if meant:
            cause = f'{code.file.name}:{line}: "{name}" is never used.'
            remedy = f'Did you mean "{missing[meant[0]]}"? If not, remove or rename it.'
            document.report("error", "task-name", _TASK, cause, remedy)


def open_task_code(document: Document, config: Config, folder: Path) -> TaskCode | None:
    """Return the code that the config names, or None if it names none that can be read."""
    if config.task is None or not is_task_file(config.task):
        return None
    path = path_in(folder, config.task)
    if not exists(path):
        remedy = near_file(path) or f"Write a starter with: gpux init MODEL --task {config.task}"
        document.report("error", "file-missing", _TASK, f"{config.task} does not exist.", remedy)
        return None
    try:
        code = read_task_code(path, [path_in(folder, name) for name in config.task_files])
    except (GpuxError, OSError) as error:
        document.report("error", "task-unreadable", _TASK, explain(error), "")
        return None
    _check_syntax(document, config, code)
    _check_names(document, code)
    if "preprocess" in code.outline.defined:
        for name in sorted(config.preprocessing.model_fields_set):
            when = f"on rows, since {code.file.name} has a preprocess"
            report_no_effect(document, ("preprocessing", name), when)
    return code
