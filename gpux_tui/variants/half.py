"""float16 weights and arithmetic, with the original's input and output types."""

from collections.abc import Sequence
from pathlib import Path

from onnx import ModelProto

from gpux_tui.model.protos import all_graphs
from gpux_tui.model.reading import load_weights
from gpux_tui.variants.layers import check_kept, is_kept
from gpux_tui.variants.methods import Method
from gpux_tui.variants.precisions import PRODUCTS, check_fp16, product_dtypes
from gpux_tui.variants.preparing import typed_skeleton
from gpux_tui.variants.rewiring import names_defined, remove_where, sort_nodes


class Half(Method):
    operators = PRODUCTS

    def check(self) -> None:
        check_fp16(self.model)

    def convert(self, piece: ModelProto) -> ModelProto:
        from onnxruntime.transformers.float16 import convert_float_to_float16

        nodes = (node for graph in all_graphs(piece.graph) for node in graph.node)
        kept = [node.name for node in nodes if is_kept(node, self.recipe.keep)]
        proto: ModelProto = convert_float_to_float16(
            load_weights(piece, self.source),
            keep_io_types=True,
            disable_shape_infer=True,
            node_block_list=kept,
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
        sort_nodes(main)
        return proto

    def make(self, inputs: Sequence[Path]) -> ModelProto:
        """Every node is converted, and not only the layers."""
        self.check()
        proto = typed_skeleton(self.model)
        check_kept(proto, self.recipe.keep)
        is_half = product_dtypes(self.model) == {"float16"}
        return proto if is_half else self.convert(proto)  # again, it would name two casts alike
