"""Where a project's builds are stored, which of them a plan may use, and replacing them."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from gpux_tui.base import drafts
from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.files import digest, replace_folder
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import Record, read_record, write_record
from gpux_tui.model.reading import read_model
from gpux_tui.project.project import Project
from gpux_tui.project.shared_folder import BUILDS, STATE, ProjectFolders
from gpux_tui.session.plans import Plan

MODEL = "model.onnx"
_MANIFEST = "build.json"


class StoredFile(BaseModel):
    modified_ns: int
    sha256: str


class Manifest(Record):
    """Builds of release 0.1.0 have none."""

    config: str | None = None
    model_hash: str | None = None
    files: dict[str, StoredFile] = {}


class _LastBuilt(Record):
    """The part of model_info.json that says whose it is."""

    name: str
    path: Path


def built_folder(project: Project) -> Path:
    return ProjectFolders(project).place(STATE) / BUILDS


def _stores(share: ProjectFolders) -> list[Path]:
    places = (*share.subfolders(STATE), share.folder / STATE)
    return [place / BUILDS for place in places if (place / BUILDS).is_dir()]


def _manifest(build: Path) -> Manifest:
    with suppress(GpuxError, OSError):
        return read_record(build / _MANIFEST, Manifest)
    return Manifest()


def damage(build: Path) -> str | None:
    """What is wrong with a build's files. Files are hashed only if they were written to."""
    try:
        model = read_model(build / MODEL)
        model.require_whole()
        known = _manifest(build).files
        for file in model.files:
            was = known.get(file.name)
            if was and file.stat().st_mtime_ns != was.modified_ns and digest(file) != was.sha256:
                return f"{file.name} has changed since it was built."
    except (GpuxError, OSError) as error:
        return error.cause if isinstance(error, GpuxError) else explain(error)
    return None


def use_build(project: Project, plan: Plan, job: Job) -> Plan:
    """The plan with the model that `build` stored for exactly these conditions, if it is whole."""
    share = ProjectFolders(project)
    stores = _stores(share) if project.config.runtime.cache else []
    key = plan.content_key(job) if stores else ""
    for build in (store / key for store in stores):
        if not build.is_dir() or share.is_neighbours(_manifest(build).config):
            continue
        if problem := damage(build):
            job.warn(
                f"The build in {build} is damaged, and was not used: {problem} To rebuild it, "
                "run: gpux build"
            )
        else:
            return with_build(plan, build)
    return plan


def with_build(plan: Plan, build: Path) -> Plan:
    return plan.with_files([build / MODEL, *build.glob(f"{MODEL}.data")], optimize="none")


def publish(share: ProjectFolders, draft: Path, build: Path) -> None:
    """Put a draft that has passed its checks where `use_build` finds it."""
    files = {
        file.name: StoredFile(modified_ns=file.stat().st_mtime_ns, sha256=digest(file))
        for file in read_model(draft / MODEL).files
    }
    model_hash = share.project.model.content_hash()
    write_record(draft / _MANIFEST, Manifest(config=share.name, model_hash=model_hash, files=files))
    owner = _manifest(build).config
    if owner and share.is_neighbours(owner):  # from when that was the folder's main project
        replace_folder(build, share.folder / STATE / owner / BUILDS / build.name)
    replace_folder(draft, build)


def mark_unmarked(share: ProjectFolders) -> None:
    """Only model_info.json says whose a build with no manifest is, and it is about to change."""
    state = share.folder / STATE
    for build in (state / BUILDS).glob("[!.]*"):
        if (build / _MANIFEST).exists() or not share.neighbours:
            continue
        with suppress(GpuxError):
            last = read_record(state / "model_info.json", _LastBuilt)
            built = last.name, last.path.name
            owners = {(n.title, n.model and n.model.name): n.names[0] for n in share.neighbours}
            owners[share.project.name, share.project.model.path.name] = share.name
            write_record(build / _MANIFEST, Manifest(config=owners.get(built)))


def sweep_builds(share: ProjectFolders) -> None:
    for store in _stores(share):
        drafts.sweep(store, ours=True)


def _clear(share: ProjectFolders, is_obsolete: Callable[[Path, Manifest], bool]) -> None:
    """Among the project's builds, and those of projects that have left the folder."""
    for build in (build for store in _stores(share) for build in store.glob("[!.]*")):
        manifest = _manifest(build)
        if is_obsolete(build, manifest) and not share.is_neighbours(manifest.config):
            shutil.rmtree(build, ignore_errors=True)  # on Windows, a server may have it open


def clear_other_builds(share: ProjectFolders, keep: Path | None) -> None:
    _clear(share, lambda build, _: build != keep)


def clear_stale_builds(share: ProjectFolders) -> None:
    """Delete only those of a model that the project no longer has."""
    model = share.project.model
    _clear(share, lambda _, manifest: manifest.model_hash not in (None, model.content_hash()))
