"""The chart of each candidate's speed or size against its accuracy."""

from collections.abc import Sequence

from gpux_tui.base.text import format_size
from gpux_tui.tune.measure import AccuracyMeasure, accuracy_measure
from gpux_tui.tune.report import format_speedup
from gpux_tui.tune.result import Standings
from gpux_widgets.charts import Chart, Label, Series
from gpux_widgets.palette import BAD_STYLE, GOOD_STYLE, PLAIN_STYLE

Point = tuple[float, float]

_PASSING_STYLE = PLAIN_STYLE
_FRONTIER_STYLE = 1
_BEST_STYLE = GOOD_STYLE
_REJECTED_STYLE = BAD_STYLE
_STYLE_BY_STATUS = {"best": _BEST_STYLE, "rejected": _REJECTED_STYLE}
_LEGEND = {_PASSING_STYLE: "passes", _BEST_STYLE: "best", _REJECTED_STYLE: "rejected"}


def frontier(points: Sequence[Point]) -> list[Point]:
    """Return the points that no other beats in both figures, where more is better."""
    unbeaten: list[Point] = []
    for x, y in sorted(points, reverse=True):
        if not unbeaten or y > unbeaten[-1][1]:
            unbeaten.append((x, y))
    return unbeaten


def _drawing_order(label: Label) -> tuple[bool, bool, bool]:
    """Return a sort key that puts the selected point on top, and rejected ones at the bottom."""
    return label.is_selected, label.style == _BEST_STYLE, label.style != _REJECTED_STYLE


def _labels(standings: Standings, measure: AccuracyMeasure, selected: int | None) -> list[Label]:
    labels = []
    for index, candidate in enumerate(standings.candidates):
        x = measure.value_of(candidate)
        y = candidate.size_bytes if standings.goal == "size" else candidate.gain
        if x is None or not y:
            continue
        style = _STYLE_BY_STATUS.get(candidate.status, _PASSING_STYLE)
        labels.append(Label(str(index + 1), style, x, y, is_selected=index == selected))
    return sorted(labels, key=_drawing_order)


def _frontier_line(labels: Sequence[Label], x_sign: int, y_sign: int) -> Series:
    """Draw the frontier. An axis has the sign -1 if less is better on it."""
    points = frontier([(x_sign * label.x, y_sign * label.y) for label in labels])
    xs = [x_sign * x for x, _ in points]
    ys = [y_sign * y for _, y in points]
    return Series("frontier", _FRONTIER_STYLE, xs, ys)


def _legend(labels: Sequence[Label]) -> list[Series]:
    used_styles = {label.style for label in labels}
    return [Series(name, style, (), ()) for style, name in _LEGEND.items() if style in used_styles]


def trade_off_chart(standings: Standings, selected: int | None = None) -> Chart:
    """Plot the candidates, each labelled with its number in the table."""
    if not standings.candidates:
        return Chart("Speed and accuracy", [])
    measure = accuracy_measure(standings)
    plots_size = standings.goal == "size"
    labels = _labels(standings, measure, selected)
    x_sign = -1 if measure.lower_is_better else 1
    y_sign = -1 if plots_size else 1
    y_name = "Size" if plots_size else standings.race_goal.ratio.capitalize()
    return Chart(
        f"{y_name} by {measure.name}",
        [*_legend(labels), _frontier_line(labels, x_sign, y_sign)],
        kind="labelled",
        format_x=measure.format,
        format_y=format_size if plots_size else format_speedup,
        x_log=measure.is_logarithmic,
        bytes_y=plots_size,
        labels=labels,
        x_limit=measure.limit,
    )
