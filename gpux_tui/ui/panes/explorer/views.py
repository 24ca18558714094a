"""The ways of listing a graph. Each makes a row only when it is drawn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gpux_tui.base.text import UNKNOWN, format_count, format_ms, plural
from gpux_tui.model.analysis.cost import Cost
from gpux_tui.model.analysis.describing import compact_shape, ranked_ops
from gpux_tui.model.analysis.scopes import Scope
from gpux_tui.model.diff.differences import NodeDifference
from gpux_tui.model.graph import Node
from gpux_tui.profile.alignment import align_groups, align_kernels
from gpux_tui.profile.attribution import Kernel
from gpux_tui.profile.graph_comparison import GraphComparison, ScopeDiff
from gpux_tui.profile.limit.describing import format_share
from gpux_tui.profile.limit.roofline import Step
from gpux_tui.profile.profiler import Profile
from gpux_tui.providers.catalogue import short_name
from gpux_tui.ui.bars import safe
from gpux_tui.ui.panes.explorer.figures import (
    SENSITIVITY_COLUMNS,
    cost_figures,
    figure_columns,
    figures_of,
    merged_text,
    sensitivity_figures,
    time_bar,
    time_columns,
)
from gpux_tui.ui.panes.explorer.layout import GraphLayout
from gpux_tui.ui.panes.explorer.survey import Survey
from gpux_widgets.charts import bar
from gpux_widgets.table import Cells, Column

DiffItem = GraphComparison | ScopeDiff | NodeDifference
# A string is an operator's name.
ViewItem = Node | Scope | Kernel | Profile | Step | DiffItem | str
_NAME = Column("name", 20, grows=True)
_FULL_NAME = Column("name", 24, grows=True, keeps_end=True)
_OPERATOR = Column("operator", 13)
_SHAPE = Column("output", 14, spare=4)
_BAR_WIDTH = 8


@dataclass(frozen=True)
class View:
    title: str
    columns: Sequence[Column]
    items: Sequence[ViewItem]
    cells: Callable[[Any], Cells]  # This makes the row of one of the items.
    placeholder: str = "This graph has no nodes."

    def row(self, index: int) -> Cells:
        return self.cells(self.items[index])


def _operator(node: Node) -> Text:
    if node.bodies or node.function:
        return safe(f"{node.op_type} ↳")
    return safe(node.op_type)


def _shape(node: Node) -> Text:
    return safe(compact_shape(node.outputs[0]) if node.outputs else "", "dim")


def _indent_inside(scope: Scope | None) -> str:
    """Return the indentation of a scope's children."""
    depth = 0
    while scope is not None:
        depth += 1
        scope = scope.parent
    return " " * depth


def _scope_cells(survey: Survey, layout: GraphLayout, scope: Scope) -> Cells:
    if scope.name:
        name = scope.name
    elif layout.graph is survey.model.graph:
        name = survey.model.path.name
    else:
        name = layout.graph.name
    arrow = "▾" if scope in layout.expanded else "▸"
    label = safe(f"{_indent_inside(scope.parent)}{arrow} {name}", "bold")
    if scope.repeats:
        size = safe(f"×{scope.repeats} blocks", "bold")
    else:
        size = safe(plural(survey.cost_of(scope).nodes, "node"), "dim")
    return [label, size, "", *figures_of(survey, scope)]


def _tree_node_cells(survey: Survey, layout: GraphLayout, node: Node) -> Cells:
    scope = layout.scope_of[node]
    name = node.label.removeprefix("/").removeprefix(f"{scope.path[1:]}/")
    label = safe(f"{_indent_inside(scope)}  {name}")
    return [label, _operator(node), _shape(node), *figures_of(survey, node)]


def tree_view(survey: Survey, layout: GraphLayout) -> View:
    items: list[ViewItem] = []

    def add_scope(scope: Scope) -> None:
        items.append(scope)
        if scope not in layout.expanded:
            return
        for child in layout.shown_children(scope):
            if isinstance(child, Scope):
                add_scope(child)
            else:
                items.append(child)

    def cells(item: Node | Scope) -> Cells:
        if isinstance(item, Scope):
            return _scope_cells(survey, layout, item)
        return _tree_node_cells(survey, layout, item)

    add_scope(layout.root)
    return View("Tree", [_NAME, _OPERATOR, _SHAPE, *figure_columns(survey)], items, cells)


def flow_view(survey: Survey, layout: GraphLayout) -> View:
    def cells(node: Node) -> Cells:
        lanes = layout.lanes.draw(layout.flow_rows[node])
        return [lanes, _operator(node), safe(node.label), _shape(node), *figures_of(survey, node)]

    lanes_column = Column("", layout.lanes.width)
    columns = [lanes_column, _OPERATOR, _FULL_NAME, _SHAPE, *figure_columns(survey)]
    return View("Flow", columns, layout.flow, cells)


def list_view(survey: Survey, title: str, nodes: Sequence[Node]) -> View:
    def cells(node: Node) -> Cells:
        return [safe(node.label), _operator(node), _shape(node), *figures_of(survey, node)]

    columns = [_FULL_NAME, _OPERATOR, _SHAPE, *figure_columns(survey)]
    placeholder = "Nothing matches. Press / to search again, or t to see the tree."
    return View(f"{title}: {plural(len(nodes), 'node')}", columns, nodes, cells, placeholder)


