"""The categories that a tabular model's encoders know, for each column of each input."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.model.graph import Graph, Node, Value
from gpux_tui.model.reading import Model
from gpux_tui.model.tensors import Tensor

# Each encoder lists its categories in one of these attributes.
_CATEGORY_ATTRIBUTES = {
    "OneHotEncoder": ("cats_strings", "cats_int64s"),
    "CategoryMapper": ("cats_strings", "cats_int64s"),
    "LabelEncoder": (
        "keys_strings",
        "keys_int64s",
        "keys_floats",
        "keys_tensor",
        "classes_strings",
    ),
}
_KEEPS_COLUMNS = {"Cast", "Flatten", "Identity", "Imputer", "Reshape", "Squeeze", "Unsqueeze"}
_SELECTS_COLUMNS = {"ArrayFeatureExtractor", "Gather", "Slice"}
_MAX_COLUMNS = 100_000


class _Column(NamedTuple):
    input_name: str
    number: int | None  # It counts along the last axis. None stands for the whole input.


class _Encoding(NamedTuple):
    column: _Column
    categories: list[Any]
    refuses_others: bool


def find_categories(model: Model) -> dict[str, dict[int | None, list[Any]]]:
    """Return the known categories, by input and then by column.

    Where several encoders read a column, one that refuses other values wins, and then the one
    with the most categories.
    """
    if not any(op_type in _CATEGORY_ATTRIBUTES for op_type in model.ops):
        return {}
    encodings = list(_find_encodings(model.declared_graph))
    encodings.sort(key=lambda encoding: (encoding.refuses_others, len(encoding.categories)))
    by_input: dict[str, dict[int | None, list[Any]]] = {}
    for column, categories, _ in encodings:  # The best comes last, and replaces the others.
        if categories:
            by_input.setdefault(column.input_name, {})[column.number] = categories
    return by_input


def _find_encodings(graph: Graph) -> Iterator[_Encoding]:
    """Follow the inputs' columns through the graph, and yield each that reaches an encoder."""
    columns_by_value: dict[Value | None, list[_Column]] = {
        value: _input_columns(value) for value in graph.inputs
    }
    for node in graph.walk():
        if node.op_type in _CATEGORY_ATTRIBUTES and node.inputs:
            refuses_others = node.attributes.get("zeros") == 0
            for column in columns_by_value.get(node.inputs[0], ()):
                takes_text = graph.values[column.input_name].dtype == "string"
                yield _Encoding(column, _categories(node, takes_text), refuses_others)
        elif node.outputs:
            columns = _output_columns(node, columns_by_value)
            if columns:
                columns_by_value[node.outputs[0]] = columns[:_MAX_COLUMNS]


def _input_columns(value: Value) -> list[_Column]:
    shape = value.shape or ()
    width = shape[-1] if len(shape) > 1 else None
    if isinstance(width, int) and width <= _MAX_COLUMNS:
        return [_Column(value.name, number) for number in range(width)]
    return [_Column(value.name, None)]


def _categories(encoder: Node, takes_text: bool) -> list[Any]:
    attributes = encoder.attributes
    names = _CATEGORY_ATTRIBUTES[encoder.op_type]
    lists = [attributes[name] for name in names if attributes.get(name)]
    if not lists:
        return []
    # A CategoryMapper maps in both directions, so it has a list of texts and one of numbers.
    categories = lists[0] if takes_text else lists[-1]
    if isinstance(categories, Tensor):
        return list(np.ravel(categories.numpy()))
    return list(categories)


def _output_columns(
    node: Node, columns_by_value: Mapping[Value | None, list[_Column]]
) -> list[_Column]:
    """Return the source of each column of a node's output, or none unless it only moves them."""
    sources = [columns_by_value.get(value, []) for value in node.inputs]
    if node.op_type == "Concat":
        if not all(sources):
            return []
        return [column for columns in sources for column in columns]
    if node.op_type == "Where":  # It fills in missing values.
        return next((columns for columns in sources[1:] if columns), [])

    columns = sources[0] if sources else []
    if node.op_type in _KEEPS_COLUMNS:
        return columns
    if node.op_type not in _SELECTS_COLUMNS:
        return []
    if len(columns) <= 1:
        return columns
    try:
        return [columns[index] for index in _selected_indices(node, len(columns))]
    except (IndexError, TypeError, ValueError):  # The node is not valid.
        return []


def _selected_indices(node: Node, column_count: int) -> Sequence[int]:
    """Return the columns that a node takes from its first input, or none if they are computed."""
    arguments = []
    for value in node.inputs[1:]:
        if value is None or value.tensor is None or value.tensor.size > _MAX_COLUMNS:
            return []
        arguments.append(value.tensor.numpy().reshape(-1).tolist())
    if not arguments:
        return []
    if node.op_type == "Slice":
        return range(column_count)[_column_slice(*arguments)]
    selects_rows = node.op_type == "Gather" and node.attributes.get("axis", 0) == 0
    return range(column_count) if selects_rows else arguments[0]


def _column_slice(
    starts: list[int],
    ends: list[int],
    axes: list[int] | None = None,
    steps: list[int] | None = None,
) -> slice:
    """Return what a Slice with these inputs takes along the last axis of a matrix."""
    if axes is None:
        axes = list(range(len(starts)))
    if steps is None:
        steps = [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if axis in (1, -1):
            return slice(start, end, step)
    return slice(None)
