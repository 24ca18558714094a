"""A chart that fills its space."""

from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from gpux_widgets.charts import Chart, draw
from gpux_widgets.drawing import to_strip


class Plot(Widget):
    DEFAULT_CSS = "Plot { width: 1fr; height: 1fr; }"

    def __init__(
        self, chart: Chart | None = None, placeholder: str = "", id: str | None = None
    ) -> None:
        super().__init__(id=id)
        self.placeholder = placeholder
        self._lines: list[Text] = []
        self.show(chart or Chart("", []))

    def show(self, chart: Chart) -> None:
        """It is drawn when it is next on screen, and not before."""
        self.chart = chart
        self._drawn_at: tuple[int, int] | None = None
        self.border_title, self.border_subtitle = Text(chart.title), Text(chart.note)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        width, height = self.size
        if self._drawn_at != (width, height):
            self._drawn_at = (width, height)
            empty = [*[Text()] * ((height - 1) // 2), Text(self.placeholder.center(width), "dim")]
            self._lines = draw(self.chart, width, height) or empty
        return to_strip(self, self._lines[y] if y < len(self._lines) else Text(), width)
