"""Fetching a model from the Hugging Face hub, as a project that runs."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.home import data_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing, suggest
from gpux_tui.checkpoints.checkpoint import SETTINGS_FILES, TOKENIZER
from gpux_tui.config.storage import save_text
from gpux_tui.config.templates import new_config
from gpux_tui.importers.cards import CARD, add_original_settings
from gpux_tui.importers.checkpoints import export_project, require_exportable
from gpux_tui.importers.conversion import Check, Conversion, ConvertRequest
from gpux_tui.importers.downloads import HubRepository, fetch, fetch_settings
from gpux_tui.importers.formats import format_of
from gpux_tui.importers.frameworks import choose_python
from gpux_tui.importers.project_files import (
    MODEL,
    PROCESSOR_FILE,
    PROGRAM,
    PROJECT_CONFIG,
    USE_NEW_FOLDER,
    new_project,
    require_vacant,
    set_config_key,
)
from gpux_tui.model.reading import read_model
from gpux_tui.project.location import peek

# Weights in any other format are pickles, which are never even fetched.
_WEIGHTS_FILE = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
# This matches the words by which exporters name the parts of a model, in the path of a file.
_PART = re.compile(
    r"(?<![a-z])(text_model|vision_model|audio_model|embed_tokens|encoder|decoder|joiner|unet"
    r"|transformer|vae)(?![a-z])"
)
_SHORT_REVISION_LENGTH = 8


@dataclass(frozen=True)
class PullRequest:
    file: str | None = None
    folder: Path | None = None
    # These choose the Python for an export.
    python: str | None = None
    install: bool = False
    keep_program: bool = False  # With this, the model is exported even if it has an ONNX file.
    keep_head: bool = False  # So it is with this, which keeps a head for pretraining.

    @property
    def must_export(self) -> bool:
        return self.keep_program or self.keep_head


@dataclass(frozen=True)
class Pulled:
    name: str
    folder: Path
    file: str
    task: str | None
    exported: bool
    checks: list[Check]  # Only a model that was exported has any.
    original: str | None = None  # This repository gave the settings that the ONNX files lacked.


def _require_whole_model(repository: HubRepository, file: str) -> None:
    """Refuse a file that is one part of a model. It would run, but not give the model's answer."""
    file_of_part: dict[str, str] = {}
    for onnx_file in repository.onnx_files:
        if match := _PART.search(onnx_file.lower()):
            file_of_part.setdefault(match[1], onnx_file)
    if len(file_of_part) > 1 and _PART.search(file.lower()):
        parts = listing(list(file_of_part.values()))
        raise GpuxError(
            f"{repository.name} is a model of several parts ({parts}), and a project holds only "
            "one.",
            Advice("To measure one part alone, name it with ", Setting.FILE, "."),
        )


def _require_export_possible(repository: HubRepository, request: PullRequest) -> None:
    flag = "--keep-pt2" if request.keep_program else "--keep-head"
    cause = f"{flag} exports the model from its safetensors weights."
    if request.file:
        raise GpuxError(cause, Advice("Leave out ", Setting.FILE, "."))
    if not any(file.endswith(".safetensors") for file in repository.files):
        remedy = f"{repository.name} has no safetensors weights; pull the original repository."
        raise GpuxError(cause, remedy)


def _find_file(repository: HubRepository, wanted: str) -> str:
    """Return the ONNX file that has this path or this name."""
    onnx_files = repository.onnx_files
    for file in onnx_files:
        if wanted in (file, PurePosixPath(file).name):
            return file
    cause = f'{repository.name} has no ONNX file "{wanted}".'
    if onnx_files:
        raise GpuxError(cause, suggest(wanted, onnx_files))
    raise GpuxError(cause, Advice("Leave out ", Setting.FILE, " to export the model to ONNX."))


def _choose_file(repository: HubRepository, request: PullRequest) -> str | None:
    """Return the ONNX file to fetch, or None if the model is to be exported."""
    if request.must_export:
        _require_export_possible(repository, request)
        return None
    if request.file is not None:
        return _find_file(repository, request.file)
    if not repository.onnx_files:
        return None
    file = repository.onnx_files[0]
    _require_whole_model(repository, file)
    return file


def _is_pulled_into(repository: HubRepository, folder: Path) -> bool:
    return bool(peek(folder / PROJECT_CONFIG, "metadata", "repository") == repository.name)


def _has_other_revision(repository: HubRepository, folder: Path) -> bool:
    if not _is_pulled_into(repository, folder):
        return False
    return bool(peek(folder / PROJECT_CONFIG, "metadata", "revision") != repository.revision)


