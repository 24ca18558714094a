"""Dynamic int8 in which each row of a layer's input, such as a token, has a scale of its own.

Some transformers give a few tokens values that are hundreds of times as large as the others'. With
one scale for the whole tensor, most of those others are rounded to zero.
"""

from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from gpux_tui.model.shapes import contrib
from gpux_tui.model.tensors import Tensor
from gpux_tui.variants.dynamic import DynamicInt8
from gpux_tui.variants.layers import Weights, attributes_of, weights_by_name
from gpux_tui.variants.rewiring import remove_where, sort_nodes

_MIN_PEAK = 1e-12  # A row of zeros is divided by this.
_AXES_AS_INPUT_OPSET = 18
# MultiHeadAttention reads these as Attention does.
_SHARED_ATTRIBUTES = {"num_heads", "scale", "unidirectional"}
_INPUTS_WITHOUT_MASK = 3


def _add_node(graph: GraphProto, operator: str, inputs: list[str], name: str, **more: Any) -> str:
    graph.node.append(helper.make_node(operator, inputs, [name], name, **more))
    return name


def _store(graph: GraphProto, values: np.ndarray, name: str) -> str:
    graph.initializer.append(numpy_helper.from_array(values, name))
    return name


def _add_row_peaks(piece: ModelProto, value: str) -> str:
    """Add nodes that give the largest magnitude in each row."""
    graph = piece.graph
    magnitudes = _add_node(graph, "Abs", [value], f"{value}/magnitudes")
    opset = next(entry.version for entry in piece.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < _AXES_AS_INPUT_OPSET:
        largest = _add_node(graph, "ReduceMax", [magnitudes], f"{value}/largest", axes=[-1])
    else:
        axes = _store(graph, np.array([-1], np.int64), f"{value}/row_axis")
        largest = _add_node(graph, "ReduceMax", [magnitudes, axes], f"{value}/largest")
    floor = _store(graph, np.array(_MIN_PEAK, np.float32), f"{value}/min_peak")
    return _add_node(graph, "Max", [largest, floor], f"{value}/peaks")


def _scale_rows(piece: ModelProto, value: str, layers: list[NodeProto]) -> None:
    """Have the layers read the rows at one size, and give their results the original sizes."""
    graph = piece.graph
    peaks = _add_row_peaks(piece, value)
    levelled = _add_node(graph, "Div", [value, peaks], f"{value}/levelled")
    for layer in layers:
        result = layer.output[0]
        layer.input[0] = levelled
        layer.output[0] = f"{result}/of_levelled"
        _add_node(graph, "Mul", [layer.output[0], peaks], result)


def _can_split(node: NodeProto, weights: Weights) -> bool:
    """Tell whether a node is an Attention with a stored bias, and with no mask or cache."""
    if node.op_type != "Attention" or len(node.output) > 1:
        return False
    has_plain_inputs = len(node.input) == _INPUTS_WITHOUT_MASK and node.input[2] in weights
    return has_plain_inputs and attributes_of(node).keys() <= _SHARED_ATTRIBUTES


class RowScaledInt8(DynamicInt8):
    def _split_attention(self, graph: GraphProto, node: NodeProto) -> None:
        """Add three products and a MultiHeadAttention, whose kernel keeps its scores in cache."""
        weights = weights_by_name(graph)
        hidden, weight, bias = node.input
        matrices = np.split(Tensor(weights[weight], self.source).numpy(), 3, axis=1)
        biases = np.split(Tensor(weights[bias], self.source).numpy(), 3)
        projections = []
        for role, matrix, offsets in zip(("query", "key", "value"), matrices, biases, strict=True):
            name = f"{node.output[0]}/{role}"
            inputs = [hidden, _store(graph, matrix, f"{name}/weight")]
            product = _add_node(graph, "MatMul", inputs, f"{name}/product")
            inputs = [product, _store(graph, offsets, f"{name}/bias")]
            projections.append(_add_node(graph, "Add", inputs, name))
        attributes = attributes_of(node) | {"domain": contrib.DOMAIN}
        _add_node(graph, "MultiHeadAttention", projections, node.output[0], **attributes)

    def convert(self, piece: ModelProto) -> ModelProto:
        graph = piece.graph
        self.replace_gemms(graph)
        weights = weights_by_name(graph)
        for node in [node for node in graph.node if _can_split(node, weights)]:
            self._split_attention(graph, node)
        remove_where(graph.node, lambda node: _can_split(node, weights))

        layers_by_input: dict[str, list[NodeProto]] = {}
        for node in graph.node:
            if node.op_type == "MatMul":
                layers_by_input.setdefault(node.input[0], []).append(node)
        for value, layers in layers_by_input.items():
            _scale_rows(piece, value, layers)
        sort_nodes(graph)
        return super().convert(piece)
