"""Quantizing weights to 4 or 8 bits in blocks, each of which has a scale of its own."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gpux_tui.model.reading import Model
from gpux_tui.model.shapes import contrib
from gpux_tui.model.tensors import Tensor
from gpux_tui.providers.targets import GPTQ, INT4
from gpux_tui.variants.gptq import QuantizedWeight, gptq_file, layer_moments, round_weight
from gpux_tui.variants.layers import (
    Weights,
    attributes_of,
    has_transposed_weight,
    is_kept,
    layer_names,
    set_layer_names,
    weight_of,
    weights_by_name,
)
from gpux_tui.variants.matmuls import MatMulMethod
from gpux_tui.variants.recipes import Recipe
from gpux_tui.variants.rewiring import prune, sort_nodes

_DEFAULT_BLOCK_SIZES = {4: 32, 8: 128}  # For each number of bits, this many weights share a scale.
_MIN_BLOCK_SIZE = 16
# The block size is halved this often, in search of one that fits the weight better.
_MAX_HALVINGS = 4
_MIN_TABLE_ROWS = 1024  # A smaller table, as of positions, saves little and harms every token.
_INT8_ARITHMETIC = 4  # This is a value of MatMulNBits's accuracy_level.
_SCALE_BITS = 32


def _best_block_size(rows: int, bits: int, max_size: int, must_divide: bool) -> int:
    """Return the block size that takes the least room, as each column's last block is padded."""

    def column_bits(size: int) -> int:
        return math.ceil(rows / size) * (size * bits + _SCALE_BITS)

    sizes: list[int] = [max_size // 2**halvings for halvings in range(_MAX_HALVINGS + 1)]
    sizes = [size for size in sizes if size >= _MIN_BLOCK_SIZE]
    if must_divide:
        sizes = [size for size in sizes if rows % size == 0]
    return min(sizes, key=column_bits)


def _as_float16_if_close(scales: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        halves = scales.astype(np.float16)
    if np.allclose(halves, scales, rtol=1e-3, atol=1e-7):
        return halves
    return scales


def _store(graph: GraphProto, values: np.ndarray, name: str) -> str:
    graph.initializer.append(numpy_helper.from_array(values, name))
    return name


def _derive(graph: GraphProto, operator: str, inputs: list[str], **attributes: Any) -> str:
    """Add a node on stored tensors, which ONNX Runtime computes as it loads the model."""
    output = f"{inputs[0]}_{operator}"
    graph.node.append(helper.make_node(operator, inputs, [output], **attributes))
    return output


def _replace_node(node: NodeProto, operator: str, inputs: list[str], **attributes: Any) -> None:
    replacement = helper.make_node(
        operator, inputs, list(node.output), node.name, domain=contrib.DOMAIN, **attributes
    )
    node.CopyFrom(replacement)


class BlockWeights(MatMulMethod):
    operators = ("Gather", "Gemm", "MatMul")

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self._tied_names: set[str] = set()

    def can_convert(self, node: NodeProto, weight: TensorProto) -> bool:
        if not super().can_convert(node, weight) or len(weight.dims) != 2:
            return False
        if node.op_type != "Gather":
            return True
        rows, width = weight.dims
        gathers_rows = attributes_of(node).get("axis", 0) == 0
        return bool(gathers_rows and rows >= _MIN_TABLE_ROWS and width % _MIN_BLOCK_SIZE == 0)

    def prepare(self) -> ModelProto:
        proto = super().prepare()
        self._tie_embeddings(proto.graph)
        return proto

    def layers_to_convert(self, graph: GraphProto) -> list[NodeProto]:
        if self.recipe.step in INT4:
            return self.layers(graph)  # The layers that int4 keeps get 8 bits.
        return super().layers_to_convert(graph)

    def _matrix(self, node: NodeProto, weights: Weights) -> np.ndarray:
        """Return a layer's weight as MatMul has it, with a row for each input."""
        values = Tensor(weight_of(node, weights), self.source).numpy()
        if node.op_type == "Gather" or has_transposed_weight(node):
            return values.T
        return values

    def _have_same_weight(self, first: NodeProto, second: NodeProto, weights: Weights) -> bool:
        if sorted(weight_of(first, weights).dims) != sorted(weight_of(second, weights).dims):
            return False  # Neither weight has to be read for this.
        return np.array_equal(self._matrix(first, weights), self._matrix(second, weights))

    def _tie_embeddings(self, graph: GraphProto) -> None:
        """Treat an embedding table and an equal output layer as one, so that it is stored once."""
        weights = weights_by_name(graph)
        layers = self.layers(graph)
        tables = [node for node in layers if node.op_type == "Gather"]
        products = [node for node in layers if node.op_type != "Gather"]
        for table in tables:
            for product in products:
                if self._have_same_weight(product, table, weights):
                    names = layer_names(product) + layer_names(table)
                    set_layer_names(product, names)
                    set_layer_names(table, names)
                    self._tied_names.update(names)

    def _is_embedding(self, node: NodeProto) -> bool:
        """Tell whether a layer's weight is an embedding table, or is tied to one."""
        return node.op_type == "Gather" or layer_names(node)[0] in self._tied_names

    def _block_size(self, node: NodeProto, rows: int, bits: int) -> int:
        max_size = _DEFAULT_BLOCK_SIZES[bits]
        is_kept_by_int4 = bits == 8 and self.recipe.step in INT4
        if self.recipe.block and not is_kept_by_int4:
            max_size = self.recipe.block
        return _best_block_size(rows, bits, max_size, must_divide=self._is_embedding(node))

    def save_gptq_weights(self, inputs: Sequence[Path], folder: Path) -> None:
        """Round every layer by GPTQ. This is slow, so all choices of kept layers share it."""
        proto = self.prepare()
        weights = weights_by_name(proto.graph)
        layers = [node for node in self.layers(proto.graph) if not self._is_embedding(node)]
        for node, moments in layer_moments(proto, self.source, layers, inputs):
            block_size = self._block_size(node, len(moments), bits=4)
            quantized = round_weight(self._matrix(node, weights), moments, block_size)
            quantized.save(gptq_file(folder, node))

    def _round_to_nearest(self, node: NodeProto, weights: Weights, bits: int) -> QuantizedWeight:
        from onnxruntime.quantization import matmul_nbits_quantizer as nbits

        matrix = np.ascontiguousarray(self._matrix(node, weights))
        # At 8 bits, and in tables, zero points gain too little for their cost.
        is_symmetric = bits == 8 or self._is_embedding(node)
        block_size = self._block_size(node, len(matrix), bits)
        config = nbits.DefaultWeightOnlyQuantConfig(block_size, is_symmetric, bits=bits)
        quantizer = nbits.DefaultWeightOnlyQuantizer(config)
        packed, scales, zero_points = quantizer.qbits_block_quant(matrix)
        if self.recipe.step == GPTQ:
            scales = _as_float16_if_close(scales)
        return QuantizedWeight(packed, scales, None if is_symmetric else zero_points)

    def _quantize(self, node: NodeProto, weights: Weights, bits: int) -> QuantizedWeight:
        if self.recipe.rounded and bits == 4 and not self._is_embedding(node):
            # A layer in a branch has no file, and is rounded to the nearest.
            with contextlib.suppress(FileNotFoundError):
                return QuantizedWeight.load(gptq_file(Path(self.recipe.rounded), node))
        return self._round_to_nearest(node, weights, bits)

    def _convert_layer(self, graph: GraphProto, node: NodeProto, weights: Weights) -> None:
        is_int4 = self.recipe.step in INT4 and not is_kept(node, self.recipe.keep)
        bits = 4 if is_int4 else 8
        quantized = self._quantize(node, weights, bits)
        columns, _, block_bytes = quantized.packed.shape
        block_size = block_bytes * 8 // bits

        prefix = node.output[0]
        packed = _store(graph, quantized.packed, f"{prefix}_packed")
        scales = _store(graph, quantized.scales, f"{prefix}_scales")
        if quantized.scales.dtype == np.float16:
            scales = _derive(graph, "Cast", [scales], to=TensorProto.FLOAT)

        if node.op_type == "Gather":
            table_shape = _store(graph, np.array([columns, -1]), f"{prefix}_rows")
            table = _derive(graph, "Reshape", [packed, table_shape])
            operator = "GatherBlockQuantized"
            inputs = [table, node.input[1], scales]
            attributes = {"gather_axis": 0, "quantize_axis": 1}
        else:
            operator = "MatMulNBits"
            inputs = [node.input[0], packed, scales]
            if quantized.zero_points is not None:
                inputs.append(_store(graph, quantized.zero_points, f"{prefix}_zero_points"))
            rows = weight_of(node, weights).dims[0]
            attributes = {"K": rows, "N": columns, "accuracy_level": _INT8_ARITHMETIC}
        _replace_node(node, operator, inputs, bits=bits, block_size=block_size, **attributes)

    def convert(self, piece: ModelProto) -> ModelProto:
        graph = piece.graph
        self.replace_gemms(graph)
        weights = weights_by_name(graph)
        layers = [node for node in graph.node if node.op_type in self.operators]
        for node in layers:
            self._convert_layer(graph, node, weights)
        sort_nodes(graph)
        prune(graph)
        piece.opset_import.add(domain=contrib.DOMAIN, version=1)
        return piece
