"""The operators and types that a model needs, for a reduced build of ONNX Runtime."""

from collections import defaultdict
from collections.abc import Iterator

from gpux_tui.base.records import to_json
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model
from gpux_tui.model.types import UNKNOWN_TYPE

_C_TYPES = {
    "float32": "float",
    "float64": "double",
    "float16": "MLFloat16",
    "bfloat16": "BFloat16",
    "bool": "bool",
    "string": "std::string",
    **{f"{kind}{bits}": f"{kind}{bits}_t" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
_RANDOM = ("Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
# ONNX Runtime's reduced builds take an operator's types from input 0, or else from these ports.
_TYPED_PORTS: dict[str, dict[str, tuple[int, ...]]] = {
    "Cast": {"inputs": (0,), "outputs": (0,)},
    "Gather": {"inputs": (0, 1)},
    "GatherElements": {"inputs": (0, 1)},
    "GatherPacked": {"inputs": (0, 1), "outputs": (0,)},
    "Pow": {"inputs": (0, 1)},
    "OneHot": {},  # Its types have a form of their own, so it keeps them all.
    **{op: {"outputs": (0,)} for op in _RANDOM},
    "Slice": {"inputs": (0, 1)},
    "Where": {"inputs": (1,)},
    "ConstantOfShape": {"outputs": (0,)},
    "DynamicQuantizeLinear": {"outputs": (0,)},
    "QuantizeLinear": {"outputs": (0,)},
}


def _port_dtype(node: Node, side: str, position: int) -> str:
    values = node.inputs if side == "inputs" else node.outputs
    value = values[position] if position < len(values) else None
    return value.dtype if value else UNKNOWN_TYPE


def _type_note(op_type: str, nodes: list[Node]) -> str:
    """Return the JSON that limits an operator to the types that these nodes use."""
    note: dict[str, dict[int, list[str]]] = defaultdict(dict)
    for side, positions in _TYPED_PORTS.get(op_type, {"inputs": (0,)}).items():
        for position in positions:
            dtypes = {_port_dtype(node, side, position) for node in nodes}
            if not dtypes.issubset(_C_TYPES):
                return ""  # With no note, the build keeps every type.
            note[side][position] = sorted(_C_TYPES[dtype] for dtype in dtypes)
    return to_json(note, indent=False).decode() if note else ""


def _runtime_nodes(model: Model) -> Iterator[Node]:
    """Yield every node but the calls of local functions."""
    for graph in (model.graph, *model.functions.values()):
        for node in graph.walk():
            if not node.function:
                yield node


def _opsets(model: Model) -> dict[str, int]:
    """Return the model's opsets, and those that only its local functions import."""
    opsets = {}
    for function in model.skeleton.functions:
        for opset in function.opset_import:
            opsets[opset.domain or "ai.onnx"] = opset.version
    return opsets | model.opsets


def operator_config(model: Model, with_types: bool = True) -> str:
    """List the operators that a model needs, as the config of a reduced ONNX Runtime build."""
    op_types: dict[tuple[str, int], set[str]] = defaultdict(set)
    # The build keeps one note on an operator's types, so it must cover every part and opset.
    nodes: dict[tuple[str, str], list[Node]] = defaultdict(list)
    for piece in model.pieces:
        opsets = _opsets(piece)
        for node in _runtime_nodes(piece):
            domain = node.domain or "ai.onnx"
            op_types[domain, opsets.get(domain, 1)].add(node.op_type)
            nodes[domain, node.op_type].append(node)
    lines = ["# domain;opset;operators"]
    for domain, opset in sorted(op_types):
        entries = sorted(op_types[domain, opset])
        if with_types:
            entries = [op_type + _type_note(op_type, nodes[domain, op_type]) for op_type in entries]
        lines.append(f"{domain};{opset};{','.join(entries)}")
    return "\n".join(lines) + "\n"
