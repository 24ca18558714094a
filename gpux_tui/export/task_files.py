"""The user's own task in an export: its file, its modules and the files that it reads."""

import shutil
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.paths import path_from, without_part
from gpux_tui.base.text import listing
from gpux_tui.config.task_code import TaskCode
from gpux_tui.project.project import Project

# These come with gpux-tui, and so are in any image that has it.
_INSTALLED_WITH_US = {"numpy", "PIL", "onnx", "onnxruntime", "tokenizers", "yaml", "pyarrow"}
_OUTSIDE_FOLDER = "task"  # A task from outside the project goes here.


def _place_of(file: Path, project: Project, code: TaskCode) -> Path:
    """Return a file's path in the export, where it lies as it did from the task file."""
    home = project.folder.resolve()
    if code.file.is_relative_to(home) and file.is_relative_to(home):
        return file.relative_to(home)
    if file.is_relative_to(code.folder):
        return _OUTSIDE_FOLDER / file.relative_to(code.folder)
    raise GpuxError(
        f"{file} is in task_files, but an export would have no place for it.",
        f"Move it into the folder of {code.file.name}, or below it.",
    )


def _files_to_copy(project: Project, code: TaskCode) -> list[Path]:
    """Leave out the user's data, unless they have listed it."""
    config = project.config
    names = [config.evaluation.data, config.benchmark.data, config.runtime.gpu.data]
    data = [without_part(project.path(name)).resolve() for name in names if name]
    return [file for file in code.data_files if file in code.listed or file not in data]


def copy_task(project: Project, folder: Path) -> dict[str, object]:
    """Copy the files of a project's own task, and return the keys that then name them."""
    code = project.task_code
    if code is None:
        return {}
    for file, source in code.sources.items():
        destination = folder / _place_of(file, project, code)
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.write_bytes(source)
    for file in _files_to_copy(project, code):
        destination = folder / _place_of(file, project, code)
        # A task that reads the model's own file gets the finished one.
        if not destination.exists():
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, destination)
    listed = [project.path(name) for name in project.config.task_files]
    listed = [path.parent.resolve() / path.name for path in listed if path.exists()]
    places = [folder / _place_of(path, project, code) for path in listed]
    return {
        "task": path_from(folder, folder / _place_of(code.file, project, code)),
        "task_files": [path_from(folder, place) for place in places] or None,
    }


def copy_for_clients(export: Project, folder: Path) -> None:
    """Copy an export's task into another folder, for clients to do what it does."""
    if export.task_code is None:
        return
    for file in [*export.task_code.sources, *export.task_code.data_files]:
        destination = folder / file.relative_to(export.folder.resolve())
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, destination)


def task_notes(project: Project) -> list[str]:
    """Say what the task needs on another machine."""
    if project.task_code is None:
        return []
    name = project.task_code.file.name
    notes = []
    if libraries := sorted(set(project.task_code.libraries) - _INSTALLED_WITH_US):
        notes.append(
            f"{name} imports {listing(libraries, len(libraries))}. Install their packages where "
            "it runs, and add them to any Dockerfile."
        )
    if env := project.config.task_env:
        notes.append(
            f"{name} runs in the environment {env}. On another machine, add it with: gpux env add "
            f"{env} --python PATH"
        )
    return notes
