"""Time and provider for each node, from ONNX Runtime's profiler."""

import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.engine.spec import CPU
from gpux_tui.engine.workload import RepeatedRuns
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.analysis.scopes import scope_path
from gpux_tui.model.graph import Graph, Node
from gpux_tui.model.guard import ModelGuard
from gpux_tui.model.reading import read_model
from gpux_tui.predict.sized_inputs import inputs_at_size
from gpux_tui.profile.attribution import Kernel, attribute
from gpux_tui.profile.calls import name_unnamed_nodes
from gpux_tui.profile.events import ProfilerEvent, read_timings
from gpux_tui.profile.limit.describing import tuning_advice
from gpux_tui.profile.limit.finding import (
    count_compiled,
    count_kernels,
    find_limit,
    time_unprofiled,
)
from gpux_tui.profile.limit.roofline import Limit
from gpux_tui.profile.scope_times import RUNTIME, ScopeTimes, times_from_kernels, times_from_pieces
from gpux_tui.profile.scoping import TOP, Scoping
from gpux_tui.project.project import Project
from gpux_tui.project.protection import protect
from gpux_tui.providers.targets import Target
from gpux_tui.session.explanations import explained
from gpux_tui.session.part_runs import PartRun
from gpux_tui.session.planning import make_plan
from gpux_tui.session.plans import Plan
from gpux_tui.session.runner import settled_target
from gpux_tui.workers.session import PlacedNode, Session

_PROFILED_SECONDS = 1.0
_MIN_RUNS = 2
_MAX_RUNS = 30
_MAX_EVENTS = 100_000  # Each costs about 2 kB of memory in the profiler.
_MAX_TRACE_BYTES = 200 * 2**20
_OPTIMIZED_FILE = "optimized.onnx"
_JSON_SCOPE_DEPTH = 2  # The key by_scope has this depth, whatever the model.


def _group_name(kernel: Kernel, grouping: str) -> str:
    if grouping == "operator":
        return kernel.op
    if grouping == "provider":
        return kernel.provider
    if kernel.owner is None:
        return RUNTIME
    return "/".join(scope_path(kernel.owner)[:_JSON_SCOPE_DEPTH]) or TOP


def kernel_json(kernel: Kernel) -> dict[str, Any]:
    return vars(kernel) | {"members": [node.label for node in kernel.members]}


@dataclass(frozen=True)
class Profile:
    target: str
    provider: str
    host: str | None
    dims: dict[str, int]
    runs: int
    run_ms: float
    kernels: list[Kernel]  # The slowest comes first.
    placed: list[PlacedNode]
    optimized_ops: dict[str, int]
    last_run: list[ProfilerEvent]  # These events are for a trace viewer.
    notes: list[str]
    scopes: ScopeTimes
    limit: Limit | None  # If it was asked for and is None, a note says why.
    part: PartRun | None = None  # This is set if the graph is one part of a model.

    @property
    def total_ms(self) -> float:
        return sum(kernel.time_ms for kernel in self.kernels)

    @property
    def placement(self) -> dict[str, int]:
        """Count each provider's nodes, or its kernels if the placement is unknown."""
        nodes = self.placed or self.kernels
        return dict(Counter(node.provider for node in nodes))

    @property
    def cpu_nodes(self) -> list[PlacedNode]:
        """Return the nodes that another provider left to the CPU."""
        if self.provider == CPU:
            return []
        return [node for node in self.placed if node.provider == CPU]

    @cached_property
    def by_node(self) -> dict[Node, Kernel]:
        return {node: kernel for kernel in self.kernels for node in kernel.members}

    @cached_property
    def node_ms(self) -> dict[Node, float]:
        return {kernel.owner: kernel.time_ms for kernel in self.kernels if kernel.owner}

    def time_by(self, grouping: str) -> dict[str, float]:
        """Return the milliseconds of each operator, provider or scope, the slowest first."""
        times: dict[str, float] = defaultdict(float)
        if grouping == "scope" and self.scopes.method == "pieces":
            times.update(self.scopes.times_ms)
        else:
            for kernel in self.kernels:
                times[_group_name(kernel, grouping)] += kernel.time_ms
        return dict(sorted(times.items(), key=lambda item: item[1], reverse=True))

    def trace(self) -> bytes:
        """Return the last run in the Trace Event Format, which Perfetto opens."""
        return to_json({"traceEvents": self.last_run}, indent=False)

    def _limit_json(self) -> dict[str, Any] | None:
        if self.limit is None:
            return None
        return {**self.limit.to_json(), "advice": tuning_advice(self.limit)}

    def to_json(self) -> dict[str, Any]:
        return {
            **(self.part.to_json() if self.part else {}),
            "target": self.target,
            "provider": self.provider,
            "host": self.host,
            "dims": self.dims,
            "runs": self.runs,
            "run_ms": self.run_ms,
            "total_ms": self.total_ms,
            "placement": self.placement,
            "optimized_ops": self.optimized_ops,
            "notes": self.notes,
            "by_op": self.time_by("operator"),
            "by_provider": self.time_by("provider"),
            "by_scope": self.time_by("scope"),
            **self.scopes.to_json(),
            "limit": self._limit_json(),
            "cpu_nodes": [{"name": node.name, "op": node.op} for node in self.cpu_nodes],
            "nodes": [kernel_json(kernel) for kernel in self.kernels],
        }


