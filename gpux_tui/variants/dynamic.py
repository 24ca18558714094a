"""Dynamic int8, which needs no calibration."""

import tempfile
from pathlib import Path

import onnx
from onnx import ModelProto, NodeProto, TensorProto

from gpux_tui.model.reading import load_weights
from gpux_tui.variants.matmuls import MatMulMethod
from gpux_tui.variants.methods import sums_fit_int32
from gpux_tui.variants.rewiring import prune


class DynamicInt8(MatMulMethod):
    # Embedding tables would gain no speed and convolutions would lose some, so both stay float.
    operators = ("Attention", "Gemm", "LSTM", "MatMul")

    def can_convert(self, node: NodeProto, weight: TensorProto) -> bool:
        return super().can_convert(node, weight) and sums_fit_int32(node, weight, self.source)

    def convert(self, piece: ModelProto) -> ModelProto:
        from onnxruntime.quantization import quantize_dynamic

        self.replace_gemms(piece.graph)
        prune(piece.graph)
        with tempfile.TemporaryDirectory() as folder:
            quantized_path = Path(folder, "int8.onnx")
            quantize_dynamic(
                load_weights(piece, self.source),
                quantized_path,
                op_types_to_quantize=list(self.operators),
                per_channel=True,
                reduce_range=self.recipe.narrow or self.recipe.step == "int8-narrow",
                extra_options={"DefaultTensorType": TensorProto.FLOAT},
            )
            return onnx.load(quantized_path)
