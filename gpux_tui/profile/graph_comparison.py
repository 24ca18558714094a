"""The differences between two graphs, scope by scope, with the times of two profiles."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gpux_tui.base.advice import Advice, CommandLineHint
from gpux_tui.base.errors import Cancelled, GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.diff.comparing import compare_graphs
from gpux_tui.model.diff.differences import KINDS, GraphDiff, NodeDifference
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import Dims, canonical_dims, dynamic_axes
from gpux_tui.model.types import Shape
from gpux_tui.profile.alignment import Times
from gpux_tui.profile.graph_sources import GraphSource
from gpux_tui.profile.parts import profile_parts, window_inputs
from gpux_tui.profile.profiler import Profile, profile
from gpux_tui.profile.report import describe_scope_timing
from gpux_tui.profile.scope_times import RUNTIME
from gpux_tui.profile.scoping import TOP, Scoping
from gpux_tui.providers.machine import choose_environment
from gpux_tui.session.working_inputs import working_inputs

LETTERS = ("A", "B")
# Unless times are asked for, they must not hold up the comparison of the graphs.
_MAX_TIMED_NODES = 10_000
_TIMING_SECONDS = 60


@dataclass(eq=False)
class ScopeDiff:
    """One of the scopes into which both graphs are divided, so that their figures add up."""

    name: str
    nodes: list[int] = field(default_factory=lambda: [0, 0])
    times: Times = field(default_factory=lambda: [None, None])
    differences: list[NodeDifference] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(difference.kind for difference in self.differences)
        return {kind: found[kind] for kind in KINDS}

    def to_json(self) -> dict[str, Any]:
        precisions = sum(difference.changes_precision for difference in self.differences)
        counts = {**self.counts, "precision": precisions}
        return {"name": self.name, "nodes": self.nodes, **counts, "time_ms": self.times}


def _scope_names(model: Model) -> dict[Node, str]:
    names = Scoping(model.graph).assign(model.graph)
    for (_, name), function in model.functions.items():
        names |= dict.fromkeys(function.walk(), f"{name}()")
    return names


@dataclass(frozen=True, eq=False)
class GraphComparison:
    sources: tuple[GraphSource, GraphSource]
    diff: GraphDiff
    scope_of: dict[Node, str]  # This has the nodes of both graphs.
    profiles: tuple[Profile | None, Profile | None] = (None, None)
    timing_notes: tuple[str, ...] = ()
    runtimes: tuple[str, ...] = ()  # These name the providers and versions that were timed.

    @property
    def models(self) -> tuple[Model, Model]:
        return self.diff.a, self.diff.b

    @property
    def part(self) -> str | None:
        return self.sources[0].part or self.sources[1].part

    @property
    def has_times(self) -> bool:
        return any(self.profiles)

    @property
    def notes(self) -> list[str]:
        return [*self.diff.notes, *self.timing_notes]

    @property
    def labels(self) -> list[str]:
        """Name A and B, such as "model.onnx on cpu, optimized"."""
        labels = []
        for source in self.sources:
            label = f"{source.name} on {source.target}"
            if source.part:
                label += f", {source.part}"
            labels.append(f"{label}, optimized" if source.optimized else label)
        return labels

    @property
    def short_labels(self) -> list[str]:
        """Name A and B by their targets, or by their files if those differ."""
        a, b = self.sources
        if a.model is not b.model:
            names = [a.model.path.name, b.model.path.name]
            return [a.name, b.name] if names[0] == names[1] else names
        return [
            label.removeprefix(f"{source.name} on ")
            for label, source in zip(self.labels, self.sources, strict=True)
        ]

    def _scope_times(self, measured: Profile) -> dict[str, float]:
        if measured.scopes.method != "kernels":
            return measured.scopes.times_ms
        times: dict[str, float] = defaultdict(float)
        for kernel in measured.kernels:
            name = self.scope_of.get(kernel.owner, RUNTIME) if kernel.owner else RUNTIME
            times[name] += kernel.time_ms
        return times

    @cached_property
    def scopes(self) -> list[ScopeDiff]:
        """List the scopes of both graphs, in the order of A's nodes."""
        scopes: dict[str, ScopeDiff] = {}

        def scope_named(name: str) -> ScopeDiff:
            if name not in scopes:
                scopes[name] = ScopeDiff(name)
            return scopes[name]

        for side, model in enumerate(self.models):
            for graph in (model.graph, *model.functions.values()):
                for node in graph.walk():
                    if node in self.scope_of:
                        scope_named(self.scope_of[node]).nodes[side] += 1
        for difference in self.diff.differences:
            nodes = difference.a or difference.b
            scope_named(self.scope_of[nodes[0]] if nodes else TOP).differences.append(difference)
        for side, measured in enumerate(self.profiles):
            if measured:
                for name, time_ms in self._scope_times(measured).items():
                    scope_named(name).times[side] = time_ms
        return list(scopes.values())

    @cached_property
    def total_times(self) -> Times:
        return [
            sum(self._scope_times(measured).values()) if measured else None
            for measured in self.profiles
        ]

    def times_of(self, difference: NodeDifference) -> Times:
        """Return the time of a difference's nodes in each graph, if they ran as kernels."""
        times: Times = []
        for measured, nodes in zip(self.profiles, (difference.a, difference.b), strict=True):
            node_ms = measured.node_ms if measured else {}
            found = [node_ms[node] for node in nodes if node in node_ms]
            times.append(sum(found) if found else None)
        return times

    def _side_json(self, side: int) -> dict[str, Any]:
        source = self.sources[side]
        measured = self.profiles[side]
        return {
            "name": source.name,
            "part": source.part,
            "target": source.target,
            "optimized": source.optimized,
            "node_count": self.models[side].node_count,
            "provider": measured.provider if measured else None,
            "dims": measured.dims if measured else None,
            "timed_by": measured.scopes.method if measured else None,
            "time_ms": self.total_times[side],
        }

    def to_json(self) -> dict[str, Any]:
        listed: dict[str, list[dict[str, Any]]] = {kind: [] for kind in KINDS}
        for difference in self.diff.differences:
            item = {**difference.to_json(), "time_ms": self.times_of(difference)}
            listed[difference.kind].append(item)
        return {
            "a": self._side_json(0),
            "b": self._side_json(1),
            "same": self.diff.is_same,
            "verdict": self.diff.verdict,
            "ops": self.diff.ops,
            "model": self.diff.model_details,
            **listed,
            "scopes": [scope.to_json() for scope in self.scopes],
            "notes": self.notes,
        }


