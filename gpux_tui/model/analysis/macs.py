"""Multiply-accumulates of the operators that have them. Bias additions are not counted."""

from collections.abc import Callable
from math import prod

from gpux_tui.model.graph import Node, input_at

# These are the positions of the input that holds the keys of earlier tokens.
_PAST_KEYS_INPUT = {
    "Attention": 4,
    "MultiHeadAttention": 6,
    "GroupQueryAttention": 3,
    "QAttention": 8,
}


class _UnknownShape(Exception):
    """A shape that the count needs is not known."""


def _input_shape(node: Node, position: int) -> tuple[int, ...]:
    value = node.inputs[position]
    sizes = value.type.sizes if value else None
    if sizes is None:
        raise _UnknownShape
    return sizes


def _output_elements(node: Node) -> int:
    sizes = node.outputs[0].type.sizes
    if sizes is None:
        raise _UnknownShape
    return prod(sizes)


def _matrix_product(node: Node) -> int:
    inner_axis = -2 if node.attributes.get("transA") else -1
    return _output_elements(node) * _input_shape(node, 0)[inner_axis]


def _convolution(node: Node) -> int:
    weight = _input_shape(node, 3 if node.op_type == "QLinearConv" else 1)
    return _output_elements(node) * prod(weight[1:])


def _transposed_convolution(node: Node) -> int:
    weight = _input_shape(node, 1)
    return prod(_input_shape(node, 0)) * prod(weight[1:])


def _einsum(node: Node) -> int:
    left_side, _, _ = node.attributes["equation"].replace(" ", "").partition("->")
    terms = left_side.split(",")
    sizes: dict[str | int, int] = {}
    for position, term in enumerate(terms):
        shape = _input_shape(node, position)
        before, _, after = term.partition("...")
        # The axes in an ellipsis align from the right, so they are labelled ..., -2, -1.
        ellipsis_rank = len(shape) - len(before) - len(after)
        labels: list[str | int] = [*before, *range(-ellipsis_rank, 0), *after]
        for label, size in zip(labels, shape, strict=True):
            sizes[label] = max(size, sizes.get(label, 0))
    return prod(sizes.values()) if len(terms) > 1 else 0


def _recurrent(node: Node) -> int:
    steps = prod(_input_shape(node, 0)[:2])  # These are the sequence length and the batch size.
    input_weights = prod(_input_shape(node, 1))
    recurrent_weights = prod(_input_shape(node, 2))
    return steps * (input_weights + recurrent_weights)


def _attention(node: Node) -> int:
    """Count the products of queries with keys, and of scores with values."""
    if node.domain and node.op_type in ("Attention", "QAttention"):
        return _projecting_attention(node)
    query = _input_shape(node, 0)
    if input_at(node, 1):
        query_elements = prod(query)
        key_count = _input_shape(node, 1)[-2]
    else:  # The queries, keys and values are packed into the first input.
        query_elements = _output_elements(node)
        key_count = query[1]
    past = _PAST_KEYS_INPUT[node.op_type]
    if input_at(node, past):
        key_count += _input_shape(node, past)[-2]
    return (query_elements + _output_elements(node)) * key_count


def _projecting_attention(node: Node) -> int:
    """Count ONNX Runtime's Attention, which also projects its input to queries, keys and values."""
    hidden_states = _input_shape(node, 0)
    projection = prod(hidden_states[:2]) * prod(_input_shape(node, 1))
    key_count = hidden_states[1]
    past = _PAST_KEYS_INPUT[node.op_type]
    if input_at(node, past):
        key_count += _input_shape(node, past)[3]
    return projection + 2 * _output_elements(node) * key_count


_COUNTERS_BY_GROUP: dict[str, Callable[[Node], int]] = {
    "MatMul MatMulInteger QLinearMatMul FusedMatMul DynamicQuantizeMatMul MatMulIntegerToFloat "
    "MatMulNBits MatMulBnb4 Gemm FusedGemm QGemm": _matrix_product,
    "Conv ConvInteger QLinearConv FusedConv NhwcConv DeformConv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "Einsum": _einsum,
    "RNN GRU LSTM DynamicQuantizeLSTM": _recurrent,
    "Attention QAttention MultiHeadAttention GroupQueryAttention": _attention,
}
COUNTERS = {
    op_type: counter for group, counter in _COUNTERS_BY_GROUP.items() for op_type in group.split()
}


def count_macs(node: Node) -> int | None:
    """Count a node's multiply-accumulates. Return None if a shape that this needs is unknown."""
    if node.op_type not in COUNTERS:
        return 0
    try:
        return COUNTERS[node.op_type](node)
    except (_UnknownShape, LookupError, ValueError, AttributeError):
        return None
