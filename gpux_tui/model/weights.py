"""Which of a model's stored numbers are weights, and how many each tensor holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpux_tui.model.graph import Graph, Node, Value
from gpux_tui.model.shapes import folding
from gpux_tui.model.tensors import Tensor

# A longer tensor is a table, such as position ids, wherever it is used.
MAX_SHAPE_ELEMENTS = 64
_FLOAT_BYTES = 4
_DEFAULT_PACKED_BITS = 4
# Each group of operators has the positions of its inputs that hold a shape, axes, indices, a count
# or a condition.
_SHAPE_INPUTS_BY_GROUP = {
    "ConstantOfShape If Shape Size BlackmanWindow HammingWindow HannWindow": (0,),
    "Reshape Expand Squeeze Unsqueeze Tile Split SplitToSequence Upsample TopK Trilu OneHot "
    "CumSum CumProd CenterCropPad AffineGrid SequenceAt SequenceErase CastLike "
    "Gather GatherElements GatherND Scatter ScatterElements ScatterND": (1,),
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare": (1,),
    "Loop": (0, 1),
    "Range": (0, 1, 2),
    "Col2Im DFT": (1, 2),
    "Pad STFT": (1, 3),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "MaxUnpool SequenceInsert NonMaxSuppression": (2,),
}
_SHAPE_INPUTS = {
    op_type: positions
    for group, positions in _SHAPE_INPUTS_BY_GROUP.items()
    for op_type in group.split()
}
# What the operators of classical machine learning have learnt is in these attributes.
_LEARNT_ATTRIBUTES = {
    "coefficients",
    "intercepts",
    "support_vectors",
    "rho",
    "prob_a",
    "prob_b",
    "nodes_values",
    "nodes_splits",
    "class_weights",
    "target_weights",
    "leaf_weights",
    "base_values",
    "offset",
    "scale",
    "imputed_value_floats",
}
# These are QMoE's inputs of packed weights, with the attribute that gives the bits of each.
_EXPERT_BITS_ATTRIBUTES = {
    2: "fc1_expert_weight_bits",
    5: "fc2_expert_weight_bits",
    8: "fc3_expert_weight_bits",
}


@dataclass(frozen=True, slots=True)
class Weight:
    elements: int
    size_bytes: int
    node: Node | None  # This is the first node that uses it.


def find_weights(main: Graph, functions: Iterable[Graph]) -> Iterator[Weight]:
    """Yield each weight once, from the initializers, Constant nodes and attributes of any graph."""
    roots = [main, *functions]
    nodes = [node for graph in roots for node in graph.walk()]
    bodies = [body for node in nodes for body in node.bodies.values()]
    data_values = _data_values(roots, nodes)
    for graph in roots + bodies:
        for value in graph.values.values():
            tensor = value.tensor
            if tensor and _is_weight(value, tensor, data_values):
                user = value.users[0] if value.users else value.producer
                yield Weight(_count_elements(value, tensor), tensor.size_bytes, user)
    for node in nodes:
        if node.function or node.domain == "ai.onnx.ml":
            yield from _weights_in_attributes(node)


def _is_weight(value: Value, tensor: Tensor, data_values: set[Value]) -> bool:
    if value.producer and not tensor.shape:
        return False  # A scalar Constant is a literal in a formula, such as an epsilon.
    if tensor.dtype == "bool":
        return False  # It is a mask, which nothing has learnt.
    is_unused_float = not value.users and "float" in tensor.dtype
    return value in data_values or is_unused_float or tensor.size > MAX_SHAPE_ELEMENTS


def _weights_in_attributes(node: Node) -> Iterator[Weight]:
    for name, content in node.attributes.items():
        if not node.function and name.removesuffix("_as_tensor") not in _LEARNT_ATTRIBUTES:
            continue
        if isinstance(content, Tensor):
            yield Weight(content.size, content.size_bytes, node)
        elif isinstance(content, list) and content and isinstance(content[0], float):
            yield Weight(len(content), _FLOAT_BYTES * len(content), node)


def _data_values(graphs: Sequence[Graph], nodes: Sequence[Node]) -> set[Value]:
    """Return the values whose numbers reach a result, rather than only a shape or an index."""
    pending = [value for graph in graphs for value in graph.outputs]
    arguments_by_parameter: dict[Value, list[Value]] = defaultdict(list)
    for node in nodes:
        if node.function:
            for parameter, argument in zip(node.function.inputs, node.inputs, strict=False):
                if argument:
                    arguments_by_parameter[parameter].append(argument)
        elif node.op_type not in folding.OPERATORS and node.op_type != "If":
            pending += _data_inputs(node)
            for body in node.bodies.values():
                pending += body.outputs

    reached: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in reached:
            reached.add(value)
            pending += _sources(value, arguments_by_parameter)
    return reached


def _sources(value: Value, arguments_by_parameter: dict[Value, list[Value]]) -> Iterable[Value]:
    """Return the values that become this one through a call, a branch or shape arithmetic."""
    node = value.producer
    if node is None:
        return arguments_by_parameter.get(value, ())
    if node.op_type == "If":
        index = node.outputs.index(value)
        return [body.outputs[index] for body in node.bodies.values() if index < len(body.outputs)]
    return _data_inputs(node) if node.op_type in folding.OPERATORS else ()


def _data_inputs(node: Node) -> list[Value]:
    skipped = _SHAPE_INPUTS.get(node.op_type, ())
    return [value for index, value in enumerate(node.inputs) if value and index not in skipped]


def _count_elements(value: Value, tensor: Tensor) -> int:
    """Count the learnt numbers in a tensor, which may pack several into each byte."""
    if value.users and all(_is_rotary_table(value, node) for node in value.users):
        return 0
    if tensor.dtype != "uint8":
        return tensor.size
    aliases = [value]
    for alias in aliases:  # The list grows as the bytes are passed on.
        for node in alias.users:
            position = node.inputs.index(alias)
            if count := _count_packed(tensor, node, position):
                return count
            aliases += [other for other in _passed_on(node, position) if other not in aliases]
    return tensor.size


def _passed_on(node: Node, position: int) -> list[Value]:
    """Return the values that hold the same bytes as this input of the node."""
    if node.function:
        return node.function.inputs[position : position + 1]
    return node.outputs if node.op_type in ("Identity", "Reshape") else []


def _is_rotary_table(value: Value, node: Node) -> bool:
    """Tell whether the node reads it as the cosines or sines of positions, which are not learnt."""
    if node.op_type == "GroupQueryAttention":
        cosines = 7
    elif node.op_type == "RotaryEmbedding":
        cosines = 2 if node.domain else 1
    else:
        return False
    return value in node.inputs[cosines : cosines + 2]


def _count_packed(tensor: Tensor, node: Node, position: int) -> int:
    """Count the weights that a node reads from a tensor of bytes. Return 0 if it packs none."""
    match node.op_type, position:
        case "MatMulNBits" | "MatMulBnb4", 1:  # The last block may be padded.
            return _positive_attribute(node, "K") * _positive_attribute(node, "N")
        case "MatMulNBits" | "GatherBlockQuantized", 3:  # There is a zero point for each scale.
            scales = node.inputs[2]
            return scales.tensor.size if scales and scales.tensor else 0
        case "GatherBlockQuantized", 0:
            return tensor.size * 8 // _positive_attribute(node, "bits", _DEFAULT_PACKED_BITS)
        case "QMoE", _ if position in _EXPERT_BITS_ATTRIBUTES:
            shared_bits = _positive_attribute(node, "expert_weight_bits", _DEFAULT_PACKED_BITS)
            bits = _positive_attribute(node, _EXPERT_BITS_ATTRIBUTES[position], shared_bits)
            return tensor.size * 8 // bits
    return 0


def _positive_attribute(node: Node, name: str, default: int = 0) -> int:
    number = node.attributes.get(name)
    return number if isinstance(number, int) and number > 0 else default
