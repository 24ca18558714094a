"""The task and settings of a new project, from its model and the files beside it."""

from collections.abc import Iterable
from pathlib import Path

from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_from
from gpux_tui.base.text import shorten
from gpux_tui.checkpoints.checkpoint import TOKENIZER, TOKENIZER_CONFIG, Checkpoint, settings_folder
from gpux_tui.checkpoints.detectors import detector_keys
from gpux_tui.checkpoints.processors import NO_IMAGE_SETTINGS, image_settings
from gpux_tui.checkpoints.sentence_support import unsupported_inputs, unsupported_outputs
from gpux_tui.config.detector_settings import (
    ultralytics_postprocessing,
    ultralytics_preprocessing,
)
from gpux_tui.config.inferred import Inferred, Keys, add_unsupported
from gpux_tui.config.schema import PreprocessingSection
from gpux_tui.config.speech_inference import audio_keys, infer_speech
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.audio import waveform_input
from gpux_tui.model.signature.box_outputs import find_box_outputs
from gpux_tui.model.signature.classifiers import own_classes
from gpux_tui.model.signature.decoders import find_decoder
from gpux_tui.model.signature.images import image_input
from gpux_tui.model.signature.ultralytics import UltralyticsExport, read_ultralytics
from gpux_tui.model.types import Port
from gpux_tui.tasks.catalogue import task_entry

_UNKNOWN_POOLING = (
    "Its files do not say how to pool its tokens into one embedding (postprocessing.pooling)."
)
UNKNOWN_IMAGES = "Its files do not say how to prepare an image."
# This is what the pooler of each image model does, for a file that was exported without it.
_IMAGE_POOLINGS = {
    "deit": "cls",
    "dinov2": "cls",
    "dinov2_with_registers": "cls",
    "dinov3_vit": "cls",
    "ijepa": "mean",
    "swin": "mean",
    "swinv2": "mean",
    "vit": "cls",
    "vit_msn": "cls",
}
_IMAGE_RANK = 4
_TOKENS_RANK = 3  # Such a tensor has a vector for each token of each text.


def infer_settings(
    model: Model,
    folder: Path,
    job: Job,
    checkpoint: Checkpoint | None = None,
    is_checked: bool = False,
    task: str | None = None,
) -> Inferred:
    """Return the settings for a config in `folder`, and warn the job of any that are missing.

    By default, the checkpoint's files are those beside the model. With `is_checked`, the caller
    compares the project's pixels with the original's, so image settings that are not known here
    need not be refused. `task` is one that the user has named.
    """
    if checkpoint is None:
        checkpoint = _checkpoint_beside(model)
    export = read_ultralytics(model)
    named_task = task or (checkpoint.task if checkpoint else None)
    if task_entry(named_task).takes_audio:
        inferred = infer_speech(model, checkpoint or Checkpoint(model.path.parent, Job()), folder)
    elif export and export.layout and _takes_only_pixels(model):
        inferred = _from_ultralytics(model, export, job)
    elif checkpoint:
        inferred = _from_checkpoint(model, checkpoint, folder, job, is_checked)
    else:
        inferred = Inferred(_task_of_graph(model))
    if inferred.unsupported:
        job.warn(
            "The model can run on tensors, but predict is refused, since it would not give the "
            f"original's answers. {' '.join(inferred.unsupported)}"
        )
    if _takes_image(model) and not inferred.preprocessing:
        job.warn(NO_IMAGE_SETTINGS)
    return inferred


def _checkpoint_beside(model: Model) -> Checkpoint | None:
    folder = settings_folder(model.path)
    return Checkpoint(folder, Job()) if folder else None


def _takes_only_pixels(model: Model) -> bool:
    return [_rank(port) for port in model.inputs] == [_IMAGE_RANK]


def _from_ultralytics(model: Model, export: UltralyticsExport, job: Job) -> Inferred:
    if not export.labels:
        job.warn("The class names in the model's metadata cannot be read, so classes are numbered.")
    inferred = Inferred("detect")
    inferred.preprocessing = ultralytics_preprocessing(export, model)
    inferred.postprocessing = ultralytics_postprocessing(export)
    return inferred


