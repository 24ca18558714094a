"""The graphs that can be compared: a file's, a variant's, or the one that a provider optimizes."""

from dataclasses import dataclass, replace
from pathlib import Path

from gpux_tui.base.jobs import Job
from gpux_tui.model.reading import Model, read_model
from gpux_tui.model.shapes.dimensions import Dims, dynamic_axes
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

    def open(self, job: Job) -> tuple[Project, Target]:
        project = self.project or open_location(model_location(self.model.path), job, tolerate=True)
        return project, settled(typed_target(project, self.target), job)

    def own_dims(self, dims: Dims) -> Dims:
        """Return those of the sizes that name one of this model's dimensions or inputs."""
        names = {name for _, _, name in dynamic_axes(self.model.inputs)}
        names.update(port.name for port in self.model.inputs)
        return {
            name: size
            for name, size in dims.items()
            if name in names or name.rpartition(".")[0] in names
        }

    def graph_model(self, dims: Dims, scratch: Path, job: Job) -> Model:
        """Return the model that the target loads. An optimized one is written to `scratch`."""
        parsed = parse_target(self.target)
        is_plain = not (parsed.model or parsed.variant or parsed.precision or self.optimized)
        if is_plain and (parsed.provider == AUTO or PROVIDERS[parsed.provider].runs_onnx):
            return self.model
        project, target = self.open(job)
        if self.optimized:
            save_optimized(project, target, scratch, job)
            return read_model(scratch)
        resolved = resolve(project, target, job)
        resolved.require_onnx("Comparing graphs")
        if variant_of(target):
            return make_plan(project, target, job, self.own_dims(dims)).model
        return resolved.model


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
