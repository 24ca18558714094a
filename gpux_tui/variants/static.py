"""Static int8, in the form that a provider runs as integer kernels."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from gpux_tui.model.reading import load_weights
from gpux_tui.variants.calibrating import Ranges, measure_ranges
from gpux_tui.variants.gates import find_gates
from gpux_tui.variants.methods import Method, sums_fit_int32
from gpux_tui.variants.precisions import check_int8
from gpux_tui.variants.rewiring import (
    keep_in_float,
    nodes_leading_to,
    only_readers,
    values_following,
)
from gpux_tui.variants.tails import SOFTMAX_OPSET, decoding_layers, speed_up_softmaxes

_CONVOLUTIONS = ("Conv", "ConvTranspose")
MATRIX_PRODUCTS = ("Gemm", "MatMul")
_ACTIVATIONS = ("Clip", "Relu")
_JOINS = ("Add", "Concat", "Mul")  # All of their inputs are data.
_OTHER_INTEGER_KERNELS = ("LeakyRelu", "Sigmoid", "AveragePool", "GlobalAveragePool", "MaxPool")
_LAYOUT_OPERATORS = ("Flatten", "Reshape", "Resize", "Split", "Squeeze", "Transpose", "Unsqueeze")
# These can carry integers from one layer to the next.
_LINKS = _ACTIVATIONS + _JOINS + _OTHER_INTEGER_KERNELS + _LAYOUT_OPERATORS

_FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16)
_PER_CHANNEL_OPSET = 13


def _data_inputs(node: NodeProto) -> Sequence[str]:
    return node.input if node.op_type in _JOINS else node.input[:1]


def _values_leading_to(graph: GraphProto, layers: Collection[NodeProto]) -> set[str]:
    """Return the values that reach these layers through operators that can stay in integers."""
    values = {node.input[0] for node in layers}
    for node in reversed(graph.node):
        # Exporters write a global pooling as a mean, whose small result may as well be float.
        passes_on = node.op_type in _LINKS or node.op_type == "ReduceMean"
        if passes_on and not values.isdisjoint(node.output):
            values.update(_data_inputs(node))
    return values


def _find_links(graph: GraphProto, layers: list[NodeProto]) -> list[NodeProto]:
    """Return the nodes that carry a convolution's result on to another layer.

    Left in float, each link costs two conversions, and that is all of the gain. Between the
    products of a transformer it is the reverse: there, values need more than 8 bits.
    """
    convolutions = [node for node in layers if node.op_type in _CONVOLUTIONS]
    before_layer = _values_leading_to(graph, layers)
    before_convolution = _values_leading_to(graph, convolutions)
    integer_values = {node.output[0] for node in convolutions}
    output_names = {info.name for info in graph.output}
    links = []
    for node in graph.node:
        if node.op_type not in _LINKS:
            continue
        if node.op_type in _ACTIVATIONS and node.input[0] in output_names:
            continue  # The quantizer would cut that output down to the activation's range.
        is_integer = [name in integer_values for name in _data_inputs(node)]
        feeds_convolution = not before_convolution.isdisjoint(node.output)
        feeds_layer = not before_layer.isdisjoint(node.output)
        joins_convolutions = any(is_integer) and feeds_convolution
        ends_chain = all(is_integer) and (feeds_layer or node.op_type in _ACTIVATIONS)
        if joins_convolutions or ends_chain:
            integer_values.update(node.output)
            links.append(node)
    return links


def values_to_calibrate(graph: GraphProto, nodes: Sequence[NodeProto]) -> list[str]:
    """Return what the nodes read and write, except weights and values known not to be float."""
    skipped = {weight.name for weight in graph.initializer}
    for info in (*graph.input, *graph.value_info):
        element_type = info.type.tensor_type.elem_type
        if element_type != TensorProto.UNDEFINED and element_type not in _FLOAT_TYPES:
            skipped.add(info.name)
    names: list[str] = []
    for node in nodes:
        names.extend(_data_inputs(node))
        names.extend(node.output)
    return [name for name in dict.fromkeys(names) if name and name not in skipped]


def narrow_before_activations(graph: GraphProto, ranges: Ranges) -> None:
    """Leave out of a value's range what its only reader, such as a Relu, cuts off anyway."""
    for name, readers in only_readers(graph).items():
        reader = readers[0]
        is_activated = len(readers) == 1 and reader.op_type in _ACTIVATIONS
        if is_activated and name == reader.input[0] and reader.output[0] in ranges:
            ranges[name] = ranges[reader.output[0]]
    for name, gate in find_gates(graph).items():
        if name in ranges:
            low, high = ranges[name]
            ranges[name] = (max(low, gate.floor), high)


