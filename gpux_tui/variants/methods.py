"""The base class of the ways to lower the precision of a model's layers.

Weights are read a few layers at a time, so a large model is never in memory all at once.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from gpux_tui.model.reading import Model
from gpux_tui.model.tensors import Source, Tensor
from gpux_tui.variants.bodies import BodyEditor, as_body, bodies_with
from gpux_tui.variants.layers import (
    Weights,
    check_kept,
    has_transposed_weight,
    is_kept,
    weight_of,
    weights_by_name,
)
from gpux_tui.variants.precisions import ALREADY_QUANTIZED
from gpux_tui.variants.preparing import typed_skeleton
from gpux_tui.variants.probing import record_branch_inputs
from gpux_tui.variants.recipes import Recipe
from gpux_tui.variants.rewiring import all_nodes, name_nodes, prune, remove_where, sort_nodes

_PIECE_ELEMENTS = 2**25  # About this many weights are converted at once.
_MAX_INT8_TERMS = 2**31 // (255 * 127)  # One 32-bit sum can hold this many of the largest products.
# The name of a quantized operator contains one of these.
_QUANTIZED_MARKS = ("Quant", "QAtt", "NBits")


def sums_fit_int32(node: NodeProto, weight: TensorProto, source: Source) -> bool:
    """Tell whether the sums of a matrix product in 8 bits are safe from overflow on any input."""
    if node.op_type not in ("Gemm", "MatMul") or len(weight.dims) != 2:
        return True
    summed_axis = 1 if has_transposed_weight(node) else 0
    if weight.dims[summed_axis] <= _MAX_INT8_TERMS:
        return True
    magnitudes = np.abs(Tensor(weight, source).numpy())
    totals = magnitudes.sum(summed_axis, np.float64)
    return bool(np.all(totals / _MAX_INT8_TERMS <= magnitudes.max(summed_axis)))


def _split_into_pieces(layers: Sequence[NodeProto], weights: Weights) -> Iterator[GraphProto]:
    """Group layers by size. Those that read one value stay together, to share its int8 form."""
    piece: list[NodeProto] = []
    elements = 0
    for node in layers:
        if elements >= _PIECE_ELEMENTS and node.input[0] != piece[-1].input[0]:
            yield as_body(piece)
            piece = []
            elements = 0
        piece.append(node)
        elements += math.prod(weight_of(node, weights).dims)
    if piece:
        yield as_body(piece)


def _count_quantized_nodes(proto: ModelProto) -> int:
    count = 0
    for node in all_nodes(proto.graph):
        if any(mark in node.op_type for mark in _QUANTIZED_MARKS):
            count += 1
    return count


class Method(ABC):
    """One way to lower precision. A subclass says which layers it converts, and how."""

    operators: tuple[str, ...]  # Nodes of these operators may be layers.
    needs_inputs = False
    wanted_opset = 0  # An older model is raised to this opset, where that is possible.

    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.model = model
        self.source = model.source
        self.recipe = recipe

    @abstractmethod
    def check(self) -> None:
        """Raise ValueError if the model's own precision rules this one out."""

    def can_convert(self, node: NodeProto, weight: TensorProto) -> bool:
        return weight.data_type == TensorProto.FLOAT and len(weight.dims) > 1

    def calibrate(self, proto: ModelProto, inputs: Sequence[Path]) -> None:  # noqa: B027
        """Measure what the conversion needs on the whole graph, before any part is converted."""

    @abstractmethod
    def convert(self, piece: ModelProto) -> ModelProto:
        """Convert a model that has only layers, and whose weights are not loaded yet."""

    def prepare(self) -> ModelProto:
        """Check the model and the recipe, and return a copy of the model to convert."""
        self.check()
        proto = typed_skeleton(self.model, self.operators, self.wanted_opset)
        check_kept(proto, self.recipe.keep)
        return proto

    def layers(self, graph: GraphProto) -> list[NodeProto]:
        """Return the nodes that this method can convert, including those that the recipe keeps."""
        weights = weights_by_name(graph)
        candidates = [node for node in graph.node if node.op_type in self.operators]
        return [node for node in candidates if self.can_convert(node, weight_of(node, weights))]

    def layers_to_convert(self, graph: GraphProto) -> list[NodeProto]:
        return [node for node in self.layers(graph) if not is_kept(node, self.recipe.keep)]

    def convert_main_graph(self, proto: ModelProto) -> ModelProto:
        """Convert the layers of the main graph, one piece at a time."""
        graph = proto.graph
        editor = BodyEditor(proto, self.source)
        pieces = list(_split_into_pieces(self.layers_to_convert(graph), weights_by_name(graph)))
        replaced = {info.name for piece in pieces for info in piece.output}
        remove_where(graph.node, lambda node: not replaced.isdisjoint(node.output))
        for piece in pieces:
            converted = self.convert(editor.extract(piece))
            editor.replace(piece, converted)
            graph.node.extend(piece.node)
            graph.initializer.extend(piece.initializer)
        return proto

    def _convert_all_graphs(self, proto: ModelProto, inputs: Sequence[Path]) -> ModelProto:
        # ONNX Runtime's tools see only a main graph, so each body is converted as a model.
        editor = BodyEditor(proto, self.source)
        for node, attribute, body in bodies_with(proto.graph, self.operators):
            outer_values = editor.outer_values(body)
            body_inputs = record_branch_inputs(
                proto, self.source, node, attribute, outer_values, inputs
            )
            if body_inputs or not self.needs_inputs:
                converted = self._convert_all_graphs(editor.extract(body), body_inputs)
                editor.replace(body, converted)

        if self.layers_to_convert(proto.graph):
            self.calibrate(proto, inputs)
        # Calibration may choose to leave more layers in float.
        if self.layers_to_convert(proto.graph):
            proto = self.convert_main_graph(proto)
        sort_nodes(proto.graph)
        prune(proto.graph)
        return proto

    def _why_unchanged(self, proto: ModelProto, was_quantized: bool) -> str:
        if self.layers(proto.graph):
            return "keep names every layer, which leaves none to quantize"
        cause = "the model has no operator that this variant quantizes"
        if self.needs_inputs and any(bodies_with(proto.graph, self.operators)):
            return f"{cause}, except in loops or in branches that no calibration input reaches"
        if was_quantized:
            return ALREADY_QUANTIZED
        has_convolutions = "Conv" in self.model.ops or "ConvTranspose" in self.model.ops
        if has_convolutions and not self.needs_inputs:
            return (
                f"{cause}: convolutions need static int8. Use variant=int8-minmax, and give real "
                "inputs with data=PATH or with runtime.calibration in gpux.yml"
            )
        return cause

    def make(self, inputs: Sequence[Path]) -> ModelProto:
        """Return the converted model, or raise ValueError if nothing in it could be converted."""
        proto = self.prepare()
        quantized_before = _count_quantized_nodes(proto)
        proto = self._convert_all_graphs(proto, inputs)
        if _count_quantized_nodes(proto) <= quantized_before:
            raise ValueError(self._why_unchanged(proto, was_quantized=quantized_before > 0))
        name_nodes(proto.graph)
        return proto
