"""Thresholds: the text lengths past which a window, a chunk or a scale comes into play.

An export can be right on short texts and wrong past a threshold, so it is checked past each one.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

ConfigValues = dict[str, Any]
# Attention takes memory by the square of the length, so an encoder's further thresholds are
# checked on a shrunken copy.
MAX_ENCODER_THRESHOLD = 1024
_DEFAULT_ENCODER_LENGTH = 512
_PAST_ENCODER_THRESHOLD = 32

_ROPE_SWITCH = "original_max_position_embeddings"
_THRESHOLD_KEYS = (
    "attention_chunk_size",
    "attention_window",
    "floor_scale",
    "local_attention",
    "max_relative_positions",
    "relative_attention_max_distance",
    "sliding_window",
    "window_size",
    _ROPE_SWITCH,
)
_LENGTH_KEYS = (*_THRESHOLD_KEYS, "max_position_embeddings")


def _sections(settings: ConfigValues) -> Iterator[ConfigValues]:
    """Yield the settings and every mapping inside them, such as the RoPE of one kind of layer."""
    yield settings
    for value in settings.values():
        if isinstance(value, dict):
            yield from _sections(value)


def _is_length(value: object) -> bool:
    return isinstance(value, int) and value > 1


def _find_lengths(config: Any, keys: Sequence[str], limit: int | None) -> list[int]:
    """Return the lengths below `limit` that the config has under `keys`, in rising order."""
    values = []
    for section in _sections(config.to_dict()):
        for key in keys:
            value = section.get(key)
            if isinstance(value, list):
                values.extend(value)  # It has a length for each layer.
            else:
                values.append(value)
        if isinstance(section.get("num_random_blocks"), int):
            # BigBird's attention is sparse from this length on.
            values.append((5 + 2 * section["num_random_blocks"]) * section["block_size"])
    lengths = {value for value in values if _is_length(value)}
    return sorted(length for length in lengths if limit is None or length < limit)


def replace_lengths(settings: ConfigValues, new_length: Callable[[int], int]) -> None:
    """Replace each threshold in the settings, and the number of positions."""

    def replace(value: Any) -> Any:
        if isinstance(value, list):
            return [replace(entry) for entry in value]
        return new_length(value) if _is_length(value) else value

    for section in _sections(settings):
        for key in _LENGTH_KEYS:
            if key in section:
                section[key] = replace(section[key])


def decoder_thresholds(config: Any, context: int) -> list[int]:
    return _find_lengths(config, _THRESHOLD_KEYS, context)


def encoder_thresholds(config: Any, max_length: int | None) -> list[int]:
    # An encoder that computes its positions can be given texts past max_position_embeddings.
    return _find_lengths(config, _LENGTH_KEYS, max_length)


def encoder_check_length(config: Any, max_length: int | None) -> int:
    """Return the length of the longest text on which an encoder itself is checked."""
    length = _DEFAULT_ENCODER_LENGTH
    for threshold in encoder_thresholds(config, max_length):
        if threshold <= MAX_ENCODER_THRESHOLD:
            length = max(length, threshold + _PAST_ENCODER_THRESHOLD)
    return min(length, max_length) if max_length else length


def rope_switch(config: Any) -> int | None:
    """Return the length past which long RoPE takes other factors for the whole text, if any."""
    for section in _sections(config.to_dict()):
        if section.get("rope_type") == "longrope":
            return int(section[_ROPE_SWITCH])
    return None
