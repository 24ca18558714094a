"""Precisions that need no calibration: dynamic int8, and weights in blocks of 4 or 8 bits."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gpux_tui.model import contrib
from gpux_tui.model.reading import load_weights
from gpux_tui.model.tensors import Tensor
from gpux_tui.variants.layers import is_kept
from gpux_tui.variants.methods import Method, Weights, weight_of
from gpux_tui.variants.precisions import check_int8
from gpux_tui.variants.rewiring import prune

_BLOCK_SIZES = {4: 32, 8: 128}  # by bits: how many weights share a scale
_LEAST_BLOCK = 16
_LEAST_TABLE_ROWS = 1024  # a smaller table, as of positions, saves little and harms every token
_INT8_ARITHMETIC = 4  # MatMulNBits's accuracy_level


def _settings(node: NodeProto) -> dict[str, object]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


class _Products(Method):
    """It works on MatMul, which it makes of a Gemm."""

    def check(self) -> None:
        check_int8(self.model, static=False)

    def takes(self, node: NodeProto, weight: TensorProto) -> bool:
        settings = _settings(node)
        is_plain = settings.get("alpha", 1) == settings.get("beta", 1) == 1
        is_plain &= not settings.get("transA") and "qkv_hidden_sizes" not in settings
        # The int8 form of Attention has no input for a bias on the scores.
        has_bias = node.op_type == "Attention" and (any(node.input[5:6]) or not node.domain)
        return super().takes(node, weight) and is_plain and not has_bias

    def _without_gemm(self, graph: GraphProto) -> Weights:
        weights = {weight.name: weight for weight in graph.initializer}
        for node in [node for node in graph.node if node.op_type == "Gemm"]:
            if _settings(node).get("transB"):
                turned = Tensor(weight_of(node, weights), self.source).numpy().T
                node.input[1] += "_transposed"
                if node.input[1] not in weights:
                    graph.initializer.append(numpy_helper.from_array(turned, node.input[1]))
                    weights[node.input[1]] = graph.initializer[-1]
            if any(node.input[2:]):
                result, node.output[0] = node.output[0], f"{node.output[0]}_product"
                add = helper.make_node("Add", [node.output[0], node.input[2]], [result])
                graph.node.insert(list(graph.node).index(node) + 1, add)
            node.op_type = "MatMul"
            del node.input[2:], node.attribute[:]
        return weights


class DynamicInt8(_Products):
    # Embedding tables and convolutions stay as they are: the first gain no speed, the second lose.
    operators = ("Attention", "Gemm", "LSTM", "MatMul")

    def convert(self, piece: ModelProto) -> ModelProto:
        from onnxruntime.quantization import quantize_dynamic

        self._without_gemm(piece.graph)
        prune(piece.graph)
        with tempfile.TemporaryDirectory() as folder:
            quantize_dynamic(
                load_weights(piece, self.source),
                result := Path(folder, "int8.onnx"),
                op_types_to_quantize=list(self.operators),
                per_channel=True,
                reduce_range=self.recipe.step == "int8-narrow",
                extra_options={"DefaultTensorType": TensorProto.FLOAT},
            )
            return onnx.load(result)


class BlockWeights(_Products):
    operators = ("Gather", "Gemm", "MatMul")

    def takes(self, node: NodeProto, weight: TensorProto) -> bool:
        if not super().takes(node, weight) or len(weight.dims) != 2:
            return False
        rows, width = weight.dims
        is_table = rows >= _LEAST_TABLE_ROWS and width % _LEAST_BLOCK == 0
        return node.op_type != "Gather" or (is_table and not _settings(node).get("axis"))

    def lowered(self, graph: GraphProto) -> list[NodeProto]:
        """What int4 keeps has 8 bits."""
        return self.layers(graph) if self.recipe.step == "int4" else super().lowered(graph)

    def _convert(self, graph: GraphProto, node: NodeProto, weight: np.ndarray) -> None:
        from onnxruntime.quantization import matmul_nbits_quantizer as nbits

        bits = 4 if self.recipe.step == "int4" and not is_kept(node, self.recipe.keep) else 8
        block, is_table = _BLOCK_SIZES[bits], node.op_type == "Gather"
        matrix = np.ascontiguousarray(weight.T if is_table else weight)
        while block > _LEAST_BLOCK and (len(matrix) % block if is_table else len(matrix) < block):
            block //= 2
        # At 8 bits, and in tables, zero points gain too little for their cost.
        symmetric = bits == 8 or is_table
        config = nbits.DefaultWeightOnlyQuantConfig(block, symmetric, bits=bits)
        packed, scales, points = nbits.DefaultWeightOnlyQuantizer(config).qbits_block_quant(matrix)
        stored = {"packed": packed.reshape(len(packed), -1) if is_table else packed}
        stored |= {"scales": scales} | ({} if symmetric else {"zero_points": points})
        names = [f"{node.output[0]}_{role}" for role in stored]
        graph.initializer.extend(map(numpy_helper.from_array, stored.values(), names))
        settings: dict[str, Any] = {"bits": bits, "block_size": block}
        if is_table:
            operator, inputs = "GatherBlockQuantized", [names[0], node.input[1], names[1]]
            settings |= {"gather_axis": 0, "quantize_axis": 1}
        else:
            operator, inputs = "MatMulNBits", [node.input[0], *names]
            settings |= {"K": len(matrix), "N": len(packed), "accuracy_level": _INT8_ARITHMETIC}
        node.CopyFrom(
            helper.make_node(
                operator, inputs, list(node.output), node.name, None, contrib.DOMAIN, **settings
            )
        )

    def convert(self, piece: ModelProto) -> ModelProto:
        graph = piece.graph
        weights = self._without_gemm(graph)
        for node in graph.node:
            if node.op_type in self.operators:
                self._convert(graph, node, Tensor(weight_of(node, weights), self.source).numpy())
        prune(graph)
        piece.opset_import.add(domain=contrib.DOMAIN, version=1)
        return piece
