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
    macs_left_out: int = 0  # nodes whose arithmetic is unknown for lack of a shape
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
    """The body of a loop counts once, and both branches of an If count."""

    by_node: dict[Node, Cost]
    by_op: dict[str, Cost]
    total: Cost
    peak_bytes: int
    peak_node: Node | None


def _call_macs(model: Model, call: Node) -> tuple[int, int]:
    """The arithmetic inside a local function at this call's shapes, and the nodes left out."""
    from onnx import inliner

    if not any(node.op_type in COUNTERS for f in model.functions.values() for node in f.walk()):
        return 0, 0
    with contextlib.suppress(Exception):  # such as a function that calls itself
        graph = helper.make_graph([call._proto], "call", [], [])
        for value in dict.fromkeys(filter(None, call.inputs)):
            element = element_type(value.dtype)
            graph.input.append(helper.make_tensor_value_info(value.name, element, value.shape))
        graph.output.extend(map(helper.make_empty_tensor_value_info, call._proto.output))
        alone = ModelProto(
            ir_version=model.ir_version,
            opset_import=model.skeleton.opset_import,
            functions=model.skeleton.functions,
            graph=graph,
        )
        inlined = infer_shapes(inliner.inline_local_functions(alone), {})
        counts = [count_macs(node) for node in Graph(inlined.graph, model.source).walk()]
        return sum(filter(None, counts)), counts.count(None)
    return 0, 1


def _node_cost(model: Model, node: Node) -> Cost:
    cost = Cost(nodes=1)
    if node.function:
        cost.macs, cost.macs_left_out = _call_macs(model, node)
    elif (macs := count_macs(node)) is None:
        cost.macs_left_out = 1
    else:
        cost.macs = macs
    for value in node.outputs:
        if value.tensor:
            continue
        if (size := value.type.size_bytes) is None:
            cost.activations_left_out = 1
        else:
            cost.activation_bytes += size
    return cost


def _peak(graph: Graph) -> tuple[int, Node | None]:
    """The most bytes alive at once, when each value is freed after its last use."""
    last_use: dict[Value, int] = dict.fromkeys(graph.inputs, 0)
    for node in graph.nodes:
        for value in (*values_read(node), *node.outputs):
            last_use[value] = node.index
    last_use |= dict.fromkeys(graph.outputs, len(graph.nodes))
    changes = [0] * (len(graph.nodes) + 2)
    for value, last in last_use.items():
        if not value.tensor and (size := value.type.size_bytes):
            changes[value.producer.index if value.producer else 0] += size
            changes[last + 1] -= size
    live, peak, peak_node = 0, 0, None
    for node, change in zip(graph.nodes, changes, strict=False):
        live += change
        if live > peak:
            peak, peak_node = live, node
    return peak, peak_node


def _first_calls(nodes: Iterable[Node]) -> dict[Node, Node]:
    """For each node in a local function, the first of these nodes that leads to it."""
    calls: dict[Node, Node] = {}
    entered: set[Graph] = set()
    for call in nodes:
        pending = [call]
        while pending:
            if (function := pending.pop().function) and function not in entered:
                entered.add(function)
                inner = list(function.walk())
                calls |= dict.fromkeys(inner, call)
                pending += inner
    return calls


def measure_cost(model: Model) -> ModelCost:
    by_node = {node: _node_cost(model, node) for node in model.graph.walk()}
    by_op: dict[str, Cost] = defaultdict(Cost)
    total = Cost()
    calls = _first_calls(by_node)
    for weight in find_weights(model.graph, model.functions.values()):
        owner = weight.node and calls.get(weight.node, weight.node)
        cost = by_node.get(owner, total) if owner else total  # an unused one is in the total only
        cost.parameters += weight.elements
        cost.parameter_bytes += weight.size_bytes
    for node, cost in by_node.items():
        by_op[node.op_type].add(cost)
    for cost in by_op.values():
        total.add(cost)
    return ModelCost(by_node, dict(by_op), total, *_peak(model.graph))
