"""The graphs that can be compared: a file's, a variant's, or the one that a provider optimizes."""

from dataclasses import dataclass, replace
from pathlib import Path

from gpux_tui.base.jobs import Job
from gpux_tui.config.speech_checks import check_parts
from gpux_tui.model.parts import chosen_parts, one_graph
from gpux_tui.model.reading import Model, read_model
from gpux_tui.model.shapes.dimensions import Dims, own_dims
from gpux_tui.profile.profiler import save_optimized
from gpux_tui.project.location import locate, model_location
from gpux_tui.project.project import Project, open_location
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.targets import AUTO, Target, parse_target
from gpux_tui.providers.translation import variant_of
from gpux_tui.session.planning import make_plan, settled
from gpux_tui.session.resolve import resolve, typed_target

_REFERENCE = "cpu"
_AS_WRITTEN = "cpu:optimize=none"


@dataclass(frozen=True)
class GraphSource:
    """A model on a target. A bare file becomes a project only once it has to be run."""

    name: str  # This is the model or the project, as the user knows it.
    model: Model
    project: Project | None = None
    target: str = _REFERENCE
    optimized: bool = False
    part: str | None = None  # If the project has parts, `model` is this one.

    def open(self, job: Job) -> tuple[Project, Target]:
        project = self.project or open_location(model_location(self.model.path), job, tolerate=True)
        return project, settled(typed_target(project, self.target), job)

    def own_dims(self, dims: Dims) -> Dims:
        return own_dims(self.model.inputs, dims)

    def in_part(self, part: str) -> "GraphSource":
        """Return one part. A model of one graph stays as it is, to be compared with that part."""
        if not self.model.parts:
            return self
        return replace(self, model=self.model.parts[part], part=part)

    def graph_model(self, dims: Dims, scratch: Path, job: Job) -> Model:
        """Return the model that the target loads. An optimized one is written to `scratch`."""
        parsed = parse_target(self.target)
        check_parts(self.project.model if self.project else self.model, parsed)
        if self.part:
            parsed = parsed.for_part(self.part)
        is_plain = not (parsed.model or parsed.variant or parsed.precision or self.optimized)
        if is_plain and (parsed.provider == AUTO or PROVIDERS[parsed.provider].runs_onnx):
            return self.model
        project, target = self.open(job)
        if self.optimized:
            save_optimized(project, target, scratch, job, self.part)
            return read_model(scratch)
        resolved = resolve(project, target, job)
        resolved.require_onnx("Comparing graphs")
        if self.part:
            resolved = resolved.parts[self.part]
        if not variant_of(resolved.target):
            return resolved.model
        plan = make_plan(project, target, job, own_dims(project.model.inputs, dims))
        return plan.parts[self.part].model if self.part else plan.model


def find_source(name: str, job: Job) -> GraphSource:
    """Read a model's file, or open a project."""
    location = locate(name)
    if location.bare_model:
        return GraphSource(name, read_model(location.bare_model))
    project = open_location(location, job, tolerate=True)
    return GraphSource(name, project.model, project)


def on_targets(
    a: GraphSource, b: GraphSource | None, targets: list[str], optimized: bool
) -> tuple[GraphSource, GraphSource]:
    """Give two models, or one model twice, their targets. At most two targets count.

    Two models share a single target. One model is compared with itself on CPU.
    """
    for text in targets:
        parse_target(text)  # This raises for a mistyped target.
    if b is None and not targets:
        return replace(a, target=_AS_WRITTEN), replace(a, optimized=True)
    target_b = targets[-1] if targets else _REFERENCE
    target_a = targets[0] if len(targets) > 1 else target_b
    if b is None and len(targets) == 1:
        target_a = _REFERENCE
    on_a = replace(a, target=target_a, optimized=optimized)
    return on_a, replace(b or a, target=target_b, optimized=optimized)


def graph_pairs(
    a: GraphSource, b: GraphSource, part: str | None, needs_one: bool = False
) -> list[tuple[GraphSource, GraphSource]]:
    """Return the graphs to compare: the two models, or each of their parts, or the named one."""
    whole = a.model if a.model.parts else b.model
    if needs_one or not (a.model.parts and b.model.parts):
        one_graph(whole, part)  # This raises unless it is clear which graph is meant.
    return [(a.in_part(name), b.in_part(name)) for name in chosen_parts(whole, part)] or [(a, b)]
