"""Outputs of any kind as JSON and as summaries."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpux_tui.base.text import format_shape, shorten


def json_ready(value: Any) -> Any:
    """A form that `to_json` writes. Numeric arrays stay arrays, which it writes fastest."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf" and value.ndim and value.size:
            return np.ascontiguousarray(value)
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: json_ready(item) for key, item in value.items()}
    return [json_ready(item) for item in value] if isinstance(value, list) else value


def leaves(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The tensors in an output. A map gives two: its keys and its values."""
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
    name: str
    dtype: str
    shape: str
    statistics: str
    preview: str


def summarise(name: str, tensor: np.ndarray) -> Summary:
    is_text = tensor.dtype.kind in "OUS"
    head = tensor.reshape(-1)[:8].tolist()
    shown = (f"{item:.4g}" if isinstance(item, float) else shorten(repr(item), 40) for item in head)
    preview = ", ".join(shown) + (", …" if tensor.size > len(head) else "")
    parts = [] if tensor.size else ["empty"]
    if tensor.size and not is_text:
        wide = tensor.astype(np.float64)
        finite = wide[np.isfinite(wide)]
        if finite.size:
            figures = {
                "min": finite.min(),
                "max": finite.max(),
                "mean": finite.mean(),
                "std": finite.std(),
            }
            parts += [f"{label} {figure:.4g}" for label, figure in figures.items()]
        counts = {"NaN": np.isnan(wide).sum(), "Inf": np.isinf(wide).sum()}
        parts += [f"{count} {label}" for label, count in counts.items() if count]
    dtype = "string" if is_text else tensor.dtype.name
    return Summary(name, dtype, format_shape(tensor.shape), "  ".join(parts), preview)
