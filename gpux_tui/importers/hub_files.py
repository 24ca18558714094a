"""Choosing which of a repository's ONNX files make one whole model."""

import re
import tempfile
from pathlib import Path, PurePosixPath

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing, suggest
from gpux_tui.checkpoints.checkpoint import CONFIG, Checkpoint
from gpux_tui.checkpoints.part_names import pair_of, plainest_pair
from gpux_tui.importers.downloads import HubRepository, fetch
from gpux_tui.tasks.catalogue import task_entry

# This matches the words by which exporters name the parts of a model, in the path of a file.
_PART = re.compile(
    r"(?<![a-z])(text_model|vision_model|audio_model|embed_tokens|encoder|decoder|joiner|unet"
    r"|transformer|vae)(?![a-z])"
)
PULL_ORIGINAL = "Pull its original repository, which is then exported."


def _file_of_each_part(repository: HubRepository) -> dict[str, str]:
    files: dict[str, str] = {}
    for file in repository.onnx_files:
        if match := _PART.search(file.lower()):
            files.setdefault(match[1], file)
    return files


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


def _read_config(repository: HubRepository, job: Job) -> Checkpoint:
    """Return a checkpoint that has only the repository's config.json, if there is one."""
    with tempfile.TemporaryDirectory() as folder:
        if CONFIG in repository.files:
            fetch(repository, CONFIG, Path(folder), job)
        checkpoint = Checkpoint(Path(folder), Job())
        checkpoint.read(CONFIG)  # The checkpoint keeps what it has read.
    return checkpoint


def _whisper_files(repository: HubRepository, named: str | None) -> list[str]:
    files = repository.onnx_files
    default = plainest_pair(files)
    pair = pair_of(named, files) if named else default
    if pair:
        return list(pair)
    if default:
        raise GpuxError(
            f"{named} does not make a whole model with any other file of {repository.name}.",
            Advice(f"Name a file such as {default.decoder} with ", Setting.FILE, "."),
        )
    can_export = any(file.endswith(".safetensors") for file in repository.files)
    if can_export and not named:
        return []
    raise GpuxError(
        f"{repository.name} has no encoder with a merged decoder, such as encoder_model.onnx with "
        "decoder_model_merged.onnx.",
        Advice("Leave out ", Setting.FILE, " to export it.") if can_export else PULL_ORIGINAL,
    )


def choose_files(repository: HubRepository, wanted: str | None, job: Job) -> list[str]:
    """Return the model's file and then any decoder's, or nothing if the model is to be exported.

    One part of a model would run, but not give the model's answer, so it must be named.
    """
    named = _find_file(repository, wanted) if wanted is not None else None
    if not repository.onnx_files:
        return []
    file = named or repository.onnx_files[0]
    parts = _file_of_each_part(repository)
    if not parts:
        return [file]
    checkpoint = _read_config(repository, job)
    if checkpoint.is_whisper and task_entry(checkpoint.task).takes_audio:
        return _whisper_files(repository, named)
    if named or not _PART.search(file.lower()):
        return [file]
    remedy = Advice("To measure one part alone, name it with ", Setting.FILE, ".")
    if checkpoint.other_generator and checkpoint.config.get("is_encoder_decoder"):
        raise GpuxError(
            f"{repository.name} has an encoder and a decoder, and of such models only Whisper "
            "is supported.",
            remedy,
        )
    if len(parts) > 1:
        raise GpuxError(
            f"{repository.name} is a model of several parts ({listing(list(parts.values()))}), "
            "which a project cannot run together.",
            remedy,
        )
    return [file]
