"""What a language model's settings files say of its attention, its templates and its decoding."""

import re
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import listing, shorten
from gpux_tui.config.checkpoint import (
    CONFIG,
    GENAI_CONFIG,
    GENERATION_CONFIG,
    PROCESSOR_TEMPLATE,
    TOKENIZER_CONFIG,
    Checkpoint,
)
from gpux_tui.config.generation import Penalty
from gpux_tui.config.sentence_model import as_dict
from gpux_tui.config.values import Length, Stops
from gpux_tui.model.reading import Model
from gpux_tui.model.signature import attention

NAMED_TEMPLATES = "additional_chat_templates"
_CONVERT_AGAIN = "For longer texts, export the checkpoint again with gpux convert."
# transformers gives these a window unless their config says otherwise.
_DEFAULT_WINDOWS = dict.fromkeys(("mistral", "gemma2", "gemma3_text", "cohere2"), 4096)
_RECURRENT_LAYER = re.compile("conv|mamba|linear|recurrent|hybrid")
_RECURRENT_KEY = re.compile("mamba_|conv_L_cache|state_size|linear_conv|lru_width|rescale_every")
# Each of these changes a greedy answer, unless it is empty or has the value here.
_UNSUPPORTED: dict[str, object] = {
    "num_beams": 1,
    "guidance_scale": 1,
    "encoder_repetition_penalty": 1,
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "exponential_decay_length_penalty")),
    **dict.fromkeys(("penalty_alpha", "dola_layers", "constraints", "force_words_ids")),
    **dict.fromkeys(("sequence_bias", "token_healing", "watermarking_config")),
}
_FORCED_TOKENS = ("forced_bos_token_id", "forced_eos_token_id")


class DecodingRules(BaseModel):
    """The model's own settings that change a greedy answer, by transformers' names."""

    repetition_penalty: Penalty = 1.0
    no_repeat_ngram_size: Length = 0
    min_length: Length = 0  # with the prompt
    min_new_tokens: Length | None = None
    suppress_tokens: list[Length] = Field(default_factory=list)
    begin_suppress_tokens: list[Length] = Field(default_factory=list)
    bad_words_ids: list[list[Length]] = Field(default_factory=list)
    stop_strings: Stops = Field(default_factory=list)


@dataclass(frozen=True)
class LengthLimit:
    """Past this many tokens, a graph would answer differently from its original."""

    tokens: int
    cause: str
    remedy: str


def _length(value: object) -> int | None:
    return value if isinstance(value, int) and value > 1 else None


def _builders_window(checkpoint: Checkpoint) -> dict[str, Any]:
    """The builder notes the window of these models, though it gives it to none of their layers."""
    model = as_dict(checkpoint.read(GENAI_CONFIG).get("model"))
    noted = as_dict(as_dict(model.get("decoder")).get("sliding_window"))
    if model.get("type") in ("mistral", "phi3", "phimoe") and "layers" in noted:
        return {"sliding_window": noted.get("window_size")}
    return {}


def _text_config(checkpoint: Checkpoint) -> dict[str, Any]:
    if not checkpoint.config:
        return _builders_window(checkpoint)
    return checkpoint.config | as_dict(checkpoint.config.get("text_config"))


def _layer_types(config: dict[str, Any]) -> list[str]:
    listed = config.get("layer_types") or config.get("layers_block_type")
    return [str(kind) for kind in listed] if isinstance(listed, list) else []


def own_context(checkpoint: Checkpoint) -> int | None:
    """MPT has a name of its own for it."""
    return _length(checkpoint.config.get("max_seq_len")) or checkpoint.context


def recurrent_setting(checkpoint: Checkpoint) -> str | None:
    """The setting that shows a layer with a recurrent state in place of a key-value cache."""
    config = _text_config(checkpoint)
    if kinds := _layer_types(config):
        return next((f"{kind} layers" for kind in kinds if _RECURRENT_LAYER.search(kind)), None)
    return next((key for key in config if _RECURRENT_KEY.match(key)), None)