def _from_checkpoint(
    model: Model, checkpoint: Checkpoint, folder: Path, job: Job, is_checked: bool
) -> Inferred:
    if checkpoint.timm and not _has_input(model, "pixel_values"):
        # Another exporter may have changed the pixels' range or order, as some taggers' did.
        return Inferred(preprocessing={"unsupported": [UNKNOWN_IMAGES]})
    preprocessing = _preprocessing_keys(model, checkpoint, folder, job, is_checked)
    task = _task_of(model, checkpoint, has_tokenizer="tokenizer" in preprocessing)
    entry = task_entry(task)
    inferred = Inferred(task, preprocessing=preprocessing)
    if "layout" in entry.postprocessing:
        return _with_detector_keys(inferred, model, checkpoint)
    if checkpoint.task and entry.postprocessing:
        inferred.postprocessing = _postprocessing_keys(model, checkpoint, folder, job)
    if checkpoint.as_tensors:
        inferred.labels = _labels_by_output(_class_logits(model), checkpoint.labels)
    elif entry.has_head:
        inferred.labels = _labels_by_output(model.outputs, checkpoint.labels)
    add_unsupported(inferred.preprocessing, checkpoint.problems())
    return inferred


def _with_detector_keys(inferred: Inferred, model: Model, checkpoint: Checkpoint) -> Inferred:
    add_unsupported(inferred.preprocessing, checkpoint.problems())
    keys = detector_keys(checkpoint.architecture, checkpoint.config)
    has_shapes = all(port.type.shape is not None for port in model.outputs)
    if has_shapes and find_box_outputs(keys["layout"], model.outputs) is None:
        # The model was exported without its head, or with other steps after it.
        return Inferred(preprocessing=inferred.preprocessing)
    if checkpoint.labels:
        keys["labels"] = checkpoint.labels
    inferred.postprocessing = keys
    inferred.dims = _dims_of_a_photo(model, inferred.preprocessing.get("custom", {}))
    return inferred


def _dims_of_a_photo(model: Model, custom: Keys) -> dict[str, int]:
    """Return the sizes that a photo of 4 by 3 gets, if they depend on its shape."""
    image = image_input(model.inputs)
    if image is None or image.size_dims is None or "shortest_edge" not in custom or "pad" in custom:
        return {}
    width = custom["shortest_edge"] * 4 // 3
    width = min(width, custom.get("longest_edge", width))
    multiple = custom.get("edge_multiple", 1)
    sides = [max(side - side % multiple, 1) for side in (width, round(width * 3 / 4))]
    return dict(zip(image.size_dims, sides, strict=True))


def _rank(port: Port) -> int:
    """Return the number of a port's axes, or 0 if that is unknown."""
    return len(port.type.shape or ())


def _has_input(model: Model, name: str) -> bool:
    return any(port.name == name for port in model.inputs)


def _output_names(model: Model) -> list[str]:
    return [port.name for port in model.outputs]


def _takes_image(model: Model) -> bool:
    if _has_input(model, "pixel_values"):
        return True
    for port in model.inputs:
        shape = port.type.shape or ()
        # The three colour channels come either first or last.
        if "float" in port.type.dtype and len(shape) == _IMAGE_RANK and 3 in (shape[1], shape[3]):
            return True
    return False


def _task_of_graph(model: Model) -> str | None:
    """Return the task that the operators of scikit-learn and the boosting libraries imply."""
    operators = [node.op_type for node in model.skeleton.graph.node if node.domain == "ai.onnx.ml"]
    if any(name.endswith("Classifier") for name in operators):
        return "classify"
    if "ArrayFeatureExtractor" in operators and own_classes(model):
        return "classify"
    if any(name.endswith("Regressor") for name in operators):
        return "score"
    return None


