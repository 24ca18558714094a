"""float16 weights and arithmetic, with the original's input and output types.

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
from gpux_tui.variants.layers import check_kept, is_kept
from gpux_tui.variants.methods import Method
from gpux_tui.variants.precisions import PRODUCTS, check_fp16, product_dtypes
from gpux_tui.variants.preparing import typed_skeleton
from gpux_tui.variants.rewiring import names_defined, remove_where, sort_nodes


def _is_cast_to(node: NodeProto, element: int) -> bool:
    return node.op_type == "Cast" and any(a.name == "to" and a.i == element for a in node.attribute)


def _skip_round_trips(graph: GraphProto, original_names: set[str]) -> None:
    """Pass float32 straight from one kept node to the next, where it would go through float16."""
    added = [node for node in graph.node if node.name not in original_names]
    sources = {n.output[0]: n.input[0] for n in added if _is_cast_to(n, TensorProto.FLOAT16)}
    for node in added:
        if _is_cast_to(node, TensorProto.FLOAT) and node.input[0] in sources:
            node.op_type = "Identity"
            node.input[0] = sources[node.input[0]]
            del node.attribute[:]
    used = {name for node in graph.node for name in names_used(node)}
    used.update(info.name for info in graph.output)
    unused = sources.keys() - used
    remove_where(graph.node, lambda node: node.output[0] in unused)


def _cache_ports(decoder: Decoder, kept: Sequence[NodeProto]) -> list[str]:
    """Return the inputs and outputs of the cache, except the pairs that a kept node writes."""
    written = {name for node in kept for name in node.output}
    return [name for pair in decoder.presents.items() if pair[1] not in written for name in pair]


class Half(Method):
    operators = PRODUCTS

    def check(self) -> None:
        check_fp16(self.model)

    def _kept(self, proto: ModelProto) -> list[NodeProto]:
        nodes = (node for graph in all_graphs(proto.graph) for node in graph.node)
        return [node for node in nodes if is_kept(node, self.recipe.keep)]

    def convert(self, piece: ModelProto) -> ModelProto:
        return self._convert(piece, self._kept(piece), half_ports=())

    def _convert(
        self, piece: ModelProto, kept: Sequence[NodeProto], half_ports: Collection[str]
    ) -> ModelProto:
        from onnxruntime.transformers.float16 import convert_float_to_float16

        original_names = {node.name for graph in all_graphs(piece.graph) for node in graph.node}
        ports = (*piece.graph.input, *piece.graph.output)
        proto: ModelProto = convert_float_to_float16(
            load_weights(piece, self.source),
            keep_io_types=[info.name for info in ports if info.name not in half_ports],
            disable_shape_infer=True,
            node_block_list=[node.name for node in kept],
        )
        # It appends every cast to the main graph, also those of values inside a body.
        main, *bodies = all_graphs(proto.graph)
        homes = {name: body for body in bodies for name in names_defined(body)}
        for node in main.node:
            if node.op_type == "Cast" and node.input[0] in homes:
                homes[node.output[0]] = homes[node.input[0]]
                homes[node.input[0]].node.append(node)
        remove_where(main.node, lambda node: node.output[0] in homes)
        remove_where(main.value_info, lambda info: info.name in homes)
        for graph in (*bodies, main):
            _skip_round_trips(graph, original_names)
        sort_nodes(main)
        return proto

    def make(self, inputs: Sequence[Path]) -> ModelProto:
        """Every node is converted, and not only the layers."""
        self.check()
        proto = typed_skeleton(self.model)
        check_kept(proto, self.recipe.keep)
        if product_dtypes(self.model) == {"float16"} or half_cache_ports(self.model):
            return proto  # a second conversion would name two casts alike
        decoder = find_decoder(self.model)
        if decoder is None:
            return self.convert(proto)
        kept = [*self._kept(proto), *float32_nodes(proto, self.model, decoder)]
        return self._convert(proto, kept, _cache_ports(decoder, kept))
