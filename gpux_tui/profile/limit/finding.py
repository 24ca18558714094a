"""Finding the limit of a model that has been profiled."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.inputs.casting import Feeds
from gpux_tui.model.graph import Graph, Node
from gpux_tui.model.shapes.dimensions import dims_of
from gpux_tui.profile.attribution import Kernel
from gpux_tui.profile.events import KernelKey, ProfilerEvent, kernel_key
from gpux_tui.profile.limit.counting import (
    RunWork,
    added_up,
    count_calls,
    count_graph,
    work_from_event,
)
from gpux_tui.profile.limit.measuring import MEMORY
from gpux_tui.profile.limit.peaks import find_peaks
from gpux_tui.profile.limit.roofline import Limit, judge_step
from gpux_tui.profile.limit.work import FP32, Work
from gpux_tui.profile.scope_times import ScopeTimes
from gpux_tui.profile.scoping import Scoping
from gpux_tui.providers.translation import precision_of
from gpux_tui.session.plans import Plan
from gpux_tui.workers.load_meter import LoadMeter
from gpux_tui.workers.session import Session

_TIMED_SECONDS = 1.5
_MIN_RUNS = 2
_MAX_RUNS = 300
_MAX_RETRIES = 3
# The peaks come from undisturbed runs, so the model's time does too.
_QUICK_RUN_PERCENTILE = 5
_HALF_PRECISIONS = ("fp16", "bf16", "fp8", "int8")


@dataclass(frozen=True)
class CountedWork:
    run: RunWork
    by_kernel: dict[KernelKey, Work]
    by_scope: dict[str, Work]  # Only a compiled model has these.


class QuickRun(NamedTuple):
    time_ms: float
    was_busy: bool


def time_unprofiled(plan: Plan, session: Session, timeout: float, job: Job) -> QuickRun:
    """Time a session whose profiler has been ended."""
    meter = LoadMeter(session.host)
    with meter.measuring([session.pid]):
        timings = session.time(job, timeout, _TIMED_SECONDS, _MIN_RUNS, _MAX_RUNS)
    time_ms = float(np.percentile(timings.samples_ns, _QUICK_RUN_PERCENTILE)) / 1e6
    return QuickRun(time_ms, meter.was_busy(plan.hardware.cpu.usable_cores))


def count_kernels(
    optimized: Graph, kernels: Sequence[Kernel], calls: Sequence[ProfilerEvent]
) -> CountedWork:
    owners = {_key_of(kernel): kernel.owner for kernel in kernels if kernel.owner}
    run, by_kernel = count_calls(optimized, calls, owners)
    return CountedWork(run, by_kernel, {})


def count_compiled(
    plan: Plan,
    feeds: Feeds,
    kernels: Sequence[Kernel],
    calls: Sequence[ProfilerEvent],
    scoping: Scoping,
) -> CountedWork:
    """Count the model that a provider compiled, since its kernels do not tell what is in them."""
    model = plan.model.inlined
    graph = model.with_dims(dims_of(model.inputs, feeds)).graph
    run, by_node = count_graph(graph)
    by_name = {node.name: work for node, work in by_node.items() if node.name}

    by_kernel: dict[KernelKey, Work] = defaultdict(Work)
    for call in calls:
        by_kernel[kernel_key(call)].add(work_from_event(call))
    for kernel in kernels:
        works = [by_name[node.name] for node in kernel.members if node.name in by_name]
        if works:
            by_kernel[_key_of(kernel)] = added_up(works)
    if len(kernels) == 1:  # The tensors inside it need not be stored.
        moved_bytes = run.needed_bytes(_halves_weights(plan))
        by_kernel[_key_of(kernels[0])] = replace(run.total, moved_bytes=moved_bytes)
    return CountedWork(run, dict(by_kernel), _by_scope(by_node, scoping.assign(graph)))


def _by_scope(by_node: dict[Node, Work], scopes: dict[Node, str]) -> dict[str, Work]:
    works: dict[str, Work] = defaultdict(Work)
    for node, work in by_node.items():
        works[scopes[node]].add(work)
    return dict(works)


def _key_of(kernel: Kernel) -> KernelKey:
    return KernelKey(kernel.name, kernel.op, kernel.provider)


def _float_name(plan: Plan) -> str:
    """Name the precision in which the provider computes a float32 model."""
    precision = plan.target.precision
    if precision and precision_of(plan.provider, precision).variant is None:
        return precision
    return plan.arithmetic or FP32


def _halves_weights(plan: Plan) -> bool:
    return _float_name(plan) in _HALF_PRECISIONS


def find_limit(
    plan: Plan,
    counted: CountedWork,
    run: QuickRun,
    kernels: Sequence[Kernel],
    scopes: ScopeTimes,
    job: Job,
    refresh: bool,
) -> Limit:
    """Hold a run against the machine's peaks, and give each kernel its bound."""
    work = counted.run.total
    needed_bytes = counted.run.needed_bytes(_halves_weights(plan))
    precisions = [kind.precision for kind in work.macs]
    peaks = find_peaks(plan, precisions, job, refresh=refresh)
    limit = Limit(peaks, work, needed_bytes, run.time_ms, run.was_busy, _float_name(plan))
    limit = replace(limit, is_part=plan.part is not None)
    threads = plan.target.threads
    if threads and threads < plan.hardware.cpu.usable_cores:
        limit = replace(limit, threads=threads)
    for _ in range(_MAX_RETRIES):
        if limit.share > 1:  # Something must have disturbed the probes.
            beaten = [FP32, *precisions] if limit.bound == "compute" else [MEMORY]
            peaks = find_peaks(plan, precisions, job, improve=beaten)
            limit = replace(limit, peaks=peaks)

    steps = []
    for kernel in kernels:
        kernel_work = counted.by_kernel.get(_key_of(kernel), Work())
        step = judge_step(kernel.label, kernel.time_ms, kernel_work, peaks, needed_bytes)
        kernel.bound = step.bound
        kernel.macs = kernel_work.total_macs
        kernel.moved_bytes = kernel_work.moved_bytes
        steps.append(step)
    if scopes.method == "pieces":
        steps = []
        for name, scope_ms in scopes.times_ms.items():
            scope_work = counted.by_scope.get(name, Work())
            steps.append(judge_step(name, scope_ms, scope_work, peaks, needed_bytes))
    steps.sort(key=lambda step: step.time_ms, reverse=True)
    return replace(limit, steps=tuple(steps))