def compare_sources(a: GraphSource, b: GraphSource, dims: Dims, job: Job) -> GraphComparison:
    """Compare two graphs. Nothing is run, unless a variant or an optimized graph needs that."""
    known = a.own_dims(dims) | b.own_dims(dims)
    canonical_dims(a.model.inputs, {name: dims[name] for name in dims.keys() - known.keys()})
    with tempfile.TemporaryDirectory(prefix="gpux-") as scratch:
        model_a = a.graph_model(dims, Path(scratch, "a.onnx"), job)
        model_b = b.graph_model(dims, Path(scratch, "b.onnx"), job)
        if model_b is model_a:  # Each side needs nodes of its own.
            model_b = Model(model_a.skeleton, model_a.source, model_a.dims)
        diff = compare_graphs(model_a, model_b, job)
    names = _scope_names(diff.a)
    if any(anchor not in names for anchor in diff.anchors.values()):
        names |= _scope_names(diff.b)
    scope_of = {node: names[anchor] for node, anchor in diff.anchors.items()}
    return GraphComparison((a, b), diff, scope_of)


def _sizes_like(model: Model, shapes: Iterable[tuple[str, Shape | None]]) -> Dims:
    """Return the sizes at which a model's inputs have the shapes of their namesakes."""
    by_name = dict(shapes)
    sizes = {}
    for port, axis, name in dynamic_axes(model.inputs):
        shape = by_name.get(port.name) or ()
        if len(shape) == len(port.type.shape or ()) and isinstance(size := shape[axis], int):
            sizes[name] = size
    return sizes


