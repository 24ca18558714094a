"""What an input is for, judged by the nodes that read it: ids, a length, a mask or a shape."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.model.graph import Node, Value
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import input_shapes
from gpux_tui.model.types import Port

# By operator, the inputs whose values come out again. None stands for all of them.
Passes = Mapping[str, tuple[int, ...] | None]
_MOVES: Passes = dict.fromkeys(
    ("Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze"), (0,)
) | {"Transpose": (0,), "Unsqueeze": (0,)}
_KEEPS_IDS: Passes = {
    **_MOVES,
    **dict.fromkeys(("Abs", "Clip", "Compress", "Gather", "Mod", "Pad", "Split", "Tile"), (0,)),
    **dict.fromkeys(("Concat", "Max", "Min")),
    "Where": (1, 2),
}
_SHAPE_INPUTS = {("Reshape", 1), ("Expand", 1), ("Tile", 1), ("ConstantOfShape", 0), ("Resize", 3)}
# For an operator's index input, the input that holds the table.
_TABLES = {
    ("Gather", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
}
_SEQUENCE = re.compile("seq|time|len|frame|token|sample|^[tls]$", re.IGNORECASE)
LENGTH = re.compile(r"(_?lengths?|(^|_)lens?)$", re.IGNORECASE)
_MOST_CONSTANT_ELEMENTS = 2**18


class Use(NamedTuple):
    node: Node
    position: int


def _passed_on(node: Node, position: int, passes: Passes) -> list[Value]:
    if node.op_type in ("Loop", "Scan") and (node.op_type == "Scan" or position > 1):
        return [v for body in node.bodies.values() for v in body.inputs[position : position + 1]]
    positions = passes.get(node.op_type, ())
    return node.outputs if positions is None or position in positions else []


def _returned(value: Value) -> list[Value]:
    """The output of the If whose branch ends with this value."""
    graph = value.producer.graph if value.producer else None
    if not graph or not graph.parent or graph.parent.op_type != "If":
        return []
    pairs = zip(graph.outputs, graph.parent.outputs, strict=False)
    return [outer for inner, outer in pairs if inner is value]


def uses(value: Value, passes: Passes = _MOVES) -> Iterator[Use]:
    """Every reading of a value, and of what it becomes in the operators that pass it on."""
    pending, seen = [value], set()
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        pending += _returned(value)
        for node in value.users:
            for position in (place for place, each in enumerate(node.inputs) if each is value):
                pending += _passed_on(node, position, passes)
                yield Use(node, position)


def _input(model: Model, port: Port) -> Value:
    return model.inlined.declared_graph.values[port.name]


def _stored(value: Value | None) -> Value | None:
    """The value before any casts."""
    seen = set()
    while value and value.producer and value not in seen:
        seen.add(value)
        node = value.producer
        if node.op_type in ("Cast", "CastLike", "DequantizeLinear", "Identity") and node.inputs:
            value = node.inputs[0]
    return value


def _constant(node: Node, position: int) -> np.ndarray | None:
    """The numbers of a node's input, if they are stored in the model and are not too many."""
    value = _stored(node.inputs[position]) if position < len(node.inputs) else None
    tensor = value.tensor if value else None
    if value and value.producer and value.producer.op_type == "ConstantOfShape":
        tensor = value.producer.attributes.get("value")
    with contextlib.suppress(GpuxError):
        if tensor and 0 < tensor.size <= _MOST_CONSTANT_ELEMENTS and tensor.dtype != "string":
            return tensor.numpy().reshape(-1)
    return None


def is_shape(model: Model, port: Port) -> bool:
    return any((node.op_type, place) in _SHAPE_INPUTS for node, place in uses(_input(model, port)))


def is_read(model: Model, port: Port) -> bool:
    """Whether any node reads the input's values, and not only its shape."""
    return any(node.op_type not in ("Shape", "Size") for node in _input(model, port).users)


def _rows(node: Node, position: int) -> int:
    """How many ids a node takes at this input, or 0 if that is not known."""
    if (node.op_type, position) == ("OneHot", 0):
        depth = _constant(node, 1)
        return 0 if depth is None else int(depth[0])
    if (node.op_type, position) not in _TABLES:
        return 0
    axis = node.attributes.get("axis", node.attributes.get("gather_axis", 0))
    table = _stored(node.inputs[_TABLES[node.op_type, position]])
    shape = (table.shape if table else None) or ()
    rows = shape[axis] if -len(shape) <= axis < len(shape) else None
    return rows if isinstance(rows, int) else 0


