"""Charts as plain values, drawn to text with plotext. This module does not import Textual."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from rich.text import Text

Format = Callable[[float], str]
Cell = tuple[int, int]  # a column and a row
_Points = tuple[int, np.ndarray, np.ndarray]  # a style, with x and y as they are drawn
# Each style pairs a colour that reads on dark and on light with a mark, so neither stands alone.
_COLOURS = ("#2f8fe0", "#e07b1a", "#1fa876", "#c968b8", "#b39b00", "#e0524d", "#8a7de8", "#17a2b8")
_MARKS = "●▲■◆▼○△□"
_FILLS = "█▒▓░▚▞▌▐"
_LINE, _LIMIT = "⠤", "┊"
BINS = 1500  # many to a column, or regrouping them into columns would leave a comb
_drawing = threading.Lock()  # plotext has one global figure


def colour_of(style: int) -> str:
    return _COLOURS[style % len(_COLOURS)]


def mark_of(style: int) -> Text:
    return Text(_MARKS[style % len(_MARKS)], colour_of(style))


def _general(value: float) -> str:
    return f"{value:.3g}"


@dataclass(frozen=True)
class Series:
    name: str
    style: int
    x: Sequence[float]
    y: Sequence[float]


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
    note: str = ""
    # For "labelled", whose series are lines without marks. Later labels go on top.
    labels: Sequence[Label] = ()
    x_limit: float | None = None


def histogram(
    title: str,
    groups: Sequence[tuple[str, int, np.ndarray]],
    format_x: Format = _general,
    log: bool = False,
) -> Chart:
    """Distributions on one axis. Far outliers are counted in the note, and do not stretch it."""
    groups = [
        (name, style, kept)
        for name, style, v in groups
        if (kept := v[np.isfinite(v) & (v > 0)]).size
    ]
    if not groups:
        return Chart(title, [], "bars")
    low = min(values.min() for _, _, values in groups)
    high = 0.0
    for _, _, values in groups:
        first, median, third = np.percentile(values, [25, 50, 75])
        high = max(high, values[values <= max(third + 4 * (third - first), 1.25 * median)].max())
    edges = (np.geomspace if log else np.linspace)(low * 0.98, high * 1.02, BINS + 1)
    centres = ((edges[:-1] + edges[1:]) / 2).tolist()
    series = [
        Series(name, style, centres, np.histogram(v, edges)[0].tolist())
        for name, style, v in groups
    ]
    beyond = sum(int((values > edges[-1]).sum()) for _, _, values in groups)
    notes = ["log scale"] * log + [f"{beyond:,} beyond {format_x(high)}"] * bool(beyond)
    return Chart(title, series, "bars", format_x, x_log=log, note=", ".join(notes))


def _ticks(
    low: float, high: float, count: int, log: bool, whole: bool, show: Format
) -> tuple[list[float], list[str]]:
    places = np.linspace(low, high, count)
    if whole:
        places = np.unique(places.round())
    return places.tolist(), [show(10**place if log else place) for place in places]


def _y_ticks(chart: Chart, span: tuple[float, float], height: int) -> tuple[list[float], list[str]]:
    count = max(2, min(4, math.ceil(height / 3)))
    places, labels = _ticks(*span, count, chart.y_log, False, chart.format_y)
    return places, [f"{label} " for label in labels]


def _span(values: Sequence[np.ndarray]) -> tuple[float, float]:
    low, high = float(min(v.min() for v in values)), float(max(v.max() for v in values))
    margin = 0 if high > low else abs(low) / 10 or 1
    return low - margin if low else low, high + margin


def _as_columns(
    x: np.ndarray, y: np.ndarray, span: tuple[float, float], columns: int
) -> tuple[np.ndarray, np.ndarray]:
    """One bar for each column of the screen, with the tallest at 1."""
    heights = np.bincount(
        np.rint((x - span[0]) / (span[1] - span[0]) * (columns - 1)).astype(int), y, columns
    )
    return np.linspace(*span, columns)[heights > 0], heights[heights > 0] / max(
        heights.max(), 1e-300
    )


def legend(chart: Chart) -> Text:
    marks = _FILLS if chart.kind == "bars" else _MARKS
    named = [
        Text(
            f"{_LINE if chart.labels and s.x else marks[s.style % len(marks)]} {s.name}",
            colour_of(s.style),
        )
        for s in chart.series
        if s.name
    ]
    named += [Text(f"{_LIMIT} limit")] * (chart.x_limit is not None)
    return Text("  ", no_wrap=True, overflow="ellipsis").join(named)


def draw(chart: Chart, width: int, height: int) -> list[Text]:
    """The chart's lines, the legend last. There are none if there is nothing to draw."""
    if chart.kind == "labelled":
        return draw_labelled(chart, width, height)[0]
    points = []
    for series in chart.series:
        x, y = np.array(series.x, float), np.array(series.y, float)
        with np.errstate(all="ignore"):
            x, y = np.log10(x) if chart.x_log else x, np.log10(y) if chart.y_log else y
        finite = np.isfinite(x) & np.isfinite(y)  # plotext raises on the others
        if finite.any() and (chart.kind != "bars" or y[finite].max() > 0):
            points.append((series.style, x[finite], y[finite]))
    key = [line] if (line := legend(chart)) else []
    if not points or width < 12 or height - len(key) < 3:
        return []
    rows = height - len(key)
    x_span = _span([x for _, x, _ in points])
    band = (rows - 1) // len(points)
    with _drawing:
        if chart.kind == "bars" and band >= 2:  # a band each, so that none hides another
            lines = [
                line
                for each in points[:-1]
                for line in _plot(chart, [each], x_span, width, band, False)
            ]
            lines += _plot(chart, points[-1:], x_span, width, band + 1, True)
        else:
            lines = _plot(chart, points, x_span, width, rows, True)
    return [*[Text()] * (rows - len(lines)), *lines, *key]


