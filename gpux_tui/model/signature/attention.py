"""What a decoder's graph says of its attention: its windows, and its switch of rotary factors."""

from collections.abc import Iterable

from onnx import AttributeProto, NodeProto, TensorProto, numpy_helper

from gpux_tui.model.protos import all_graphs
from gpux_tui.model.reading import Model

_INTEGERS = (TensorProto.INT32, TensorProto.INT64)
_MEASURES = ("Shape", "ReduceMax", "ReduceSum")  # each makes a length of a mask or of positions
_PASSES_ON = ("Add", "Cast", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")
_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_MAKES_MASKS = ("Add", "Sub", "Div", "Mod", "Trilu", *_COMPARISONS)


def _nodes(model: Model) -> list[NodeProto]:
    return [node for graph in all_graphs(model.skeleton.graph) for node in graph.node]


def _attribute(node: NodeProto, name: str) -> int:
    return next((int(each.i) for each in node.attribute if each.name == name), 0)


def _integers(model: Model) -> dict[str, int]:
    """The constants that are one whole number, by name."""
    graphs = all_graphs(model.skeleton.graph)
    tensors = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    found = {}
    for node in _nodes(model):
        if node.op_type == "Constant" and node.attribute and node.output:
            if node.attribute[0].type == AttributeProto.INT:
                found[node.output[0]] = int(node.attribute[0].i)
            else:
                tensors[node.output[0]] = node.attribute[0].t
    for name, tensor in tensors.items():
        is_single = tensor.data_type in _INTEGERS and list(tensor.dims) in ([], [1])
        if is_single and (len(tensor.raw_data) in (4, 8) or tensor.int64_data or tensor.int32_data):
            found[name] = int(numpy_helper.to_array(tensor).item())
    return found


def _lengths(nodes: Iterable[NodeProto]) -> set[str]:
    """The values that hold the length of the whole text."""
    sequences = {"attention_mask", "position_ids"}
    lengths: set[str] = set()
    for node in nodes:
        if node.op_type in _MEASURES and sequences.intersection(node.input):
            lengths.update(node.output)
        elif node.op_type in _PASSES_ON:
            for known in (sequences, lengths):
                if known.intersection(node.input):
                    known.update(node.output)
    return lengths


def rope_switch(model: Model) -> int | None:
    """The length past which the graph takes other rotary factors for the whole text."""
    nodes = _nodes(model)
    lengths = _lengths(nodes)
    conditions = {name for n in nodes if n.op_type in ("If", "Where") for name in n.input[:1]}
    for node in nodes:
        if node.op_type != "Greater" or not conditions.intersection(node.output):
            continue
        if len(node.input) == 2 and node.input[0] in lengths:
            switch = _integers(model).get(node.input[1], 0)
            if switch > 1:  # exporters compare with 1 to tell a prompt from a single token
                return switch
    return None


def has_window(model: Model, size: int, layers: int) -> bool:
    """Whether attention is held to `size` tokens, in at least that many layers if it is fused.

    Attention that is not fused takes a mask, which cannot be made without that number.
    """
    nodes = _nodes(model)
    fused = [node for node in nodes if node.op_type == "GroupQueryAttention"]
    if sum(_attribute(node, "local_window_size") == size for node in fused) >= layers:
        return True
    integers = _integers(model)
    operands = (name for node in nodes if node.op_type in _MAKES_MASKS for name in node.input)
    return any(abs(abs(integers[name]) - size) <= 1 for name in operands if name in integers)


def cache_window(model: Model) -> int:
    """The window of the layers whose cache drops old tokens once it is full, or else 0."""
    dropping = (node for node in _nodes(model) if _attribute(node, "sliding_window_cache"))
    return max((_attribute(node, "local_window_size") for node in dropping), default=0)
