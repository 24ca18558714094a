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

_OFFSET = 128  # Adding this turns an int8 into a uint8.
_MAX_SAFE_WEIGHT = 64  # The sum of two products, 2 × 255 × 64, still fits in 16 bits.


class _Operand(NamedTuple):
    """The positions of a quantized operand's parts among a node's inputs."""

    data: int
    zero_point: int
    scale: int | None = None


_DEQUANTIZE = "DequantizeLinear"
_WEIGHT_OPERANDS = {
    # The kernel of ConvInteger swaps its two operands, so either may be the signed one.
    "ConvInteger": [_Operand(data=0, zero_point=2), _Operand(data=1, zero_point=3)],
    "MatMulInteger": [_Operand(data=1, zero_point=3)],
    "MatMulIntegerToFloat": [_Operand(data=1, zero_point=5, scale=3)],
    "DynamicQuantizeMatMul": [_Operand(data=1, zero_point=3, scale=2)],
    "DynamicQuantizeLSTM": [
        _Operand(data=1, zero_point=9, scale=8),
        _Operand(data=2, zero_point=11, scale=10),
    ],
    "QAttention": [_Operand(data=1, zero_point=7, scale=4)],
    "QGemm": [_Operand(data=3, zero_point=5, scale=4)],
    "QLinearConv": [_Operand(data=3, zero_point=5, scale=4)],
    "QLinearMatMul": [_Operand(data=3, zero_point=5, scale=4)],
    _DEQUANTIZE: [_Operand(data=0, zero_point=2, scale=1)],
}
# A session makes integer kernels of these where DequantizeLinear feeds them.
_FLOAT_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_ACTIVATIONS = ("Clip", "Relu")
# A session moves DequantizeLinear past these, or removes them.
_PASS_THROUGH_OPERATORS = (
    "Cast",
    "Dropout",
    "Expand",
    "Flatten",
    "Gather",
    "Identity",
    "MaxPool",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)


def _input(node: Node, index: int | None) -> Value | None:
    if index is None or index >= len(node.inputs):
        return None
    return node.inputs[index]


def _dequantizer_of(value: Value | None) -> Node | None:
    """Return the DequantizeLinear that a value comes from, or None if there is none."""
    while value and value.producer:
        node = value.producer
        if node.op_type == _DEQUANTIZE:
            return node
        if node.op_type not in _PASS_THROUGH_OPERATORS:
            break
        value = _input(node, 0)
    return None


def _is_signed(node: Node, operand: _Operand) -> bool:
    parts = (_input(node, operand.data), _input(node, operand.zero_point))
    return any(part is not None and part.dtype == "int8" for part in parts)


def _fits_7_bits(value: Value | None) -> bool:
    if value is None or value.tensor is None:
        return False
    weights = value.tensor.numpy()
    lowest = int(weights.min(initial=0))
    highest = int(weights.max(initial=0))
    return max(-lowest, highest) <= _MAX_SAFE_WEIGHT


def _has_unsigned_operand(node: Node) -> bool:
    """Tell whether an integer product can saturate at all. Two signed operands never do."""
    operands = node.inputs[:2] if node.op_type == "ConvInteger" else node.inputs[:1]
    return any(operand is not None and operand.dtype != "int8" for operand in operands)


def _is_quantized_on_load(node: Node) -> bool:
    """Tell whether this is a float layer between quantized values.

    A session gives such a layer signed 8-bit weights by itself.
    """
    weight = _input(node, 1)
    if node.op_type not in ("Conv", "Gemm") or weight is None or _dequantizer_of(weight):
        return False
    readers = list(node.users)
    for user in node.users:
        if user.op_type in _ACTIVATIONS:
            readers.extend(user.users)
    has_quantized_output = any(reader.op_type == "QuantizeLinear" for reader in readers)
    has_quantized_input = _dequantizer_of(_input(node, 0)) is not None
    return has_quantized_input and has_quantized_output


def _weight_readers(model: Model, fuses_qdq: bool) -> Iterator[Node]:
    """Yield the nodes that read the weights of products with unsigned activations."""
    for node in model.graph.walk():
        is_integer_product = node.op_type in _WEIGHT_OPERANDS and node.op_type != _DEQUANTIZE
        if is_integer_product and _has_unsigned_operand(node):
            yield node
        elif fuses_qdq and node.op_type in _FLOAT_PRODUCTS:
            # Signed activations count too, since a session on x86 makes them unsigned.
            weight_dequantizer = _dequantizer_of(_input(node, 1))
            if weight_dequantizer and _dequantizer_of(_input(node, 0)):
                yield weight_dequantizer