def _other_form(survey: Survey) -> tuple[str, Mapping[str, int]]:
    """Return the name and the operator counts of the form of the model that is not on screen."""
    if survey.original:
        return "original", survey.original.ops
    if survey.profiles:
        return "optimized", survey.profiles[0].optimized_ops
    return "", {}


def operator_view(survey: Survey) -> View:
    times_by_op = align_groups(survey.profiles, "operator")
    other_title, other_counts = _other_form(survey)
    ops = list(dict.fromkeys([*times_by_op, *ranked_ops(survey.cost), *other_counts]))

    def cells(op: str) -> Cells:
        cost = survey.cost.by_op.get(op, Cost())
        row: list[Text | str] = [safe(op), f"{cost.nodes:,}"]
        if other_counts:
            row.append(f"{other_counts.get(op, 0):,}")
        row += cost_figures(survey, cost)
        row += sensitivity_figures(survey, op)
        if survey.profiles:
            times = times_by_op.get(op) or [None] * len(survey.profiles)
            row += [format_ms(elapsed_ms) for elapsed_ms in times]
            row.append(time_bar(survey, times[0] or 0))
            row.append("")  # An operator's nodes may have run on several providers.
        return row

    columns = [Column("operator", 21, grows=True), Column("nodes", 6, right=True)]
    if other_counts:
        columns.append(Column(other_title, 9, right=True))
    columns += figure_columns(survey)
    return View("Operators", columns, ops, cells)


def sensitivity_view(survey: Survey) -> View:
    max_sensitivity = max((layer.sensitivity for layer in survey.layers.values()), default=0)

    def cells(node: Node) -> Cells:
        share = survey.layers[node].sensitivity / (max_sensitivity or 1)
        figures = sensitivity_figures(survey, node)
        return [safe(node.label), _operator(node), *figures, bar(share, _BAR_WIDTH)]

    columns = [_FULL_NAME, _OPERATOR, *SENSITIVITY_COLUMNS, Column("", _BAR_WIDTH, spare=1)]
    placeholder = "None of the ranked layers is in this graph."
    return View("Most sensitive", columns, list(survey.layers), cells, placeholder)


def _kernel_time_text(kernel: Kernel, profile: Profile, elapsed_ms: float | None) -> str:
    """Describe the time that a kernel's node took in a profile, which may be another target's."""
    counterpart = profile.by_node.get(kernel.owner) if kernel.owner else None
    if counterpart and elapsed_ms is None:
        return merged_text(counterpart)
    if counterpart and counterpart.guess and counterpart is not kernel:
        return f"{format_ms(elapsed_ms)}?"
    return format_ms(elapsed_ms)


def hot_view(survey: Survey) -> View:
    placeholder = "Press p to profile the model."
    if not survey.profiles:
        return View("Hottest", (), (), lambda _: (), placeholder)
    first_profile = survey.profiles[0]
    max_ms = max((kernel.time_ms for kernel in first_profile.kernels), default=0)
    aligned = align_kernels(survey.profiles)
    times_by_kernel = {id(row.kernel): row.times for row in aligned}

    def cells(kernel: Kernel) -> Cells:
        times = times_by_kernel[id(kernel)]
        first_ms = times[0]
        length = bar((first_ms or 0) / (max_ms or 1), _BAR_WIDTH)
        share = UNKNOWN if first_ms is None else f"{first_ms / (first_profile.total_ms or 1):.0%}"
        row: list[Text | str] = [safe(kernel.label), safe(kernel.op), short_name(kernel.provider)]
        row += [length, share]
        for profile, elapsed_ms in zip(survey.profiles, times, strict=True):
            row.append(_kernel_time_text(kernel, profile, elapsed_ms))
        return row

    columns = [
        Column("kernel", 30, grows=True, keeps_end=True),
        _OPERATOR,
        Column("ran on", 8, spare=1),
        Column("", _BAR_WIDTH, spare=2),
        Column("share", 5, right=True),
        *time_columns(survey),
    ]
    return View("Hottest", columns, [row.kernel for row in aligned], cells, placeholder)


def _limit_cells(item: Profile | Step) -> Cells:
    if isinstance(item, Step):
        macs = format_count(item.work.total_macs) if item.work.total_macs else ""
        return [safe(f"  {item.name}"), item.bound, macs, format_ms(item.time_ms), ""]
    target = safe(item.target, "bold")
    limit = item.limit
    if limit is None:
        return [target, "", "", "", UNKNOWN]
    macs = format_count(limit.work.total_macs)
    return [target, "", macs, format_ms(limit.time_ms), safe(format_share(limit.share), "bold")]


def limit_view(survey: Survey) -> View:
    """List each profiled target with its share of the limit, and under it its steps."""
    items: list[ViewItem] = []
    for profile in survey.profiles:
        items.append(profile)
        if profile.limit:
            items += profile.limit.steps
    columns = [
        _FULL_NAME,
        Column("bound by", 8),
        Column("MACs", 6, right=True, spare=1),
        Column("time", 9, right=True),
        Column("of limit", 8, right=True),
    ]
    return View("Limit", columns, items, _limit_cells, "Press p to profile the model.")


RANKINGS = {
    "operators": operator_view,
    "hottest": hot_view,
    "sensitive": sensitivity_view,
    "limit": limit_view,
}
