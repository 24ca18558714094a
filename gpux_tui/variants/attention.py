"""Finding self-attention in a graph, however its exporter spelled it.

Exporters split heads with many different reshapes. So these are not matched by pattern: they are
run on a tensor of numbered elements, which shows where each element ends up.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpux_tui.model.graph import Graph, Node, Value
from gpux_tui.variants.computing import NOT_COMPUTABLE, compute
from gpux_tui.variants.masks import HIDDEN, Mask, read_mask

_MOVES = ("Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")


@dataclass(frozen=True)
class Projection:
    layer: Node
    weight: np.ndarray
    bias: np.ndarray
    columns: np.ndarray  # of the weight, for each head and each place in a head


@dataclass(frozen=True)
class Attention:
    source: Value
    is_batch_first: bool
    projections: list[Projection]  # of the query, the key and the value
    scale: float
    mask: Mask | None
    is_causal: bool
    result: Value  # with the heads joined again
    result_is_batch_first: bool


@dataclass
class _Core:
    """Softmax(query × key) × value."""

    operands: list[Value]
    output: Value
    scores: tuple[int, ...]
    key_is_transposed: bool
    scale: float = 1.0
    mask: Value | None = None
    mask_hides: bool = False  # whether true stands for a hidden token
    is_causal: bool = False


def _require(condition: object) -> None:
    if not condition:
        raise LookupError


def _made_by(value: Value, *operators: str) -> list[Value]:
    """The inputs of the node that gives a value, if that is one of these."""
    node = value.producer
    is_wanted = node and not node.domain and node.op_type in operators
    return [each for each in node.inputs if each] if node and is_wanted else []


def _sizes(value: Value) -> tuple[int, ...]:
    _require(value.type.sizes)
    return value.type.sizes or ()


def _scalar(value: Value) -> float | None:
    return float(compute(value).item()) if math.prod(value.type.sizes or ()) == 1 else None


def _unscaled(value: Value) -> tuple[Value, float] | None:
    """What a value is a multiple of."""
    if (given := _made_by(value, "Cast")) and given[0].dtype == value.dtype:
        return given[0], 1.0
    if (given := _made_by(value, "Div")) and (factor := _scalar(given[1])):
        return given[0], 1 / factor
    for data, other in (given, given[::-1]) if (given := _made_by(value, "Mul")) else ():
        if data.type.sizes == value.type.sizes and (factor := _scalar(other)):
            return data, factor
    return None


def _back_to_source(value: Value, through: tuple[str, ...]) -> tuple[Value, float, list[Value]]:
    """Where a value's elements come from, what they were multiplied by, and the moves between."""
    scale, moves = 1.0, list[Value]()
    while True:
        if scaled := _unscaled(value):
            value, scale = scaled[0], scale * scaled[1]
        elif given := _made_by(value, *through):
            moves.insert(0, value)
            value = given[0]
        else:
            return value, scale, moves


def _numbered(shape: tuple[int, ...]) -> np.ndarray:
    _require(math.prod(shape) <= 2**24)  # up to which float32 counts exactly
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


def _move(data: np.ndarray, value: Value) -> np.ndarray:
    return compute(value, {_made_by(value, *_MOVES)[0]: data})


def _linear(value: Value) -> tuple[Value, np.ndarray]:
    """The product that a value is, and the bias that was added to it."""
    for product, bias in (given, given[::-1]) if (given := _made_by(value, "Add")) else ():
        if _made_by(product, "MatMul"):
            return product, compute(bias).reshape(_sizes(value)[-1])
    _require(_made_by(value, "MatMul"))
    return value, np.zeros(_sizes(value)[-1], np.float32)


def _projection(core: _Core, place: int, is_batch_first: bool) -> tuple[Value, Projection, float]:
    projected, scale, moves = _back_to_source(core.operands[place], _MOVES)
    product, bias = _linear(projected)
    source, weight = _made_by(product, "MatMul")
    _require(len(_sizes(source)) == 3 and len(_sizes(weight)) == 2 and source.dtype == "float32")
    found = numbers = _numbered(_sizes(projected))
    for move in moves:
        found = _move(found, move)
    numbers = numbers if is_batch_first else numbers.swapaxes(0, 1)
    batch, length, _ = numbers.shape
    _require(core.scores[-2:] == (length, length))
    if place == 1 and core.key_is_transposed:
        found = found.swapaxes(-1, -2)
    heads = math.prod(core.scores[:-2]) // batch
    if found.ndim == 3 and len(core.scores) == 4:  # the operator splits the heads itself
        found = found.reshape(batch, length, heads, -1).swapaxes(1, 2)
    _require(found.shape[-2] == length)
    found = found.reshape(batch, heads, length, -1).swapaxes(1, 2)
    columns = found[0, 0].astype(int)
    _require(np.array_equal(found, numbers[:, :, columns]))
    assert product.producer is not None
    return source, Projection(product.producer, compute(weight), bias, columns), scale


