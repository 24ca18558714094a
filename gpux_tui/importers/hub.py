"""Fetching a model from the Hugging Face hub, as a project that runs."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.home import data_path
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import SETTINGS_FILES, TOKENIZER, Checkpoint
from gpux_tui.checkpoints.part_names import plainest_pair
from gpux_tui.config.inference import infer_settings
from gpux_tui.config.storage import save_text
from gpux_tui.config.templates import new_config
from gpux_tui.importers.cards import CARD, add_original_settings
from gpux_tui.importers.checkpoints import export_project, require_exportable
from gpux_tui.importers.conversion import Check, Conversion, ConvertRequest
from gpux_tui.importers.downloads import HubRepository, fetch, fetch_settings
from gpux_tui.importers.formats import format_of
from gpux_tui.importers.frameworks import choose_python
from gpux_tui.importers.hub_files import PULL_ORIGINAL, choose_files
from gpux_tui.importers.project_files import (
    ENCODER,
    MODEL,
    PROCESSOR_FILE,
    PROGRAM,
    PROJECT_CONFIG,
    USE_NEW_FOLDER,
    new_project,
    require_vacant,
    set_config_key,
)
from gpux_tui.model.reading import Model, read_model
from gpux_tui.project.location import peek

# Weights in any other format are pickles, which are never even fetched.
_WEIGHTS_FILE = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
_PART_PREFIX = re.compile("^(encoder|decoder)(_model)?(_merged)?[_.-]?")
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
    decoder: str | None = None  # If there is one, `file` is the encoder.


def _require_export_possible(repository: HubRepository, request: PullRequest) -> None:
    flag = "--keep-pt2" if request.keep_program else "--keep-head"
    cause = f"{flag} exports the model from its safetensors weights."
    if request.file:
        raise GpuxError(cause, Advice("Leave out ", Setting.FILE, "."))
    if not any(file.endswith(".safetensors") for file in repository.files):
        remedy = f"{repository.name} has no safetensors weights; pull the original repository."
        raise GpuxError(cause, remedy)


def _files_to_fetch(repository: HubRepository, request: PullRequest, job: Job) -> list[str]:
    if request.must_export:
        _require_export_possible(repository, request)
        return []
    return choose_files(repository, request.file, job)


def _is_pulled_into(repository: HubRepository, folder: Path) -> bool:
    return bool(peek(folder / PROJECT_CONFIG, "metadata", "repository") == repository.name)


def _has_other_revision(repository: HubRepository, folder: Path) -> bool:
    if not _is_pulled_into(repository, folder):
        return False
    return bool(peek(folder / PROJECT_CONFIG, "metadata", "revision") != repository.revision)


def _form_of(files: list[str]) -> str:
    """Return the word that tells these files from the plain ones, such as quantized."""
    stems = [PurePosixPath(file).stem for file in files]
    if len(stems) == 1:
        return stems[0].removeprefix("model_")
    forms = [_PART_PREFIX.sub("", stem) for stem in stems]
    if forms[0] and forms[0] == forms[1]:
        return forms[0]
    return "-".join(stems)


def _project_name(repository: HubRepository, request: PullRequest, files: list[str]) -> str:
    """Name the project. Another file or revision gets another name, to lie beside the first."""
    name = repository.name.rpartition("/")[2]
    is_plainest_pair = tuple(files) == plainest_pair(repository.onnx_files)
    if files and files != repository.onnx_files[:1] and not is_plainest_pair:
        name += "-" + _form_of(files)
    is_taken = not request.folder and _has_other_revision(repository, data_path("models", name))
    if is_taken and repository.is_pinned:
        name += "-" + str(repository.revision)[:_SHORT_REVISION_LENGTH]
    return name


def _exported_file(folder: Path) -> str:
    return ENCODER if (folder / ENCODER).is_file() else MODEL


def _accept_earlier_pull(
    repository: HubRepository, request: PullRequest, files: list[str], folder: Path, job: Job
) -> None:
    """Warn that the project exists already, or refuse it if it is not what is asked for now."""
    has_other_revision = _has_other_revision(repository, folder)
    if repository.is_pinned and has_other_revision:
        raise GpuxError(f"{folder} holds another revision of {repository.name}.", USE_NEW_FOLDER)
    if request.keep_program and not (folder / PROGRAM).exists():
        raise GpuxError(f"{folder} has no {PROGRAM}.", USE_NEW_FOLDER)
    if request.keep_head and peek(folder / PROJECT_CONFIG, "task"):
        raise GpuxError(f"{folder} holds the model without that head.", USE_NEW_FOLDER)
    was_exported = not request.file and (folder / _exported_file(folder)).is_file()
    has_files = all((folder / file).is_file() for file in files)
    if not has_files and not was_exported:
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


def _fetch_model(repository: HubRepository, file: str, draft: Path, job: Job) -> Model:
    model = read_model(fetch(repository, file, draft, job))
    for sidecar in model.sidecars:
        fetch(repository, sidecar.path.relative_to(draft).as_posix(), draft, job)
    model.require_whole()
    return model


def _require_both_parts(repository: HubRepository, encoder: Model, checkpoint: Checkpoint) -> None:
    inferred = infer_settings(encoder, checkpoint.folder, Job(), checkpoint)
    if inferred.decoder is None:
        cause = f"The parts of {repository.name} cannot be run together."
        raise GpuxError(" ".join([cause, *inferred.unsupported]), PULL_ORIGINAL)


def _fetch_project(
    repository: HubRepository, files: list[str], draft: Path, name: str, job: Job
) -> str | None:
    """Make a project of ONNX files. Return the name of any original that gave it settings."""
    model, *decoders = [_fetch_model(repository, file, draft, job) for file in files]
    for companion in _companion_files(repository, files[0]):
        fetch(repository, companion, draft, job)
    checkpoint = fetch_settings(repository, draft, job)
    original = None
    if not repository.has_weights:
        if CARD in repository.files:
            fetch(repository, CARD, draft, job)
        checkpoint, original = add_original_settings(draft, job)
    if decoders:
        _require_both_parts(repository, model, checkpoint)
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
    files = _files_to_fetch(repository, request, job)
    name = _project_name(repository, request, files)
    folder = (request.folder or data_path("models", name)).absolute()
    checks = []
    if _is_pulled_into(repository, folder):
        _accept_earlier_pull(repository, request, files, folder, job)
    else:
        require_vacant(folder)
        metadata = {"repository": repository.name, "revision": repository.revision}
        with new_project(folder) as draft:
            if not files:
                checks = _fetch_and_export(repository, request, draft, name, job).checks
            else:
                original = _fetch_project(repository, files, draft, name, job)
                if original:
                    metadata["original"] = original
            set_config_key(draft, ["metadata"], metadata)
    decoder = peek(folder / PROJECT_CONFIG, "model", "decoder")
    return Pulled(
        name=name,
        folder=folder,
        file=files[0] if files else _exported_file(folder),
        task=peek(folder / PROJECT_CONFIG, "task"),
        exported=not files,
        checks=checks,
        original=peek(folder / PROJECT_CONFIG, "metadata", "original"),
        decoder=decoder.removeprefix("./") if decoder else None,
    )
