"""A model with all that its views need, worked out off the screen's thread."""

from gpux_tui.model.analysis.architecture import group_repeats, shape_arithmetic
from gpux_tui.model.analysis.cost import Cost, measure_cost
from gpux_tui.model.analysis.scopes import Scope, build_scopes
from gpux_tui.model.graph import Graph, Node, values_read
from gpux_tui.model.reading import Model
from gpux_tui.profile.profiler import Profile
from gpux_tui.profile.sensitivity import RankedLayer, Sensitivity
from gpux_tui.providers.targets import layer_name
from gpux_widgets.lanes import Lanes

_ROWS_AT_FIRST = 30
_SMALL_MODEL = 12  # nodes, all of which are shown at first


class Layout:
    """One graph's scopes and lanes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.root, self.homes = build_scopes(graph)
        self._dissolve_lone_scopes()
        self.minor = shape_arithmetic(graph)
        self.shows_minor = False
        group_repeats(self.root, self.minor)
        self.open = self._opened_at_first()
        # Constants are weights in all but name, and would take most of the lanes.
        self.flow = [node for node in graph.nodes if node.op_type != "Constant"]
        self.flow_rows = {node: row for row, node in enumerate(self.flow)}
        producers = ((value.producer for value in values_read(node)) for node in self.flow)
        self.lanes = Lanes(
            [[self.flow_rows[p] for p in each if p in self.flow_rows] for each in producers]
        )

    def shown_in(self, scope: Scope) -> list[Node | Scope]:
        def is_major(child: Node | Scope) -> bool:
            return not self.minor.issuperset(child.nodes if isinstance(child, Scope) else [child])

        return scope.children if self.shows_minor else list(filter(is_major, scope.children))

    def _opened_at_first(self) -> set[Scope]:
        """Only down to the repeated blocks, and only as many levels as fit on about a screen."""
        if len(self.graph.nodes) - len(self.minor) <= _SMALL_MODEL:
            return {self.root, *(scope for scope in self.root.walk() if not scope.repeats)}
        opened, level, rows = set[Scope](), [self.root], 0
        while level:
            shown = [self.shown_in(scope) for scope in level]
            if (rows := rows + sum(map(len, shown))) > _ROWS_AT_FIRST and opened:
                break
            opened.update(level)
            level = [
                child
                for siblings in shown
                for child in siblings
                if isinstance(child, Scope) and not child.repeats
                if len(siblings) == 1 or any(inner.repeats for inner in child.walk())
            ]
        return opened

    def _dissolve_lone_scopes(self) -> None:
        """Exporters give each layer a scope, which would double the tree's rows."""
        for scope in (self.root, *self.root.walk()):
            for index, child in enumerate(scope.children if len(scope.nodes) > 1 else ()):
                if isinstance(child, Scope) and len(child.nodes) == 1:
                    scope.children[index] = child.nodes[0]
                    self.homes[child.nodes[0]] = scope


class Survey:
    def __init__(self, model: Model, original: Model | None = None) -> None:
        self.model = model
        self.original = original  # set when `model` is the runtime's optimized form of it
        self.cost = measure_cost(model)
        self.profiles: list[Profile] = []
        self.sensitivity: Sensitivity | None = None
        self.layers: dict[Node, RankedLayer] = {}  # the most sensitive first
        self._layouts: dict[Graph, Layout] = {}
        self._costs: dict[Scope, Cost] = {}
        self._times: dict[tuple[Scope, int], float] = {}
        self.cost_of(self.layout(model.graph).root)

    def layout(self, graph: Graph) -> Layout:
        if graph not in self._layouts:
            self._layouts[graph] = Layout(graph)
        return self._layouts[graph]

    def cost_of(self, item: Node | Scope) -> Cost:
        """With the bodies that it holds."""
        if isinstance(item, Node) and not item.bodies:
            return self.cost.by_node.get(item) or Cost(nodes=1)
        if isinstance(item, Scope) and item in self._costs:
            return self._costs[item]
        total = Cost()
        if isinstance(item, Node):
            total.add(self.cost.by_node.get(item) or Cost(nodes=1))
        for part in _parts(item):
            total.add(self.cost_of(part))
        if isinstance(item, Scope):
            self._costs[item] = total
        return total

    def time_of(self, item: Node | Scope, which: int) -> float:
        """Milliseconds in one of the profiles."""
        if isinstance(item, Node):
            own = self.profiles[which].node_ms.get(item, 0.0)
            return own + sum(self.time_of(part, which) for part in _parts(item))
        if item is self.layout(self.model.graph).root:  # with the kernels that no node owns
            return self.profiles[which].total_ms
        if (item, which) not in self._times:
            self._times[item, which] = sum(self.time_of(part, which) for part in item.children)
        return self._times[item, which]

    def set_sensitivity(self, found: Sensitivity) -> None:
        nodes = {layer_name(node.label): node for node in self.model.graph.nodes}
        named = ((name, layer) for layer in found.layers for name in layer.names)
        self.sensitivity = found
        self.layers = {nodes[name]: layer for name, layer in named if name in nodes}

    def precision_of(self, node: Node) -> str:
        """Under the target whose layers were ranked."""
        if node in self.layers:
            return self.layers[node].precision
        known = self.sensitivity.others if self.sensitivity else {}
        return known.get(layer_name(node.label), "" if node.op_type == "Constant" else "fused")

    def set_profiles(self, profiles: list[Profile]) -> None:
        self.profiles, self._times = profiles, {}


def _parts(item: Node | Scope) -> list[Node | Scope]:
    if isinstance(item, Scope):
        return item.children
    return [node for body in item.bodies.values() for node in body.nodes]