def _record(plan: Plan, session: Session, inputs: Inputs, timeout: float, job: Job) -> Path:
    """Run the model under the profiler, and return its trace file."""
    session.stores_inputs = True
    job.say(f"Profiling on {plan.target}")
    session.run(inputs.feeds, plan.first_run_timeout(timeout), job)
    session.stage(RepeatedRuns(inputs.feeds, on_device=plan.target.io == "device"), job)
    runs_that_fit = _MAX_EVENTS // max(plan.model.node_count, 1)
    max_runs = int(np.clip(runs_that_fit, _MIN_RUNS, _MAX_RUNS))
    session.time(job, timeout, _PROFILED_SECONDS, _MIN_RUNS, max_runs)
    return session.end_profiling(job)


def read_events(trace_file: Path) -> list[ProfilerEvent]:
    """Return the events in a trace, or none if it is too large to read."""
    if trace_file.stat().st_size > _MAX_TRACE_BYTES:
        return []
    events: list[ProfilerEvent] = orjson.loads(trace_file.read_bytes().decode(errors="replace"))
    return events


def _notes(plan: Plan) -> list[str]:
    """Return what a reader must know of the times on this provider."""
    provider = plan.provider
    if not provider.runs_onnx:
        note = f"These are {provider.title}'s own steps, not the ONNX model's nodes."
        if plan.spec.options.get("device", "cpu") != "cpu":
            note += " On a device, a step's time covers only its launch."
        return [note, "The machine's limit is measured only for providers of ONNX Runtime."]
    if provider.compiles:
        return [f"{provider.title} compiles partitions, whose nodes have no times of their own."]
    if provider.device_memory != "cpu":
        return [
            f"On {provider.title}, a node's time covers only its launch, not the device's work."
        ]
    return []


def profile(
    project: Project,
    target: Target | None,
    inputs: Inputs,
    job: Job,
    graph: Graph | None = None,
    refresh_peaks: bool = False,
    finds_limit: bool = True,
) -> Profile:
    """Profile a model of one graph on a target, by default the project's own.

    Kernels are attributed to the nodes of `graph`, by default the graph of the project's model.
    """
    guard = ModelGuard(project.model)
    with (
        guard.unchanged(),
        explained(project.model, inputs),
        tempfile.TemporaryDirectory(prefix="gpux-") as scratch,
    ):
        target = target or settled_target(project, inputs, job)
        inputs = inputs_at_size(project, inputs, target.size, job)
        plan = make_plan(project, target, job, inputs.dims, guard)
        graph = graph or project.model.declared_graph
        timeout = project.config.runtime.timeout
        return profile_graph(
            plan, graph, inputs, timeout, Path(scratch), job, refresh_peaks, finds_limit
        )


