"""Whether a model's own precision rules out a variant, which would come out invalid."""

import re

from gpux_tui.model.reading import Model

QUANTIZED = "the model is already quantized, so start from its float32 original"
PRODUCTS = ("Attention", "Conv", "ConvTranspose", "Gemm", "LSTM", "MatMul")
_FLOAT32_ONLY = re.compile("^(DynamicQuantize|QLinear|QGemm|QAttention)|Integer")
_FLOAT16_SCALES_OPSET = 19  # of QuantizeLinear and DequantizeLinear


def product_dtypes(model: Model) -> set[str]:
    """The types in which the model multiplies."""
    nodes = (node for node in model.inlined.graph.walk() if node.op_type in PRODUCTS)
    return {value.dtype for node in nodes for value in node.inputs[:2] if value}


def _has_float16_scales(model: Model) -> bool:
    return (model.opset or 0) >= _FLOAT16_SCALES_OPSET


def can_be_fp16(model: Model) -> bool:
    ops = model.inlined.ops
    if any(map(_FLOAT32_ONLY.search, ops)):
        return False
    has_scales = bool(ops.keys() & {"QuantizeLinear", "DequantizeLinear"})
    return not has_scales or _has_float16_scales(model)


def check_fp16(model: Model) -> None:
    if not can_be_fp16(model):
        raise ValueError(QUANTIZED)


def check_int8(model: Model, static: bool) -> None:
    if static and "QuantizeLinear" in model.inlined.ops:
        raise ValueError(QUANTIZED)
    if not (static and _has_float16_scales(model)) and "float16" in product_dtypes(model):
        raise ValueError("the model is already float16, so start from its float32 original")
