"""Outputs of any kind as JSON and as summaries."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpux_tui.base.text import format_shape, shorten

TEXT_KINDS = "OUS"  # NumPy's kinds of dtype that ONNX strings may have
_NUMBER_KINDS = "biuf"
_PREVIEW_VALUES = 8
_PREVIEW_VALUE_WIDTH = 40


def json_ready(value: Any) -> Any:
    """Return an output in a form that `to_json` writes. Numbers stay arrays, which is fastest."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in _NUMBER_KINDS and value.ndim > 0 and value.size > 0:
            return np.ascontiguousarray(value)
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list):
        return [json_ready(item) for item in value]
    return value


def leaves(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each tensor in an output with a name. A map gives two: its keys and its values."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(f"{name}[{index}]", item)
    elif isinstance(value, Mapping):
        yield f"{name}.keys", np.array(list(value))
        dtype = np.float32 if _holds_floats(value) else None
        yield f"{name}.values", np.array(list(value.values()), dtype)
    elif value is not None:
        yield name, np.asarray(value)


def _holds_floats(mapping: Mapping[Any, Any]) -> bool:
    return all(isinstance(item, float) for item in mapping.values())


@dataclass(frozen=True)
class Summary:
    """A tensor described in a few short texts, for one row of a table."""

    name: str
    dtype: str
    shape: str
    statistics: str
    preview: str


def _preview_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return shorten(repr(value), _PREVIEW_VALUE_WIDTH)


def _preview(tensor: np.ndarray) -> str:
    first_values = tensor.reshape(-1)[:_PREVIEW_VALUES].tolist()
    texts = [_preview_value(value) for value in first_values]
    if tensor.size > _PREVIEW_VALUES:
        texts.append("…")
    return ", ".join(texts)


def _statistics(tensor: np.ndarray) -> str:
    if tensor.size == 0:
        return "empty"
    if tensor.dtype.kind in TEXT_KINDS:
        return ""
    values = tensor.astype(np.float64)
    finite = values[np.isfinite(values)]
    parts = []
    if finite.size:
        parts += [
            f"min {finite.min():.4g}",
            f"max {finite.max():.4g}",
            f"mean {finite.mean():.4g}",
            f"std {finite.std():.4g}",
        ]
    if nan_count := np.isnan(values).sum():
        parts.append(f"{nan_count} NaN")
    if inf_count := np.isinf(values).sum():
        parts.append(f"{inf_count} Inf")
    return "  ".join(parts)


def summarise(name: str, tensor: np.ndarray) -> Summary:
    dtype = "string" if tensor.dtype.kind in TEXT_KINDS else tensor.dtype.name
    return Summary(name, dtype, format_shape(tensor.shape), _statistics(tensor), _preview(tensor))
