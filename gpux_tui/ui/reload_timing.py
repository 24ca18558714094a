"""The quick measurement that says what a reload did to the model's speed."""

import numpy as np

from gpux_tui.accuracy.evaluator import EvaluatorOptions
from gpux_tui.accuracy.opening import open_evaluator
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_ms
from gpux_tui.bench.race import Race
from gpux_tui.bench.report import verdict_text
from gpux_tui.bench.results import RaceRow
from gpux_tui.bench.rounds import Pace
from gpux_tui.bench.trial import Competitor
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.inputs.workloads import Inputs, make_inputs
from gpux_tui.session.runner import Runner
from gpux_tui.session.working_inputs import run_inputs
from gpux_tui.tasks.opening import task_of

_RACE_PACE = Pace(budget=0.6)
_JUDGED_PASSAGES = 2
_TIMING_SECONDS = 0.5
_MIN_TIMED_RUNS = 1
_MAX_TIMED_RUNS = 30


def _generated_inputs(runner: Runner, job: Job) -> Inputs:
    """Generate inputs. Guessed sizes are tried first, and replaced if they do not run."""
    inputs = make_inputs(runner.project, {})
    if inputs.guessed:
        inputs, _, _ = run_inputs(runner, inputs, job)
    return inputs


def median_ms(runner: Runner, job: Job) -> float | None:
    """Time one model alone, or return None if it does not run."""
    try:
        feeds = _generated_inputs(runner, job).feeds
        times = runner.time(feeds, job, _TIMING_SECONDS, _MIN_TIMED_RUNS, _MAX_TIMED_RUNS)
    except GpuxError:
        return None
    return float(np.median(times))


def _race_inputs(old: Runner, new: Runner, job: Job) -> Inputs:
    """Return the task's own workload if it has one and both runners share it."""
    if new.project.config.task == old.project.config.task:
        workload = task_of(new.project).workload({}, job, quick=True)
        if workload:
            return workload
    return _generated_inputs(new, job)


def _competitor(runner: Runner) -> Competitor:
    target = runner.plan.target
    return Competitor(str(target), runner.project, target)


def _describe_race(before: RaceRow, after: RaceRow, has_unused_data: bool) -> str:
    if after.error:
        return "not measured: " + after.error
    times = f"{format_ms(before.median_ms)} → {format_ms(after.median_ms)}"
    description = f"{times}, {verdict_text(after)}"
    if not after.differs:
        return description
    if has_unused_data:
        return f"{description}; the outputs changed; press F5 to judge them on the data"
    return f"{description}, but the outputs differ"


def race_old_and_new(old: Runner, new: Runner, job: Job) -> str:
    """Race the model as it was before a reload against the new one, and describe the result."""
    project = new.project
    competitors = [_competitor(old), _competitor(new)]
    # Judging on data takes too long for each reload, so outputs are compared where they can be.
    evaluator = None
    try:
        inputs = _race_inputs(old, new, job)
        if not inputs.judged:
            options = EvaluatorOptions(DataRequest(limit=_JUDGED_PASSAGES))
            evaluator = open_evaluator(project, options, job)
        race = Race(project, competitors, _RACE_PACE, job, evaluator=evaluator)
        before, after = race.run([inputs]).targets
    except GpuxError as error:
        return "not measured: " + error.cause
    has_unused_data = bool(project.config.evaluation.data) and evaluator is None
    return _describe_race(before, after, has_unused_data)
