"""Dividing a model into the scopes that a profile gives a time for, such as its layers.

Each node is in one scope, so that their times add up. A graph whose names hold no scopes is divided
into runs of nodes instead.
"""

import itertools
import re
from collections import Counter

from gpux_tui.model.analysis.macs import COUNTERS
from gpux_tui.model.analysis.scopes import Scope, build_scopes, scope_path
from gpux_tui.model.graph import Graph, Node, Value, values_read
from gpux_tui.profile.dataflow import foldable_nodes, running_order

TOP = "(top)"
_NUMBERED = re.compile(r"(.*?)\d+")
_MIN_LAYER_NODES = 3
_DOMINANT_SHARE = 2 / 3  # A scope with more than this share of the nodes is a wrapper.
_MAX_SCOPES = 160
_MAX_RUNS = 12
_MIN_RUN_NODES = 3
_NO_MODULE = ("_empty_nn_module_stack_from_metadata_hook",)  # torch.export writes this for none.
# A provider fuses these into the node before them, even if each is a module of its own.
_EPILOGUES = ("BatchNormalization", "Clip", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh")

ScopePath = tuple[str, ...]


def _node_count(graph: Graph) -> int:
    return len(graph.nodes)


def _children(scope: Scope) -> list[Scope]:
    return [child for child in scope.children if isinstance(child, Scope)]


def _holds_layers(scope: Scope) -> bool:
    """Tell whether numbered siblings, such as layer.0 and layer.1, are anywhere in a scope."""
    stems: Counter[tuple[Scope | None, str]] = Counter()
    for inner in scope.walk():
        match = _NUMBERED.fullmatch(inner.name)
        if match and len(inner.nodes) >= _MIN_LAYER_NODES:
            stems[inner.parent, match[1]] += 1
    return max(stems.values(), default=0) > 1


def _is_divided(scope: Scope, node_count: int) -> bool:
    is_wrapper = len(scope.nodes) > _DOMINANT_SHARE * node_count
    if _NUMBERED.fullmatch(scope.name):
        return is_wrapper and _holds_layers(scope)
    return is_wrapper or _holds_layers(scope)


def _divided_paths(root: Scope) -> set[ScopePath]:
    """Return the scopes whose children each get a time, down to the outermost layers."""
    divided: set[ScopePath] = set()
    scope_count = 0
    pending: list[tuple[ScopePath, Scope]] = [((), root)]
    for path, scope in pending:  # The list grows as it is walked.
        children = _children(scope)
        if scope_count + len(children) > _MAX_SCOPES:
            continue
        scope_count += len(children)
        divided.add(path)
        for child in children:
            if _is_divided(child, len(root.nodes)):
                pending.append(((*path, child.name), child))
    return divided


def _crossing_counts(nodes: list[Node]) -> list[int]:
    """Count the computed tensors that a cut before each node would cross."""
    positions = {node: position for position, node in enumerate(nodes)}
    spans: dict[Value, tuple[int, int]] = {}
    for position, node in enumerate(nodes):
        for value in values_read(node):
            if value.producer and value.producer in positions:
                spans[value] = (positions[value.producer], position)
    changes = [0] * (len(nodes) + 1)
    for made_at, last_read_at in spans.values():
        changes[made_at + 1] += 1
        changes[last_read_at + 1] -= 1
    return list(itertools.accumulate(changes))


def _cut_positions(nodes: list[Node]) -> list[int]:
    """Return where to cut nodes into runs of about one length, with few fusions broken."""
    run_count = min(len(nodes) // _MIN_RUN_NODES, _MAX_RUNS)
    crossing = _crossing_counts(nodes)

    def harm(position: int, even_position: float) -> tuple[int, bool, float]:
        # What follows a product is usually fused into it, and what comes before it is not.
        may_be_fused = nodes[position].op_type not in COUNTERS
        return crossing[position], may_be_fused, abs(position - even_position)

    positions = []
    for index in range(1, run_count):
        length = len(nodes) / run_count
        nearby = range(round((index - 0.5) * length), round((index + 0.5) * length))
        harms = {position: harm(position, index * length) for position in nearby}
        positions.append(min(harms, key=harms.__getitem__))
    return positions


def _run_name(run: list[Node]) -> str:
    if len(run) == 1:
        return run[0].label
    return f"{run[0].label} to {run[-1].label}"


def _runs_by_tensor(graph: Graph) -> dict[str, str]:
    """Divide a graph into runs of nodes, and return the name of the run that makes each tensor."""
    order = running_order(graph)
    foldable = foldable_nodes(order)
    nodes = [node for node in order if node not in foldable]
    if not nodes:
        return {}
    names = {}
    for start, end in itertools.pairwise([0, *_cut_positions(nodes), len(nodes)]):
        run = nodes[start:end]
        name = _run_name(run)
        for node in run:
            names.update({value.name: name for value in node.outputs})
    return names


class Scoping:
    """A model's division into scopes, which also holds for its variants and optimized graphs."""

    def __init__(self, graph: Graph) -> None:
        # A merged decoder has all of its layers in the branches of one If.
        bodies = [body for node in graph.nodes for body in node.bodies.values()]
        graph = max([graph, *bodies], key=_node_count)
        root, _ = build_scopes(graph)
        self._divided = _divided_paths(root)
        self._runs_by_tensor: dict[str, str] = {}
        nodes = [node for node in graph.nodes if node.op_type != "Constant"]
        sizes = Counter(self._scope_in_name(node) for node in nodes)
        nodes_outside = sizes[None] + sizes[TOP]
        has_one_large_scope = len(sizes) == 1 and len(nodes) >= _MAX_RUNS * _MIN_RUN_NODES
        if nodes_outside > _DOMINANT_SHARE * len(nodes) or has_one_large_scope:
            branches = graph.parent.bodies.values() if graph.parent else [graph]
            for branch in branches:
                self._runs_by_tensor |= _runs_by_tensor(branch)

    def _scope_in_name(self, node: Node) -> str | None:
        path = tuple(scope_path(node))
        if path == _NO_MODULE or (not path and "/" not in node.name):
            return None
        depth = 0
        while depth < len(path) and path[:depth] in self._divided:
            depth += 1
        return "/".join(path[:depth]) or TOP

    def _own_scope(self, node: Node) -> str | None:
        if not self._runs_by_tensor:
            return self._scope_in_name(node)
        for value in node.outputs:
            if value.name in self._runs_by_tensor:
                return self._runs_by_tensor[value.name]
        return None

    def assign(self, graph: Graph) -> dict[Node, str]:
        """Return the scope of every node. One that names none is in that of a neighbour."""
        order = running_order(graph)
        scopes = {node: scope for node in graph.nodes if (scope := self._own_scope(node))}
        sizes = Counter(scopes.values())
        for node in order:
            if node.op_type in _EPILOGUES and node in scopes and sizes[scopes[node]] == 1:
                scopes[node] = _first_scope(node.producers, scopes) or scopes[node]
        for node in reversed(order):
            if scope := _first_scope(node.users, scopes):
                scopes.setdefault(node, scope)
        for node in order:
            if scope := _first_scope(node.producers, scopes):
                scopes.setdefault(node, scope)
        for node in graph.nodes:
            scope = scopes.setdefault(node, TOP)
            for body in node.bodies.values():
                scopes.update({inner: self._own_scope(inner) or scope for inner in body.walk()})
        return scopes


def _first_scope(nodes: list[Node], scopes: dict[Node, str]) -> str | None:
    return next((scopes[node] for node in nodes if node in scopes), None)
