"""Charts as plain values, drawn to text with plotext. This module does not import Textual."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from rich.text import Text

from gpux_widgets.axes import Axis, Format, Scale, make_axis
from gpux_widgets.histograms import Band, draw_bands
from gpux_widgets.palette import colour_of, mark_of, overlay

Cell = tuple[int, int]  # a column and a row
_Points = tuple[int, np.ndarray, np.ndarray]  # a style, with x and y as they are drawn
_LINE, _LIMIT = "⠤", "┊"
BINS = 1500  # many to a column, or regrouping them into columns would leave a comb
_drawing = threading.Lock()  # plotext has one global figure


def _general(value: float) -> str:
    return f"{value:.3g}"


@dataclass(frozen=True)
class Series:
    name: str
    style: int
    x: Sequence[float]
    y: Sequence[float]
    notes: Sequence[tuple[str, float]] = ()  # named places under a histogram


@dataclass(frozen=True)
class Label:
    """A point with a short name beside its mark."""

    text: str
    style: int
    x: float
    y: float
    is_selected: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    series: Sequence[Series]
    kind: Literal["line", "points", "bars", "labelled"] = "line"
    format_x: Format = _general
    format_y: Format = _general
    x_log: bool = False
    y_log: bool = False
    whole_x: bool = False
    bytes_y: bool = False
    note: str = ""
    # For "labelled", whose series are lines without marks. Later labels go on top.
    labels: Sequence[Label] = ()
    x_limit: float | None = None


def histogram(
    title: str,
    groups: Sequence[tuple[str, int, np.ndarray]],
    format_x: Format = _general,
    log: bool = False,
    notes: Mapping[int, Sequence[tuple[str, float]]] | None = None,
) -> Chart:
    """Distributions on one axis. Far outliers are only counted. `notes` are by style."""
    groups = [
        (name, style, kept)
        for name, style, v in groups
        if (kept := v[np.isfinite(v) & (v > 0)]).size
    ]
    if not groups:
        return Chart(title, [], "bars")
    low = min(values.min() for _, _, values in groups)
    high = 0.0
    for _, style, values in groups:
        first, median, third = np.percentile(values, [25, 50, 75])
        high = max(high, values[values <= max(third + 4 * (third - first), 1.25 * median)].max())
        near = (x for _, x in (notes or {}).get(style, ()) if log or x < 2 * median)
        high = max([high, *near])
    edges = (np.geomspace if log else np.linspace)(low * 0.98, high * 1.02, BINS + 1)
    centres = ((edges[:-1] + edges[1:]) / 2).tolist()
    series = [
        Series(
            name, style, centres, np.histogram(v, edges)[0].tolist(), (notes or {}).get(style, ())
        )
        for name, style, v in groups
    ]
    beyond = sum(int((values > edges[-1]).sum()) for _, _, values in groups)
    said = ["log scale"] * log + [f"{beyond:,} above {format_x(high)}"] * bool(beyond)
    return Chart(title, series, "bars", format_x, x_log=log, note=", ".join(said))


def _span(values: Sequence[np.ndarray]) -> tuple[float, float]:
    return float(min(v.min() for v in values)), float(max(v.max() for v in values))


def _x_axis(chart: Chart, span: tuple[float, float], width: int) -> Axis:
    scale = Scale(chart.format_x, chart.x_log, chart.whole_x)
    return make_axis(*span, max(2, min(8, width // 11)), scale)


def _y_axis(chart: Chart, span: tuple[float, float], height: int) -> Axis:
    scale = Scale(lambda y: f"{chart.format_y(y)} ", chart.y_log, binary=chart.bytes_y)
    return make_axis(*span, max(2, min(6, height // 2)), scale, widen=not chart.y_log)


def legend(chart: Chart) -> Text:
    named = [
        Text(f"{_LINE if chart.labels and s.x else mark_of(s.style)} {s.name}", colour_of(s.style))
        for s in chart.series
        if s.name
    ]
    named += [Text(f"{_LIMIT} limit")] * (chart.x_limit is not None)
    return Text("  ", no_wrap=True, overflow="ellipsis").join(named)


def _draw_bars(
    chart: Chart, drawn: list[tuple[Series, np.ndarray, np.ndarray]], width: int, height: int
) -> list[Text]:
    place, bands = Scale(log=chart.x_log).place, []
    for series, x, y in drawn:
        order = np.argsort(x)
        notes = [(name, chart.format_x(at), place(at)) for name, at in series.notes]
        bands.append(Band(series.name, series.style, x[order], y[order].clip(0), notes))
    axis = _x_axis(chart, _span([band.places for band in bands]), width)
    return draw_bands(bands, axis, width, height, chart.whole_x)


def draw(chart: Chart, width: int, height: int) -> list[Text]:
    """The chart's lines, the legend last. There are none if there is nothing to draw."""
    if chart.kind == "labelled":
        return draw_labelled(chart, width, height)[0]
    drawn = []
    for series in chart.series:
        x, y = np.array(series.x, float), np.array(series.y, float)
        with np.errstate(all="ignore"):
            x, y = np.log10(x) if chart.x_log else x, np.log10(y) if chart.y_log else y
        finite = np.isfinite(x) & np.isfinite(y)  # plotext raises on the others
        if finite.any() and (chart.kind != "bars" or y[finite].max() > 0):
            drawn.append((series, x[finite], y[finite]))
    key = [line] if chart.kind != "bars" and (line := legend(chart)) else []
    if not drawn or width < 12 or (rows := height - len(key)) < 3:
        return []
    if chart.kind == "bars":
        return _draw_bars(chart, drawn, width, height)
    points = [(series.style, x, y) for series, x, y in drawn]
    up = _y_axis(chart, _span([y for _, _, y in points]), rows)
    across = _x_axis(chart, _span([x for _, x, _ in points]), width - len(up.labels[-1]))
    with _drawing:
        lines = _plot(chart, points, across, up, width, rows)
    return [*[Text()] * (rows - len(lines)), *lines, *key]


