"""Output shapes of ONNX Runtime's own fused and quantized operators, which ONNX does not know."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper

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
# The standard operator with the same output shape, and where its two inputs are.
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


def _as_standard(node: NodeProto, shapes: list[Any]) -> Any:
    op_type, *positions = _LIKE_STANDARD[node.op_type]
    schema = onnx.defs.get_schema(op_type, 17)
    twin = helper.make_node(op_type, ["a", "b"], ["y"])
    twin.attribute.extend(a for a in node.attribute if a.name in schema.attributes)
    types = {
        name: helper.make_tensor_type_proto(TensorProto.FLOAT, shapes[position])
        for name, position in zip("ab", positions, strict=True)
    }
    return read_type(onnx.shape_inference.infer_node_outputs(schema, twin, types)["y"]).shape


def _first_output(node: NodeProto, shapes: list[Any], attributes: dict[str, Any]) -> Any:
    first = shapes[0]
    match node.op_type:
        case op if op in _LIKE_FIRST_INPUT:
            return first
        case op if op in _LIKE_STANDARD:
            return _as_standard(node, shapes)
        case "FusedMatMul" if not (attributes.get("transBatchA") or attributes.get("transBatchB")):
            rows = first[-1 if attributes.get("transA") else -2]
            columns = shapes[1][-2 if attributes.get("transB") else -1]
            return (*np.broadcast_shapes(first[:-2], shapes[1][:-2]), rows, columns)
        case "MatMulNBits" | "MatMulBnb4":
            return (*first[:-1], attributes["N"])
        case "Attention" | "QAttention":
            return (*first[:2], attributes.get("qkv_hidden_sizes", [shapes[1][1] // 3])[-1])
        case "MultiHeadAttention" if len(first) == 3:
            return (*first[:2], shapes[2][-1]) if shapes[2] and len(shapes[2]) == 3 else first
        case "GroupQueryAttention":
            heads = attributes["num_heads"]
            packed = heads if shapes[1] else heads + 2 * attributes["kv_num_heads"]
            return (*first[:2], first[2] // packed * heads)
        case "EmbedLayerNormalization":
            return (*first, shapes[2][1])
        case "GatherBlockQuantized":
            axis = attributes.get("gather_axis", 0) % len(first)
            return (*first[:axis], *shapes[1], *first[axis + 1 :])
        case "DynamicQuantizeLSTM":
            return (first[0], shapes[1][0], first[1], attributes["hidden_size"])
    return None


def open_head_sizes(graph: GraphProto) -> dict[str, int]:
    """By input. onnxruntime-genai's builder only names this size, but its attention implies it."""
    lasts = {info.name: info.type.tensor_type.shape.dim[3:] for info in graph.input}
    unsized = {name for name, dims in lasts.items() if len(dims) == 1 and not dims[0].dim_value}
    nodes = [n for n in graph.node if n.op_type == "GroupQueryAttention"] if unsized else []
    declared = {info.name: info.type for info in graph.value_info} if nodes else {}
    sizes: dict[str, int] = {}
    for node in nodes:
        heads = next((each.i for each in node.attribute if each.name == "num_heads"), 0)
        shape = read_type(declared.get("".join(node.output[:1]), TypeProto())).shape
        if heads > 0 and shape and isinstance(width := shape[-1], int):
            sizes |= dict.fromkeys(unsized.intersection(node.input[3:5]), width // heads)
    return sizes


def output_types(node: NodeProto, types: Mapping[str, TypeProto]) -> dict[str, TypeProto]:
    shapes = [read_type(types[name]).shape if name in types else None for name in node.input]
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    shape = _first_output(node, [*shapes, None, None], attributes)
    if shape is None:
        return {}
    element = types[node.input[0]].tensor_type.elem_type
    lacks_output_scale = node.op_type == "QGemm" and not any(node.input[7:8])
    if node.op_type in _FLOAT_OUTPUT or lacks_output_scale:
        element = TensorProto.FLOAT
    if node.op_type == "GatherBlockQuantized":
        if element == TensorProto.UINT8:  # packed along the last axis
            shape = (*shape[:-1], shape[-1] * 8 // attributes.get("bits", 4))
        element = types[node.input[2]].tensor_type.elem_type
    output = helper.make_tensor_type_proto(element, shape)
    found = {node.output[0]: output}
    if node.op_type == "DynamicQuantizeLSTM":  # the last hidden and cell states
        found |= dict.fromkeys(node.output[1:], helper.make_tensor_type_proto(element, shape[1:]))
    if node.op_type == "GroupQueryAttention":  # the cache, with this run's tokens
        for past, present in zip(node.input[3:5], node.output[1:3], strict=False):
            if past and (sizes := read_type(types[past]).sizes) and isinstance(shape[1], int):
                grown = (*sizes[:2], sizes[2] + shape[1], sizes[3])
                found[present] = helper.make_tensor_type_proto(element, grown)
    if node.op_type.startswith("Skip") and len(node.output) > 3:  # the sum, before normalizing
        found[node.output[3]] = output
    return found
