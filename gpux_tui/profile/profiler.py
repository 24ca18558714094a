"""Time and provider for each node, from ONNX Runtime's profiler."""

import bisect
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
from gpux_tui.engine.workload import Workload
from gpux_tui.inputs.sources import Inputs
from gpux_tui.model.analysis.scopes import scope_path
from gpux_tui.model.graph import Graph, Node
from gpux_tui.model.guard import ModelGuard
from gpux_tui.model.reading import read_model
from gpux_tui.profile.attribution import Kernel, attribute
from gpux_tui.project.project import Project
from gpux_tui.project.protection import protect
from gpux_tui.providers.targets import Target
from gpux_tui.session.explanations import explained
from gpux_tui.session.plans import Plan, make_plan
from gpux_tui.session.runner import settled_target
from gpux_tui.workers.session import Placed

_SECONDS = 1.0
_MOST_RUNS = 30
_MOST_EVENTS = 100_000  # each costs about 2 kB of memory in the profiler
_MOST_TRACE_BYTES = 200 * 2**20
_SUFFIX = "_kernel_time"
_OPTIMIZED = "optimized.onnx"


@dataclass(frozen=True)
class Profile:
    target: str
    provider: str
    host: str | None
    dims: dict[str, int]
    runs: int
    run_ms: float
    kernels: list[Kernel]  # the slowest first
    placed: list[Placed]
    optimized_ops: dict[str, int]
    last_run: list[dict[str, Any]]  # its events, for a trace viewer
    notes: list[str]

    @property
    def total_ms(self) -> float:
        return sum(kernel.time_ms for kernel in self.kernels)

    @property
    def placement(self) -> dict[str, int]:
        return dict(Counter(each.provider for each in self.placed or self.kernels))

    @property
    def is_one_partition(self) -> bool:
        """Whether nearly all of the time is one kernel's, which stands for many nodes."""
        return any(each.partition and each.time_ms > 0.9 * self.total_ms for each in self.kernels)

    @property
    def cpu_nodes(self) -> list[Placed]:
        return [node for node in self.placed if node.provider == CPU != self.provider]

    @cached_property
    def by_node(self) -> dict[Node, Kernel]:
        return {node: kernel for kernel in self.kernels for node in kernel.members}

    @cached_property
    def node_ms(self) -> dict[Node, float]:
        return {kernel.owner: kernel.time_ms for kernel in self.kernels if kernel.owner}

    def time_by(self, grouping: str, depth: int = 2) -> dict[str, float]:
        times: dict[str, float] = defaultdict(float)
        for kernel in self.kernels:
            scope = "/".join(scope_path(kernel.owner)[:depth]) if kernel.owner else "(runtime)"
            name = {"operator": kernel.op, "provider": kernel.provider}.get(grouping, scope)
            times[name or "(top)"] += kernel.time_ms
        return dict(sorted(times.items(), key=lambda item: -item[1]))

    def trace(self) -> bytes:
        """In the Trace Event Format, which Perfetto opens."""
        return to_json({"traceEvents": self.last_run}, indent=False)

    def to_json(self) -> dict[str, Any]:
        return {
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
            "cpu_nodes": [{"name": node.name, "op": node.op} for node in self.cpu_nodes],
            "nodes": [
                {**vars(kernel), "members": [node.label for node in kernel.members]}
                for kernel in self.kernels
            ],
        }