def _opset_of(proto: ModelProto) -> int:
    versions = [opset.version for opset in proto.opset_import if opset.domain in ("", "ai.onnx")]
    return int(max(versions, default=0))


class StaticInt8(Method):
    operators = _CONVOLUTIONS + MATRIX_PRODUCTS
    needs_inputs = True
    wanted_opset = _PER_CHANNEL_OPSET
    _ranges: Ranges

    def check(self) -> None:
        check_int8(self.model, static=True)

    def can_convert(self, node: NodeProto, weight: TensorProto) -> bool:
        if weight.data_type not in _FLOAT_TYPES:
            return False
        if node.op_type in _CONVOLUTIONS:
            return True
        return len(weight.dims) == 2 and sums_fit_int32(node, weight, self.source)

    def prepare(self) -> ModelProto:
        proto = super().prepare()
        if _opset_of(proto) >= SOFTMAX_OPSET and not self.recipe.symmetric:
            graph = proto.graph
            speed_up_softmaxes(graph, decoding_layers(graph, super().layers(graph)))
        return proto

    def layers(self, graph: GraphProto) -> list[NodeProto]:
        layers = super().layers(graph)
        decoding = {node.output[0] for node in decoding_layers(graph, layers)}
        return [node for node in layers if node.output[0] not in decoding]

    def nodes_to_quantize(self, graph: GraphProto) -> list[NodeProto]:
        layers = self.layers_to_convert(graph)
        if self.recipe.symmetric:
            # TensorRT and MIGraphX fuse what follows a layer, if only its inputs are marked.
            return layers
        return layers + _find_links(graph, layers)

    def calibrate(self, proto: ModelProto, inputs: Sequence[Path]) -> None:
        names = values_to_calibrate(proto.graph, self.nodes_to_quantize(proto.graph))
        self._ranges = measure_ranges(proto, self.source, names, inputs, self.recipe.step)
        narrow_before_activations(proto.graph, self._ranges)

    def _protect_float_layers(self, graph: GraphProto, quantized: Sequence[NodeProto]) -> None:
        """Keep a session from quantizing the float layers that lie between quantized values."""
        values = values_to_calibrate(graph, quantized)
        after = values_following(graph, values)
        converted = {node.output[0] for node in quantized}
        between = {node.output[0] for node in nodes_leading_to(graph, values)} - converted
        for node in super().layers(graph):
            if node.op_type != "MatMul" and node.input[0] in after and node.output[0] in between:
                keep_in_float(graph, node)

    def _typed_ranges(self, graph: GraphProto) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return the ranges in the types of their values, which the scales then get too."""
        infos = (*graph.input, *graph.value_info, *graph.output)
        halves = {i.name for i in infos if i.type.tensor_type.elem_type == TensorProto.FLOAT16}
        typed = {}
        for name, (low, high) in self._ranges.items():
            dtype = np.float16 if name in halves else np.float32
            typed[name] = (np.array(low, dtype), np.array(high, dtype))
        return typed

    def convert(self, piece: ModelProto) -> ModelProto:
        from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
        from onnxruntime.quantization.calibrate import TensorsData
        from onnxruntime.quantization.quant_utils import add_infer_metadata

        nodes = self.nodes_to_quantize(piece.graph)
        symmetric = self.recipe.symmetric
        with_float_output = self.operators if symmetric else MATRIX_PRODUCTS
        self._protect_float_layers(piece.graph, nodes)
        # Without this, the quantizer would infer shapes on two more copies of the weights.
        add_infer_metadata(piece)
        quantizer = QDQQuantizer(
            load_weights(piece, self.source),
            per_channel=_opset_of(piece) >= _PER_CHANNEL_OPSET,
            reduce_range=self.recipe.narrow,
            weight_qType=QuantType.QInt8,
            activation_qType=QuantType.QInt8 if symmetric else QuantType.QUInt8,
            tensors_range=TensorsData(CalibrationMethod.MinMax, self._typed_ranges(piece.graph)),
            nodes_to_quantize=[node.name for node in nodes],
            nodes_to_exclude=[],
            op_types_to_quantize=list({node.op_type for node in nodes}),
            extra_options={
                "ActivationSymmetric": symmetric,
                "QuantizeBias": not symmetric,  # TensorRT cannot dequantize an int32.
                "OpTypesToExcludeOutputQuantization": with_float_output,
            },
        )
        converted: ModelProto = quantizer.quantize_model()
        return converted

    def convert_main_graph(self, proto: ModelProto) -> ModelProto:
        """Convert the graph in one piece, since its layers hand integers on to each other."""
        return self.convert(proto)
