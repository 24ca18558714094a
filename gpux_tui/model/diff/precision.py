"""The precision in which a node computes, and the nodes that only convert between precisions."""

from gpux_tui.base.errors import ModelError
from gpux_tui.model.analysis.macs import COUNTERS
from gpux_tui.model.graph import Node, Value, input_at
from gpux_tui.model.types import UNKNOWN_TYPE

_CONVERSIONS = {
    "Cast",
    "DequantizeLinear",
    "DynamicQuantizeLinear",
    "MemcpyFromHost",
    "MemcpyToHost",
    "QuantizeLinear",
    "ReorderInput",
    "ReorderOutput",
}
_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
# Each quantized operator has the float operator that it stands for, and the positions of that
# operator's inputs among its own. The others are scales and zero points.
_QUANTIZED_FORMS: dict[str, tuple[str, tuple[int, ...]]] = {
    "ConvInteger": ("Conv", (0, 1)),
    "DynamicQuantizeLSTM": ("LSTM", tuple(range(8))),
    "DynamicQuantizeMatMul": ("MatMul", (0, 1, 4)),
    "GatherBlockQuantized": ("Gather", (0, 1)),
    "MatMulBnb4": ("MatMul", (0, 1)),
    "MatMulInteger": ("MatMul", (0, 1)),
    "MatMulIntegerToFloat": ("MatMul", (0, 1, 6)),
    "MatMulNBits": ("MatMul", (0, 1)),
    "QAttention": ("Attention", (0, 1, 2, 5, 8)),
    "QGemm": ("MatMul", (0, 3, 6)),
    "QLinearAdd": ("Add", (0, 3)),
    "QLinearAveragePool": ("AveragePool", (0,)),
    "QLinearConv": ("Conv", (0, 3, 8)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", (0,)),
    "QLinearLeakyRelu": ("LeakyRelu", (0,)),
    "QLinearMatMul": ("MatMul", (0, 3)),
    "QLinearMul": ("Mul", (0, 3)),
    "QLinearSigmoid": ("Sigmoid", (0,)),
    "QLinearSoftmax": ("Softmax", (0,)),
    "QLinearWhere": ("Where", (0, 1, 4)),
}
_OTHER_FORMS = {
    "FusedConv": "Conv",
    "FusedGemm": "MatMul",
    "FusedMatMul": "MatMul",
    "Gemm": "MatMul",
    "NhwcConv": "Conv",
    "NhwcFusedConv": "Conv",
    "NhwcMaxPool": "MaxPool",
    "QLinearConcat": "Concat",
}
_BLOCK_WEIGHTS = ("GatherBlockQuantized", "MatMulBnb4", "MatMulNBits")
_DEFAULT_BLOCK_BITS = 4
CLIPPING = ("Relu", "Clip")  # A quantizer drops these, and gives their range to the node before.
_LOWEST_VALUES = {"int8": -128, "uint8": 0}
_QLINEAR_ZERO_POINT = 7  # This input of QLinearConv and its like is the output's zero point.


def family_of(node: Node) -> str:
    """Return the plain operator of which a node is a form, such as MatMul for MatMulInteger."""
    if node.op_type in _QUANTIZED_FORMS:
        return _QUANTIZED_FORMS[node.op_type][0]
    return _OTHER_FORMS.get(node.op_type, node.op_type)


def data_inputs(node: Node) -> list[Value | None]:
    """Return a node's inputs without the scales and zero points of a quantized operator."""
    if node.op_type == "QLinearConcat":
        return node.inputs[2::3]
    if node.op_type not in _QUANTIZED_FORMS:
        return node.inputs
    _, positions = _QUANTIZED_FORMS[node.op_type]
    return [input_at(node, position) for position in positions]


def _comes_from(value: Value | None, *operators: str) -> bool:
    return bool(value and value.producer and value.producer.op_type in operators)


def _is_integer_sum(value: Value | None) -> bool:
    """Tell whether a value is the result of an integer product, cast to float."""
    if value is None or value.producer is None or value.producer.op_type != "Cast":
        return False
    return _comes_from(input_at(value.producer, 0), *_INTEGER_PRODUCTS)


def _is_dynamic_scale(value: Value | None) -> bool:
    if value is None or value.producer is None:
        return False
    producer = value.producer
    return producer.op_type == "DynamicQuantizeLinear" and value in producer.outputs[1:2]


def is_conversion(node: Node) -> bool:
    """Tell whether a node only changes the type, layout or device of a tensor.

    That includes the two Mul nodes that scale the result of an integer product.
    """
    if node.op_type == "Mul":
        return any(_is_integer_sum(value) or _is_dynamic_scale(value) for value in node.inputs)
    return node.op_type in _CONVERSIONS


def main_input(node: Node) -> Value | None:
    """Return the tensor that a node converts, or to which it applies a constant."""
    first = input_at(node, 0)
    if node.op_type not in ("Add", "Mul"):
        return first
    second = input_at(node, 1)
    return second if _is_integer_sum(second) or (first and first.tensor) else first


def _stored_type(value: Value) -> str | None:
    """Return the narrow type from which a value was dequantized, if it was."""
    if value.producer is None or value.producer.op_type != "DequantizeLinear":
        return None
    for source in (input_at(value.producer, 0), input_at(value.producer, 2)):
        if source and source.dtype != UNKNOWN_TYPE:
            return source.dtype.removeprefix("u")
    return "int8"


def _is_stored_weight(value: Value) -> bool:
    source = input_at(value.producer, 0) if value.producer else None
    return bool(source and source.tensor)


def _is_quantized_next(node: Node) -> bool:
    users = node.users
    if len(users) == 1 and users[0].op_type in CLIPPING:
        users = users[0].users
    return any(user.op_type == "QuantizeLinear" for user in users)


def clips_at_zero(node: Node) -> bool:
    """Tell whether a node's output is quantized to a range that starts at zero."""
    users = node.users
    if node.op_type.startswith("QLinear"):
        zero_point = input_at(node, _QLINEAR_ZERO_POINT)
    elif len(users) == 1 and users[0].op_type == "QuantizeLinear":
        zero_point = input_at(users[0], 2)
    else:
        return False
    if zero_point is None or zero_point.tensor is None or zero_point.tensor.size != 1:
        return False
    try:
        return bool(zero_point.tensor.numpy().item() == _LOWEST_VALUES.get(zero_point.dtype))
    except ModelError:  # Its external data is missing.
        return False


def _dequantized_precision(node: Node) -> str | None:
    """Return the precision of a float operator whose inputs are dequantized, if they are."""
    weight_types = []
    activation_types = []
    for value in node.inputs[:2]:
        if value and (stored := _stored_type(value)):
            if _is_stored_weight(value):
                weight_types.append(stored)
            else:
                activation_types.append(stored)
    if activation_types and (node.op_type in COUNTERS or _is_quantized_next(node)):
        return activation_types[0]
    if weight_types:
        return f"{weight_types[0]} weights"
    return None


def precision_of(node: Node) -> str | None:
    """Return a precision such as "float16", "int8" or "int4 weights", or None if it is unknown."""
    if node.op_type in _BLOCK_WEIGHTS:
        return f"int{node.attributes.get('bits', _DEFAULT_BLOCK_BITS)} weights"
    if node.op_type in _QUANTIZED_FORMS or node.op_type == "QLinearConcat":
        return "int8"
    if dequantized := _dequantized_precision(node):
        return dequantized
    if not node.outputs or node.bodies:
        return None
    dtype = node.outputs[0].dtype
    if dtype == UNKNOWN_TYPE:
        floats = (value.dtype for value in node.inputs if value and "float" in value.dtype)
        return next(floats, None) if node.domain else None
    return "int8" if dtype == "uint8" else dtype
