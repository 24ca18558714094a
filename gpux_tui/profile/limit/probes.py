"""Small models that do one thing as fast as a provider can: multiply, or move memory.

A probe's tensors fit the caches, unless it is the memory that is measured. Each has enough work
that the cost of a call and of converting its input hardly counts.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gpux_tui.model.types import element_type
from gpux_tui.profile.limit.work import FP32

_LAYERS = 4
_WIDTH = 512  # This and the next are at the scale 1, which suits a few cores.
_CHANNELS = 64
_IMAGE_SIDE = 64
_ROW_ELEMENTS = 1024
_DECODING_LAYERS = 32
_MAX_BLOCK_WIDTH = 8192
_FLOAT_TYPES = {FP32: "float32", "fp16": "float16", "bf16": "bfloat16", "fp64": "float64"}
_MAX_WEIGHT = 63  # Products of 7-bit weights saturate on no processor.


@dataclass(frozen=True)
class Probe:
    model: ModelProto
    shape: tuple[int, ...]  # This is the shape of its one input, "x", which is float32.
    amount: int  # One run does this many multiply-accumulates, or moves this many bytes.
    is_convolution: bool = False


class _Chain:
    """Builds a model in which each node takes the output of the one before it."""

    def __init__(self, *shape: int) -> None:
        self._shape = shape
        self._nodes: list[NodeProto] = []
        self._weights: list[TensorProto] = []
        self.last = "x"

    def weight(self, values: object, dtype: str) -> str:
        name = f"w{len(self._weights)}"
        numpy_type = helper.tensor_dtype_to_np_dtype(element_type(dtype))
        self._weights.append(numpy_helper.from_array(np.asarray(values).astype(numpy_type), name))
        return name

    def aside(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Add a node that is not part of the chain, and return its output."""
        output = f"t{len(self._nodes)}"
        domain = "com.microsoft" if op == "MatMulNBits" else ""
        self._nodes.append(helper.make_node(op, inputs, [output], domain=domain, **attributes))
        return output

    def then(self, op: str, *others: str, **attributes: Any) -> None:
        self.last = self.aside(op, self.last, *others, **attributes)

    def probe(self, amount: int, is_convolution: bool = False) -> Probe:
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, self._shape)]
        outputs = [helper.make_empty_tensor_value_info(self.last)]
        graph = helper.make_graph(self._nodes, "probe", inputs, outputs, self._weights)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, ir_version=8, opset_imports=opsets)
        return Probe(model, self._shape, amount, is_convolution)


@dataclass(frozen=True)
class _Layers:
    """The shapes of a stack of equal products or convolutions."""

    op: str
    input_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]
    macs: int


def _products(rows: int, width: int) -> _Layers:
    return _Layers("MatMul", (rows, width), (width, width), _LAYERS * rows * width * width)


def _convolutions(scale: int) -> _Layers:
    """Describe 3x3 convolutions, for which a provider may have Winograd's shortcut."""
    channels = scale * _CHANNELS
    weight_shape = (channels, channels, 3, 3)
    # Without padding, each layer's output is two pixels narrower.
    pixels = sum((_IMAGE_SIDE - 2 * layer) ** 2 for layer in range(1, _LAYERS + 1))
    input_shape = (scale, channels, _IMAGE_SIDE, _IMAGE_SIDE)
    return _Layers("Conv", input_shape, weight_shape, scale * pixels * prod(weight_shape))


def _random_weights(shape: tuple[int, ...], high: int = _MAX_WEIGHT) -> np.ndarray:
    return np.random.default_rng(0).integers(0, high, shape, np.uint8)


def _weight_scale(layers: _Layers) -> float:
    """Return a scale that keeps values near 1, since very small ones are slow to compute with."""
    return 2 * layers.weight_shape[0] / (_MAX_WEIGHT * prod(layers.weight_shape))


def _float_probe(layers: _Layers, dtype: str) -> Probe:
    chain = _Chain(*layers.input_shape)
    values = _random_weights(layers.weight_shape) * np.float32(_weight_scale(layers))
    weight = chain.weight(values, dtype)
    chain.then("Cast", to=element_type(dtype))
    for _ in range(_LAYERS):
        chain.then(layers.op, weight)
    chain.then("Cast", to=TensorProto.FLOAT)
    return chain.probe(layers.macs, layers.op == "Conv")


