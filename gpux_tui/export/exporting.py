"""`export`: pack a project, check it, and write it whole or not at all."""

import os
import re
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing, shorten, suggest
from gpux_tui.export import checking, docker, ray_config, report, triton
from gpux_tui.export.checking import Served
from gpux_tui.export.folder import Packed, pack
from gpux_tui.export.ray_config import Scale
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.probe import Installation
from gpux_tui.providers.targets import AUTO

FORMATS = ("folder", "triton", "ray")


@dataclass(frozen=True)
class ExportOptions:
    to: str = "folder"
    checks: bool = True
    source: str | None = None  # of this product, for the Dockerfile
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
    commands: list[str]  # that run it, from its folder
    not_carried: list[str]

    @property
    def summary(self) -> list[str]:
        lines = [f"Exported to {self.folder}. Its {report.FILE} says what was measured."]
        lines += ["From that folder, run:", *(f"  {command}" for command in self.commands)]
        heading = ["What does not carry over:"] * bool(self.not_carried)
        return [*lines, *heading, *(f"  {note}" for note in self.not_carried)]


def _require_free(output: Path) -> None:
    if os.path.lexists(output) and not (output.is_dir() and not any(output.iterdir())):
        raise GpuxError(
            f"{output} already exists, and an export never overwrites files.",
            "Name a new or empty folder.",
        )


def plain_name(project: Project) -> str:
    """One that suits a folder, a Docker tag and a shell."""
    return "-".join(re.findall(r"[A-Za-z0-9]+(?:[._][A-Za-z0-9]+)*", project.name))[:60] or "model"


def _left_behind(original: Project, served: Served) -> list[str]:
    notes = list(served.warnings)
    if failed := [name for name, case in served.cases.items() if case.status == "differ"]:
        notes.append(
            f"It does not give the original's answer to {listing(failed)}, so gpux serve will "
            "refuse it. Export it without --no-check."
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


def _add_files(
    packed: Packed, served: Served, draft: Path, output: Path, options: ExportOptions
) -> tuple[list[str], list[str]]:
    """Those of the format. Gives the commands that run it, and what does not carry over."""
    project, name, target = packed.project, plain_name(packed.project), packed.project.target
    if target.provider == AUTO:
        target = replace(target, provider=served.target.provider)
    if options.to == "triton":
        notes = triton.write_repository(project, target, served, draft, name)
        return ["tritonserver --model-repository ."], notes
    provider = PROVIDERS[target.provider]
    measured = served.installation if served.target.provider == provider.name else Installation()
    notes = docker.write_dockerfile(draft, name, provider, measured, options.source)
    if options.to == "folder":
        return ["gpux serve", f"docker build -t {name.lower()} ."], notes
    if project.config.serving.devices or (target.device or "").isdecimal():
        packed.edited({"serving.devices": None, "runtime.gpu.device": None})
        notes.append("Ray gives each replica its GPU, so the config names no device.")
    text = ray_config.serve_yaml(project, target, options.scale, name, output.resolve())
    (draft / ray_config.FILE).write_text(text, encoding="utf-8")
    return [*ray_config.install_commands(target), f"serve run {ray_config.FILE}"], notes


def _write(
    original: Project, draft: Path, output: Path, options: ExportOptions, job: Job
) -> Exported:
    is_triton, result = options.to == "triton", None
    with staging(draft / "project") as scratch:  # from which Triton takes only the model
        packed = pack(original, scratch if is_triton else draft, job, is_triton)
        if is_triton:
            triton.require_tensors(packed.project)
        served = checking.try_export(original, packed.project, options.checks, job)
        if options.checks:
            result = checking.measure(original, packed.project, served, job)
            checking.require_passing_cases(served)
        facts = report.model_facts(original, packed, None if is_triton else served.batching)
        commands, notes = _add_files(packed, served, draft, output, options)
    notes = [*_left_behind(original, served), *notes]
    text = report.report_text(original, facts, served, result, commands, notes)
    (draft / report.FILE).write_text(text, encoding="utf-8")
    files = sorted(p.relative_to(draft).as_posix() for p in draft.rglob("*") if p.is_file())
    return Exported(output, options.to, str(packed.project.target), files, commands, notes)


def export(project: Project, output: Path, options: ExportOptions, job: Job) -> Exported:
    _require_free(output)
    guard, place = ModelGuard(project.model), output.resolve()
    if options.checks:
        checking.replay_original(project, job)
    with staging(place) as draft:
        exported = _write(project, draft, output, options, job)
        guard.check()
        job.check()
        _require_free(output)
        if place.is_dir():  # a shell may be in it, so it stays
            for entry in draft.iterdir():
                shutil.move(entry, place)
        else:
            draft.rename(place)
    return exported
