"""Dynamic int8, which needs no calibration."""

import tempfile
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gpux_tui.model.reading import load_weights
from gpux_tui.model.tensors import Tensor
from gpux_tui.variants.methods import Method, Weights, sums_fit_int32, weight_of
from gpux_tui.variants.precisions import check_int8
from gpux_tui.variants.rewiring import prune


def settings_of(node: NodeProto) -> dict[str, object]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


class Products(Method):
    """It works on MatMul, which it makes of a Gemm."""

    def check(self) -> None:
        check_int8(self.model, static=False)

    def takes(self, node: NodeProto, weight: TensorProto) -> bool:
        settings = settings_of(node)
        is_plain = settings.get("alpha", 1) == settings.get("beta", 1) == 1
        is_plain &= not settings.get("transA") and "qkv_hidden_sizes" not in settings
        # The int8 form of Attention has no input for a bias on the scores.
        has_bias = node.op_type == "Attention" and (any(node.input[5:6]) or not node.domain)
        return super().takes(node, weight) and is_plain and not has_bias

    def _without_gemm(self, graph: GraphProto) -> Weights:
        weights = {weight.name: weight for weight in graph.initializer}
        for node in [node for node in graph.node if node.op_type == "Gemm"]:
            if settings_of(node).get("transB"):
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


class DynamicInt8(Products):
    # Embedding tables and convolutions stay as they are: the first gain no speed, the second lose.
    operators = ("Attention", "Gemm", "LSTM", "MatMul")

    def takes(self, node: NodeProto, weight: TensorProto) -> bool:
        return super().takes(node, weight) and sums_fit_int32(node, weight, self.source)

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
