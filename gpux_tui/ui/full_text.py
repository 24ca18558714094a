"""The whole of any text that a pane may have cut short."""

from collections.abc import Sequence

from rich.text import Text
from textual.widget import Widget

from gpux_tui.ui.bars import safe
from gpux_widgets.lines import Line, TextView
from gpux_widgets.table import LongTable


def _is_displayed(widget: Widget) -> bool:
    return all(node.display for node in widget.ancestors_with_self)


def _selected_row(table: LongTable) -> list[Text]:
    lines = []
    for title, cell in table.selected_cells():
        label = f"{title} " if title else ""
        lines.append(Text.assemble((label, "dim"), safe(cell)))
    return lines


def _lines_of(widget: Widget) -> Sequence[Text | str]:
    if isinstance(widget, LongTable):
        return _selected_row(widget)
    assert isinstance(widget, Line | TextView)
    text = str(widget.text).strip()
    return [text] if text else []


def full_text(pane: Widget, message: str) -> list[Text | str]:
    """Return the message, and the pane's lines, selected rows and scrolling text, all uncut."""
    lines: list[Text | str] = [message] if message else []
    for widget in pane.query("Line, LongTable, TextView"):
        if not _is_displayed(widget):
            continue
        section = _lines_of(widget)
        if lines and section:
            lines.append("")
        lines += section
    return lines
