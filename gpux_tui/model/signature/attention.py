"""What a decoder's graph says of its attention: its windows, and its switch of rotary factors."""

from collections.abc import Iterable

from onnx import AttributeProto, NodeProto, TensorProto, numpy_helper

from gpux_tui.model.protos import all_graphs, integer_attribute
from gpux_tui.model.reading import Model

_INTEGER_TYPES = (TensorProto.INT32, TensorProto.INT64)
_INTEGER_BYTES = (4, 8)
# Each of these operators gives a length when it reads a mask or positions.
_MEASURES = ("Shape", "ReduceMax", "ReduceSum")
_PASSES_ON = ("Add", "Cast", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")
_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_MAKES_MASKS = ("Add", "Sub", "Div", "Mod", "Trilu", *_COMPARISONS)


def _nodes(model: Model) -> list[NodeProto]:
    return [node for graph in all_graphs(model.skeleton.graph) for node in graph.node]


def _holds_one_integer(tensor: TensorProto) -> bool:
    if tensor.data_type not in _INTEGER_TYPES or list(tensor.dims) not in ([], [1]):
        return False
    return len(tensor.raw_data) in _INTEGER_BYTES or bool(tensor.int64_data or tensor.int32_data)


def _integer_constants(model: Model) -> dict[str, int]:
    """Return the constants that are one whole number, by name."""
    graphs = all_graphs(model.skeleton.graph)
    tensors = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    integers = {}
    for node in _nodes(model):
        if node.op_type == "Constant" and node.attribute and node.output:
            content = node.attribute[0]
            if content.type == AttributeProto.INT:
                integers[node.output[0]] = int(content.i)
            else:
                tensors[node.output[0]] = content.t
    for name, tensor in tensors.items():
        if _holds_one_integer(tensor):
            integers[name] = int(numpy_helper.to_array(tensor).item())
    return integers


def _length_values(nodes: Iterable[NodeProto]) -> set[str]:
    """Return the names of the values that hold the length of the whole text."""
    sequences = {"attention_mask", "position_ids"}
    lengths: set[str] = set()
    for node in nodes:
        if node.op_type in _MEASURES and sequences.intersection(node.input):
            lengths.update(node.output)
        elif node.op_type in _PASSES_ON:
            if sequences.intersection(node.input):
                sequences.update(node.output)
            if lengths.intersection(node.input):
                lengths.update(node.output)
    return lengths


def rope_switch(model: Model) -> int | None:
    """Return the length past which the graph takes other rotary factors for the whole text."""
    nodes = _nodes(model)
    lengths = _length_values(nodes)
    conditions = {node.input[0] for node in nodes if node.op_type in ("If", "Where") and node.input}
    for node in nodes:
        if node.op_type != "Greater" or not conditions.intersection(node.output):
            continue
        if len(node.input) == 2 and node.input[0] in lengths:
            threshold = _integer_constants(model).get(node.input[1], 0)
            if threshold > 1:  # Exporters compare with 1 to tell a prompt from a single token.
                return threshold
    return None


def has_window(model: Model, size: int, layers: int) -> bool:
    """Tell whether attention is limited to `size` tokens.

    Fused attention must be so in at least `layers` layers. Attention that is not fused takes a
    mask, which cannot be made without that number or one next to it.
    """
    nodes = _nodes(model)
    fused = [node for node in nodes if node.op_type == "GroupQueryAttention"]
    window_sizes = [integer_attribute(node, "local_window_size") for node in fused]
    if window_sizes.count(size) >= layers:
        return True
    integers = _integer_constants(model)
    operands = [name for node in nodes if node.op_type in _MAKES_MASKS for name in node.input]
    magnitudes = {abs(integers[name]) for name in operands if name in integers}
    return not magnitudes.isdisjoint((size - 1, size, size + 1))


def cache_window(model: Model) -> int:
    """Return the window of the layers whose cache drops old tokens once it is full, or else 0."""
    sliding = (node for node in _nodes(model) if integer_attribute(node, "sliding_window_cache"))
    return max((integer_attribute(node, "local_window_size") for node in sliding), default=0)
