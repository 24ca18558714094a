"""Which of a model's stored numbers are weights, and how many each tensor holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpux_tui.model.graph import Graph, Node, Value
from gpux_tui.model.shapes import folding
from gpux_tui.model.tensors import Tensor

_MOST_SHAPE_ELEMENTS = 64  # a longer tensor is a table, such as position ids, wherever it is used
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
# The inputs that hold a shape, axes, positions, a count or a condition.
_SHAPE_INPUTS = {
    op: positions
    for ops, positions in {
        "ConstantOfShape If Shape Size BlackmanWindow HammingWindow HannWindow": (0,),
        "Reshape Expand Squeeze Unsqueeze Tile Split SplitToSequence Upsample TopK Trilu OneHot "
        "CumSum CumProd CenterCropPad AffineGrid SequenceAt SequenceErase CastLike "
        "Gather GatherElements GatherND Scatter ScatterElements ScatterND": (1,),
        " ".join(f"Reduce{kind}" for kind in _REDUCTIONS.split()): (1,),
        "Loop": (0, 1),
        "Range": (0, 1, 2),
        "Col2Im DFT": (1, 2),
        "Pad STFT": (1, 3),
        "Resize": (1, 2, 3),
        "Slice": (1, 2, 3, 4),
        "MaxUnpool SequenceInsert NonMaxSuppression": (2,),
    }.items()
    for op in ops.split()
}
# What the operators of classical machine learning have learnt is in these attributes.
_LEARNT = {
    *("coefficients", "intercepts", "support_vectors", "rho", "prob_a", "prob_b"),
    *("nodes_values", "nodes_splits", "class_weights", "target_weights", "leaf_weights"),
    *("base_values", "offset", "scale", "imputed_value_floats"),
}


@dataclass(frozen=True, slots=True)
class Weight:
    elements: int
    size_bytes: int
    node: Node | None  # its first user


def _sources(value: Value, arguments: dict[Value, list[Value]]) -> Iterable[Value]:
    """The values that are passed on, or worked on as shapes are, to give this one."""
    node = value.producer
    if node is None:
        return arguments.get(value, ())
    if node.op_type == "If":
        index = node.outputs.index(value)
        return [each for body in node.bodies.values() for each in body.outputs[index : index + 1]]
    return _operands(node) if node.op_type in folding.OPERATORS else ()


def _operands(node: Node) -> list[Value]:
    skipped = _SHAPE_INPUTS.get(node.op_type, ())
    return [value for index, value in enumerate(node.inputs) if value and index not in skipped]


def _data_values(graphs: Sequence[Graph], nodes: Sequence[Node]) -> set[Value]:
    """The values whose numbers reach a result, rather than only a shape or an index."""
    pending = [value for graph in graphs for value in graph.outputs]
    arguments: dict[Value, list[Value]] = defaultdict(list)
    for node in nodes:
        if node.function:
            for parameter, argument in zip(node.function.inputs, node.inputs, strict=False):
                arguments[parameter] += [argument] if argument else []
        elif node.op_type not in folding.OPERATORS and node.op_type != "If":
            pending += _operands(node)
            pending += [value for body in node.bodies.values() for value in body.outputs]
    reached: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            pending += _sources(value, arguments)
    return reached


def _number(node: Node, name: str, default: int = 0) -> int:
    found = node.attributes.get(name)
    return found if isinstance(found, int) and found > 0 else default


def _unpacked(tensor: Tensor, node: Node, position: int) -> int:
    """How many weights an operator reads from a tensor of bytes, or 0 if it packs none."""
    match node.op_type, position:
        case "MatMulNBits" | "MatMulBnb4", 1:  # the last block may be padded
            return _number(node, "K") * _number(node, "N")
        case "MatMulNBits" | "GatherBlockQuantized", 3:  # a zero point for each scale
            return scales.tensor.size if (scales := node.inputs[2]) and scales.tensor else 0
        case "GatherBlockQuantized", 0:
            return tensor.size * 8 // _number(node, "bits", 4)
        case "QMoE", 2 | 5 | 8:
            own = f"fc{position // 3 + 1}_expert_weight_bits"
            return tensor.size * 8 // _number(node, own, _number(node, "expert_weight_bits", 4))
    return 0


def _is_rotary_table(value: Value, node: Node) -> bool:
    """Sines and cosines of the positions, which nothing has learnt."""
    first = {"GroupQueryAttention": 7, "RotaryEmbedding": 2 if node.domain else 1}.get(node.op_type)
    return first is not None and value in node.inputs[first : first + 2]


def _elements(value: Value, tensor: Tensor) -> int:
    if value.users and all(_is_rotary_table(value, node) for node in value.users):
        return 0
    aliases = [value] if tensor.dtype == "uint8" else []
    for alias in aliases:  # grows as the bytes are passed on
        for node in alias.users:
            position = node.inputs.index(alias)
            if count := _unpacked(tensor, node, position):
                return count
            passed = node.outputs if node.op_type in ("Identity", "Reshape") else []
            if node.function:
                passed = node.function.inputs[position : position + 1]
            aliases += [each for each in passed if each not in aliases]
    return tensor.size


def _in_attributes(node: Node) -> Iterator[Weight]:
    for name, held in node.attributes.items():
        if node.function or name.removesuffix("_as_tensor") in _LEARNT:
            if isinstance(held, Tensor):
                yield Weight(held.size, held.size_bytes, node)
            elif isinstance(held, list) and held and isinstance(held[0], float):
                yield Weight(len(held), 4 * len(held), node)


def find_weights(main: Graph, functions: Iterable[Graph]) -> Iterator[Weight]:
    """Each weight once: initializers, Constant nodes and attributes, in every graph."""
    roots = [main, *functions]
    nodes = [node for graph in roots for node in graph.walk()]
    data = _data_values(roots, nodes)
    for graph in (*roots, *(body for node in nodes for body in node.bodies.values())):
        for value in graph.values.values():
            tensor = value.tensor
            if tensor is None or (value.producer and not tensor.shape):
                continue  # a scalar Constant is a literal in a formula, such as an epsilon
            if tensor.dtype == "bool":  # a mask, which nothing has learnt
                continue
            is_spare = not value.users and "float" in tensor.dtype
            if value in data or is_spare or tensor.size > _MOST_SHAPE_ELEMENTS:
                user = value.users[0] if value.users else value.producer
                yield Weight(_elements(value, tensor), tensor.size_bytes, user)
    for node in nodes:
        if node.function or node.domain == "ai.onnx.ml":
            yield from _in_attributes(node)
