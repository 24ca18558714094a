"""Resolving a target for a project: its settings and its files, whichever host it runs on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import require_file
from gpux_tui.base.jobs import Job
from gpux_tui.config.image_size import require_resizable
from gpux_tui.config.speech_checks import check_parts
from gpux_tui.model.executorch import may_hold_code
from gpux_tui.model.parts import EncoderDecoderModel
from gpux_tui.model.reading import Model, read_model
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS, Provider
from gpux_tui.providers.targets import (
    AUTO,
    NEEDS_INPUTS,
    PARTS,
    PRECISION_STEPS,
    Target,
    parse_target,
    with_settings,
)
from gpux_tui.providers.translation import check_memory, check_target, lacks_cap, variant_of

# When a target moves to another provider, these keys may go with it.
_PORTABLE_KEYS = ("threads", "spin", "size")
_FILE_KEYS = ("arena", "optimize", "model", "variant", *PARTS)
_PRECISION_KEYS = ("keep", "block", "data")


@dataclass(frozen=True)
class Resolved:
    """A checked target, with its files."""

    target: Target
    artifact: list[Path]  # The file that the backend loads comes first, then those it refers to.
    model: Model  # This is the artifact's graph, or the project's if the artifact is not ONNX.
    part: str | None = field(default=None, kw_only=True)  # It is named if this is one of several.
    parts: Mapping[str, "Resolved"] = field(default_factory=dict, kw_only=True)

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.target.provider]

    def require_onnx(self, feature: str) -> None:
        if not self.provider.runs_onnx:
            cause = f"{feature} needs an ONNX graph, which {self.provider.title} does not run."
            raise GpuxError(cause, "Choose an ONNX Runtime provider, such as cpu.")


def _locate_file(project: Project, name: str | None) -> str | None:
    """Return a file's name as it is, or its whole path if it was named from the current folder."""
    if not name:
        return name
    path = project.find_file(name)
    return name if path == project.path(name) else path.as_posix()


def typed_target(project: Project, text: str) -> Target:
    """Parse a target that the user typed, and trust it. Its files may be in the current folder."""
    target = replace(parse_target(text), trusted=True)
    if target.provider != AUTO and target.memory != project.target.memory:
        check_memory(target)
    model = _locate_file(project, target.model)
    data = _locate_file(project, target.data)
    for part, own in target.parts.items():
        target = target.with_part(part, model=_locate_file(project, own.model))
    return replace(target, model=model, data=data)


def named_target(project: Project, text: str | None) -> Target:
    """Return the typed target, which takes nothing from the config's, or else the config's."""
    return typed_target(project, text) if text else project.target


def _file_suffix(provider: str) -> str:
    """Return the suffix of the files that a provider runs."""
    if provider == AUTO:
        provider = "cpu"
    return PROVIDERS[provider].suffix


def moved_to(provider: str, target: Target) -> Target:
    """Return a target for another provider, with those of this one's settings that suit it."""
    keys = list(_PORTABLE_KEYS)
    # The other settings belong to a file, so they are dropped if the provider cannot run it.
    if _file_suffix(provider) == _file_suffix(target.provider):
        keys.extend(_FILE_KEYS)
        if provider == "cpu":
            keys.append("streams")
        if target.has_step(*PRECISION_STEPS):
            keys.extend(_PRECISION_KEYS)
    settings = {key: getattr(target, key) for key in keys}
    return Target(provider, **settings)


def chosen_target(project: Project, text: str | None) -> Target:
    """Return the config's target, with a typed provider and its keys laid over it."""
    target = project.target
    if not text:
        return target
    override = typed_target(project, text)
    if override.provider != target.provider:
        target = moved_to(override.provider, target)
    if override.variant and override.variant != target.variant:
        # These keys belong to the config's variant. Its data stays if the new one needs data too.
        data = target.data if override.has_step(*NEEDS_INPUTS) else None
        target = replace(target, keep=None, block=None, data=data)
    for part, own in override.parts.items():
        if override.variant or own.variant not in (None, target.parts[part].variant):
            target = target.with_part(part, variant=None, keep=None, block=None)
    target = with_settings(target, override.part_settings)
    options = {**target.options, **override.options}
    env = override.env or target.env
    return replace(target, env=env, options=options, trusted=True, **override.settings)


def stored_targets(project: Project, trusted: bool) -> list[Target]:
    """Return the targets that the config lists under benchmark.targets."""
    texts = project.config.benchmark.targets
    return [replace(parse_target(text), trusted=trusted) for text in texts]


def _find_program(project: Project, target: Target) -> Path:
    """Find the file for a runtime other than ONNX's: the named one, or that beside the model."""
    provider = PROVIDERS[target.provider]
    name_one = f"Name a {provider.suffix} file with model=FILE"
    if variant_of(target) or (target.model or "").endswith(".onnx"):
        cause = f"{provider.title} cannot run an ONNX model or its variants."
        raise GpuxError(cause, f"{name_one}.")
    if target.model:
        return project.path(target.model)
    path = project.model.path.with_suffix(provider.suffix)
    if path.exists():
        return path
    if provider.name == "torch":
        command = "pull and convert --keep-pt2"
    else:
        command = f"gpux convert {path.with_suffix('.pt2')} -o {path}"
    cause = f"There is no {path.name} beside the model."
    raise GpuxError(cause, f"{name_one}, or make one with {command}")


def _program_files(project: Project, target: Target) -> list[Path]:
    """Return the files of a PyTorch or ExecuTorch program, if it is safe or trusted."""
    path = _find_program(project, target)
    require_file(path)
    is_executorch = target.provider == "executorch"
    can_run_code = not is_executorch or may_hold_code(path)
    if can_run_code and not target.trusted:
        raise GpuxError(
            f"{path.name} can run code as it loads, so it is not loaded when only gpux.yml names "
            "it.",
            f"If you trust the file, choose the target {target.provider} yourself.",
        )
    weights = path.with_suffix(".ptd")  # ExecuTorch may keep its weights in a separate file.
    if is_executorch and weights.is_file():
        return [path, weights]
    return [path]


def _resolve_parts(project: Project, target: Target, job: Job) -> Resolved:
    parts = {}
    for name in project.model.parts:
        resolved = resolve(project.part(name), target.for_part(name), job)
        parts[name] = replace(resolved, part=name)
    model = EncoderDecoderModel(parts["encoder"].model, parts["decoder"].model)
    return Resolved(target, model.files, model, parts=parts)


def resolve(project: Project, target: Target, job: Job) -> Resolved:
    """Check a target and find its files, without probing, making or loading anything."""
    provider = PROVIDERS[target.provider]
    if lacks_cap(target):
        # A config's cap is for whichever provider has one, and must not rule out the others.
        job.warn(f"{provider.title} has no memory cap, so memory is ignored.")
        target = replace(target, memory=None)
    check_parts(project.model, target)
    if target.size:
        require_resizable(project.config, project.model, target.size)
    if project.model.parts:
        return _resolve_parts(project, target, job)
    check_target(target)
    if not provider.runs_onnx:
        return Resolved(target, _program_files(project, target), project.model)
    model = read_model(project.path(target.model)) if target.model else project.model
    model.require_whole()
    return Resolved(target, model.files, model)
