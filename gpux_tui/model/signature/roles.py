"""What an input is for, judged by the nodes that read it: ids, a length, a mask or a shape."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.model.graph import Node, Value, input_at
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import input_shapes
from gpux_tui.model.types import Port

# For each operator, this gives the inputs whose values come out again. None stands for all.
PassThrough = Mapping[str, tuple[int, ...] | None]
_RESHAPING = (
    "Cast",
    "CastLike",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)
_KEEPS_VALUES: PassThrough = dict.fromkeys(_RESHAPING, (0,))
_KEEPS_IDS: PassThrough = {
    **_KEEPS_VALUES,
    **dict.fromkeys(("Abs", "Clip", "Compress", "Gather", "Mod", "Pad", "Split", "Tile"), (0,)),
    **dict.fromkeys(("Concat", "Max", "Min"), None),
    "Where": (1, 2),
}
_CASTS = ("Cast", "CastLike", "DequantizeLinear", "Identity")
_SHAPE_INPUTS = {("Reshape", 1), ("Expand", 1), ("Tile", 1), ("ConstantOfShape", 0), ("Resize", 3)}
# For an operator's input of indices, this gives the input that holds the table.
_TABLE_INPUTS = {
    ("Gather", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
}
_RECURRENT_LENGTHS_INPUT = 4
_FIRST_CARRIED_LOOP_INPUT = 2
_MAX_CONSTANT_ELEMENTS = 2**18
_SEQUENCE_AXIS_NAME = re.compile("seq|time|len|frame|token|sample|^[tls]$", re.IGNORECASE)
_NOT_A_REGION = re.compile("att|causal|pad|pixel|valid")
LENGTH_NAME = re.compile(r"(_?lengths?|(^|_)lens?)$", re.IGNORECASE)


class Use(NamedTuple):
    """A use is a node that reads a value, with the position of the input at which it does."""

    node: Node
    position: int

    @property
    def role(self) -> tuple[str, int]:
        return self.node.op_type, self.position


class _Axis(NamedTuple):
    declared: int | str | None
    size: int


def uses(value: Value, pass_through: PassThrough = _KEEPS_VALUES) -> Iterator[Use]:
    """Yield every use of a value, and of what it becomes in the operators that pass it on."""
    pending = [value]
    seen = set()
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        pending += _if_outputs(value)
        for node in value.users:
            for position, operand in enumerate(node.inputs):
                if operand is value:
                    pending += _passed_on(node, position, pass_through)
                    yield Use(node, position)


def _passed_on(node: Node, position: int, pass_through: PassThrough) -> list[Value]:
    """Return the values that this input of a node becomes."""
    is_carried = node.op_type == "Loop" and position >= _FIRST_CARRIED_LOOP_INPUT
    if is_carried or node.op_type == "Scan":
        bodies = node.bodies.values()
        return [body.inputs[position] for body in bodies if position < len(body.inputs)]
    positions = pass_through.get(node.op_type, ())
    return node.outputs if positions is None or position in positions else []


def _if_outputs(value: Value) -> list[Value]:
    """Return the outputs of an If that this value becomes, if it ends one of its branches."""
    if value.producer is None:
        return []
    branch = value.producer.graph
    if branch.parent is None or branch.parent.op_type != "If":
        return []
    pairs = zip(branch.outputs, branch.parent.outputs, strict=False)
    return [outer for inner, outer in pairs if inner is value]


def _input_value(model: Model, port: Port) -> Value:
    return model.inlined.declared_graph.values[port.name]


def before_casts(value: Value | None) -> Value | None:
    seen = set()  # A damaged graph may have a cycle.
    while value and value.producer and value not in seen:
        seen.add(value)
        node = value.producer
        if node.op_type not in _CASTS or not node.inputs:
            break
        value = node.inputs[0]
    return value


def constant_input(node: Node, position: int) -> np.ndarray | None:
    """Return the numbers of a node's input, if the model stores them and they are not too many."""
    value = before_casts(input_at(node, position))
    if value is None:
        return None
    tensor = value.tensor
    if value.producer and value.producer.op_type == "ConstantOfShape":
        tensor = value.producer.attributes.get("value")
    with contextlib.suppress(GpuxError):
        if tensor and 0 < tensor.size <= _MAX_CONSTANT_ELEMENTS and tensor.dtype != "string":
            return tensor.numpy().reshape(-1)
    return None


def _other_operand(use: Use) -> np.ndarray | None:
    """Return the numbers of a binary operator's other input, if they are constant."""
    return constant_input(use.node, 1 - use.position)


def is_shape(model: Model, port: Port) -> bool:
    return any(use.role in _SHAPE_INPUTS for use in uses(_input_value(model, port)))


def is_read(model: Model, port: Port) -> bool:
    """Tell whether any node reads the input's values, and not only its shape."""
    return any(node.op_type not in ("Shape", "Size") for node in _input_value(model, port).users)


def id_count(model: Model, port: Port) -> int | None:
    """Count the different ids that the input can take, or return None if it indexes no table."""
    id_uses = list(uses(_input_value(model, port), _KEEPS_IDS))
    table_sizes = [_table_rows(use) or _table_rows_after_offset(use) for use in id_uses]
    return _smallest_positive(table_sizes) or _smallest_positive(map(_one_hot_classes, id_uses))


def _smallest_positive(counts: Iterable[int]) -> int | None:
    return min((count for count in counts if count > 0), default=None)


