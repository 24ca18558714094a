"""Output shapes of ONNX Runtime's own fused and quantized operators, which ONNX does not know."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper

from gpux_tui.model.protos import attribute_values, integer_attribute
from gpux_tui.model.types import read_type

DOMAIN = "com.microsoft"
# ONNX Runtime registers these in the default domain, also at opsets where ONNX has none.
IN_DEFAULT_DOMAIN = ("LayerNormalization", "SimplifiedLayerNormalization")
_LIKE_FIRST_INPUT = {
    *IN_DEFAULT_DOMAIN,
    "BiasAdd",
    "BiasGelu",
    "BiasSoftmax",
    "FastGelu",
    "Gelu",
    "GroupNorm",
    "MoE",
    "QLinearLeakyRelu",
    "QLinearSigmoid",
    "QLinearSoftmax",
    "QMoE",
    "QuickGelu",
    "RotaryEmbedding",
    "SkipGroupNorm",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
}
# Each has the standard operator with the same output shape, and the positions of its two operands.
_LIKE_STANDARD = {
    "DynamicQuantizeMatMul": ("MatMul", 0, 1),
    "FusedConv": ("Conv", 0, 1),
    "FusedGemm": ("Gemm", 0, 1),
    "MatMulIntegerToFloat": ("MatMul", 0, 1),
    "QGemm": ("Gemm", 0, 3),
    "QLinearAdd": ("Add", 0, 3),
    "QLinearMul": ("Mul", 0, 3),
}
_FLOAT_OUTPUT = ("MatMulIntegerToFloat", "QAttention", "EmbedLayerNormalization")
_STANDARD_OPSET = 17
_CACHE_RANK = 4
# These are the positions of GroupQueryAttention's keys and values.
_PAST_INPUTS = slice(3, 5)
_PRESENT_OUTPUTS = slice(1, 3)
_QGEMM_OUTPUT_SCALE = 7
_SKIP_SUM_OUTPUT = 3  # This output is the sum, before it is normalized.


def implied_head_sizes(graph: GraphProto) -> dict[str, int]:
    """Return the head size of each cache input that only names it, by the input's name.

    onnxruntime-genai's builder writes such inputs, but the attention that reads them implies it.
    """
    unsized = set()
    for info in graph.input:
        dims = info.type.tensor_type.shape.dim
        if len(dims) == _CACHE_RANK and not dims[-1].dim_value:
            unsized.add(info.name)
    if not unsized:
        return {}
    nodes = [node for node in graph.node if node.op_type == "GroupQueryAttention" and node.output]
    if not nodes:
        return {}

    declared_types = {info.name: info.type for info in graph.value_info}
    head_sizes = {}
    for node in nodes:
        heads = integer_attribute(node, "num_heads")
        shape = read_type(declared_types.get(node.output[0], TypeProto())).shape
        width = shape[-1] if shape else None
        if heads > 0 and isinstance(width, int):
            for name in unsized.intersection(node.input[_PAST_INPUTS]):
                head_sizes[name] = width // heads
    return head_sizes


def output_types(node: NodeProto, types: Mapping[str, TypeProto]) -> dict[str, TypeProto]:
    """Return the types of a node's outputs, by name, from the types of its inputs.

    This may raise anything if an input's shape is unknown or the node is not valid.
    """
    shapes = [read_type(types[name]).shape if name in types else None for name in node.input]
    shapes += [None, None]  # These stand for optional inputs that are left out.
    shape = _first_output_shape(node, shapes, attribute_values(node))
    if shape is None:
        return {}
    element = _output_element_type(node, types)
    if node.op_type == "GatherBlockQuantized":
        shape = _unpacked_shape(node, types, shape)

    first_type = helper.make_tensor_type_proto(element, shape)
    outputs = {node.output[0]: first_type}
    if node.op_type == "DynamicQuantizeLSTM":
        for name in node.output[1:]:  # These are the last hidden and cell states.
            outputs[name] = helper.make_tensor_type_proto(element, shape[1:])
    elif node.op_type == "GroupQueryAttention":
        outputs |= _present_types(node, types, element, new_tokens=shape[1])
    elif node.op_type.startswith("Skip") and len(node.output) > _SKIP_SUM_OUTPUT:
        outputs[node.output[_SKIP_SUM_OUTPUT]] = first_type
    return outputs


def _first_output_shape(node: NodeProto, shapes: list[Any], attributes: dict[str, Any]) -> Any:
    first = shapes[0]
    if node.op_type in _LIKE_FIRST_INPUT:
        return first
    if node.op_type in _LIKE_STANDARD:
        return _standard_output_shape(node, shapes)
    match node.op_type:
        case "FusedMatMul":
            return _fused_matmul_shape(first, shapes[1], attributes)
        case "MatMulNBits" | "MatMulBnb4":
            return (*first[:-1], attributes["N"])
        case "Attention" | "QAttention":
            # By default the weight is split evenly between queries, keys and values.
            hidden_sizes = attributes.get("qkv_hidden_sizes", [shapes[1][1] // 3])
            return (*first[:2], hidden_sizes[-1])
        case "MultiHeadAttention" if len(first) == 3:
            values = shapes[2]
            return (*first[:2], values[-1]) if values and len(values) == 3 else first
        case "GroupQueryAttention":
            query_heads = attributes["num_heads"]
            input_heads = query_heads
            if not shapes[1]:  # The keys and values are packed into the first input.
                input_heads += 2 * attributes["kv_num_heads"]
            head_size = first[2] // input_heads
            return (*first[:2], query_heads * head_size)
        case "EmbedLayerNormalization":
            word_table = shapes[2]
            return (*first, word_table[1])
        case "GatherBlockQuantized":
            axis = attributes.get("gather_axis", 0) % len(first)
            return (*first[:axis], *shapes[1], *first[axis + 1 :])
        case "DynamicQuantizeLSTM":
            directions = shapes[1][0]
            return (first[0], directions, first[1], attributes["hidden_size"])
    return None


def _standard_output_shape(node: NodeProto, shapes: list[Any]) -> Any:
    """Have ONNX infer the shape for the standard operator that this one resembles."""
    op_type, left, right = _LIKE_STANDARD[node.op_type]
    schema = onnx.defs.get_schema(op_type, _STANDARD_OPSET)
    standard = helper.make_node(op_type, ["a", "b"], ["y"])
    for attribute in node.attribute:
        if attribute.name in schema.attributes:
            standard.attribute.append(attribute)
    input_types = {
        "a": helper.make_tensor_type_proto(TensorProto.FLOAT, shapes[left]),
        "b": helper.make_tensor_type_proto(TensorProto.FLOAT, shapes[right]),
    }
    outputs = onnx.shape_inference.infer_node_outputs(schema, standard, input_types)
    return read_type(outputs["y"]).shape


def _fused_matmul_shape(left: Any, right: Any, attributes: dict[str, Any]) -> Any:
    if attributes.get("transBatchA") or attributes.get("transBatchB"):
        return None
    rows = left[-1] if attributes.get("transA") else left[-2]
    columns = right[-2] if attributes.get("transB") else right[-1]
    return (*np.broadcast_shapes(left[:-2], right[:-2]), rows, columns)


def _output_element_type(node: NodeProto, types: Mapping[str, TypeProto]) -> int:
    if node.op_type in _FLOAT_OUTPUT:
        return TensorProto.FLOAT
    if node.op_type == "QGemm" and not _has_input(node, _QGEMM_OUTPUT_SCALE):
        return TensorProto.FLOAT
    if node.op_type == "GatherBlockQuantized":
        scales = node.input[2]
        return types[scales].tensor_type.elem_type
    return types[node.input[0]].tensor_type.elem_type


def _has_input(node: NodeProto, position: int) -> bool:
    return position < len(node.input) and bool(node.input[position])


def _unpacked_shape(node: NodeProto, types: Mapping[str, TypeProto], shape: Any) -> Any:
    """Widen the last axis if the table holds bytes, into which several values are packed."""
    if types[node.input[0]].tensor_type.elem_type != TensorProto.UINT8:
        return shape
    bits = attribute_values(node).get("bits", 4)
    return (*shape[:-1], shape[-1] * 8 // bits)


def _present_types(
    node: NodeProto, types: Mapping[str, TypeProto], element: int, new_tokens: Any
) -> dict[str, TypeProto]:
    """Return the types of GroupQueryAttention's cache once this run's tokens are in it."""
    presents = {}
    for past, present in zip(node.input[_PAST_INPUTS], node.output[_PRESENT_OUTPUTS], strict=False):
        sizes = read_type(types[past]).sizes if past else None
        if sizes and isinstance(new_tokens, int):
            shape = (*sizes[:2], sizes[2] + new_tokens, sizes[3])
            presents[present] = helper.make_tensor_type_proto(element, shape)
    return presents