def _qdq_probe(layers: _Layers, weight_type: str, data_type: str) -> Probe:
    chain = _Chain(*layers.input_shape)
    weight = chain.weight(_random_weights(layers.weight_shape), weight_type)
    weight_scale = chain.weight(_weight_scale(layers), "float32")
    weight_zero = chain.weight(0, weight_type)
    scale_and_zero = (chain.weight(1 / _MAX_WEIGHT, "float32"), chain.weight(0, data_type))
    for _ in range(_LAYERS):
        chain.then("QuantizeLinear", *scale_and_zero)
        chain.then("DequantizeLinear", *scale_and_zero)
        chain.then(layers.op, chain.aside("DequantizeLinear", weight, weight_scale, weight_zero))
    chain.then("QuantizeLinear", *scale_and_zero)
    return chain.probe(layers.macs, layers.op == "Conv")


def _integer_probe(rows: int, width: int, weight_type: str) -> Probe:
    """Make one integer product, deep enough that its 32-bit output hardly counts."""
    depth = _LAYERS * width
    chain = _Chain(1)
    data = chain.weight(_random_weights((rows, depth)), "uint8")
    chain.then("Cast", to=TensorProto.UINT8)
    # The input is only the zero point, which keeps the product from being folded.
    weight = chain.weight(_random_weights((depth, width)), weight_type)
    chain.last = chain.aside("MatMulInteger", data, weight, chain.last)
    return chain.probe(rows * depth * width)


def _block_probe(rows: int, width: int, bits: int, block: int) -> Probe:
    chain = _Chain(rows, width)
    blocks = width // block
    weight = chain.weight(_random_weights((width, blocks, block * bits // 8), 255), "uint8")
    scales = chain.weight(np.full(width * blocks, 3.5 / (2**bits * width**0.5)), "float32")
    layer_count = _DECODING_LAYERS if rows == 1 else 1
    sizes = {"K": width, "N": width, "bits": bits, "block_size": block}
    for _ in range(layer_count):
        chain.then("MatMulNBits", weight, scales, accuracy_level=4, **sizes)
    return chain.probe(layer_count * rows * width * width)


def product_probe(scale: int) -> Probe:
    """Make the product by which the scale is chosen. Twice the scale is 8 times the work."""
    return _float_probe(_products(scale * _WIDTH, scale * _WIDTH), "float32")


def arithmetic_probes(precision: str, scale: int, signed_data: bool) -> list[Probe]:
    """Make the forms of a precision's arithmetic. A provider may not take them all."""
    width = scale * _WIDTH
    stacks = [_products(width, width), _convolutions(scale)]
    if precision in _FLOAT_TYPES:
        # The shortest run is the likeliest to be left undisturbed.
        stacks.append(_products(width // 2, width // 2))
        return [_float_probe(layers, _FLOAT_TYPES[precision]) for layers in stacks]
    if precision in ("int8", "uint8"):
        data_type = "int8" if signed_data else "uint8"
        probes = [_qdq_probe(layers, precision, data_type) for layers in stacks]
        return [*probes, _integer_probe(width, width, precision)]
    bits = 4 if precision == "int4" else 8
    # Kernels differ by the size of a block, and one row, as in decoding, has a kernel of its own.
    wide = min(4 * width, _MAX_BLOCK_WIDTH)
    probes = [_block_probe(width // 2, wide, bits, block) for block in (32, 128)]
    return probes + [_block_probe(1, 2 * width, bits, block) for block in (32, 128)]


def memory_probes(size_bytes: int, from_weights: bool) -> list[Probe]:
    """Make a probe that reads and writes this many bytes in all, and one that only reads them.

    With `from_weights` the second reads a weight, for a device to which inputs must be copied.
    """
    rows = size_bytes // (4 * _ROW_ELEMENTS)
    copying = _Chain(rows // 2, _ROW_ELEMENTS)
    copying.then("Relu")
    if from_weights:
        reading = _Chain(1, _ROW_ELEMENTS)
        shape = reading.weight([_ROW_ELEMENTS, rows], "int64")
        one = numpy_helper.from_array(np.ones(1, np.float32))
        reading.then("MatMul", reading.aside("ConstantOfShape", shape, value=one))
    else:
        reading = _Chain(_ROW_ELEMENTS, rows)
        vector = reading.weight(np.ones((1, _ROW_ELEMENTS)), "float32")
        reading.last = reading.aside("MatMul", vector, "x")
    return [copying.probe(size_bytes), reading.probe(size_bytes)]
