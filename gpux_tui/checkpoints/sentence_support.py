"""The steps of a sentence-transformers model that a project cannot follow."""

import re
from collections.abc import Iterator

from gpux_tui.base.text import shorten
from gpux_tui.checkpoints.sentence_model import (
    LAYER_KINDS,
    MODEL_CONFIG,
    MODULE_CONFIG,
    MODULE_KINDS,
    MODULE_WEIGHTS,
    MODULES,
    POOLING_NAMES,
    Module,
    SentenceModel,
    dense_activation,
)
from gpux_tui.checkpoints.settings_files import as_dict

_DENSE_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")
_MODULE_ORDER = re.compile(r"Transformer( LogitScore| Pooling( Dense| LayerNorm)*( Normalize)?)?")
_TEXT_MODALITIES = ("text", "message")
# These are honoured, are built into the network, or leave the answer as it is.
_ENCODER_KEYS = (
    "config_args",
    "config_kwargs",
    "do_lower_case",
    "max_seq_length",
    "modality_config",
    "model_args",
    "model_kwargs",
    "module_output_name",
    "processing_kwargs",
    "processor_kwargs",
    "tokenizer_args",
    "transformer_task",
    "unpad_inputs",
)
_TOKENIZER_KEYS = (
    "max_length",
    "model_max_length",
    "pad_to_multiple_of",
    "padding",
    "padding_side",
    "truncation",
    "trust_remote_code",
)


def unsupported_inputs(model: SentenceModel) -> Iterator[str]:
    """Name each setting that changes the tokens, and that a project cannot follow."""
    if model.modules:
        yield from _check_first_module(model)
    for name, value in model.encoder_config.items():
        if value and name not in _ENCODER_KEYS:
            yield f"The setting {shorten(name)} of sentence-transformers is not supported."
    for name, value in model.tokenizer_arguments.items():
        is_other_truncation = name == "truncation" and value not in (True, "longest_first")
        if name not in _TOKENIZER_KEYS or is_other_truncation:
            argument = shorten(f"{name}={value}")
            yield f"The tokenizer argument {argument} is not supported."
    if model.modalities and not any(name in model.modalities for name in _TEXT_MODALITIES):
        yield "A sentence-transformers model that takes no text is not supported."
    if "message" in model.modalities and model.message_format not in ("flat", "structured"):
        yield "The format of the messages for its chat template is not stated."
    if model.max_length and not isinstance(model.max_length, int):
        yield "Its maximum length is not written as a whole number."
    if model.default_prompt and str(model.default_prompt) not in model.prompts:
        yield f'Its default prompt "{shorten(str(model.default_prompt))}" is not among its prompts.'


def unsupported_outputs(model: SentenceModel) -> Iterator[str]:
    """Name each step after the network that a project cannot follow."""
    kinds = [module.kind for module in model.modules]
    if any(kind not in MODULE_KINDS for kind in kinds):
        for kind in kinds[1:]:  # The first module is reported with the inputs.
            if kind not in MODULE_KINDS:
                yield _unknown_module(kind)
        return
    if kinds and not _MODULE_ORDER.fullmatch(" ".join(kinds)):
        yield f"The order of its modules is not supported: {shorten(', '.join(kinds), 200)}."
    if model.model_config.get("truncate_dim") and not model.truncate_dim:
        yield f"The truncate_dim in {MODEL_CONFIG} is not written as a whole number."
    yield from _check_network_output(model)
    for mode in model.pooling_modes:
        if mode not in POOLING_NAMES:
            yield f'The pooling "{shorten(mode)}" is not supported.'
    for module in model.modules[1:]:
        yield from _check_later_module(model, module)


def _unknown_module(kind: str) -> str:
    return f"The module {shorten(kind)} in {MODULES} is not supported."


def _check_first_module(model: SentenceModel) -> Iterator[str]:
    module = model.modules[0]
    if module.kind != "Transformer":
        yield _unknown_module(module.kind)
    elif module.folder and not (model.folder / MODULE_CONFIG).exists():
        yield (
            f"Its network is in the folder {shorten(module.folder)}, as old versions "
            "of sentence-transformers kept it. Load it with that library and save it again."
        )


def _check_network_output(model: SentenceModel) -> Iterator[str]:
    for name in _TEXT_MODALITIES:
        modality = as_dict(model.modalities.get(name))
        method = modality.get("method", "forward")
        output = modality.get("method_output_name", "logits")
        if method != "forward":
            yield f"The method {shorten(str(method))} is not supported."
        elif output not in ("last_hidden_state", "logits"):
            yield f"Taking the network's output {shorten(str(output))} is not supported."


def _check_later_module(model: SentenceModel, module: Module) -> Iterator[str]:
    subject = f"Its {module.kind} module"
    config = model.module_config(module.folder)
    if not config and module.kind != "Normalize":
        yield f"{subject} has no {shorten(module.folder)}/{MODULE_CONFIG}."
        return
    if module.kind == "LogitScore":
        return
    weights = model.folder / module.folder / MODULE_WEIGHTS
    if module.kind in LAYER_KINDS and not weights.is_file():
        yield f"{subject} has no {module.folder}/{MODULE_WEIGHTS}."
    if module.kind == "Dense" and dense_activation(config) not in _DENSE_ACTIVATIONS:
        yield f"The activation {shorten(dense_activation(config))} is not supported."
    source = config.get("module_input_name") or "sentence_embedding"
    result = config.get("module_output_name") or source
    if source != "sentence_embedding" or result not in (source, "scores"):
        step = shorten(f"{result} from {source}")
        yield f"{subject} makes {step}, which is not supported."
    if result == "scores" and config.get("out_features") != 1:
        yield f"{subject} gives several scores, which is not supported."
