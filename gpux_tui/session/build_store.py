"""Where a project's builds are stored, which of them a plan may use, and replacing them."""

import shutil
from collections.abc import Collection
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
_NOT_HIDDEN = "[!.]*"  # Drafts are hidden, so this pattern matches only finished builds.


class StoredFile(BaseModel):
    modified_ns: int
    sha256: str


class Manifest(Record):
    """What a build was made from, and what it holds. Builds of release 0.1.0 have no manifest."""

    config: str | None = None  # This names the project that owns the build.
    model_hash: str | None = None
    files: dict[str, StoredFile] = {}


class _LastBuilt(Record):
    """The part of model_info.json that says which project was built last."""

    name: str
    path: Path


def built_folder(project: Project) -> Path:
    return ProjectFolders(project).folder_for(STATE) / BUILDS


def _stores(folders: ProjectFolders) -> list[Path]:
    """Return the existing folders that may hold the project's builds."""
    state_folders = [*folders.subfolders(STATE), folders.folder / STATE]
    stores = [state / BUILDS for state in state_folders]
    return [store for store in stores if store.is_dir()]


def _read_manifest(build: Path) -> Manifest:
    """Return a build's manifest, or an empty one if it cannot be read."""
    try:
        return read_record(build / _MANIFEST, Manifest)
    except (GpuxError, OSError):
        return Manifest()


def _has_changed(file: Path, stored: StoredFile) -> bool:
    # Hashing is slow, so only a file that was written to is hashed.
    return file.stat().st_mtime_ns != stored.modified_ns and digest(file) != stored.sha256


def damage(build: Path) -> str | None:
    """Return what is wrong with a build's files, or None if they are whole."""
    try:
        model = read_model(build / MODEL)
        model.require_whole()
        stored_files = _read_manifest(build).files
        for file in model.files:
            stored = stored_files.get(file.name)
            if stored and _has_changed(file, stored):
                return f"{file.name} has changed since it was built."
    except GpuxError as error:
        return error.cause
    except OSError as error:
        return explain(error)
    return None


def use_build(project: Project, plan: Plan, job: Job) -> Plan:
    """Point the plan at an undamaged build that was made for exactly its conditions, if any."""
    if not project.config.runtime.cache:
        return plan
    return plan.with_each_piece(lambda piece: _use_build_of_graph(project, piece, job))


def _use_build_of_graph(project: Project, plan: Plan, job: Job) -> Plan:
    folders = ProjectFolders(project)
    stores = _stores(folders)
    if not stores:  # The key hashes the model, so it is worked out only if it is needed.
        return plan
    key = plan.content_key(job)
    for store in stores:
        build = store / key
        if not build.is_dir() or folders.is_neighbours(_read_manifest(build).config):
            continue
        problem = damage(build)
        if not problem:
            return with_build(plan, build)
        job.warn(
            f"The build in {build} is damaged, and was not used: {problem} To rebuild it, "
            "run: gpux build"
        )
    return plan


def with_build(plan: Plan, build: Path) -> Plan:
    """Return the plan that loads a build's model, which is already optimized."""
    files = [build / MODEL]
    external_data = build / f"{MODEL}.data"
    if external_data.exists():
        files.append(external_data)
    return plan.with_files(files, optimize="none")


def publish(folders: ProjectFolders, draft: Path, build: Path) -> None:
    """Put a draft that has passed its checks where `use_build` finds it."""
    files = {
        file.name: StoredFile(modified_ns=file.stat().st_mtime_ns, sha256=digest(file))
        for file in read_model(draft / MODEL).files
    }
    model_hash = folders.project.model.content_hash()
    manifest = Manifest(config=folders.name, model_hash=model_hash, files=files)
    write_record(draft / _MANIFEST, manifest)
    owner = _read_manifest(build).config
    if owner and folders.is_neighbours(owner):
        # Another project built here while it was the folder's main one. It keeps its build.
        replace_folder(build, folders.folder / STATE / owner / BUILDS / build.name)
    replace_folder(draft, build)


def _last_built_config(folders: ProjectFolders) -> str | None:
    """Return the config of the project that model_info.json describes, if it is still here."""
    last = read_record(folders.folder / STATE / "model_info.json", _LastBuilt)
    project = folders.project
    if project.name == last.name and project.model.path.name == last.path.name:
        return folders.name
    for other in reversed(folders.neighbours):
        if other.title == last.name and other.model and other.model.name == last.path.name:
            return other.names[0]
    return None


def mark_unmarked(folders: ProjectFolders) -> None:
    """Record the owner of each build that has no manifest, if projects share the folder.

    Only model_info.json says whose such a build is, and the next build overwrites that file.
    """
    for build in (folders.folder / STATE / BUILDS).glob(_NOT_HIDDEN):
        if (build / _MANIFEST).exists() or not folders.neighbours:
            continue
        with suppress(GpuxError):
            write_record(build / _MANIFEST, Manifest(config=_last_built_config(folders)))


def sweep_builds(folders: ProjectFolders) -> None:
    """Delete the drafts that killed builds have left."""
    for store in _stores(folders):
        drafts.sweep(store, require_lock=False)


def _deletable_builds(folders: ProjectFolders) -> list[Path]:
    """Return the project's builds, and those of projects that have left the folder."""
    builds = []
    for store in _stores(folders):
        for build in store.glob(_NOT_HIDDEN):
            if not folders.is_neighbours(_read_manifest(build).config):
                builds.append(build)
    return builds


def _delete(build: Path) -> None:
    shutil.rmtree(build, ignore_errors=True)  # On Windows, a server may have it open.


def clear_other_builds(folders: ProjectFolders, keep: Collection[Path]) -> None:
    """Delete all of the project's builds except these."""
    for build in _deletable_builds(folders):
        if build not in keep:
            _delete(build)


def clear_stale_builds(folders: ProjectFolders) -> None:
    """Delete the builds of any model that the project no longer has."""
    for build in _deletable_builds(folders):
        if _read_manifest(build).model_hash not in (None, folders.project.model.content_hash()):
            _delete(build)
