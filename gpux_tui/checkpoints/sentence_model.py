"""What the settings files of sentence-transformers say about a model."""

import re
from functools import cached_property
from typing import Any, NamedTuple

from gpux_tui.checkpoints.settings_files import SettingsFiles, as_dict

MODULES = "modules.json"
MODULE_CONFIG = "config.json"
MODULE_WEIGHTS = "model.safetensors"
MODEL_CONFIG = "config_sentence_transformers.json"
_ENCODER_CONFIGS = tuple(
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
SENTENCE_FILES = (MODULES, MODEL_CONFIG, *_ENCODER_CONFIGS)

# This maps the library's names to those of gpux.yml, in the order in which older files join them.
POOLING_NAMES = {
    "cls": "cls",
    "max": "max",
    "mean": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len",
    "weightedmean": "weighted_mean",
    "lasttoken": "last",
}
LAYER_KINDS = ("Dense", "LayerNorm")
MODULE_KINDS = ("Transformer", "Pooling", "Normalize", "LogitScore", *LAYER_KINDS)
_FOLDER_NAME = re.compile(r"\w[\w-]*", re.ASCII)


class Module(NamedTuple):
    kind: str  # This includes the package, unless the class is the library's own.
    folder: str


def dense_activation(config: dict[str, Any]) -> str:
    return str(config.get("activation_function", "Tanh")).rpartition(".")[2]


class SentenceModel:
    """A network and the modules that follow it. A plain checkpoint has no modules."""

    def __init__(self, files: SettingsFiles) -> None:
        self.folder = files.folder
        self._read = files.read

    @cached_property
    def modules(self) -> list[Module]:
        modules = []
        for entry in map(as_dict, self._read(MODULES, list)):
            kind = str(entry.get("type"))
            if kind.startswith("sentence_transformers."):
                kind = kind.rpartition(".")[2]
            if kind != "Dropout":
                modules.append(Module(kind, str(entry.get("path") or "")))
        return modules

    def _folders(self, *kinds: str) -> list[str]:
        folders = [module.folder for module in self.modules if module.kind in kinds]
        return [folder for folder in folders if _FOLDER_NAME.fullmatch(folder)]

    def module_config(self, folder: str) -> dict[str, Any]:
        """Return the config in a module's folder, unless the name could lead out of the model's."""
        if not _FOLDER_NAME.fullmatch(folder):
            return {}
        return dict(self._read(f"{folder}/{MODULE_CONFIG}"))

    @property
    def files(self) -> list[str]:
        """These are the files of the modules that follow the network."""
        configs = [f"{folder}/{MODULE_CONFIG}" for folder in self._folders(*MODULE_KINDS)]
        weights = [f"{folder}/{MODULE_WEIGHTS}" for folder in self.layers]
        return configs + weights

    @property
    def model_config(self) -> dict[str, Any]:
        """These are the settings of the whole model, such as its prompts."""
        if not self.modules:
            return {}
        return dict(self._read(MODEL_CONFIG))

    @cached_property
    def encoder_config(self) -> dict[str, Any]:
        """These are the settings of the first module, which holds the tokenizer and the network."""
        for name in _ENCODER_CONFIGS:
            if config := self._read(name):
                return dict(config)
        return {}

    @property
    def is_cross_encoder(self) -> bool:
        return self.model_config.get("model_type") == "CrossEncoder"

    @property
    def task(self) -> str | None:
        """This is None if no module follows the network, whose own head then decides the task."""
        if len(self.modules) < 2:
            return None
        return "score" if self.is_cross_encoder else "embed"

    # The members from here on tell how a text becomes the network's input.

    @property
    def _processing(self) -> dict[str, Any]:
        return as_dict(self.encoder_config.get("processing_kwargs"))

    @property
    def tokenizer_arguments(self) -> dict[str, Any]:
        return (
            as_dict(self.encoder_config.get("tokenizer_args"))
            | as_dict(self.encoder_config.get("processor_kwargs"))
            | as_dict(self._processing.get("common"))
            | as_dict(self._processing.get("text"))
        )

    @property
    def max_length(self) -> object:
        return (
            self.template_variables.get("max_length")
            or self.tokenizer_arguments.get("max_length")
            or self.tokenizer_arguments.get("model_max_length")
            or self.encoder_config.get("max_seq_length")
        )

    @property
    def padding_side(self) -> object:
        return self.tokenizer_arguments.get("padding_side")

    @property
    def modalities(self) -> dict[str, Any]:
        return as_dict(self.encoder_config.get("modality_config"))

    @property
    def template_variables(self) -> dict[str, Any]:
        return as_dict(self._processing.get("chat_template"))

    @property
    def message_format(self) -> object:
        """It is "flat" where a message's content is a text, and "structured" where it is parts."""
        return as_dict(self.modalities.get("message")).get("format")

    @property
    def prompts(self) -> dict[str, str]:
        written = as_dict(self.model_config.get("prompts"))
        prompts = {name: str(text or "") for name, text in written.items()}
        if not any(prompts.values()):  # The library writes empty ones for every model.
            return {}
        return prompts

    @property
    def default_prompt(self) -> object:
        if not self.prompts:
            return None
        return self.model_config.get("default_prompt_name")

    def preprocessing(self) -> dict[str, Any]:
        """Return the keys of `preprocessing` that differ from their defaults."""
        keys = {
            "lowercase": bool(self.encoder_config.get("do_lower_case")),
            "padding": self.tokenizer_arguments.get("padding") == "max_length",
            "chat_template": "message" in self.modalities,
            "prompts": self.prompts,
            "default_prompt": self.default_prompt,
        }
        return {name: value for name, value in keys.items() if value}

    # The members from here on tell how the network's output becomes the answer.

    @property
    def _pooling_config(self) -> dict[str, Any]:
        folders = self._folders("Pooling")
        return self.module_config(folders[0]) if folders else {}

    @property
    def pooling_modes(self) -> list[str]:
        config = self._pooling_config
        if named := config.get("pooling_mode"):
            if isinstance(named, list):
                return [str(mode) for mode in named]
            return [str(named)]
        # Older files have a flag for each mode.
        modes = []
        for mode in POOLING_NAMES:
            flag = f"pooling_mode_{mode}"
            if config.get(flag) or config.get(f"{flag}_token") or config.get(f"{flag}_tokens"):
                modes.append(mode)
        return modes or ["mean"]

    def pooling(self) -> dict[str, Any]:
        """Return the keys of `postprocessing` that pool the tokens."""
        keys: dict[str, Any] = {}
        modes = self.pooling_modes
        if self._pooling_config and all(mode in POOLING_NAMES for mode in modes):
            keys["pooling"] = "+".join(POOLING_NAMES[mode] for mode in modes)
        if self._pooling_config.get("include_prompt") is False:
            keys["include_prompt"] = False
        return keys

    @property
    def layers(self) -> list[str]:
        """These are the folders of the layers that follow the pooling."""
        return self._folders(*LAYER_KINDS)

    @property
    def activation(self) -> object:
        return self.model_config.get("activation_fn")

    @property
    def normalizes(self) -> bool:
        return any(module.kind == "Normalize" for module in self.modules)

    @property
    def scores_tokens(self) -> bool:
        """This is true if the score is a language model's logit for a word such as "yes"."""
        return any(module.kind == "LogitScore" for module in self.modules)

    @property
    def truncate_dim(self) -> int | None:
        size = self.model_config.get("truncate_dim")
        return size if isinstance(size, int) and size > 0 else None
