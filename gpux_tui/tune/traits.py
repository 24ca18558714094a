"""The facts about a model that decide which variants are worth trying."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from gpux_tui.model.analysis.cost import measure_cost
from gpux_tui.model.reading import Model

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_MATRIX_PRODUCTS = ("Attention", "Gemm", "LSTM", "MatMul")
# A model with fewer MatMul nodes than these has no attention to fuse.
_MIN_MATMULS_WITH_ATTENTION = 3
_MIN_MATMULS_WITH_SOFTMAX = 4


def _is_quantized(ops: Iterable[str]) -> bool:
    return any("Quantize" in op or op.startswith(("QLinear", "MatMulNBits")) for op in ops)


@dataclass(frozen=True)
class ModelTraits:
    ops: Mapping[str, int]
    # These are shares of the arithmetic that can be quantized. Both are 0 if there is none.
    convolution_share: float
    matmul_share: float

    @classmethod
    def of(cls, model: Model) -> Self:
        ops = model.inlined.ops
        if _is_quantized(ops):
            return cls(ops, convolution_share=0, matmul_share=0)
        costs = measure_cost(model.inlined).by_op

        def macs_of(op_types: Iterable[str]) -> int:
            # An operator whose cost is unknown still counts for something.
            return sum(max(costs[op].macs, 1) for op in op_types if op in costs)

        convolution_macs = macs_of(_CONVOLUTIONS)
        matmul_macs = macs_of(_MATRIX_PRODUCTS)
        total = max(convolution_macs + matmul_macs, 1)
        return cls(ops, convolution_macs / total, matmul_macs / total)

    @property
    def can_quantize(self) -> bool:
        return self.convolution_share > 0 or self.matmul_share > 0

    @property
    def can_fuse(self) -> bool:
        matmuls = self.ops.get("MatMul", 0)
        if "Softmax" in self.ops and matmuls >= _MIN_MATMULS_WITH_SOFTMAX:
            return True
        return "Attention" in self.ops and matmuls >= _MIN_MATMULS_WITH_ATTENTION

    @property
    def is_convolutional(self) -> bool:
        return self.convolution_share > self.matmul_share

    @property
    def has_layer_norm(self) -> bool:
        is_spelled_out = "ReduceMean" in self.ops and "Sqrt" in self.ops
        return "LayerNormalization" in self.ops or is_spelled_out
