"""What a model costs: parameters, bytes, arithmetic and live activations."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from onnx import ModelProto, helper

from gpux_tui.model.analysis.macs import COUNTERS, count_macs
from gpux_tui.model.graph import Graph, Node, Value, values_read
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.inference import infer_shapes
from gpux_tui.model.types import element_type
from gpux_tui.model.weights import find_weights


@dataclass(slots=True)
class Cost:
    nodes: int = 0
    parameters: int = 0
    parameter_bytes: int = 0
    macs: int = 0
    activation_bytes: int = 0
    macs_left_out: int = 0  # This counts the nodes that lack a shape that the count needs.
    activations_left_out: int = 0

    def add(self, other: "Cost") -> None:
        self.nodes += other.nodes
        self.parameters += other.parameters
        self.parameter_bytes += other.parameter_bytes
        self.macs += other.macs
        self.activation_bytes += other.activation_bytes
        self.macs_left_out += other.macs_left_out
        self.activations_left_out += other.activations_left_out


@dataclass(frozen=True)
class ModelCost:
    """A model's cost counts the body of a loop once, and both branches of an If."""

    by_node: dict[Node, Cost]
    by_op: dict[str, Cost]
    total: Cost
    peak_bytes: int
    peak_node: Node | None


def _call_macs(model: Model, call: Node) -> tuple[int, int]:
    """Count the MACs in a local function at this call's shapes, and the nodes left out of that."""
    functions = model.functions.values()
    if not any(node.op_type in COUNTERS for function in functions for node in function.walk()):
        return 0, 0
    with contextlib.suppress(Exception):  # One cause is a function that calls itself.
        counts = [count_macs(node) for node in _inline_call(model, call).walk()]
        macs = sum(count for count in counts if count is not None)
        return macs, counts.count(None)
    return 0, 1


def _inline_call(model: Model, call: Node) -> Graph:
    """Return the nodes of the function that a node calls, with the shapes of that call."""
    from onnx import inliner

    graph = helper.make_graph([call._proto], "call", [], [])
    for value in dict.fromkeys(call.inputs):
        if value:
            element = element_type(value.dtype)
            graph.input.append(helper.make_tensor_value_info(value.name, element, value.shape))
    for name in call._proto.output:
        graph.output.append(helper.make_empty_tensor_value_info(name))
    call_alone = ModelProto(
        ir_version=model.ir_version,
        opset_import=model.skeleton.opset_import,
        functions=model.skeleton.functions,
        graph=graph,
    )
    inlined = infer_shapes(inliner.inline_local_functions(call_alone), {})
    return Graph(inlined.graph, model.source)


def _node_cost(model: Model, node: Node) -> Cost:
    cost = Cost(nodes=1)
    if node.function:
        cost.macs, cost.macs_left_out = _call_macs(model, node)
    else:
        macs = count_macs(node)
        if macs is None:
            cost.macs_left_out = 1
        else:
            cost.macs = macs
    for value in node.outputs:
        if value.tensor:
            continue
        size = value.type.size_bytes
        if size is None:
            cost.activations_left_out = 1
        else:
            cost.activation_bytes += size
    return cost


def _last_uses(graph: Graph) -> dict[Value, int]:
    """Return the index of the last node that needs each value. Outputs outlive every node."""
    last_uses = dict.fromkeys(graph.inputs, 0)
    for node in graph.nodes:
        for value in (*values_read(node), *node.outputs):
            last_uses[value] = node.index
    for value in graph.outputs:
        last_uses[value] = len(graph.nodes)
    return last_uses


def _peak_activations(graph: Graph) -> tuple[int, Node | None]:
    """Return the most bytes alive at once, and where, if each value is freed after its last use."""
    byte_changes = [0] * (len(graph.nodes) + 2)
    for value, last_use in _last_uses(graph).items():
        size = None if value.tensor else value.type.size_bytes
        if size:
            first_use = value.producer.index if value.producer else 0
            byte_changes[first_use] += size
            byte_changes[last_use + 1] -= size

    live_bytes = 0
    peak_bytes = 0
    peak_node = None
    for node, change in zip(graph.nodes, byte_changes, strict=False):
        live_bytes += change
        if live_bytes > peak_bytes:
            peak_bytes = live_bytes
            peak_node = node
    return peak_bytes, peak_node


def _first_calls(nodes: Iterable[Node]) -> dict[Node, Node]:
    """Map each node in a local function to the first of these nodes that leads to it."""
    calls: dict[Node, Node] = {}
    entered: set[Graph] = set()
    for call in nodes:
        pending = [call]
        while pending:
            function = pending.pop().function
            if function and function not in entered:
                entered.add(function)
                inner_nodes = list(function.walk())
                calls |= dict.fromkeys(inner_nodes, call)
                pending += inner_nodes
    return calls


def measure_cost(model: Model) -> ModelCost:
    by_node = {node: _node_cost(model, node) for node in model.graph.walk()}
    total = Cost()
    calls = _first_calls(by_node)
    for weight in find_weights(model.graph, model.functions.values()):
        cost = total  # A weight that nothing uses counts in the total only.
        if weight.node:
            owner = calls.get(weight.node, weight.node)
            cost = by_node.get(owner, total)
        cost.parameters += weight.elements
        cost.parameter_bytes += weight.size_bytes

    by_op: dict[str, Cost] = defaultdict(Cost)
    for node, cost in by_node.items():
        by_op[node.op_type].add(cost)
    for cost in by_op.values():
        total.add(cost)
    peak_bytes, peak_node = _peak_activations(model.graph)
    return ModelCost(by_node, dict(by_op), total, peak_bytes, peak_node)
