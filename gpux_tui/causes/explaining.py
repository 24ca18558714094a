"""Measuring why a target is slower or faster than a reference, and where its answers go wrong."""

from collections.abc import Sequence
from dataclasses import replace

from gpux_tui.base.advice import join_advice
from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.bench.benchmark import BenchOptions, pace_of
from gpux_tui.bench.race import Race
from gpux_tui.bench.results import Result
from gpux_tui.bench.rounds import Pace
from gpux_tui.bench.statistics import is_noisy
from gpux_tui.bench.trial import Competitor
from gpux_tui.causes.changes import Change
from gpux_tui.causes.explanation import Cause, Explanation, Timing
from gpux_tui.causes.questions import Question
from gpux_tui.causes.splitting import Split, split_step
from gpux_tui.causes.step_causes import causes_of, change_cause, has_kernel_causes
from gpux_tui.causes.steps import Stage, Step, plan_changes, step_between, steps_of
from gpux_tui.model.guard import ModelChanged, ModelGuard
from gpux_tui.profile.divergence import Trace, trace
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.targets import Target
from gpux_tui.session.planning import settled
from gpux_tui.session.working_inputs import working_inputs

_MIN_SHARE_OF_BUDGET = 0.5
_ROUNDS_IF_UNSURE = 5
_FEWEST_RUNS = 6  # A verdict needs this many runs of each target.
_DECISIVE_SHARE = 0.75  # A step with this share of a real difference is real, however noisy.
_MIN_SHARE_TO_SPLIT = 0.15  # A step that is a smaller share of the largest is not profiled.
# These warnings of a race bear on its causes.
_KEPT_WARNINGS = ("unsigned", "software", "emulated", "busy", "throttled", "one-at-a-time")


def failure_of(stages: Sequence[Stage], changes: Sequence[Change]) -> RunError:
    """Return the target's error, with the change that brought it if one did."""
    error = stages[-1].row.error or ""
    log = stages[-1].row.log
    ran = [index for index, stage in enumerate(stages) if stage.row.status == "ok"]
    if not ran or not changes or stages[ran[-1] + 1].row.error != error:
        return RunError(error, log=log)
    last_good = stages[ran[-1]].row.target
    change = changes[ran[-1]].name
    return RunError(error, f"It runs as {last_good}, and fails with {change}.", log)


def _pace(question: Question, targets: Sequence[Target]) -> Pace:
    """Return bench's pace. The targets in between share the usual budget of the other two."""
    options = BenchOptions(budget=question.budget, runs=question.runs, goal=question.goal)
    pace = pace_of(question.target.project, options)
    if targets[0] == targets[-1]:  # There is no difference to look for.
        return replace(pace, runs=_FEWEST_RUNS)
    if pace.runs:
        return replace(pace, runs=max(pace.runs, _FEWEST_RUNS))
    if question.budget:
        return pace
    if len(targets) == 2:
        return replace(pace, rounds=_ROUNDS_IF_UNSURE)
    return replace(pace, budget=pace.budget * max(2 / len(targets), _MIN_SHARE_OF_BUDGET))


def _race(question: Question, targets: Sequence[Target], guard: ModelGuard, job: Job) -> Result:
    project = question.target.project
    labels = [question.reference.label, *map(str, targets[1:-1]), question.target.label]
    competitors = [
        Competitor(label, project, target) for label, target in zip(labels, targets, strict=True)
    ]
    pace = _pace(question, targets)
    result = Race(project, competitors, pace, job, guard=guard).run([question.inputs])
    lacks_verdict = any(row.status == "ok" and row.verdict is None for row in result.targets)
    if lacks_verdict and not pace.runs:  # One run took longer than the whole budget.
        pace = Pace(pace.budget, runs=_FEWEST_RUNS, warmup=0, goal=pace.goal)
        result = Race(project, competitors, pace, job, guard=guard).run([question.inputs])
    return result


def _try_split(question: Question, step: Step, notes: list[str], job: Job) -> list[Split]:
    try:
        splits = split_step(question.target.project, step, question.inputs, job.without_warnings())
    except ModelChanged:
        raise
    except GpuxError as error:
        notes.append(f"The effect of {step.name} is not split by kernels. {error.cause}")
        return []
    sides = [(step.before, split.before) for split in splits]
    sides += [(step.after, split.after) for split in splits]
    for stage, times in sides:
        if times.problem:
            notes.append(f"{stage.row.target} was only timed whole. {times.problem}")
        elif times.in_pieces:
            title = PROVIDERS[stage.target.provider].title
            notes.append(f"{title} has no times for kernels, so the graph was timed in pieces.")
    return splits


