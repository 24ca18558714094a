"""Exporting a project: it is packed and checked, and then written whole or not at all."""

import os
import re
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing, shorten, suggest
from gpux_tui.export import checking, docker, ray_config, report, triton
from gpux_tui.export.checking import TrialRun
from gpux_tui.export.folder import pack, remove_devices
from gpux_tui.export.ray_config import Scale
from gpux_tui.export.task_files import task_notes
from gpux_tui.export.triton_config import require_tensors
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.project.trust import require_trusted
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.probe import Installation
from gpux_tui.providers.targets import AUTO, Target

FORMATS = ("folder", "triton", "ray")
# A name keeps its letters and digits, with any single dot or underscore between them.
_NAME_PART = re.compile(r"[A-Za-z0-9]+(?:[._][A-Za-z0-9]+)*")
_MAX_NAME_LENGTH = 60


@dataclass(frozen=True)
class ExportOptions:
    to: str = "folder"
    checks: bool = True
    source: str | None = None  # The Dockerfile installs gpux-tui from this wheel or URL.
    scale: Scale = field(default_factory=Scale)

    def __post_init__(self) -> None:
        if self.to not in FORMATS:
            raise GpuxError(f'Cannot export to "{shorten(self.to)}".', suggest(self.to, FORMATS))
        if self.to != "ray" and self.scale != Scale():
            raise GpuxError("Replicas and their GPUs can be set only for Ray.", "Add --to ray.")
        if self.to == "triton" and self.source:
            raise GpuxError("A Triton repository has no Dockerfile.", "Leave out --source.")
        docker.check_source(self.source)


@dataclass(frozen=True)
class Exported:
    folder: Path
    to: str
    target: str
    files: list[str]
    commands: list[str]  # These run the export, from its folder.
    not_carried: list[str]

    @property
    def summary(self) -> list[str]:
        lines = [f"Exported to {self.folder}. Its {report.FILE} says what was measured."]
        lines.append("From that folder, run:")
        lines += [f"  {command}" for command in self.commands]
        if self.not_carried:
            lines.append("What does not carry over:")
            lines += ["  " + note for note in self.not_carried]
        return lines


class _Instructions(NamedTuple):
    """The commands that run an export, and notes on what does not carry over to its format."""

    commands: list[str]
    notes: list[str]


def _require_free(output: Path) -> None:
    is_empty_folder = output.is_dir() and not any(output.iterdir())
    if os.path.lexists(output) and not is_empty_folder:
        raise GpuxError(
            f"{output} already exists, and an export never overwrites files.",
            "Name a new or empty folder.",
        )


def plain_name(project: Project) -> str:
    """Return the project's name in a form that suits a folder, a Docker tag and a shell."""
    name = "-".join(_NAME_PART.findall(project.name))
    return name[:_MAX_NAME_LENGTH] or "model"


def _notes_for_any_format(original: Project, trial: TrialRun) -> list[str]:
    notes = [*trial.warnings, *task_notes(original)]
    if trial.failed_cases:
        notes.append(
            f"It does not give the original's answer to {listing(trial.failed_cases)}, so gpux "
            "serve will refuse it. Export it without --no-check."
        )
    if env := original.target.env:
        notes.append(
            f"The environment {env} is not exported, and neither are its packages and libraries."
        )
    if original.model.custom_ops:
        notes.append(
            "The libraries of the model's custom operators must also be installed on the target "
            "machine."
        )
    return notes


def _deployed_target(project: Project, trial: TrialRun) -> Target:
    """Return the export's target, with the provider that ran here in place of auto."""
    if project.target.provider == AUTO:
        return replace(project.target, provider=trial.target.provider)
    return project.target


def _add_triton_files(project: Project, trial: TrialRun, draft: Path) -> _Instructions:
    target = _deployed_target(project, trial)
    notes = triton.write_repository(project, target, trial, draft, plain_name(project))
    return _Instructions(["tritonserver --model-repository ."], notes)