def _read_kernels(
    events: list[dict[str, Any]],
) -> tuple[list[Kernel], list[float], list[dict[str, Any]]]:
    """Kernels with their median own time, each run's time, and the last run's events."""
    runs = sorted((e for e in events if e.get("name") == "model_run"), key=lambda e: e["ts"])
    if not runs:
        raise GpuxError("One run has more kernel calls than the profiler can record.", "Use bench.")
    runs = runs[len(runs) // 3 :]  # the first ones are warm-up
    starts = [run["ts"] for run in runs]
    calls = [
        e
        for e in events
        if e.get("cat") == "Node" and e["name"].endswith(_SUFFIX) and e["ts"] >= starts[0]
    ]
    calls.sort(key=lambda e: (e["ts"], -e["dur"]))
    times: dict[tuple[str, str, str], np.ndarray] = defaultdict(lambda: np.zeros(len(runs)))
    enclosing: list[tuple[int, np.ndarray]] = []  # the control flow nodes that are running
    for call in calls:
        run = bisect.bisect_right(starts, call["ts"]) - 1
        op = call["args"]["op_name"]
        own = times[call["name"].removesuffix(_SUFFIX), op, call["args"]["provider"]]
        own[run] += call["dur"]
        while enclosing and enclosing[-1][0] <= call["ts"]:
            enclosing.pop()
        if enclosing:
            enclosing[-1][1][run] -= call["dur"]
        if op in ("If", "Loop", "Scan"):
            enclosing.append((call["ts"] + call["dur"], own))
    kernels = [Kernel(*key, max(float(np.median(own)), 0) / 1000) for key, own in times.items()]
    last = [runs[-1], *(call for call in calls if call["ts"] >= starts[-1])]
    return kernels, [run["dur"] / 1000 for run in runs], last


def _record(
    plan: Plan, inputs: Inputs, timeout: float, folder: Path, job: Job
) -> tuple[Path, list[Placed]]:
    saved = None if plan.provider.compiles else str(folder / _OPTIMIZED)
    plan = plan.with_spec(profile_prefix=str(folder / "profile"), save_optimized=saved)
    with plan.load(job) as session:
        session.stores_inputs = True
        job.say(f"Profiling on {plan.target}")
        session.run(inputs.feeds, plan.first_run_timeout(timeout), job)
        session.stage(Workload(inputs.feeds, on_device=plan.target.io == "device"), job)
        most = int(np.clip(_MOST_EVENTS // max(plan.model.node_count, 1), 2, _MOST_RUNS))
        session.time(job, timeout, _SECONDS, 2, most)
        return session.end_profiling(job), session.placement(job) or []


def _notes(plan: Plan) -> list[str]:
    provider = plan.provider
    if not provider.runs_onnx:
        is_launch = plan.spec.options.get("device", "cpu") != "cpu"
        launch = " On a device, a step's time covers only its launch." * is_launch
        return [f"These are {provider.title}'s own steps, not the ONNX model's nodes.{launch}"]
    if provider.compiles:
        return [f"{provider.title} compiles partitions, so times are per partition, not per node."]
    if provider.device_memory != "cpu":
        return [
            f"On {provider.title}, a node's time covers only its launch, not the device's work."
        ]
    return []


def profile(
    project: Project, named: Target | None, inputs: Inputs, job: Job, graph: Graph | None = None
) -> Profile:
    """Kernels are laid over `graph`, by default the project's own."""
    guard = ModelGuard(project.model)
    with (
        guard.unchanged(),
        explained(project.model, inputs),
        tempfile.TemporaryDirectory(prefix="gpux-") as scratch,
    ):
        target = named or settled_target(project, inputs, job)
        plan = make_plan(project, target, job, inputs.dims, guard)
        trace, placed = _record(plan, inputs, project.config.runtime.timeout, Path(scratch), job)
        too_long = trace.stat().st_size > _MOST_TRACE_BYTES
        events = [] if too_long else orjson.loads(trace.read_bytes().decode(errors="replace"))
        optimized = None if plan.provider.compiles else read_model(Path(scratch, _OPTIMIZED))
    kernels, run_times, last_run = _read_kernels(events)
    if plan.provider.runs_onnx:
        attribute(
            kernels,
            graph or project.model.declared_graph,
            optimized.declared_graph if optimized else None,
            placed,
            plan.spec.provider if plan.provider.compiles else None,
        )
    return Profile(
        target=str(plan.target),
        provider=plan.spec.provider,
        host=plan.environment.host.name,
        dims=inputs.dims,
        runs=len(run_times),
        run_ms=float(np.median(run_times)),
        kernels=sorted(kernels, key=lambda kernel: -kernel.time_ms),
        placed=placed,
        optimized_ops=optimized.ops if optimized else dict(Counter(k.op for k in kernels)),
        last_run=last_run,
        notes=_notes(plan),
    )


def save_optimized(project: Project, target: Target, path: Path, job: Job) -> None:
    """Write the graph as ONNX Runtime optimizes it for a target."""
    protect(path, project, targets=[target], is_model=True)
    plan = make_plan(project, target, job)
    plan.require_onnx("Saving the optimized graph")
    if plan.provider.compiles:
        raise GpuxError(
            f"{plan.provider.title} compiles the graph, which cannot be saved.", "Use cpu."
        )
    with staging(path) as folder:
        plan.with_spec(save_optimized=str(folder / path.name)).load(job).close()
        for file in sorted(folder.iterdir(), reverse=True):  # the data before the graph
            file.replace(path.with_name(file.name))
