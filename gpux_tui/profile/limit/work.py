"""The arithmetic and the memory traffic that one node cannot do without.

Where a runtime may skip work, that work is left out, so that no model can beat its limit.
"""

from collections import Counter
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from gpux_tui.model.analysis.macs import COUNTERS, count_macs
from gpux_tui.model.graph import Node, Value, input_at
from gpux_tui.model.types import byte_size

FP32 = "fp32"
# These give their input another shape or name, and move no data.
VIEWS = ("Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_MOVE_NOTHING = (*VIEWS, "Constant", "If", "Loop", "Scan", "Shape", "Size")
_FLOATS = {"float16": "fp16", "bfloat16": "bf16", "float64": "fp64"}
_INTEGER_WEIGHT_INPUT = {
    "ConvInteger": 1,
    "DynamicQuantizeLSTM": 1,
    "DynamicQuantizeMatMul": 1,
    "MatMulInteger": 1,
    "MatMulIntegerToFloat": 1,
    "QAttention": 1,
    "QGemm": 3,
    "QLinearConv": 3,
    "QLinearMatMul": 3,
}
_PADDED_CONVOLUTIONS = ("Conv", "ConvInteger", "FusedConv", "QLinearConv")
_REDUCTIONS = ("Arg", "AveragePool", "Global", "MaxPool", "Reduce", "TopK")  # These are prefixes.
# These do much arithmetic, for which there is no count.
_UNCOUNTED = ("CausalConvWithState", "DFT", "LinearAttention", "MoE", "QMoE", "STFT")
_COUNTED_DOMAINS = ("", "ai.onnx", "com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc")


class Arithmetic(NamedTuple):
    """A kind of multiplication, which has a peak of its own."""

    precision: str
    is_convolution: bool = False


@dataclass
class Work:
    macs: Counter[Arithmetic] = field(default_factory=Counter)
    moved_bytes: int = 0
    elements: int = 0  # This many are written.
    left_out: int = 0  # The work of this many nodes is not known, and not counted.

    @property
    def total_macs(self) -> int:
        return self.macs.total()

    def add(self, other: "Work", times: int = 1) -> None:
        for arithmetic, macs in other.macs.items():
            self.macs[arithmetic] += times * macs
        self.moved_bytes += times * other.moved_bytes
        self.elements += times * other.elements
        self.left_out += other.left_out


def _stored_type(value: Value | None) -> str | None:
    """Return the type that a value was dequantized from, or None if it was not."""
    while value and value.producer and value.producer.op_type in (*VIEWS, "Transpose"):
        value = value.producer.inputs[0]
    if value is None or value.producer is None or value.producer.op_type != "DequantizeLinear":
        return None
    quantized = value.producer.inputs[0]
    return quantized.dtype if quantized else None


def _precision(node: Node) -> str:
    """Name a product's precision. An integer one is named after its weights."""
    if node.op_type in _INTEGER_WEIGHT_INPUT:
        weight = input_at(node, _INTEGER_WEIGHT_INPUT[node.op_type])
        return "uint8" if weight and weight.dtype == "uint8" else "int8"
    if node.op_type in ("MatMulNBits", "MatMulBnb4"):
        return "int8-weights" if node.attributes.get("bits") == 8 else "int4"
    data = node.inputs[0]
    if weight_type := _stored_type(input_at(node, 1)):
        if _stored_type(data):
            return "uint8" if weight_type == "uint8" else "int8"
        return "int4" if weight_type.endswith("int4") else "int8-weights"
    return _FLOATS.get(data.dtype, FP32) if data else FP32


def _sizes(value: Value | None) -> tuple[int, ...]:
    return (value.type.sizes if value else None) or ()


def _share_inside_image(node: Node) -> float:
    """Return the share of a convolution's products that do not fall on its padding."""
    attributes = node.attributes
    spatial = slice(1, -1) if attributes.get("channels_last") else slice(2, None)
    sizes = _sizes(node.inputs[0])[spatial]
    outputs = _sizes(node.outputs[0])[spatial]
    kernel = _sizes(node.inputs[3 if node.op_type == "QLinearConv" else 1])[2:]
    ones = [1] * len(kernel)
    strides = attributes.get("strides", ones)
    dilations = attributes.get("dilations", ones)
    share = 1.0
    for axis, (size, output, taps) in enumerate(zip(sizes, outputs, kernel, strict=False)):
        stride = strides[axis]
        reach = (output - 1) * stride + (taps - 1) * dilations[axis] + 1
        padding = attributes["pads"][axis] if "pads" in attributes else max(reach - size, 0) // 2
        inside = 0
        for tap in range(taps):
            offset = tap * dilations[axis] - padding
            first = max(-(offset // stride), 0)
            last = min((size - 1 - offset) // stride, output - 1)
            inside += max(last - first + 1, 0)
        share *= inside / (output * taps)
    return share


def _is_plain_einsum(node: Node) -> bool:
    """Tell whether an Einsum is one product. Any other can be done in cheaper steps."""
    equation = node.attributes["equation"]
    counts = Counter(label for label in equation if label.isalpha())
    sums_one_operand = "->" in equation and 1 in counts.values()
    return len(node.inputs) <= 2 and not sums_one_operand


def _needed_macs(node: Node) -> int | None:
    if node.op_type in _UNCOUNTED or node.domain not in _COUNTED_DOMAINS:
        return None
    macs = count_macs(node)
    if not macs:
        return macs
    if node.op_type in _PADDED_CONVOLUTIONS:
        return round(macs * _share_inside_image(node))
    if node.op_type == "Einsum" and not _is_plain_einsum(node):
        return None
    if node.op_type == "GroupQueryAttention" or node.attributes.get("is_causal"):
        return macs // 2  # A token does not attend to later ones.
    return macs


def _elements(value: Value) -> int:
    return 0 if value.type.sizes is None else prod(value.type.sizes)


def bytes_read(node: Node) -> dict[Value, int]:
    """Return how much a node reads of each input. A gather reads only as much as it writes."""
    if node.op_type in _MOVE_NOTHING:
        return {}
    is_product = node.op_type in COUNTERS and node.op_type != "GroupQueryAttention"
    reads_everything = is_product or node.op_type.startswith(_REDUCTIONS)
    written = sum(_elements(value) for value in node.outputs)
    sizes = {}
    for value in node.inputs:
        if value:
            elements = _elements(value) if reads_everything else min(_elements(value), written)
            sizes[value] = byte_size(value.dtype, elements) or 0
    return sizes


def node_work(node: Node) -> Work:
    """Count one call of a node, without its bodies."""
    work = Work()
    if node.op_type in _MOVE_NOTHING:
        return work
    macs = _needed_macs(node)
    if macs is None:
        work.left_out = 1
    elif macs:
        work.macs[Arithmetic(_precision(node), "Conv" in node.op_type)] = macs
    written_bytes = sum(value.type.size_bytes or 0 for value in node.outputs)
    work.moved_bytes = sum(bytes_read(node).values()) + written_bytes
    work.elements = sum(_elements(value) for value in node.outputs)
    return work
