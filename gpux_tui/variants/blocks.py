"""Weights in blocks of 4 or 8 bits, each block with a scale of its own."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gpux_tui.base.files import cache_key
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes import contrib
from gpux_tui.model.tensors import Tensor
from gpux_tui.providers.targets import GPTQ, INT4
from gpux_tui.variants.dynamic import Products, settings_of
from gpux_tui.variants.gptq import Rounded, round_weight, second_moments
from gpux_tui.variants.layers import is_kept, names_of, stand_for
from gpux_tui.variants.methods import Weights, weight_of
from gpux_tui.variants.recipes import Recipe
from gpux_tui.variants.rewiring import prune, sort_nodes

_BLOCK_SIZES = {4: 32, 8: 128}  # by bits: how many weights share a scale
_LEAST_BLOCK = 16
_LEAST_TABLE_ROWS = 1024  # a smaller table, as of positions, saves little and harms every token
_INT8_ARITHMETIC = 4  # MatMulNBits's accuracy_level
_SCALE_BITS = 32


def _block(rows: int, bits: int, most: int, must_divide: bool) -> int:
    """The one that takes least room, since the last block of each column is padded."""
    sizes = [most >> halvings for halvings in range(5) if most >> halvings >= _LEAST_BLOCK]
    sizes = [size for size in sizes if not (must_divide and rows % size)]
    return min(sizes, key=lambda size: -(-rows // size) * (size * bits + _SCALE_BITS))


def _file_of(folder: Path, node: NodeProto) -> Path:
    return folder / f"{cache_key(node.name)}.npz"


class BlockWeights(Products):
    operators = ("Gather", "Gemm", "MatMul")

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self._tied: set[str] = set()

    def takes(self, node: NodeProto, weight: TensorProto) -> bool:
        if not super().takes(node, weight) or len(weight.dims) != 2:
            return False
        rows, width = weight.dims
        is_table = rows >= _LEAST_TABLE_ROWS and width % _LEAST_BLOCK == 0
        return node.op_type != "Gather" or (is_table and not settings_of(node).get("axis"))

    def _matrix(self, node: NodeProto, weights: Weights) -> np.ndarray:
        """With a row for each input, as MatMul has it."""
        values = Tensor(weight_of(node, weights), self.source).numpy()
        return values.T if node.op_type == "Gather" or settings_of(node).get("transB") else values

    def prepared(self) -> ModelProto:
        """A table of tokens that is also the last layer becomes one layer, and is stored once."""
        proto = super().prepared()
        weights = {weight.name: weight for weight in proto.graph.initializer}
        layers = self.layers(proto.graph)
        sizes = [sorted(weight_of(node, weights).dims) for node in layers]
        for table, size in zip(layers, sizes, strict=True):
            alike = (node for node, each in zip(layers, sizes, strict=True) if each == size)
            for head in alike if table.op_type == "Gather" else ():
                if head.op_type != "Gather" and np.array_equal(
                    self._matrix(head, weights), self._matrix(table, weights)
                ):
                    names = [*names_of(head), *names_of(table)]
                    stand_for(head, names)
                    stand_for(table, names)
                    self._tied.update(names)
        return proto

    def lowered(self, graph: GraphProto) -> list[NodeProto]:
        """What int4 keeps has 8 bits."""
        return self.layers(graph) if self.recipe.step in INT4 else super().lowered(graph)

    def _is_lookup(self, node: NodeProto) -> bool:
        return node.op_type == "Gather" or names_of(node)[0] in self._tied

    def _block_of(self, node: NodeProto, rows: int, bits: int) -> int:
        most = (self.recipe.block if bits == 4 else None) or _BLOCK_SIZES[bits]
        return _block(rows, bits, most, self._is_lookup(node))

    def round_all(self, inputs: Sequence[Path], folder: Path) -> None:
        """The slow part of GPTQ, which every choice of kept layers shares."""
        proto = self.prepared()
        weights = {weight.name: weight for weight in proto.graph.initializer}
        readers: dict[str, list[NodeProto]] = {}
        widths = {}
        for node in self.layers(proto.graph):
            if not self._is_lookup(node):
                readers.setdefault(node.input[0], []).append(node)
                dims = weight_of(node, weights).dims
                widths[node.input[0]] = dims[bool(settings_of(node).get("transB"))]
        if not readers:
            raise ValueError("the model's main graph has no float32 layer to calibrate")
        for done, (name, moments) in enumerate(second_moments(proto, self.source, widths, inputs)):
            print(f"rounding, {done / len(widths):.0%} done", flush=True)
            for node in readers[name]:
                block = self._block_of(node, widths[name], 4)
                rounded = round_weight(self._matrix(node, weights), moments, block)
                np.savez(_file_of(folder, node), *rounded)

    def _rounded(self, node: NodeProto, weights: Weights, bits: int) -> list[np.ndarray]:
        """The packed weights, their scales, and any zero points."""
        from onnxruntime.quantization import matmul_nbits_quantizer as nbits

        if self.recipe.rounded and bits == 4 and not self._is_lookup(node):
            # A layer in a branch has no file, and is rounded to the nearest.
            file = _file_of(Path(self.recipe.rounded), node)
            with contextlib.suppress(FileNotFoundError), np.load(file) as arrays:
                return list(Rounded(*arrays.values()))
        matrix = np.ascontiguousarray(self._matrix(node, weights))
        # At 8 bits, and in tables, zero points gain too little for their cost.
        symmetric = bits == 8 or self._is_lookup(node)
        block = self._block_of(node, len(matrix), bits)
        config = nbits.DefaultWeightOnlyQuantConfig(block, symmetric, bits=bits)
        packed, scales, points = nbits.DefaultWeightOnlyQuantizer(config).qbits_block_quant(matrix)
        with np.errstate(over="ignore"):
            halves = scales.astype(np.float16)
        if self.recipe.step == GPTQ and np.allclose(halves, scales, 1e-3, 1e-7):
            scales = halves
        return [packed, scales, *([] if symmetric else [points])]

    def _convert(self, graph: GraphProto, node: NodeProto, weights: Weights) -> None:
        bits = 4 if self.recipe.step in INT4 and not is_kept(node, self.recipe.keep) else 8
        stored = self._rounded(node, weights, bits)
        names = [f"{node.output[0]}_{role}" for role in Rounded._fields[: len(stored)]]
        graph.initializer.extend(map(numpy_helper.from_array, stored, names))

        def derive(place: int, operator: str, *others: str, **settings: Any) -> None:
            """ONNX Runtime computes these as it loads the model."""
            source, names[place] = names[place], f"{names[place]}_{operator}"
            graph.node.append(
                helper.make_node(operator, [source, *others], [names[place]], **settings)
            )

        if stored[1].dtype == np.float16:
            derive(1, "Cast", to=TensorProto.FLOAT)
        columns, _, block_bytes = stored[0].shape
        settings: dict[str, Any] = {"bits": bits, "block_size": block_bytes * 8 // bits}
        if node.op_type == "Gather":
            shape = numpy_helper.from_array(np.array([columns, -1]), f"{node.output[0]}_rows")
            graph.initializer.append(shape)
            derive(0, "Reshape", shape.name)
            operator, inputs = "GatherBlockQuantized", [names[0], node.input[1], names[1]]
            settings |= {"gather_axis": 0, "quantize_axis": 1}
        else:
            operator, inputs = "MatMulNBits", [node.input[0], *names]
            rows = weight_of(node, weights).dims[0]
            settings |= {"K": rows, "N": columns, "accuracy_level": _INT8_ARITHMETIC}
        node.CopyFrom(
            helper.make_node(
                operator, inputs, list(node.output), node.name, None, contrib.DOMAIN, **settings
            )
        )

    def convert(self, piece: ModelProto) -> ModelProto:
        graph = piece.graph
        weights = self._without_gemm(graph)
        for node in [node for node in graph.node if node.op_type in self.operators]:
            self._convert(graph, node, weights)
        sort_nodes(graph)
        prune(graph)
        piece.opset_import.add(domain=contrib.DOMAIN, version=1)
        return piece
