"""The operators that exporters use to compute shapes, on small NumPy arrays.

onnx.reference has them all, but importing it takes longer than inspecting a large model.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from gpux_tui.model.protos import attribute_values


def _divide(dividend: Any, divisor: Any) -> Any:
    """Divide as ONNX does, which rounds integers towards zero."""
    if dividend.dtype.kind == "f":
        return dividend / divisor
    return np.sign(dividend * divisor) * (abs(dividend) // abs(divisor))


READ_SHAPE_ONLY = ("Shape", "Size")
# The output's shape and type are known already, so these only pass their values on.
_RESHAPING = ("Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *values: reduce(np.maximum, values),
    "Min": lambda *values: reduce(np.minimum, values),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": np.power,
    "Range": np.arange,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}
_OTHERS = (
    "Concat",
    "Constant",
    "ConstantOfShape",
    "Expand",
    "Gather",
    "GatherND",
    "Mod",
    "ReduceProd",
    "Shape",
    "Size",
    "Slice",
    "Transpose",
)
OPERATORS = {*_RESHAPING, *_ELEMENTWISE, *_OTHERS}


def evaluate(node: NodeProto, inputs: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    """Compute a node's output, whose shape is known already. Raise if that cannot be done.

    For an operator in READ_SHAPE_ONLY, pass the input's shape in place of the input.
    """
    with np.errstate(all="raise"):
        if node.op_type in _RESHAPING:
            values = inputs[0]
        elif node.op_type in _ELEMENTWISE:
            values = _ELEMENTWISE[node.op_type](*inputs)
        else:
            values = _evaluate_other(node, inputs, shape)
    return np.asarray(values).reshape(shape)


def _evaluate_other(node: NodeProto, inputs: Sequence[Any], shape: tuple[int, ...]) -> Any:
    attributes = attribute_values(node)
    match node.op_type:
        case "Constant":
            return _attribute_array(*attributes.values())
        case "Concat":
            return np.concatenate(inputs, attributes["axis"])
        case "ConstantOfShape":
            fill = np.asarray(_attribute_array(attributes.get("value", 0)))
            return np.full(shape, fill.item())
        case "Expand":
            return np.broadcast_to(inputs[0], shape)
        case "Gather":
            return np.take(inputs[0], inputs[1], attributes.get("axis", 0))
        case "GatherND":
            return _gather_nd(*inputs, **attributes)
        case "Mod":
            remainder = np.fmod if attributes.get("fmod") else np.mod
            return remainder(inputs[0], inputs[1])
        case "ReduceProd" | "Size":
            # A ReduceProd that is not over all axes fails when the result is reshaped.
            return np.prod(inputs[0])
        case "Shape":
            return inputs[0][attributes.get("start", 0) : attributes.get("end")]
        case "Slice":
            return _slice(*inputs, **attributes)
        case "Transpose":
            return np.transpose(inputs[0], attributes.get("perm"))
    raise KeyError(node.op_type)


def _attribute_array(value: Any) -> Any:
    if not isinstance(value, TensorProto):
        return value
    if value.data_location == TensorProto.EXTERNAL:
        raise ValueError("the tensor's values are not loaded")
    return numpy_helper.to_array(value)


def _slice(values: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    slices = [slice(None)] * values.ndim
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis = index if axes is None else axes[index]
        step = 1 if steps is None else int(steps[index])
        slices[axis] = slice(int(start), int(end), step)
    return values[tuple(slices)]


def _gather_nd(values: Any, indices: Any, batch_dims: int = 0) -> Any:
    if batch_dims:
        raise ValueError("batch_dims is not supported")
    return values[tuple(np.moveaxis(indices, -1, 0))]
