"""The decoding tail of a detector, which turns its last convolutions' results into boxes.

Static int8 quantizes only layers and what leads to them, so most of a tail stays in float anyway.
But some tails hold a small fixed layer. It takes the mean of a softmax over distances, or turns
centres into corners. That work is negligible, and its values need far more than 8 bits.
"""

import math
from collections.abc import Sequence

from onnx import GraphProto, NodeProto, helper

from gpux_tui.variants.layers import attributes_of, weight_of, weights_by_name
from gpux_tui.variants.rewiring import remove_where, sort_nodes

SOFTMAX_OPSET = 13  # From here on, Softmax works on one axis.
_MAX_DECODING_WEIGHTS = 64
# After one of these, a convolution's result is no longer a map of features.
_DECODING_OPERATORS = ("Reshape", "Softmax")


def decoding_layers(graph: GraphProto, layers: Sequence[NodeProto]) -> list[NodeProto]:
    """Return the layers with very few weights that work on a reshaped result of a convolution."""
    weights = weights_by_name(graph)
    layer_outputs = {node.output[0] for node in layers}
    convolved: set[str] = set()
    decoded: set[str] = set()
    found = []
    for node in graph.node:
        reads_decoded = not decoded.isdisjoint(node.input)
        if not layer_outputs.isdisjoint(node.output):
            if reads_decoded and math.prod(weight_of(node, weights).dims) <= _MAX_DECODING_WEIGHTS:
                found.append(node)
                decoded.update(node.output)
            elif node.op_type == "Conv":
                convolved.update(node.output)
        elif reads_decoded:
            decoded.update(node.output)
        elif node.op_type != "Shape" and not convolved.isdisjoint(node.input):
            reached = decoded if node.op_type in _DECODING_OPERATORS else convolved
            reached.update(node.output)
    return found


def speed_up_softmaxes(graph: GraphProto, layers: Sequence[NodeProto]) -> None:
    """Make each softmax over the channels of these layers work on the last axis.

    ONNX Runtime's Softmax transposes for any other axis, several times slower than its Transpose.
    """
    weights = weights_by_name(graph)
    convolutions = [node for node in layers if node.op_type == "Conv"]
    ranks = {node.input[0]: len(weight_of(node, weights).dims) for node in convolutions}

    def is_slow(node: NodeProto) -> bool:
        is_softmax = node.op_type == "Softmax" and node.output[0] in ranks
        return is_softmax and attributes_of(node).get("axis") == 1

    replacements = []
    for node in filter(is_slow, graph.node):
        result = node.output[0]
        rank = ranks[result]
        before = f"{result}/logits_last"
        after = f"{result}/channels_last"
        replacements += [
            helper.make_node(
                "Transpose", node.input, [before], before, perm=[0, *range(2, rank), 1]
            ),
            helper.make_node("Softmax", [before], [after], node.name, axis=-1),
            helper.make_node(
                "Transpose", [after], [result], after, perm=[0, rank - 1, *range(1, rank - 1)]
            ),
        ]
    remove_where(graph.node, is_slow)
    graph.node.extend(replacements)
    sort_nodes(graph)
