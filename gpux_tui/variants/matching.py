"""Helpers for matching a pattern of nodes. A failed match raises one of `NOT_COMPUTABLE`."""

import math
from dataclasses import dataclass

from gpux_tui.model.graph import Node, Value
from gpux_tui.variants.computing import compute


def require(condition: object) -> None:
    """Give up the match unless the condition holds."""
    if not condition:
        raise LookupError


def inputs_of(value: Value, *operators: str) -> list[Value]:
    """Return the inputs of a value's producer, or an empty list if it is none of the operators."""
    node = value.producer
    if node is None or node.domain or node.op_type not in operators:
        return []
    return [operand for operand in node.inputs if operand]


def operands_in_both_orders(value: Value, operator: str) -> list[tuple[Value, Value]]:
    """Return the operands of the Add or Mul that produces a value, as given and swapped."""
    operands = inputs_of(value, operator)
    if not operands:
        return []
    left, right = operands
    return [(left, right), (right, left)]


def only_user(value: Value, ignoring: tuple[str, ...]) -> Node:
    """Return the one node that reads a value, apart from nodes of the ignored operators."""
    users = [node for node in value.users if node.op_type not in ignoring]
    require(len(users) == 1)
    return users[0]


def static_shape(value: Value) -> tuple[int, ...]:
    """Return the shape of a value, which must be fully known and not that of a scalar."""
    shape = value.type.sizes
    if not shape:
        raise LookupError
    return shape


def as_scalar(value: Value) -> float | None:
    """Return the number in a constant with one element, or None if it has more."""
    if math.prod(value.type.sizes or ()) != 1:
        return None
    return float(compute(value).item())


def _undo_scaling(value: Value) -> tuple[Value, float] | None:
    """If a value is another one times a constant, return that other value and the constant."""
    cast_inputs = inputs_of(value, "Cast")
    if cast_inputs and cast_inputs[0].dtype == value.dtype:
        return cast_inputs[0], 1.0

    if div_inputs := inputs_of(value, "Div"):
        divisor = as_scalar(div_inputs[1])
        if divisor:
            return div_inputs[0], 1 / divisor

    for data, other in operands_in_both_orders(value, "Mul"):
        if data.type.sizes == value.type.sizes:
            factor = as_scalar(other)
            if factor:
                return data, factor
    return None


@dataclass(frozen=True)
class ValueOrigin:
    """Where the elements of a value come from, and what happened to them on the way."""

    value: Value
    scale: float  # The elements were multiplied by this.
    steps: list[Value]  # These are the outputs of the nodes that rearranged them, in order.


def trace_back(value: Value, through: tuple[str, ...] = ()) -> ValueOrigin:
    """Follow a value back through constant scalings and through these operators."""
    scale = 1.0
    steps: list[Value] = []
    while True:
        if unscaled := _undo_scaling(value):
            value, factor = unscaled
            scale *= factor
        elif operands := inputs_of(value, *through):
            steps.insert(0, value)
            value = operands[0]
        else:
            return ValueOrigin(value, scale, steps)
