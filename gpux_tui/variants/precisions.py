"""Whether a model's own precision rules out a variant, which would come out invalid."""

import re

from gpux_tui.model.reading import Model

ALREADY_QUANTIZED = "the model is already quantized, so start from its float32 original"
PRODUCT_OPERATORS = ("Attention", "Conv", "ConvTranspose", "Gemm", "LSTM", "MatMul")
_FLOAT32_ONLY_OPERATORS = re.compile("^(DynamicQuantize|QLinear|QGemm|QAttention)|Integer")
_FLOAT16_SCALES_OPSET = 19  # From here on, QuantizeLinear and DequantizeLinear take float16.


def product_dtypes(model: Model) -> set[str]:
    """Return the types in which the model multiplies."""
    dtypes: set[str] = set()
    for node in model.inlined.graph.walk():
        if node.op_type in PRODUCT_OPERATORS:
            dtypes.update(value.dtype for value in node.inputs[:2] if value)
    return dtypes


def _allows_float16_scales(model: Model) -> bool:
    return (model.opset or 0) >= _FLOAT16_SCALES_OPSET


def can_be_fp16(model: Model) -> bool:
    operators = model.inlined.ops
    if any(_FLOAT32_ONLY_OPERATORS.search(operator) for operator in operators):
        return False
    if "QuantizeLinear" in operators or "DequantizeLinear" in operators:
        return _allows_float16_scales(model)
    return True


def check_fp16(model: Model) -> None:
    """Raise ValueError if the model cannot be converted to float16."""
    if not can_be_fp16(model):
        raise ValueError(ALREADY_QUANTIZED)


def check_int8(model: Model, static: bool) -> None:
    """Raise ValueError if the model cannot be quantized to static or dynamic int8."""
    if static and "QuantizeLinear" in model.inlined.ops:
        raise ValueError(ALREADY_QUANTIZED)
    can_quantize_float16 = static and _allows_float16_scales(model)
    if not can_quantize_float16 and "float16" in product_dtypes(model):
        raise ValueError("the model is already float16, so start from its float32 original")
