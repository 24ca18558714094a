"""The graph explorer."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.binding import Binding

from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_dims
from gpux_tui.bench.attribution import Kernel
from gpux_tui.bench.profiling import Profile, profile
from gpux_tui.bench.wording import cpu_ops_text, describe_profile
from gpux_tui.data.sources import make_sample
from gpux_tui.model.dimensions import (
    Dims,
    canonical_dims,
    free_dims,
    parse_single_dims,
    resolve_dims,
)
from gpux_tui.model.graph import Graph, Node, values_read
from gpux_tui.model.reading import Model
from gpux_tui.model.scopes import Scope, search
from gpux_tui.project.opening import Project
from gpux_tui.providers.targets import Target, split_targets
from gpux_tui.running.plans import typed_target
from gpux_tui.ui.bars import safe
from gpux_tui.ui.dialogs import Choice, Field, Form
from gpux_tui.ui.explorer import saving, views
from gpux_tui.ui.explorer.details import details, weight_details
from gpux_tui.ui.explorer.survey import Survey
from gpux_tui.ui.panes.pane import Pane
from gpux_widgets.lines import TextView
from gpux_widgets.table import LongTable

if TYPE_CHECKING:
    from gpux_tui.ui.desk import Desk

_TALL_ROWS = 16
_HISTOGRAM_BINS = 240


class ModelPane(Pane):
    DEFAULT_CSS = """
    ModelPane { LongTable { height: 1fr; } TextView { height: 45%; } }
    ModelPane.-wide { layout: horizontal; LongTable { width: 3fr; } TextView { width: 2fr; height: 1fr; } }
    """
    WIDE_FROM = 130
    BINDINGS = [
        Binding("slash", "search", "Search", tooltip="Find nodes by name, operator or tensor"),
        Binding(
            "f", "view('flow')", "Flow", tooltip="Nodes in execution order, with edges as lanes"
        ),
        Binding("t", "view('tree')", "Tree", tooltip="Nodes by name scope, with totals"),
        Binding(
            "p",
            "profile",
            "Profile",
            tooltip="Lay time and provider over the graph, for one target or two",
        ),
        Binding("o", "view('operators')", "Ops", tooltip="Counts, cost and time by operator"),
        Binding("d", "dims", "Dims", tooltip="Set the dynamic dimensions"),
        Binding(
            "left_square_bracket",
            "follow(False)",
            "Producer",
            tooltip="Go to a node that feeds this one",
        ),
        Binding(
            "right_square_bracket",
            "follow(True)",
            "Consumer",
            tooltip="Go to a node that this one feeds",
        ),
        Binding("backspace", "back", "Back", tooltip="Go back, also out of a body"),
        Binding(
            "h",
            "view('hottest')",
            "Hottest",
            show=False,
            tooltip="The profile's kernels, the slowest first",
        ),
        Binding(
            "c",
            "cpu_nodes",
            "Left on CPU",
            show=False,
            tooltip="The nodes that the profiled provider left on CPU",
        ),
        Binding(
            "w",
            "weights",
            "Weights",
            show=False,
            tooltip="Range, mean, zeros and histogram of this node's weights",
        ),
        Binding(
            "m",
            "peak",
            "Peak memory",
            show=False,
            tooltip="Go to the node at the peak of live activations",
        ),
        Binding(
            "g",
            "optimized",
            "Optimized graph",
            show=False,
            tooltip="Switch to the graph as ONNX Runtime optimizes it, and back",
        ),
        Binding(
            "e",
            "export",
            "Export",
            show=False,
            tooltip="Save a subgraph, the operator list or a trace",
        ),
        Binding("right", "unfold(True)", "Open scope", show=False),
        Binding(
            "left",
            "unfold(False)",
            "Close scope",
            show=False,
            tooltip="Close the scope, or go to the one around",
        ),
    ]

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.first = self.table = LongTable("Model")
        self.details = TextView(title="Details")
        self.survey: Survey | None = None
        self.view: views.View | None = None
        self._original: Survey | None = None  # while the optimized graph is shown
        self._model: Model | None = None
        self._given: Dims = {}
        self._dims: Dims = {}
        self._mode = "tree"
        self._targets = ""
        self._graph: Graph
        self._trail: deque[tuple[Graph, str, views.View, int]] = deque(maxlen=50)

    def compose(self) -> ComposeResult:
        yield from (self.table, self.details)

    def reset(self) -> None:
        self._model, self._given = None, {}
        self._blank("Reading the model…")

    def _blank(self, message: str) -> None:
        self.tasks.cancel("survey")
        self.survey = self.view = self._original = None
        self._trail.clear()
        self.table.border_title, self.table.border_subtitle = "Model", ""
        self.table.show_message(safe(f" {message}").plain)
        self.details.show([])

    def browse(self, model: Model | None) -> None:
        """Show a model, unless it is the one on show at the same sizes."""
        if model is None:
            self._blank(
                f"{self.desk.problem} It is read again when it changes; ctrl+o opens another."
            )
            return
        project = self.desk.project
        try:
            dims = project.dims(self._given) if project else resolve_dims(model.inputs, self._given)
        except GpuxError:  # the sizes were set for an earlier model
            self._given = {}
            dims = resolve_dims(model.inputs, {})
        if (model, dims) != (self._model, self._dims):
            self._model, self._dims = model, dims
            self.tasks.start(
                "survey",
                lambda _: Survey(model.with_dims(dims)),
                self._adopt,
                lambda error: self._blank(explain(error)),
            )

    def _adopt(self, survey: Survey) -> None:
        label = self.node and self.node.label
        self._original = self.survey if survey.original else None
        self.survey, self._graph = survey, survey.model.graph
        self._trail.clear()
        self.action_view(
            self._mode if self._mode in ("tree", "flow", "operators") else "tree", keep_node=False
        )
        if label:
            self.go_to_label(label)

    @property
    def item(self) -> views.Item | None:
        return self.view.items[self.table.cursor] if self.view and self.view.items else None

    @property
    def node(self) -> Node | None:
        item = self.item
        return (
            item
            if isinstance(item, Node)
            else next(iter(item.members), None)
            if isinstance(item, Kernel)
            else None
        )

    def _show(self, view: views.View, cursor: int = 0) -> None:
        assert self.survey is not None
        self.view = view
        place = "" if self._graph is self.survey.model.graph else f" in {self._graph.name}"
        self.table.border_title = safe(
            view.title + place + ", optimized" * bool(self.survey.original)
        )
        self.table.border_subtitle = safe(format_dims(self.survey.model.dims))
        self.table.placeholder = f" {view.empty}"
        self.table.show(view.columns, len(view.items), view.row, cursor)

    def on_long_table_highlighted(self) -> None:
        if self.survey and (item := self.item) is not None:
            self.details.show(
                partial(details, self.survey, item, self.details.size.height >= _TALL_ROWS)
            )

    def action_view(self, mode: str, keep_node: bool = True) -> None:
        if (survey := self.survey) is None:
            return
        node = self.node if keep_node else None
        self._mode = mode
        if mode in ("operators", "hottest"):
            self._show(
                views.operator_view(survey) if mode == "operators" else views.hot_view(survey)
            )
        elif node:
            self._reveal(node)
        else:
            make = views.flow_view if mode == "flow" else views.tree_view
            self._show(make(survey, survey.layout(self._graph)))

    def _reveal(self, node: Node) -> None:
        assert self.survey is not None
        self._graph = node.graph
        layout = self.survey.layout(node.graph)
        if self._mode == "flow" and node in layout.flow_rows:
            self._show(views.flow_view(self.survey, layout), layout.flow_rows[node])
            return
        self._mode = "tree"
        scope: Scope | None = layout.homes[node]
        while scope:
            layout.open.add(scope)
            scope = scope.parent
        view = views.tree_view(self.survey, layout)
        self._show(view, view.items.index(node))

    def _remember(self) -> None:
        if self.view:
            self._trail.append((self._graph, self._mode, self.view, self.table.cursor))

    def go_to(self, node: Node) -> None:
        self._remember()
        self._reveal(node)

    def go_to_label(self, label: str) -> None:
        nodes = self.survey.model.graph.walk() if self.survey else ()
        if node := next((node for node in nodes if node.label == label), None):
            self.go_to(node)

    def action_back(self) -> None:
        if self._trail:
            self._graph, self._mode, view, cursor = self._trail.pop()
            self._show(view, cursor)

    def _list(self, title: str, nodes: list[Node]) -> None:
        if self.survey:
            self._remember()
            self._show(views.list_view(self.survey, title, nodes))

    def on_long_table_selected(self) -> None:
        item, node = self.item, self.node
        if isinstance(item, Scope) and self.survey:
            self.action_unfold(item not in self.survey.layout(self._graph).open)
        elif isinstance(item, str) and self.survey:
            self._list(
                item, [each for each in self.survey.model.graph.walk() if each.op_type == item]
            )
        elif node and self.view and not self.view.title.startswith(("Tree", "Flow")):
            self.go_to(node)
        elif node and (
            bodies := {**node.bodies, **({"function": node.function} if node.function else {})}
        ):
            self._pick(
                "Open which body?",
                list(bodies),
                lambda index: self._enter(list(bodies.values())[index]),
            )

    def _enter(self, body: Graph) -> None:
        self._remember()
        self._graph = body
        self.action_view(self._mode, keep_node=False)

    def _pick(self, title: str, options: list[str], then: Callable[[int], None]) -> None:
        self.ask(Choice(title, options[:500]), then) if len(options) > 1 else then(0)

    def action_unfold(self, wanted: bool) -> None:
        item = self.item
        if not (
            self.survey
            and self.view
            and self.view.title == "Tree"
            and isinstance(item, Node | Scope)
        ):
            return
        layout = self.survey.layout(self._graph)
        if not isinstance(item, Scope) or (item in layout.open) == wanted:
            around = item.parent if isinstance(item, Scope) else layout.homes[item]
            if around and not wanted:
                self.table.move_to(self.view.items.index(around))
            return
        layout.open ^= {item}
        self._show(views.tree_view(self.survey, layout), self.table.cursor)

    def action_follow(self, forward: bool) -> None:
        if node := self.node:
            makers = (value.producer for value in values_read(node) if not value.tensor)
            nodes = node.users if forward else list(dict.fromkeys(filter(None, makers)))
            if nodes:
                self._pick(
                    "Go to",
                    [f"{n.op_type}  {n.label}" for n in nodes],
                    lambda index: self.go_to(nodes[index]),
                )
            else:
                self.tell(f"No node comes {'after' if forward else 'before'} this one.")

    def action_peak(self) -> None:
        if self.survey and self.survey.cost.peak_node:
            self.go_to(self.survey.cost.peak_node)

    def action_search(self) -> None:
        def find(survey: Survey, values: list[str]) -> None:
            self.tasks.start(
                "search",
                lambda _: search(survey.model.graph, values[0]),
                partial(self._list, values[0]),
                self.fail,
            )

        if self.survey:
            self.ask(
                Form("Search", Field("Words of a node's name, operator or tensors")),
                partial(find, self.survey),
            )

    def action_dims(self) -> None:
        def choose(model: Model, values: list[str]) -> None:
            self._given = canonical_dims(model.inputs, parse_single_dims(values[0].split()))
            self.browse(model)

        if model := self._model:
            shown = format_dims({name: self._dims[name] for name in free_dims(model.inputs)})
            self.ask(
                Form("Dimensions", Field("NAME=N, or INPUT=1x4 for a whole shape", shown)),
                partial(choose, model),
            )

    def action_weights(self) -> None:
        node = self.node
        tensors = (
            [v.tensor for v in (*node.inputs, *node.outputs) if v and v.tensor] if node else []
        )
        if not tensors:
            self.tell("Select a node that has weights.")
            return
        self.tasks.start(
            "weights",
            lambda _: [(tensor, tensor.statistics(_HISTOGRAM_BINS)) for tensor in tensors[:8]],
            lambda found: self.details.show(partial(weight_details, found)),
            self.fail,
            "Reading weights",
        )

    def action_profile(self) -> None:
        def choose(values: list[str]) -> None:
            self._targets = values[0]
            self.when_open(self._profile)

        self.ask(
            Form(
                "Profile",
                Field(
                    "A target, or two to see side by side",
                    self._targets,
                    "the config's; or cpu openvino",
                ),
            ),
            choose,
        )

    def _profile(self, project: Project) -> None:
        survey, given = self._original or self.survey, self._given
        if survey is None:
            return
        named = split_targets(self._targets)[:2]
        targets: list[Target | None] = [typed_target(project, text) for text in named]

        def work(job: Job) -> list[Profile]:
            sample = make_sample(project, given)
            return [
                profile(project, target, sample, job, survey.model.graph)
                for target in targets or [None]
            ]

        def done(profiles: list[Profile]) -> None:
            survey.set_profiles(profiles)
            if survey is self.survey:
                self.action_view("hottest")
            self.tell(" ".join(describe_profile(profiles[0])[:2]))

        self.measure("Profiling", work, done)

    def action_cpu_nodes(self) -> None:
        if not (self.survey and self.survey.profiles):
            self.tell("Press p to profile the model first.")
            return
        found = self.survey.profiles[0]
        names = {placed.name for placed in found.cpu_nodes}
        self._list(
            "Left on CPU",
            [node for node in self.survey.model.graph.walk() if node.name and node.name in names],
        )
        self.tell("; ".join(cpu_ops_text(placed.op for placed in found.cpu_nodes)))

    def action_optimized(self) -> None:
        if self._original:
            self._adopt(self._original)
        elif survey := self.survey:
            self.when_open(
                lambda project: self.tasks.start(
                    "survey",
                    partial(saving.survey_optimized, project, survey),
                    self._adopt,
                    self.fail,
                    "Optimizing",
                )
            )

    def action_export(self) -> None:
        def write(survey: Survey, kind: int, values: list[str]) -> None:
            self.tasks.start(
                "export",
                lambda _: saving.export(survey, kind, values),
                lambda path: self.tell(f"Wrote {path}.", "success"),
                self.fail,
                "Writing",
            )

        if survey := self.survey:
            self.ask(
                Choice("Export", saving.EXPORTS),
                lambda kind: self.ask(
                    saving.export_form(kind, self.node), partial(write, survey, kind)
                ),
            )
