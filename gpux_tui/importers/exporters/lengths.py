"""The lengths at which an encoder changes its behaviour, and a copy in which they are short."""

from collections.abc import Iterator
from typing import Any

_USUAL = 512  # tokens
_LONGEST = 1024  # that is checked on the model itself; attention takes memory by the square
_BEYOND = 32
_SHRUNKEN = 48
SHRUNKEN_LENGTH = 4 * _SHRUNKEN + 5
_THRESHOLDS = (
    *("sliding_window", "local_attention", "attention_window", "attention_chunk_size"),
    *("window_size", "original_max_position_embeddings", "max_position_embeddings"),
    *("relative_attention_max_distance", "max_relative_positions"),
)


def _values(settings: dict[str, Any]) -> Iterator[int]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _values(value)
        elif name in _THRESHOLDS:
            listed = value if isinstance(value, list) else [value]
            yield from (each for each in listed if isinstance(each, int))
    if isinstance(settings.get("num_random_blocks"), int):  # BigBird is sparse from here on
        yield (5 + 2 * settings["num_random_blocks"]) * settings["block_size"]


def _thresholds(config: Any, max_length: int | None) -> list[int]:
    found = _values(config.to_dict())
    return [each for each in found if max_length is None or each < max_length]


def longest_checked(config: Any, max_length: int | None) -> int:
    near = [each + _BEYOND for each in _thresholds(config, max_length) if each <= _LONGEST]
    length = max([_USUAL, *near])
    return min(length, max_length or length)


def _shortened(settings: dict[str, Any], far: list[int]) -> dict[str, Any]:
    changed = dict(settings)
    for name, value in settings.items():
        if isinstance(value, dict):
            changed[name] = _shortened(value, far)
        elif name in _THRESHOLDS and isinstance(value, list):
            changed[name] = [_SHRUNKEN if each in far else each for each in value]
        elif name in _THRESHOLDS and value in far:
            changed[name] = _SHRUNKEN
    return changed


def shrunken_copy(network: Any, max_length: int | None) -> Any:
    """Return a few random layers of the architecture, or None if every threshold is near."""
    import torch

    far = [each for each in _thresholds(network.config, max_length) if each > _LONGEST]
    if not far:
        return None
    settings = _shortened(network.config.to_dict(), far)
    if layers := settings.get("num_hidden_layers"):
        kinds = list(settings.get("layer_types") or [])
        kept = min(layers, max([2, *(kinds.index(kind) + 1 for kind in kinds)]))
        for name, value in settings.items():
            if isinstance(value, list) and len(value) == layers and name != "architectures":
                settings[name] = value[:kept]
        settings["num_hidden_layers"] = kept
    config = type(network.config).from_dict(settings, attn_implementation="eager")
    torch.manual_seed(0)
    return type(network)(config).float().eval()