def _joined(output: Value, batch: int, heads: int, length: int) -> tuple[Value, bool]:
    """The first value after the output that has the heads side by side, and its order of axes."""
    value, found = output, _numbered(_sizes(output))
    if found.shape[:2] == (batch, length) and math.prod(found.shape[:-2]) != batch * heads:
        return output, True
    wanted = found.reshape(batch, heads, length, -1).swapaxes(1, 2).reshape(batch, length, -1)
    while True:
        (user,) = (node for node in value.users if node.op_type != "Shape")
        found = _move(found, value := user.outputs[0])
        for is_batch_first, layout in ((True, wanted), (False, wanted.swapaxes(0, 1))):
            if any(np.array_equal(found, each) for each in (layout, np.vstack(list(layout)))):
                return value, is_batch_first


def _product_with_values(weights: Value) -> Node:
    """Past what changes nothing in inference, and PyTorch's guard for wholly hidden rows."""
    (user,) = (node for node in weights.users if node.op_type not in ("IsNaN", "Shape"))
    if user.op_type == "MatMul" and user.inputs[0] is weights:
        return user
    given = _made_by(result := user.outputs[0], "Where")
    is_guard = given and _made_by(given[0], "IsNaN") == [weights] == given[2:]
    _require(is_guard or _made_by(result, "Cast", "Dropout", "Identity"))
    _require(result.dtype == weights.dtype)
    return _product_with_values(result)


def _spelled_out(softmax: Node) -> _Core:
    scores, mask, hides = softmax.inputs[0], None, False
    assert scores is not None
    shape = _sizes(scores)
    _require(len(shape) in (3, 4) and softmax.attributes.get("axis", -1) in (-1, len(shape) - 1))
    if (given := _made_by(scores, "Where")) and (_scalar(given[1]) or 0) <= HIDDEN:
        mask, scores, hides = given[0], given[2], True
    elif given := _made_by(scores, "Add"):
        is_first = _made_by(_back_to_source(given[0], ())[0], "MatMul")
        scores, mask = given if is_first else given[::-1]
    scores, scale, _ = _back_to_source(scores, ())
    _require(_sizes(scores) == shape)
    query, key = _made_by(scores, "MatMul")
    output = _product_with_values(softmax.outputs[0]).outputs[0]
    value = _made_by(output, "MatMul")[1]
    return _Core([query, key, value], output, shape, True, scale, mask, hides)


def _from_operator(node: Node) -> _Core:
    """ONNX's own Attention, which has no int8 form."""
    given, settings = _made_by(node.outputs[0], "Attention"), node.attributes
    _require(len(node.outputs) == 1 and not any(node.inputs[4:]) and not settings.get("softcap"))
    shape = _sizes(given[0])
    heads = shape[1] if len(shape) == 4 else settings["q_num_heads"]
    size = shape[-1] if len(shape) == 4 else shape[-1] // heads
    core = _Core(given[:3], node.outputs[0], (shape[0], heads, shape[-2], shape[-2]), False)
    core.scale, core.is_causal = settings.get("scale", size**-0.5), bool(settings.get("is_causal"))
    core.mask = given[3] if len(given) > 3 else None
    return core


def _attention(core: _Core, is_batch_first: bool, graph: Graph) -> Attention:
    parts = [_projection(core, place, is_batch_first) for place in range(3)]
    (source,) = {source for source, _, _ in parts}
    ((heads, _),) = {projection.columns.shape for _, projection, _ in parts}
    _require(parts[2][2] == 1)
    batch, length = _sizes(source)[:2] if is_batch_first else _sizes(source)[1::-1]
    mask = core.mask
    return Attention(
        source,
        is_batch_first,
        [projection for _, projection, _ in parts],
        core.scale * parts[0][2] * parts[1][2],
        read_mask(mask, core.mask_hides, core.scores, batch, graph.inputs) if mask else None,
        core.is_causal,
        *_joined(core.output, batch, heads, length),
    )


def find_attention(graph: Graph) -> Iterator[Attention]:
    """In a graph whose shapes are known. Rotary positions, biases and caches are passed over."""
    readers = {"Softmax": _spelled_out, "Attention": _from_operator}
    for node in graph.nodes:
        for is_batch_first in (True, False) if node.op_type in readers else ():
            with contextlib.suppress(*NOT_COMPUTABLE):
                yield _attention(readers[node.op_type](node), is_batch_first, graph)
                break
