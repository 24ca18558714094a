"""What a language model's settings files say of its attention and its decoding."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError, field_validator

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import listing, shorten
from gpux_tui.checkpoints.checkpoint import CONFIG, GENAI_CONFIG, GENERATION_CONFIG, Checkpoint
from gpux_tui.checkpoints.settings_files import as_dict
from gpux_tui.model.reading import Model
from gpux_tui.model.signature import attention

_CONVERT_AGAIN = "For longer texts, export the checkpoint again with gpux convert."
# transformers gives these types of model a sliding window unless their config says otherwise.
_DEFAULT_WINDOWS = {"mistral": 4096, "gemma2": 4096, "gemma3_text": 4096, "cohere2": 4096}
_RECURRENT_LAYER = re.compile("conv|mamba|linear|recurrent|hybrid")
_RECURRENT_KEY = re.compile("mamba_|conv_L_cache|state_size|linear_conv|lru_width|rescale_every")
# Each of these changes a greedy answer, unless it is empty or has the neutral value given here.
_UNSUPPORTED_SETTINGS = {
    "num_beams": 1,
    "guidance_scale": 1,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": None,
    "exponential_decay_length_penalty": None,
    "penalty_alpha": None,
    "dola_layers": None,
    "constraints": None,
    "force_words_ids": None,
    "sequence_bias": None,
    "token_healing": None,
    "watermarking_config": None,
}
# These change an answer whatever their value, since 0 is a token too.
_FORCED_TOKENS = ("forced_bos_token_id", "forced_eos_token_id")

_Natural = Annotated[int, Field(ge=0, le=2**62)]
_StopString = Annotated[str, Field(min_length=1, max_length=limits.STOP_CHARACTERS)]


class DecodingRules(BaseModel):
    """The model's own settings that change a greedy answer, by transformers' names."""

    repetition_penalty: float = Field(1.0, ge=0.01, le=100)
    no_repeat_ngram_size: _Natural = 0
    min_length: _Natural = 0  # This counts the prompt too.
    min_new_tokens: _Natural | None = None
    suppress_tokens: list[_Natural] = Field(default_factory=list)
    begin_suppress_tokens: list[_Natural] = Field(default_factory=list)
    bad_words_ids: list[list[_Natural]] = Field(default_factory=list)
    stop_strings: list[_StopString] = Field(default_factory=list, max_length=limits.STOPS)

    @field_validator("stop_strings", mode="before")
    @classmethod
    def _accept_one_string(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value


@dataclass(frozen=True)
class LengthLimit:
    """Past this many tokens, a graph would answer differently from its original."""

    tokens: int
    cause: str
    remedy: str


def _generation_settings(checkpoint: Checkpoint) -> tuple[str, dict[str, Any]]:
    """Return the name of the file that has the settings for decoding, and those settings."""
    if (checkpoint.folder / GENERATION_CONFIG).is_file():
        return GENERATION_CONFIG, checkpoint.read(GENERATION_CONFIG)
    if checkpoint.config:  # Older checkpoints have them in their config.
        return CONFIG, checkpoint.config
    return GENAI_CONFIG, as_dict(checkpoint.read(GENAI_CONFIG).get("search"))


def _unsupported_settings(settings: dict[str, Any]) -> list[str]:
    names = []
    for name, neutral in _UNSUPPORTED_SETTINGS.items():
        if settings.get(name) and settings[name] != neutral:
            names.append(name)
    return names + [name for name in _FORCED_TOKENS if name in settings]


def decoding_rules(checkpoint: Checkpoint) -> DecodingRules:
    """Return the model's rules for decoding, or raise if one of them is not supported."""
    file, written = _generation_settings(checkpoint)
    settings = {name: value for name, value in written.items() if value is not None}
    if refused := _unsupported_settings(settings):
        raise GpuxError(
            f"{file} sets {listing(refused)}, which would change the answers and is not supported.",
            "To generate without that, remove it from the file.",
        )
    try:
        return DecodingRules.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{first['loc'][0]} in {file} is not valid: {shorten(first['msg'], 100)}."
        raise GpuxError(cause, "Correct it, or remove it from the file.") from None


