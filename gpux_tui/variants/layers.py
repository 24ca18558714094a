"""Layers, which are nodes with a weight, and their names.

`keep` and the ranking know a layer by its name in the original model, even after it was fused.
"""

from collections.abc import Collection, Sequence
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from gpux_tui.base.text import did_you_mean
from gpux_tui.providers.targets import layer_name
from gpux_tui.variants.rewiring import all_nodes

Weights = dict[str, TensorProto]

# The doc string of a fused node has this line, and then one original name on each line.
_FUSED_HEADING = "fused from:"


def why_no_layers(graph: GraphProto, lacking: str) -> str:
    """Say that a main graph lacks something, such as a "layer to calibrate"."""
    cause = f"the model's main graph has no {lacking}"
    if any(node.op_type == "If" for node in graph.node):
        return f"{cause}, and those in branches, as in a merged decoder, cannot be measured"
    return cause


def weights_by_name(graph: GraphProto) -> Weights:
    return {weight.name: weight for weight in graph.initializer}


def weight_of(node: NodeProto, weights: Weights) -> TensorProto:
    """Return a node's stored weight, or an empty tensor if it is computed or there is none."""
    index = 0 if node.op_type == "Gather" else 1
    if index < len(node.input) and node.input[index] in weights:
        return weights[node.input[index]]
    return TensorProto()


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def has_transposed_weight(node: NodeProto) -> bool:
    """Tell whether a node is a Gemm whose weight has a row for each output, not each input."""
    return bool(attributes_of(node).get("transB"))


def set_layer_names(node: NodeProto, names: Sequence[str]) -> None:
    """Give a fused node the names of the layers that it replaces."""
    node.name = names[0]
    node.doc_string = "\n".join([_FUSED_HEADING, *dict.fromkeys(names)])


def layer_names(node: NodeProto) -> list[str]:
    """Return the names of the original layers that a node stands for."""
    heading, *fused_names = node.doc_string.split("\n")
    if heading == _FUSED_HEADING:
        return [layer_name(name) for name in fused_names]
    return [layer_name(node.name)]


def is_kept(node: NodeProto, keep: Collection[str]) -> bool:
    return any(name in keep for name in layer_names(node))


def check_kept(proto: ModelProto, keep: Collection[str]) -> None:
    """Raise ValueError if `keep` names a node that the model does not have."""
    known: set[str] = set()
    for node in all_nodes(proto.graph):
        known.update(layer_names(node))
    for name in keep:
        if name not in known:
            remedy = did_you_mean(name, known) or "List its layers with gpux profile --sensitivity."
            raise ValueError(f'the model has no node "{name}" to keep. {remedy}')
