"""What the line-drawn widgets share."""

from rich.style import Style
from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget


def to_strip(widget: Widget, text: Text, width: int, style: Style | None = None) -> Strip:
    """One line of exactly `width` cells, over the widget's own colours."""
    line = Text.assemble(text, end="")
    if line.cell_len > width:
        line.truncate(width, overflow="ellipsis")
    base = style or widget.rich_style
    return Strip(line.render(widget.app.console)).apply_style(base).adjust_cell_length(width, base)
