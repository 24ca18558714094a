"""The categories that a tabular model's encoders know, for each column of each input."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpux_tui.model.graph import Node, Value
from gpux_tui.model.reading import Model
from gpux_tui.model.tensors import Tensor

# An input's name and a place on its last axis; None stands for the whole input.
Column = tuple[str, int | None]

_LISTS = {
    "OneHotEncoder": ("cats_strings", "cats_int64s"),
    "CategoryMapper": ("cats_strings", "cats_int64s"),
    "LabelEncoder": (
        *("keys_strings", "keys_int64s", "keys_floats", "keys_tensor"),
        "classes_strings",
    ),
}
_KEEP_COLUMNS = {"Cast", "Flatten", "Identity", "Imputer", "Reshape", "Squeeze", "Unsqueeze"}
_MOST_COLUMNS = 100_000


def _picked(node: Node, count: int) -> Any:
    """The places on the last axis that a node takes from its first input, if they are constant."""
    given = [value.tensor if value else None for value in node.inputs[1:]]
    if not given or any(tensor is None or tensor.size > _MOST_COLUMNS for tensor in given):
        return None
    first, *rest = (tensor.numpy().reshape(-1).tolist() for tensor in given if tensor)
    if node.op_type == "Slice":
        axes = rest[1] if len(rest) > 1 else range(len(first))
        steps = rest[2] if len(rest) > 2 else [1] * len(first)
        bounds = dict(zip(axes, map(slice, first, rest[0], steps), strict=True))
        return range(count)[bounds.get(1, bounds.get(-1, slice(None)))]
    by_row = node.op_type == "Gather" and node.attributes.get("axis", 0) == 0
    return range(count) if by_row else first


def _columns_of(node: Node, known: Mapping[Value | None, list[Column]]) -> list[Column] | None:
    """Where each column of a node's output comes from, if the node only moves columns about."""
    sources = [known.get(value) for value in node.inputs]
    if node.op_type == "Concat":
        return [column for each in sources for column in each or ()] if all(sources) else None
    if node.op_type == "Where":  # fills in missing values
        return next(filter(None, sources[1:]), None)
    columns = sources[0] if sources else None
    if not columns or node.op_type in _KEEP_COLUMNS:
        return columns
    if node.op_type not in ("ArrayFeatureExtractor", "Gather", "Slice"):
        return None
    if len(columns) == 1:
        return columns
    try:
        return [columns[place] for place in _picked(node, len(columns))]
    except (IndexError, TypeError, ValueError):  # computed places, or a node that is not valid
        return None


def _listed(node: Node, takes_text: bool) -> list[Any]:
    attributes = node.attributes
    lists = [attributes[name] for name in _LISTS[node.op_type] if attributes.get(name)]
    if not lists:
        return []
    chosen = lists[0 if takes_text else -1]  # a CategoryMapper maps in both directions
    return list(np.ravel(chosen.numpy())) if isinstance(chosen, Tensor) else list(chosen)


def find_categories(model: Model) -> dict[str, dict[int | None, list[Any]]]:
    """By input, then by column. An encoder that refuses other values outranks one that does not."""
    if not _LISTS.keys() & model.ops.keys():
        return {}
    graph = model.declared_graph
    known: dict[Value | None, list[Column]] = {}
    for value in graph.inputs:
        shape = value.shape or ()
        width = shape[-1] if len(shape) > 1 else None
        places = range(width) if isinstance(width, int) and width <= _MOST_COLUMNS else [None]
        known[value] = [(value.name, place) for place in places]
    offers = []
    for node in graph.walk():
        if node.op_type in _LISTS and node.inputs:
            strict = node.attributes.get("zeros") == 0
            for name, place in known.get(node.inputs[0], ()):
                listed = _listed(node, graph.values[name].dtype == "string")
                offers.append(((strict, len(listed)), name, place, listed))
        elif node.outputs and (columns := _columns_of(node, known)):
            known[node.outputs[0]] = columns[:_MOST_COLUMNS]
    found: dict[str, dict[int | None, list[Any]]] = {}
    for _, name, place, listed in sorted(offers, key=lambda offer: offer[0]):
        if listed:
            found.setdefault(name, {})[place] = listed
    return found
