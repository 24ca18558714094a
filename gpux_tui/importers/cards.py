"""From the card of an ONNX export to its original, which has the settings that the export lacks."""

import re
import shutil
from pathlib import Path

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import read_bounded, staging
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import TOKENIZER, Checkpoint, settings_folder
from gpux_tui.config.inference import infer_settings
from gpux_tui.importers.downloads import fetch, fetch_settings, look_up
from gpux_tui.importers.project_files import copy_settings
from gpux_tui.model.reading import Model

CARD = "README.md"
SETTINGS_FOLDER = "gpux-settings"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# A card names one of these relations to its base if the model's weights are not the base's.
_RETRAINED_RELATIONS = ("finetune", "adapter", "merge")
_NETWORK_KEYS = ("model_type", "hidden_size", "num_hidden_layers", "vocab_size")


def _read_card(path: Path) -> dict[str, object]:
    """Return the metadata of a model card, or nothing if it cannot be read."""
    from huggingface_hub import ModelCard
    from yaml import YAMLError

    try:
        text = read_bounded(path, limits.SETTINGS_BYTES).decode("utf-8-sig", "replace")
        return dict(vars(ModelCard(text, ignore_metadata_errors=True).data))
    except (GpuxError, YAMLError, ValueError, TypeError, RecursionError):
        return {}


def named_original(checkpoint: Checkpoint) -> str | None:
    """Return the repository that a model was exported from, by its card or its config."""
    card = _read_card(checkpoint.folder / CARD)
    if card.get("base_model_relation") in _RETRAINED_RELATIONS:
        return None
    base = card.get("base_model")
    if isinstance(base, list) and len(base) == 1:
        base = base[0]
    for name in (base, checkpoint.config.get("_name_or_path")):
        if isinstance(name, str) and _REPOSITORY.fullmatch(name):
            return name
    return None


def _is_export_of(export: Checkpoint, original: Checkpoint) -> bool:
    """Return whether the two have the same network and the same kind of head.

    A model that was trained further names its base too, which may have another head.
    """
    if not export.config or not original.config:
        return True
    for key in _NETWORK_KEYS:
        is_in_both = key in export.config and key in original.config
        if is_in_both and export.config[key] != original.config[key]:
            return False
    return export.task == original.task or export.architecture == original.architecture


def add_original_settings(folder: Path, job: Job) -> tuple[Checkpoint, str | None]:
    """Add the settings that an export's folder lacks. Return them all, and the original's name."""
    export = Checkpoint(folder, Job())
    name = named_original(export)
    if name is None:
        return export, None
    with staging(folder) as scratch:
        try:
            repository = look_up(name)
            original = fetch_settings(repository, scratch, job)
            if not _is_export_of(export, original):
                return export, None
            if TOKENIZER in repository.files and not any(folder.rglob(TOKENIZER)):
                fetch(repository, TOKENIZER, folder, job)
        except GpuxError as error:
            job.warn("The settings of its original could not be compared. " + str(error))
            return export, None
        copy_settings(original, folder)
    # A base with another head was trained further, so its lack of modules says nothing.
    has_same_head = export.architecture in ("", original.architecture)
    return Checkpoint(folder, Job(), is_original=repository.has_weights and has_same_head), name


def _needs_original(model: Model, export: Checkpoint, folder: Path) -> bool:
    """Return whether the settings beside the model may be incomplete."""
    inferred = infer_settings(model, folder, Job())
    if export.is_original:
        return False
    if inferred.unsupported:
        return True
    # The original may have modules of sentence-transformers, which change the postprocessing.
    return bool(inferred.postprocessing) and not export.sentence_model.modules


def settings_for(model: Model, folder: Path, job: Job) -> Checkpoint | None:
    """Return the settings for a config in `folder`, or None if those beside the model will do.

    The model's own folder is left as it is, so the original's settings are added to a copy.
    """
    export_folder = settings_folder(model.path)
    if export_folder is None:
        return None
    export = Checkpoint(export_folder, Job())
    if not _needs_original(model, export, folder) or named_original(export) is None:
        return None
    destination = folder / SETTINGS_FOLDER
    if destination.exists():
        raise GpuxError(f"{SETTINGS_FOLDER} already exists.", "Delete it, or run init elsewhere.")
    with staging(destination) as draft:
        copy_settings(export, draft)
        for name in (CARD, TOKENIZER):
            if (export_folder / name).is_file():
                shutil.copyfile(export_folder / name, draft / name)
        files_before = set(draft.rglob("*"))
        completed, _ = add_original_settings(draft, job)
        is_original = completed.is_original
        if set(draft.rglob("*")) == files_before:
            # The original had nothing to add, so the copy is not needed.
            return Checkpoint(export_folder, Job(), is_original)
        draft.rename(destination)
    return Checkpoint(destination, Job(), is_original)
