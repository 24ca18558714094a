"""The lengths at which a language model's config changes its behaviour, and a shrunken copy."""

from collections.abc import Iterator, Mapping
from typing import Any

SHRUNKEN_CONTEXT = 1024
_ROPE_SWITCH = "original_max_position_embeddings"
_THRESHOLDS = ("sliding_window", "window_size", "attention_chunk_size", "floor_scale", _ROPE_SWITCH)
_FIRST_THRESHOLD = 272  # of a copy; it is past the first piece of a prompt
_THRESHOLD_STEP = 48
_SMALL_SIZES = {
    "vocab_size": 256,
    "intermediate_size": 64,
    "intermediate_size_mlp": 64,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def _sections(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The settings and every mapping inside them, such as the RoPE of one kind of layer."""
    yield settings
    for value in settings.values():
        if isinstance(value, dict):
            yield from _sections(value)


def thresholds(config: Any, context: int) -> list[int]:
    """The lengths within the context past which a window, a chunk or a scale comes into play."""
    found = (section.get(key) for section in _sections(config.to_dict()) for key in _THRESHOLDS)
    return sorted({length for length in found if isinstance(length, int) and 1 < length < context})


def rope_switch(config: Any) -> int | None:
    """The length past which long RoPE takes other factors for the whole text."""
    for section in _sections(config.to_dict()):
        if section.get("rope_type") == "longrope":
            return int(section[_ROPE_SWITCH])
    return None


def _shorten(settings: dict[str, Any], lengths: Mapping[int, int]) -> None:
    for section in _sections(settings):
        for key in (*_THRESHOLDS, "max_position_embeddings"):
            if isinstance(section.get(key), int) and section[key] > 1:
                section[key] = lengths.get(section[key], SHRUNKEN_CONTEXT)


def _drop_layers(settings: dict[str, Any], count: int) -> int:
    """Cut the lists that describe each layer, until every kind of layer is left at least once."""
    names = [
        name
        for name, value in settings.items()
        if "layer" in name and isinstance(value, list) and len(value) == count
    ]
    patterns = [settings[name] for name in names if settings[name] != list(range(count))]
    kinds = [[pattern[layer] for pattern in patterns] for layer in range(count)]
    kept = min(max(2, *(kinds.index(kind) + 1 for kind in kinds)), count)
    for name in names:
        settings[name] = settings[name][:kept]
    return kept


def shrunken(config: Any, context: int) -> Any:
    """The config with few layers and heads, and with its lengths short but in the same order."""
    settings = config.to_dict()
    steps = enumerate(thresholds(config, context))
    _shorten(settings, {length: _FIRST_THRESHOLD + n * _THRESHOLD_STEP for n, length in steps})
    heads = config.num_attention_heads
    # RoPE's factors depend on the size of a head, so that stays.
    width = 2 * (settings.get("head_dim") or config.hidden_size // heads)
    sizes = _SMALL_SIZES | {
        "num_hidden_layers": _drop_layers(settings, config.num_hidden_layers),
        "hidden_size": width,
        "num_attention_heads": 2,
        "num_key_value_heads": 1 if settings.get("num_key_value_heads") != heads else 2,
        "initializer_range": width**-0.5,  # with smaller weights, attention would hardly matter
    }
    for name, size in sizes.items():
        key = config.attribute_map.get(name, name)
        if settings.get(key) is not None:
            settings[key] = size
    return type(config).from_dict(settings)
