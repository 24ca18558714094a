"""Multiply-accumulates of the operators that have them. Bias additions are not counted."""

from collections.abc import Callable
from math import prod

from gpux_tui.model.graph import Node


class _Unknown(Exception):
    """A shape that the count needs is not known."""


def _input(node: Node, position: int) -> tuple[int, ...]:
    value = node.inputs[position]
    if value is None or (sizes := value.type.sizes) is None:
        raise _Unknown
    return sizes


def _has(node: Node, position: int) -> bool:
    return position < len(node.inputs) and node.inputs[position] is not None


def _output(node: Node) -> int:
    if (sizes := node.outputs[0].type.sizes) is None:
        raise _Unknown
    return prod(sizes)


def _product(node: Node) -> int:
    return _output(node) * _input(node, 0)[-2 if node.attributes.get("transA") else -1]


def _convolution(node: Node) -> int:
    return _output(node) * prod(_input(node, 3 if node.op_type == "QLinearConv" else 1)[1:])


def _transposed_convolution(node: Node) -> int:
    return prod(_input(node, 0)) * prod(_input(node, 1)[1:])


def _einsum(node: Node) -> int:
    terms = node.attributes["equation"].replace(" ", "").split("->")[0].split(",")
    sizes: dict[str | int, int] = {}
    for position, term in enumerate(terms):
        shape = _input(node, position)
        before, _, after = term.partition("...")
        hidden = range(len(before) + len(after) - len(shape), 0)  # aligned from the right
        labels: list[str | int] = [*before, *hidden, *after]
        for label, size in zip(labels, shape, strict=True):
            sizes[label] = max(size, sizes.get(label, 0))
    return prod(sizes.values()) if len(terms) > 1 else 0


def _recurrent(node: Node) -> int:
    steps = prod(_input(node, 0)[:2])
    return steps * (prod(_input(node, 1)) + prod(_input(node, 2)))


def _attention(node: Node) -> int:
    """Queries by keys, and scores by values; ONNX Runtime's Attention also projects its input."""
    query = _input(node, 0)
    if node.domain and node.op_type in ("Attention", "QAttention"):
        past = 8 if node.op_type == "QAttention" else 4
        keys = query[1] + (_input(node, past)[3] if _has(node, past) else 0)
        return prod(query[:2]) * prod(_input(node, 1)) + 2 * _output(node) * keys
    past = {"Attention": 4, "MultiHeadAttention": 6, "GroupQueryAttention": 3}[node.op_type]
    keys = _input(node, 1)[-2] if _has(node, 1) else query[1]
    keys += _input(node, past)[-2] if _has(node, past) else 0
    return ((prod(query) if _has(node, 1) else _output(node)) + _output(node)) * keys


_FAMILIES: dict[str, Callable[[Node], int]] = {
    "MatMul MatMulInteger QLinearMatMul FusedMatMul DynamicQuantizeMatMul MatMulIntegerToFloat "
    "MatMulNBits MatMulBnb4 Gemm FusedGemm QGemm": _product,
    "Conv ConvInteger QLinearConv FusedConv NhwcConv DeformConv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "Einsum": _einsum,
    "RNN GRU LSTM DynamicQuantizeLSTM": _recurrent,
    "Attention QAttention MultiHeadAttention GroupQueryAttention": _attention,
}
COUNTERS = {op: count for ops, count in _FAMILIES.items() for op in ops.split()}


def count_macs(node: Node) -> int | None:
    """0 for an operator that has none, and None where a shape is unknown."""
    try:
        return COUNTERS[node.op_type](node) if node.op_type in COUNTERS else 0
    except (_Unknown, LookupError, ValueError, AttributeError):
        return None
