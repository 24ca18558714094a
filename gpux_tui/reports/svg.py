"""Drawing charts with matplotlib, as SVG that goes inside a page and follows its colours."""

import io
import itertools
import math
import re
import warnings
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from gpux_tui.base.text import printable, shorten_middle
from gpux_tui.reports.report import Bar, BarChart
from gpux_widgets.charts import Chart, Series
from gpux_widgets.charts.axes import Axis, AxisScale, axis_positions, make_axis
from gpux_widgets.charts.histograms import bin_columns
from gpux_widgets.palette import colour_of, mark_of

# matplotlib knows no CSS variables, so it draws in these colours, which are then replaced.
_INK = "#010101"
_MUTED = "#020202"
_RULE = "#030303"
_VARIABLES = {_INK: "var(--ink)", _MUTED: "var(--muted)", _RULE: "var(--rule)"}
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.color": _INK,
    "font.size": 9,
    "axes.edgecolor": _RULE,
    "axes.axisbelow": True,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": _RULE,
    "xtick.color": _RULE,
    "xtick.labelcolor": _MUTED,
    "ytick.labelcolor": _MUTED,
    "ytick.left": False,
}
_MARKERS = {"●": "o", "▲": "^", "■": "s", "◆": "D", "▼": "v", "○": "o", "△": "^", "□": "s"}
_HOLLOW_MARKS = "○△□"
# These sizes are in inches. A narrow figure can still be read on a phone.
_WIDTH = 4.6
_HEIGHT = 2.7
_BAR_HEIGHT = 0.48
_BAND_HEIGHT = 0.66
_AXIS_HEIGHT = 0.4
_POINTS_IN_AN_INCH = 72  # At this resolution, a pixel of the layout is a point.
_MAX_TICKS = 6
_MAX_LINE_LENGTH = 60
_MIN_NAME_LENGTH = 20
_MAX_MARKED_POINTS = 12
_HISTOGRAM_COLUMNS = 110
_NOT_IN_XML = re.compile("[\ufffe\uffff]")
# Each is an offset in points at which a point's number may stand, the best first.
_LABEL_OFFSETS = sorted(
    itertools.product((10, -10, 22, -22, 34, -34), (0, 9, -9, 18, -18)),
    key=lambda offset: math.hypot(*offset),
)
_LABEL_SIZE = (10, 8)


def _xml_text(text: str) -> str:
    return _NOT_IN_XML.sub("?", printable(text))


def _new_axes(height: float) -> Axes:
    return Figure((_WIDTH, height), dpi=_POINTS_IN_AN_INCH, layout="constrained").add_subplot()


def _axis(positions: np.ndarray, scale: AxisScale, widen: bool = False) -> Axis:
    return make_axis(float(positions.min()), float(positions.max()), _MAX_TICKS, scale, widen)


def _limits(axis: Axis, margin_share: float) -> tuple[float, float]:
    margin = margin_share * (axis.high - axis.low)
    return axis.low - margin, axis.high + margin


def _set_x_axis(axes: Axes, axis: Axis, margin_share: float = 0) -> None:
    axes.set_xticks(axis.positions, axis.labels)
    axes.set_xlim(_limits(axis, margin_share))


def _set_both_axes(axes: Axes, chart: Chart, x: np.ndarray, y: np.ndarray) -> None:
    _set_x_axis(axes, _axis(x, AxisScale(chart.format_x, chart.x_log, chart.whole_x)), 0.06)
    y_scale = AxisScale(chart.format_y, chart.y_log, binary=chart.bytes_y)
    y_axis = _axis(y, y_scale, widen=not chart.y_log)
    axes.set_yticks(y_axis.positions, y_axis.labels)
    axes.set_ylim(_limits(y_axis, 0.05))
    axes.grid(axis="y")


def _marker(style: int) -> dict[str, Any]:
    """Return the shape and the colour that a series also has in the terminal and in the legend."""
    mark = mark_of(style).plain
    fill = "none" if mark in _HOLLOW_MARKS else "full"
    return {"marker": _MARKERS[mark], "fillstyle": fill, "color": colour_of(style)}


