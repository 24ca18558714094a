"""A model with all that its views need, worked out off the screen's thread."""

from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.model.analysis.cost import Cost, measure_cost
from gpux_tui.model.analysis.scopes import Scope
from gpux_tui.model.graph import Graph, Node
from gpux_tui.model.reading import Model, read_model
from gpux_tui.profile.profiler import Profile, save_optimized
from gpux_tui.profile.sensitivity import RankedLayer, Sensitivity
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, layer_name
from gpux_tui.ui.panes.explorer.layout import GraphLayout


def _body_nodes(node: Node) -> list[Node]:
    nodes = []
    for body in node.bodies.values():
        nodes += body.nodes
    return nodes


class Survey:
    """A model's costs and layouts, and whatever has been measured on it."""

    def __init__(
        self, model: Model, original: Model | None = None, part: str | None = None
    ) -> None:
        self.model = model
        self.part = part  # This is set if `model` is one part of the project's.
        self.original = original  # This is set if `model` is the runtime's optimized form of it.
        self.cost = measure_cost(model)
        self.profiles: list[Profile] = []
        self.sensitivity: Sensitivity | None = None
        self.layers: dict[Node, RankedLayer] = {}  # The most sensitive is first.
        self._layouts: dict[Graph, GraphLayout] = {}
        self._scope_costs: dict[Scope, Cost] = {}
        self._scope_times: dict[tuple[Scope, int], float] = {}
        self.cost_of(self.root)  # This fills the caches now, so that drawing need not.

    @property
    def root(self) -> Scope:
        """The scope that holds the whole of the main graph."""
        return self.layout(self.model.graph).root

    def layout(self, graph: Graph) -> GraphLayout:
        if graph not in self._layouts:
            self._layouts[graph] = GraphLayout(graph)
        return self._layouts[graph]

    def cost_of(self, item: Node | Scope) -> Cost:
        """Return the cost of a node or a scope, including any subgraphs in it."""
        if isinstance(item, Node):
            return self._node_cost(item)
        if item not in self._scope_costs:
            total = Cost()
            for child in item.children:
                total.add(self.cost_of(child))
            self._scope_costs[item] = total
        return self._scope_costs[item]

    def _node_cost(self, node: Node) -> Cost:
        without_bodies = self.cost.by_node.get(node) or Cost(nodes=1)
        if not node.bodies:
            return without_bodies
        total = Cost()
        total.add(without_bodies)
        for inner in _body_nodes(node):
            total.add(self._node_cost(inner))
        return total

    def time_of(self, item: Node | Scope, profile_index: int) -> float:
        """Return the milliseconds that a node or a scope took in one of the profiles."""
        profile = self.profiles[profile_index]
        if isinstance(item, Node):
            bodies_ms = sum(self.time_of(inner, profile_index) for inner in _body_nodes(item))
            return profile.node_ms.get(item, 0.0) + bodies_ms
        if item is self.root:
            return profile.scopes.sum_ms  # This includes the kernels that belong to no node.
        key = (item, profile_index)
        if key not in self._scope_times:
            self._scope_times[key] = self._scope_time(item, profile_index)
        return self._scope_times[key]

    def _scope_time(self, scope: Scope, profile_index: int) -> float:
        """Add up the profile's scopes in this one, or else the times of its children."""
        is_in_main_graph = bool(scope.nodes) and scope.nodes[0].graph is self.model.graph
        if is_in_main_graph and not scope.repeats:
            time_ms = self.profiles[profile_index].scopes.time_within(scope.path.removeprefix("/"))
            if time_ms:
                return time_ms
        return sum(self.time_of(child, profile_index) for child in scope.children)

    def timed_scopes(self) -> list[Scope]:
        """Return the scopes of the tree that any profile has a time for."""
        paths = {f"/{name}" for profile in self.profiles for name in profile.scopes.times_ms}
        return [scope for scope in self.root.walk() if scope.path in paths and not scope.repeats]

    def set_profiles(self, profiles: list[Profile]) -> None:
        self.profiles = profiles
        self._scope_times = {}

    def set_sensitivity(self, sensitivity: Sensitivity) -> None:
        nodes_by_name = {layer_name(node.label): node for node in self.model.graph.nodes}
        self.sensitivity = sensitivity
        self.layers = {}
        for layer in sensitivity.layers:
            for name in layer.names:
                if name in nodes_by_name:
                    self.layers[nodes_by_name[name]] = layer

    def precision_of(self, node: Node) -> str:
        """Return a node's precision under the target whose layers were ranked."""
        if node in self.layers:
            return self.layers[node].precision
        name = layer_name(node.label)
        if self.sensitivity and name in self.sensitivity.others:
            return self.sensitivity.others[name]
        return "" if node.op_type == "Constant" else "fused"


def survey_graphs(model: Model) -> dict[str | None, Survey]:
    """Survey each part by its name, or else the model under None."""
    if not model.parts:
        return {None: Survey(model)}
    return {name: Survey(part, part=name) for name, part in model.parts.items()}


def survey_optimized(project: Project, original: Survey, job: Job) -> Survey:
    """Survey the model as ONNX Runtime optimizes it for CPU. Only the latest is kept on disk."""
    path = cache_path("optimized", "optimized.onnx")
    save_optimized(project, CPU_TARGET, path, job, original.part)
    return Survey(read_model(path, original.model.dims), original.model, original.part)