def _shapes(inputs: Inputs) -> list[tuple[str, Shape]]:
    return [(name, getattr(value, "shape", ())) for name, value in inputs.feeds.items()]


def _profile_side(
    source: GraphSource, model: Model, sizes: Dims, typed: str | None, job: Job
) -> tuple[Profile, Inputs]:
    """Return the profile of a source's graph, and the inputs of that graph."""
    project, target = source.open(job)
    if not source.part:
        inputs = working_inputs(project, sizes, job, typed)
        return profile(project, target, inputs, job, model.graph, finds_limit=False), inputs
    inputs = window_inputs(project, sizes, job, typed)
    graphs = {source.part: model.graph}
    measured = profile_parts(project, target, inputs, graphs, job, finds_limit=False)
    return measured.parts[source.part], measured.runs[source.part].inputs


def _profile_both(
    comparison: GraphComparison, dims: Dims, typed: str | None, job: Job
) -> GraphComparison:
    """Profile each side that runs, on inputs of the same shapes if both take them."""
    profiles: list[Profile | None] = []
    notes: list[str] = []
    warnings: list[str] = []
    runtimes = []
    used_shapes = []
    shapes = [(port.name, port.type.shape) for port in comparison.sources[1].model.inputs]
    for letter, source, model in zip(LETTERS, comparison.sources, comparison.models, strict=True):
        try:
            _, target = source.open(job)
            _, state = choose_environment(target, job)
            sizes = {} if typed or source.part else _sizes_like(source.model, shapes)
            sizes |= canonical_dims(source.model.inputs, source.own_dims(dims))
            noting_job = job.with_warnings(warnings.append)
            side_profile, inputs = _profile_side(source, model, sizes, typed, noting_job)
            shapes = [*_shapes(inputs)]
            profiles.append(side_profile)
            runtimes.append(f"{target.provider} {state.runtime} in {state.env}")
            used_shapes.append(Counter(shape for _, shape in shapes))
        except (GpuxError, OSError) as error:
            profiles.append(None)
            notes.append(Advice(f"{letter} has no times. ", str(error)))
    for warning in dict.fromkeys(warnings):  # The two sides often have the same.
        job.warn(warning)
    if len(used_shapes) > 1 and used_shapes[0] != used_shapes[1]:
        notes.append("A and B take inputs of different shapes, so their times are for other work.")
    for letter, measured in zip(LETTERS, profiles, strict=True):
        if measured:
            notes += measured.notes
            notes += [f"{letter}: {line}" for line in describe_scope_timing(measured.scopes)]
    return replace(
        comparison,
        profiles=(profiles[0], profiles[1]),
        timing_notes=tuple(dict.fromkeys(notes)),
        runtimes=tuple(runtimes),
    )


def with_times(
    comparison: GraphComparison,
    dims: Dims,
    job: Job,
    typed: str | None = None,
    insist: bool = False,
) -> GraphComparison:
    """Add the times of both sides, or a note on why there are none.

    Unless the user insists, a very large graph is not timed, and a slow one is given up.
    """
    if insist:
        return _profile_both(comparison, dims, typed, job)
    if max(model.node_count for model in comparison.models) > _MAX_TIMED_NODES:
        cause = f"A graph of more than {_MAX_TIMED_NODES:,} nodes is not timed by default."
    else:
        try:
            with job.part(_TIMING_SECONDS) as part:
                return _profile_both(comparison, dims, typed, part)
        except Cancelled:
            job.check()
        cause = f"The timing was given up after {_TIMING_SECONDS} s."
    note = Advice(cause, CommandLineHint(" Use --times to wait for it."))
    return replace(comparison, timing_notes=(note,))