def _write_heading(axes: Axes, y: float, name: str, figures: str) -> None:
    """Write a line above a bar or a band, with its name at the left and figures at the right."""
    name = shorten_middle(name, max(_MAX_LINE_LENGTH - len(figures) - 2, _MIN_NAME_LENGTH))
    place: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "in_layout": False}
    axes.text(0.005, y, _xml_text(name), va="bottom", **place)
    axes.text(1, y, _xml_text(figures), va="bottom", ha="right", color=_MUTED, **place)


def _draw_bar(axes: Axes, bar: Bar, top: int) -> None:
    colour = colour_of(bar.style)
    middle = top - 0.7
    fill = "none" if bar.is_void else colour
    axes.barh(middle, bar.value, height=0.36, facecolor=fill, edgecolor=colour)
    if bar.interval:
        axes.plot(bar.interval, [middle, middle], color=_INK, linewidth=1, marker="|", markersize=6)
    _write_heading(axes, top - 0.46, bar.name, bar.text)


def _bar_chart(chart: BarChart) -> Axes | None:
    bars = [bar for bar in chart.bars if np.isfinite(bar.value)]
    if not bars:
        return None
    axes = _new_axes(_AXIS_HEIGHT + _BAR_HEIGHT * len(bars))
    values = [0, chart.mark or 0]
    for index, bar in enumerate(bars):
        _draw_bar(axes, bar, -index)
        values += [bar.value, *(bar.interval or ())]
        if chart.mark is not None:  # It is drawn in pieces, so that it crosses no name.
            axes.plot([chart.mark] * 2, [-index - 0.98, -index - 0.46], ":", color=_INK, lw=1)
    finite = np.array([value for value in values if np.isfinite(value)])
    _set_x_axis(axes, _axis(finite, AxisScale(chart.format)), 0.01)
    axes.set_yticks([])
    axes.set_ylim(-len(bars) - 0.05, 0)
    return axes


def _draw_band(axes: Axes, chart: Chart, series: Series, axis: Axis, top: int) -> None:
    """Draw one distribution, whose fine bins are joined to suit the number of its samples."""
    positions = axis_positions(series.x, chart.x_log)
    counts = np.array(series.y)
    columns = (positions - axis.low) / (axis.high - axis.low) * _HISTOGRAM_COLUMNS
    bin_count = _HISTOGRAM_COLUMNS // bin_columns(columns, counts, _HISTOGRAM_COLUMNS)
    totals, edges = np.histogram(positions, bin_count, (axis.low, axis.high), weights=counts)
    floor = top - 1
    heights = floor + 0.6 * totals / totals.max()
    axes.stairs(heights, edges, baseline=floor, fill=True, color=colour_of(series.style))
    axes.axhline(floor, color=_RULE, linewidth=0.8)
    for _, value in series.notes:
        position = axis_positions([value, value], chart.x_log)
        axes.plot(position, [floor, floor + 0.16], color=_INK, linewidth=1)
    notes = ", ".join(f"{name} {chart.format_x(value)}" for name, value in series.notes)
    _write_heading(axes, top - 0.36, series.name, notes)


def _histogram(chart: Chart) -> Axes | None:
    drawn = [series for series in chart.series if any(series.y)]
    if not drawn:
        return None
    axes = _new_axes(_AXIS_HEIGHT + _BAND_HEIGHT * len(drawn))
    positions = np.concatenate([axis_positions(series.x, chart.x_log) for series in drawn])
    axis = _axis(positions, AxisScale(chart.format_x, chart.x_log))
    for index, series in enumerate(drawn):
        _draw_band(axes, chart, series, axis, -index)
    _set_x_axis(axes, axis)
    axes.set_yticks([])
    axes.set_ylim(-len(drawn), 0)
    return axes


