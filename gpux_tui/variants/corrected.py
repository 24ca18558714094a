"""Static int8 that corrects the error of rounding, in a convolutional net.

Finding the corrections is slow, so they are saved, and serve every choice of kept layers.
"""

import copy
import hashlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, numpy_helper
from pydantic import BaseModel

from gpux_tui.model.tensors import Tensor
from gpux_tui.variants.calibrating import Ranges, measure_ranges
from gpux_tui.variants.clipping import Histogram
from gpux_tui.variants.concats import copy_bytes, find_concats, map_channels
from gpux_tui.variants.ends import (
    Shapes,
    choose_first_layers,
    choose_last_layers,
    last_layers,
    up_to_last_layers,
)
from gpux_tui.variants.filters import Filters, round_filters
from gpux_tui.variants.gates import find_gates
from gpux_tui.variants.gptq import MAX_7_BIT_LEVEL, MAX_8_BIT_LEVEL
from gpux_tui.variants.layers import Weights, weight_of, weights_by_name
from gpux_tui.variants.patches import measure_patches
from gpux_tui.variants.probing import spread_inputs
from gpux_tui.variants.rewiring import only_readers, prune, sort_nodes, values_following
from gpux_tui.variants.static import (
    MATRIX_PRODUCTS,
    StaticInt8,
    narrow_before_activations,
    values_to_calibrate,
)
from gpux_tui.variants.streaming import stream_values

_CORRECTIONS_FILE = "corrections.json"
# These bound the time. The bytes are those of 32 images of 640×640.
_MAX_INPUTS = 64
_MAX_INPUT_BYTES = 160_000_000
# The covariance of a larger filter is too large to hold, so that one is rounded to the nearest.
_MAX_FILTER_WEIGHTS = 512 * 3 * 3
# ONNX Runtime's quantizer gives their results the scale of their input, if that has one.
_KEEP_SCALE = (
    "AveragePool",
    "Flatten",
    "MaxPool",
    "Reshape",
    "Resize",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)


class _Corrections(BaseModel):
    """A layer is known by the name of its result. Its rounded weights are in a file of its own."""

    ranges: Ranges = {}
    byte_concats: list[str] = []  # The layers that read these expect bytes that were copied.
    float_layers: list[str] = []


def _filters_file(folder: Path, layer: NodeProto) -> Path:
    return folder / f"{hashlib.sha256(layer.output[0].encode()).hexdigest()}.npz"


def _is_transformer_on_convolutions(graph: GraphProto) -> bool:
    weights = weights_by_name(graph)
    products = [node for node in graph.node if node.op_type == "MatMul"]
    has_attention = any(weights.keys().isdisjoint(node.input) for node in products)
    return has_attention and any(node.op_type == "Conv" for node in graph.node)