def profile_graph(
    plan: Plan,
    graph: Graph,
    inputs: Inputs,
    timeout: float,
    folder: Path,
    job: Job,
    refresh_peaks: bool,
    finds_limit: bool,
) -> Profile:
    compiles = plan.provider.compiles
    optimized_path = None if compiles else str(folder / _OPTIMIZED_FILE)
    profiled = plan.with_spec(profile_prefix=str(folder / "profile"), save_optimized=optimized_path)
    # A target with a file of its own may have other scopes than the project's model.
    scoping = Scoping(plan.model.declared_graph if plan.target.model else graph)
    with profiled.load(job) as session:
        timings = read_timings(read_events(_record(plan, session, inputs, timeout, job)))
        placed = session.placement(job) or []
        optimized = read_model(optimized_path) if optimized_path else None
        optimized_graph = optimized.declared_graph if optimized else None
        if optimized_graph:
            name_unnamed_nodes(optimized_graph, timings.last_calls)
        if plan.provider.runs_onnx:
            compiler = plan.spec.provider if compiles else None
            attribute(timings.kernels, graph, optimized_graph, placed, compiler)
        if finds_limit and plan.provider.runs_onnx:
            run = time_unprofiled(plan, session, timeout, job)
        if compiles and plan.provider.runs_onnx:
            scopes = times_from_pieces(plan, session, scoping, inputs.feeds, timeout, folder, job)
        else:
            scopes = times_from_kernels(timings.kernels, scoping, graph, optimized_graph)

    limit = None
    notes = _notes(plan)
    if finds_limit and plan.provider.runs_onnx:
        if optimized_graph:
            counted = count_kernels(optimized_graph, timings.kernels, timings.last_calls)
        else:
            counted = count_compiled(
                plan, inputs.feeds, timings.kernels, timings.last_calls, scoping
            )
        try:
            limit = find_limit(plan, counted, run, timings.kernels, scopes, job, refresh_peaks)
        except GpuxError as error:
            notes.append(f"The machine's limit is unknown. {error.cause}")

    kernel_ops = dict(Counter(kernel.op for kernel in timings.kernels))
    return Profile(
        target=str(plan.target),
        provider=plan.spec.provider,
        host=plan.environment.host.name,
        dims=inputs.dims,
        runs=len(timings.run_times_ms),
        run_ms=float(np.median(timings.run_times_ms)),
        kernels=sorted(timings.kernels, key=lambda kernel: kernel.time_ms, reverse=True),
        placed=placed,
        optimized_ops=optimized.ops if optimized else kernel_ops,
        last_run=timings.last_run,
        notes=notes,
        limit=limit,
        scopes=scopes,
    )


def save_optimized(
    project: Project, target: Target, path: Path, job: Job, part: str | None = None
) -> None:
    """Write the graph of the model, or of a part, as ONNX Runtime optimizes it for a target."""
    protect(path, project, targets=[target], is_model=True)
    plan = make_plan(project, target, job)
    if part:
        plan = plan.parts[part]
    plan.require_onnx("Saving the optimized graph")
    if plan.provider.compiles:
        raise GpuxError(
            f"{plan.provider.title} compiles the graph, which cannot be saved.", "Use cpu."
        )
    with staging(path) as folder:
        saving_plan = plan.with_spec(save_optimized=str(folder / path.name))
        saving_plan.load(job).close()  # A session saves the graph as it loads.
        for file in sorted(folder.iterdir(), reverse=True):  # The weights go before the graph.
            file.replace(path.with_name(file.name))