def _curves(chart: Chart) -> Axes | None:
    axes = _new_axes(_HEIGHT)
    all_x: list[float] = []
    all_y: list[float] = []
    for series in chart.series:
        x = axis_positions(series.x, chart.x_log)
        y = axis_positions(series.y, chart.y_log)
        is_finite = np.isfinite(x) & np.isfinite(y)
        x = x[is_finite]
        y = y[is_finite]
        if chart.kind == "points":
            axes.plot(x, y, linestyle="none", markersize=3, **_marker(series.style))
        else:
            marked = None if len(x) <= _MAX_MARKED_POINTS else [-1]
            axes.plot(x, y, markersize=5, markevery=marked, **_marker(series.style))
        all_x.extend(x)
        all_y.extend(y)
    if not all_x:
        return None
    _set_both_axes(axes, chart, np.array(all_x), np.array(all_y))
    return axes


def _free_offset(point: np.ndarray, taken: np.ndarray, frame: Bbox) -> tuple[int, int] | None:
    for offset in _LABEL_OFFSETS:
        place = point + offset
        overlaps = (np.abs(taken - place) < np.subtract(_LABEL_SIZE, 0.1)).all(axis=1)
        if frame.contains(*place) and not overlaps.any():
            return offset
    return None


def _write_labels(axes: Axes, chart: Chart, points: np.ndarray) -> None:
    """Write each label in the nearest free place. Later labels matter more, and choose first."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.draw_without_rendering()  # This settles the layout, and so where the points are.
    on_page = axes.transData.transform(points)
    taken = on_page
    for index, label in reversed(list(enumerate(chart.labels))):
        offset = _free_offset(on_page[index], taken, axes.bbox)
        if offset is None:
            continue
        taken = np.vstack([taken, on_page[index] + offset])
        place: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center"}
        colour = colour_of(label.style)
        axes.annotate(
            _xml_text(label.text), points[index], offset, color=colour, in_layout=False, **place
        )


def _labelled_points(chart: Chart) -> Axes | None:
    if not chart.labels:
        return None
    axes = _new_axes(_HEIGHT)
    for series in chart.series:
        line_x = axis_positions(series.x, chart.x_log)
        axes.plot(line_x, series.y, color=colour_of(series.style), linewidth=1)
    x = axis_positions([label.x for label in chart.labels], chart.x_log)
    y = np.array([label.y for label in chart.labels], float)
    for index, label in enumerate(chart.labels):
        axes.plot(x[index], y[index], markersize=6, **_marker(label.style))
    limits = axis_positions([] if chart.x_limit is None else [chart.x_limit], chart.x_log)
    for limit in limits:
        axes.axvline(limit, color=_INK, linestyle=":", linewidth=1)
    _set_both_axes(axes, chart, np.append(x, limits), y)
    _write_labels(axes, chart, np.column_stack([x, y]))
    return axes


def _draw(chart: Chart | BarChart) -> Axes | None:
    if isinstance(chart, BarChart):
        return _bar_chart(chart)
    if chart.kind == "bars":
        return _histogram(chart)
    if chart.kind == "labelled":
        return _labelled_points(chart)
    return _curves(chart)


def _for_page(document: bytes) -> str:
    """Turn an SVG file into an element of a page, with no namespace, fixed size or own style."""
    root = ElementTree.fromstring(document)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[-1]
        element.attrib = {name.rpartition("}")[-1]: value for name, value in element.items()}
        if element.tag == "g":
            element.attrib.pop("id", None)  # Every figure numbers its groups from 1.
        if style := element.get("style"):
            element.set("style", re.sub(r"#\w{6}", lambda m: _VARIABLES.get(m[0], m[0]), style))
    for definitions in root.findall("defs[style]"):
        root.remove(definitions)
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img"}
    return ElementTree.tostring(root, encoding="unicode")


def to_svg(chart: Chart | BarChart, number: int) -> str | None:
    """Draw a chart, unless it is empty. Its number keeps its ids apart from the others'."""
    style = {**_STYLE, "svg.hashsalt": str(number)}
    # The user's own settings of matplotlib are set aside, since they may ask for LaTeX.
    with matplotlib.style.context(style, after_reset=True), warnings.catch_warnings():
        # The browser draws the text, with fonts that have these glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        axes = _draw(chart)
        if axes is None:
            return None
        figure = axes.get_figure(root=True)
        assert figure is not None
        document = io.BytesIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(document, format="svg", transparent=True, metadata=no_metadata)
    return _for_page(document.getvalue())
