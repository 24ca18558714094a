"""The tasks by name."""

from gpux_tui.base.errors import GpuxError
from gpux_tui.project.project import Project
from gpux_tui.tasks.classify import Classify
from gpux_tui.tasks.embed import Embed
from gpux_tui.tasks.score import Score
from gpux_tui.tasks.task import Task

_TASKS: dict[str, type[Task]] = {"classify": Classify, "embed": Embed, "score": Score}


def open_task(project: Project) -> Task:
    if project.generates:
        raise GpuxError(f"{project.name} is a language model.", "Prompt it with: gpux generate")
    if project.config.task is None:
        where = "the gpux.yml that gpux init writes"
        raise GpuxError(
            f"{project.name} has no task, so its outputs are only tensors.",
            "Add task: classify, embed or score to "
            f"{where if project.location.is_bare else project.location.config_path}.",
        )
    return _TASKS[project.config.task](project)
