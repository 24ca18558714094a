"""`eval`: a race on a sample of the data, whose judge grades every target on all of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.bench.race import Race
from gpux_tui.bench.report import verdict_text
from gpux_tui.bench.results import Row
from gpux_tui.bench.scheduler import Pace
from gpux_tui.bench.trial import Competitor
from gpux_tui.data.datasets import DataRequest
from gpux_tui.data.grades import Grade
from gpux_tui.data.items import describe_item
from gpux_tui.evaluate.report import notes_on
from gpux_tui.evaluate.results import Change, Evaluation, Standing
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, parse_target
from gpux_tui.running.exam import Exam, Limits
from gpux_tui.running.resolve import typed_target
from gpux_tui.running.runner import settled_target
from gpux_tui.running.sampling import describe_sample, sample_inputs
from gpux_tui.tasks.task import Answers, answer_at

_PASSED_ON = ("busy", "throttled", "software", "emulated", "no-reference")  # of the race's warnings
_LONGEST_INPUT = 500


@dataclass(frozen=True)
class EvalOptions:
    targets: Sequence[str] = ()
    request: DataRequest = field(default_factory=DataRequest)
    limits: Limits = field(default_factory=Limits)
    budget: float = 1.0  # seconds of timing for each target


@dataclass(frozen=True)
class Evaluated:
    result: Evaluation
    exam: Exam
    answers: dict[str, Answers]  # by each target's name in the result


def _standing(row: Row, exam: Exam, is_reference: bool, agrees: np.ndarray | None) -> Standing:
    grade = row.parity and row.parity.grade
    missing = Grade(metric=exam.metric, count=len(exam.rows), passes=False, reason=row.error)
    return Standing(
        **dict(grade or missing),
        **row.model_dump(include=set(Standing.model_fields)),
        is_reference=is_reference,
        changed=None if agrees is None else int((~agrees).sum()),
        speed=verdict_text(row),
    )


def _changes(exam: Exam, answers: dict[str, Answers], agree: dict[str, np.ndarray]) -> list[Change]:
    task, changes = exam.task, []
    for place in np.flatnonzero(~np.all(list(agree.values()), axis=0)).tolist():
        row, label, right = exam.rows[place], exam.labels[place], answer_at(exam.expected, place)
        changed = (name for name in answers if not agree[name][place])
        changes.append(
            Change(
                row=place,
                line=row.line,
                input=shorten(describe_item(row.item), _LONGEST_INPUT),
                label=None if np.isnan(label) else task.label_text(label),
                reference=task.summary(right),
                answers={n: task.contrast(answer_at(answers[n], place), right) for n in changed},
            )
        )
    return changes


def evaluate(project: Project, options: EvalOptions, job: Job) -> Evaluated:
    """With no targets: the config's list, else the reference and what the config runs."""
    named = [Competitor(t.strip(), project, typed_target(project, t)) for t in options.targets]
    guard = ModelGuard(project.model)
    exam = Exam(project, job, options.request, options.limits, keeps_answers=True)
    inputs = sample_inputs(project, exam.rows, job)
    if not named:
        targets = list(map(parse_target, project.config.benchmark.targets))
        if not targets:
            own = settled_target(project, inputs.feeds, job)
            targets = [own] if own == CPU_TARGET or not exam.expected else [CPU_TARGET, own]
        named = [Competitor(str(target), project, target) for target in targets]
    pace = Pace(options.budget, rounds=2 if len(named) > 1 else 1)
    raced = Race(project, named, pace, job, guard=guard, exam=exam).run([inputs])
    kept = exam.answers or {}
    answers = {each.label: kept[str(each.target)] for each in named if str(each.target) in kept}
    agree = {name: exam.task.agrees(each, exam.expected) for name, each in answers.items()}
    measured = exam.measured(exam.expected) if exam.metric else None
    result = Evaluation(
        project=project.name,
        task=str(project.config.task),
        data=str(exam.dataset.path),
        metric=exam.metric,
        count=len(exam.rows),
        labelled=int(exam.labelled.sum()),
        skipped=exam.skipped,
        cut=exam.cut,
        reference_target=exam.reference,
        reference=measured and exam.task.metric.value(*measured),
        reference_interval=measured and exam.task.metric.interval(*measured),
        limits=vars(exam.limits),
        timed_on=describe_sample(project, inputs, exam.dataset.path.name),
        targets=[
            _standing(row, exam, str(each.target) == exam.reference, agree.get(each.label))
            for each, row in zip(named, raced.targets, strict=True)
        ],
        changes=_changes(exam, answers, agree),
    )
    result.notes = notes_on(result, exam)
    result.notes += [each.message for each in raced.warnings if each.code in _PASSED_ON]
    return Evaluated(result, exam, answers)
