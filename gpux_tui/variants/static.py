"""Static int8, in the form that a provider runs as integer kernels."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from gpux_tui.model.protos import names_used
from gpux_tui.model.reading import load_weights
from gpux_tui.variants.calibrating import Ranges, measure_ranges
from gpux_tui.variants.layers import is_kept
from gpux_tui.variants.methods import Method, sums_fit_int32
from gpux_tui.variants.precisions import check_int8
from gpux_tui.variants.rewiring import keep_in_float

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_PRODUCTS = ("Gemm", "MatMul")
_ACTIVATIONS = ("Clip", "Relu")
_JOINS = ("Add", "Concat", "Mul")  # all of whose inputs are data
# These have integer kernels, or only move values.
_BETWEEN_LAYERS = (
    *(*_ACTIVATIONS, *_JOINS, "LeakyRelu", "Sigmoid", "AveragePool", "GlobalAveragePool"),
    *("MaxPool", "Flatten", "Reshape", "Resize", "Split", "Squeeze", "Transpose", "Unsqueeze"),
)
_PER_CHANNEL_OPSET = 13


def _data_inputs(node: NodeProto) -> Sequence[str]:
    return node.input if node.op_type in _JOINS else node.input[:1]


def _leading_to(graph: GraphProto, ends: Collection[NodeProto]) -> set[str]:
    """The values that reach these nodes through operators that can stay in integers."""
    values = {node.input[0] for node in ends}
    for node in reversed(graph.node):
        # Exporters write a global pooling as a mean, whose small result may as well be float.
        if node.op_type in (*_BETWEEN_LAYERS, "ReduceMean") and not values.isdisjoint(node.output):
            values.update(_data_inputs(node))
    return values


def _with_links(graph: GraphProto, layers: list[NodeProto]) -> list[NodeProto]:
    """The layers, and the nodes that carry a convolution's result on to another layer.

    Left in float, each link costs two conversions, and that is all of the gain. Between the
    products of a transformer it is the reverse: there, values need more than 8 bits.
    """
    convolutions = [node for node in layers if node.op_type in _CONVOLUTIONS]
    to_layer, to_convolution = _leading_to(graph, layers), _leading_to(graph, convolutions)
    integers = {node.output[0] for node in convolutions}
    chosen = list(layers)
    for node in graph.node:
        if node.op_type in _BETWEEN_LAYERS:
            given = [name in integers for name in _data_inputs(node)]
            is_link = any(given) and not to_convolution.isdisjoint(node.output)
            is_end = node.op_type in _ACTIVATIONS or not to_layer.isdisjoint(node.output)
            if is_link or (all(given) and is_end):
                integers.update(node.output)
                chosen.append(node)
    return chosen


class StaticInt8(Method):
    operators = (*_CONVOLUTIONS, *_PRODUCTS)
    needs_inputs = True
    _ranges: Ranges

    def check(self) -> None:
        check_int8(self.model, static=True)

    def takes(self, node: NodeProto, weight: TensorProto) -> bool:
        is_float = weight.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
        is_layer = is_float and (node.op_type in _CONVOLUTIONS or len(weight.dims) == 2)
        return is_layer and sums_fit_int32(node, weight, self.source)

    def _chosen(self, graph: GraphProto) -> list[NodeProto]:
        layers = self.lowered(graph)
        # TensorRT and MIGraphX fuse what follows a layer, as long as only its inputs are marked.
        return layers if self.recipe.symmetric else _with_links(graph, layers)

    def calibrate(self, proto: ModelProto, inputs: Sequence[Path]) -> None:
        graph = proto.graph
        stored = {weight.name for weight in graph.initializer}
        used = (
            name for node in self._chosen(graph) for name in (*_data_inputs(node), *node.output)
        )
        floats = (TensorProto.UNDEFINED, TensorProto.FLOAT, TensorProto.FLOAT16)
        infos = (*graph.input, *graph.value_info)
        others = {v.name for v in infos if v.type.tensor_type.elem_type not in floats}
        names = [name for name in dict.fromkeys(used) if name and name not in stored | others]
        self._ranges = measure_ranges(proto, self.source, names, inputs, self.recipe.step)
        readers = Counter(name for node in graph.node for name in names_used(node))
        for node in graph.node:  # what an activation cuts off need not be in the range
            is_alone = node.op_type in _ACTIVATIONS and readers[node.input[0]] == 1
            if is_alone and node.output[0] in self._ranges:
                self._ranges[node.input[0]] = self._ranges[node.output[0]]

    def _shield_kept(self, graph: GraphProto) -> None:
        for node in self.layers(graph):
            if is_kept(node, self.recipe.keep) and node.op_type != "MatMul":
                keep_in_float(graph, node)

    def convert(self, piece: ModelProto) -> ModelProto:
        from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
        from onnxruntime.quantization.calibrate import TensorsData
        from onnxruntime.quantization.quant_utils import add_infer_metadata

        chosen, symmetric = self._chosen(piece.graph), self.recipe.symmetric
        self._shield_kept(piece.graph)
        add_infer_metadata(piece)  # or it would infer shapes on two more copies of the weights
        quantizer = QDQQuantizer(
            load_weights(piece, self.source),
            per_channel=(self.model.opset or 0) >= _PER_CHANNEL_OPSET,
            reduce_range=self.recipe.narrow,
            weight_qType=QuantType.QInt8,
            activation_qType=QuantType.QInt8 if symmetric else QuantType.QUInt8,
            tensors_range=TensorsData(CalibrationMethod.MinMax, self._ranges),
            nodes_to_quantize=[node.name for node in chosen],
            nodes_to_exclude=[],
            op_types_to_quantize=list({node.op_type for node in chosen}),
            extra_options={
                "ActivationSymmetric": symmetric,
                "QuantizeBias": not symmetric,  # TensorRT cannot dequantize an int32
                "OpTypesToExcludeOutputQuantization": self.operators if symmetric else _PRODUCTS,
            },
        )
        converted: ModelProto = quantizer.quantize_model()
        return converted

    def apply(self, proto: ModelProto) -> ModelProto:
        """In one piece, since layers hand integers on to each other."""
        return self.convert(proto)
