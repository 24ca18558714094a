"""Fetching a model from the Hugging Face hub, as a project that runs."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.home import data_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing, suggest
from gpux_tui.config.checkpoint import SETTINGS_FILES, TOKENIZER
from gpux_tui.config.edits import set_key
from gpux_tui.config.storage import read_text, save_text
from gpux_tui.config.templates import new_config
from gpux_tui.importers.cards import CARD, add_original_settings
from gpux_tui.importers.checkpoints import (
    export_project,
    format_of,
    new_project,
    require_exportable,
    require_vacant,
)
from gpux_tui.importers.conversion import Check, Conversion, ConvertRequest
from gpux_tui.importers.downloads import Offer, fetch, fetch_settings
from gpux_tui.importers.frameworks import choose_python
from gpux_tui.importers.project_files import MODEL, PROGRAM
from gpux_tui.model.reading import read_model
from gpux_tui.project.location import CONFIG_NAMES, peek

# Weights and vocabularies. Code and pickles are never even fetched.
_CHECKPOINT_FILE = re.compile(
    r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|vocab\.(txt|json)|merges\.txt"
    r"|(tokenizer|added_tokens)\.json|[\w.]+\.model"
)
# The words by which exporters name the parts of a model, in a file's name or its folder's.
_PART = re.compile(
    r"(?<![a-z])(text_model|vision_model|audio_model|embed_tokens|encoder|decoder|joiner|unet"
    r"|transformer|vae)(?![a-z])"
)


@dataclass(frozen=True)
class PullRequest:
    file: str | None = None
    folder: Path | None = None
    python: str | None = None  # for an export, as is install
    install: bool = False
    keep_program: bool = False  # so it is exported even if it has an ONNX file


@dataclass(frozen=True)
class Pulled:
    name: str
    folder: Path
    file: str
    task: str | None
    exported: bool
    checks: list[Check]  # of an export
    original: str | None = None  # the repository whose settings were added to an export's own


def _fetch_project(offer: Offer, chosen: str, draft: Path, name: str, job: Job) -> str | None:
    """Return the name of the original, if the settings were completed from one."""
    model = read_model(fetch(offer, chosen, draft, job))
    extras = [sidecar.path.relative_to(draft).as_posix() for sidecar in model.sidecars]
    beside = PurePosixPath(chosen).with_name(TOKENIZER).as_posix()
    own = (PurePosixPath(chosen).with_name(each).as_posix() for each in SETTINGS_FILES)
    extras += [each for each in own if "/" in each and each in offer.files]  # as the builder's
    for extra in extras + [each for each in (TOKENIZER, beside) if each in offer.files][:1]:
        fetch(offer, extra, draft, job)
    model.require_whole()
    checkpoint = fetch_settings(offer, draft, job)
    original = None
    if not offer.has_weights:
        if CARD in offer.files:
            fetch(offer, CARD, draft, job)
        checkpoint, original = add_original_settings(draft, job)
    save_text(draft / CONFIG_NAMES[0], new_config(model, draft, name, job, checkpoint))
    return original


def _export_project(
    offer: Offer, request: PullRequest, draft: Path, name: str, job: Job
) -> Conversion:
    with staging(draft) as source:
        checkpoint = fetch_settings(offer, source, job, copy=False)
        require_exportable(checkpoint, offer.repository, list(offer.files), request.keep_program)
        python = choose_python(request.python, request.install, format_of(checkpoint), job)
        for file in filter(_CHECKPOINT_FILE.fullmatch, offer.files):
            fetch(offer, file, source, job, copy=False)
        order = ConvertRequest(source, draft, keep_program=request.keep_program)
        return export_project(order, python, draft, name, job)


def _require_whole_model(offer: Offer, chosen: str) -> None:
    """One part alone would run, and give no answer of the model's."""
    parts: dict[str, str] = {}
    for name in offer.models:
        if found := _PART.search(name.lower()):
            parts.setdefault(found[1], name)
    if len(parts) > 1 and _PART.search(chosen.lower()):
        raise GpuxError(
            f"{offer.repository} is a model of several parts ({listing(list(parts.values()))}), "
            "and a project holds only one.",
            "To measure one part alone, name it with --file.",
        )


