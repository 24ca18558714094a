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
_MOST_FITTED_ROWS = 200  # Rich takes about a millisecond to lay out each


def _padded_lines(rows: Sequence[Sequence[object]]) -> str:
    texts = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in texts)


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], wrap: Sequence[str] = ()
) -> Table | str:
    """Only the columns in `wrap` give way on a narrow terminal. A long table is plain lines."""
    rows = list(rows)
    if len(rows) > _MOST_FITTED_ROWS:
        return _padded_lines([headers, *rows])
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        made.add_column(Text(printable(header)), no_wrap=header not in wrap, overflow="fold")
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    return made


def show_charts(charts: Sequence[Chart]) -> None:
    """Side by side, on a terminal only."""
    if not charts or not console().is_terminal:
        return
    from gpux_widgets.charts import draw

    parts = [2 if chart.kind == "bars" else 1 for chart in charts]
    grid = Table.grid(padding=(0, 2))
    cells = []
    for chart, part in zip(charts, parts, strict=True):
        width = console().width * part // sum(parts) - 2
        grid.add_column(width=width, no_wrap=True)
        title = Text.assemble((chart.title, "bold"), " ", (chart.note, "dim"))
        cells.append(Group(title, *draw(chart, width, _CHART_HEIGHT)))
    grid.add_row(*cells)
    show(grid, "")
