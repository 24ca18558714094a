"""What the widgets that draw line by line have in common."""

from rich.style import Style
from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget


def to_strip(widget: Widget, text: Text, width: int, style: Style | None = None) -> Strip:
    """Render one line of exactly `width` cells, over `style` or the widget's own colours."""
    line = Text.assemble(text, end="")
    if line.cell_len > width:
        line.truncate(width, overflow="ellipsis")
    base_style = style or widget.rich_style
    strip = Strip(line.render(widget.app.console))
    return strip.apply_style(base_style).adjust_cell_length(width, base_style)