def decoding_rules(checkpoint: Checkpoint) -> DecodingRules:
    """Raises for a setting that is not supported. Older checkpoints have them in their config."""
    if (checkpoint.folder / GENERATION_CONFIG).is_file():
        name = GENERATION_CONFIG
        written = checkpoint.read(name)
    elif checkpoint.config:
        name = CONFIG
        written = checkpoint.config
    else:
        name = GENAI_CONFIG
        written = as_dict(checkpoint.read(name).get("search"))
    given = {key: value for key, value in written.items() if value is not None}
    refused = [
        key for key, neutral in _UNSUPPORTED.items() if (given.get(key) or neutral) != neutral
    ]
    refused += [key for key in _FORCED_TOKENS if key in given]
    if refused:
        raise GpuxError(
            f"{name} sets {listing(refused)}, which would change the answers and is not supported.",
            "To generate without that, remove it from the file.",
        )
    try:
        return DecodingRules.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{first['loc'][0]} in {name} is not valid: {shorten(first['msg'], 100)}."
        raise GpuxError(cause, "Correct it, or remove it from the file.") from None


def stored_template(checkpoint: Checkpoint) -> str | None:
    """The template in the tokenizer's settings, or else in a processor's."""
    found = checkpoint.chat_template or checkpoint.read(PROCESSOR_TEMPLATE).get("chat_template")
    return found if isinstance(found, str) else None


def template_names(checkpoint: Checkpoint) -> list[str]:
    """The names of the templates, where a model has several."""
    listed = checkpoint.read(TOKENIZER_CONFIG).get("chat_template")
    if isinstance(listed, list):
        return [str(as_dict(each).get("name")) for each in listed]
    return sorted(file.stem for file in (checkpoint.folder / NAMED_TEMPLATES).glob("*.jinja"))


def _window_limits(config: dict[str, Any], model: Model) -> list[LengthLimit]:
    kinds = _layer_types(config)
    window = config.get("sliding_window", _DEFAULT_WINDOWS.get(str(config.get("model_type"))))
    sliding = kinds.count("sliding_attention")
    if not kinds and config.get("use_sliding_window") is not False:
        sliding = 1
    chunked = kinds.count("chunked_attention") if kinds else 1
    limits = []
    for name, size, layers in (
        ("sliding window", _length(window), sliding),
        ("attention chunks", _length(config.get("attention_chunk_size")), chunked),
    ):
        if size and not attention.has_window(model, size, layers):
            cause = f"{model.path.name} lacks the {name} of {size:,} tokens that its config sets"
            limits.append(LengthLimit(size, cause, _CONVERT_AGAIN))
    return limits


def _rope_limits(config: dict[str, Any], model: Model) -> list[LengthLimit]:
    rope = as_dict(config.get("rope_parameters") or config.get("rope_scaling"))
    kind = rope.get("rope_type") or rope.get("type")
    key = "original_max_position_embeddings"
    switch = _length(config.get(key) or rope.get(key))
    is_long_rope = kind == "longrope" or "long_factor" in rope
    if is_long_rope and switch and attention.rope_switch(model) != switch:
        cause = f"{model.path.name} lacks the switch to long RoPE that its config sets there"
        return [LengthLimit(switch, cause, _CONVERT_AGAIN)]
    if kind == "dynamic" and (length := _length(config.get("max_position_embeddings"))):
        return [LengthLimit(length, "dynamic RoPE scaling past that is not supported", "")]
    return []


def length_limit(checkpoint: Checkpoint, model: Model) -> LengthLimit | None:
    """The first length at which the config changes the answer in a way that the graph lacks."""
    config = _text_config(checkpoint)
    limits = [*_window_limits(config, model), *_rope_limits(config, model)]
    return min(limits, key=lambda limit: limit.tokens, default=None)