class CorrectedInt8(StaticInt8):
    _folder: Path
    _corrections = _Corrections()

    def layers_to_convert(self, graph: GraphProto) -> list[NodeProto]:
        layers = super().layers_to_convert(graph)
        if _is_transformer_on_convolutions(graph):
            # In DETR they are a small part of the work, and in static int8 they cost 23 points.
            layers = [node for node in layers if node.op_type not in MATRIX_PRODUCTS]
        return [node for node in layers if node.output[0] not in self._corrections.float_layers]

    # Finding the corrections

    def save_corrections(self, inputs: Sequence[Path], folder: Path) -> None:
        proto = self.prepare()
        self._folder = folder
        self._corrections = _Corrections()
        if self.layers(proto.graph):
            self._correct(proto, spread_inputs(inputs, _MAX_INPUTS, _MAX_INPUT_BYTES))
        (folder / _CORRECTIONS_FILE).write_text(self._corrections.model_dump_json(), "utf-8")

    def _correct(self, proto: ModelProto, inputs: Sequence[Path]) -> None:
        graph = proto.graph
        names = values_to_calibrate(graph, self.nodes_to_quantize(graph))
        histograms = {name: Histogram() for name in names}
        shapes = {}
        for name, value in stream_values(proto, self.source, histograms, inputs):
            histograms[name].add(value)
            shapes[name] = value.shape
        self._ranges = self._choose_ranges(graph, histograms)
        self._corrections.ranges = self._ranges
        self._round_layers(proto, inputs, shapes)
        self._choose_float_layers(proto, inputs, shapes)

    def _choose_float_layers(
        self, proto: ModelProto, inputs: Sequence[Path], shapes: Shapes
    ) -> None:
        layers = self.layers(proto.graph)
        last = choose_last_layers(proto.graph, layers, shapes)

        def leave_in_float(first: Sequence[NodeProto]) -> None:
            self._corrections.float_layers = [node.output[0] for node in (*first, *last)]

        def convert_without(trial: ModelProto, first: Sequence[NodeProto]) -> ModelProto:
            leave_in_float(first)
            return self.convert(trial)

        trial = up_to_last_layers(proto, layers)
        others = [node for node in layers if node not in last]
        first = choose_first_layers(trial, self.source, others, shapes, inputs, convert_without)
        leave_in_float(first)

    def _choose_ranges(self, graph: GraphProto, histograms: dict[str, Histogram]) -> Ranges:
        gates = find_gates(graph)
        # The largest scores are what counts, so the last results are never clipped.
        last_results = [node.output[0] for node in last_layers(graph, self.layers(graph))]
        unclipped = values_following(graph, last_results) | {info.name for info in graph.output}
        ranges = {}
        for name, histogram in histograms.items():
            if name in unclipped:
                ranges[name] = (histogram.low, histogram.high)
            else:
                ranges[name] = histogram.best_range(gates.get(name), self.recipe.symmetric)
        for node in self.nodes_to_quantize(graph):
            if node.op_type in _KEEP_SCALE and node.input[0] in ranges:
                ranges.update(dict.fromkeys(node.output, ranges[node.input[0]]))
        narrow_before_activations(graph, ranges)
        return ranges

    def _layers_to_round(self, graph: GraphProto) -> Iterator[NodeProto]:
        weights = weights_by_name(graph)
        readers = only_readers(graph)
        for node in self.layers(graph):
            is_shared = len(readers.get(node.input[1], ())) != 1
            is_stored = all(name in weights for name in node.input[1:] if name)
            is_small = math.prod(weight_of(node, weights).dims[1:]) <= _MAX_FILTER_WEIGHTS
            if node.op_type == "Conv" and is_stored and is_small and not is_shared:
                yield node

    def _original_filters(self, layer: NodeProto, weights: Weights) -> Filters:
        stored = [weights[name] for name in layer.input[1:] if name]
        weight, *biases = (Tensor(tensor, self.source).numpy() for tensor in stored)
        return Filters(weight, biases[0] if biases else np.zeros(len(weight)))

    def _round_layers(self, proto: ModelProto, inputs: Sequence[Path], shapes: Shapes) -> None:
        weights = weights_by_name(proto.graph)
        layers = list(self._layers_to_round(proto.graph))
        concats = {} if self.recipe.symmetric else find_concats(proto.graph, self._ranges)
        max_level = MAX_7_BIT_LEVEL if self.recipe.narrow else MAX_8_BIT_LEVEL
        measured = measure_patches(proto, self.source, layers, inputs)
        for done, (layer, moments) in enumerate(measured):
            print(f"rounding, {done / len(layers):.0%} done", flush=True)
            original = self._original_filters(layer, weights)
            concat = concats.get(layer.input[0])
            channel_map = None
            # Scales in float16 are too coarse to be made up for.
            if concat and original.weight.dtype == np.float32:
                channels = {name: shapes[name][1] for name in concat.input}
                channel_map = map_channels(concat, self._ranges, channels)
                self._corrections.byte_concats.append(layer.input[0])
            rounded = round_filters(original, moments, max_level, channel_map)
            np.savez(_filters_file(self._folder, layer), *rounded)

    # Using them

    def calibrate(self, proto: ModelProto, inputs: Sequence[Path]) -> None:
        assert self.recipe.rounded
        self._folder = Path(self.recipe.rounded)
        stored = (self._folder / _CORRECTIONS_FILE).read_bytes()
        self._corrections = _Corrections.model_validate_json(stored)
        self._ranges = self._corrections.ranges
        # The corrections do not reach into the branches of an If.
        names = values_to_calibrate(proto.graph, self.nodes_to_quantize(proto.graph))
        if missing := [name for name in names if name not in self._ranges]:
            self._ranges |= measure_ranges(proto, self.source, missing, inputs, "int8-minmax")
            narrow_before_activations(proto.graph, self._ranges)

    def _use_rounded_filters(self, graph: GraphProto, layer: NodeProto) -> None:
        names = [f"{layer.input[1]}/rounded", f"{layer.input[1]}/bias"]
        with np.load(_filters_file(self._folder, layer)) as arrays:
            graph.initializer.extend(map(numpy_helper.from_array, arrays.values(), names))
        layer.input[1:] = names

    def convert(self, piece: ModelProto) -> ModelProto:
        graph = piece.graph
        # The quantizer renames inputs in place, so these are copies.
        quantized = {node.output[0]: copy.deepcopy(node) for node in self.nodes_to_quantize(graph)}
        byte_concats = []
        for layer in self.layers_to_convert(graph):
            if layer.input[0] in self._corrections.byte_concats:
                if layer.input[0] not in quantized:
                    continue  # It reads true values after all, for which it was not rounded.
                byte_concats.append(quantized[layer.input[0]])
            if _filters_file(self._folder, layer).exists():
                self._use_rounded_filters(graph, layer)
        prune(graph)
        converted = super().convert(piece)
        copy_bytes(converted.graph, byte_concats, self._ranges)
        sort_nodes(converted.graph)
        return converted
