"""What a target means for a project, on whichever host it comes to run."""

from dataclasses import dataclass, replace
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import require_file
from gpux_tui.base.jobs import Job
from gpux_tui.model.executorch import may_hold_code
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

    def require_onnx(self, what: str) -> None:
        if not self.provider.runs_onnx:
            cause = f"{what} needs an ONNX graph, which {self.provider.title} does not run."
            raise GpuxError(cause, "Choose an ONNX Runtime provider, such as cpu.")


def typed_target(project: Project, text: str) -> Target:
    """A target from the command line, where a file may be named from the current folder."""
    target = replace(parse_target(text), trusted=True)
    if target.provider != AUTO and target.memory != project.target.memory:
        check_memory(target)
    for key, name in (("model", target.model), ("data", target.data)):
        if name and (found := project.find_file(name)) != project.path(name):
            target = replace(target, **{key: found.as_posix()})  # type: ignore[arg-type]
    return target


def named_target(project: Project, text: str | None) -> Target:
    """A target that is named takes nothing from the config's."""
    return typed_target(project, text) if text else project.target


def _suffix(provider: str) -> str:
    return PROVIDERS["cpu" if provider == AUTO else provider].suffix


def moved_to(provider: str, target: Target) -> Target:
    """Another provider, with those of a target's settings that suit it."""
    keys = [*_PORTABLE_KEYS, *["streams"] * (provider == "cpu")]
    keys += ["keep", "block", "data"] if target.has_step(*PRECISION_STEPS) else []
    if _suffix(provider) != _suffix(target.provider):
        keys = ["threads", "spin"]  # the others belong to a file that it cannot run
    return Target(provider, **{key: getattr(target, key) for key in keys})


def chosen_target(project: Project, text: str | None) -> Target:
    """The config's target, with the provider and any keys of `--provider` laid over it."""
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
    env = named.env or target.env
    return replace(target, env=env, options=options, trusted=True, **named.settings)


def stored_targets(project: Project, trusted: bool) -> list[Target]:
    return [
        replace(parse_target(text), trusted=trusted) for text in project.config.benchmark.targets
    ]


def _program_files(project: Project, target: Target) -> list[Path]:
    """Another runtime's file: the named one, or else the one beside the model."""
    provider = PROVIDERS[target.provider]
    named = f"Name a {provider.suffix} file with model=FILE"
    if variant_of(target) or (target.model or "").endswith(".onnx"):
        cause = f"{provider.title} cannot run an ONNX model or its variants."
        raise GpuxError(cause, f"{named}.")
    beside = project.model.path.with_suffix(provider.suffix)
    path = project.path(target.model) if target.model else beside
    if not (target.model or path.exists()):
        how = f"gpux convert {beside.with_suffix('.pt2')} -o {beside}"
        how = "pull and convert --keep-pt2" if provider.name == "torch" else how
        cause = f"There is no {beside.name} beside the model."
        raise GpuxError(cause, f"{named}, or make one with {how}")
    require_file(path)
    if (provider.name != "executorch" or may_hold_code(path)) and not target.trusted:
        raise GpuxError(
            f"{path.name} can run code as it loads, so it is not loaded when only gpux.yml names "
            "it.",
            f"If you trust the file, choose the target {provider.name} yourself.",
        )
    weights = path.with_suffix(".ptd")  # ExecuTorch's, where it keeps them apart
    return [path, weights] if provider.name == "executorch" and weights.is_file() else [path]


def resolve(project: Project, target: Target, job: Job) -> Resolved:
    """Check a target and find its files, without probing, making or loading anything."""
    provider = PROVIDERS[target.provider]
    if lacks_cap(target):
        # A config's cap is for whichever provider has one, and must not cost the others their turn.
        job.warn(f"{provider.title} has no memory cap, so memory is ignored.")
        target = replace(target, memory=None)
    check_target(target)
    if provider.runs_onnx:
        model = read_model(project.path(target.model)) if target.model else project.model
        model.require_whole()
        return Resolved(target, model.files, model)
    return Resolved(target, _program_files(project, target), project.model)
