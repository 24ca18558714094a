"""A chart that fills its space."""

from dataclasses import dataclass

from rich.text import Text
from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from gpux_widgets.charts import Cell, Chart, Label, draw, draw_labelled
from gpux_widgets.drawing import to_strip

_CELL_ASPECT = 2  # A cell is about twice as tall as it is wide.


class Plot(Widget):
    DEFAULT_CSS = "Plot { width: 1fr; height: 1fr; }"

    @dataclass
    class Picked(Message):
        """A labelled point was clicked."""

        label: Label

    def __init__(
        self, chart: Chart | None = None, placeholder: str = "", id: str | None = None
    ) -> None:
        super().__init__(id=id)
        self.placeholder = placeholder
        self._lines: list[Text] = []
        self._cells: dict[Cell, Label] = {}
        self.show(chart or Chart("", []))

    def show(self, chart: Chart) -> None:
        """Replace the chart. It is drawn when it is next on screen, and not before."""
        self.chart = chart
        self._drawn_size: tuple[int, int] | None = None
        self.border_title = Text(chart.title)
        self.border_subtitle = Text(chart.note)
        self.refresh()

    def on_click(self, event: events.Click) -> None:
        clicked = event.get_content_offset(self)
        if clicked is None or not self._cells:
            return

        def distance(cell: Cell) -> int:
            column, row = cell
            return abs(column - clicked.x) + _CELL_ASPECT * abs(row - clicked.y)

        nearest = min(self._cells, key=distance)
        self.post_message(self.Picked(self._cells[nearest]))

    def _draw(self, width: int, height: int) -> None:
        self._drawn_size = (width, height)
        if self.chart.labels:
            self._lines, self._cells = draw_labelled(self.chart, width, height)
        else:
            self._lines = draw(self.chart, width, height)
            self._cells = {}
        if not self._lines:
            padding = [Text()] * ((height - 1) // 2)
            self._lines = [*padding, Text(self.placeholder.center(width), "dim")]

    def render_line(self, y: int) -> Strip:
        width, height = self.size
        if self._drawn_size != (width, height):
            self._draw(width, height)
        line = self._lines[y] if y < len(self._lines) else Text()
        return to_strip(self, line, width)
