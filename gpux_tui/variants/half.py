"""Converting weights and arithmetic to float16, while inputs and outputs keep their types.

A language model's cache is the exception. It becomes float16 too, so that attention can go on
writing into one buffer.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from gpux_tui.engine.spec import Decoder
from gpux_tui.model.protos import all_graphs, names_used
from gpux_tui.model.reading import load_weights
from gpux_tui.model.signature.decoders import find_decoder
from gpux_tui.model.signature.half_cache import half_cache_ports
from gpux_tui.variants.half_limits import float32_nodes
from gpux_tui.variants.layers import attributes_of, check_kept, is_kept
from gpux_tui.variants.methods import Method
from gpux_tui.variants.precisions import PRODUCT_OPERATORS, check_fp16, product_dtypes
from gpux_tui.variants.preparing import typed_skeleton
from gpux_tui.variants.rewiring import all_nodes, names_defined, remove_where, sort_nodes


def _is_cast_to(node: NodeProto, element_type: int) -> bool:
    return node.op_type == "Cast" and attributes_of(node).get("to") == element_type


def _skip_round_trips(graph: GraphProto, original_node_names: set[str]) -> None:
    """Pass float32 straight from one kept node to the next, where it would go through float16."""
    added_nodes = [node for node in graph.node if node.name not in original_node_names]
    float32_sources = {}  # The key is the name of the float16 copy.
    for node in added_nodes:
        if _is_cast_to(node, TensorProto.FLOAT16):
            float32_sources[node.output[0]] = node.input[0]
    for node in added_nodes:
        if _is_cast_to(node, TensorProto.FLOAT) and node.input[0] in float32_sources:
            node.op_type = "Identity"
            node.input[0] = float32_sources[node.input[0]]
            del node.attribute[:]

    used = {info.name for info in graph.output}
    for node in graph.node:
        used.update(names_used(node))
    unused_copies = float32_sources.keys() - used
    remove_where(graph.node, lambda node: node.output[0] in unused_copies)


def _move_casts_into_bodies(main: GraphProto, bodies: Sequence[GraphProto]) -> None:
    """Move each cast to the body that has its input. The converter puts all in the main graph."""
    body_of: dict[str, GraphProto] = {}
    for body in bodies:
        for name in names_defined(body):
            body_of[name] = body
    for node in main.node:
        if node.op_type == "Cast" and node.input[0] in body_of:
            body = body_of[node.input[0]]
            body.node.append(node)
            body_of[node.output[0]] = body
    remove_where(main.node, lambda node: node.output[0] in body_of)
    remove_where(main.value_info, lambda info: info.name in body_of)


def _cache_ports(decoder: Decoder, kept: Sequence[NodeProto]) -> list[str]:
    """Return the inputs and outputs of the cache, except the pairs that a kept node writes."""
    kept_outputs = {name for node in kept for name in node.output}
    ports = []
    for past, present in decoder.presents.items():
        if present not in kept_outputs:
            ports += [past, present]
    return ports


class HalfPrecision(Method):
    operators = PRODUCT_OPERATORS

    def check(self) -> None:
        check_fp16(self.model)

    def _kept_nodes(self, proto: ModelProto) -> list[NodeProto]:
        return [node for node in all_nodes(proto.graph) if is_kept(node, self.recipe.keep)]

    def convert(self, piece: ModelProto) -> ModelProto:
        return self._to_float16(piece, self._kept_nodes(piece), half_ports=())

    def _to_float16(
        self, proto: ModelProto, kept: Sequence[NodeProto], half_ports: Collection[str]
    ) -> ModelProto:
        """Convert all nodes but the kept ones. Of the inputs and outputs, convert `half_ports`."""
        from onnxruntime.transformers.float16 import convert_float_to_float16

        original_node_names = {node.name for node in all_nodes(proto.graph)}
        ports = (*proto.graph.input, *proto.graph.output)
        converted: ModelProto = convert_float_to_float16(
            load_weights(proto, self.source),
            keep_io_types=[info.name for info in ports if info.name not in half_ports],
            disable_shape_infer=True,
            node_block_list=[node.name for node in kept],
        )
        main, *bodies = all_graphs(converted.graph)
        _move_casts_into_bodies(main, bodies)
        for graph in (*bodies, main):
            _skip_round_trips(graph, original_node_names)
        sort_nodes(main)
        return converted

    def make(self, inputs: Sequence[Path]) -> ModelProto:
        """Convert every node of the model, and not only its layers."""
        self.check()
        proto = typed_skeleton(self.model)
        check_kept(proto, self.recipe.keep)
        if product_dtypes(self.model) == {"float16"} or half_cache_ports(self.model):
            return proto  # A second conversion would name two casts alike.
        decoder = find_decoder(self.model)
        if decoder is None:
            return self.convert(proto)
        kept = self._kept_nodes(proto) + float32_nodes(proto, self.model, decoder)
        return self._to_float16(proto, kept, _cache_ports(decoder, kept))
