"""From a project to its task."""

from importlib import import_module

from gpux_tui.project.project import Project
from gpux_tui.tasks.task import AnyTask


def task_of(project: Project) -> AnyTask:
    """Return the project's task. A project that names none gets `Tensors`."""
    class_name = project.task_entry.class_name
    module = import_module(f"gpux_tui.tasks.{class_name.lower()}")
    task: AnyTask = getattr(module, class_name)(project)
    return task


def open_task(project: Project) -> AnyTask:
    """Return the project's task, or raise an error if it does not give predictions."""
    task = task_of(project)
    task.require_predictions()
    return task
