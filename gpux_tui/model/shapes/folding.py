"""The operators that exporters use to compute shapes, on small NumPy arrays.

onnx.reference has them all, but importing it takes longer than inspecting a large model.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

READ_SHAPE_ONLY = ("Shape", "Size")
# The output's shape and type are known already, so these only pass their values on.
_RESHAPING = ("Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else np.sign(a * b) * (abs(a) // abs(b)),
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


def _constant(value: Any) -> Any:
    if not isinstance(value, TensorProto):
        return value
    if value.data_location == TensorProto.EXTERNAL:
        raise ValueError("not read")
    return numpy_helper.to_array(value)


def _slice(values: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    window = [slice(None)] * values.ndim
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        step = 1 if steps is None else int(steps[index])
        window[index if axes is None else axes[index]] = slice(int(start), int(end), step)
    return values[tuple(window)]


def _gather_nd(values: Any, places: Any, batch_dims: int = 0) -> Any:
    if batch_dims:
        raise ValueError("not computed")
    return values[tuple(np.moveaxis(places, -1, 0))]


# Each takes the inputs, the attributes and the output's shape.
_OTHERS: dict[str, Callable[[Sequence[Any], dict[str, Any], tuple[int, ...]], Any]] = {
    "Concat": lambda x, a, _: np.concatenate(x, a["axis"]),
    "Constant": lambda _, a, __: _constant(*a.values()),
    "ConstantOfShape": lambda _, a, shape: np.full(
        shape, np.asarray(_constant(a.get("value", 0))).item()
    ),
    "Expand": lambda x, _, shape: np.broadcast_to(x[0], shape),
    "Gather": lambda x, a, _: np.take(x[0], x[1], a.get("axis", 0)),
    "GatherND": lambda x, a, _: _gather_nd(*x, **a),
    "Mod": lambda x, a, _: (np.fmod if a.get("fmod") else np.mod)(x[0], x[1]),
    "ReduceProd": lambda x, _, __: np.prod(x[0]),  # the reshape fails unless it is over all axes
    "Shape": lambda x, a, _: x[0][a.get("start", 0) : a.get("end")],
    "Size": lambda x, _, __: np.prod(x[0]),
    "Slice": lambda x, a, _: _slice(*x, **a),
    "Transpose": lambda x, a, _: np.transpose(x[0], a.get("perm")),
}
OPERATORS = {*_RESHAPING, *_ELEMENTWISE, *_OTHERS}


def evaluate(node: NodeProto, inputs: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    with np.errstate(all="raise"):
        if node.op_type in _RESHAPING:
            values = inputs[0]
        elif node.op_type in _ELEMENTWISE:
            values = _ELEMENTWISE[node.op_type](*inputs)
        else:
            attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            values = _OTHERS[node.op_type](inputs, attributes, shape)
    return np.asarray(values).reshape(shape)
