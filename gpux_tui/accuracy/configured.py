"""The exam that suits a project."""

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.accuracy.row_evaluator import RowEvaluator
from gpux_tui.accuracy.token_evaluator import TokenEvaluator
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.project.project import Project

_BUILT_IN_PASSAGES = 6  # which tell a spoiled model in a few seconds


def evaluator_class(project: Project) -> type[RowEvaluator] | type[TokenEvaluator]:
    return TokenEvaluator if project.generates else RowEvaluator


def configured_evaluator(project: Project, job: Job, generates: bool = False) -> Evaluator | None:
    """On the config's data, if it has any. A race that `generates` always has one."""
    evaluation = project.config.evaluation
    if evaluation.data:
        return evaluator_class(project)(project, job)
    request = DataRequest(limit=evaluation.limit or _BUILT_IN_PASSAGES)
    return TokenEvaluator(project, job, request) if generates else None
