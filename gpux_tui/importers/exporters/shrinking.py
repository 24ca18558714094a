"""Shrunken copies, on which the thresholds that are too long for the model itself are checked.

A copy has the model's architecture with random weights, few layers and short thresholds.
"""

from typing import Any

from .thresholds import (
    MAX_ENCODER_THRESHOLD,
    ConfigValues,
    decoder_thresholds,
    encoder_thresholds,
    replace_lengths,
)

_MIN_LAYERS = 2

_ENCODER_THRESHOLD = 48
ENCODER_CHECK_LENGTH = 4 * _ENCODER_THRESHOLD + 5

DECODER_CONTEXT = 1024
_FIRST_DECODER_THRESHOLD = 272  # It lies past the first piece of a prompt.
_DECODER_THRESHOLD_STEP = 48
_DECODER_HEADS = 2
_SMALL_DECODER_SETTINGS = {
    "vocab_size": 256,
    "intermediate_size": 64,
    "intermediate_size_mlp": 64,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def _drop_layers(settings: ConfigValues, layer_count: int) -> int:
    """Keep the first layers, up to one of each kind, and return how many those are.

    It cuts each list in the settings that has an entry for every layer.
    """
    per_layer = {
        key: value
        for key, value in settings.items()
        if isinstance(value, list) and len(value) == layer_count and key != "architectures"
    }
    # A list such as layer_types tells the kinds of layers apart, unless it only numbers them.
    patterns = [
        value
        for key, value in per_layer.items()
        if "layer" in key and value != list(range(layer_count))
    ]
    kept_count = min(_MIN_LAYERS, layer_count)
    seen_kinds = []
    for layer in range(layer_count):
        kind = [pattern[layer] for pattern in patterns]
        if kind not in seen_kinds:
            seen_kinds.append(kind)
            kept_count = max(kept_count, layer + 1)
    for key, value in per_layer.items():
        settings[key] = value[:kept_count]
    return kept_count


def shrink_encoder(network: Any, max_length: int | None) -> Any:
    """Return a shrunken copy of an encoder, or None if it has no threshold that needs one."""
    import torch

    thresholds = encoder_thresholds(network.config, max_length)
    too_long = [length for length in thresholds if length > MAX_ENCODER_THRESHOLD]
    if not too_long:
        return None
    settings = network.config.to_dict()
    replace_lengths(settings, lambda length: _ENCODER_THRESHOLD if length in too_long else length)
    if layer_count := settings.get("num_hidden_layers"):
        settings["num_hidden_layers"] = _drop_layers(settings, layer_count)
    config = type(network.config).from_dict(settings, attn_implementation="eager")
    torch.manual_seed(0)
    return type(network)(config).float().eval()


def shrink_decoder_config(config: Any, context: int) -> Any:
    """Return the config of a decoder's shrunken copy, whose thresholds keep their order."""
    settings = config.to_dict()
    short_lengths = {}
    for index, length in enumerate(decoder_thresholds(config, context)):
        short_lengths[length] = _FIRST_DECODER_THRESHOLD + index * _DECODER_THRESHOLD_STEP
    replace_lengths(settings, lambda length: short_lengths.get(length, DECODER_CONTEXT))

    # RoPE's factors depend on the size of a head, so that stays.
    head_size = settings.get("head_dim") or config.hidden_size // config.num_attention_heads
    hidden_size = _DECODER_HEADS * head_size
    groups_heads = settings.get("num_key_value_heads") != config.num_attention_heads
    changes = _SMALL_DECODER_SETTINGS | {
        "num_hidden_layers": _drop_layers(settings, config.num_hidden_layers),
        "hidden_size": hidden_size,
        "num_attention_heads": _DECODER_HEADS,
        "num_key_value_heads": 1 if groups_heads else _DECODER_HEADS,
        # With smaller weights, attention would hardly matter.
        "initializer_range": hidden_size**-0.5,
    }
    for name, value in changes.items():
        key = config.attribute_map.get(name, name)
        if settings.get(key) is not None:
            settings[key] = value
    return type(config).from_dict(settings)
