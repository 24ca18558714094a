"""The operators and types that a model needs, for a reduced build of ONNX Runtime."""

from collections import defaultdict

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
# Where ONNX Runtime's reduced builds look for an operator's types, when not at input 0 alone.
_TYPED_PORTS: dict[str, dict[str, tuple[int, ...]]] = {
    "Cast": {"inputs": (0,), "outputs": (0,)},
    "Gather": {"inputs": (0, 1)},
    "GatherElements": {"inputs": (0, 1)},
    "GatherPacked": {"inputs": (0, 1), "outputs": (0,)},
    "Pow": {"inputs": (0, 1)},
    "OneHot": {},  # its types have a form of their own, so it keeps them all
    **{op: {"outputs": (0,)} for op in _RANDOM},
    "Slice": {"inputs": (0, 1)},
    "Where": {"inputs": (1,)},
    "ConstantOfShape": {"outputs": (0,)},
    "DynamicQuantizeLinear": {"outputs": (0,)},
    "QuantizeLinear": {"outputs": (0,)},
}


def _type_note(op_type: str, nodes: list[Node]) -> str:
    note: dict[str, dict[int, list[str]]] = defaultdict(dict)
    for side, positions in _TYPED_PORTS.get(op_type, {"inputs": (0,)}).items():
        for position in positions:
            values = [getattr(node, side)[position : position + 1] for node in nodes]
            dtypes = {value[0].dtype if value and value[0] else UNKNOWN_TYPE for value in values}
            if not dtypes <= _C_TYPES.keys():
                return ""  # with no note, the build keeps every type
            note[side][position] = sorted(_C_TYPES[dtype] for dtype in dtypes)
    return to_json(note, indent=False).decode() if note else ""


def operator_config(model: Model, with_types: bool = True) -> str:
    """The operators that a model needs, as the config of a reduced ONNX Runtime build."""
    by_domain: dict[str, dict[str, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for graph in (model.graph, *model.functions.values()):
        for node in graph.walk():
            if not node.function:
                by_domain[node.domain or "ai.onnx"][node.op_type].append(node)
    opsets = {
        o.domain or "ai.onnx": o.version for f in model.skeleton.functions for o in f.opset_import
    }
    opsets |= model.opsets
    lines = ["# domain;opset;operators"]
    for domain, ops in sorted(by_domain.items()):
        entries = (op + (_type_note(op, ops[op]) if with_types else "") for op in sorted(ops))
        lines.append(f"{domain};{opsets.get(domain, 1)};{','.join(entries)}")
    return "\n".join(lines) + "\n"
