"""Two graphs as rows: the whole, each scope, and the differences in the scopes that are open."""

from collections.abc import Iterator

from rich.text import Text

from gpux_tui.base.text import format_ms, plural
from gpux_tui.model.diff.differences import NodeDifference
from gpux_tui.model.graph import Node
from gpux_tui.profile import graph_tables
from gpux_tui.profile.alignment import Times
from gpux_tui.profile.graph_comparison import LETTERS, GraphComparison, ScopeDiff
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.panes.explorer.views import DiffItem, View
from gpux_widgets.table import Cells, Column

_MAX_LISTED_NODES = 60
_MAX_OPERATORS = 20
_MARKS = {"added": "+", "removed": "-", "fused": ">", "split": "<", "changed": "~"}
_LEVELS = {"added": "success", "removed": "error", "changed": "warning"}


def _brief(difference: NodeDifference) -> str:
    """Say in a few words what differs."""
    if difference.kind == "changed":
        first = difference.details[0]
        if first.kind in ("precision", "operator"):
            return f"{first.a} → {first.b}"
        return difference.summary
    if difference.kind in ("added", "removed"):
        return f"{difference.kind} {difference.op}"
    return f"{difference.kind}: {difference.summary}"


def diff_view(comparison: GraphComparison, expanded: set[str]) -> View:
    items: list[DiffItem] = [comparison]
    scope_names: dict[NodeDifference, str] = {}
    for scope in comparison.scopes:
        items.append(scope)
        if scope.name in expanded:
            items += sorted(scope.differences, key=lambda difference: difference.role is not None)
            scope_names |= dict.fromkeys(scope.differences, scope.name)

    def time_cells(times: Times) -> list[str]:
        return [*map(format_ms, times), graph_tables.time_change(times)]

    def cells(item: DiffItem) -> Cells:
        if isinstance(item, GraphComparison):
            count = safe(plural(len(item.diff.differences), "difference"), "bold")
            return [safe("A → B", "bold"), count, *time_cells(item.total_times)]
        if isinstance(item, ScopeDiff):
            arrow = "▾" if item.name in expanded else "▸"
            name = safe(f"{arrow if item.differences else ' '} {item.name}", "bold")
            return [name, safe(graph_tables.count_text(item), "dim"), *time_cells(item.times)]
        short_name = item.name.removeprefix("/").removeprefix(f"{scope_names[item]}/")
        mark = toned(f"  {_MARKS[item.kind]} ", _LEVELS.get(item.kind, ""))
        style = "dim" if item.role else ""
        name = Text.assemble(mark, safe(short_name, style))
        return [name, safe(_brief(item), style), *time_cells(comparison.times_of(item))]

    columns = [Column("scope or node", 26, grows=True), Column("difference", 26, grows=True)]
    if comparison.has_times:
        columns += [Column(f"time {letter}", 8, right=True) for letter in LETTERS]
        columns.append(Column("change", 9, right=True, spare=1))
    return View("Two graphs", columns, items, lambda item: cells(item)[: len(columns)])


def _whole_details(comparison: GraphComparison) -> Iterator[Text]:
    yield safe(comparison.diff.verdict, "bold")
    yield from map(safe, graph_tables.side_lines(comparison))
    if comparison.has_times:
        yield safe(graph_tables.time_sentence(comparison))
    for note in comparison.notes:
        yield toned(note, "warning")
    for detail in comparison.diff.model_details:
        yield safe(detail)
    for op, before, after, _ in graph_tables.operator_table(comparison).rows[:_MAX_OPERATORS]:
        yield safe(f"{op} {before} → {after}", "dim")


def _scope_details(scope: ScopeDiff) -> Iterator[Text]:
    yield safe(scope.name, "bold")
    yield safe(f"It has {plural(scope.nodes[0], 'node')} in A and {scope.nodes[1]:,} in B.")
    if scope.differences:
        yield safe(f"{graph_tables.count_text(scope)}. Enter opens or closes the list.")


def _node_lines(letter: str, nodes: tuple[Node, ...]) -> Iterator[Text]:
    for node in nodes[:_MAX_LISTED_NODES]:
        yield Text.assemble((f"{letter} ", "dim"), safe(f"{node.op_type}  {node.label}"))
    if len(nodes) > _MAX_LISTED_NODES:
        yield safe(f"and {plural(len(nodes) - _MAX_LISTED_NODES, 'more node')}", "dim")


def _difference_details(difference: NodeDifference) -> Iterator[Text]:
    yield safe(f"{difference.kind} {difference.op}  {difference.name}", "bold")
    yield from map(safe, difference.summary_parts)
    yield from _node_lines("A", difference.a)
    yield from _node_lines("B", difference.b)


def diff_details(item: DiffItem) -> Iterator[Text]:
    if isinstance(item, GraphComparison):
        return _whole_details(item)
    if isinstance(item, ScopeDiff):
        return _scope_details(item)
    return _difference_details(item)
