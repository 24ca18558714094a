"""Computing a value of a graph from its stored tensors and known shapes, without running it."""

import numpy as np

from gpux_tui.model.graph import Node, Value
from gpux_tui.model.shapes import folding

# `compute` raises one of these for a value that it cannot compute.
NOT_COMPUTABLE = (LookupError, ValueError, ArithmeticError, RecursionError, TypeError)


def _split_output(split: Node, output: Value, data: np.ndarray) -> np.ndarray:
    """Return the part of the data that a Split node gives as this output."""
    axis = split.attributes.get("axis", 0)
    lengths = [(part.type.sizes or ())[axis] for part in split.outputs]
    ends = np.cumsum(lengths)
    parts = np.split(data, ends[:-1], axis)
    return parts[split.outputs.index(output)]


def _arguments(node: Node, known: dict[Value, np.ndarray]) -> list[np.ndarray | None]:
    arguments: list[np.ndarray | None] = []
    for value in node.inputs:
        if value is None:
            arguments.append(None)
        elif node.op_type in folding.READ_SHAPE_ONLY:
            arguments.append(np.array(value.type.sizes, np.int64))
        else:
            arguments.append(compute(value, known))
    return arguments


def compute(value: Value, known: dict[Value, np.ndarray] | None = None) -> np.ndarray:
    """Compute a value, or raise one of `NOT_COMPUTABLE`.

    `known` supplies values such as inputs. Every value that is computed on the way is added to it.
    """
    if known is None:
        known = {}
    if value in known:
        return known[value]
    if value.tensor:
        return value.tensor.numpy()

    node = value.producer
    shape = value.type.sizes
    if node is None or node.domain or shape is None:
        raise LookupError
    if node.op_type != "Split" and node.op_type not in folding.OPERATORS:
        raise LookupError

    arguments = _arguments(node, known)
    if node.op_type == "Split":
        known[value] = _split_output(node, value, np.asarray(arguments[0]))
    else:
        known[value] = folding.evaluate(node._proto, arguments, shape).astype(value.dtype)
    return known[value]
