"""The settings files that transformers keeps beside a model."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import read_bounded
from gpux_tui.base.jobs import Job
from gpux_tui.config.sentence_model import MODULES, SENTENCE_FILES, SentenceModel
from gpux_tui.tasks.catalogue import task_entry, task_of_architecture

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
ADDED_TOKENS = "added_tokens.json"
CHAT_TEMPLATE = "chat_template.jinja"
PROCESSOR_TEMPLATE = "chat_template.json"
_IMAGE_PROCESSOR = "preprocessor_config.json"
_PROCESSOR = "processor_config.json"
GENERATION_CONFIG = "generation_config.json"
GENAI_CONFIG = "genai_config.json"
_SPECIAL_TOKENS = "special_tokens_map.json"
SETTINGS_FILES = (
    *(CONFIG, _IMAGE_PROCESSOR, _PROCESSOR, TOKENIZER_CONFIG, _SPECIAL_TOKENS, ADDED_TOKENS),
    *(GENERATION_CONFIG, GENAI_CONFIG, CHAT_TEMPLATE, PROCESSOR_TEMPLATE, *SENTENCE_FILES),
)
WEIGHTS = re.compile(r"(model|pytorch_model)[-\w]*\.(safetensors|bin)")
# These number their positions from one past the padding token's id.
_POSITIONS_AFTER_PADDING = (
    *("camembert", "data2vec-text", "esm", "ibert", "layoutlmv3", "lilt", "longformer", "luke"),
    *("markuplm", "roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod"),
)
_WITHOUT_TOKEN_TYPES = ("GPT2", "GPTNeoX", "Llama", "Qwen2", "TokenizersBackend")
_LONGEST = 2**24  # transformers writes 1e30 for no limit


def settings_folder(model: Path) -> Path | None:
    """A hub repository keeps its ONNX files in a folder of their own, below the settings."""
    places = model.parents[: 2 if model.parent.name == "onnx" else 1]
    found = (each for each in places[::-1] if any((each / n).is_file() for n in SETTINGS_FILES))
    return next(found, None)


def as_length(value: object) -> int | None:
    """Return a setting as a number of tokens, or None if it sets no limit."""
    if isinstance(value, int) and 0 < value < _LONGEST:
        return value
    return None


class Checkpoint:
    """A file that is missing says nothing. One that cannot be read is listed in `unreadable`."""

    def __init__(self, folder: Path, job: Job, is_original: bool = False) -> None:
        """Set `is_original` where the folder has all the settings files of the original model."""
        self.folder = folder
        self.unreadable: dict[str, str] = {}
        self._job = job
        self._is_original = is_original
        self._files: dict[str, Any] = {}

    def read(self, name: str, kind: type = dict) -> Any:
        if name in self._files:
            return self._files[name]
        path = self.folder / name
        self._files[name] = kind()
        try:
            if path.is_file():
                content = json.loads(read_bounded(path, limits.SETTINGS_BYTES))
                if not isinstance(content, kind):
                    raise ValueError("its JSON has an unexpected structure")
                self._files[name] = content
        except (GpuxError, OSError, ValueError, RecursionError) as error:
            self.unreadable[name] = f"{name} cannot be read: {str(error).rstrip('.')}."
            self._job.warn(self.unreadable[name])
        return self._files[name]

    def problems(self) -> list[str]:
        """Say which of the settings files cannot be read."""
        self.read(MODULES, list)
        for name in (*SETTINGS_FILES, *self.sentence_model.files):
            if name.endswith(".json"):
                self.read(name)
        return list(self.unreadable.values())

    @property
    def is_original(self) -> bool:
        return self._is_original or any(WEIGHTS.fullmatch(f.name) for f in self.folder.iterdir())

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.read(CONFIG))

    @property
    def processor(self) -> dict[str, Any]:
        """The image processor's settings, from the file that transformers would take."""
        nested = self.read(_PROCESSOR).get("image_processor")
        return dict(nested if isinstance(nested, dict) else self.read(_IMAGE_PROCESSOR))

    @property
    def architecture(self) -> str:
        names = self.config.get("architectures")
        return str(names[0]) if names and isinstance(names, list) else ""

    @cached_property
    def sentence_model(self) -> SentenceModel:
        return SentenceModel(self.folder, self.read)

    @property
    def labels(self) -> list[str]:
        names = self.config.get("id2label")
        names = names if isinstance(names, dict) else {}
        count = len(names) or (1 if self.config.get("num_labels") == 1 else 0)
        return [str(names.get(str(number), number)) for number in range(count)]

    @property
    def task(self) -> str | None:
        name = self.architecture
        if self.sentence_model.task:
            return self.sentence_model.task
        if self.other_generator:
            return None
        entry = task_of_architecture(name, len(self.labels))
        has_decoder = "LMHead" in name or self.config.get("is_encoder_decoder")
        if not entry.has_head and has_decoder and not name.endswith("EncoderModel"):
            return None
        return entry.name or None

    @property
    def other_generator(self) -> str | None:
        """The kind of a model that generates, but not from text alone or with a decoder alone."""
        config, name = self.config, self.architecture
        generates = re.search("Generation|CausalLM|Seq2Seq|EncoderDecoder|LMHead", name)
        if self.sentence_model.task or not generates:
            return None
        if "audio_config" in config or re.search("Whisper|Speech|Audio|Moonshine", name):
            return "A speech model"
        if "vision_config" in config or "Vision" in name:
            return "A vision-language model"
        return "An encoder-decoder model" if config.get("is_encoder_decoder") else None

    @property
    def _genai(self) -> dict[str, Any]:
        found = self.read(GENAI_CONFIG).get("model")
        return found if isinstance(found, dict) else {}

    @property
    def context(self) -> int | None:
        """How many tokens a language model can attend to."""
        own = (self.config.get(name) for name in ("max_position_embeddings", "n_positions"))
        lengths = (self._genai.get("context_length"), *own, self.max_length)
        return next((n for n in lengths if isinstance(n, int) and n > 1), None)

    @property
    def end_tokens(self) -> list[int]:
        files = (self.read(GENERATION_CONFIG), self._genai, self.config)
        found = (settings.get("eos_token_id") for settings in files)
        listed = (each if isinstance(each, list) else [each] for each in found)
        return sorted({token for each in listed for token in each if isinstance(token, int)})

    @property
    def special_tokens(self) -> dict[str, str]:
        """By the names that a chat template has for them, such as eos_token."""
        written = self.read(_SPECIAL_TOKENS) | self.read(TOKENIZER_CONFIG)
        tokens = {n: v.get("content") if isinstance(v, dict) else v for n, v in written.items()}
        return {n: text for n, text in tokens.items() if "_token" in n and isinstance(text, str)}

    @property
    def chat_template(self) -> str | None:
        """The one in the tokenizer's settings. A file of its own comes before it."""
        found = self.read(TOKENIZER_CONFIG).get("chat_template")
        if isinstance(found, list):
            named = (each for each in found if isinstance(each, dict))
            found = next((e.get("template") for e in named if e.get("name") == "default"), None)
        return found if isinstance(found, str) else None

    @property
    def positions(self) -> int | None:
        """The number of tokens that the model has positions for."""
        config = self.config
        positions = as_length(config.get("max_position_embeddings", config.get("n_positions")))
        if positions is None:
            return None
        if config.get("model_type") == "mpnet":  # which ignores its pad_token_id
            return as_length(positions - 2)
        if config.get("model_type") in _POSITIONS_AFTER_PADDING:
            padding = config.get("pad_token_id")
            return as_length(positions - 1 - (padding if isinstance(padding, int) else 1))
        return positions

    @property
    def has_position_table(self) -> bool:
        """Whether a text longer than `positions` fails, which it does not with computed ones."""
        config = self.config
        if config.get("position_biased_input") is False or "d_kv" in config:  # DeBERTa and T5
            return False
        return not any("rope" in name.split("_") for name in config)

    @property
    def max_length(self) -> int | None:
        chosen = as_length(self.sentence_model.max_length)
        if chosen and not self.has_position_table:
            return chosen
        length = chosen or as_length(self.read(TOKENIZER_CONFIG).get("model_max_length"))
        return min(filter(None, (length, self.positions)), default=None)

    @property
    def activation(self) -> str | None:
        """The name of what follows the logits, in lower case. None is the usual softmax."""
        problem = self.config.get("problem_type")
        own = self.config.get("sentence_transformers")
        named = (
            self.sentence_model.activation
            or (own.get("activation_fn") if isinstance(own, dict) else None)
            or self.config.get("sbert_ce_default_activation_function")
        )
        kind = str(named or "").rpartition(".")[2].lower()
        if task_entry(self.task).gives_probabilities:
            if kind not in ("", "identity", "softmax"):
                return kind
            return {"multi_label_classification": "sigmoid", "regression": "none"}.get(str(problem))
        if kind:
            return "none" if kind == "identity" else kind
        is_regression = problem == "regression" and not self.sentence_model.is_cross_encoder
        return "none" if is_regression else "sigmoid"

    @property
    def pads_left(self) -> bool:
        usual = "left" if self.config.get("model_type") == "xlnet" else "right"
        side = self.sentence_model.padding_side or self.read(TOKENIZER_CONFIG).get("padding_side")
        return (side or usual) == "left"

    @property
    def pads_to_max_length(self) -> bool:
        """SigLIP's text model was trained so, and reads the last position."""
        return self.config.get("model_type") in ("siglip_text_model", "siglip2_text_model")

    @property
    def has_text_pooler(self) -> bool:
        """Whether the pooler gives the embedding, unlike BERT's, which has another job."""
        return self.config.get("model_type") == "clip_text_model" or self.pads_to_max_length

    @property
    def omits_token_types(self) -> bool:
        settings = self.read(TOKENIZER_CONFIG)
        names = settings.get("model_input_names")
        if isinstance(names, list):
            return "token_type_ids" not in names
        return str(settings.get("tokenizer_class")).startswith(_WITHOUT_TOKEN_TYPES)
