"""The settings files that transformers and sentence-transformers keep beside a model."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import read_bounded
from gpux_tui.base.jobs import Job

CONFIG, TOKENIZER, PROCESSOR = "config.json", "tokenizer.json", "preprocessor_config.json"
_TOKENIZER_CONFIG, _MODULES = "tokenizer_config.json", "modules.json"
_ENCODER, _SENTENCES = "sentence_bert_config.json", "config_sentence_transformers.json"
_GENERATION, _GENAI = "generation_config.json", "genai_config.json"
_SPECIAL_TOKENS, CHAT_TEMPLATE = "special_tokens_map.json", "chat_template.jinja"
SETTINGS_FILES = (
    *(CONFIG, PROCESSOR, _TOKENIZER_CONFIG, _MODULES, _ENCODER, _SENTENCES),
    *(_GENERATION, _GENAI, _SPECIAL_TOKENS, CHAT_TEMPLATE),
)
_POOLINGS = {"mean": "mean", "cls": "cls", "max": "max", "lasttoken": "last"}
_AFTER_PADDING = ("roberta", "xlm-roberta", "camembert", "mpnet")  # their positions start at 2


def settings_folder(model: Path) -> Path | None:
    """A hub repository keeps its ONNX files in a folder of their own, below the settings."""
    places = model.parents[: 2 if model.parent.name == "onnx" else 1]
    found = (each for each in places[::-1] if any((each / n).is_file() for n in SETTINGS_FILES))
    return next(found, None)


class Checkpoint:
    """A file that is missing says nothing. One that cannot be read is a warning."""

    def __init__(self, folder: Path, job: Job) -> None:
        self.folder, self._job = folder, job
        self._files: dict[str, Any] = {}

    def read(self, name: str, kind: type = dict) -> Any:
        if name not in self._files:
            path, self._files[name] = self.folder / name, kind()
            try:
                if path.is_file():
                    text = read_bounded(path, limits.SETTINGS_BYTES).decode("utf-8-sig")
                    if not isinstance(content := orjson.loads(text), kind):
                        raise ValueError("its JSON has an unexpected structure")
                    self._files[name] = content
            except (GpuxError, OSError, ValueError) as error:
                self._job.warn(f"{name} cannot be read, so its settings are ignored: {error}")
        return self._files[name]

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.read(CONFIG))

    @property
    def processor(self) -> dict[str, Any]:
        return dict(self.read(PROCESSOR))

    @property
    def architecture(self) -> str:
        names = self.config.get("architectures")
        return str(names[0]) if names and isinstance(names, list) else ""

    @cached_property
    def _modules(self) -> list[tuple[str, str]]:
        """The kind and folder of each step of a sentence-transformers model."""
        steps = (step for step in self.read(_MODULES, list) if isinstance(step, dict))
        return [(str(s.get("type")).rpartition(".")[2], str(s.get("path"))) for s in steps]

    @property
    def pooling_file(self) -> str | None:
        folders = (path for kind, path in self._modules if kind == "Pooling")
        return next(
            (f"{name}/{CONFIG}" for name in folders if name.replace("_", "").isalnum()), None
        )

    @property
    def labels(self) -> list[str]:
        names = self.config.get("id2label")
        names = names if isinstance(names, dict) else {}
        return [str(names.get(str(number), number)) for number in range(len(names))]

    @property
    def task(self) -> str | None:
        if self.pooling_file:
            return "embed"
        if self.architecture.endswith("ForSequenceClassification"):
            return "score" if len(self.labels) == 1 else "classify"
        if "ForImageClassification" in self.architecture:
            return "classify"
        if self.architecture.endswith(("ForCausalLM", "LMHeadModel")) and not self.other_generator:
            return "generate"
        is_encoder = self.architecture.endswith(("Model", "ForMaskedLM"))
        has_decoder = "LMHead" in self.architecture or self.config.get("is_encoder_decoder")
        return "embed" if is_encoder and not has_decoder else None

    @property
    def other_generator(self) -> str | None:
        """The kind of a model that generates, but not from text alone or with a decoder alone."""
        config, name = self.config, self.architecture
        if not re.search("Generation|CausalLM|Seq2Seq|EncoderDecoder|LMHead", name):
            return None
        if "audio_config" in config or re.search("Whisper|Speech|Audio|Moonshine", name):
            return "A speech model"
        if "vision_config" in config or "Vision" in name:
            return "A vision-language model"
        return "An encoder-decoder model" if config.get("is_encoder_decoder") else None

    @property
    def _genai(self) -> dict[str, Any]:
        found = self.read(_GENAI).get("model")
        return found if isinstance(found, dict) else {}

    @property
    def context(self) -> int | None:
        """How many tokens a language model can attend to."""
        own = (self.config.get(name) for name in ("max_position_embeddings", "n_positions"))
        lengths = (self._genai.get("context_length"), *own, self.max_length)
        return next((n for n in lengths if isinstance(n, int) and n > 1), None)

    @property
    def end_tokens(self) -> list[int]:
        files = (self.read(_GENERATION), self._genai, self.config)
        found = (settings.get("eos_token_id") for settings in files)
        listed = (each if isinstance(each, list) else [each] for each in found)
        return sorted({token for each in listed for token in each if isinstance(token, int)})

    @property
    def special_tokens(self) -> dict[str, str]:
        """By the names that a chat template has for them, such as eos_token."""
        written = self.read(_SPECIAL_TOKENS) | self.read(_TOKENIZER_CONFIG)
        tokens = {n: v.get("content") if isinstance(v, dict) else v for n, v in written.items()}
        return {n: text for n, text in tokens.items() if "_token" in n and isinstance(text, str)}

    @property
    def chat_template(self) -> str | None:
        """The one in the tokenizer's settings. A file of its own comes before it."""
        found = self.read(_TOKENIZER_CONFIG).get("chat_template")
        if isinstance(found, list):
            named = (each for each in found if isinstance(each, dict))
            found = next((e.get("template") for e in named if e.get("name") == "default"), None)
        return found if isinstance(found, str) else None

    @property
    def max_length(self) -> int | None:
        positions = self.config.get("max_position_embeddings")
        if isinstance(positions, int) and self.config.get("model_type") in _AFTER_PADDING:
            positions -= 2
        own = self.read(_ENCODER).get("max_seq_length")
        lengths = (own or self.read(_TOKENIZER_CONFIG).get("model_max_length"), positions)
        return min((n for n in lengths if isinstance(n, int) and 0 < n < 2**24), default=None)

    def _leave_out(self, setting: str) -> None:
        self._job.warn(f"{setting} is not supported, so answers will differ from the original's.")

    def warn_of_text_settings(self) -> None:
        tokenizer = self.read(_TOKENIZER_CONFIG)
        if tokenizer.get("truncation_side") == "left":
            self._leave_out("Truncating long text from the left")
        if self.read(_ENCODER).get("do_lower_case") and not tokenizer.get("do_lower_case"):
            self._leave_out(f"do_lower_case in {_ENCODER}")
        if self.read(_SENTENCES).get("truncate_dim"):
            self._leave_out(f"truncate_dim in {_SENTENCES}")
        if prompt := self.read(_SENTENCES).get("default_prompt_name"):
            self._job.warn(
                f'The default prompt "{prompt}" is not added automatically. Add it to your texts.'
            )
        for kind, _ in self._modules:
            if kind not in ("Transformer", "Pooling", "Normalize"):
                self._leave_out(f"The {kind} step in {_MODULES}")

    def pooling(self) -> dict[str, Any]:
        if not self.pooling_file:
            self._job.warn(
                "The model does not say how to pool its tokens, so mean pooling is used. If its "
                "model card says otherwise, set postprocessing.pooling."
            )
            return {"pooling": "mean"}
        written = self.read(self.pooling_file)
        older = [name for name, is_on in written.items() if "pooling_mode_" in name and is_on]
        words = [name.removeprefix("pooling_mode_").partition("_token")[0] for name in older]
        modes = written.get("pooling_mode") or words or "mean"
        mode = "+".join(map(str, modes)) if isinstance(modes, list) else str(modes)
        if mode not in _POOLINGS:
            self._leave_out(f'The pooling "{mode}"')
        normalizes = any(kind == "Normalize" for kind, _ in self._modules)
        return {"pooling": _POOLINGS.get(mode, "mean"), "normalize": normalizes}

    @property
    def activation(self) -> str | None:
        """None for the usual softmax."""
        problem = self.config.get("problem_type")
        if self.task == "classify":
            return {"multi_label_classification": "sigmoid", "regression": "none"}.get(str(problem))
        own = self.config.get("sentence_transformers")
        named = (
            self.read(_SENTENCES).get("activation_fn")
            or (own.get("activation_fn") if isinstance(own, dict) else None)
            or self.config.get("sbert_ce_default_activation_function")
            or ("Identity" if problem == "regression" else "Sigmoid")
        )
        kind = str(named).rpartition(".")[2]
        if kind not in ("Identity", "Sigmoid"):
            self._leave_out(f"The activation {kind}")
        return "sigmoid" if kind == "Sigmoid" else "none"
