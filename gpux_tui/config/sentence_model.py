"""The settings files that sentence-transformers adds to a checkpoint."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gpux_tui.base.text import shorten

MODULES = "modules.json"
MODULE_CONFIG = "config.json"
MODULE_WEIGHTS = "model.safetensors"
_MODEL_CONFIG = "config_sentence_transformers.json"
_ENCODER_CONFIGS = tuple(
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
SENTENCE_FILES = (MODULES, _MODEL_CONFIG, *_ENCODER_CONFIGS)
DENSE_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")
# The library's names and ours, in the order in which its older files join them.
_POOLINGS = {
    "cls": "cls",
    "max": "max",
    "mean": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len",
    "weightedmean": "weighted_mean",
    "lasttoken": "last",
}
_LAYERS = ("Dense", "LayerNorm")
_KINDS = ("Transformer", "Pooling", "Normalize", "LogitScore", *_LAYERS)
_SUPPORTED_ORDER = re.compile(
    r"Transformer( LogitScore| Pooling( Dense| LayerNorm)*( Normalize)?)?"
)
_FOLDER_NAME = re.compile(r"\w[\w-]*", re.ASCII)
# These are honoured, are built into the network, or leave the answer as it is.
_ENCODER_KEYS = (
    *("max_seq_length", "do_lower_case", "transformer_task", "modality_config"),
    *("module_output_name", "processing_kwargs", "unpad_inputs", "tokenizer_args"),
    *("processor_kwargs", "model_args", "model_kwargs", "config_args", "config_kwargs"),
)
_TOKENIZER_KEYS = (
    *("max_length", "model_max_length", "padding", "padding_side", "pad_to_multiple_of"),
    *("trust_remote_code", "truncation"),
)


class Module(NamedTuple):
    kind: str  # with its package, unless it is the library's own
    folder: str


def as_dict(value: object) -> dict[str, Any]:
    """Return a value from a settings file if it is a JSON object, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def _unknown_module(kind: str) -> str:
    return f"The module {shorten(kind)} in {MODULES} is not supported."


def dense_activation(config: dict[str, Any]) -> str:
    return str(config.get("activation_function", "Tanh")).rpartition(".")[2]


