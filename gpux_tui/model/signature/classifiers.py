"""What a graph says about its classes."""

from gpux_tui.model.graph import Value
from gpux_tui.model.reading import Model
from gpux_tui.model.types import Port, as_text

_LABEL_ATTRIBUTES = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_RESHAPE_ONLY = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_MAX_RESHAPES = 16  # A damaged graph may have a cycle.


def _as_labels(values: object) -> list[int | str]:
    if not isinstance(values, list):
        return []
    return [item if isinstance(item, int) else as_text(item) for item in values]


def _computing_operator(value: Value | None) -> str:
    """Return the operator that computes a value, looking past reshapes, or "" if none does."""
    for _ in range(_MAX_RESHAPES):
        if value is None or value.producer is None:
            break
        node = value.producer
        if node.op_type not in _RESHAPE_ONLY or not node.inputs:
            return node.op_type
        value = node.inputs[0]
    return ""


def own_classes(model: Model) -> list[int | str]:
    """Return the labels that a model from scikit-learn or a boosting library was trained on."""
    for node in reversed(model.declared_graph.nodes):
        if node.domain != "ai.onnx.ml":
            continue
        for name in _LABEL_ATTRIBUTES:
            if labels := _as_labels(node.attributes.get(name)):
                return labels
        if node.op_type == "ArrayFeatureExtractor" and len(node.inputs) == 2:
            table, index = node.inputs
            if table and table.tensor and _computing_operator(index) == "ArgMax":
                return _as_labels(table.tensor.numpy().reshape(-1).tolist())
    return []


def last_operator(model: Model, output: Port) -> str:
    """Return the operator that computes an output's values, or "" if none does."""
    return _computing_operator(model.declared_graph.values.get(output.name))
