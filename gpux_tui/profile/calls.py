"""Matching the calls that the profiler recorded to the nodes of the optimized graph."""

from collections import defaultdict, deque
from collections.abc import Iterable

from gpux_tui.model.graph import Graph, Node, Value
from gpux_tui.model.types import ValueType
from gpux_tui.profile.events import ProfilerEvent, kernel_key

_PROFILER_TYPES = {"float": "float32", "double": "float64", "MLFloat16": "float16"}
_SIZED_TYPES = ("float16", "bfloat16", "float32", "float64", "bool", "int", "uint")  # Or prefixes.


def _listed_types(call: ProfilerEvent, key: str) -> list[ValueType]:
    types = []
    for entry in call["args"].get(key, ()):
        for name, shape in entry.items():
            dtype = _PROFILER_TYPES.get(name, name.lower())
            is_sized = dtype.startswith(_SIZED_TYPES) and "x" not in dtype  # Int4x2 is packed.
            types.append(ValueType(dtype, tuple(shape)) if is_sized else ValueType())
    return types


def types_read(call: ProfilerEvent) -> list[ValueType]:
    return _listed_types(call, "input_type_shape")


def types_written(call: ProfilerEvent) -> list[ValueType]:
    return _listed_types(call, "output_type_shape")


def match_inputs(node: Node, call: ProfilerEvent) -> dict[Value, ValueType] | None:
    """Return the types of a node's computed inputs, or None if this is another node's call.

    The profiler leaves out the weights that the kernel has packed for itself.
    """
    listed = deque(types_read(call))
    types = {}
    for value in node.inputs:
        if value is None or not listed:
            continue
        if not value.tensor:
            types[value] = listed.popleft()
        elif listed[0].shape in (value.shape, None):
            listed.popleft()
    return None if listed else types


def name_unnamed_nodes(optimized: Graph, calls: Iterable[ProfilerEvent]) -> None:
    """Give each unnamed node its kernel's name, whose number is lost when the graph is saved."""
    names = set()
    unnamed: dict[str, list[Node]] = defaultdict(list)  # They are saved in running order.
    for node in optimized.walk():
        if node.name:
            names.add(node.name)
        else:
            unnamed[node.op_type].append(node)
    for call in calls:
        name, op, _ = kernel_key(call)
        if name in names:
            continue
        names.add(name)
        for index, node in enumerate(unnamed[op]):
            if match_inputs(node, call) is not None:
                node.name = name
                del unnamed[op][index]
                break
