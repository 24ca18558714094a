"""A chart that fills its space."""

from dataclasses import dataclass

from rich.text import Text
from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from gpux_widgets.charts import Cell, Chart, Label, draw, draw_labelled
from gpux_widgets.drawing import to_strip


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
        """It is drawn when it is next on screen, and not before."""
        self.chart = chart
        self._drawn_at: tuple[int, int] | None = None
        self.border_title, self.border_subtitle = Text(chart.title), Text(chart.note)
        self.refresh()

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is not None and self._cells:
            x, y = offset
            nearest = min(self._cells, key=lambda cell: abs(cell[0] - x) + 2 * abs(cell[1] - y))
            self.post_message(self.Picked(self._cells[nearest]))

    def render_line(self, y: int) -> Strip:
        width, height = self.size
        if self._drawn_at != (width, height):
            self._drawn_at = (width, height)
            empty = [*[Text()] * ((height - 1) // 2), Text(self.placeholder.center(width), "dim")]
            if self.chart.labels:
                lines, self._cells = draw_labelled(self.chart, width, height)
            else:
                lines, self._cells = draw(self.chart, width, height), {}
            self._lines = lines or empty
        return to_strip(self, self._lines[y] if y < len(self._lines) else Text(), width)
