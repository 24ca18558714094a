"""A way to lower the precision of layers, and the walk that applies one to a whole model.

Weights are read a few layers at a time, so a large model is never in memory all at once.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from gpux_tui.model.protos import all_graphs
from gpux_tui.model.reading import Model
from gpux_tui.model.tensors import Source, Tensor
from gpux_tui.variants.bodies import Bodies, bodies_with
from gpux_tui.variants.calibrating import branch_inputs
from gpux_tui.variants.layers import check_kept, is_kept
from gpux_tui.variants.precisions import QUANTIZED
from gpux_tui.variants.preparing import typed_skeleton
from gpux_tui.variants.recipes import Recipe
from gpux_tui.variants.rewiring import name_nodes, prune, remove_where, sort_nodes

_PIECE_ELEMENTS = 2**25
_MAX_INT8_TERMS = 2**31 // (255 * 127)  # the largest products that one 32-bit sum can hold
Weights = dict[str, TensorProto]


def weight_of(node: NodeProto, weights: Weights) -> TensorProto:
    """An empty tensor where the node's weight is computed, or it has none."""
    names = node.input[:1] if node.op_type == "Gather" else node.input[1:2]
    return weights.get("".join(names)) or TensorProto()


def sums_fit_int32(node: NodeProto, weight: TensorProto, source: Source) -> bool:
    """Whether no input can overflow the sums of a matrix product in 8 bits."""
    is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
    if node.op_type not in ("Gemm", "MatMul") or len(weight.dims) != 2:
        return True
    axis = 1 if is_transposed else 0
    if weight.dims[axis] <= _MAX_INT8_TERMS:
        return True
    sizes = np.abs(Tensor(weight, source).numpy())
    return bool((sizes.sum(axis, np.float64) / _MAX_INT8_TERMS <= sizes.max(axis)).all())


def as_body(nodes: Sequence[NodeProto]) -> GraphProto:
    outputs = [ValueInfoProto(name=name) for node in nodes for name in node.output if name]
    return GraphProto(name="layers", node=nodes, output=outputs)


def _pieces(layers: Sequence[NodeProto], weights: Weights) -> Iterator[GraphProto]:
    """Layers that read one value stay together, and so share its quantized form."""
    piece, size = list[NodeProto](), 0
    for node in layers:
        if size >= _PIECE_ELEMENTS and node.input[0] != piece[-1].input[0]:
            yield as_body(piece)
            piece, size = [], 0
        piece.append(node)
        size += math.prod(weight_of(node, weights).dims)
    if piece:
        yield as_body(piece)


def _quantizers(proto: ModelProto) -> int:
    nodes = (node for graph in all_graphs(proto.graph) for node in graph.node)
    return sum(any(sign in node.op_type for sign in ("Quant", "QAtt", "NBits")) for node in nodes)


class Method(ABC):
    operators: tuple[str, ...]
    needs_inputs = False

    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.model, self.source, self.recipe = model, model.source, recipe

    @abstractmethod
    def check(self) -> None:
        """Raises ValueError if the model's own precision rules this one out."""

    def takes(self, node: NodeProto, weight: TensorProto) -> bool:
        return weight.data_type == TensorProto.FLOAT and len(weight.dims) > 1

    def calibrate(self, proto: ModelProto, inputs: Sequence[Path]) -> None:  # noqa: B027
        """Called with the whole graph, before any part of it is converted."""

    @abstractmethod
    def convert(self, piece: ModelProto) -> ModelProto:
        """The piece has only layers, and its weights are not loaded."""

    def prepared(self) -> ModelProto:
        self.check()
        proto = typed_skeleton(self.model, self.operators)
        check_kept(proto, self.recipe.keep)
        return proto

    def layers(self, graph: GraphProto) -> list[NodeProto]:
        weights = {weight.name: weight for weight in graph.initializer}
        nodes = (node for node in graph.node if node.op_type in self.operators)
        return [node for node in nodes if self.takes(node, weight_of(node, weights))]

    def lowered(self, graph: GraphProto) -> list[NodeProto]:
        return [node for node in self.layers(graph) if not is_kept(node, self.recipe.keep)]

    def apply(self, proto: ModelProto) -> ModelProto:
        """To the main graph."""
        graph, bodies = proto.graph, Bodies(proto, self.source)
        weights = {weight.name: weight for weight in graph.initializer}
        pieces = list(_pieces(self.lowered(graph), weights))
        replaced = {info.name for body in pieces for info in body.output}
        remove_where(graph.node, lambda node: not replaced.isdisjoint(node.output))
        for body in pieces:
            bodies.put_back(body, self.convert(bodies.take(body)))
            graph.node.extend(body.node)
            graph.initializer.extend(body.initializer)
        return proto

    def _walk(self, proto: ModelProto, inputs: Sequence[Path]) -> ModelProto:
        """ONNX Runtime's tools see only a main graph, so each body is converted as a model."""
        bodies = Bodies(proto, self.source)
        for node, role, body in bodies_with(proto.graph, self.operators):
            values = bodies.outer_values(body)
            seen = branch_inputs(proto, self.source, node, role, values, inputs) if inputs else []
            if seen or not self.needs_inputs:
                bodies.put_back(body, self._walk(bodies.take(body), seen))
        if self.lowered(proto.graph):
            self.calibrate(proto, inputs)
            proto = self.apply(proto)
        sort_nodes(proto.graph)
        prune(proto.graph)
        return proto

    def _why_unchanged(self, proto: ModelProto, was_quantized: bool) -> str:
        cause = "the model has no operator that this variant quantizes"
        if self.layers(proto.graph):
            return "keep names every layer, which leaves none to quantize"
        if self.needs_inputs and any(bodies_with(proto.graph, self.operators)):
            return f"{cause}, except in loops or in branches that no calibration input reaches"
        if was_quantized:
            return QUANTIZED
        if not self.needs_inputs and self.model.ops.keys() & {"Conv", "ConvTranspose"}:
            return (
                f"{cause}: convolutions need static int8. Use variant=int8-minmax, and give real "
                "inputs with data=PATH or with runtime.calibration in gpux.yml"
            )
        return cause

    def make(self, inputs: Sequence[Path]) -> ModelProto:
        proto = self.prepared()
        before = _quantizers(proto)
        proto = self._walk(proto, inputs)
        if _quantizers(proto) <= before:
            raise ValueError(self._why_unchanged(proto, bool(before)))
        name_nodes(proto.graph)
        return proto
