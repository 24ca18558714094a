"""A result as charts. The pane and the command line draw the same ones."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gpux_tui.base.text import format_count, format_ms, printable
from gpux_tui.bench.figures import SINGLE_RUNS, Distribution, SweptFigure
from gpux_tui.bench.results import NS_PER_MS, ProcessTimings, RaceRow, Result
from gpux_tui.bench.statistics import slice_median_ms
from gpux_widgets.charts import Chart, Series, histogram

# This is a row with its name in the legend and the number of its style.
StyledRow = tuple[RaceRow, str, int]
# A line of a sweep is known by its name and its style.
_SweepLines = dict[tuple[str, int], list[RaceRow]]

_MAX_TIMELINE_POINTS = 150
_MAX_WARMUP_POINTS = 40
_MAX_LINEAR_RATIO = 8  # Values that are further apart than this get a logarithmic axis.


def styled(rows: Sequence[RaceRow]) -> list[StyledRow]:
    """Style the rows of one shape by their order, so that a target looks the same at each shape."""
    return [(row, printable(row.target), index) for index, row in enumerate(rows)]


def _are_far_apart(values: Iterable[float | None]) -> bool:
    known = [value for value in values if value]
    return bool(known) and max(known) > _MAX_LINEAR_RATIO * min(known)


def _are_series_far_apart(all_series: Sequence[Series]) -> bool:
    return _are_far_apart(y for series in all_series for y in series.y)


def _percentile_marks(p50_ms: float | None, p99_ms: float | None) -> list[tuple[str, float]]:
    marks = {"p50": p50_ms, "p99": p99_ms}
    return [(name, milliseconds) for name, milliseconds in marks.items() if milliseconds]


def _series_by_run(name: str, style: int, times_ms: list[float]) -> Series:
    run_numbers = list(range(1, len(times_ms) + 1))
    return Series(name, style, run_numbers, times_ms)


def latency_chart(rows: Sequence[StyledRow], log: bool | None = None) -> Chart:
    """Draw a histogram of the runs. Unless `log` is set, the medians decide the scale."""
    if log is None:
        log = _are_far_apart(row.median_ms for row, _, _ in rows)
    samples = [(name, style, row.samples_ms()) for row, name, style in rows]
    marks = {style: _percentile_marks(row.median_ms, row.p99_ms) for row, _, style in rows}
    return histogram("Latency", samples, format_ms, log, marks)


def _warmup_times_ms(row: RaceRow) -> np.ndarray:
    times = [process.first_run_ms for process in row.processes]
    for process in row.processes:
        times += [sample / NS_PER_MS for sample in process.warmup_ns]
    return np.array(times)


def warmup_histogram(rows: Sequence[StyledRow]) -> Chart:
    """Draw a histogram of the first run and the warm-up runs of every round."""
    samples = [(name, style, _warmup_times_ms(row)) for row, name, style in rows]
    log = _are_far_apart(row.median_ms for row, _, _ in rows)
    return histogram("Warm-up latency", samples, format_ms, log)


def _earliest_times_ms(process: ProcessTimings) -> list[float]:
    later_ns = list(process.warmup_ns)
    if process.slices:
        later_ns += process.slices[0].samples_ns
    later_ns = later_ns[: _MAX_WARMUP_POINTS - 1]
    return [process.first_run_ms, *(sample / NS_PER_MS for sample in later_ns)]


def warmup_chart(rows: Sequence[StyledRow]) -> Chart:
    """Draw the earliest runs of each target's first process, in their order."""
    series = []
    for row, name, style in rows:
        if row.processes:
            series.append(_series_by_run(name, style, _earliest_times_ms(row.processes[0])))
    log = _are_series_far_apart(series)
    return Chart(
        "Warm-up, by run", series, "line", format_count, format_ms, y_log=log, whole_x=True
    )


