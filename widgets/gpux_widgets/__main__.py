"""A gallery of the widgets, on made-up data: `python -m gpux_widgets`."""

from collections.abc import Iterator

import numpy as np
from rich.text import Text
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
from gpux_widgets.waveform import Envelope, axis_line, waveform_lines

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
            yield TextView(title="TextView with a waveform and boxes")
        yield Footer()

    def on_mount(self) -> None:
        lanes = Lanes([_sources_of(row) for row in range(_ROWS)])
        columns = [Column("", lanes.width), Column("step", 10, grows=True)]
        self.query_one(LongTable).show(columns, _ROWS, lambda row: [lanes.draw(row), f"step {row}"])

        editor = self.query_one(MarkedEditor)
        editor.border_title = "MarkedEditor"
        editor.set_marks([Mark(0, 7, 11, "error")])

        before = [Neighbour("flour", "500 g"), Neighbour("water", "350 ml")]
        envelope = Envelope()
        envelope.add(np.sin(np.arange(10_000) / 500))

        def drawings(width: int) -> Iterator[Text]:
            yield from waveform_lines(envelope, width, 2)
            yield axis_line(10, width, "{:.0f} s".format)
            yield from draw_neighbourhood("knead", before, [], width)

        self.query_one(TextView).show(drawings)


if __name__ == "__main__":
    Gallery().run()
