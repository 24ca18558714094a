"""Checks of the files that a config names: its model, and the others."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.paths import exists, path_from, path_in, without_part
from gpux_tui.base.text import listing, nearest
from gpux_tui.config.diagnostics import Fix, KeyPath
from gpux_tui.config.document import Document
from gpux_tui.config.file_checks import NO_SOURCE
from gpux_tui.config.schema import Config
from gpux_tui.model.parts import EncoderDecoderModel
from gpux_tui.model.reading import Model

_SOURCE = ("model", "source")
_DECODER = ("model", "decoder")
_JOINED_MODELS_KEPT = 4


def open_model(
    document: Document, config: Config, folder: Path, read: Callable[[Path], Model]
) -> Model | None:
    """Return the model that the config names, or report why it cannot be read and return None."""
    if config.model.source == NO_SOURCE and document.has_errors:
        return None
    model = _open_file(document, _SOURCE, config.model.source, folder, read)
    if config.model.decoder is None:
        return model
    decoder = _open_file(document, _DECODER, config.model.decoder, folder, read)
    if model is None or decoder is None:
        return None
    return _joined(model, decoder)


@lru_cache(maxsize=_JOINED_MODELS_KEPT)
def _joined(encoder: Model, decoder: Model) -> Model:
    """Give the same object for the same parts, by which a reload knows that nothing has changed."""
    return EncoderDecoderModel(encoder, decoder)


def _open_file(
    document: Document, key: KeyPath, name: str, folder: Path, read: Callable[[Path], Model]
) -> Model | None:
    path = path_in(folder, name)
    if not exists(path):
        _report_missing_model(document, key, name, folder)
        return None
    try:
        model = read(path)
    except GpuxError as error:
        document.report("error", "model-unreadable", key, error.cause, error.remedy)
        return None
    except OSError as error:
        document.report("error", "model-unreadable", key, f"{error}.", "Check it.")
        return None
    for sidecar in model.sidecars:
        if problem := sidecar.problem:
            document.report("error", "external-data", key, problem.cause, problem.remedy)
    if model.custom_ops:
        cause = f"The model has custom operators: {listing(model.custom_ops)}."
        remedy = "Run it in an environment that has their library (gpux env add --library)."
        document.report("warning", "custom-ops", key, cause, remedy)
    return model


def _likely_model(missing: Path, folder: Path) -> Path | None:
    """Return the only model near a missing one, or else the one with the most similar name."""
    models: dict[str, Path] = {}
    for nearby in (folder, missing.parent):
        if exists(nearby):
            models |= {file.name: file for file in nearby.glob("*.onnx")}
    if len(models) == 1:
        return next(iter(models.values()))
    name = nearest(missing.name, models)
    return models[name] if name else None


def _report_missing_model(document: Document, key: KeyPath, source: str, folder: Path) -> None:
    cause = f"The model {source} does not exist."
    remedy = "Put it there, or correct the path."
    fix = None
    if likely := _likely_model(path_in(folder, source), folder):
        suggestion = path_from(folder, likely)
        remedy = f'Did you mean "{suggestion}"?'
        fix = Fix(f'Change to "{suggestion}"', suggestion)
    document.report("error", "model-missing", key, cause, remedy, fix)


def check_paths(document: Document, config: Config, folder: Path) -> None:
    """Warn of each file other than the model that the config names, and that does not exist."""
    files: dict[KeyPath, str | None] = {
        ("runtime", "gpu", "model"): config.runtime.gpu.model,
        ("runtime", "gpu", "encoder", "model"): config.runtime.gpu.encoder.model,
        ("runtime", "gpu", "decoder", "model"): config.runtime.gpu.decoder.model,
        ("transcription", "tokenizer"): config.transcription.tokenizer,
        ("runtime", "gpu", "data"): config.runtime.gpu.data,
        ("runtime", "calibration"): config.runtime.calibration,
        ("benchmark", "input"): config.benchmark.input,
        ("benchmark", "data"): config.benchmark.data,
        ("evaluation", "data"): config.evaluation.data,
        ("generation", "chat_template"): config.generation.chat_template,
        ("tuning", "inputs"): config.tuning.inputs,
    }
    # A tokenizer that does not look like a path may be the name of a Hugging Face model.
    tokenizer = config.preprocessing.tokenizer
    if tokenizer and (tokenizer.startswith((".", "/")) or tokenizer.endswith(".json")):
        files["preprocessing", "tokenizer"] = tokenizer
    for index, layer in enumerate(config.postprocessing.layers):
        files["postprocessing", "layers", index] = layer
    for index, name in enumerate(config.task_files):
        files["task_files", index] = name
    for path, file in files.items():
        if file and not exists(without_part(path_in(folder, file))):
            cause = f"{file} does not exist."
            remedy = "Paths are relative to this file."
            document.report("warning", "file-missing", path, cause, remedy)
