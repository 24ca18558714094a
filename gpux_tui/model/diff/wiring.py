"""A model as one flat graph of vertices, with its bodies and local functions in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpux_tui.model.diff.contents import Contents, WeightKey, domain_of, stated_attributes
from gpux_tui.model.diff.precision import data_inputs, family_of, is_conversion, main_input
from gpux_tui.model.graph import Graph, Node, Value
from gpux_tui.model.reading import Model

INPUT = "input"
OUTPUT = "output"
COMMUTATIVE = {"Add", "And", "Equal", "Max", "Mean", "Min", "Mul", "Or", "Sum", "Xor"}
_MAX_SKIPPED_IN_A_ROW = 12
Skipping = Callable[[Node], bool]


class Operand(NamedTuple):
    """What a vertex reads in one position. A weight has no source."""

    value: Value | None  # It is None for an optional input that is left out.
    source: Vertex | None
    output: int  # This is the value's position among the outputs of its source.


@dataclass(eq=False, slots=True)
class Vertex:
    """A vertex is a node, or an input or an output of a graph.

    Its three labels are numbers that can be compared between models.
    """

    name: str
    op: str
    family: int  # All forms of one operator share this, such as MatMul and MatMulInteger.
    form: int  # This stands for the family, and the shape of the first weight.
    exact: int  # This stands for the operator, its attributes and its weights.
    node: Node | None = None
    is_port: bool = False  # It is an input or an output of the model or of a function.
    is_conversion: bool = False
    index: int = -1  # This is its place in execution order.
    operands: list[Operand] = field(default_factory=list)
    sources: list[Vertex] = field(default_factory=list)
    users: list[Vertex] = field(default_factory=list)
    weights: tuple[WeightKey, ...] = ()


def _holds_weight(node: Node, graph_outputs: set[Value]) -> bool:
    """Tell whether a node is a Constant that counts as a weight of the nodes that read it."""
    if node.op_type != "Constant" or not node.outputs:
        return False
    value = node.outputs[0]
    return bool(value.tensor and value.users) and value not in graph_outputs


def original_of(value: Value | None, skips: Skipping = is_conversion) -> Value | None:
    """Follow a value back through conversions, or through other nodes that are skipped."""
    for _ in range(_MAX_SKIPPED_IN_A_ROW):
        if value is None or value.producer is None or not skips(value.producer):
            break
        value = main_input(value.producer)
    return value


def _graphs_in(graph: Graph, place: str) -> Iterator[tuple[Graph, str]]:
    """Yield a graph and its bodies, each with a name for its place that both models share."""
    yield graph, place
    for node in graph.nodes:
        for name, body in node.bodies.items():
            yield from _graphs_in(body, f"{place}/{name}")


def _in_execution_order(vertices: list[Vertex]) -> list[Vertex]:
    """Sort vertices after their sources, and otherwise keep their order. A cycle is cut."""
    ordered = []
    seen = set()
    for start in vertices:
        if start in seen:
            continue
        seen.add(start)
        stack = [(start, iter(start.sources))]
        while stack:
            vertex, sources = stack[-1]
            source = next((source for source in sources if source not in seen), None)
            if source is None:
                ordered.append(vertex)
                stack.pop()
            else:
                seen.add(source)
                stack.append((source, iter(source.sources)))
    return ordered


class Wiring:
    """The vertices of a model, in execution order.

    The outputs of a body are further operands of the node that holds it. Edges pass through the
    nodes that `skips` picks, so that a quantized model can be wired as its original is.
    """

    def __init__(self, model: Model, contents: Contents, skips: Skipping | None = None) -> None:
        self.model = model
        self._contents = contents
        self._skips = skips
        self._origins: dict[Value, Operand] = {}
        self._reads: dict[Vertex, list[Value | None]] = {}
        # A port's key is its function, if it has one, and its direction.
        self.ports: dict[tuple[str, str], list[Vertex]] = {}
        self.by_node: dict[Node, Vertex] = {}

        roots = {"": model.graph}
        for (domain, name), function in model.functions.items():
            roots[f"{domain}:{name}"] = function
        for root_name, root in roots.items():
            for graph, place in _graphs_in(root, root_name):
                self._add_graph(graph, place, is_root=graph is root)
        for vertex, values in self._reads.items():
            self._connect(vertex, values)
        self.vertices = _in_execution_order(list(self._reads))
        for index, vertex in enumerate(self.vertices):
            vertex.index = index
            for source in vertex.sources:
                source.users.append(vertex)

    def _add_terminal(self, value: Value, direction: str, place: str, position: int) -> Vertex:
        # The model's own ports go by their names, and all others by their positions.
        label = self._contents.number((direction, place, position if place else None))
        vertex = Vertex(value.name, direction, label, label, label)
        self._reads[vertex] = [value] if direction == OUTPUT else []
        if direction == INPUT:
            self._origins[value] = Operand(value, vertex, 0)
        return vertex

    def _add_port(self, value: Value, direction: str, place: str, position: int) -> None:
        vertex = self._add_terminal(value, direction, place, position)
        vertex.is_port = True
        self.ports.setdefault((place, direction), []).append(vertex)

    def _add_graph(self, graph: Graph, place: str, is_root: bool) -> None:
        for position, value in enumerate(graph.inputs):
            if is_root:
                self._add_port(value, INPUT, place, position)
            else:
                self._add_terminal(value, INPUT, place, position)
        outputs = set(graph.outputs)
        for node in graph.nodes:
            if not _holds_weight(node, outputs):
                self._add_node(node, place)
        if is_root:
            for position, value in enumerate(graph.outputs):
                self._add_port(value, OUTPUT, place, position)

    def _add_node(self, node: Node, place: str) -> None:
        if self._skips and self._skips(node):
            return
        converts = is_conversion(node)
        contents = self._contents
        attributes = stated_attributes(node, self.model.opsets)
        keys = tuple((name, contents.attribute(attributes[name])) for name in sorted(attributes))
        family = contents.number((place, family_of(node), converts))
        exact = contents.number((family, domain_of(node), node.op_type, keys))
        vertex = Vertex(
            node.label, node.op_type, family, family, exact, node, is_conversion=converts
        )
        self.by_node[node] = vertex
        for position, value in enumerate(node.outputs):
            self._origins[value] = Operand(value, vertex, position)
        values = list(data_inputs(node) if self._skips else node.inputs)
        while values and values[-1] is None:
            values.pop()
        for name in sorted(node.bodies):
            values += node.bodies[name].outputs
        self._reads[vertex] = values

    def _connect(self, vertex: Vertex, values: list[Value | None]) -> None:
        weights = []
        for value in values:
            read = original_of(value, self._skips) if self._skips else value
            operand = self._origins.get(read) if read else None
            if operand and operand.source:
                vertex.sources.append(operand.source)
            elif read and read.tensor:
                weights.append(self._contents.weight(read.tensor))
            vertex.operands.append(operand or Operand(read, None, 0))
        if weights:
            vertex.weights = tuple(weights)
            vertex.form = self._contents.number((vertex.family, weights[0].shape))
            vertex.exact = self._contents.number((vertex.exact, vertex.weights))

    def operand_of(self, value: Value | None) -> Operand:
        return (self._origins.get(value) if value else None) or Operand(value, None, 0)
