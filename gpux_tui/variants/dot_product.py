"""Matching the heart of attention, which is softmax(scale × query × key + mask) × value."""

from dataclasses import dataclass

from gpux_tui.model.graph import Node, Value
from gpux_tui.variants.masks import HIDDEN_SCORE
from gpux_tui.variants.matching import (
    as_scalar,
    inputs_of,
    only_user,
    require,
    static_shape,
    trace_back,
)

DOT_PRODUCT_OPERATORS = ("Attention", "Softmax")  # A match starts at one of these.


@dataclass(frozen=True)
class DotProductAttention:
    query: Value
    key: Value
    value: Value
    output: Value
    scores_shape: tuple[int, ...]
    key_is_transposed: bool
    scale: float
    mask: Value | None
    mask_is_inverted: bool = False  # If this is set, true stands for a hidden token.
    is_causal: bool = False


def _is_nan_guard(result: Value, probabilities: Value) -> bool:
    """Tell whether this is Where(IsNaN(p), 0, p), which PyTorch adds for wholly hidden rows."""
    operands = inputs_of(result, "Where")
    if len(operands) != 3:
        return False
    condition, _, otherwise = operands
    return inputs_of(condition, "IsNaN") == [probabilities] and otherwise is probabilities


def _product_with_values(probabilities: Value) -> Node:
    """Find the MatMul that reads the softmax, past any nodes that change nothing in inference."""
    user = only_user(probabilities, ignoring=("IsNaN", "Shape"))
    require(probabilities not in user.graph.outputs)  # The fused operator does not give them.
    if user.op_type == "MatMul" and user.inputs[0] is probabilities:
        return user
    result = user.outputs[0]
    is_copy = bool(inputs_of(result, "Cast", "Dropout", "Identity", "Reshape"))
    require(is_copy or _is_nan_guard(result, probabilities))
    require(result.dtype == probabilities.dtype)
    return _product_with_values(result)


def _separate_mask(masked_scores: Value) -> tuple[Value, Value | None, bool]:
    """Return the scores before masking, the mask if there is one, and whether it is inverted."""
    if operands := inputs_of(masked_scores, "Where"):
        mask, fill, scores = operands
        fill_value = as_scalar(fill)
        if fill_value is not None and fill_value <= HIDDEN_SCORE:
            return scores, mask, True
    if operands := inputs_of(masked_scores, "Add"):
        left, right = operands
        if inputs_of(trace_back(left).value, "MatMul"):
            return left, right, False
        return right, left, False
    return masked_scores, None, False


def _match_around_softmax(softmax: Node) -> DotProductAttention:
    """Match attention that is spelled out as separate nodes."""
    masked_scores = softmax.inputs[0]
    assert masked_scores is not None
    shape = static_shape(masked_scores)
    require(len(shape) in (3, 4))
    require(softmax.attributes.get("axis", -1) in (-1, len(shape) - 1))

    scores, mask, mask_is_inverted = _separate_mask(masked_scores)
    unscaled = trace_back(scores)
    require(static_shape(unscaled.value) == shape)
    query, key = inputs_of(unscaled.value, "MatMul")
    product = _product_with_values(softmax.outputs[0])
    output = product.outputs[0]
    # Reshapes change nothing only if they end at the shape with which they began.
    require(static_shape(inputs_of(output, "MatMul")[0]) == shape)
    return DotProductAttention(
        query=query,
        key=key,
        value=inputs_of(output, "MatMul")[1],
        output=output,
        scores_shape=shape,
        key_is_transposed=True,
        scale=unscaled.scale,
        mask=mask,
        mask_is_inverted=mask_is_inverted,
    )


def _match_standard_operator(node: Node) -> DotProductAttention:
    """Match ONNX's own Attention operator, which is worth replacing as it has no int8 form."""
    attributes = node.attributes
    has_cache = len(node.outputs) != 1 or any(node.inputs[4:])
    require(not has_cache and not attributes.get("softcap"))

    operands = inputs_of(node.outputs[0], "Attention")
    query, key, value = operands[:3]
    shape = static_shape(query)
    if len(shape) == 4:
        batch, heads, length, head_size = shape
    else:
        batch, length, width = shape
        heads = attributes["q_num_heads"]
        head_size = width // heads
    return DotProductAttention(
        query=query,
        key=key,
        value=value,
        output=node.outputs[0],
        scores_shape=(batch, heads, length, length),
        key_is_transposed=False,
        scale=attributes.get("scale", head_size**-0.5),
        mask=operands[3] if len(operands) > 3 else None,
        is_causal=bool(attributes.get("is_causal")),
    )


def match_dot_product(node: Node) -> DotProductAttention:
    """Match at a Softmax or an Attention node, or raise one of `NOT_COMPUTABLE`."""
    if node.op_type == "Softmax":
        return _match_around_softmax(node)
    return _match_standard_operator(node)