def _choose_file(offer: Offer, request: PullRequest) -> str | None:
    """Return the ONNX file to fetch, or None if the model is to be exported."""
    file = request.file
    if request.keep_program:
        cause = "--keep-pt2 exports the model from its safetensors weights."
        if file:
            raise GpuxError(cause, "Leave out --file.")
        if not any(name.endswith(".safetensors") for name in offer.files):
            remedy = f"{offer.repository} has no safetensors weights; pull the original repository."
            raise GpuxError(cause, remedy)
        return None
    models = offer.models
    if file is None:
        if not models:
            return None
        _require_whole_model(offer, models[0])
        return models[0]
    for model in models:
        if file in (model, PurePosixPath(model).name):
            return model
    remedy = suggest(file, models) if models else "Leave out --file to export the model to ONNX."
    raise GpuxError(f'{offer.repository} has no ONNX file "{file}".', remedy)


def _has_other_revision(offer: Offer, folder: Path) -> bool:
    config = folder / CONFIG_NAMES[0]
    is_same = peek(config, "metadata", "repository") == offer.repository
    return is_same and peek(config, "metadata", "revision") != offer.revision


def _project_name(offer: Offer, request: PullRequest, chosen: str | None) -> str:
    """Another file or revision gets another name, so that it can lie beside the first."""
    name = offer.repository.rpartition("/")[2]
    if chosen and chosen != offer.models[0]:
        name += "-" + PurePosixPath(chosen).stem.removeprefix("model_")
    is_taken = not request.folder and _has_other_revision(offer, data_path("models", name))
    if is_taken and offer.is_pinned:
        name += f"-{str(offer.revision)[:8]}"
    return name


def _require_as_asked(offer: Offer, request: PullRequest, chosen: str | None, folder: Path) -> None:
    """Refuse to pass off a project that was pulled before as the one that is asked for now."""
    remedy = "Name a new folder with --output."
    if offer.is_pinned and _has_other_revision(offer, folder):
        raise GpuxError(f"{folder} holds another revision of {offer.repository}.", remedy)
    if request.keep_program and not (folder / PROGRAM).exists():
        raise GpuxError(f"{folder} has no {PROGRAM}.", remedy)
    was_exported = not request.file and (folder / MODEL).is_file()
    if chosen and not (folder / chosen).is_file() and not was_exported:
        raise GpuxError(f"{folder} holds another file of {offer.repository}.", remedy)


def pull(offer: Offer, request: PullRequest, job: Job) -> Pulled:
    """The project appears whole or not at all. One that is there already is left as it is."""
    chosen = _choose_file(offer, request)
    name = _project_name(offer, request, chosen)
    folder = (request.folder or data_path("models", name)).absolute()
    config = folder / CONFIG_NAMES[0]
    checks = []
    if peek(config, "metadata", "repository") == offer.repository:
        _require_as_asked(offer, request, chosen, folder)
        when = " at another revision" if _has_other_revision(offer, folder) else ""
        job.warn(
            f"This model was already pulled{when}, and is left unchanged. To download it again, "
            f"delete {folder}."
        )
    else:
        require_vacant(folder)
        with new_project(folder) as draft:
            origin = {"repository": offer.repository, "revision": offer.revision}
            if not chosen:
                checks = _export_project(offer, request, draft, name, job).checks
            elif original := _fetch_project(offer, chosen, draft, name, job):
                origin["original"] = original
            drafted = draft / config.name
            save_text(drafted, set_key(read_text(drafted), ["metadata"], origin))
    task = peek(config, "task")
    original = peek(config, "metadata", "original")
    return Pulled(name, folder, chosen or MODEL, task, not chosen, checks, original)
