"""What to explain: a target that the user names, or a row of a race."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_dims
from gpux_tui.bench.benchmark import BenchOptions, timed_inputs, times_task_workload
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.bench.trial import Competitor
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.parts import chosen_parts
from gpux_tui.profile.parts import window_inputs
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.session.resolve import typed_target
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tasks.opening import task_of


@dataclass(frozen=True)
class Question:
    """The two targets to compare, and the work on which to time them."""

    target: Competitor
    reference: Competitor
    inputs: Inputs
    budget: float | None = None
    runs: int | None = None
    goal: str = "latency"
    part: str | None = None  # An error is traced only in this part.


def _inputs_at(project: Project, dims: Mapping[str, int], given: str | None, job: Job) -> Inputs:
    if project.model.parts:
        return window_inputs(project, dims, job, given)
    options = BenchOptions(dims={name: [size] for name, size in dims.items()}, input=given)
    if times_task_workload(project, options):
        workload = task_of(project).workload(dims, job, quick=True)
        assert workload is not None
        return workload
    return working_inputs(project, dims, job, given)


def named_question(
    project: Project,
    target: str,
    reference: str | None,
    dims: Mapping[str, int],
    given: str | None,
    budget: float | None,
    job: Job,
    part: str | None = None,
) -> Question:
    """Ask about a typed target. The reference is by default the original model on CPU."""
    chosen_parts(project.model, part)  # This refuses a part that the model lacks.
    reference = reference or str(CPU_TARGET)
    return Question(
        Competitor(target, project, typed_target(project, target)),
        Competitor(reference, project, typed_target(project, reference)),
        _inputs_at(project, dims, given, job),
        budget,
        part=part,
    )


def reference_for(result: Result, row: RaceRow) -> str | None:
    """Return the target to compare a row with, or None if there is no other.

    That is the baseline of the row's shape. The baseline itself is compared with the fastest other
    row, and a row that is alone with the original model on CPU.
    """
    rivals = [
        other
        for other in result.by_shape[format_dims(row.dims)]
        if other.median_ms and other.parsed_target != row.parsed_target
    ]
    for rival in rivals:
        if rival.verdict == "baseline":
            return rival.target
    if rivals:
        return max(rivals, key=lambda rival: rival.speedup or 0).target
    if row.parsed_target == CPU_TARGET:
        return None
    return str(CPU_TARGET)


def _raced(project: Project, text: str, options: BenchOptions) -> Competitor:
    """Return a row's target, trusted only as far as it was in its race."""
    is_trusted = options.trust or text in [typed.strip() for typed in options.targets]
    return Competitor(text, project, replace(typed_target(project, text), trusted=is_trusted))


def _row_inputs(project: Project, row: RaceRow, options: BenchOptions, job: Job) -> Inputs:
    stored_data = project.config.benchmark.data
    is_sample = options.sample.data or (stored_data and not options.input and not options.dims)
    if not is_sample:
        options = replace(options, dims={name: [size] for name, size in row.dims.items()})
    inputs = timed_inputs(project, options, job).shapes[0]
    if not isinstance(inputs, Inputs):
        raise InputError(inputs.error)
    return inputs


def row_question(
    project: Project, result: Result, row: RaceRow, options: BenchOptions, job: Job
) -> Question:
    """Ask about a row, at its own shape and input. `options` are those of its race."""
    reference = reference_for(result, row)
    if reference is None:
        raise GpuxError(f"{row.target} has nothing to be compared with.", "Race a second target.")
    is_throughput = result.conditions.get("goal") == "throughput"
    return Question(
        _raced(project, row.target, options),
        _raced(project, reference, options),
        _row_inputs(project, row, options, job),
        options.budget,
        options.runs,
        "throughput" if is_throughput else "latency",
    )
