"""Moving about in a graph: views, scopes, edges, bodies and the way back."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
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

if TYPE_CHECKING:  # this is on screen before the core is imported
    from gpux_tui.model.analysis.scopes import Scope
    from gpux_tui.model.graph import Graph, Node
    from gpux_tui.ui.panes.explorer import views
    from gpux_tui.ui.panes.explorer.survey import Survey

_TALL_ROWS = 16


class GraphBrowser(Pane):
    def __init__(self, tasks: BackgroundJobs) -> None:
        super().__init__(tasks)
        self.first = self.table = LongTable("Model", "Reading the model…")
        self.details = TextView(title="Details")
        self.survey: Survey | None = None
        self.view: views.View | None = None
        self._mode = "tree"
        self._graph: Graph
        self._trail: deque[tuple[Graph, str, views.View, int]] = deque(maxlen=50)

    def compose(self) -> ComposeResult:
        yield from (self.table, self.details)

    @property
    def item(self) -> views.ViewItem | None:
        return self.view.items[self.table.cursor] if self.view and self.view.items else None

    @property
    def node(self) -> Node | None:
        from gpux_tui.model.graph import Node
        from gpux_tui.profile.attribution import Kernel

        if isinstance(item := self.item, Kernel):
            return next(iter(item.members), None)
        return item if isinstance(item, Node) else None

    def _show(self, view: views.View, cursor: int = 0) -> None:
        assert self.survey is not None
        self.view = view
        place = "" if self._graph is self.survey.model.graph else f" in {self._graph.name}"
        self.table.border_title = safe(
            view.title + place + ", optimized" * bool(self.survey.original)
        )
        layout, dims = self.survey.layout(self._graph), format_dims(self.survey.model.dims)
        hides = view.title == "Tree" and layout.minor and not layout.shows_minor
        hidden = f"a shows {plural(len(layout.minor), 'shape node')}  " if hides else ""
        self.table.border_subtitle = safe(f"{hidden}{dims}".strip())
        self.table.placeholder = view.empty
        self.table.show(view.columns, len(view.items), view.row, cursor)

    def on_long_table_highlighted(self) -> None:
        from gpux_tui.ui.panes.explorer.details import details

        if self.survey and (item := self.item) is not None:
            self.details.show(
                partial(details, self.survey, item, self.details.size.height >= _TALL_ROWS)
            )

    def action_view(self, mode: str, keep_node: bool = True) -> None:
        from gpux_tui.ui.panes.explorer import views

        if (survey := self.survey) is None:
            return
        node = self.node if keep_node else None
        self._mode = mode
        if mode in views.RANKINGS:
            self._show(views.RANKINGS[mode](survey))
        elif node:
            self._reveal(node)
        else:
            make = views.flow_view if mode == "flow" else views.tree_view
            self._show(make(survey, survey.layout(self._graph)))

    def _reveal(self, node: Node) -> None:
        from gpux_tui.ui.panes.explorer import views

        assert self.survey is not None
        self._graph = node.graph
        layout = self.survey.layout(node.graph)
        if self._mode == "flow" and node in layout.flow_rows:
            self._show(views.flow_view(self.survey, layout), layout.flow_rows[node])
            return
        self._mode = "tree"
        layout.shows_minor |= node in layout.minor
        scope: Scope | None = layout.homes[node]
        while scope:
            layout.open.add(scope)
            scope = scope.parent
        view = views.tree_view(self.survey, layout)
        self._show(view, view.items.index(node))

    def action_all_nodes(self) -> None:
        from gpux_tui.ui.panes.explorer import views

        if self.survey:
            layout, item = self.survey.layout(self._graph), self.item
            self._mode, layout.shows_minor = "tree", not layout.shows_minor
            view = views.tree_view(self.survey, layout)
            self._show(view, view.items.index(item) if item in view.items else 0)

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
        from gpux_tui.ui.panes.explorer import views

        if self.survey:
            self._remember()
            self._show(views.list_view(self.survey, title, nodes))

    def on_long_table_selected(self) -> None:
        from gpux_tui.model.analysis.scopes import Scope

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
        from gpux_tui.model.analysis.scopes import Scope
        from gpux_tui.model.graph import Node
        from gpux_tui.ui.panes.explorer import views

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
        if wanted and item.repeats and isinstance(first := item.children[0], Scope):
            layout.open.add(first)  # it stands for them all
        self._show(views.tree_view(self.survey, layout), self.table.cursor)

    def action_follow(self, forward: bool) -> None:
        from gpux_tui.model.graph import values_read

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
        from gpux_tui.model.analysis.scopes import search

        def find(survey: Survey, values: list[str]) -> None:
            self.work(
                "search",
                lambda _: search(survey.model.graph, values[0]),
                partial(self._list, values[0]),
            )

        if self.survey:
            self.ask(
                Form("Search", Field("Words from a node's name, operator or tensors")),
                partial(find, self.survey),
            )
