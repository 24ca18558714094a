"""A comparison of two graphs as rows of text, which the command, the pane and the report share."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpux_tui.base.text import UNKNOWN, format_dims, format_ms, plural
from gpux_tui.model.diff.differences import KINDS, NodeDifference
from gpux_tui.profile.alignment import Times
from gpux_tui.profile.graph_comparison import LETTERS, GraphComparison, ScopeDiff

_TIME_HEADERS = ("time A", "time B")


@dataclass(frozen=True)
class TextTable:
    headers: tuple[str, ...]
    rows: list[tuple[str, ...]]


def side_lines(comparison: GraphComparison) -> list[str]:
    return [
        f"{letter}: {label}, {plural(model.node_count, 'node')}"
        for letter, label, model in zip(LETTERS, comparison.labels, comparison.models, strict=True)
    ]


def time_sentence(comparison: GraphComparison) -> str:
    """Say what the times add up to, or nothing if there are none."""
    totals = [
        f"{format_ms(total)} in {letter}"
        for letter, total in zip(LETTERS, comparison.total_times, strict=True)
        if total is not None
    ]
    measured = next(filter(None, comparison.profiles), None)
    if measured is None:
        return ""
    sizes = f" at {format_dims(measured.dims)}" if measured.dims else ""
    return f"Profiled times add up to {' and '.join(totals)}{sizes}."


def time_change(times: Times) -> str:
    before, after = times
    if before is None or after is None:
        return UNKNOWN
    sign = "+" if after >= before else "-"
    return sign + format_ms(abs(after - before))


def _time_cells(comparison: GraphComparison, times: Times) -> list[str]:
    return [format_ms(time) for time in times] if comparison.has_times else []


def count_text(scope: ScopeDiff) -> str:
    counts = [f"{count:,} {kind}" for kind, count in scope.counts.items() if count]
    return ", ".join(counts)


def operator_table(comparison: GraphComparison) -> TextTable:
    """List the operators whose counts differ."""
    rows: list[tuple[str, ...]] = [
        (op, f"{before:,}", f"{after:,}", f"{after - before:+,}")
        for op, (before, after) in comparison.diff.ops.items()
        if before != after
    ]
    return TextTable(("operator", "A", "B", "change"), rows)


def scope_table(comparison: GraphComparison) -> TextTable:
    """List every scope if there are times, and else those with a difference."""
    present = {difference.kind for difference in comparison.diff.differences}
    kinds = [kind for kind in KINDS if kind in present]
    rows = []
    for scope in comparison.scopes:
        if not (scope.differences or comparison.has_times):
            continue
        counts = scope.counts
        cells = [scope.name, *(f"{counts[kind]:,}" if counts[kind] else "" for kind in kinds)]
        if comparison.has_times:
            cells += [*_time_cells(comparison, scope.times), time_change(scope.times)]
        rows.append(tuple(cells))
    time_headers = (*_TIME_HEADERS, "change") if comparison.has_times else ()
    return TextTable(("scope", *kinds, *time_headers), rows)


def _likeness(difference: NodeDifference) -> tuple[object, ...]:
    """Return a key that is equal for the same difference in another layer."""
    details = tuple(
        detail.kind if detail.kind in ("weights", "input") else (detail.kind, detail.a, detail.b)
        for detail in difference.details
    )
    attributes = tuple(detail.name for detail in difference.details if detail.kind == "attribute")
    parts = sorted(node.op_type for node in (*difference.a, *difference.b))
    return difference.kind, difference.role, tuple(parts), details, attributes


def _summed(all_times: Sequence[Times]) -> Times:
    sums: Times = []
    for column in zip(*all_times, strict=True):
        known = [time for time in column if time is not None]
        sums.append(sum(known) if known else None)
    return sums


def _group_summary(group: list[NodeDifference]) -> str:
    first = group[0].summary
    if any(difference.summary != first for difference in group):
        return f"the first: {first}"
    return first


def difference_table(comparison: GraphComparison, grouped: bool) -> TextTable:
    """List the differences. If `grouped`, like ones share a row, and the minor ones come last."""
    groups: dict[object, list[NodeDifference]] = {}
    for difference in comparison.diff.differences:
        key = _likeness(difference) if grouped else difference
        groups.setdefault(key, []).append(difference)
    rows = []
    for group in sorted(groups.values(), key=lambda group: group[0].role is not None):
        first = group[0]
        name = first.name if len(group) == 1 else f"{first.name} and {len(group) - 1:,} more"
        times = _summed([comparison.times_of(difference) for difference in group])
        rows.append(
            (first.kind, first.op, name, _group_summary(group), *_time_cells(comparison, times))
        )
    time_headers = _TIME_HEADERS if comparison.has_times else ()
    return TextTable(("", "operator", "node", "difference", *time_headers), rows)