def _token_count(value: object) -> int | None:
    return value if isinstance(value, int) and value > 1 else None


def _genai_model(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return what the model builder of onnxruntime-genai has noted about the model."""
    return as_dict(checkpoint.read(GENAI_CONFIG).get("model"))


def own_context(checkpoint: Checkpoint) -> int | None:
    """Return how many tokens the model can attend to, or None if no file says so."""
    config = checkpoint.config
    return (
        _token_count(config.get("max_seq_len"))  # This is MPT's name for it.
        or _token_count(_genai_model(checkpoint).get("context_length"))
        or _token_count(config.get("max_position_embeddings"))
        or _token_count(config.get("n_positions"))
        or _token_count(checkpoint.max_length)
    )


def _text_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the config of the text decoder, or what is known of it without a config.json."""
    if checkpoint.config:
        return checkpoint.config | as_dict(checkpoint.config.get("text_config"))
    model = _genai_model(checkpoint)
    decoder = as_dict(model.get("decoder"))
    window = as_dict(decoder.get("sliding_window"))
    # The builder notes the window of these models, though it gives it to none of their layers.
    if model.get("type") in ("mistral", "phi3", "phimoe") and "layers" in window:
        return {"sliding_window": window.get("window_size")}
    return {}


def _layer_types(config: dict[str, Any]) -> list[str]:
    written = config.get("layer_types") or config.get("layers_block_type")
    if not isinstance(written, list):
        return []
    return [str(layer_type) for layer_type in written]


def recurrent_setting(checkpoint: Checkpoint) -> str | None:
    """Return a setting that shows a layer with a recurrent state in place of a key-value cache."""
    config = _text_config(checkpoint)
    layer_types = _layer_types(config)
    if layer_types:
        settings = [f"{kind} layers" for kind in layer_types if _RECURRENT_LAYER.search(kind)]
    else:
        settings = [name for name in config if _RECURRENT_KEY.match(name)]
    return settings[0] if settings else None


def _window_limits(config: dict[str, Any], model: Model) -> list[LengthLimit]:
    layer_types = _layer_types(config)
    if layer_types:
        sliding_layers = layer_types.count("sliding_attention")
        chunked_layers = layer_types.count("chunked_attention")
    else:
        # The config does not say which layers have a window, so one such layer will do.
        sliding_layers = 0 if config.get("use_sliding_window") is False else 1
        chunked_layers = 1
    default_window = _DEFAULT_WINDOWS.get(str(config.get("model_type")))
    windows = (
        ("sliding window", config.get("sliding_window", default_window), sliding_layers),
        ("attention chunks", config.get("attention_chunk_size"), chunked_layers),
    )
    length_limits = []
    for name, written_size, layer_count in windows:
        size = _token_count(written_size)
        if size and not attention.has_window(model, size, layer_count):
            cause = f"{model.path.name} lacks the {name} of {size:,} tokens that its config sets"
            length_limits.append(LengthLimit(size, cause, _CONVERT_AGAIN))
    return length_limits


def _rope_limits(config: dict[str, Any], model: Model) -> list[LengthLimit]:
    rope = as_dict(config.get("rope_parameters") or config.get("rope_scaling"))
    rope_type = rope.get("rope_type") or rope.get("type")
    if rope_type == "longrope" or "long_factor" in rope:
        key = "original_max_position_embeddings"
        switch = _token_count(config.get(key) or rope.get(key))
        if switch and attention.rope_switch(model) != switch:
            cause = f"{model.path.name} lacks the switch to long RoPE that its config sets there"
            return [LengthLimit(switch, cause, _CONVERT_AGAIN)]
    positions = _token_count(config.get("max_position_embeddings"))
    if rope_type == "dynamic" and positions:
        return [LengthLimit(positions, "dynamic RoPE scaling past that is not supported", "")]
    return []


def length_limit(checkpoint: Checkpoint, model: Model) -> LengthLimit | None:
    """Return the first length at which the config asks for something that the graph lacks."""
    config = _text_config(checkpoint)
    length_limits = _window_limits(config, model) + _rope_limits(config, model)
    return min(length_limits, key=lambda limit: limit.tokens, default=None)