def _saturating_nodes(model: Model, fuses_qdq: bool) -> Iterator[Node]:
    for node in _weight_readers(model, fuses_qdq):
        for operand in _WEIGHT_OPERANDS[node.op_type]:
            if _is_signed(node, operand) and not _fits_7_bits(_input(node, operand.data)):
                yield node
    if fuses_qdq:
        for node in model.graph.walk():
            if _is_quantized_on_load(node):
                yield node


def may_saturate(model: Model, fuses_qdq: bool = True) -> bool:
    """Tell whether the model multiplies unsigned activations by signed weights of over 7 bits.

    `fuses_qdq` is false for a provider that runs DequantizeLinear and its layer on a device.
    """
    inlined = model.inlined
    if inlined.ops.keys().isdisjoint(_WEIGHT_OPERANDS):
        return False
    return any(_saturating_nodes(inlined, fuses_qdq))


class _UnsignedWriter:
    """Adds to one graph the unsigned forms of the values that its nodes read."""

    def __init__(self, graph: GraphProto, graph_number: int) -> None:
        self._graph = graph
        self._suffix = f"/unsigned{graph_number}"
        self._added_names: set[str] = set()

    def _store(self, values: np.ndarray, name: str) -> str:
        if name not in self._added_names:
            self._added_names.add(name)
            self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def _unsigned_form(self, value: Value) -> str:
        """Add a uint8 value that is 128 greater than this int8 one, and return its name."""
        name = value.name + self._suffix
        if name in self._added_names:
            return name
        if value.tensor:
            shifted = value.tensor.numpy().view(np.uint8) ^ _OFFSET  # Flipping the sign adds 128.
            return self._store(np.asarray(shifted), name)
        self._added_names.add(name)
        offset = self._store(np.array(_OFFSET, np.int32), f"offset{self._suffix}")
        nodes = [
            helper.make_node("Cast", [value.name], [f"{name}/int32"], to=TensorProto.INT32),
            helper.make_node("Add", [f"{name}/int32", offset], [f"{name}/sum"]),
            helper.make_node("Cast", [f"{name}/sum"], [name], to=TensorProto.UINT8),
        ]
        self._graph.node.extend(nodes)
        return name

    def _unsigned_zero_point(self, node: Node, operand: _Operand) -> str:
        if zero_point := _input(node, operand.zero_point):
            return self._unsigned_form(zero_point)
        # A zero point that is left out is 0, and has the shape of the scale.
        scale = _input(node, operand.scale)
        shape = scale.type.sizes if scale else None
        name = f"{node.outputs[0].name}/zero_point{operand.zero_point}{self._suffix}"
        return self._store(np.full(shape or (), _OFFSET, np.uint8), name)

    def convert(self, proto: NodeProto, node: Node) -> None:
        """Make a node read unsigned weights. `node` is the analysed form of `proto`."""
        for operand in _WEIGHT_OPERANDS[node.op_type]:
            data = _input(node, operand.data)
            if data is None or not _is_signed(node, operand):
                continue
            while len(proto.input) <= operand.zero_point:
                proto.input.append("")
            proto.input[operand.data] = self._unsigned_form(data)
            proto.input[operand.zero_point] = self._unsigned_zero_point(node, operand)


def _first_output(node: NodeProto) -> str:
    """Return the name of the first output that is not left out."""
    return next((name for name in node.output if name), "")


def make_unsigned(proto: ModelProto, source: Source, fuses_qdq: bool = True) -> None:
    """Change a model in place so that it cannot saturate.

    The model must have unique names for its values, and no functions.
    """
    sort_nodes(proto.graph)
    saturating = _saturating_nodes(Model(proto, source, {}), fuses_qdq)
    saturating_by_output = {node.outputs[0].name: node for node in saturating}
    for graph_number, graph in enumerate(list(all_graphs(proto.graph))):
        writer = _UnsignedWriter(graph, graph_number)
        for node_proto in list(graph.node):
            node = saturating_by_output.get(_first_output(node_proto))
            if node is None:
                continue
            if node.op_type in _FLOAT_PRODUCTS:
                keep_in_float(graph, node_proto)
            else:
                writer.convert(node_proto, node)
    name_nodes(proto.graph)
    sort_nodes(proto.graph)
    prune(proto.graph)
