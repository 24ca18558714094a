"""How one graph is arranged on screen: as a tree of scopes, and as a flow with lanes."""

from gpux_tui.model.analysis.architecture import group_repeats, shape_arithmetic
from gpux_tui.model.analysis.scopes import Scope, build_scopes
from gpux_tui.model.graph import Graph, Node, values_read
from gpux_widgets.lanes import Lanes

_MAX_INITIAL_ROWS = 30
_SMALL_GRAPH_NODES = 12  # A graph with no more nodes than this starts with all of them shown.


def _leads_to_repeats(scope: Scope) -> bool:
    return any(inner.repeats for inner in scope.walk())


def _worth_expanding(siblings: list[Node | Scope]) -> list[Scope]:
    """Return the scopes that are an only child or hold repeated blocks, but not those blocks."""
    scopes = [child for child in siblings if isinstance(child, Scope) and not child.repeats]
    if len(siblings) == 1:
        return scopes
    return [scope for scope in scopes if _leads_to_repeats(scope)]


class GraphLayout:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.root, self.scope_of = build_scopes(graph)
        self._dissolve_single_node_scopes()
        self.shape_nodes = shape_arithmetic(graph)  # These nodes only compute shapes.
        self.shows_shape_nodes = False
        group_repeats(self.root, self.shape_nodes)
        self.expanded = self._initially_expanded()
        # Constants are weights in all but name, and would take most of the lanes.
        self.flow = [node for node in graph.nodes if node.op_type != "Constant"]
        self.flow_rows = {node: row for row, node in enumerate(self.flow)}
        self.lanes = Lanes([self._source_rows(node) for node in self.flow])

    def _source_rows(self, node: Node) -> list[int]:
        producers = [value.producer for value in values_read(node)]
        return [self.flow_rows[producer] for producer in producers if producer in self.flow_rows]

    def _only_computes_shapes(self, child: Node | Scope) -> bool:
        if isinstance(child, Scope):
            return self.shape_nodes.issuperset(child.nodes)
        return child in self.shape_nodes

    def shown_children(self, scope: Scope) -> list[Node | Scope]:
        if self.shows_shape_nodes:
            return scope.children
        return [child for child in scope.children if not self._only_computes_shapes(child)]

    def reveal(self, node: Node) -> None:
        """Make the tree show a node, by expanding every scope around it."""
        if node in self.shape_nodes:
            self.shows_shape_nodes = True
        scope = self.scope_of[node]
        self.expanded.add(scope)
        self.expand_around(scope)

    def expand_around(self, scope: Scope) -> None:
        while scope.parent:
            scope = scope.parent
            self.expanded.add(scope)

    def expand(self, scope: Scope) -> None:
        """Expand a scope. If it is a group of repeated blocks, the first stands for them all."""
        self.expanded.add(scope)
        if scope.repeats and isinstance(scope.children[0], Scope):
            self.expanded.add(scope.children[0])

    def _initially_expanded(self) -> set[Scope]:
        """Expand level by level down to the repeated blocks, while the rows fit about a screen."""
        if len(self.graph.nodes) - len(self.shape_nodes) <= _SMALL_GRAPH_NODES:
            unrepeated = {scope for scope in self.root.walk() if not scope.repeats}
            return unrepeated | {self.root}
        expanded: set[Scope] = set()
        level = [self.root]
        row_count = 0
        while level:
            next_level = []
            for scope in level:
                children = self.shown_children(scope)
                row_count += len(children)
                next_level += _worth_expanding(children)
            if expanded and row_count > _MAX_INITIAL_ROWS:
                break
            expanded.update(level)
            level = next_level
        return expanded

    def _dissolve_single_node_scopes(self) -> None:
        """Replace each scope that holds one node with that node.

        Exporters give each layer a scope, which would double the tree's rows.
        """
        for scope in (self.root, *self.root.walk()):
            if len(scope.nodes) <= 1:
                continue
            for index, child in enumerate(scope.children):
                if isinstance(child, Scope) and len(child.nodes) == 1:
                    node = child.nodes[0]
                    scope.children[index] = node
                    self.scope_of[node] = scope