def _rows_after_offset(node: Node, position: int) -> int:
    """Columns that share one table are each moved to their own part of it."""
    offsets = _constant(node, 1 - position) if node.op_type == "Add" else None
    if offsets is None or offsets.dtype.kind not in "iu" or offsets.min() < 0:
        return 0
    rows = filter(None, (_rows(*use) for use in uses(node.outputs[0], _KEEPS_IDS)))
    return min(rows, default=0) - int(offsets.max())


def _classes(node: Node, position: int) -> int:
    """JAX and PyTorch write a one-hot encoding as a comparison with 0, 1, 2, …"""
    listed = _constant(node, 1 - position) if node.op_type == "Equal" else None
    is_range = listed is not None and np.array_equal(listed, np.arange(max(listed.size, 2)))
    return len(listed) if listed is not None and is_range else 0


def id_count(model: Model, port: Port) -> int | None:
    """How many different ids the input can take, if it indexes a table."""
    found = list(uses(_input(model, port), _KEEPS_IDS))
    rows = [count for use in found if (count := _rows(*use) or _rows_after_offset(*use)) > 0]
    return min(rows or filter(None, (_classes(*use) for use in found)), default=None)


def sequence_length(model: Model, port: Port, dims: Mapping[str, int]) -> int:
    """The size of the axis whose length this input gives."""
    if any(_takes_lengths(*use) for use in uses(_input(model, port))):
        shaped = Model(model.inlined.skeleton, model.source, dims).graph
        for node, position in uses(shaped.values[port.name]):
            sizes = node.inputs[0].type.sizes if node.inputs[0] else None
            if sizes and _takes_lengths(node, position):
                return sizes[bool(node.attributes.get("layout"))]
    shapes = input_shapes(model.inputs, dims)
    others = [p for p in model.inputs if p is not port and len(p.type.shape or ()) > 1]
    stem = LENGTH.sub("", port.name)
    data = min(others, key=lambda other: not other.name.startswith(stem), default=None)
    if data is None:
        return 1
    axes = list(zip(data.type.shape or (), shapes.get(data.name, ()), strict=False))
    batch = next((axis for axis in axes if axis[1] == (*shapes[port.name], 1)[0]), None)
    if batch:
        axes.remove(batch)
    # Of axes that are equally likely, the shortest gives a length that is valid for each.
    ranked = [(isinstance(a, int), not _SEQUENCE.search(str(a)), n) for a, n in axes if a != 1]
    return min(ranked)[-1] if ranked else 1


def _takes_lengths(node: Node, position: int) -> bool:
    return position == 4 and node.op_type.endswith(("GRU", "LSTM", "RNN"))


def named_as_hiding(port: Port) -> bool:
    """Whether a mask's name and type alone suggest that it is true where a position is left out."""
    name = port.name.lower()
    return "key_padding" in name or (port.type.dtype == "bool" and "pad" in name)


def mask_hides(model: Model, port: Port) -> bool:
    """Whether a mask is true where a position is left out, as PyTorch's padding masks are."""
    name, is_bool = port.name.lower(), port.type.dtype == "bool"
    for node, position in uses(_input(model, port)) if is_bool or "pad" in name else ():
        if (node.op_type, position) == ("Where", 0):  # what is left out gets 0 or -inf
            fills = (_constant(node, branch) for branch in (1, 2))
            if_true, if_false = (1.0 if fill is None else float(fill.max()) for fill in fills)
            if if_true != if_false:
                return if_true < if_false
    return named_as_hiding(port)


def marks_region(model: Model, port: Port, dims: Mapping[str, int]) -> bool:
    """Whether a mask lies over an image input, as one for inpainting does."""
    shapes = input_shapes(model.inputs, dims)
    own = shapes[port.name]
    if len(own) != 4 or re.search("att|causal|pad|pixel|valid", port.name.lower()):
        return False
    images = [each for name, each in shapes.items() if len(each) == 4 and name != port.name]
    return any(own[2:] == each[2:] or own[1:3] == each[1:3] for each in images)
