"""Unsigned weights in place of signed ones, for processors on which 8-bit products saturate.

Without VNNI, x86 adds each pair of uint8 × int8 products in 16 bits, which overflow. Its kernels
for uint8 × uint8 do not. Adding 128 to a weight and to its zero point changes no answer.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gpux_tui.model.graph import Node, Value
from gpux_tui.model.protos import all_graphs
from gpux_tui.model.reading import Model
from gpux_tui.model.tensors import Source
from gpux_tui.variants.rewiring import keep_in_float, name_nodes, prune, sort_nodes

_OFFSET = 128
_MAX_SAFE_WEIGHT = 64  # 2 × 255 × 64 still fits in 16 bits


class _Operand(NamedTuple):
    """The positions of a quantized operand's parts among a node's inputs."""

    data: int
    zero_point: int
    scale: int | None = None


_DEQUANTIZE = "DequantizeLinear"
_WEIGHTS = {
    "ConvInteger": [_Operand(0, 2), _Operand(1, 3)],  # its kernel swaps the two
    "MatMulInteger": [_Operand(1, 3)],
    "MatMulIntegerToFloat": [_Operand(1, 5, 3)],
    "DynamicQuantizeMatMul": [_Operand(1, 3, 2)],
    "DynamicQuantizeLSTM": [_Operand(1, 9, 8), _Operand(2, 11, 10)],
    "QAttention": [_Operand(1, 7, 4)],
    "QGemm": [_Operand(3, 5, 4)],
    "QLinearConv": [_Operand(3, 5, 4)],
    "QLinearMatMul": [_Operand(3, 5, 4)],
    _DEQUANTIZE: [_Operand(0, 2, 1)],
}
# A session makes integer kernels of these where DequantizeLinear feeds them.
_FLOAT_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_ACTIVATIONS = ("Clip", "Relu")
# It moves DequantizeLinear past these, or removes them.
_PASSING_ON = (
    *("Cast", "Dropout", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape"),
    *("Slice", "Squeeze", "Transpose", "Unsqueeze"),
)


def _input(node: Node, index: int | None) -> Value | None:
    if index is None or index >= len(node.inputs):
        return None
    return node.inputs[index]


def _dequantizer(value: Value | None) -> Node | None:
    node = value.producer if value else None
    while node and node.op_type in _PASSING_ON:
        source = _input(node, 0)
        node = source.producer if source else None
    return node if node and node.op_type == _DEQUANTIZE else None


def _is_signed(node: Node, operand: _Operand) -> bool:
    parts = (_input(node, operand.data), _input(node, operand.zero_point))
    return any(part and part.dtype == "int8" for part in parts)


def _is_narrow(value: Value | None) -> bool:
    if value is None or value.tensor is None:
        return False
    weights = value.tensor.numpy()
    return bool(max(-int(weights.min(initial=0)), weights.max(initial=0)) <= _MAX_SAFE_WEIGHT)


def _has_unsigned_side(node: Node) -> bool:
    """The kernels for two signed operands do not saturate."""
    sides = node.inputs[:2] if node.op_type == "ConvInteger" else node.inputs[:1]
    return any(side and side.dtype != "int8" for side in sides)


def _is_quantized_on_load(node: Node) -> bool:
    """A session gives signed 8-bit weights to a float layer that lies between quantized values."""
    weight = _input(node, 1)
    if node.op_type not in ("Conv", "Gemm") or not weight or _dequantizer(weight):
        return False
    readers = node.users
    readers += [later for each in readers if each.op_type in _ACTIVATIONS for later in each.users]
    is_requantized = any(each.op_type == "QuantizeLinear" for each in readers)
    return is_requantized and _dequantizer(_input(node, 0)) is not None


def _weight_readers(model: Model, fuses_qdq: bool) -> Iterator[Node]:
    """The nodes that read the weights of products with unsigned activations."""
    for node in model.graph.walk():
        if node.op_type in _FLOAT_PRODUCTS:
            # Signed activations count too, since a session on x86 makes them unsigned.
            reader = _dequantizer(_input(node, 1))
            if fuses_qdq and reader and _dequantizer(_input(node, 0)):
                yield reader
        elif node.op_type in _WEIGHTS and node.op_type != _DEQUANTIZE and _has_unsigned_side(node):
            yield node


def _saturating_nodes(model: Model, fuses_qdq: bool) -> Iterator[Node]:
    for node in _weight_readers(model, fuses_qdq):
        for operand in _WEIGHTS[node.op_type]:
            if _is_signed(node, operand) and not _is_narrow(_input(node, operand.data)):
                yield node
    if fuses_qdq:
        yield from filter(_is_quantized_on_load, model.graph.walk())


def may_saturate(model: Model, fuses_qdq: bool = True) -> bool:
    """Whether the model multiplies unsigned activations by signed weights of more than 7 bits.

    `fuses_qdq` is false for a provider that runs DequantizeLinear and its layer on a device.
    """
    inlined = model.inlined
    if inlined.ops.keys().isdisjoint(_WEIGHTS):
        return False
    return any(_saturating_nodes(inlined, fuses_qdq))


class _Shifter:
    """Adds to one graph the unsigned forms of the values that its nodes read."""

    def __init__(self, graph: GraphProto, number: int) -> None:
        self._graph = graph
        self._suffix = f"/unsigned{number}"
        self._made: set[str] = set()

    def _store(self, values: np.ndarray, name: str) -> str:
        if name not in self._made:
            self._made.add(name)
            self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def _shifted(self, value: Value) -> str:
        name = value.name + self._suffix
        if name in self._made:
            return name
        if value.tensor:
            return self._store(np.asarray(value.tensor.numpy().view(np.uint8) ^ _OFFSET), name)
        self._made.add(name)
        offset = self._store(np.array(_OFFSET, np.int32), f"offset{self._suffix}")
        nodes = [
            helper.make_node("Cast", [value.name], [f"{name}/int32"], to=TensorProto.INT32),
            helper.make_node("Add", [f"{name}/int32", offset], [f"{name}/sum"]),
            helper.make_node("Cast", [f"{name}/sum"], [name], to=TensorProto.UINT8),
        ]
        self._graph.node.extend(nodes)
        return name

    def _zero_point(self, node: Node, operand: _Operand) -> str:
        if given := _input(node, operand.zero_point):
            return self._shifted(given)
        scale = _input(node, operand.scale)
        sizes = scale.type.sizes if scale else None
        name = f"{node.outputs[0].name}/zero_point{operand.zero_point}{self._suffix}"
        return self._store(np.full(sizes or (), _OFFSET, np.uint8), name)

    def shift(self, proto: NodeProto, node: Node) -> None:
        for operand in _WEIGHTS[node.op_type]:
            data = _input(node, operand.data)
            if data is None or not _is_signed(node, operand):
                continue
            while len(proto.input) <= operand.zero_point:
                proto.input.append("")
            proto.input[operand.data] = self._shifted(data)
            proto.input[operand.zero_point] = self._zero_point(node, operand)


def make_unsigned(proto: ModelProto, source: Source, fuses_qdq: bool = True) -> ModelProto:
    """Change the model in place. Its values must have unique names, and it has no functions."""
    sort_nodes(proto.graph)
    nodes = _saturating_nodes(Model(proto, source, {}), fuses_qdq)
    by_output = {node.outputs[0].name: node for node in nodes}
    for number, graph in enumerate(list(all_graphs(proto.graph))):
        shifter = _Shifter(graph, number)
        for each in list(graph.node):
            node = by_output.get(next(filter(None, each.output), ""))
            if node and node.op_type in _FLOAT_PRODUCTS:
                keep_in_float(graph, each)
            elif node:
                shifter.shift(each, node)
    name_nodes(proto.graph)
    sort_nodes(proto.graph)
    prune(proto.graph)
    return proto