def _add_docker_files(
    project: Project, trial: TrialRun, draft: Path, source: str | None
) -> _Instructions:
    name = plain_name(project)
    provider = PROVIDERS[_deployed_target(project, trial).provider]
    measured = trial.installation if trial.target.provider == provider.name else Installation()
    flags = ["--trust"] if project.task_code else []
    notes = docker.write_dockerfile(
        draft, name, provider, measured, source, flags, project.config.task_env
    )
    return _Instructions(
        [" ".join(["gpux serve", *flags]), f"docker build -t {name.lower()} ."], notes
    )


def _add_ray_files(
    project: Project, trial: TrialRun, draft: Path, output: Path, options: ExportOptions
) -> _Instructions:
    notes = _add_docker_files(project, trial, draft, options.source).notes
    target = _deployed_target(project, trial)
    if project.config.serving.devices or (target.device or "").isdecimal():
        remove_devices(project)
        notes.append("Ray gives each replica its GPU, so the config names no device.")
    name = plain_name(project)
    text = ray_config.serve_yaml(project, target, options.scale, name, output.resolve())
    (draft / ray_config.FILE).write_text(text, encoding="utf-8")
    commands = [*ray_config.install_commands(target), f"serve run {ray_config.FILE}"]
    return _Instructions(commands, notes)


def _list_files(folder: Path) -> list[str]:
    files = [path for path in folder.rglob("*") if path.is_file()]
    return sorted(file.relative_to(folder).as_posix() for file in files)


def _write_draft(
    original: Project, draft: Path, output: Path, options: ExportOptions, job: Job
) -> Exported:
    for_triton = options.to == "triton"
    # Triton takes only some of a project's files, so it gets them from a scratch folder.
    with staging(draft / "project") as scratch:
        packed = pack(original, scratch if for_triton else draft, job, for_triton)
        project = packed.project
        if for_triton:
            require_tensors(project)

        trial = checking.try_export(original, project, options.checks, job)
        result = None
        if options.checks:
            result = checking.measure(original, project, trial, job)
            checking.require_passing_cases(trial)

        # The facts need the model's files, which are moved for Triton.
        facts = report.model_facts(original, packed)
        # The trial's batching is that of gpux serve. Triton has rules of its own.
        if not for_triton:
            facts.append(report.batching_fact(trial.batching))
        if for_triton:
            instructions = _add_triton_files(project, trial, draft)
        elif options.to == "ray":
            instructions = _add_ray_files(project, trial, draft, output, options)
        else:
            instructions = _add_docker_files(project, trial, draft, options.source)

    commands = instructions.commands
    notes = _notes_for_any_format(original, trial) + instructions.notes
    text = report.report_text(original, facts, trial, result, commands, notes)
    (draft / report.FILE).write_text(text, encoding="utf-8")
    return Exported(output, options.to, str(project.target), _list_files(draft), commands, notes)


def _publish(draft: Path, destination: Path) -> None:
    if not destination.is_dir():
        draft.rename(destination)
        return
    # A shell may be in the empty folder, so that is filled and not replaced.
    for entry in draft.iterdir():
        shutil.move(entry, destination)


def export(project: Project, output: Path, options: ExportOptions, job: Job) -> Exported:
    _require_free(output)
    require_trusted(project)
    if options.to == "triton" and project.model.parts:
        raise GpuxError(
            "Triton runs one graph at a time, and has no loop to join an encoder and a decoder.",
            "Export to a folder or to Ray.",
        )
    guard = ModelGuard(project.model)
    destination = output.resolve()
    if options.checks:
        checking.replay_original(project, job)
    with staging(destination) as draft:
        exported = _write_draft(project, draft, output, options, job)
        # The checks took a while, in which the model or the output folder may have changed.
        guard.check()
        job.check()
        _require_free(output)
        _publish(draft, destination)
    return exported