def find_causes(
    question: Question, whole: Step, steps: Sequence[Step], notes: list[str], job: Job
) -> list[Cause]:
    if not whole.is_real:
        real = [step for step in steps if step.is_real]
        # In a tie there is only something to explain where changes cancel each other.
        cancel = {step.verdict for step in real} == {"faster", "slower"}
        return [change_cause(step) for step in real] if cancel else []
    real = []
    ties = []
    for step in steps:
        if step.is_real or step.delta_ms / whole.delta_ms >= _DECISIVE_SHARE:
            real.append(step)
        else:
            ties.append(step.name)
    largest_ms = max((abs(step.delta_ms) for step in real), default=0)
    causes = []
    for step in real:
        splits = []
        if has_kernel_causes(step) and abs(step.delta_ms) >= _MIN_SHARE_TO_SPLIT * largest_ms:
            splits = _try_split(question, step, notes, job)
        causes += causes_of(step, splits)
    if ties:
        notes.append(f"These changes made no clear difference: {'; '.join(ties)}.")
    return causes


def _explain_time(
    question: Question,
    stages: Sequence[Stage],
    changes: Sequence[Change],
    explanation: Explanation,
    job: Job,
) -> None:
    reference = stages[0]
    if reference.row.status != "ok":
        cause = f"The times cannot be compared, since {reference.row.target} failed."
        explanation.notes.append(join_advice([cause, reference.row.error or ""]))
        return
    whole = step_between(reference, stages[-1], changes, question.goal)
    if not changes:  # Whatever the race says of a target against itself is noise.
        whole = replace(whole, verdict="tie")
        explanation.notes.append("The target and the reference are the same.")
    too_noisy = bool(changes) and is_noisy(stages[-1].row)
    timing = Timing(whole.before_ms, whole.after_ms, whole.verdict, too_noisy)
    steps = steps_of(stages, changes, question.goal)
    causes = find_causes(question, whole, steps, explanation.notes, job)
    explanation.timing = timing
    explanation.causes = sorted(causes, key=lambda cause: abs(cause.delta_ms), reverse=True)


def _explain_answers(question: Question, stage: Stage, explanation: Explanation, job: Job) -> None:
    """Trace the target's error, unless the race has shown that its answers match."""
    project = question.target.project
    inputs = question.inputs
    if project.at_size(stage.target.size) is not project:
        explanation.notes.append("At another size there are no tensors to compare. Use eval.")
        return
    if inputs.judged and stage.row.parity:
        explanation.parity = stage.row.parity
        if not stage.row.differs:
            explanation.trace = Trace(stage.row.parity)
            return
    try:
        if not inputs.judged:  # A generation's tensors are compared in a single run.
            inputs = working_inputs(project, {}, job)
        quiet_job = job.without_warnings()
        explanation.trace = trace(project, stage.target, inputs, quiet_job, question.part)
    except ModelChanged:
        raise
    except GpuxError as error:
        found = "The answers differ, but the error" if stage.row.differs else "An error"
        explanation.notes.append(f"{found} cannot be traced to a node. {error.cause}")
        return
    # In a sample of data, the row that differs may not be the one that was traced.
    explanation.parity = explanation.parity or explanation.trace.parity
    explanation.trace = replace(explanation.trace, parity=explanation.parity)


def explain_target(question: Question, job: Job) -> Explanation:
    """Race the two targets with those between them, and split each real difference by kernels."""
    guard = ModelGuard(question.target.project.model)
    reference = settled(question.reference.target, job)
    target = settled(question.target.target, job)
    changes = plan_changes(reference, target, job)
    targets = [reference, *(change.target for change in changes[:-1]), target]
    result = _race(question, targets, guard, job)
    stages = [Stage(*pair) for pair in zip(targets, result.targets, strict=True)]
    if stages[-1].row.status != "ok":
        raise failure_of(stages, changes)
    for warning in result.warnings:
        if warning.code in _KEPT_WARNINGS:
            job.warn(warning.message)

    explanation = Explanation(question.target.label, question.reference.label, question.inputs.dims)
    with guard.unchanged():
        _explain_time(question, stages, changes, explanation, job)
        _explain_answers(question, stages[-1], explanation, job)
    explanation.notes = list(dict.fromkeys(explanation.notes))
    return explanation
