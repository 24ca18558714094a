"""The task and settings of a new project, from its model and the files beside it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_from
from gpux_tui.base.text import shorten
from gpux_tui.config.checkpoint import PROCESSOR, TOKENIZER, Checkpoint, settings_folder
from gpux_tui.config.processors import NO_IMAGE_SETTINGS, image_settings
from gpux_tui.config.schema import PreprocessingSection
from gpux_tui.model.classifiers import own_classes
from gpux_tui.model.decoders import find_decoder
from gpux_tui.model.reading import Model


@dataclass
class Inferred:
    task: str | None = None
    labels: dict[str, list[str]] = field(default_factory=dict)  # by output
    preprocessing: dict[str, Any] = field(default_factory=dict)
    postprocessing: dict[str, Any] = field(default_factory=dict)


def _task_of_graph(model: Model) -> str | None:
    """scikit-learn and the boosting libraries export operators that say it."""
    operators = [node.op_type for node in model.graph.nodes if node.domain == "ai.onnx.ml"]
    if any(name.endswith("Classifier") for name in operators):
        return "classify"
    if "ArrayFeatureExtractor" in operators and own_classes(model):
        return "classify"
    return "score" if any(name.endswith("Regressor") for name in operators) else None


def _takes_image(model: Model) -> bool:
    shapes = (port.type.shape or () for port in model.inputs if "float" in port.type.dtype)
    named = any(port.name == "pixel_values" for port in model.inputs)
    return named or any(len(shape) == 4 and 3 in (shape[1], shape[3]) for shape in shapes)


def _image_keys(checkpoint: Checkpoint, job: Job) -> dict[str, Any]:
    try:
        keys = image_settings(checkpoint.processor, checkpoint.config.get("model_type", ""), job)
        PreprocessingSection.model_validate(keys)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        reason = shorten(" ".join(str(error).split()), 120)
        job.warn(f"{PROCESSOR} has a value that cannot be used, so it is ignored: {reason}")
        return {}
    return keys


def _text_keys(model: Model, checkpoint: Checkpoint, folder: Path, job: Job) -> dict[str, Any]:
    files = (place / TOKENIZER for place in (checkpoint.folder, model.path.parent))
    tokenizer = next(filter(Path.is_file, files), None)
    if tokenizer is None:
        if any(port.name == "input_ids" for port in model.inputs):
            job.warn(f"There is no {TOKENIZER}. To use text as input, set preprocessing.tokenizer.")
        return {}
    checkpoint.warn_of_text_settings()
    keys = {"tokenizer": path_from(folder, tokenizer), "max_length": checkpoint.max_length}
    return {name: value for name, value in keys.items() if value}


def _from_checkpoint(model: Model, checkpoint: Checkpoint, folder: Path, job: Job) -> Inferred:
    found = Inferred(checkpoint.task or _task_of_graph(model))
    shapes = {port.name: port.type.shape or () for port in model.outputs}
    if checkpoint.processor and any(len(port.type.shape or ()) == 4 for port in model.inputs):
        found.preprocessing = _image_keys(checkpoint, job)
    elif any(port.may_hold_ids for port in model.inputs):
        found.preprocessing = _text_keys(model, checkpoint, folder, job)
    if found.task in (None, "generate"):
        generates = "tokenizer" in found.preprocessing and find_decoder(model)
        found.task = "generate" if generates else None
    elif found.task == "embed":
        if "logits" in shapes:  # it was exported with its head for masked words
            found.task = None
        elif "sentence_embedding" in shapes:
            found.postprocessing = {"output": "sentence_embedding"}
        elif "tokenizer" in found.preprocessing or checkpoint.pooling_file:
            found.postprocessing = checkpoint.pooling()
        elif checkpoint.processor and "pooler_output" not in shapes:
            found.postprocessing = {"pooling": "cls"}
    elif checkpoint.task and (activation := checkpoint.activation):
        found.postprocessing = {"activation": activation}
    if len(labels := checkpoint.labels) > 1 and found.task != "embed":
        found.labels = {name: labels for name in shapes if shapes[name][-1:] == (len(labels),)}
    return found


def infer_settings(model: Model, folder: Path, job: Job, settings: Path | None = None) -> Inferred:
    """`folder` is the config's, and `settings` that of the files, if they are not by the model."""
    if place := settings or settings_folder(model.path):
        found = _from_checkpoint(model, Checkpoint(place, job), folder, job)
    else:
        found = Inferred(_task_of_graph(model))
    if _takes_image(model) and not found.preprocessing:
        job.warn(NO_IMAGE_SETTINGS)
    return found
