"""What the line-drawn widgets share."""

from rich.style import Style
from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget


def to_strip(widget: Widget, text: Text, width: int, style: Style | None = None) -> Strip:
    """One line of exactly `width` cells, over the widget's own colours."""
    line = text.copy()
    line.truncate(width, overflow="ellipsis", pad=True)
    base = style or widget.rich_style
    segments = Text.assemble(line, end="").render(widget.app.console)
    return Strip(segments).apply_style(base).adjust_cell_length(width, base)