def _add(figure: Any, x: np.ndarray, y: np.ndarray, symbol: str, style: int) -> Any:
    import plotext

    colour = plotext.pixel(tuple(bytes.fromhex(colour_of(style)[1:])))
    return figure.signal(x.tolist(), y.tolist(), marker=plotext.marker(symbol, colour))


def _add_bars(figure: Any, x: np.ndarray, heights: np.ndarray, style: int, rows: int) -> None:
    low = heights * rows < 0.5  # a whole cell would make much of a few samples
    if low.any():
        figure.draw(_add(figure, x[low], 0 * x[low], "▁", style))
    tops = np.maximum(np.rint(heights[~low] * rows) - 1, 0) / max(rows - 1, 1)
    figure.draw(_add(figure, x[~low], tops, _FILLS[style % len(_FILLS)], style).fillx())


def _plot(
    chart: Chart,
    points: list[_Points],
    x_span: tuple[float, float],
    width: int,
    height: int,
    has_axis: bool,
    y_span: tuple[float, float] | None = None,
) -> list[Text]:
    import plotext

    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.plot_size(width, height)
    figure.theme("colorless")
    figure.axes(False)
    for style, x, y in points:
        mark = _MARKS[style % len(_MARKS)]
        if chart.kind == "bars":
            _add_bars(figure, *_as_columns(x, y, x_span, width), style, height - has_axis)
        elif chart.kind == "labelled":
            figure.draw(_add(figure, x, y, "braille", style).lines())
        elif chart.kind == "points":
            figure.draw(_add(figure, x, y, mark, style))
        else:
            figure.draw(_add(figure, x, y, "braille", style).lines())
            marked = slice(None) if len(x) <= 12 else slice(-1, None)
            figure.draw(_add(figure, x[marked], y[marked], mark, style))

    across, up = figure.ruler("x"), figure.ruler("y")
    across.lim(*x_span)
    if has_axis:
        count = max(2, min(6, width // 12))
        across.ticks(*_ticks(*x_span, count, chart.x_log, chart.whole_x, chart.format_x))
    else:
        across.frequency(0)
    if chart.kind == "bars":
        up.lim(0, 1)
        up.frequency(0)
    else:
        y_span = y_span or _span([y for _, _, y in points])
        up.lim(*y_span)
        up.ticks(*_y_ticks(chart, y_span, height))
    return list(Text.from_ansi(figure.build().string()).split("\n"))[:height]


def _overlay(lines: list[Text], column: int, row: int, text: Text) -> None:
    line = lines[row].copy()
    line.pad_right(max(column + len(text) - len(line), 0))
    lines[row] = Text.assemble(line[:column], text, line[column + len(text) :])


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
                _overlay(lines, start, row, Text(label.text, style))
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
    (low, high), (bottom, top) = _span([xs]), _span([ys])
    low, high = low - (high - low) / 20, high + (high - low) / 20
    drawn = [(each.style, across(each.x), np.array(each.y)) for each in chart.series if each.x]
    with _drawing:
        lines = _plot(chart, drawn, (low, high), width, rows + 1, True, (bottom, top))
    first = max(map(len, _y_ticks(chart, (bottom, top), rows + 1)[1]))
    columns = np.rint(first + (xs - low) / (high - low) * (width - first - 1)).astype(int).tolist()
    heights = np.rint((top - ys) / (top - bottom) * (rows - 1)).astype(int).tolist()
    for row in range(rows) if limits else ():
        _overlay(lines, columns[-1], row, Text(_LIMIT))
    places = list(zip(chart.labels, zip(columns, heights, strict=False), strict=True))
    for label, cell in places:
        _overlay(lines, *cell, mark_of(label.style))
    cells = _place_names(lines, places, range(first, width), range(rows))
    return [*lines, legend(chart)], cells


def bar(share: float, width: int) -> str:
    """A horizontal bar, to an eighth of a cell."""
    whole, eighths = divmod(round(min(max(share, 0), 1) * width * 8), 8)
    return ("█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()).ljust(width)
