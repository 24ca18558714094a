"""A result as charts. The pane and the command line draw the same ones."""

from collections.abc import Sequence

from gpux_tui.base.text import format_count, format_ms, printable
from gpux_tui.bench.results import Result, Row
from gpux_tui.bench.statistics import cost
from gpux_widgets.charts import Chart, Series, histogram

Styled = Sequence[tuple[Row, str, int]]  # a row, its name in the legend, and its style
_MOST_POINTS = 150


def styled(rows: Sequence[Row]) -> list[tuple[Row, str, int]]:
    """Each target keeps its style from shape to shape."""
    return [(row, printable(row.target), index) for index, row in enumerate(rows)]


def _wide(values: Sequence[float]) -> bool:
    return bool(values) and max(values) > 8 * min(values)


def latency_chart(rows: Styled, log: bool | None = None) -> Chart:
    """With `log` unset, the scale is logarithmic when the targets are far apart."""
    log = _wide([row.median_ms for row, _, _ in rows if row.median_ms]) if log is None else log
    return histogram(
        "Latency", [(name, style, row.samples_ms()) for row, name, style in rows], format_ms, log
    )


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


def timeline_chart(rows: Styled) -> Chart:
    series = []
    for row, name, style in rows:
        pieces = row.slices[:: len(row.slices) // _MOST_POINTS + 1]
        series.append(
            Series(
                name, style, [p.at_s for p in pieces], [cost(p, "latency") / 1e6 for p in pieces]
            )
        )
    log = _wide([y for each in series for y in each.y])
    return Chart(
        "Latency over time", series, "points", lambda s: f"{s:.3g} s", format_ms, y_log=log
    )


def sweep_charts(result: Result) -> list[Chart]:
    """Latency and throughput against the first dimension that varies; none without a sweep."""
    shapes = list(result.by_shape.values())
    varying = (
        [name for name in shapes[0][0].dims if len({rows[0].dims.get(name) for rows in shapes}) > 1]
        if shapes
        else []
    )
    if not varying:
        return []
    curves: dict[tuple[int, str], list[Row]] = {}
    for rows in shapes:
        for index, row in enumerate(rows):
            others = "".join(f" {name}={row.dims[name]}" for name in varying[1:])
            if row.median_ms:
                curves.setdefault((index, printable(row.target + others)), []).append(row)

    def lines(figure: str) -> list[Series]:
        ordered = {
            key: sorted(rows, key=lambda r: r.dims[varying[0]]) for key, rows in curves.items()
        }
        return [
            Series(
                name,
                style,
                [row.dims[varying[0]] for row in rows],
                [getattr(row, figure) for row in rows],
            )
            for (style, name), rows in ordered.items()
        ]

    axis = printable(varying[0])
    return [
        Chart(
            f"Latency by {axis}", lines("median_ms"), "line", format_count, format_ms, whole_x=True
        ),
        Chart(
            f"Items a second by {axis}",
            lines("items_per_s"),
            "line",
            format_count,
            format_count,
            whole_x=True,
        ),
    ]


def streams_chart(rows: Styled) -> Chart:
    series = [
        Series(name, style, [row.throughput], [row.median_ms])
        for row, name, style in rows
        if row.throughput and row.median_ms
    ]
    return Chart("Latency by runs a second", series, "points", format_count, format_ms)
