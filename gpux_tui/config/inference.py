"""The task and settings of a new project, from its model and the files beside it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_from
from gpux_tui.base.text import shorten
from gpux_tui.config.checkpoint import TOKENIZER, TOKENIZER_CONFIG, Checkpoint, settings_folder
from gpux_tui.config.processors import NO_IMAGE_SETTINGS, image_settings
from gpux_tui.config.schema import PreprocessingSection
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.classifiers import own_classes
from gpux_tui.model.signature.decoders import find_decoder
from gpux_tui.tasks.catalogue import task_entry

Keys = dict[str, Any]
_UNKNOWN_POOLING = (
    "Its files do not say how to pool its tokens into one embedding (postprocessing.pooling)."
)
# What the pooler of each image model does, for a file that was exported without it.
_IMAGE_POOLINGS = {
    **dict.fromkeys(("deit", "dinov2", "dinov2_with_registers", "dinov3_vit", "vit"), "cls"),
    "vit_msn": "cls",
    **dict.fromkeys(("ijepa", "swin", "swinv2"), "mean"),
}


@dataclass
class Inferred:
    task: str | None = None
    labels: dict[str, list[str]] = field(default_factory=dict)  # by output
    preprocessing: Keys = field(default_factory=dict)
    postprocessing: Keys = field(default_factory=dict)

    @property
    def unsupported(self) -> list[str]:
        sections = (self.preprocessing, self.postprocessing)
        return [reason for keys in sections for reason in keys.get("unsupported", ())]


def _add_unsupported(keys: Keys, reasons: Iterable[str]) -> None:
    for reason in reasons:
        keys.setdefault("unsupported", []).append(reason)


def _task_of_graph(model: Model) -> str | None:
    """scikit-learn and the boosting libraries export operators that say it."""
    operators = [node.op_type for node in model.skeleton.graph.node if node.domain == "ai.onnx.ml"]
    if any(name.endswith("Classifier") for name in operators):
        return "classify"
    if "ArrayFeatureExtractor" in operators and own_classes(model):
        return "classify"
    return "score" if any(name.endswith("Regressor") for name in operators) else None


def _takes_image(model: Model) -> bool:
    shapes = (port.type.shape or () for port in model.inputs if "float" in port.type.dtype)
    named = any(port.name == "pixel_values" for port in model.inputs)
    return named or any(len(shape) == 4 and 3 in (shape[1], shape[3]) for shape in shapes)


def _image_keys(checkpoint: Checkpoint, is_checked: bool) -> Keys:
    try:
        keys = image_settings(checkpoint.processor, checkpoint.config.get("model_type", ""))
        PreprocessingSection.model_validate(keys)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        reason = shorten(" ".join(str(error).split()), 120)
        return {"unsupported": [f"Its image processor has a value that cannot be used: {reason}"]}
    if is_checked:
        keys.pop("unsupported", None)
    return keys


def _padding_keys(model: Model, checkpoint: Checkpoint, pads: bool) -> Keys:
    if checkpoint.pads_to_max_length:
        return {"padding": True}
    shapes = [port.type.shape for port in model.inputs if port.name == "input_ids"]
    is_fixed = any(shape and isinstance(shape[-1], int) for shape in shapes)
    reads_last_position = checkpoint.config.get("summary_type") == "last"
    # Elsewhere the right side keeps each text's answer the same as when it is alone.
    if checkpoint.pads_left and (pads or is_fixed or reads_last_position):
        return {"padding_side": "left"}
    return {}


def _text_keys(model: Model, checkpoint: Checkpoint, folder: Path, job: Job) -> Keys:
    files = (place / TOKENIZER for place in (checkpoint.folder, model.path.parent))
    tokenizer = next(filter(Path.is_file, files), None)
    keys: Keys = {}
    if tokenizer:
        keys["tokenizer"] = path_from(folder, tokenizer)
        if checkpoint.max_length:
            keys["max_length"] = checkpoint.max_length
    elif any(port.name == "input_ids" for port in model.inputs):
        job.warn(f"There is no {TOKENIZER}. To use text as input, set preprocessing.tokenizer.")
    keys |= checkpoint.sentence_model.preprocessing()
    keys |= _padding_keys(model, checkpoint, "padding" in keys)
    if checkpoint.omits_token_types and any(port.name == "token_type_ids" for port in model.inputs):
        keys["token_types"] = False
    _add_unsupported(keys, checkpoint.sentence_model.unsupported_inputs())
    if checkpoint.read(TOKENIZER_CONFIG).get("split_special_tokens"):
        _add_unsupported(keys, ["The tokenizer's split_special_tokens is not supported."])
    return keys


def _module_keys(model: Model, checkpoint: Checkpoint, folder: Path) -> Keys:
    """Return what follows the network of a sentence-transformers model."""
    modules = checkpoint.sentence_model
    keys = modules.pooling()
    outputs = [port.name for port in model.outputs]
    # That output has been through every module, but it knows nothing of a prompt.
    if "sentence_embedding" in outputs and "include_prompt" not in keys:
        keys = {"output": "sentence_embedding"}
    else:
        if modules.layers:
            keys["layers"] = [path_from(folder, checkpoint.folder / n) for n in modules.layers]
        _add_unsupported(keys, modules.unsupported_outputs())
        gives_all_logits = any(len(port.type.shape or ()) == 3 for port in model.outputs)
        if modules.scores_tokens and gives_all_logits:
            _add_unsupported(keys, ["Its LogitScore module is not in the ONNX file."])
        for name in ("token_embeddings", "last_hidden_state"):
            if "sentence_embedding" in outputs and name in outputs:
                keys["output"] = name
    if "normalize" in task_entry(checkpoint.task).postprocessing:
        keys["normalize"] = modules.normalizes
    if modules.truncate_dim:
        keys["truncate_dim"] = modules.truncate_dim
    return keys


def _pooling_keys(model: Model, checkpoint: Checkpoint, job: Job) -> Keys:
    """Return the pooling of an encoder that has no modules of sentence-transformers."""
    ranks = {port.name: len(port.type.shape or (0, 0, 0)) for port in model.outputs}
    if "sentence_embedding" in ranks:
        return {"output": "sentence_embedding"}
    if any(name.endswith("_embeds") for name in ranks):
        return {}
    if checkpoint.has_text_pooler:
        if "pooler_output" in ranks:
            return {"output": "pooler_output"}
        return {"unsupported": [_UNKNOWN_POOLING]}
    if 3 not in ranks.values():
        return {}
    if _takes_image(model):
        if "pooler_output" in ranks:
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


def _answer_keys(model: Model, checkpoint: Checkpoint, folder: Path, job: Job) -> Keys:
    keys: Keys = {}
    task = task_entry(checkpoint.task)
    if checkpoint.sentence_model.task:
        keys = _module_keys(model, checkpoint, folder)
    else:
        if not task.has_head:
            keys = _pooling_keys(model, checkpoint, job)
        _add_unsupported(keys, checkpoint.sentence_model.unsupported_outputs())
    activation = checkpoint.activation if "activation" in task.postprocessing else None
    if activation in ("sigmoid", "none"):
        keys["activation"] = activation
    elif activation is not None:
        _add_unsupported(keys, [f"The activation {shorten(activation)} is not supported."])
    return keys


def _from_checkpoint(
    model: Model, checkpoint: Checkpoint, folder: Path, job: Job, is_checked: bool
) -> Inferred:
    found = Inferred(checkpoint.task or _task_of_graph(model))
    shapes = {port.name: port.type.shape or () for port in model.outputs}
    if checkpoint.processor and any(len(port.type.shape or ()) == 4 for port in model.inputs):
        found.preprocessing = _image_keys(checkpoint, is_checked)
    elif any(port.may_hold_ids for port in model.inputs):
        found.preprocessing = _text_keys(model, checkpoint, folder, job)
    elif _takes_image(model) and checkpoint.config:
        _add_unsupported(found.preprocessing, ["Its files do not say how to prepare an image."])
    if found.task is None or task_entry(found.task).generates:
        is_decoder = "tokenizer" in found.preprocessing and find_decoder(model)
        found.task = "generate" if is_decoder else None
    elif (
        not task_entry(found.task).has_head
        and "logits" in shapes
        and not checkpoint.sentence_model.task
    ):
        found.task = None  # it was exported with its head for masked words
    elif checkpoint.task:
        found.postprocessing = _answer_keys(model, checkpoint, folder, job)
    if len(labels := checkpoint.labels) > 1 and task_entry(found.task).has_head:
        found.labels = {name: labels for name in shapes if shapes[name][-1:] == (len(labels),)}
    _add_unsupported(found.preprocessing, checkpoint.problems())
    return found


def infer_settings(
    model: Model,
    folder: Path,
    job: Job,
    checkpoint: Checkpoint | None = None,
    is_checked: bool = False,
) -> Inferred:
    """`folder` is the config's. By default, the checkpoint's files are those beside the model.

    With `is_checked`, the caller compares the project's pixels with the original's, so image
    settings that are not known here need not be refused.
    """
    if checkpoint is None and (place := settings_folder(model.path)):
        checkpoint = Checkpoint(place, Job())
    if checkpoint:
        found = _from_checkpoint(model, checkpoint, folder, job, is_checked)
    else:
        found = Inferred(_task_of_graph(model))
    if found.unsupported:
        job.warn(
            "The model can run on tensors, but predict is refused, since it would not give the "
            f"original's answers. {' '.join(found.unsupported)}"
        )
    if _takes_image(model) and not found.preprocessing:
        job.warn(NO_IMAGE_SETTINGS)
    return found