def _table_rows(use: Use) -> int:
    """Count the ids that a node takes at this input, or return 0 if that is not known."""
    node = use.node
    if use.role == ("OneHot", 0):
        depth = constant_input(node, 1)
        return 0 if depth is None else int(depth[0])
    if use.role not in _TABLE_INPUTS:
        return 0
    table = before_casts(node.inputs[_TABLE_INPUTS[use.role]])
    if table is None or table.shape is None:
        return 0
    rank = len(table.shape)
    axis = node.attributes.get("axis", node.attributes.get("gather_axis", 0))
    rows = table.shape[axis] if -rank <= axis < rank else None
    return rows if isinstance(rows, int) else 0


def _table_rows_after_offset(use: Use) -> int:
    """Count the ids that still fit in a table once an Add has shifted them.

    Columns that share one table are each shifted to their own part of it.
    """
    if use.node.op_type != "Add":
        return 0
    offsets = _other_operand(use)
    if offsets is None or offsets.dtype.kind not in "iu" or offsets.min() < 0:
        return 0
    shifted_uses = uses(use.node.outputs[0], _KEEPS_IDS)
    rows = _smallest_positive(map(_table_rows, shifted_uses))
    return rows - int(offsets.max()) if rows else 0


def _one_hot_classes(use: Use) -> int:
    """Count the classes of a comparison with 0, 1, 2, …, which is one-hot in JAX and PyTorch."""
    if use.node.op_type != "Equal":
        return 0
    classes = _other_operand(use)
    if classes is None or classes.size < 2:
        return 0
    return classes.size if np.array_equal(classes, np.arange(classes.size)) else 0


def sequence_length(model: Model, port: Port, dims: Mapping[str, int]) -> int:
    """Return the size of the axis whose length this input gives."""
    length = _recurrent_sequence_length(model, port, dims)
    if length is None:
        return _guess_sequence_length(model, port, dims)
    return length


def _is_recurrent_lengths(use: Use) -> bool:
    is_recurrent = use.node.op_type.endswith(("GRU", "LSTM", "RNN"))
    return is_recurrent and use.position == _RECURRENT_LENGTHS_INPUT


def _recurrent_sequence_length(model: Model, port: Port, dims: Mapping[str, int]) -> int | None:
    """Return the sequence length of a recurrent layer that takes this input as its lengths."""
    # This check comes first, since working out the shapes is slow.
    if not any(_is_recurrent_lengths(use) for use in uses(_input_value(model, port))):
        return None
    shaped = Model(model.inlined.skeleton, model.source, dims).graph
    for use in uses(shaped.values[port.name]):
        data = use.node.inputs[0]
        sizes = data.type.sizes if data else None
        if sizes and _is_recurrent_lengths(use):
            is_batch_first = use.node.attributes.get("layout")
            return sizes[1] if is_batch_first else sizes[0]
    return None


def _guess_sequence_length(model: Model, port: Port, dims: Mapping[str, int]) -> int:
    """Return the size of the likeliest sequence axis of the input that these lengths describe."""
    data = _described_input(model, port)
    if data is None:
        return 1
    shapes = input_shapes(model.inputs, dims)
    sized_axes = zip(data.type.shape or (), shapes.get(data.name, ()), strict=False)
    axes = [_Axis(declared, size) for declared, size in sized_axes]

    lengths_shape = shapes[port.name]
    batch_size = lengths_shape[0] if lengths_shape else 1
    batch_axis = next((axis for axis in axes if axis.size == batch_size), None)
    if batch_axis:
        axes.remove(batch_axis)
    candidates = [axis for axis in axes if axis.declared != 1]
    return min(candidates, key=_sequence_axis_rank).size if candidates else 1


def _described_input(model: Model, lengths: Port) -> Port | None:
    """Return the input that these lengths belong to, such as `audio` for `audio_lengths`."""
    others = [
        port for port in model.inputs if port is not lengths and len(port.type.shape or ()) > 1
    ]
    stem = LENGTH_NAME.sub("", lengths.name)
    for port in others:
        if port.name.startswith(stem):
            return port
    return others[0] if others else None


def _sequence_axis_rank(axis: _Axis) -> tuple[bool, bool, int]:
    """Return a key that is smallest for the axis that most likely holds the sequence."""
    is_fixed = isinstance(axis.declared, int)
    has_sequence_name = _SEQUENCE_AXIS_NAME.search(str(axis.declared))
    # Of axes that are equally likely, the shortest gives a length that is valid for each.
    return is_fixed, not has_sequence_name, axis.size


def named_as_hiding(port: Port) -> bool:
    """Tell whether a mask's name and type suggest that it is true where a position is left out."""
    name = port.name.lower()
    return "key_padding" in name or (port.type.dtype == "bool" and "pad" in name)


def mask_hides(model: Model, port: Port) -> bool:
    """Tell whether a mask is true where a position is left out, as PyTorch's padding masks are."""
    if port.type.dtype == "bool" or "pad" in port.name.lower():
        for use in uses(_input_value(model, port)):
            if use.role != ("Where", 0):
                continue
            # What is left out gets the lower value, which is 0 or -inf.
            if_true = _fill_value(use.node, 1)
            if_false = _fill_value(use.node, 2)
            if if_true != if_false:
                return if_true < if_false
    return named_as_hiding(port)


def _fill_value(node: Node, position: int) -> float:
    """Return the largest number in a constant input. A computed input counts as 1."""
    numbers = constant_input(node, position)
    return 1.0 if numbers is None else float(numbers.max())


def marks_region(model: Model, port: Port, dims: Mapping[str, int]) -> bool:
    """Tell whether a mask lies over an image input, as one for inpainting does."""
    shapes = input_shapes(model.inputs, dims)
    mask = shapes.pop(port.name)
    if len(mask) != 4 or _NOT_A_REGION.search(port.name.lower()):
        return False
    images = [shape for shape in shapes.values() if len(shape) == 4]
    # The height and width come after the channels, or before them.
    return any(mask[2:] == image[2:] or mask[1:3] == image[1:3] for image in images)
