"""The evaluator that suits a project."""

from gpux_tui.accuracy.evaluator import Evaluator, EvaluatorOptions
from gpux_tui.accuracy.row_evaluator import RowEvaluator
from gpux_tui.accuracy.token_evaluator import TokenEvaluator
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import Target
from gpux_tui.tasks.opening import task_of

_BUILT_IN_ROWS = 6  # These tell a spoiled model in a few seconds.


def has_data(project: Project) -> bool:
    """Return whether the project can be judged on data, its own or its task's."""
    return bool(project.config.evaluation.data) or project.task_entry.has_built_in_data


def open_evaluator(project: Project, options: EvaluatorOptions, job: Job) -> Evaluator:
    task = task_of(project)
    if task.entry.generates:
        return TokenEvaluator(task, options, job)
    return RowEvaluator(task, options, job)


def configured_evaluator(
    project: Project, job: Job, required: bool = False, made_by: Target | None = None
) -> Evaluator | None:
    """Return an evaluator on the config's data. If one is `required`, built-in data will do."""
    evaluation = project.config.evaluation
    if evaluation.data:
        return open_evaluator(project, EvaluatorOptions(made_by=made_by), job)
    if not required:
        return None
    request = DataRequest(limit=evaluation.limit or _BUILT_IN_ROWS)
    return open_evaluator(project, EvaluatorOptions(request, made_by=made_by), job)