def _project_name(repository: HubRepository, request: PullRequest, file: str | None) -> str:
    """Name the project. Another file or revision gets another name, to lie beside the first."""
    name = repository.name.rpartition("/")[2]
    if file and file != repository.onnx_files[0]:
        name += "-" + PurePosixPath(file).stem.removeprefix("model_")
    is_taken = not request.folder and _has_other_revision(repository, data_path("models", name))
    if is_taken and repository.is_pinned:
        name += "-" + str(repository.revision)[:_SHORT_REVISION_LENGTH]
    return name


def _accept_earlier_pull(
    repository: HubRepository, request: PullRequest, file: str | None, folder: Path, job: Job
) -> None:
    """Warn that the project exists already, or refuse it if it is not what is asked for now."""
    has_other_revision = _has_other_revision(repository, folder)
    if repository.is_pinned and has_other_revision:
        raise GpuxError(f"{folder} holds another revision of {repository.name}.", USE_NEW_FOLDER)
    if request.keep_program and not (folder / PROGRAM).exists():
        raise GpuxError(f"{folder} has no {PROGRAM}.", USE_NEW_FOLDER)
    if request.keep_head and peek(folder / PROJECT_CONFIG, "task"):
        raise GpuxError(f"{folder} holds the model without that head.", USE_NEW_FOLDER)
    was_exported = not request.file and (folder / MODEL).is_file()
    if file and not (folder / file).is_file() and not was_exported:
        raise GpuxError(f"{folder} holds another file of {repository.name}.", USE_NEW_FOLDER)
    when = " at another revision" if has_other_revision else ""
    job.warn(
        f"This model was already pulled{when}, and is left unchanged. To download it again, "
        f"delete {folder}."
    )


def _companion_files(repository: HubRepository, file: str) -> list[str]:
    """Return the tokenizer for an ONNX file, and any settings in that file's subfolder."""
    subfolder = PurePosixPath(file).parent
    companions = []
    if subfolder.name:
        # onnxruntime-genai's builder writes settings beside each model.
        paths = [str(subfolder / name) for name in SETTINGS_FILES]
        companions += [path for path in paths if path in repository.files]
    for tokenizer in (TOKENIZER, str(subfolder / TOKENIZER)):
        if tokenizer in repository.files:
            companions.append(tokenizer)
            break
    return companions


def _fetch_project(
    repository: HubRepository, file: str, draft: Path, name: str, job: Job
) -> str | None:
    """Make a project of an ONNX file. Return the name of any original that gave it settings."""
    model = read_model(fetch(repository, file, draft, job))
    for sidecar in model.sidecars:
        fetch(repository, sidecar.path.relative_to(draft).as_posix(), draft, job)
    for companion in _companion_files(repository, file):
        fetch(repository, companion, draft, job)
    model.require_whole()
    checkpoint = fetch_settings(repository, draft, job)
    original = None
    if not repository.has_weights:
        if CARD in repository.files:
            fetch(repository, CARD, draft, job)
        checkpoint, original = add_original_settings(draft, job)
    save_text(draft / PROJECT_CONFIG, new_config(model, draft, name, job, checkpoint))
    return original


def _fetch_and_export(
    repository: HubRepository, request: PullRequest, draft: Path, name: str, job: Job
) -> Conversion:
    with staging(draft) as source:
        checkpoint = fetch_settings(repository, source, job, may_link=True)
        files = list(repository.files)
        convert_request = ConvertRequest(
            source, draft, keep_program=request.keep_program, keep_head=request.keep_head
        )
        require_exportable(checkpoint, repository.name, files, convert_request)
        python = choose_python(request.python, request.install, format_of(checkpoint), job)
        for file in files:
            if _WEIGHTS_FILE.fullmatch(file) or PROCESSOR_FILE.fullmatch(file):
                fetch(repository, file, source, job, may_link=True)
        return export_project(convert_request, python, draft, name, job)


def pull(repository: HubRepository, request: PullRequest, job: Job) -> Pulled:
    """Make a project of a repository, whole or not at all. An existing one is left as it is."""
    file = _choose_file(repository, request)
    name = _project_name(repository, request, file)
    folder = (request.folder or data_path("models", name)).absolute()
    checks = []
    if _is_pulled_into(repository, folder):
        _accept_earlier_pull(repository, request, file, folder, job)
    else:
        require_vacant(folder)
        metadata = {"repository": repository.name, "revision": repository.revision}
        with new_project(folder) as draft:
            if file is None:
                checks = _fetch_and_export(repository, request, draft, name, job).checks
            else:
                original = _fetch_project(repository, file, draft, name, job)
                if original:
                    metadata["original"] = original
            set_config_key(draft, ["metadata"], metadata)
    return Pulled(
        name=name,
        folder=folder,
        file=file or MODEL,
        task=peek(folder / PROJECT_CONFIG, "task"),
        exported=file is None,
        checks=checks,
        original=peek(folder / PROJECT_CONFIG, "metadata", "original"),
    )