def _add(figure: Any, x: np.ndarray, y: np.ndarray, symbol: str, style: int) -> Any:
    import plotext

    colour = plotext.pixel(tuple(bytes.fromhex(colour_of(style)[1:])))
    return figure.signal(x.tolist(), y.tolist(), marker=plotext.marker(symbol, colour))


def _plot(
    chart: Chart, points: list[_Points], across: Axis, up: Axis, width: int, height: int
) -> list[Text]:
    import plotext

    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.plot_size(width, height)
    figure.theme("colorless")
    figure.axes(False)
    for style, x, y in points:
        mark = mark_of(style).plain
        if chart.kind == "labelled":
            figure.draw(_add(figure, x, y, "braille", style).lines())
        elif chart.kind == "points":
            figure.draw(_add(figure, x, y, mark, style))
        else:
            figure.draw(_add(figure, x, y, "braille", style).lines())
            marked = slice(None) if len(x) <= 12 else slice(-1, None)
            figure.draw(_add(figure, x[marked], y[marked], mark, style))
    for name, axis in (("x", across), ("y", up)):
        figure.ruler(name).lim(axis.low, axis.high)
        figure.ruler(name).ticks(axis.places, axis.labels)
    return list(Text.from_ansi(figure.build().string()).split("\n"))[:height]


def _place_names(
    lines: list[Text], places: list[tuple[Label, Cell]], columns: range, rows: range
) -> dict[Cell, Label]:
    """Each name goes to the nearest free room beside its mark."""
    taken = {cell: label for label, cell in places}
    marks = set(taken)
    for label, (x, y) in reversed(places):
        size = len(label.text)
        beside = [(x + 1, y), (x - size, y)]
        around = [(start, y + rise) for rise in (-1, 1) for start in (x, x + 1, x - size)]
        further = [(x + step, y) for gap in range(2, 8) for step in (gap, 1 - gap - size)]
        for start, row in [*beside, *around, *further]:
            cells = [(column, row) for column in range(start, start + size)]
            ends = {(start - 1, row), (start + size, row)} - marks
            runs_on = not ends.isdisjoint(taken)  # into another name, so that 1 and 2 read as 12
            if (
                row in rows
                and not runs_on
                and all(c[0] in columns and c not in taken for c in cells)
            ):
                style = f"{colour_of(label.style)}{' bold reverse' * label.is_selected}"
                lines[row] = overlay(lines[row], start, Text(label.text, style))
                taken |= dict.fromkeys(cells, label)
                break
    return taken


def draw_labelled(chart: Chart, width: int, height: int) -> tuple[list[Text], dict[Cell, Label]]:
    """The lines, and the label that each cell of a mark or a name belongs to."""
    rows = height - 2  # above the axis and the legend
    if not chart.labels or width < 20 or rows < 2:
        return [], {}

    def across(values: Sequence[float]) -> np.ndarray:
        return np.log10(values) if chart.x_log else np.array(values, float)

    limits = [] if chart.x_limit is None else [chart.x_limit]
    xs = across([*(label.x for label in chart.labels), *limits])
    ys = np.array([label.y for label in chart.labels], float)
    low, high = _span([xs])
    up = _y_axis(chart, _span([ys]), rows + 1)
    first = max(map(len, up.labels))
    axis = _x_axis(chart, (low - (high - low) / 20, high + (high - low) / 20), width - first)
    drawn = [(each.style, across(each.x), np.array(each.y)) for each in chart.series if each.x]
    with _drawing:
        lines = _plot(chart, drawn, axis, up, width, rows + 1)
    columns = [first + axis.column(x, width - first) for x in xs]
    heights = [rows - 1 - up.column(y, rows) for y in ys]
    for row in range(rows) if limits else ():
        lines[row] = overlay(lines[row], columns[-1], Text(_LIMIT))
    places = list(zip(chart.labels, zip(columns, heights, strict=False), strict=True))
    for label, (column, row) in places:
        lines[row] = overlay(lines[row], column, mark_of(label.style))
    cells = _place_names(lines, places, range(first, width), range(rows))
    return [*lines, legend(chart)], cells


def thin_bar(share: float, width: int) -> str:
    """To half a cell, and apart from the bars in the rows beside it."""
    whole, half = divmod(round(min(max(share, 0), 1) * width * 2), 2)
    return "━" * whole + "╸" * half


def bar(share: float, width: int) -> str:
    """A horizontal bar, to an eighth of a cell."""
    whole, eighths = divmod(round(min(max(share, 0), 1) * width * 8), 8)
    return ("█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()).ljust(width)
