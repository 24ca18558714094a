"""What the methods that quantize only MatMul share. They first rewrite each Gemm as one."""

from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from gpux_tui.model.tensors import Tensor
from gpux_tui.variants.layers import (
    Weights,
    attributes_of,
    has_transposed_weight,
    weight_of,
    weights_by_name,
)
from gpux_tui.variants.methods import Method
from gpux_tui.variants.precisions import check_int8

_SCORE_BIAS_INPUT = 5  # This is its position among the inputs of ONNX Runtime's Attention.


def _has_input(node: NodeProto, index: int) -> bool:
    return index < len(node.input) and node.input[index] != ""


def _is_plain_gemm(node: NodeProto) -> bool:
    """Tell whether a Gemm is just a MatMul and an Add."""
    attributes = attributes_of(node)
    is_scaled = attributes.get("alpha", 1) != 1 or attributes.get("beta", 1) != 1
    return not is_scaled and not attributes.get("transA")


def _has_int8_form(attention: NodeProto) -> bool:
    """Tell whether QAttention can replace an Attention node.

    It replaces only ONNX Runtime's operator, and takes no bias on the scores or uneven sizes.
    """
    if not attention.domain or _has_input(attention, _SCORE_BIAS_INPUT):
        return False
    return "qkv_hidden_sizes" not in attributes_of(attention)


class MatMulMethod(Method):
    def check(self) -> None:
        check_int8(self.model, static=False)

    def can_convert(self, node: NodeProto, weight: TensorProto) -> bool:
        if node.op_type == "Gemm" and not _is_plain_gemm(node):
            return False
        if node.op_type == "Attention" and not _has_int8_form(node):
            return False
        return super().can_convert(node, weight)

    def replace_gemms(self, graph: GraphProto) -> None:
        """Rewrite each Gemm as a MatMul, followed by an Add if it has a bias."""
        weights = weights_by_name(graph)
        gemms = [node for node in graph.node if node.op_type == "Gemm"]
        for node in gemms:
            if has_transposed_weight(node):
                node.input[1] = self._store_transposed(graph, node, weights)
            if _has_input(node, 2):
                bias = node.input[2]
                result = node.output[0]
                product = f"{result}_product"
                node.output[0] = product
                position = list(graph.node).index(node)
                graph.node.insert(position + 1, helper.make_node("Add", [product, bias], [result]))
            node.op_type = "MatMul"
            del node.input[2:]
            del node.attribute[:]

    def _store_transposed(self, graph: GraphProto, gemm: NodeProto, weights: Weights) -> str:
        """Add the transpose of a Gemm's weight to the graph once, and return its name."""
        name = f"{gemm.input[1]}_transposed"
        if name not in weights:
            values = Tensor(weight_of(gemm, weights), self.source).numpy()
            graph.initializer.append(numpy_helper.from_array(values.T, name))
            weights[name] = graph.initializer[-1]
        return name