def _task_of(model: Model, checkpoint: Checkpoint, has_tokenizer: bool) -> str | None:
    """Return the task that the files name, provided that the graph can do it."""
    task = checkpoint.task or _task_of_graph(model)
    entry = task_entry(task)
    if entry.takes_audio:
        return None  # The user has named another task.
    if task is None or entry.generates:
        if has_tokenizer and find_decoder(model):
            return "generate"
        return None
    gives_logits = not {"logits", "prediction_logits"}.isdisjoint(_output_names(model))
    if not entry.has_head and gives_logits and not checkpoint.sentence_model.task:
        return None  # The model was exported with its head for masked words.
    return task


def _class_logits(model: Model) -> list[Port]:
    """Return the logits whose last axis may be the classes. That of a map is its width."""
    return [port for port in model.outputs if port.name == "logits" and _rank(port) < _IMAGE_RANK]


def _labels_by_output(outputs: Iterable[Port], labels: list[str]) -> dict[str, list[str]]:
    """Give the labels to each output whose last axis has one value for each of them."""
    if len(labels) < 2:
        return {}
    return {
        port.name: labels
        for port in outputs
        if port.type.shape and port.type.shape[-1] == len(labels)
    }


def _preprocessing_keys(
    model: Model, checkpoint: Checkpoint, folder: Path, job: Job, is_checked: bool
) -> Keys:
    if "sampling_rate" in checkpoint.feature_extractor:
        keys = audio_keys(model, checkpoint)
        # Without its own settings, a waveform would get the default ones.
        if "audio" in keys or waveform_input(model.inputs):
            return keys
    has_image_settings = checkpoint.processor or checkpoint.timm
    if has_image_settings and any(_rank(port) == _IMAGE_RANK for port in model.inputs):
        keys = image_keys(checkpoint)
        if is_checked and "custom" in keys:
            keys.pop("unsupported", None)
        return keys
    if any(port.may_hold_ids for port in model.inputs):
        return _text_keys(model, checkpoint, folder, job)
    if _takes_image(model) and checkpoint.config:
        return {"unsupported": [UNKNOWN_IMAGES]}
    return {}


def image_keys(checkpoint: Checkpoint) -> Keys:
    """Return the keys of `preprocessing` for the checkpoint's image settings."""
    try:
        if checkpoint.timm:
            keys = checkpoint.timm.image_settings()
        else:
            keys = image_settings(checkpoint.processor, checkpoint.config.get("model_type", ""))
        PreprocessingSection.model_validate(keys)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        reason = shorten(" ".join(str(error).split()), 120)
        return {"unsupported": [f"Its image processor has a value that cannot be used: {reason}"]}
    return keys


def _find_tokenizer(model: Model, checkpoint: Checkpoint) -> Path | None:
    for folder in (checkpoint.folder, model.path.parent):
        if (folder / TOKENIZER).is_file():
            return folder / TOKENIZER
    return None


def _text_keys(model: Model, checkpoint: Checkpoint, folder: Path, job: Job) -> Keys:
    keys: Keys = {}
    if tokenizer := _find_tokenizer(model, checkpoint):
        keys["tokenizer"] = path_from(folder, tokenizer)
        if checkpoint.max_length:
            keys["max_length"] = checkpoint.max_length
    elif _has_input(model, "input_ids"):
        job.warn(f"There is no {TOKENIZER}. To use text as input, set preprocessing.tokenizer.")
    keys |= checkpoint.sentence_model.preprocessing()
    if checkpoint.pads_to_max_length:
        keys["padding"] = True
    elif checkpoint.pads_left and ("padding" in keys or _padding_side_matters(model, checkpoint)):
        # Elsewhere the right side keeps each text's answer the same as when it is alone.
        keys["padding_side"] = "left"
    if checkpoint.omits_token_types and _has_input(model, "token_type_ids"):
        keys["token_types"] = False
    add_unsupported(keys, unsupported_inputs(checkpoint.sentence_model))
    if checkpoint.read(TOKENIZER_CONFIG).get("split_special_tokens"):
        add_unsupported(keys, ["The tokenizer's split_special_tokens is not supported."])
    return keys


