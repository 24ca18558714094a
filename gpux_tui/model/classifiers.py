"""What a graph says about its classes."""

from gpux_tui.model.reading import Model
from gpux_tui.model.types import Port, as_text

_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_RESHAPE_ONLY = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


def _plain(values: object) -> list[int | str]:
    items = values if isinstance(values, list) else []
    return [item if isinstance(item, int) else as_text(item) for item in items]


def own_classes(model: Model) -> list[int | str]:
    """The labels that a model from scikit-learn or a boosting library was trained on."""
    for node in reversed(model.graph.nodes):
        if node.domain != "ai.onnx.ml":
            continue
        for name in _LISTS:
            if labels := _plain(node.attributes.get(name)):
                return labels
        table = node.inputs[0] if node.op_type == "ArrayFeatureExtractor" else None
        if table and table.tensor and table.name == "classes":  # skl2onnx's name for them
            return _plain(table.tensor.numpy().reshape(-1).tolist())
    return []


def last_operator(model: Model, output: Port) -> str:
    """The one that computes an output's values."""
    value = model.graph.values.get(output.name)
    for _ in model.graph.nodes:
        if not (node := value and value.producer):
            break
        if node.op_type not in _RESHAPE_ONLY or not node.inputs:
            return node.op_type
        value = node.inputs[0]
    return ""
