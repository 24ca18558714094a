"""A report as one HTML page, which has no script and asks for no other file."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from gpux_tui.base.text import printable_stream
from gpux_tui.base.version import VERSION
from gpux_tui.reports.report import BarChart, Plots, Report, map_text
from gpux_tui.reports.svg import to_svg
from gpux_widgets.charts import Chart
from gpux_widgets.palette import colour_of, mark_of


class _LegendEntry(NamedTuple):
    mark: str
    colour: str
    name: str


class _Drawing(NamedTuple):
    title: str
    note: str
    svg: Markup
    legend: Sequence[_LegendEntry]


def _legend(chart: Chart | BarChart) -> Iterator[_LegendEntry]:
    """The legend is HTML, so that a long name wraps. Bars and bands have their names on them."""
    if isinstance(chart, BarChart) or chart.kind == "bars":
        return
    for series in chart.series:
        is_plain_line = chart.labels and series.x
        mark = "—" if is_plain_line else mark_of(series.style).plain
        if series.name:
            yield _LegendEntry(mark, colour_of(series.style), series.name)
    if chart.x_limit is not None:
        yield _LegendEntry("┊", "inherit", "limit")


def to_html(report: Report) -> str:
    numbers = itertools.count()

    def drawings(plots: Plots) -> Iterator[_Drawing]:
        for chart in (*plots.charts, *plots.html_only):
            if svg := to_svg(chart, next(numbers)):
                yield _Drawing(chart.title, chart.note, Markup(svg), list(_legend(chart)))

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["type_name"] = lambda block: type(block).__name__
    template = environment.get_template("page.html")
    shown = map_text(report, printable_stream)
    return template.render(report=shown, drawings=drawings, version=VERSION)
