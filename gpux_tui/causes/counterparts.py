"""Which nodes of two models stand for each other."""

from gpux_tui.causes.differences import Counterparts
from gpux_tui.model.reading import Model


def find_counterparts(before: Model, after: Model) -> Counterparts:
    if before is after:
        return {node: [node] for node in before.declared_graph.walk()}
    by_label = {node.label: node for node in before.declared_graph.walk()}
    counterparts = {}
    for node in after.declared_graph.walk():
        if other := by_label.get(node.label.removesuffix("_quant")):
            counterparts[node] = [other]
            counterparts[other] = [node]
    return counterparts
