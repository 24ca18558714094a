"""Moving about in a graph: views, scopes, edges, bodies and the way back."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from textual.app import ComposeResult

from gpux_tui.base.text import format_dims, plural
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.bars import safe
from gpux_tui.ui.dialogs import Choice, Field, Form
from gpux_tui.ui.panes.pane import Pane
from gpux_widgets.lines import TextView
from gpux_widgets.table import LongTable

if TYPE_CHECKING:  # This module is on screen before the core is imported.
    from gpux_tui.model.graph import Graph, Node
    from gpux_tui.ui.panes.explorer import views
    from gpux_tui.ui.panes.explorer.survey import Survey

_MIN_TALL_DETAILS_HEIGHT = 16
_MAX_HISTORY = 50
_MAX_CHOICES = 500


@dataclass(frozen=True)
class _Visit:
    """A point in the browser's history, to which Backspace returns."""

    graph: Graph
    mode: str
    view: views.View
    cursor: int


def _producers(node: Node) -> list[Node]:
    """Return each node that feeds this one, once, leaving out those that only hold a weight."""
    from gpux_tui.model.graph import values_read

    producers = [
        value.producer for value in values_read(node) if value.producer and not value.tensor
    ]
    return list(dict.fromkeys(producers))


class GraphBrowser(Pane):
    """The part of the Model pane that lists a graph and moves about in it."""

    def __init__(self, background: BackgroundJobs) -> None:
        super().__init__(background)
        self.table = LongTable("Model", "Reading the model…")
        self.first = self.table
        self.details = TextView(title="Details")
        self.survey: Survey | None = None
        self.view: views.View | None = None
        self._mode = "tree"  # It is "tree", "flow", or a key of views.RANKINGS.
        self._graph: Graph  # The main graph or one of its bodies. It is set with the survey.
        self._history: deque[_Visit] = deque(maxlen=_MAX_HISTORY)

    def compose(self) -> ComposeResult:
        yield self.table
        yield self.details

    @property
    def item(self) -> views.ViewItem | None:
        """The item under the cursor."""
        if self.view and self.view.items:
            return self.view.items[self.table.cursor]
        return None

    @property
    def node(self) -> Node | None:
        """The node under the cursor. A kernel stands for the first of its nodes."""
        from gpux_tui.model.graph import Node
        from gpux_tui.profile.attribution import Kernel

        item = self.item
        if isinstance(item, Kernel) and item.members:
            return item.members[0]
        return item if isinstance(item, Node) else None

    def _title_of(self, view: views.View, survey: Survey) -> str:
        title = view.title
        if survey.part:
            title += f", {survey.part}"
        if self._graph is not survey.model.graph:
            title += f" in {self._graph.name}"
        if survey.original:
            title += ", optimized"
        return title

    def _subtitle_of(self, view: views.View, survey: Survey) -> str:
        layout = survey.layout(self._graph)
        subtitle = format_dims(survey.model.dims)
        if view.title == "Tree" and layout.shape_nodes and not layout.shows_shape_nodes:
            subtitle = f"a shows {plural(len(layout.shape_nodes), 'shape node')}  {subtitle}"
        return subtitle.strip()

    def _show(self, view: views.View, cursor: int = 0) -> None:
        assert self.survey is not None
        self.view = view
        self.set_class(view.title == "Limit", "-plotting")
        self.table.border_title = safe(self._title_of(view, self.survey))
        self.table.border_subtitle = safe(self._subtitle_of(view, self.survey))
        self.table.placeholder = view.placeholder
        self.table.show(view.columns, len(view.items), view.row, cursor)

    def on_long_table_highlighted(self) -> None:
        from gpux_tui.ui.panes.explorer.details import details

        item = self.item
        if self.survey and item is not None:
            is_tall = self.details.size.height >= _MIN_TALL_DETAILS_HEIGHT
            if self.has_class("-plotting"):  # The details may not have grown yet.
                is_tall = self.is_tall
            self.details.show(partial(details, self.survey, item, is_tall))

    def action_view(self, mode: str, keep_node: bool = True) -> None:
        from gpux_tui.ui.panes.explorer import views

        survey = self.survey
        if survey is None:
            return
        node = self.node if keep_node else None
        self._mode = mode
        if mode in views.RANKINGS:
            self._show(views.RANKINGS[mode](survey))
        elif node:
            self._reveal(node)
        elif mode == "flow":
            self._show(views.flow_view(survey, survey.layout(self._graph)))
        else:
            self._show(views.tree_view(survey, survey.layout(self._graph)))

    def _reveal(self, node: Node) -> None:
        """Put the cursor on a node: in the flow if that is shown and has it, else in the tree."""
        from gpux_tui.ui.panes.explorer import views

        assert self.survey is not None
        self._graph = node.graph
        layout = self.survey.layout(node.graph)
        if self._mode == "flow" and node in layout.flow_rows:
            self._show(views.flow_view(self.survey, layout), layout.flow_rows[node])
            return
        self._mode = "tree"
        layout.reveal(node)
        view = views.tree_view(self.survey, layout)
        self._show(view, view.items.index(node))

    def action_all_nodes(self) -> None:
        from gpux_tui.ui.panes.explorer import views

        if self.survey is None:
            return
        item = self.item
        layout = self.survey.layout(self._graph)
        layout.shows_shape_nodes = not layout.shows_shape_nodes
        self._mode = "tree"
        view = views.tree_view(self.survey, layout)
        cursor = view.items.index(item) if item in view.items else 0
        self._show(view, cursor)

    def _push_history(self) -> None:
        if self.view:
            self._history.append(_Visit(self._graph, self._mode, self.view, self.table.cursor))

    def action_back(self) -> None:
        if self._history:
            visit = self._history.pop()
            self._graph = visit.graph
            self._mode = visit.mode
            self._show(visit.view, visit.cursor)

    def go_to(self, node: Node) -> None:
        self._push_history()
        self._reveal(node)

    def go_to_label(self, label: str) -> None:
        if self.survey is None:
            return
        for node in self.survey.model.graph.walk():
            if node.label == label:
                self.go_to(node)
                return

    def _list_nodes(self, title: str, nodes: list[Node]) -> None:
        from gpux_tui.ui.panes.explorer import views

        if self.survey:
            self._push_history()
            self._show(views.list_view(self.survey, title, nodes))

    def on_long_table_selected(self) -> None:
        self._select()

    def _select(self) -> None:
        from gpux_tui.model.analysis.scopes import Scope

        if self.survey is None or self.view is None:
            return
        item = self.item
        node = self.node
        if isinstance(item, Scope):
            is_expanded = item in self.survey.layout(self._graph).expanded
            self.action_unfold(not is_expanded)
        elif isinstance(item, str):
            all_nodes = self.survey.model.graph.walk()
            self._list_nodes(item, [other for other in all_nodes if other.op_type == item])
        elif node and self.view.title in ("Tree", "Flow"):
            self._open_body(node)
        elif node:
            self.go_to(node)

    def _open_body(self, node: Node) -> None:
        """Browse a subgraph of a node, or the function that it calls, if it has either."""
        bodies = dict(node.bodies)
        if node.function:
            bodies["function"] = node.function
        names = list(bodies)

        def enter(index: int) -> None:
            self._push_history()
            self._graph = bodies[names[index]]
            self.action_view(self._mode, keep_node=False)

        if bodies:
            self._pick("Open which body?", names, enter)

    def _pick(self, title: str, options: list[str], then: Callable[[int], None]) -> None:
        """Pass `then` the index of an option, asking only if there is more than one."""
        if len(options) > 1:
            self.ask(Choice(title, options[:_MAX_CHOICES]), then)
        else:
            then(0)

    def action_unfold(self, expand: bool) -> None:
        """Expand or collapse the selected scope. With nothing to collapse, go to the parent."""
        from gpux_tui.model.analysis.scopes import Scope
        from gpux_tui.model.graph import Node
        from gpux_tui.ui.panes.explorer import views

        if self.survey is None or self.view is None or self.view.title != "Tree":
            return
        item = self.item
        if not isinstance(item, Node | Scope):
            return
        layout = self.survey.layout(self._graph)
        if isinstance(item, Scope) and expand != (item in layout.expanded):
            if expand:
                layout.expand(item)
            else:
                layout.expanded.remove(item)
            self._show(views.tree_view(self.survey, layout), self.table.cursor)
        elif not expand:
            parent = item.parent if isinstance(item, Scope) else layout.scope_of[item]
            if parent:
                self.table.move_to(self.view.items.index(parent))

    def action_follow(self, forward: bool) -> None:
        node = self.node
        if node is None:
            return
        neighbours = node.users if forward else _producers(node)
        if not neighbours:
            self.tell(f"No node comes {'after' if forward else 'before'} this one.")
            return
        options = [f"{neighbour.op_type}  {neighbour.label}" for neighbour in neighbours]
        self._pick("Go to", options, lambda index: self.go_to(neighbours[index]))

    def action_peak(self) -> None:
        if self.survey and self.survey.cost.peak_node:
            self.go_to(self.survey.cost.peak_node)

    def action_search(self) -> None:
        from gpux_tui.model.analysis.scopes import search

        if self.survey is None:
            return
        graph = self.survey.model.graph

        def find(values: list[str]) -> None:
            query = values[0]
            self.work("search", lambda _: search(graph, query), partial(self._list_nodes, query))

        self.ask(Form("Search", Field("Words from a node's name, operator or tensors")), find)
