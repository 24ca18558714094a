"""What the settings files of transformers say about the model that they lie beside."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.detectors import detector_keys
from gpux_tui.checkpoints.sentence_model import MODULES, SENTENCE_FILES, SentenceModel
from gpux_tui.checkpoints.settings_files import MAX_UNNAMED_CLASSES, SettingsFiles, as_dict
from gpux_tui.checkpoints.timm_config import TimmConfig, is_timm_config
from gpux_tui.tasks.catalogue import task_entry, task_of_architecture

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
ADDED_TOKENS = "added_tokens.json"
CHAT_TEMPLATE = "chat_template.jinja"
PROCESSOR_TEMPLATE = "chat_template.json"
GENERATION_CONFIG = "generation_config.json"
GENAI_CONFIG = "genai_config.json"
VOCABULARY = "vocab.json"
_IMAGE_PROCESSOR = "preprocessor_config.json"
_PROCESSOR = "processor_config.json"
_SPECIAL_TOKENS = "special_tokens_map.json"
SETTINGS_FILES = (
    CONFIG,
    _IMAGE_PROCESSOR,
    _PROCESSOR,
    TOKENIZER_CONFIG,
    _SPECIAL_TOKENS,
    ADDED_TOKENS,
    GENERATION_CONFIG,
    GENAI_CONFIG,
    CHAT_TEMPLATE,
    PROCESSOR_TEMPLATE,
    *SENTENCE_FILES,
)
WEIGHTS = re.compile(r"(model|pytorch_model)[-\w]*\.(safetensors|bin)")

# These types of model number their positions from one past the padding token's id.
_POSITIONS_AFTER_PADDING = (
    "camembert",
    "data2vec-text",
    "esm",
    "ibert",
    "layoutlmv3",
    "lilt",
    "longformer",
    "luke",
    "markuplm",
    "roberta",
    "roberta-prelayernorm",
    "xlm-roberta",
    "xlm-roberta-xl",
    "xmod",
)
_DEFAULT_PAD_ID = 1
_DEFAULT_LABEL_COUNT = 2
_GENERATOR = "Generation|CausalLM|Seq2Seq|EncoderDecoder|LMHead|MTModel|ForPrediction"
_TOKENIZERS_WITHOUT_TOKEN_TYPES = ("GPT2", "GPTNeoX", "Llama", "Qwen2", "TokenizersBackend")
_ACTIVATION_OF_PROBLEM = {"multi_label_classification": "sigmoid", "regression": "none"}
# A length this large means no limit, for which transformers writes 1e30.
_UNLIMITED_LENGTH = 2**24


def settings_folder(model: Path) -> Path | None:
    """Return the folder that has a model's settings files, or None if there is none."""
    candidates = [model.parent]
    if model.parent.name == "onnx":
        # A hub repository keeps its ONNX files in a folder of their own, below the settings.
        candidates.insert(0, model.parent.parent)
    for folder in candidates:
        if any((folder / name).is_file() for name in SETTINGS_FILES):
            return folder
    return None


def default_tokenizer_paths(model: Path) -> list[Path]:
    """Return the paths at which a model's tokenizer is looked for when no config names one."""
    return [folder / TOKENIZER for folder in model.parents[:2]]


def as_length(value: object) -> int | None:
    """Return a setting as a number of tokens, or None if it sets no limit."""
    if isinstance(value, int) and 0 < value < _UNLIMITED_LENGTH:
        return value
    return None