def _padding_side_matters(model: Model, checkpoint: Checkpoint) -> bool:
    """Return whether the model takes texts of one fixed length, or reads the last position."""
    shapes = [port.type.shape for port in model.inputs if port.name == "input_ids"]
    has_fixed_length = any(shape and isinstance(shape[-1], int) for shape in shapes)
    return has_fixed_length or checkpoint.config.get("summary_type") == "last"


def _postprocessing_keys(model: Model, checkpoint: Checkpoint, folder: Path, job: Job) -> Keys:
    entry = task_entry(checkpoint.task)
    if checkpoint.sentence_model.task:
        keys = _module_keys(model, checkpoint, folder)
    else:
        keys = {} if entry.has_head else _pooling_keys(model, checkpoint, job)
        add_unsupported(keys, unsupported_outputs(checkpoint.sentence_model))
    if "activation" in entry.postprocessing:
        activation = checkpoint.activation
        if activation in ("sigmoid", "none"):
            keys["activation"] = activation
        elif activation is not None:
            add_unsupported(keys, [f"The activation {shorten(activation)} is not supported."])
    return keys


def _module_keys(model: Model, checkpoint: Checkpoint, folder: Path) -> Keys:
    """Return the keys for what follows the network of a sentence-transformers model."""
    sentence_model = checkpoint.sentence_model
    pooling = sentence_model.pooling()
    # That output has been through every module, but it knows nothing of a prompt.
    if "sentence_embedding" in _output_names(model) and "include_prompt" not in pooling:
        keys: Keys = {"output": "sentence_embedding"}
    else:
        keys = pooling | _keys_after_pooling(model, checkpoint, folder)
    if "normalize" in task_entry(checkpoint.task).postprocessing:
        keys["normalize"] = sentence_model.normalizes
    if sentence_model.truncate_dim:
        keys["truncate_dim"] = sentence_model.truncate_dim
    return keys


def _keys_after_pooling(model: Model, checkpoint: Checkpoint, folder: Path) -> Keys:
    """Return the keys with which a project runs the modules itself, on the vectors of tokens."""
    sentence_model = checkpoint.sentence_model
    keys: Keys = {}
    if layers := sentence_model.layers:
        keys["layers"] = [path_from(folder, checkpoint.folder / layer) for layer in layers]
    add_unsupported(keys, unsupported_outputs(sentence_model))
    gives_all_logits = any(_rank(port) == _TOKENS_RANK for port in model.outputs)
    if sentence_model.scores_tokens and gives_all_logits:
        add_unsupported(keys, ["Its LogitScore module is not in the ONNX file."])
    outputs = _output_names(model)
    if "sentence_embedding" in outputs:
        # That output would be the default, so the one with the tokens must be named.
        if "last_hidden_state" in outputs:
            keys["output"] = "last_hidden_state"
        elif "token_embeddings" in outputs:
            keys["output"] = "token_embeddings"
    return keys


def _pooling_keys(model: Model, checkpoint: Checkpoint, job: Job) -> Keys:
    """Return the pooling of an encoder that has no modules of sentence-transformers."""
    outputs = _output_names(model)
    if "sentence_embedding" in outputs:
        return {"output": "sentence_embedding"}
    if any(name.endswith("_embeds") for name in outputs):
        return {}
    if checkpoint.has_text_pooler:
        if "pooler_output" in outputs:
            return {"output": "pooler_output"}
        return {"unsupported": [_UNKNOWN_POOLING]}
    may_give_tokens = any(_rank(port) in (0, _TOKENS_RANK) for port in model.outputs)
    if not may_give_tokens:
        return {}
    if _takes_image(model):
        if "pooler_output" in outputs:
            return {}
        if pooling := _IMAGE_POOLINGS.get(str(checkpoint.config.get("model_type"))):
            return {"pooling": pooling}
    elif checkpoint.is_original:
        job.warn(
            "The checkpoint has no modules.json, so its embedding is the mean of its tokens, as "
            "in sentence-transformers."
        )
        return {"pooling": "mean"}
    return {"unsupported": [_UNKNOWN_POOLING]}
