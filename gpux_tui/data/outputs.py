"""Outputs of any kind as JSON, as summaries and as a top-k."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpux_tui.base.text import format_shape, shorten
from gpux_tui.config.schema import OutputSection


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


def _ranking(scores: np.ndarray, labels: Sequence[str], count: int) -> list[tuple[str, float]]:
    scores = scores.astype(np.float64)
    if scores.min() < 0 or scores.max() > 1:  # logits
        scores = np.exp(scores - scores.max())
        scores /= scores.sum()
    return [(labels[index], float(scores[index])) for index in np.argsort(-scores)[:count]]


def top_k(
    outputs: Mapping[str, Any], sections: Mapping[str, OutputSection], count: int = 5
) -> dict[str, list[list[tuple[str, float]]]]:
    """For each output with labels, the likeliest ones in each of its first rows."""
    ranked = {}
    for name, section in sections.items():
        tensor, labels = outputs.get(name), section.labels
        if not labels or not isinstance(tensor, np.ndarray) or tensor.dtype.kind not in "iuf":
            continue
        if tensor.dtype.kind != "f":  # it holds the chosen classes themselves
            chosen = [index for index in tensor.reshape(-1)[:16] if 0 <= index < len(labels)]
            ranked[name] = [[(labels[index], 1.0)] for index in chosen]
        elif tensor.shape[-1:] == (len(labels),) and np.isfinite(tensor).all():
            ranked[name] = [
                _ranking(row, labels, count) for row in tensor.reshape(-1, len(labels))[:16]
            ]
    return ranked