def _between_tokens_chart(rows: Sequence[StyledRow], log: bool | None) -> Chart:
    if log is None:
        log = _are_far_apart(row.between_tokens_p50_ms for row, _, _ in rows)
    samples = []
    marks = {}
    for row, name, style in rows:
        after_first_token = row.tokens_ms()[:, 1:]
        samples.append((name, style, after_first_token.ravel()))
        marks[style] = _percentile_marks(row.between_tokens_p50_ms, row.between_tokens_p99_ms)
    return histogram("Time between tokens", samples, format_ms, log, marks)


def _first_token_chart(rows: Sequence[StyledRow]) -> Chart:
    series = []
    for row, name, style in rows:
        times_ms = row.tokens_ms()[:, 0].tolist()
        if times_ms:
            series.append(_series_by_run(name, style, times_ms))
    title = "Time to first token, by run"
    return Chart(title, series, "line", format_count, format_ms, whole_x=True)


def distribution_charts(
    result: Result | None, rows: Sequence[StyledRow], log: bool | None
) -> list[Chart]:
    """Draw how the rows' times are spread. The main chart comes first, and `log` sets its scale."""
    draw: dict[Distribution, Callable[[], Chart]] = {
        "latency": lambda: latency_chart(rows, log),
        "warm-up by run": lambda: warmup_chart(rows),
        "warm-up": lambda: warmup_histogram(rows),
        "between tokens": lambda: _between_tokens_chart(rows, log),
        "first token": lambda: _first_token_chart(rows),
    }
    figures = result.figures if result else SINGLE_RUNS
    return [draw[name]() for name in figures.distributions]


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s"


def timeline_chart(rows: Sequence[StyledRow]) -> Chart:
    series = []
    for row, name, style in rows:
        step = len(row.slices) // _MAX_TIMELINE_POINTS + 1
        slices = row.slices[::step]
        start_times = [piece.at_s for piece in slices]
        medians_ms = [slice_median_ms(piece) for piece in slices]
        series.append(Series(name, style, start_times, medians_ms))
    log = _are_series_far_apart(series)
    return Chart("Latency over time", series, "points", _format_seconds, format_ms, y_log=log)


def streams_chart(rows: Sequence[StyledRow]) -> Chart:
    series = [
        Series(name, style, [row.throughput], [row.median_ms])
        for row, name, style in rows
        if row.throughput and row.median_ms
    ]
    return Chart("Latency by runs a second", series, "points", format_count, format_ms)


def _sweep_lines(result: Result, x_dim: str, other_dims: Sequence[str]) -> _SweepLines:
    """Group the rows into a line for each target and each size of the other swept dimensions."""
    lines: _SweepLines = {}
    shapes = sorted(result.by_shape.values(), key=lambda rows: rows[0].dims[x_dim])
    for rows in shapes:
        for style, row in enumerate(rows):
            if row.median_ms:
                sizes = [f"{name}={row.dims[name]}" for name in other_dims]
                label = printable(" ".join([row.target, *sizes]))
                lines.setdefault((label, style), []).append(row)
    return lines


def _sweep_chart(figure: SweptFigure, x_dim: str, lines: _SweepLines) -> Chart:
    series = []
    for (name, style), rows in lines.items():
        sizes = [row.dims[x_dim] for row in rows]
        values = [getattr(row, figure.field) or math.nan for row in rows]
        series.append(Series(name, style, sizes, values))
    title = f"{figure.title} by {printable(x_dim)}"
    return Chart(title, series, "line", format_count, figure.format, whole_x=True)


def varying_dims(result: Result) -> list[str]:
    if not result.targets:
        return []
    first = result.targets[0]
    return [
        name
        for name, size in first.dims.items()
        if any(row.dims.get(name) != size for row in result.targets)
    ]


def sweep_charts(result: Result) -> list[Chart]:
    """Draw the main figures against the first dimension that varies, if any does."""
    varying = varying_dims(result)
    if not varying:
        return []
    x_dim, *other_dims = varying
    lines = _sweep_lines(result, x_dim, other_dims)
    return [_sweep_chart(figure, x_dim, lines) for figure in result.figures.swept]
