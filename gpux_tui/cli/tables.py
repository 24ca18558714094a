"""Tables and charts for the terminal. Every cell is shown as text, whatever is in it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Group
from rich.table import Table
from rich.text import Text

from gpux_tui.base.text import printable
from gpux_tui.cli.terminal import console, show

if TYPE_CHECKING:
    from gpux_widgets.charts import Chart

_CHART_HEIGHT = 10
_CHART_GAP = 2
_MAX_FITTED_ROWS = 200  # Rich takes about a millisecond to lay out each row.


def _padded_lines(rows: Sequence[Sequence[object]]) -> str:
    """Align the rows in columns, as plain text."""
    text_rows = []
    for row in rows:
        text_rows.append([printable(cell) for cell in row])
    widths = [max(map(cell_len, column)) for column in zip(*text_rows, strict=True)]
    lines = []
    for texts in text_rows:
        padded = [set_cell_size(text, width) for text, width in zip(texts, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def _as_text(cell: object) -> Text:
    return cell if isinstance(cell, Text) else Text(printable(cell))


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], wrap: Sequence[str] = ()
) -> Table | str:
    """Return a table to show, or plain lines if it is long.

    On a narrow terminal, only the columns whose headers are in `wrap` are wrapped.
    """
    rows = list(rows)
    if len(rows) > _MAX_FITTED_ROWS:
        return _padded_lines([headers, *rows])
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        rich_table.add_column(_as_text(header), no_wrap=header not in wrap, overflow="fold")
    for row in rows:
        cells = [_as_text(cell) for cell in row]
        rich_table.add_row(*cells)
    return rich_table


def show_charts(charts: Sequence[Chart]) -> None:
    """Draw charts side by side. Nothing is drawn unless stdout is a terminal."""
    if not charts or not console().is_terminal:
        return
    from gpux_widgets.charts import draw

    # A bar chart gets twice the width of any other.
    weights = [2 if chart.kind == "bars" else 1 for chart in charts]
    grid = Table.grid(padding=(0, _CHART_GAP))
    cells = []
    for chart, weight in zip(charts, weights, strict=True):
        width = console().width * weight // sum(weights) - _CHART_GAP
        grid.add_column(width=width, no_wrap=True)
        title = Text.assemble((chart.title, "bold"), " ", (chart.note, "dim"))
        cells.append(Group(title, *draw(chart, width, _CHART_HEIGHT)))
    grid.add_row(*cells)
    show(grid, "")