class SentenceModel:
    def __init__(self, folder: Path, read: Callable[..., Any]) -> None:
        self._folder = folder
        self._read = read

    @cached_property
    def modules(self) -> list[Module]:
        found = []
        for step in map(as_dict, self._read(MODULES, list)):
            kind = str(step.get("type"))
            if kind.startswith("sentence_transformers."):
                kind = kind.rpartition(".")[2]
            if kind != "Dropout":
                found.append(Module(kind, str(step.get("path") or "")))
        return found

    def _folders(self, *kinds: str) -> list[str]:
        folders = (module.folder for module in self.modules if module.kind in kinds)
        return [folder for folder in folders if _FOLDER_NAME.fullmatch(folder)]

    def _module_config(self, folder: str) -> dict[str, Any]:
        return dict(self._read(f"{folder}/{MODULE_CONFIG}"))

    @property
    def files(self) -> list[str]:
        """The files of the modules that follow the network."""
        configs = self._folders(*_KINDS)
        names = [f"{folder}/{MODULE_CONFIG}" for folder in configs]
        return names + [f"{folder}/{MODULE_WEIGHTS}" for folder in self.layers]

    @property
    def _model(self) -> dict[str, Any]:
        return dict(self._read(_MODEL_CONFIG)) if self.modules else {}

    @cached_property
    def _encoder(self) -> dict[str, Any]:
        return dict(next(filter(None, map(self._read, _ENCODER_CONFIGS)), {}))

    @property
    def is_cross_encoder(self) -> bool:
        return self._model.get("model_type") == "CrossEncoder"

    @property
    def task(self) -> str | None:
        """Return None where the network's own head decides."""
        if len(self.modules) < 2:
            return None
        return "score" if self.is_cross_encoder else "embed"

    @property
    def activation(self) -> object:
        return self._model.get("activation_fn")

    @property
    def _processing(self) -> dict[str, Any]:
        return as_dict(self._encoder.get("processing_kwargs"))

    @property
    def _tokenizer_arguments(self) -> dict[str, Any]:
        return (
            as_dict(self._encoder.get("tokenizer_args"))
            | as_dict(self._encoder.get("processor_kwargs"))
            | as_dict(self._processing.get("common"))
            | as_dict(self._processing.get("text"))
        )

    @property
    def max_length(self) -> object:
        arguments = self._tokenizer_arguments
        return (
            self.template_variables.get("max_length")
            or arguments.get("max_length")
            or arguments.get("model_max_length")
            or self._encoder.get("max_seq_length")
        )

    @property
    def padding_side(self) -> object:
        return self._tokenizer_arguments.get("padding_side")

    @property
    def _modalities(self) -> dict[str, Any]:
        return as_dict(self._encoder.get("modality_config"))

    @property
    def template_variables(self) -> dict[str, Any]:
        return as_dict(self._processing.get("chat_template"))

    @property
    def message_format(self) -> object:
        """It is "flat" where a message's content is a text, and "structured" where it is parts."""
        return as_dict(self._modalities.get("message")).get("format")

    @property
    def _prompts(self) -> dict[str, str]:
        written = as_dict(self._model.get("prompts"))
        prompts = {name: str(text or "") for name, text in written.items()}
        if not any(prompts.values()):  # the library writes empty ones for every model
            return {}
        return prompts

    def preprocessing(self) -> dict[str, Any]:
        keys = {
            "lowercase": bool(self._encoder.get("do_lower_case")),
            "padding": self._tokenizer_arguments.get("padding") == "max_length",
            "chat_template": "message" in self._modalities,
            "prompts": self._prompts,
            "default_prompt": self._prompts and self._model.get("default_prompt_name"),
        }
        return {name: value for name, value in keys.items() if value}

    @property
    def layers(self) -> list[str]:
        """The folders of the layers that follow the pooling."""
        return self._folders(*_LAYERS)

    @property
    def _pooling(self) -> dict[str, Any]:
        folders = self._folders("Pooling")
        return self._module_config(folders[0]) if folders else {}

    @property
    def _pooling_modes(self) -> list[str]:
        written = self._pooling
        if named := written.get("pooling_mode"):
            return list(map(str, named)) if isinstance(named, list) else [str(named)]
        switched_on = []
        for mode in _POOLINGS:
            if any(written.get(f"pooling_mode_{mode}{end}") for end in ("", "_token", "_tokens")):
                switched_on.append(mode)
        return switched_on or ["mean"]

    def pooling(self) -> dict[str, Any]:
        """Return the keys of `postprocessing` that pool the tokens."""
        keys: dict[str, Any] = {}
        modes = self._pooling_modes
        if self._pooling and set(modes) <= set(_POOLINGS):
            keys["pooling"] = "+".join(_POOLINGS[mode] for mode in modes)
        if self._pooling.get("include_prompt") is False:
            keys["include_prompt"] = False
        return keys

    @property
    def normalizes(self) -> bool:
        return any(module.kind == "Normalize" for module in self.modules)

    @property
    def scores_tokens(self) -> bool:
        """Whether its score is a language model's logit for a word such as "yes"."""
        return any(module.kind == "LogitScore" for module in self.modules)

    @property
    def truncate_dim(self) -> int | None:
        size = self._model.get("truncate_dim")
        return size if isinstance(size, int) and size > 0 else None

    def unsupported_inputs(self) -> Iterator[str]:
        """Name each setting that changes the tokens, and that a project cannot follow."""
        if self.modules and self.modules[0].kind != "Transformer":
            yield _unknown_module(self.modules[0].kind)
        elif (
            self.modules and self.modules[0].folder and not (self._folder / MODULE_CONFIG).exists()
        ):
            yield (
                f"Its network is in the folder {shorten(self.modules[0].folder)}, as old versions "
                "of sentence-transformers kept it. Load it with that library and save it again."
            )
        for name, value in self._encoder.items():
            if value and name not in _ENCODER_KEYS:
                yield f"The setting {shorten(name)} of sentence-transformers is not supported."
        for name, value in self._tokenizer_arguments.items():
            is_other_cut = name == "truncation" and value not in (True, "longest_first")
            if name not in _TOKENIZER_KEYS or is_other_cut:
                yield f"The tokenizer argument {shorten(f'{name}={value}')} is not supported."
        if self._modalities and not self._modalities.keys() & {"text", "message"}:
            yield "A sentence-transformers model that takes no text is not supported."
        if "message" in self._modalities and self.message_format not in ("flat", "structured"):
            yield "The format of the messages for its chat template is not stated."
        if self.max_length and not isinstance(self.max_length, int):
            yield "Its maximum length is not written as a whole number."
        default = self._model.get("default_prompt_name")
        if default and self._prompts and str(default) not in self._prompts:
            yield f'Its default prompt "{shorten(str(default))}" is not among its prompts.'

    def unsupported_outputs(self) -> Iterator[str]:
        """Name each step after the network that a project cannot follow."""
        kinds = [module.kind for module in self.modules]
        if not set(kinds) <= set(_KINDS):
            yield from (_unknown_module(kind) for kind in kinds[1:] if kind not in _KINDS)
            return
        if kinds and not _SUPPORTED_ORDER.fullmatch(" ".join(kinds)):
            yield f"The order of its modules is not supported: {shorten(', '.join(kinds), 200)}."
        if self._model.get("truncate_dim") and not self.truncate_dim:
            yield f"The truncate_dim in {_MODEL_CONFIG} is not written as a whole number."
        for name in ("text", "message"):
            way = as_dict(self._modalities.get(name))
            output = way.get("method_output_name", "logits")
            if way.get("method", "forward") != "forward":
                yield f"The method {shorten(str(way['method']))} is not supported."
            elif output not in ("last_hidden_state", "logits"):
                yield f"Taking the network's output {shorten(str(output))} is not supported."
        for mode in self._pooling_modes:
            if mode not in _POOLINGS:
                yield f'The pooling "{shorten(mode)}" is not supported.'
        for module in self.modules[1:]:
            yield from self._unsupported_in(module)

    def _unsupported_in(self, module: Module) -> Iterator[str]:
        name = f"Its {module.kind} module"
        config = (
            self._module_config(module.folder)
            if module.folder in self._folders(module.kind)
            else {}
        )
        if not config and module.kind != "Normalize":
            yield f"{name} has no {shorten(module.folder)}/{MODULE_CONFIG}."
            return
        if module.kind in _LAYERS and not (self._folder / module.folder / MODULE_WEIGHTS).is_file():
            yield f"{name} has no {module.folder}/{MODULE_WEIGHTS}."
        if module.kind == "Dense" and dense_activation(config) not in DENSE_ACTIVATIONS:
            yield f"The activation {shorten(dense_activation(config))} is not supported."
        if module.kind == "LogitScore":
            return
        source = config.get("module_input_name") or "sentence_embedding"
        result = config.get("module_output_name") or source
        if source != "sentence_embedding" or result not in (source, "scores"):
            yield f"{name} makes {shorten(f'{result} from {source}')}, which is not supported."
        if result == "scores" and config.get("out_features") != 1:
            yield f"{name} gives several scores, which is not supported."
