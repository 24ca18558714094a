"""`eval`: a race on a sample of the data, whose judge grades every target on all of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpux_tui.accuracy.configured import evaluator_class
from gpux_tui.accuracy.evaluator import Evaluator, Limits
from gpux_tui.accuracy.row_evaluator import RowEvaluator
from gpux_tui.base.jobs import Job
from gpux_tui.bench.race import Race
from gpux_tui.bench.report import verdict_text
from gpux_tui.bench.results import RaceRow
from gpux_tui.bench.sampling import QUICK, describe_sample, generation_inputs, sample_inputs
from gpux_tui.bench.scheduler import Pace
from gpux_tui.bench.trial import Competitor
from gpux_tui.compare.scores import Scores
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.evaluate.changes import find_changes
from gpux_tui.evaluate.report import notes_on
from gpux_tui.evaluate.results import Evaluation, Standing
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.session.resolve import stored_targets, typed_target
from gpux_tui.session.runner import settled_target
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
    evaluator: Evaluator
    answers: dict[str, Answers]  # by each target's name in the result


def _standing(
    row: RaceRow, evaluator: Evaluator, is_reference: bool, agrees: np.ndarray | None
) -> Standing:
    grade = row.parity and row.parity.grade
    missing = Scores(metric=evaluator.metric, count=evaluator.count, passes=False, reason=row.error)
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
    evaluator = evaluator_class(project)(
        project, job, options.request, options.limits, keeps_answers=True
    )
    by_rows = evaluator if isinstance(evaluator, RowEvaluator) else None
    inputs = (
        sample_inputs(project, by_rows.rows, job)
        if by_rows
        else generation_inputs(project, {}, job, QUICK)
    )
    if not named:
        targets = stored_targets(project, options.trust)
        if not targets:
            own = settled_target(project, inputs, job)
            targets = [own] if own == CPU_TARGET or not evaluator.reference else [CPU_TARGET, own]
        named = [Competitor(str(target), project, target) for target in targets]
    pace = Pace(options.budget, rounds=2 if len(named) > 1 else 1)
    raced = Race(project, named, pace, job, guard=guard, evaluator=evaluator).run([inputs])
    kept = evaluator.answers or {}
    answers = {each.label: kept[str(each.target)] for each in named if str(each.target) in kept}
    agree = {name: evaluator.agrees(each) for name, each in answers.items()}
    reference = evaluator.grades.get(str(evaluator.reference))
    result = Evaluation(
        project=project.name,
        task=str(project.config.task),
        data=str(evaluator.path),
        data_name=evaluator.name,
        metric=evaluator.metric,
        count=evaluator.count,
        labelled=int(by_rows.labelled.sum()) if by_rows else evaluator.count,
        skipped=evaluator.skipped,
        cut=evaluator.cut,
        reference_target=evaluator.reference,
        reference=reference.value if reference else None,
        reference_interval=evaluator.reference_interval(),
        limits=vars(evaluator.limits),
        timed_on=describe_sample(project, inputs, evaluator.name),
        targets=[
            _standing(
                row, evaluator, str(each.target) == evaluator.reference, agree.get(each.label)
            )
            for each, row in zip(named, raced.targets, strict=True)
        ],
        changes=find_changes(project, evaluator, answers, agree),
    )
    result.notes = notes_on(result, evaluator)
    result.notes += [each.message for each in raced.warnings if each.code in _PASSED_ON]
    return Evaluated(result, evaluator, answers)
