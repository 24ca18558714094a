"""Drawing charts to text with plotext."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.text import Text

from gpux_widgets.charts.axes import Axis, AxisScale, axis_positions, make_axis
from gpux_widgets.charts.histograms import Band, BandNote, draw_bands
from gpux_widgets.charts.overlay import overlay
from gpux_widgets.charts.values import Chart, Label, Series
from gpux_widgets.palette import colour_of, mark_of

Cell = tuple[int, int]  # A column and a row.
_LINE_GLYPH = "⠤"
_LIMIT_GLYPH = "┊"
_MIN_WIDTH = 12
_MIN_ROWS = 3
_MIN_LABELLED_WIDTH = 20
_MIN_LABELLED_ROWS = 2
_COLUMNS_PER_TICK = 11
_ROWS_PER_TICK = 2
_MAX_X_TICKS = 8
_MAX_Y_TICKS = 6
_MAX_MARKED_POINTS = 12  # A longer line has a mark only at its end.
_MAX_NAME_DISTANCE = 7  # The columns between a point and its name.
_figure_lock = threading.Lock()  # plotext has one global figure.


@dataclass(frozen=True)
class _Curve:
    """A series, with its points as positions on the axes."""

    series: Series
    x: np.ndarray
    y: np.ndarray


def _span(arrays: Sequence[np.ndarray]) -> tuple[float, float]:
    low = min(array.min() for array in arrays)
    high = max(array.max() for array in arrays)
    return float(low), float(high)


def _x_axis(chart: Chart, span: tuple[float, float], width: int) -> Axis:
    scale = AxisScale(chart.format_x, chart.x_log, integer=chart.whole_x)
    max_ticks = max(2, min(_MAX_X_TICKS, width // _COLUMNS_PER_TICK))
    return make_axis(*span, max_ticks, scale)


def _y_axis(chart: Chart, span: tuple[float, float], height: int) -> Axis:
    scale = AxisScale(lambda y: f"{chart.format_y(y)} ", chart.y_log, binary=chart.bytes_y)
    max_ticks = max(2, min(_MAX_Y_TICKS, height // _ROWS_PER_TICK))
    return make_axis(*span, max_ticks, scale, widen=not chart.y_log)


def _legend(chart: Chart) -> Text:
    entries = []
    for series in chart.series:
        if series.name:
            is_line = series.is_line or (chart.labels and series.x)
            glyph = _LINE_GLYPH if is_line else mark_of(series.style).plain
            entries.append(Text(f"{glyph} {series.name}", colour_of(series.style)))
    if chart.x_limit is not None:
        entries.append(Text(f"{_LIMIT_GLYPH} limit"))
    return Text("  ", no_wrap=True, overflow="ellipsis").join(entries)


def _drawable_curves(chart: Chart) -> list[_Curve]:
    curves = []
    for series in chart.series:
        x = axis_positions(series.x, chart.x_log)
        y = axis_positions(series.y, chart.y_log)
        is_finite = np.isfinite(x) & np.isfinite(y)  # plotext raises on the other points.
        if not is_finite.any():
            continue
        if chart.kind != "bars" or y[is_finite].max() > 0:
            curves.append(_Curve(series, x[is_finite], y[is_finite]))
    return curves


def draw(chart: Chart, width: int, height: int) -> list[Text]:
    """Draw a chart, with its legend last. Return no lines if there is no data or no room."""
    if chart.kind == "labelled":
        lines, _ = draw_labelled(chart, width, height)
        return lines
    curves = _drawable_curves(chart)
    if not curves or width < _MIN_WIDTH:
        return []
    if chart.kind == "bars":
        return _draw_bars(chart, curves, width, height)
    return _draw_curves(chart, curves, width, height)


def _draw_bars(chart: Chart, curves: list[_Curve], width: int, height: int) -> list[Text]:
    if height < _MIN_ROWS:
        return []
    scale = AxisScale(log=chart.x_log)
    bands = []
    for curve in curves:
        series = curve.series
        order = np.argsort(curve.x)
        notes = [BandNote(name, chart.format_x(x), scale.position(x)) for name, x in series.notes]
        bands.append(Band(series.name, series.style, curve.x[order], curve.y[order].clip(0), notes))
    axis = _x_axis(chart, _span([band.positions for band in bands]), width)
    return draw_bands(bands, axis, width, height, chart.whole_x)


def _draw_curves(chart: Chart, curves: list[_Curve], width: int, height: int) -> list[Text]:
    legend = _legend(chart)
    rows = height - 1 if legend else height
    if rows < _MIN_ROWS:
        return []
    y_axis = _y_axis(chart, _span([curve.y for curve in curves]), rows)
    plot_width = width - len(y_axis.labels[-1])
    x_axis = _x_axis(chart, _span([curve.x for curve in curves]), plot_width)
    plotted = _plot(chart, curves, x_axis, y_axis, width, rows)
    lines = [Text()] * (rows - len(plotted)) + plotted
    if legend:
        lines.append(legend)
    return lines


def _signal(figure: Any, x: np.ndarray, y: np.ndarray, symbol: str, style: int) -> Any:
    import plotext

    rgb = tuple(bytes.fromhex(colour_of(style).removeprefix("#")))
    marker = plotext.marker(symbol, plotext.pixel(rgb))
    return figure.signal(x.tolist(), y.tolist(), marker=marker)


def _plot_curve(figure: Any, curve: _Curve, kind: str) -> None:
    style = curve.series.style
    mark = mark_of(style).plain
    if kind == "points" and not curve.series.is_line:
        figure.draw(_signal(figure, curve.x, curve.y, mark, style))
        return
    figure.draw(_signal(figure, curve.x, curve.y, "braille", style).lines())
    if kind == "line":
        first_marked = 0 if len(curve.x) <= _MAX_MARKED_POINTS else -1
        figure.draw(_signal(figure, curve.x[first_marked:], curve.y[first_marked:], mark, style))


def _plot(
    chart: Chart, curves: list[_Curve], x_axis: Axis, y_axis: Axis, width: int, height: int
) -> list[Text]:
    with _figure_lock:
        import plotext

        figure = plotext.figure
        figure.clear()
        plotext.terminal.limit(False, False)
        figure.plot_size(width, height)
        figure.theme("colorless")
        figure.axes(False)
        for curve in curves:
            _plot_curve(figure, curve, chart.kind)
        for name, axis in (("x", x_axis), ("y", y_axis)):
            figure.ruler(name).lim(axis.low, axis.high)
            figure.ruler(name).ticks(axis.positions, axis.labels)
        ansi = figure.build().string()
    return list(Text.from_ansi(ansi).split("\n"))[:height]


def _name_starts(mark: Cell, length: int) -> Iterator[Cell]:
    """Yield the cells where a name could start, the nearest to its mark first."""
    x, y = mark
    yield x + 1, y
    yield x - length, y
    for row in (y - 1, y + 1):
        yield x, row
        yield x + 1, row
        yield x - length, row
    for distance in range(2, _MAX_NAME_DISTANCE + 1):
        yield x + distance, y
        yield x - distance - length + 1, y


def _write_names(
    lines: list[Text], points: list[tuple[Label, Cell]], columns: range, rows: range
) -> dict[Cell, Label]:
    """Write each name in the nearest free cells, and return the label of every cell in use."""
    taken = {cell: label for label, cell in points}
    marks = set(taken)

    def is_free(start: int, end: int, row: int) -> bool:
        if row not in rows:
            return False
        # A name may touch a mark, but not another name, or 1 and 2 would read as 12.
        neighbours = {(start - 1, row), (end, row)} - marks
        if not neighbours.isdisjoint(taken):
            return False
        return all(x in columns and (x, row) not in taken for x in range(start, end))

    for label, mark in reversed(points):
        style = colour_of(label.style)
        if label.is_selected:
            style += " bold reverse"
        for start, row in _name_starts(mark, len(label.text)):
            end = start + len(label.text)
            if is_free(start, end, row):
                lines[row] = overlay(lines[row], start, Text(label.text, style))
                for x in range(start, end):
                    taken[x, row] = label
                break
    return taken


def draw_labelled(chart: Chart, width: int, height: int) -> tuple[list[Text], dict[Cell, Label]]:
    """Draw a chart of labelled points. Also return the label of each cell of a mark or a name."""
    rows = height - 2  # The axis and the legend take a row each.
    if not chart.labels or width < _MIN_LABELLED_WIDTH or rows < _MIN_LABELLED_ROWS:
        return [], {}
    xs = axis_positions([label.x for label in chart.labels], chart.x_log)
    ys = np.array([label.y for label in chart.labels], float)
    limits = axis_positions([] if chart.x_limit is None else [chart.x_limit], chart.x_log)

    y_axis = _y_axis(chart, _span([ys]), rows + 1)
    left = max(len(label) for label in y_axis.labels)
    plot_width = width - left
    low, high = _span([np.append(xs, limits)])
    margin = (high - low) / 20
    x_axis = _x_axis(chart, (low - margin, high + margin), plot_width)
    curves = [
        _Curve(series, axis_positions(series.x, chart.x_log), np.array(series.y))
        for series in chart.series
        if series.x
    ]
    lines = _plot(chart, curves, x_axis, y_axis, width, rows + 1)

    if limits.size:
        column = left + x_axis.column(limits[0], plot_width)
        for row in range(rows):
            lines[row] = overlay(lines[row], column, Text(_LIMIT_GLYPH))
    points = []
    for label, x, y in zip(chart.labels, xs, ys, strict=True):
        column = left + x_axis.column(x, plot_width)
        row = rows - 1 - y_axis.column(y, rows)
        lines[row] = overlay(lines[row], column, mark_of(label.style))
        points.append((label, (column, row)))
    labels_by_cell = _write_names(lines, points, range(left, width), range(rows))
    return [*lines, _legend(chart)], labels_by_cell
