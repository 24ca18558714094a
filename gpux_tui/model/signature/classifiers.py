"""What a graph says about its classes."""

from gpux_tui.model.graph import Value
from gpux_tui.model.reading import Model
from gpux_tui.model.types import Port, as_text

_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_RESHAPE_ONLY = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_MOST_RESHAPES = 16  # a damaged graph may have a circle


def _plain(values: object) -> list[int | str]:
    items = values if isinstance(values, list) else []
    return [item if isinstance(item, int) else as_text(item) for item in items]


def _computed_by(value: Value | None) -> str:
    for _ in range(_MOST_RESHAPES):
        if not (node := value and value.producer):
            break
        if node.op_type not in _RESHAPE_ONLY or not node.inputs:
            return node.op_type
        value = node.inputs[0]
    return ""


def own_classes(model: Model) -> list[int | str]:
    """The labels that a model from scikit-learn or a boosting library was trained on."""
    for node in reversed(model.declared_graph.nodes):
        if node.domain != "ai.onnx.ml":
            continue
        for name in _LISTS:
            if labels := _plain(node.attributes.get(name)):
                return labels
        if node.op_type == "ArrayFeatureExtractor" and len(node.inputs) == 2:
            table, place = node.inputs
            if table and table.tensor and _computed_by(place) == "ArgMax":
                return _plain(table.tensor.numpy().reshape(-1).tolist())
    return []


def last_operator(model: Model, output: Port) -> str:
    """The one that computes an output's values."""
    return _computed_by(model.declared_graph.values.get(output.name))
