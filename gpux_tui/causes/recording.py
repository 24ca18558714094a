"""Profiling two targets in turns, so that their kernels' times can be subtracted.

Each target also runs without the profiler in the same turns. That shows what the profiler adds to
a kernel, and how much the machine has drifted since the race.
"""

import contextlib
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.reading import read_model
from gpux_tui.model.shapes.dimensions import NEW_TOKENS
from gpux_tui.profile.attribution import Kernel, attribute
from gpux_tui.profile.calls import name_unnamed_nodes
from gpux_tui.profile.events import ProfilerEvent, read_timings
from gpux_tui.profile.profiler import read_events
from gpux_tui.session.plans import Plan
from gpux_tui.workers.session import Session

_TURN_SECONDS = 0.025
_SLOW_RUN_SECONDS = 0.1  # A run that takes longer needs no lead-in.
_SECONDS_FOR_EACH_SESSION = 0.9
_MIN_TURNS = 2
_MAX_TURNS = 12
_MAX_RUNS_IN_TURN = 40
_MAX_OVERHEAD_MS = 0.02
_USUAL_EVENTS = 40_000
_MAX_EVENTS = 250_000  # The profiler's file then has about 170 MB.


@dataclass(frozen=True)
class Recording:
    """One target's kernels, without the profiler's overhead."""

    plan: Plan
    kernels: list[Kernel]
    run_ms: float  # A run without the profiler took this long in the same turns.


@dataclass
class _Sampler:
    """A loaded session, which is suspended between its turns."""

    session: Session
    timeout: float
    runs_made: int = 1
    samples_ns: list[int] = field(default_factory=list)

    def take_turn(self, runs: int, lead_in: bool, job: Job) -> None:
        self.session.pause(False)
        timings = self.session.time(job, self.timeout, 0, runs, runs, lead_in)
        self.session.pause(True)
        self.samples_ns += timings.samples_ns
        self.runs_made += runs + 1 if lead_in else runs


@dataclass(frozen=True)
class _Side:
    plan: Plan
    profiled: _Sampler
    plain: _Sampler


def _load(plan: Plan, inputs: Inputs, timeout: float, job: Job) -> _Sampler:
    session = plan.load(job)
    try:
        session.stores_inputs = True
        first_run = inputs.first_run(session, plan.first_run_timeout(timeout), job)
        session.stage(inputs.workload(plan), job)
        session.pause(True)
    except BaseException:
        session.close()
        raise
    return _Sampler(session, timeout + first_run.extra_timeout)


def _load_side(
    plan: Plan, inputs: Inputs, timeout: float, folder: Path, stack: contextlib.ExitStack, job: Job
) -> _Side:
    folder.mkdir()
    optimized = None if plan.provider.compiles else str(folder / "optimized.onnx")
    profiling = plan.with_spec(profile_prefix=str(folder / "profile"), save_optimized=optimized)
    profiled = _load(profiling, inputs, timeout, job)
    stack.enter_context(profiled.session)
    if plan.provider.compiles:  # Its few kernels cost the profiler next to nothing.
        return _Side(plan, profiled, profiled)
    plain = _load(plan, inputs, timeout, job)
    stack.enter_context(plain.session)
    return _Side(plan, profiled, plain)


def _take_turns(sides: Sequence[_Side], run_seconds: float, events_in_run: int, job: Job) -> None:
    lead_in = run_seconds < _SLOW_RUN_SECONDS
    affordable_runs = _USUAL_EVENTS // events_in_run
    runs = 1
    if lead_in:
        runs = int(min(_TURN_SECONDS / run_seconds, affordable_runs / _MAX_TURNS))
        runs = int(np.clip(runs, 2, _MAX_RUNS_IN_TURN))
    runs_with_lead_in = runs + 1 if lead_in else runs
    turns = min(_SECONDS_FOR_EACH_SESSION / run_seconds, affordable_runs) / runs_with_lead_in
    samplers = [side.profiled for side in sides]
    samplers += [side.plain for side in sides if side.plain is not side.profiled]
    for _ in range(int(np.clip(turns, _MIN_TURNS, _MAX_TURNS))):
        for sampler in samplers:
            sampler.take_turn(runs, lead_in, job)
        samplers.reverse()


