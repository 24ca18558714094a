"""`eval`: a race on a sample of the data, whose judge grades every target on all of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.bench.race import Race
from gpux_tui.bench.report import verdict_text
from gpux_tui.bench.results import Row
from gpux_tui.bench.scheduler import Pace
from gpux_tui.bench.trial import Competitor
from gpux_tui.data.datasets import DataRequest
from gpux_tui.data.grades import Grade
from gpux_tui.evaluate.changes import find_changes
from gpux_tui.evaluate.report import notes_on
from gpux_tui.evaluate.results import Evaluation, Standing
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.running.exam import Exam, Limits
from gpux_tui.running.exams import exam_kind
from gpux_tui.running.resolve import stored_targets, typed_target
from gpux_tui.running.runner import settled_target
from gpux_tui.running.sampling import QUICK, describe_sample, generation_inputs, sample_inputs
from gpux_tui.running.task_exam import TaskExam
from gpux_tui.tasks.task import Answers

# These are codes of the race's warnings.
_PASSED_ON = ("busy", "throttled", "software", "emulated", "no-reference", "attention-on-cpu")


@dataclass(frozen=True)
class EvalOptions:
    targets: Sequence[str] = ()
    request: DataRequest = field(default_factory=DataRequest)
    limits: Limits = field(default_factory=Limits)
    budget: float = 1.0  # seconds of timing for each target
    trust: bool = False  # as in BenchOptions


@dataclass(frozen=True)
class Evaluated:
    result: Evaluation
    exam: Exam
    answers: dict[str, Answers]  # by each target's name in the result


def _standing(row: Row, exam: Exam, is_reference: bool, agrees: np.ndarray | None) -> Standing:
    grade = row.parity and row.parity.grade
    missing = Grade(metric=exam.metric, count=exam.count, passes=False, reason=row.error)
    return Standing(
        **dict(grade or missing),
        **row.model_dump(include=set(Standing.model_fields)),
        is_reference=is_reference,
        changed=None if agrees is None else int((~agrees).sum()),
        speed=verdict_text(row),
    )


def evaluate(project: Project, options: EvalOptions, job: Job) -> Evaluated:
    """With no targets: the config's list, else the reference and what the config runs."""
    named = [Competitor(t.strip(), project, typed_target(project, t)) for t in options.targets]
    guard = ModelGuard(project.model)
    exam = exam_kind(project)(project, job, options.request, options.limits, keeps_answers=True)
    by_rows = exam if isinstance(exam, TaskExam) else None
    inputs = (
        sample_inputs(project, by_rows.rows, job)
        if by_rows
        else generation_inputs(project, {}, job, QUICK)
    )
    if not named:
        targets = stored_targets(project, options.trust)
        if not targets:
            own = settled_target(project, inputs, job)
            targets = [own] if own == CPU_TARGET or not exam.reference else [CPU_TARGET, own]
        named = [Competitor(str(target), project, target) for target in targets]
    pace = Pace(options.budget, rounds=2 if len(named) > 1 else 1)
    raced = Race(project, named, pace, job, guard=guard, exam=exam).run([inputs])
    kept = exam.answers or {}
    answers = {each.label: kept[str(each.target)] for each in named if str(each.target) in kept}
    agree = {name: exam.agrees(each) for name, each in answers.items()}
    reference = exam.grades.get(str(exam.reference))
    result = Evaluation(
        project=project.name,
        task=str(project.config.task),
        data=str(exam.path),
        data_name=exam.name,
        metric=exam.metric,
        count=exam.count,
        labelled=int(by_rows.labelled.sum()) if by_rows else exam.count,
        skipped=exam.skipped,
        cut=exam.cut,
        reference_target=exam.reference,
        reference=reference.value if reference else None,
        reference_interval=exam.reference_interval(),
        limits=vars(exam.limits),
        timed_on=describe_sample(project, inputs, exam.name),
        targets=[
            _standing(row, exam, str(each.target) == exam.reference, agree.get(each.label))
            for each, row in zip(named, raced.targets, strict=True)
        ],
        changes=find_changes(project, exam, answers, agree),
    )
    result.notes = notes_on(result, exam)
    result.notes += [each.message for each in raced.warnings if each.code in _PASSED_ON]
    return Evaluated(result, exam, answers)
