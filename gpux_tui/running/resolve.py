"""What a target means for a project, on whichever host it comes to run."""

from dataclasses import dataclass, replace
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import require_file
from gpux_tui.base.jobs import Job
from gpux_tui.engine.spec import ONNX_RUNTIME
from gpux_tui.model.reading import Model, read_model
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS, Provider
from gpux_tui.providers.targets import AUTO, NEEDS_INPUTS, PRECISION_STEPS, Target, parse_target
from gpux_tui.providers.translation import check_memory, check_target, lacks_cap, variant_of

_PORTABLE_KEYS = ("threads", "spin", "optimize", "model", "variant")


@dataclass(frozen=True)
class Resolved:
    target: Target
    artifact: list[Path]  # the file that the backend loads, and those that it refers to
    model: Model  # its graph; the project's own, for an artifact that is not ONNX

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.target.provider]


def typed_target(project: Project, text: str) -> Target:
    """A target from the command line, where a file may be named from the current folder."""
    target = parse_target(text)
    if target.provider != AUTO and target.memory != project.target.memory:
        check_memory(target)
    for key, name in (("model", target.model), ("data", target.data)):
        if name and (found := project.find_file(name)) != project.path(name):
            target = replace(target, **{key: found.as_posix()})  # type: ignore[arg-type]
    return target


def moved_to(provider: str, target: Target) -> Target:
    """Another provider, with those of a target's settings that suit it."""
    keys = [*_PORTABLE_KEYS, *["streams"] * (provider == "cpu")]
    keys += ["keep", "block", "data"] if target.has_step(*PRECISION_STEPS) else []
    return Target(provider, **{key: getattr(target, key) for key in keys})


def chosen_target(project: Project, text: str | None) -> Target:
    """The config's target, with whatever the command line names laid over it."""
    target = project.target
    if not text:
        return target
    named = typed_target(project, text)
    if named.provider != target.provider:
        target = moved_to(named.provider, target)
    if named.variant and named.variant != target.variant:  # these belong to the config's variant
        data = target.data if named.has_step(*NEEDS_INPUTS) else None
        target = replace(target, keep=None, block=None, data=data)
    options = {**target.options, **named.options}
    return replace(target, env=named.env or target.env, options=options, **named.settings)


def resolve(project: Project, target: Target, job: Job) -> Resolved:
    """Check a target and find its files, without probing, making or loading anything."""
    provider = PROVIDERS[target.provider]
    if lacks_cap(target):
        # A config's cap is for whichever provider has one, and must not cost the others their turn.
        job.warn(f"{provider.title} has no memory cap, so memory is ignored.")
        target = replace(target, memory=None)
    check_target(target)
    if provider.backend == ONNX_RUNTIME:
        model = read_model(project.path(target.model)) if target.model else project.model
        model.require_whole()
        return Resolved(target, model.files, model)
    if not target.model or variant_of(target):
        cause = f"{provider.title} runs neither an ONNX model nor a variant of one."
        raise GpuxError(cause, "Name a file of its own format with model=FILE.")
    require_file(path := project.path(target.model))
    return Resolved(target, [path], project.model)
