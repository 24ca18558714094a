"""Which nodes of two models stand for each other."""

from collections import defaultdict

from gpux_tui.base.jobs import Job
from gpux_tui.causes.differences import Counterparts
from gpux_tui.model.diff.comparing import compare_graphs
from gpux_tui.model.diff.differences import FUSED, SPLIT
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model


def _identity(node: Node) -> tuple[str, ...]:
    return (node.op_type, node.name, *(value.name for value in node.outputs))


def _declared_nodes(model: Model, compared: Model) -> dict[Node, Node]:
    """Map the nodes of a comparison to those of the declared graph, which kernels refer to."""
    declared = {_identity(node): node for node in model.declared_graph.walk()}
    found = {node: declared.get(_identity(node)) for node in compared.graph.walk()}
    return {node: twin for node, twin in found.items() if twin}


def find_counterparts(before: Model, after: Model, job: Job) -> Counterparts:
    """Match nodes by structure, so that their names may differ."""
    if before is after:
        return {node: [node] for node in before.declared_graph.walk()}
    diff = compare_graphs(before, after, job)
    pairs = list(diff.partners.items())
    for fusion in (*diff.of_kind(FUSED), *diff.of_kind(SPLIT)):
        pairs += [(first, second) for first in fusion.a for second in fusion.b]
    declared = _declared_nodes(before, diff.a) | _declared_nodes(after, diff.b)
    counterparts: dict[Node, list[Node]] = defaultdict(list)
    for first, second in pairs:
        if first in declared and second in declared:
            counterparts[declared[first]].append(declared[second])
            counterparts[declared[second]].append(declared[first])
    return dict(counterparts)
