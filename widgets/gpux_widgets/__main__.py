"""A gallery of the widgets, on made-up data: `python -m gpux_widgets`."""

import numpy as np
from textual.app import App, ComposeResult
from textual.containers import Grid
from textual.widgets import Footer

from gpux_widgets.boxes import Neighbour, draw_neighbourhood
from gpux_widgets.charts import Chart, Series, histogram
from gpux_widgets.editor import Mark, MarkedEditor
from gpux_widgets.lanes import Lanes
from gpux_widgets.lines import TextView
from gpux_widgets.plot import Plot
from gpux_widgets.table import Column, LongTable

_ROWS = 50_000
_FRUIT = [("apple", "crisp"), ("apricot", "soft"), ("plum", "sweet")]


def _histograms() -> Chart:
    random = np.random.default_rng(0)
    groups = [("A", 0, random.lognormal(0, 0.1, 500)), ("B", 1, random.lognormal(0.5, 0.1, 500))]
    return histogram("Plot: histograms", groups)


def _line_chart() -> Chart:
    xs = range(1, 30)
    return Chart("Plot: a line", [Series("1/x", 2, xs, [1 / x for x in xs])])


def _sources_of(row: int) -> list[int]:
    """Make a chain in which every fourth row has a residual connection."""
    if row == 0:
        return []
    if row % 4 == 3:
        return [row - 1, row - 3]
    return [row - 1]


class Gallery(App[None]):
    CSS = "Grid { grid-size: 2 3; } Grid > * { border: round $primary; } LongTable { row-span: 2; }"
    BINDINGS = [("ctrl+q", "quit", "Quit")]

    def compose(self) -> ComposeResult:
        with Grid():
            yield LongTable(f"LongTable with Lanes, {_ROWS:,} rows")
            yield Plot(_histograms())
            yield Plot(_line_chart())
            yield MarkedEditor("fruit: aple\ncount: 3\n", "yaml", lambda _row, _column: (0, _FRUIT))
            yield TextView(title="TextView with boxes")
        yield Footer()

    def on_mount(self) -> None:
        lanes = Lanes([_sources_of(row) for row in range(_ROWS)])
        columns = [Column("", lanes.width), Column("step", 10, grows=True)]
        self.query_one(LongTable).show(columns, _ROWS, lambda row: [lanes.draw(row), f"step {row}"])

        editor = self.query_one(MarkedEditor)
        editor.border_title = "MarkedEditor"
        editor.set_marks([Mark(0, 7, 11, "error")])

        before = [Neighbour("flour", "500 g"), Neighbour("water", "350 ml")]
        self.query_one(TextView).show(lambda width: draw_neighbourhood("knead", before, [], width))


if __name__ == "__main__":
    Gallery().run()
