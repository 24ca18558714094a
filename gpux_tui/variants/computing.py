"""The value of a tensor that follows from stored tensors and shapes."""

import numpy as np

from gpux_tui.model.graph import Value
from gpux_tui.model.shapes import folding

NOT_COMPUTABLE = (LookupError, ValueError, ArithmeticError, RecursionError, TypeError)


def _split(value: Value, whole: np.ndarray) -> np.ndarray:
    node = value.producer
    assert node is not None
    axis = node.attributes.get("axis", 0)
    ends = np.cumsum([(part.type.sizes or ())[axis] for part in node.outputs])
    return np.split(whole, ends[:-1], axis)[node.outputs.index(value)]


def compute(value: Value, known: dict[Value, np.ndarray] | None = None) -> np.ndarray:
    """`known` gives values, such as inputs, and takes each one that is computed on the way."""
    known = {} if known is None else known
    if value in known:
        return known[value]
    if value.tensor:
        return value.tensor.numpy()
    node, sizes = value.producer, value.type.sizes
    if not node or node.domain or sizes is None:
        raise LookupError
    if node.op_type not in (*folding.OPERATORS, "Split"):
        raise LookupError
    if node.op_type in folding.READ_SHAPE_ONLY:
        arguments = [each and np.array(each.type.sizes, np.int64) for each in node.inputs]
    else:
        arguments = [each and compute(each, known) for each in node.inputs]
    if node.op_type == "Split":
        known[value] = _split(value, np.asarray(arguments[0]))
    else:
        known[value] = folding.evaluate(node._proto, arguments, sizes).astype(value.dtype)
    return known[value]
