"""`eval`: a race on a sample of the data, whose judge scores every target on all of it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from gpux_tui.accuracy.evaluator import Answers, Evaluator, EvaluatorOptions
from gpux_tui.accuracy.limits import Limits
from gpux_tui.accuracy.opening import open_evaluator
from gpux_tui.base.jobs import Job
from gpux_tui.bench.race import Race
from gpux_tui.bench.report import verdict_text
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.bench.rounds import Pace
from gpux_tui.bench.trial import Competitor
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.evaluate.report import notes_on, problems_in
from gpux_tui.evaluate.results import Evaluation, Standing
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.reports.invocation import Flags, Invocation, data_flags, invocation_of, limit_flags
from gpux_tui.session.resolve import stored_targets, typed_target
from gpux_tui.session.runner import settled_target

# The race's warnings with these codes matter for an evaluation too.
_PASSED_ON = ("busy", "throttled", "software", "emulated", "no-reference", "attention-on-cpu")


@dataclass(frozen=True)
class EvalOptions:
    targets: Sequence[str] = ()
    request: DataRequest = field(default_factory=DataRequest)
    limits: Limits = field(default_factory=Limits)
    budget: float = 1.0  # Each target is timed for this many seconds.
    trust: bool = False  # If this is true, the config's own targets may load code.

    def as_flags(self) -> Flags:
        return {
            "--target": list(self.targets),
            **data_flags(self.request),
            **limit_flags(self.limits.as_dict()),
            "--budget": self.budget,
            "--trust": self.trust,
        }


@dataclass(frozen=True)
class Evaluated:
    result: Evaluation
    evaluator: Evaluator
    answers: dict[str, Answers]  # These are by each target's name in the result.
    race: Result
    invocation: Invocation


def _default_targets(
    project: Project, options: EvalOptions, evaluator: Evaluator, inputs: Inputs, job: Job
) -> list[Target]:
    """Return the config's list, or else the reference and what the config runs."""
    if listed := stored_targets(project, options.trust):
        return listed
    configured = settled_target(project, inputs, job)
    if configured == CPU_TARGET or not evaluator.reference:
        return [configured]
    return [CPU_TARGET, configured]


def _standing(competitor: Competitor, row: RaceRow, evaluator: Evaluator) -> Standing:
    scores = row.parity.grade if row.parity else None
    answers = evaluator.answers.get(str(competitor.target))
    return Standing(
        **dict(scores or evaluator.failure(row.error)),
        **{
            name: getattr(row, name) for name in Standing.model_fields.keys() & RaceRow.model_fields
        },
        is_reference=str(competitor.target) == evaluator.reference,
        changed=int((~answers.agrees).sum()) if answers else None,
        classes=list(answers.classes) if answers and evaluator.task.has_classes else None,
        speed=verdict_text(row),
    )


def evaluate(project: Project, options: EvalOptions, job: Job) -> Evaluated:
    competitors = [
        Competitor(text.strip(), project, typed_target(project, text)) for text in options.targets
    ]
    guard = ModelGuard(project.model)
    evaluator_options = EvaluatorOptions(options.request, options.limits, keeps_answers=True)
    evaluator = open_evaluator(project, evaluator_options, job)
    inputs = evaluator.timed_inputs(job, {}, None)
    if not competitors:
        targets = _default_targets(project, options, evaluator, inputs, job)
        competitors = [Competitor(str(target), project, target) for target in targets]
    pace = Pace(options.budget, rounds=2 if len(competitors) > 1 else 1)
    race = Race(
        project,
        competitors,
        pace,
        job,
        guard=guard,
        evaluator=evaluator,
        step_items=evaluator.some_items(),
    ).run([inputs])
    answers = {
        competitor.label: evaluator.answers[str(competitor.target)]
        for competitor in competitors
        if str(competitor.target) in evaluator.answers
    }
    reference = evaluator.scores.get(str(evaluator.reference))
    result = Evaluation(
        project=project.name,
        task=str(project.config.task),
        data=str(evaluator.path),
        data_name=evaluator.name,
        metric=evaluator.metric.name if evaluator.metric else None,
        metric_info=evaluator.metric,
        terms=evaluator.terms,
        count=evaluator.count,
        distinct=evaluator.distinct_count,
        labelled=evaluator.labelled_count,
        skipped=evaluator.skipped,
        cut=evaluator.cut,
        reference_target=evaluator.reference,
        reference=reference.value if reference else None,
        reference_interval=evaluator.reference_interval(),
        limits=asdict(evaluator.limits),
        timed_on=inputs.describe(project, evaluator.name),
        targets=[
            _standing(competitor, row, evaluator)
            for competitor, row in zip(competitors, race.targets, strict=True)
        ],
        changes=evaluator.disagreements(answers),
    )
    result.problems = problems_in(result, evaluator)
    result.notes = result.problems + notes_on(result, evaluator)
    result.notes += [warning.message for warning in race.warnings if warning.code in _PASSED_ON]
    invocation = invocation_of("eval", project, options.as_flags())
    return Evaluated(result, evaluator, answers, race, invocation)
