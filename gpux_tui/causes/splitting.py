"""Splitting one step of the race by kernels."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import value_count
from gpux_tui.causes.counterparts import find_counterparts
from gpux_tui.causes.differences import (
    COPY_TO_HOST,
    Counterparts,
    Difference,
    KernelTimes,
    find_differences,
    total_ms,
)
from gpux_tui.causes.piece_times import time_work
from gpux_tui.causes.recording import Recording, record
from gpux_tui.causes.steps import Step
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.shapes.dimensions import dims_of
from gpux_tui.predict.sized_inputs import inputs_at_size
from gpux_tui.profile.attribution import Kernel
from gpux_tui.project.project import Project
from gpux_tui.session.part_runs import run_parts
from gpux_tui.session.planning import make_plan
from gpux_tui.session.plans import Plan


@dataclass(frozen=True)
class Split:
    before: KernelTimes
    after: KernelTimes
    counterparts: Counterparts
    differences: list[Difference]
    part: str | None = None


def _typical(project: Project, inputs: Inputs) -> Inputs:
    """Return the one input of a sample that has the median size, as a race gives median times."""
    if not inputs.others:
        return inputs
    by_size = sorted(inputs.judged, key=value_count)
    feeds = by_size[len(by_size) // 2]
    dims = inputs.dims | dims_of(project.model.inputs, feeds)
    return replace(inputs, feeds=feeds, dims=dims, others=(), items=())


def _scaled(kernels: Sequence[Kernel], factor: float) -> list[Kernel]:
    return [replace(kernel, time_ms=factor * kernel.time_ms) for kernel in kernels]


def _hides_kernels(plan: Plan) -> bool:
    return plan.provider.compiles or plan.spec.device_memory != "cpu"


def _without_waiting(kernels: list[Kernel], run_ms: float) -> list[Kernel]:
    """Shorten the copies from a device by the work that they waited for, which has its own time."""
    copies = [kernel for kernel in kernels if kernel.op == COPY_TO_HOST]
    others = [kernel for kernel in kernels if kernel.op != COPY_TO_HOST]
    if not total_ms(copies):
        return kernels
    share = float(np.clip((run_ms - total_ms(others)) / total_ms(copies), 0, 1))
    return others + _scaled(copies, share)


def _as_one_partition(recording: Recording, times: KernelTimes, problem: str) -> KernelTimes:
    """Return the provider's own work as one kernel, with whatever waits for it."""
    outside = [each for each in times.kernels if times.fell_back(each) and each.op != COPY_TO_HOST]
    members = [node for each in times.kernels if not times.fell_back(each) for node in each.members]
    time_ms = max(recording.run_ms - total_ms(outside), 0)
    title = recording.plan.provider.title
    partition = Kernel(title, title, times.provider, time_ms, members, partition=True)
    return KernelTimes(times.provider, [*outside, partition], in_pieces=True, problem=problem)


def _kernel_times(
    recording: Recording,
    inputs: Inputs,
    counterparts: Counterparts,
    timeout: float,
    folder: Path,
    job: Job,
) -> KernelTimes:
    plan = recording.plan
    times = KernelTimes(plan.spec.provider, recording.kernels)
    if not _hides_kernels(plan):
        return times
    fallen = [kernel for kernel in times.kernels if times.fell_back(kernel)]
    on_cpu = {node for kernel in fallen for node in kernel.members}
    unmatched = {node for node in plan.model.declared_graph.nodes if node not in counterparts}
    try:
        pieces = time_work(plan, inputs, on_cpu, unmatched, timeout, folder, job)
    except GpuxError as error:
        return _as_one_partition(recording, times, error.cause)
    drift = recording.run_ms / pieces.whole_ms
    kernels = _without_waiting(fallen + _scaled(pieces.kernels, drift), recording.run_ms)
    float_ms = {op: drift * time_ms for op, time_ms in pieces.float_ms.items()}
    return KernelTimes(times.provider, kernels, in_pieces=True, float_ms=float_ms)


def _at_race_speed(times: KernelTimes, drift: float) -> KernelTimes:
    float_ms = {op: drift * time_ms for op, time_ms in times.float_ms.items()}
    return replace(times, kernels=_scaled(times.kernels, drift), float_ms=float_ms)


def _split_graph(
    plans: list[Plan], inputs: Inputs, times_ms: list[float], steps: int, timeout: float, job: Job
) -> Split:
    """Split the difference in one graph, which takes `times_ms` on the two sides in its steps."""
    if plans[0].model.path == plans[1].model.path:  # Both then speak of the same nodes.
        plans = [plans[0], replace(plans[1], model=plans[0].model)]
    counterparts = find_counterparts(plans[0].model, plans[1].model, job)

    sides = []
    with tempfile.TemporaryDirectory(prefix="gpux-") as scratch:
        recordings = record(plans, inputs, max(times_ms) / steps, timeout, Path(scratch), job)
        for index, recording in enumerate(recordings):
            folder = Path(scratch, f"pieces{index}")
            sides.append(_kernel_times(recording, inputs, counterparts, timeout, folder, job))
    # One factor from whole runs serves both sides, so the causes can still fail to add up.
    drift = sum(times_ms) / sum(recording.run_ms for recording in recordings)
    before, after = [_at_race_speed(times, drift) for times in sides]
    differences = find_differences(before, after, counterparts)
    return Split(before, after, counterparts, differences, plans[0].part)


def _split_parts(
    plans: list[Plan], inputs: Inputs, times_ms: list[float], timeout: float, job: Job
) -> list[Split]:
    """Split each part that differs. Its time is its share of the race's."""
    runs = [run_parts(plan, inputs.feeds, timeout, job) for plan in plans]
    splits = []
    for name, first_run in runs[0].items():
        pieces = [plan.parts[name] for plan in plans]
        if pieces[0].target == pieces[1].target:
            continue
        part_ms = [run[name].share * time_ms for run, time_ms in zip(runs, times_ms, strict=True)]
        splits.append(
            _split_graph(pieces, first_run.inputs, part_ms, first_run.steps, timeout, job)
        )
    return splits


def split_step(project: Project, step: Step, inputs: Inputs, job: Job) -> list[Split]:
    """Measure the kernels of each graph that a step changes, or raise an error with the reason."""
    inputs = _typical(project, inputs_at_size(project, inputs, step.after.target.size, job))
    timeout = project.config.runtime.timeout
    plans = []
    for stage in (step.before, step.after):
        # Runs that overlap cannot be told apart in a profile.
        plan = make_plan(project, replace(stage.target, streams=None), job, inputs.dims)
        plan.require_onnx("Comparing kernels")
        plans.append(plan)
    times_ms = [step.before_ms, step.after_ms]
    if project.model.parts:
        return _split_parts(plans, inputs, times_ms, timeout, job)
    return [_split_graph(plans, inputs, times_ms, 1, timeout, job)]
