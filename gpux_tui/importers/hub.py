"""Fetching a model from the Hugging Face hub, as a project that runs."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.home import data_path
from gpux_tui.base.hub import hub_errors
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_size, suggest
from gpux_tui.config.checkpoint import SETTINGS_FILES, TOKENIZER, Checkpoint
from gpux_tui.config.edits import set_key
from gpux_tui.config.storage import read_text, save_text
from gpux_tui.config.templates import new_config
from gpux_tui.importers.checkpoints import (
    export_project,
    new_project,
    require_exportable,
    require_vacant,
)
from gpux_tui.importers.conversion import Check, Conversion, ConvertRequest
from gpux_tui.importers.formats import TRANSFORMERS
from gpux_tui.importers.frameworks import choose_python
from gpux_tui.importers.project_files import MODEL, PROGRAM
from gpux_tui.model.reading import read_model
from gpux_tui.project.location import CONFIG_NAMES, peek

# Weights and vocabularies. Code and pickles are never even fetched.
_CHECKPOINT_FILE = re.compile(
    r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|vocab\.(txt|json)|merges\.txt"
    r"|(tokenizer|added_tokens)\.json|[\w.]+\.model"
)


@dataclass(frozen=True)
class Offer:
    repository: str
    revision: str | None
    files: dict[str, int | None]  # with their sizes

    @property
    def models(self) -> list[str]:
        """The plainest name first, which by convention is the full-precision model.

        Of a language model's older exports, only the merged one can start and continue a cache.
        """
        names = [name for name in self.files if name.endswith(".onnx")]
        has_encoder = any("encoder_model" in name for name in names)
        usual = ("model.onnx", *["decoder_model_merged.onnx"] * (not has_encoder))
        return sorted(names, key=lambda n: (PurePosixPath(n).name not in usual, len(n), n))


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


def look_up(repository: str, revision: str | None = None) -> Offer:
    from huggingface_hub import model_info

    repository = repository.removeprefix("https://huggingface.co/").strip("/")
    with hub_errors(repository, revision):
        info = model_info(repository, revision=revision, files_metadata=True, timeout=30)
    files = {file.rfilename: file.size for file in info.siblings or ()}
    return Offer(repository, info.sha or revision, files)


def _fetch(offer: Offer, name: str, folder: Path, job: Job, copy: bool = True) -> Path:
    """A file that is kept must be a copy, or an edit of it would damage the hub's cache."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    class Progress(tqdm):
        """Draws nothing, and tells the job."""

        def __init__(self, total: float | None = None, initial: float = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            share = self.n / self.total if self.total else None
            job.say(f"Fetching {name}: {format_size(self.n)}", share)

    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise GpuxError(f'The repository names a file outside its folder: "{name}".')
    job.say(f"Fetching {name}")
    with hub_errors(offer.repository, offer.revision, name):
        cached = hf_hub_download(
            offer.repository, name, revision=offer.revision, tqdm_class=Progress
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    if not copy:
        with suppress(OSError):  # the cache is on another disk
            path.hardlink_to(Path(cached).resolve())
            return path
    shutil.copyfile(cached, path)
    return path


def _fetch_settings(offer: Offer, folder: Path, job: Job, copy: bool = True) -> Checkpoint:
    for name in SETTINGS_FILES:
        if name in offer.files:
            _fetch(offer, name, folder, job, copy)
    checkpoint = Checkpoint(folder, Job())  # writing the config warns of a bad file
    if checkpoint.pooling_file in offer.files:
        _fetch(offer, str(checkpoint.pooling_file), folder, job, copy)
    return checkpoint


def _fetch_project(offer: Offer, chosen: str, draft: Path, name: str, job: Job) -> None:
    model = read_model(_fetch(offer, chosen, draft, job))
    extras = [sidecar.path.relative_to(draft).as_posix() for sidecar in model.sidecars]
    beside = PurePosixPath(chosen).with_name(TOKENIZER).as_posix()
    own = (PurePosixPath(chosen).with_name(each).as_posix() for each in SETTINGS_FILES)
    extras += [each for each in own if "/" in each and each in offer.files]  # as the builder's
    for extra in extras + [each for each in (TOKENIZER, beside) if each in offer.files][:1]:
        _fetch(offer, extra, draft, job)
    model.require_whole()
    _fetch_settings(offer, draft, job)
    save_text(draft / CONFIG_NAMES[0], new_config(model, draft, name, job, settings=draft))


def _export_project(
    offer: Offer, request: PullRequest, draft: Path, name: str, job: Job
) -> Conversion:
    with staging(draft) as source:
        checkpoint = _fetch_settings(offer, source, job, copy=False)
        files = [file for file in offer.files if _CHECKPOINT_FILE.fullmatch(file)]
        require_exportable(checkpoint, offer.repository, files, request.keep_program)
        python = choose_python(request.python, request.install, TRANSFORMERS, job)
        for file in files:
            _fetch(offer, file, source, job, copy=False)
        order = ConvertRequest(source, draft, keep_program=request.keep_program)
        return export_project(order, python, draft, name, job)


def _was_pulled(offer: Offer, chosen: str | None, folder: Path) -> bool:
    """Raises if the folder cannot be used."""
    source = peek(folder / CONFIG_NAMES[0], "metadata", "repository")
    if source == offer.repository and (chosen is None or (folder / chosen).is_file()):
        return True
    require_vacant(folder)
    return False


def pull(offer: Offer, request: PullRequest, job: Job) -> Pulled:
    """The project appears whole or not at all. One that is there already is left as it is."""
    file, models = request.file, offer.models
    if request.keep_program:
        if file or not any(name.endswith(".safetensors") for name in offer.files):
            raise GpuxError(
                "--keep-pt2 exports the model from its safetensors weights.",
                "Leave out --file."
                if file
                else (
                    f"{offer.repository} has no safetensors weights; pull the original repository."
                ),
            )
        models = []
    chosen = next((m for m in models if file in (None, m, PurePosixPath(m).name)), None)
    if chosen is None and file is not None:
        cause = f'{offer.repository} has no ONNX file "{file}".'
        raise GpuxError(
            cause,
            suggest(file, models) if models else "Leave out --file to export the model to ONNX.",
        )
    name = offer.repository.rpartition("/")[2]
    if chosen and chosen != models[0]:
        name += "-" + PurePosixPath(chosen).stem.removeprefix("model_")
    folder = (request.folder or data_path("models", name)).absolute()
    config, checks = folder / CONFIG_NAMES[0], []
    if _was_pulled(offer, chosen if file else None, folder):
        job.warn(
            "This model was already pulled, and is left unchanged. To download it again, delete "
            f"{folder}."
        )
        if request.keep_program and not (folder / PROGRAM).exists():
            raise GpuxError(f"{folder} has no {PROGRAM}.", "Name a new folder with --output.")
    else:
        with new_project(folder) as draft:
            if chosen:
                _fetch_project(offer, chosen, draft, name, job)
            else:
                checks = _export_project(offer, request, draft, name, job).checks
            origin = {"repository": offer.repository, "revision": offer.revision}
            drafted = draft / config.name
            save_text(drafted, set_key(read_text(drafted), ["metadata"], origin))
    return Pulled(name, folder, chosen or MODEL, peek(config, "task"), not chosen, checks)
