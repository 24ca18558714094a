"""One scope for the nodes of both graphs that stand for the same work.

Each node gets an anchor: the node, of either graph, whose name says where it belongs.
"""

from collections.abc import Sequence

from gpux_tui.model.analysis.macs import COUNTERS
from gpux_tui.model.analysis.scopes import scope_path
from gpux_tui.model.diff.differences import ScopePath
from gpux_tui.model.diff.fusions import Fusions
from gpux_tui.model.diff.matching import Matching
from gpux_tui.model.diff.wiring import Vertex, Wiring
from gpux_tui.model.graph import Graph, Node


def main_part(parts: Sequence[Vertex]) -> Vertex:
    """Return the node that does most of a fusion's work: the first product, or else the last."""
    working = [part for part in parts if not part.is_conversion] or parts
    return next((part for part in working if part.op in COUNTERS), working[-1])


def _scope_of(node: Node, functions: dict[Graph, str]) -> ScopePath:
    """Return the scope that a node's name gives, or else the body or function that it is in."""
    if path := scope_path(node):
        return tuple(path)
    if holder := node.graph.parent:
        body = next(name for name, graph in holder.bodies.items() if graph is node.graph)
        return (*_scope_of(holder, functions), holder.label.rpartition("/")[2], body)
    if node.graph in functions:
        return (f"{functions[node.graph]}()",)
    return ()


def _common_scope(paths: list[ScopePath]) -> ScopePath:
    common = []
    for names in zip(*paths, strict=False):
        if len(set(names)) > 1:
            break
        common.append(names[0])
    return tuple(common)


class Placement:
    """The anchor and the scope of every node. A's names decide, unless only B's have scopes."""

    def __init__(self, matching: Matching, groups: Fusions) -> None:
        self._own: dict[Vertex, ScopePath] = {}
        for wiring in (matching.a, matching.b):
            functions = {graph: name for (_, name), graph in wiring.model.functions.items()}
            for node, vertex in wiring.by_node.items():
                self._own[vertex] = _scope_of(node, functions)
        self._groups = groups
        self.anchors: dict[Vertex, Vertex] = {}
        for vertex in matching.a.by_node.values():
            if partner := matching.partners.get(vertex):
                self._anchor([vertex, partner], preferred=vertex, other=partner)
        for host, parts in groups.items():
            self._anchor([host, *parts], preferred=main_part(parts), other=host)
        self._anchor_unmatched(matching.a, is_a=True)
        self._anchor_unmatched(matching.b, is_a=False)

    def _anchor(self, vertices: list[Vertex], preferred: Vertex, other: Vertex) -> None:
        anchor = other if self._own[other] and not self._own[preferred] else preferred
        for vertex in vertices:
            self.anchors[vertex] = anchor

    def _anchor_unmatched(self, wiring: Wiring, is_a: bool) -> None:
        """A conversion, or a node of B whose name has no scope, goes with a neighbour."""
        pending = []
        for vertex in wiring.vertices:
            if vertex.node is None or vertex in self.anchors:
                continue
            if (is_a or self._own[vertex]) and not vertex.is_conversion:
                self.anchors[vertex] = vertex
            else:
                pending.append(vertex)
        # What converts a result goes with the node before it, and anything else with the next.
        for vertex in pending:
            if vertex.is_conversion and vertex.op != "DynamicQuantizeLinear":
                self._follow(vertex, vertex.sources)
        for vertex in reversed(pending):
            self._follow(vertex, vertex.users)
        for vertex in pending:
            self._follow(vertex, vertex.sources)
            self.anchors.setdefault(vertex, vertex)

    def _follow(self, vertex: Vertex, neighbours: list[Vertex]) -> None:
        for neighbour in neighbours:
            if neighbour in self.anchors:
                self.anchors.setdefault(vertex, self.anchors[neighbour])
                return

    def scope(self, vertex: Vertex) -> ScopePath:
        """Return a vertex's scope. That of a fusion holds all of its parts."""
        paths = [self._own[part] for part in self._groups.get(vertex, ()) if self._own[part]]
        if common := _common_scope(paths):
            return common
        return self._own[self.anchors[vertex]] if vertex.node else ()
