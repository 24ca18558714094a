"""From the card of an ONNX export to its original, which has the settings that the export lacks."""

import re
import shutil
from pathlib import Path

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import read_bounded, staging
from gpux_tui.base.jobs import Job
from gpux_tui.config.checkpoint import TOKENIZER, Checkpoint, settings_folder
from gpux_tui.config.inference import infer_settings
from gpux_tui.importers.downloads import fetch, fetch_settings, look_up
from gpux_tui.importers.project_files import copy_settings
from gpux_tui.model.reading import Model

CARD = "README.md"
SETTINGS_FOLDER = "gpux-settings"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_OTHER_WEIGHTS = ("finetune", "adapter", "merge")  # as a card relates a model to its base
_SAME_NETWORK = ("model_type", "hidden_size", "num_hidden_layers", "vocab_size")


def _card_data(path: Path) -> dict[str, object]:
    from huggingface_hub import ModelCard
    from yaml import YAMLError

    try:
        text = read_bounded(path, limits.SETTINGS_BYTES).decode("utf-8-sig", "replace")
        return dict(vars(ModelCard(text, ignore_metadata_errors=True).data))
    except (GpuxError, YAMLError, ValueError, TypeError, RecursionError):
        return {}


def named_original(checkpoint: Checkpoint) -> str | None:
    """Return the repository that a model was exported from, by its card or its config."""
    card = _card_data(checkpoint.folder / CARD)
    if card.get("base_model_relation") in _OTHER_WEIGHTS:
        return None
    base = card.get("base_model")
    if isinstance(base, list) and len(base) == 1:
        base = base[0]
    for name in (base, checkpoint.config.get("_name_or_path")):
        if isinstance(name, str) and _REPOSITORY.fullmatch(name):
            return name
    return None


def _is_export_of(export: Checkpoint, original: Checkpoint) -> bool:
    """A model that was trained further names its base too, which may have another head."""
    if not (export.config and original.config):
        return True
    shared = [name for name in _SAME_NETWORK if name in export.config and name in original.config]
    if any(export.config[name] != original.config[name] for name in shared):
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
            offer = look_up(name)
            original = fetch_settings(offer, scratch, job)
            if not _is_export_of(export, original):
                return export, None
            if TOKENIZER in offer.files and not any(folder.rglob(TOKENIZER)):
                fetch(offer, TOKENIZER, folder, job)
        except GpuxError as error:
            job.warn(f"The settings of its original could not be compared. {error}")
            return export, None
        copy_settings(original, folder)
    # A base with another head was trained further, so its lack of modules says nothing.
    is_same = offer.has_weights and export.architecture in ("", original.architecture)
    return Checkpoint(folder, Job(), is_original=is_same), name


def settings_for(model: Model, folder: Path, job: Job) -> Checkpoint | None:
    """Return the settings for a config in `folder`, or None if those beside the model will do.

    The model's own folder is left as it is, so its settings are copied to be added to.
    """
    place = settings_folder(model.path)
    if place is None:
        return None
    export = Checkpoint(place, Job())
    found = infer_settings(model, folder, Job())
    may_lack_modules = found.postprocessing and not export.sentence_model.modules
    if export.is_original or not (found.unsupported or may_lack_modules):
        return None
    if named_original(export) is None:
        return None
    destination = folder / SETTINGS_FOLDER
    if destination.exists():
        raise GpuxError(f"{SETTINGS_FOLDER} already exists.", "Delete it, or run init elsewhere.")
    with staging(destination) as draft:
        copy_settings(export, draft)
        for name in (CARD, TOKENIZER):
            if (place / name).is_file():
                shutil.copyfile(place / name, draft / name)
        own_files = set(draft.rglob("*"))
        is_original = add_original_settings(draft, job)[0].is_original
        if set(draft.rglob("*")) == own_files:
            return Checkpoint(place, Job(), is_original)
        draft.rename(destination)
    return Checkpoint(destination, Job(), is_original)