class Checkpoint(SettingsFiles):
    """A folder of settings files, interpreted as transformers does it."""

    def __init__(
        self, folder: Path, job: Job, is_original: bool = False, as_tensors: bool = False
    ) -> None:
        """Set `is_original` where the folder has all the settings files of the original model.

        With `as_tensors` the model has no task, whatever its architecture is called.
        """
        super().__init__(folder, job)
        self._is_original = is_original
        self.as_tensors = as_tensors

    def problems(self) -> list[str]:
        """Return a message for each settings file that cannot be read."""
        self.read(MODULES, list)
        for name in (*SETTINGS_FILES, *self.sentence_model.files):
            if name.endswith(".json"):
                self.read(name)
        return list(self.unreadable.values())

    @property
    def is_original(self) -> bool:
        """This is true of the original model's folder. That of an export may lack some files."""
        if self._is_original:
            return True
        return any(WEIGHTS.fullmatch(file.name) for file in self.folder.iterdir())

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.read(CONFIG))

    @property
    def processor(self) -> dict[str, Any]:
        """These are the image processor's settings, from the file that transformers would take."""
        nested = self.read(_PROCESSOR).get("image_processor")
        if isinstance(nested, dict):
            return dict(nested)
        return dict(self.read(_IMAGE_PROCESSOR))

    @property
    def feature_extractor(self) -> dict[str, Any]:
        """These are the settings for audio, from the file that transformers would take."""
        processor = self.read(_PROCESSOR)
        nested = processor.get("feature_extractor") or processor.get("audio_processor")
        if isinstance(nested, dict):
            return {"processor_class": processor.get("processor_class")} | nested
        return dict(self.read(_IMAGE_PROCESSOR))

    @cached_property
    def sentence_model(self) -> SentenceModel:
        return SentenceModel(self)

    @property
    def further_files(self) -> list[str]:
        """These are needed besides the settings files: modules, or a CTC model's tokens."""
        files = list(self.sentence_model.files)
        if self.architecture.endswith("ForCTC"):
            files.append(VOCABULARY)
        return files

    @cached_property
    def timm(self) -> TimmConfig | None:
        return TimmConfig(self.config) if is_timm_config(self.config) else None

    # The properties from here on tell what kind of model it is.

    @property
    def architecture(self) -> str:
        if self.timm:
            # These are the names under which transformers would load it.
            has_head = self.timm.class_count > 0
            return "TimmWrapperForImageClassification" if has_head else "TimmWrapperModel"
        names = self.config.get("architectures")
        if isinstance(names, list) and names:
            return str(names[0])
        return ""

    @property
    def labels(self) -> list[str]:
        if self.timm:
            return self.timm.labels
        if names := as_dict(self.config.get("id2label")):
            return [str(names.get(str(index), index)) for index in range(len(names))]
        count = self.config.get("num_labels", _DEFAULT_LABEL_COUNT)
        if count == 1:
            return ["0"]
        needs_names = task_of_architecture(self.architecture, label_count=0).tags_words
        if needs_names and count in range(MAX_UNNAMED_CLASSES):
            # transformers names them so, and leaves two such names out of the config.
            return [f"LABEL_{index}" for index in range(int(count))]
        return []

    @property
    def task(self) -> str | None:
        if self.as_tensors:
            return None
        if self.sentence_model.task:
            return self.sentence_model.task
        if self.other_generator:
            return None
        name = self.architecture
        label_count = self.timm.class_count if self.timm else len(self.labels)
        entry = task_of_architecture(name, label_count)
        has_decoder = "LMHead" in name or self.config.get("is_encoder_decoder")
        if not entry.has_head and has_decoder and not name.endswith("EncoderModel"):
            return None
        if "layout" in entry.postprocessing and not detector_keys(name, self.config):
            return None
        return entry.name or None

    @property
    def is_whisper(self) -> bool:
        return self.config.get("model_type") == "whisper"

    @property
    def has_pretraining_head(self) -> bool:
        return self.architecture.endswith(("ForMaskedLM", "ForPreTraining"))

    @property
    def other_generator(self) -> str | None:
        """This names the kind of a generating model that has no task here."""
        name = self.architecture
        if self.sentence_model.task or task_of_architecture(name, label_count=0).takes_audio:
            return None
        if not re.search(_GENERATOR, name):
            return None
        if "audio_config" in self.config or re.search("Whisper|Speech|Audio|Moonshine", name):
            return "A speech model"
        if "vision_config" in self.config or "Vision" in name:
            return "A vision-language model"
        if self.config.get("is_encoder_decoder"):
            return "An encoder-decoder model"
        return None

    @property
    def activation(self) -> str | None:
        """This names the function that follows the logits. None stands for the default softmax."""
        named = self._named_activation()
        problem = str(self.config.get("problem_type"))
        if task_entry(self.task).gives_probabilities:
            if named in ("", "identity", "softmax"):
                return _ACTIVATION_OF_PROBLEM.get(problem)
            return named
        if named == "identity":
            return "none"
        if named:
            return named
        if problem == "regression" and not self.sentence_model.is_cross_encoder:
            return "none"
        return "sigmoid"

    def _named_activation(self) -> str:
        """Return the class that sentence-transformers applies, in lower case, or an empty text."""
        qualified_name = (
            self.sentence_model.activation
            or as_dict(self.config.get("sentence_transformers")).get("activation_fn")
            or self.config.get("sbert_ce_default_activation_function")
            or ""
        )
        return str(qualified_name).rpartition(".")[2].lower()

    @property
    def has_text_pooler(self) -> bool:
        """This is true if the pooler gives the embedding. BERT's pooler has another job."""
        return self.config.get("model_type") == "clip_text_model" or self.pads_to_max_length

    # The properties from here on tell how a text becomes the model's input.

    @property
    def positions(self) -> int | None:
        """This is the number of tokens that the model has positions for."""
        config = self.config
        positions = as_length(config.get("max_position_embeddings", config.get("n_positions")))
        if positions is None:
            return None
        model_type = config.get("model_type")
        pad_id = config.get("pad_token_id")
        if model_type == "mpnet":
            pad_id = _DEFAULT_PAD_ID  # MPNet ignores its pad_token_id.
        elif model_type not in _POSITIONS_AFTER_PADDING:
            return positions
        if not isinstance(pad_id, int):
            pad_id = _DEFAULT_PAD_ID
        return as_length(positions - pad_id - 1)

    @property
    def has_position_table(self) -> bool:
        """With a table, a text longer than `positions` fails. With computed positions it runs."""
        config = self.config
        is_deberta = config.get("position_biased_input") is False
        is_t5 = "d_kv" in config
        has_rope = any("rope" in name.split("_") for name in config)
        return not (is_deberta or is_t5 or has_rope)

    @property
    def max_length(self) -> int | None:
        """This is the number of tokens to which the original truncates a text."""
        length = as_length(self.sentence_model.max_length)
        if length and not self.has_position_table:
            return length
        if length is None:
            length = as_length(self.read(TOKENIZER_CONFIG).get("model_max_length"))
        if length and self.positions:
            return min(length, self.positions)
        return length or self.positions

    @property
    def pads_left(self) -> bool:
        side = self.sentence_model.padding_side or self.read(TOKENIZER_CONFIG).get("padding_side")
        if side:
            return side == "left"
        return self.config.get("model_type") == "xlnet"

    @property
    def pads_to_max_length(self) -> bool:
        """SigLIP's text model was trained on padded texts, and reads the last position."""
        return self.config.get("model_type") in ("siglip_text_model", "siglip2_text_model")

    @property
    def omits_token_types(self) -> bool:
        settings = self.read(TOKENIZER_CONFIG)
        input_names = settings.get("model_input_names")
        if isinstance(input_names, list):
            return "token_type_ids" not in input_names
        return str(settings.get("tokenizer_class")).startswith(_TOKENIZERS_WITHOUT_TOKEN_TYPES)

    @property
    def special_tokens(self) -> dict[str, str]:
        """This maps the names that a chat template uses, such as eos_token, to their text."""
        settings = self.read(_SPECIAL_TOKENS) | self.read(TOKENIZER_CONFIG)
        tokens = {}
        for name, value in settings.items():
            text = value.get("content") if isinstance(value, dict) else value
            if "_token" in name and isinstance(text, str):
                tokens[name] = text
        return tokens

    @property
    def end_tokens(self) -> list[int]:
        """These are the ids that end an answer, according to any of the files."""
        genai_model = as_dict(self.read(GENAI_CONFIG).get("model"))
        ids = []
        for settings in (self.read(GENERATION_CONFIG), genai_model, self.config):
            written = settings.get("eos_token_id")
            if isinstance(written, list):
                ids.extend(written)
            else:
                ids.append(written)
        return sorted({token for token in ids if isinstance(token, int)})
