"""The ways of listing a graph. Each makes a row only when it is drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gpux_tui.base.text import UNKNOWN, format_ms, plural, printable
from gpux_tui.model.analysis.cost import Cost
from gpux_tui.model.analysis.describing import compact_shape, cost_cells, ranked_ops
from gpux_tui.model.analysis.scopes import Scope
from gpux_tui.model.graph import Node
from gpux_tui.profile.alignment import align_groups, align_kernels
from gpux_tui.profile.attribution import Kernel
from gpux_tui.profile.sensitivity import format_sensitivity
from gpux_tui.providers.catalogue import short_name
from gpux_tui.ui.bars import safe
from gpux_tui.ui.panes.explorer.survey import Layout, Survey
from gpux_widgets.charts import bar, thin_bar
from gpux_widgets.palette import colour_of
from gpux_widgets.table import Cells, Column

ViewItem = Node | Scope | Kernel | str  # a string is an operator
_NAME = Column("name", 20, grows=True)
_FULL_NAME = Column("name", 24, grows=True, keeps_end=True)
_OPERATOR = Column("operator", 13)
_BAR = 6
_SHAPE = Column("output", 14, spare=4)
_PRECISION, _SENSITIVITY = Column("precision", 9), Column("sensitivity", 11, right=True)
_COSTS = (
    Column("params", 6, right=True, spare=2),
    Column("MACs", 6, right=True, spare=1),
    Column("activ.", 8, right=True, spare=5),
)


@dataclass(frozen=True)
class View:
    title: str
    columns: Sequence[Column]
    items: Sequence[ViewItem]
    cells: Callable[[Any], Cells]
    empty: str = "This graph has no nodes."

    def row(self, index: int) -> Cells:
        return self.cells(self.items[index])


def _operator(node: Node) -> Text:
    return safe(node.op_type + " ↳" * bool(node.bodies or node.function))


def _shape(node: Node) -> Text:
    return safe(compact_shape(node.outputs[0]) if node.outputs else "", "dim")


def _time_columns(survey: Survey) -> list[Column]:
    return [
        Column(printable(each.target), max(9, len(each.target[:16])), right=True, keeps_end=True)
        for each in survey.profiles
    ]


def _figure_columns(survey: Survey) -> list[Column]:
    is_split = any(len(profile.placement) > 1 for profile in survey.profiles[:1])
    ranked = [_PRECISION, _SENSITIVITY] if survey.sensitivity else []
    cost = Column("cost", _BAR, spare=3 if survey.profiles else 1)
    times = [*_time_columns(survey), *[Column("time", _BAR, spare=1)] * bool(survey.profiles)]
    return [*_COSTS[:2], cost, _COSTS[2], *ranked, *times, *[Column("ran on", 8)] * is_split]


def _cost_cells(survey: Survey, cost: Cost) -> list[Text | str]:
    """The bar is the share of the arithmetic, or of the weights in a model that has none."""
    total = survey.cost.total
    share = cost.macs / total.macs if total.macs else cost.parameters / (total.parameters or 1)
    parameters, macs, activations = cost_cells(cost)
    return [parameters, macs, Text(thin_bar(share, _BAR), colour_of(0)), activations]


def _time_bar(survey: Survey, milliseconds: Callable[[], float]) -> list[Text]:
    shares = (milliseconds() / (first.total_ms or 1) for first in survey.profiles[:1])
    return [Text(thin_bar(share, _BAR), colour_of(1)) for share in shares]


def _time_text(survey: Survey, item: Node | Scope, which: int) -> str:
    elapsed = survey.time_of(item, which)
    kernel = survey.profiles[which].by_node.get(item) if isinstance(item, Node) else None
    if kernel and kernel.owner is not item:
        return "partition" if kernel.partition else "fused?"
    return format_ms(elapsed) + "?" * bool(kernel and kernel.guess) if elapsed or kernel else ""


def _rank_cells(survey: Survey, item: ViewItem) -> list[str]:
    if not survey.sensitivity:
        return []
    if not isinstance(item, Node):
        return ["", ""]
    layer = survey.layers.get(item)
    return [survey.precision_of(item), format_sensitivity(layer.sensitivity) if layer else ""]


def _figures(survey: Survey, item: Node | Scope) -> list[Text | str]:
    cells = [*_cost_cells(survey, survey.cost_of(item)), *_rank_cells(survey, item)]
    cells += [_time_text(survey, item, which) for which in range(len(survey.profiles))]
    cells += _time_bar(survey, lambda: survey.time_of(item, 0))
    kernel = (
        survey.profiles[0].by_node.get(item) if survey.profiles and isinstance(item, Node) else None
    )
    return [*cells, short_name(kernel.provider) if kernel else ""]


def tree_view(survey: Survey, layout: Layout) -> View:
    items: list[ViewItem] = []

    def add(scope: Scope) -> None:
        items.append(scope)
        for child in layout.shown_in(scope) if scope in layout.open else ():
            add(child) if isinstance(child, Scope) else items.append(child)

    def depth(scope: Scope | None) -> int:
        return 0 if scope is None else 1 + depth(scope.parent)

    def cells(item: Node | Scope) -> Cells:
        if isinstance(item, Scope):
            name = item.name or (
                survey.model.path.name if layout.graph is survey.model.graph else layout.graph.name
            )
            label = safe(
                f"{' ' * depth(item.parent)}{'▾' if item in layout.open else '▸'} {name}", "bold"
            )
            nodes = safe(plural(survey.cost_of(item).nodes, "node"), "dim")
            return [
                label,
                safe(f"×{item.repeats} blocks", "bold") if item.repeats else nodes,
                "",
                *_figures(survey, item),
            ]
        home = layout.homes[item]
        name = item.label.removeprefix("/").removeprefix(f"{home.path[1:]}/")
        return [
            safe(f"{' ' * depth(home)}  {name}"),
            _operator(item),
            _shape(item),
            *_figures(survey, item),
        ]

    add(layout.root)
    return View("Tree", [_NAME, _OPERATOR, _SHAPE, *_figure_columns(survey)], items, cells)


def flow_view(survey: Survey, layout: Layout) -> View:
    def cells(node: Node) -> Cells:
        lanes = layout.lanes.draw(layout.flow_rows[node])
        return [
            lanes,
            _operator(node),
            safe(node.label),
            _shape(node),
            *_figures(survey, node),
        ]

    columns = [
        Column("", layout.lanes.width),
        _OPERATOR,
        _FULL_NAME,
        _SHAPE,
        *_figure_columns(survey),
    ]
    return View("Flow", columns, layout.flow, cells)


def list_view(survey: Survey, title: str, nodes: Sequence[Node]) -> View:
    def cells(node: Node) -> Cells:
        return [safe(node.label), _operator(node), _shape(node), *_figures(survey, node)]

    columns = [_FULL_NAME, _OPERATOR, _SHAPE, *_figure_columns(survey)]
    return View(
        f"{title}: {plural(len(nodes), 'node')}",
        columns,
        nodes,
        cells,
        "Nothing matches. Press / to search again, or t to see the tree.",
    )


def operator_view(survey: Survey) -> View:
    by_op = survey.cost.by_op
    times = align_groups(survey.profiles, "operator")
    other = (
        survey.original.ops
        if survey.original
        else survey.profiles[0].optimized_ops
        if survey.profiles
        else {}
    )
    ops = list(dict.fromkeys([*times, *ranked_ops(survey.cost), *other]))

    def cells(op: str) -> Cells:
        cost = by_op.get(op, Cost())
        elapsed = times.get(op) or [None] * len(survey.profiles)
        counts = [f"{cost.nodes:,}", *[f"{other.get(op, 0):,}"] * bool(other)]
        return [
            safe(op),
            *counts,
            *_cost_cells(survey, cost),
            *_rank_cells(survey, op),
            *map(format_ms, elapsed),
            *_time_bar(survey, lambda: elapsed[0] or 0),
            "",
        ]

    beside = [Column("original" if survey.original else "optimized", 9, right=True)] * bool(other)
    columns = [
        Column("operator", 21, grows=True),
        Column("nodes", 6, right=True),
        *beside,
        *_figure_columns(survey),
    ]
    return View("Operators", columns, ops, cells)


def sensitivity_view(survey: Survey) -> View:
    most = max((layer.sensitivity for layer in survey.layers.values()), default=0) or 1

    def cells(node: Node) -> Cells:
        share = bar(survey.layers[node].sensitivity / most, 8)
        return [safe(node.label), _operator(node), *_rank_cells(survey, node), share]

    columns = [_FULL_NAME, _OPERATOR, _PRECISION, _SENSITIVITY, Column("", 8, spare=1)]
    empty = "None of the ranked layers is in this graph."
    return View("Most sensitive", columns, list(survey.layers), cells, empty)


def hot_view(survey: Survey) -> View:
    empty = "Press p to profile the model."
    if not survey.profiles:
        return View("Hottest", (), (), lambda _: (), empty)
    first = survey.profiles[0]
    longest = max((kernel.time_ms for kernel in first.kernels), default=0) or 1
    rows = align_kernels(survey.profiles)
    times_of = {id(row.kernel): row.times for row in rows}

    def time_text(kernel: Kernel, which: int) -> str:
        elapsed = times_of[id(kernel)][which]
        other = kernel.owner and survey.profiles[which].by_node.get(kernel.owner)
        if other and elapsed is None:
            return "partition" if other.partition else "fused?"
        if other and other.guess and other is not kernel:
            return f"{format_ms(elapsed)}?"
        return format_ms(elapsed)

    def cells(kernel: Kernel) -> Cells:
        in_first = times_of[id(kernel)][0]
        return [
            safe(kernel.label),
            safe(kernel.op),
            short_name(kernel.provider),
            bar((in_first or 0) / longest, 8),
            UNKNOWN if in_first is None else f"{in_first / (first.total_ms or 1):.0%}",
            *(time_text(kernel, which) for which in range(len(survey.profiles))),
        ]

    columns = [
        Column("kernel", 30, grows=True, keeps_end=True),
        _OPERATOR,
        Column("ran on", 8, spare=1),
        Column("", 8, spare=2),
        Column("share", 5, right=True),
        *_time_columns(survey),
    ]
    return View("Hottest", columns, [row.kernel for row in rows], cells, empty)


RANKINGS = {"operators": operator_view, "hottest": hot_view, "sensitive": sensitivity_view}
