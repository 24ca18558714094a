"""Finding self-attention in a graph, however its exporter spelled it.

Exporters split and join heads with many different reshapes, so those are not matched by pattern.
They are run on a tensor of numbered elements, which shows where each element ends up.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpux_tui.model.graph import Graph, Node, Value
from gpux_tui.variants.computing import NOT_COMPUTABLE, compute
from gpux_tui.variants.dot_product import (
    DOT_PRODUCT_OPERATORS,
    DotProductAttention,
    match_dot_product,
)
from gpux_tui.variants.masks import Mask, read_mask
from gpux_tui.variants.matching import (
    inputs_of,
    only_user,
    operands_in_both_orders,
    require,
    static_shape,
    trace_back,
)

_LAYOUT_OPERATORS = (
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)
_MAX_NUMBERED_ELEMENTS = 2**24  # Up to here, float32 counts exactly.


@dataclass(frozen=True)
class Projection:
    """The linear layer that computes the query, the key or the value."""

    layer: Node
    input: Value
    weight: np.ndarray
    bias: np.ndarray
    columns: np.ndarray  # It uses these columns of the weight, given as [heads, head size].
    scale: float  # Its result is multiplied by this.

    @property
    def heads(self) -> int:
        return len(self.columns)


@dataclass(frozen=True)
class Attention:
    input: Value
    input_is_batch_first: bool
    query: Projection
    key: Projection
    value: Projection
    scale: float
    mask: Mask | None
    is_causal: bool
    output: Value  # In this value the heads are joined again.
    output_is_batch_first: bool


def _numbered_tensor(shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape)
    require(size <= _MAX_NUMBERED_ELEMENTS)
    return np.arange(size, dtype=np.float32).reshape(shape)


def _rearrange(data: np.ndarray, step: Value) -> np.ndarray:
    """Run the layout operator that produces `step` on this data."""
    step_input = inputs_of(step, *_LAYOUT_OPERATORS)[0]
    return compute(step, {step_input: data})


def _separate_bias(value: Value) -> tuple[Value, np.ndarray]:
    """Return the MatMul output and the bias that add up to the result of a linear layer."""
    width = static_shape(value)[-1]
    for product, bias in operands_in_both_orders(value, "Add"):
        if inputs_of(product, "MatMul"):
            return product, compute(bias).reshape(width)
    require(inputs_of(value, "MatMul"))
    return value, np.zeros(width, np.float32)


def _columns_by_head(
    projected: np.ndarray, operand: np.ndarray, scores_shape: tuple[int, ...]
) -> np.ndarray:
    """Return the columns of a projection that each head reads.

    `projected` is a numbered tensor of [batch, length, width], and `operand` is what the layout
    operators make of it. Every token must keep its own row, and give the same columns.
    """
    batch, length, _ = projected.shape
    require(scores_shape[-2:] == (length, length))
    heads = math.prod(scores_shape[:-2]) // batch
    if operand.ndim == 3 and len(scores_shape) == 4:
        # The Attention operator splits the heads itself.
        operand = operand.reshape(batch, length, heads, -1).swapaxes(1, 2)
    require(operand.shape[-2] == length)
    by_token = operand.reshape(batch, heads, length, -1).swapaxes(1, 2)
    columns: np.ndarray = by_token[0, 0].astype(int)
    require(np.array_equal(by_token, projected[:, :, columns]))
    return columns


def _match_projection(
    operand: Value, scores_shape: tuple[int, ...], is_batch_first: bool, is_transposed: bool = False
) -> Projection:
    origin = trace_back(operand, _LAYOUT_OPERATORS)
    product, bias = _separate_bias(origin.value)
    layer_input, weight = inputs_of(product, "MatMul")
    require(len(static_shape(layer_input)) == 3 and layer_input.dtype == "float32")
    require(len(static_shape(weight)) == 2)

    numbered = _numbered_tensor(static_shape(origin.value))
    rearranged = numbered
    for step in origin.steps:
        rearranged = _rearrange(rearranged, step)
    if is_transposed:
        rearranged = rearranged.swapaxes(-1, -2)
    if not is_batch_first:
        numbered = numbered.swapaxes(0, 1)
    columns = _columns_by_head(numbered, rearranged, scores_shape)

    assert product.producer is not None
    return Projection(product.producer, layer_input, compute(weight), bias, columns, origin.scale)


def _has_layout(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether two tensors are equal, allowing for the first two axes to be merged."""
    merged = expected.reshape(-1, expected.shape[-1])
    return np.array_equal(actual, expected) or np.array_equal(actual, merged)


def _find_joined_output(output: Value, batch: int, heads: int, length: int) -> tuple[Value, bool]:
    """Return the first value that has the heads side by side, and whether its batch comes first."""
    numbered = _numbered_tensor(static_shape(output))
    has_split_heads = math.prod(numbered.shape[:-2]) == batch * heads
    if numbered.shape[:2] == (batch, length) and not has_split_heads:
        return output, True

    by_token = numbered.reshape(batch, heads, length, -1).swapaxes(1, 2)
    joined = by_token.reshape(batch, length, -1)
    value = output
    rearranged = numbered
    while True:
        value = only_user(value, ignoring=("Shape",)).outputs[0]
        rearranged = _rearrange(rearranged, value)
        if _has_layout(rearranged, joined):
            return value, True
        if _has_layout(rearranged, joined.swapaxes(0, 1)):
            return value, False


def _match_attention(product: DotProductAttention, is_batch_first: bool, graph: Graph) -> Attention:
    scores_shape = product.scores_shape
    query = _match_projection(product.query, scores_shape, is_batch_first)
    key = _match_projection(product.key, scores_shape, is_batch_first, product.key_is_transposed)
    value = _match_projection(product.value, scores_shape, is_batch_first)
    require(query.input is key.input is value.input)
    require(query.columns.shape == key.columns.shape == value.columns.shape)
    require(value.scale == 1)

    if is_batch_first:
        batch, length, _ = static_shape(query.input)
    else:
        length, batch, _ = static_shape(query.input)
    mask = None
    if product.mask:
        mask = read_mask(product.mask, product.mask_is_inverted, scores_shape, batch, graph.inputs)
    output, output_is_batch_first = _find_joined_output(product.output, batch, query.heads, length)
    return Attention(
        input=query.input,
        input_is_batch_first=is_batch_first,
        query=query,
        key=key,
        value=value,
        scale=product.scale * query.scale * key.scale,
        mask=mask,
        is_causal=product.is_causal,
        output=output,
        output_is_batch_first=output_is_batch_first,
    )


def find_attention(graph: Graph) -> Iterator[Attention]:
    """Yield each self-attention of a graph whose shapes are known.

    Attention with rotary positions, a position bias or a cache is passed over.
    """
    for node in graph.nodes:
        if node.op_type not in DOT_PRODUCT_OPERATORS:
            continue
        for is_batch_first in (True, False):
            with contextlib.suppress(*NOT_COMPUTABLE):
                yield _match_attention(match_dot_product(node), is_batch_first, graph)
                break
