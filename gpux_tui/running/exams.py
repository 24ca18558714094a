"""The exam that suits a project."""

from gpux_tui.base.jobs import Job
from gpux_tui.data.datasets import DataRequest
from gpux_tui.project.project import Project
from gpux_tui.running.exam import Exam
from gpux_tui.running.task_exam import TaskExam
from gpux_tui.running.text_exam import TextExam

_BUILT_IN_PASSAGES = 6  # which tell a spoiled model in a few seconds


def exam_kind(project: Project) -> type[TaskExam] | type[TextExam]:
    return TextExam if project.generates else TaskExam


def configured_exam(project: Project, job: Job, generates: bool = False) -> Exam | None:
    """On the config's data, if it has any. A race that `generates` always has one."""
    evaluation = project.config.evaluation
    if evaluation.data:
        return exam_kind(project)(project, job)
    request = DataRequest(limit=evaluation.limit or _BUILT_IN_PASSAGES)
    return TextExam(project, job, request) if generates else None
