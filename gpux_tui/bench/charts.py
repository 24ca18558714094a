"""A result as charts. The pane and the command line draw the same ones."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gpux_tui.base.text import format_count, format_ms, printable
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.bench.statistics import cost
from gpux_widgets.charts import Chart, Series, histogram

Styled = Sequence[tuple[RaceRow, str, int]]  # a row, its name in the legend, and its style
_MOST_POINTS = 150


def styled(rows: Sequence[RaceRow]) -> list[tuple[RaceRow, str, int]]:
    """Each target keeps its style from shape to shape."""
    return [(row, printable(row.target), index) for index, row in enumerate(rows)]


def _wide(values: Sequence[float]) -> bool:
    return bool(values) and max(values) > 8 * min(values)


def _percentiles(*figures: float | None) -> list[tuple[str, float]]:
    return [(name, ms) for name, ms in zip(("p50", "p99"), figures, strict=True) if ms]


def latency_chart(rows: Styled, log: bool | None = None) -> Chart:
    """With `log` unset, the scale is logarithmic when the targets are far apart."""
    log = _wide([row.median_ms for row, _, _ in rows if row.median_ms]) if log is None else log
    samples = [(name, style, row.samples_ms()) for row, name, style in rows]
    marks = {style: _percentiles(row.median_ms, row.p99_ms) for row, _, style in rows}
    return histogram("Latency", samples, format_ms, log, marks)


def warmup_histogram(rows: Styled) -> Chart:
    """Of every round's first run and warm-up."""

    def times(row: RaceRow) -> np.ndarray:
        warm = [sample / 1e6 for process in row.processes for sample in process.warmup_ns]
        return np.array([*(process.first_run_ms for process in row.processes), *warm])

    samples = [(name, style, times(row)) for row, name, style in rows]
    log = _wide([row.median_ms for row, _, _ in rows if row.median_ms])
    return histogram("Warm-up latency", samples, format_ms, log)


def warmup_chart(rows: Styled) -> Chart:
    series = []
    for row, name, style in rows:
        for process in row.processes[:1]:
            timed = process.slices[0].samples_ns if process.slices else []
            later = [*process.warmup_ns, *timed][:39]
            times = [process.first_run_ms, *(sample / 1e6 for sample in later)]
            series.append(Series(name, style, list(range(1, len(times) + 1)), times))
    log = _wide([y for each in series for y in each.y])
    return Chart(
        "Warm-up, by run", series, "line", format_count, format_ms, y_log=log, whole_x=True
    )


def _token_charts(rows: Styled, log: bool | None) -> list[Chart]:
    times = [(name, style, row.tokens_ms()) for row, name, style in rows]
    firsts = [
        Series(name, style, list(range(1, len(each) + 1)), each[:, 0].tolist())
        for name, style, each in times
        if each.size
    ]
    gaps = [(name, style, each[:, 1:].ravel()) for name, style, each in times]
    usual = [row.between_tokens_p50_ms for row, _, _ in rows if row.between_tokens_p50_ms]
    marks = {s: _percentiles(r.between_tokens_p50_ms, r.between_tokens_p99_ms) for r, _, s in rows}
    log = _wide(usual) if log is None else log
    return [
        histogram("Time between tokens", gaps, format_ms, log, marks),
        Chart("Time to first token, by run", firsts, "line", format_count, format_ms, whole_x=True),
    ]


def distribution_charts(result: Result | None, rows: Styled, log: bool | None) -> list[Chart]:
    """The main one comes first."""
    if result and result.generates:
        return _token_charts(rows, log)
    return [latency_chart(rows, log), warmup_chart(rows), warmup_histogram(rows)]


def timeline_chart(rows: Styled) -> Chart:
    series = []
    for row, name, style in rows:
        pieces = row.slices[:: len(row.slices) // _MOST_POINTS + 1]
        times = [cost(piece, "latency") / 1e6 for piece in pieces]
        series.append(Series(name, style, [piece.at_s for piece in pieces], times))
    log = _wide([y for each in series for y in each.y])
    return Chart(
        "Latency over time", series, "points", lambda s: f"{s:.3g} s", format_ms, y_log=log
    )


def _curves(result: Result, varying: Sequence[str]) -> dict[tuple[str, int], list[RaceRow]]:
    """The rows of each line, by its name and style, in order along the first dimension."""
    curves: dict[tuple[str, int], list[RaceRow]] = {}
    for rows in sorted(result.by_shape.values(), key=lambda rows: rows[0].dims[varying[0]]):
        for style, row in enumerate(rows):
            others = "".join(f" {name}={row.dims[name]}" for name in varying[1:])
            if row.median_ms:
                curves.setdefault((printable(row.target + others), style), []).append(row)
    return curves


def sweep_charts(result: Result) -> list[Chart]:
    """Latency and throughput against the first dimension that varies; none without a sweep."""
    shapes = [rows[0].dims for rows in result.by_shape.values()]
    names = shapes[0] if shapes else {}
    varying = [name for name in names if len({dims.get(name) for dims in shapes}) > 1]
    if not varying:
        return []
    axis, curves = varying[0], _curves(result, varying)

    def chart(title: str, figure: str, show: Callable[[float], str]) -> Chart:
        def values(rows: list[RaceRow]) -> list[float]:
            return [getattr(row, figure) or math.nan for row in rows]

        series = [
            Series(name, style, [row.dims[axis] for row in rows], values(rows))
            for (name, style), rows in curves.items()
        ]
        title = f"{title} by {printable(axis)}"
        return Chart(title, series, "line", format_count, show, whole_x=True)

    if result.generates:
        return [
            chart("Time to first token", "ttft_ms", format_ms),
            chart("Tokens a second", "tokens_per_second", format_count),
        ]
    return [
        chart("Latency", "median_ms", format_ms),
        chart("Items a second", "items_per_s", format_count),
    ]


def streams_chart(rows: Styled) -> Chart:
    series = [
        Series(name, style, [row.throughput], [row.median_ms])
        for row, name, style in rows
        if row.throughput and row.median_ms
    ]
    return Chart("Latency by runs a second", series, "points", format_count, format_ms)
