"""A table of any length, which asks only for the rows that are on screen."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.cache import LRUCache
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from gpux_widgets.drawing import to_strip

Cells = Sequence[Text | str]
_GAP = 2
_CACHED_ROWS = 500
_CURSOR_MARK = "▌"  # It shows the cursor on screens without colour.


@dataclass(frozen=True)
class Column:
    title: str
    width: int
    grows: bool = False  # The column shares the room that is left over.
    right: bool = False  # Its cells are aligned to the right.
    keeps_end: bool = False  # A long cell loses its start, as suits a path.
    spare: int = 0  # If room is short, the column with the highest is dropped first. 0 never is.


def _total_width(columns: Collection[Column]) -> int:
    return sum(column.width for column in columns) + _GAP * (len(columns) - 1)


def fit_columns(columns: Sequence[Column], table_width: int) -> dict[int, int]:
    """Return the width of each column that is shown, by its index."""
    shown = dict(enumerate(columns))
    while _total_width(shown.values()) > table_width:
        first_to_drop = max(shown, key=lambda index: shown[index].spare)
        if not shown[first_to_drop].spare:
            break
        del shown[first_to_drop]

    left_over = table_width - _total_width(shown.values())
    growing = [index for index, column in shown.items() if column.grows]
    widths = {}
    for index, column in shown.items():
        extra = left_over // len(growing) if column.grows else 0
        widths[index] = max(column.width + extra, 1)
    return widths


def _cut(cell: Text | str, width: int, keeps_end: bool) -> Text:
    text = Text.assemble("…", cell[1 - width :]) if keeps_end else Text.assemble(cell)
    text.truncate(width, overflow="ellipsis", pad=True)
    return text


class LongTable(ScrollView, can_focus=True):
    DEFAULT_CSS = """
    LongTable {
        overflow-x: hidden; overflow-y: auto; scrollbar-size-vertical: 1; scrollbar-gutter: stable;
        & > .long-table--header { color: $text-muted; text-style: bold; }
        & > .long-table--cursor { background: $foreground 10%; }
        &:focus > .long-table--cursor { background: $primary 30%; }
    }
    """
    COMPONENT_CLASSES = {"long-table--header", "long-table--cursor"}
    ALLOW_SELECT = False
    BINDINGS = [
        Binding("up,k", "move(-1)", "Up", show=False),
        Binding("down,j", "move(1)", "Down", show=False),
        Binding("pageup", "page(-1)", "Page up", show=False),
        Binding("pagedown", "page(1)", "Page down", show=False),
        Binding("home", "first", "First", show=False),
        Binding("end", "last", "Last", show=False),
        Binding("enter,space", "select", "Select", show=False),
    ]

    @dataclass
    class Highlighted(Message):
        table: "LongTable"
        index: int

    @dataclass
    class Selected(Message):
        table: "LongTable"
        index: int

    def __init__(self, title: str = "", placeholder: str = "", id: str | None = None) -> None:
        super().__init__(id=id)
        self.border_title = Text(title)
        self.placeholder: Text | str = placeholder  # A plain string is drawn dim.
        self.columns: Sequence[Column] = ()
        self.count = 0
        self.cursor = 0
        self.row: Callable[[int], Cells] = lambda _: ()
        # The key is a row's index and its width.
        self._strips: LRUCache[tuple[int, int], Strip] = LRUCache(_CACHED_ROWS)

    @property
    def _header_rows(self) -> int:
        return 1 if any(column.title for column in self.columns) else 0

    @property
    def _page_rows(self) -> int:
        return max(self.size.height - self._header_rows, 1)

    def show(
        self,
        columns: Sequence[Column],
        count: int,
        row: Callable[[int], Cells],
        cursor: int | None = None,
    ) -> None:
        """Show `count` rows. `row` gives the cells at an index, when that row is drawn."""
        self.columns = columns
        self.count = count
        self.row = row
        self._strips.clear()
        self.virtual_size = Size(1, count + self._header_rows)
        self.refresh()
        if cursor is not None or self.cursor >= count:
            self.move_to(self.cursor if cursor is None else cursor)
            # Scrolling is limited to the old length until the next refresh.
            self.call_after_refresh(self._scroll_to_cursor)

    def show_rows(self, columns: Sequence[Column], rows: Sequence[Cells]) -> None:
        self.show(columns, len(rows), rows.__getitem__)

    def selected_cells(self) -> list[tuple[str, str]]:
        """Return the title and the uncut text of the cursor's cells, even in dropped columns.

        A cell that has no letter or digit, such as a bar, is left out.
        """
        if not self.count:
            return []
        titled = []
        for column, cell in zip(self.columns, self.row(self.cursor), strict=False):
            text = str(cell).strip()
            if any(character.isalnum() for character in text):
                titled.append((column.title, text))
        return titled

    def show_message(self, text: Text | str) -> None:
        self.placeholder = text
        self.show((), 0, lambda _: ())

    def move_to(self, index: int) -> None:
        previous = self.cursor
        self.cursor = max(0, min(index, self.count - 1))
        self._scroll_to_cursor()
        for row in (previous, self.cursor):
            self.refresh_line(row + self._header_rows)
        if self.count:
            self.post_message(self.Highlighted(self, self.cursor))

    def _scroll_to_cursor(self) -> None:
        """Bring the cursor into view: at the edge if it is near, else in the middle."""
        top = self.scroll_offset.y
        rows = self._page_rows
        if not self.size.height or top <= self.cursor < top + rows:
            return
        if not top - rows <= self.cursor < top + 2 * rows:
            new_top = self.cursor - rows // 2
        elif self.cursor < top:
            new_top = self.cursor
        else:
            new_top = self.cursor - rows + 1
        self.scroll_to(y=new_top, animate=False, immediate=True)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._strips.clear()

    def on_resize(self) -> None:
        self._scroll_to_cursor()

    def action_move(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_page(self, pages: int) -> None:
        self.move_to(self.cursor + pages * self._page_rows)

    def action_first(self) -> None:
        self.move_to(0)

    def action_last(self) -> None:
        self.move_to(self.count - 1)

    def action_select(self) -> None:
        if self.count:
            self.post_message(self.Selected(self, self.cursor))

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None or offset.y < self._header_rows:
            return
        index = offset.y - self._header_rows + self.scroll_offset.y
        if index == self.cursor:
            self.action_select()
        elif index < self.count:
            self.move_to(index)

    def _join(self, cells: Cells, width: int, gutter: str = " ") -> Text:
        parts: list[Text | str] = [gutter]
        gap = " " * _GAP
        for index, column_width in fit_columns(self.columns, width - len(gutter)).items():
            cell = cells[index]
            column = self.columns[index]
            padding = column_width - cell_len(str(cell))
            if padding < 0:
                parts += [_cut(cell, column_width, column.keeps_end), gap]
            elif column.right:
                parts += [" " * padding, cell, gap]
            else:
                parts += [cell, " " * padding, gap]
        line = Text.assemble(*parts)
        line.right_crop(_GAP)
        return line

    def _render_placeholder(self, y: int, width: int) -> Strip:
        message = self.placeholder
        if isinstance(message, str):
            message = Text(message, "dim")
        lines = message.wrap(self.app.console, max(width - 1, 1))
        line = Text(" ") + lines[y] if y < len(lines) else Text()
        return to_strip(self, line, width)

    def render_line(self, y: int) -> Strip:
        width = self.scrollable_content_region.width
        if not self.count:
            return self._render_placeholder(y, width)
        if y < self._header_rows:
            line = self._join([column.title for column in self.columns], width)
            return to_strip(self, line, width, self.get_component_rich_style("long-table--header"))
        index = y - self._header_rows + self.scroll_offset.y
        if index >= self.count:
            return Strip.blank(width, self.rich_style)
        if index == self.cursor:
            line = self._join(self.row(index), width, _CURSOR_MARK)
            return to_strip(self, line, width, self.get_component_rich_style("long-table--cursor"))
        if (index, width) not in self._strips:
            self._strips[index, width] = to_strip(self, self._join(self.row(index), width), width)
        return self._strips[index, width]