def merge_runs(events: list[ProfilerEvent], count: int) -> list[ProfilerEvent]:
    """Return the events with `count` runs, each made of as many calls of the model as it took.

    A generation calls the model once for each token.
    """
    calls = [event for event in events if event.get("name") == "model_run"]
    calls.sort(key=lambda call: call["ts"])
    size = max(len(calls) // count, 1)
    runs = []
    for end in range(len(calls), size - 1, -size):
        first = calls[end - size]
        last = calls[end - 1]
        runs.append({**first, "dur": last["ts"] + last["dur"] - first["ts"]})
    return runs + [event for event in events if event.get("name") != "model_run"]


def _read_kernels(side: _Side, job: Job) -> list[tuple[Kernel, int]]:
    """Return the kernels with the nodes that they compute, and how often a run calls each."""
    plan = side.plan
    session = side.profiled.session
    session.pause(False)
    events = read_events(session.end_profiling(job))
    timings = read_timings(merge_runs(events, side.profiled.runs_made))
    saved = session.spec.save_optimized
    optimized = read_model(saved).declared_graph if saved else None
    if optimized:
        name_unnamed_nodes(optimized, timings.last_calls)
    attribute(
        timings.kernels,
        plan.model.declared_graph,
        optimized,
        session.placement(job) or [],
        compiler=plan.spec.provider if plan.provider.compiles else None,
    )
    session.pause(True)
    calls = Counter(event["name"].removesuffix("_kernel_time") for event in timings.last_run)
    return [(kernel, max(calls[kernel.name], 1)) for kernel in timings.kernels]


def overhead_per_call(kernels: Sequence[tuple[Kernel, int]], plain_ms: float) -> float:
    """Return what the profiler adds to each call, from the kernels and plain runs of both sides.

    One figure serves both, so it cannot make their difference come out right. The bounds keep
    the noise of a few long kernels from passing for overhead.
    """
    if not kernels:
        return 0
    excess_ms = sum(kernel.time_ms for kernel, _ in kernels) - plain_ms
    usual_call_ms = statistics.median(kernel.time_ms / calls for kernel, calls in kernels)
    max_ms = min(usual_call_ms, _MAX_OVERHEAD_MS)
    return float(np.clip(excess_ms / sum(calls for _, calls in kernels), 0, max_ms))


def record(
    plans: Sequence[Plan], inputs: Inputs, run_ms: float, timeout: float, folder: Path, job: Job
) -> list[Recording]:
    """Profile the plans in turns. `run_ms` is about what the slowest takes."""
    model_calls = inputs.dims.get(NEW_TOKENS, 1)
    events_in_run = model_calls * max(1, *(plan.model.node_count for plan in plans))
    if (_MIN_TURNS + 1) * events_in_run > _MAX_EVENTS:
        raise GpuxError("One run has more kernel calls than the profiler can record.")
    with contextlib.ExitStack() as stack:
        sides = []
        for index, plan in enumerate(plans):
            sides.append(_load_side(plan, inputs, timeout, folder / str(index), stack, job))
        job.say(f"Profiling {' and '.join(str(plan.target) for plan in plans)}")
        _take_turns(sides, run_ms / 1000, events_in_run, job)
        counted = [_read_kernels(side, job) for side in sides]

    plain_ms = [statistics.median(side.plain.samples_ns) / 1e6 for side in sides]
    overhead_ms = overhead_per_call([pair for pairs in counted for pair in pairs], sum(plain_ms))
    recordings = []
    for plan, pairs, side_ms in zip(plans, counted, plain_ms, strict=True):
        kernels = []
        for kernel, calls in pairs:
            kernels.append(replace(kernel, time_ms=max(kernel.time_ms - calls * overhead_ms, 0)))
        recordings.append(Recording(plan, kernels, side_ms))
    return recordings
