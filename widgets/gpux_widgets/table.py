"""A table of any length, which asks only for the rows that are on screen."""

from collections.abc import Callable, Sequence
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


@dataclass(frozen=True)
class Column:
    title: str
    width: int
    grows: bool = False  # shares the room that is left over
    right: bool = False
    keeps_end: bool = False  # a long cell loses its start, as suits a path
    spare: int = 0  # where room is short, the highest is dropped first; 0 never is


def fit_columns(columns: Sequence[Column], room: int) -> dict[int, int]:
    """The width of each column that is shown, by its position."""
    shown = dict(enumerate(columns))
    while (left := room + _GAP - sum(column.width + _GAP for column in shown.values())) < 0:
        sparest = max(shown, key=lambda position: shown[position].spare)
        if not shown[sparest].spare:
            break
        del shown[sparest]
    growing = sum(column.grows for column in shown.values()) or 1
    return {p: max(c.width + (left // growing if c.grows else 0), 1) for p, c in shown.items()}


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
        Binding("home", "edge(0)", "First", show=False),
        Binding("end", "edge(1)", "Last", show=False),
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
        self.placeholder: Text | str = placeholder  # a plain string is drawn dim
        self.columns: Sequence[Column] = ()
        self.count = self.cursor = 0
        self.row: Callable[[int], Cells] = lambda _: ()
        self._drawn: LRUCache[tuple[int, int], Strip] = LRUCache(500)  # by row and width

    @property
    def _header_rows(self) -> int:
        return int(any(column.title for column in self.columns))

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
        self.columns, self.count, self.row = columns, count, row
        self._drawn.clear()
        self.virtual_size = Size(1, count + self._header_rows)
        self.refresh()
        if cursor is not None or self.cursor >= count:
            self.move_to(self.cursor if cursor is None else cursor)
            self.call_after_refresh(self._reveal)  # the new length bounds scrolling only then

    def show_rows(self, columns: Sequence[Column], rows: Sequence[Cells]) -> None:
        self.show(columns, len(rows), rows.__getitem__)

    def selected_cells(self) -> list[tuple[str, str]]:
        """Whole, with their titles, and with those of columns that have no room."""
        cells = self.row(self.cursor) if self.count else ()
        pairs = (
            (column.title, str(cell).strip())
            for column, cell in zip(self.columns, cells, strict=False)
        )
        return [(title, text) for title, text in pairs if any(map(str.isalnum, text))]

    def show_message(self, text: Text | str) -> None:
        self.placeholder = text
        self.show((), 0, lambda _: ())

    def move_to(self, index: int) -> None:
        left, self.cursor = self.cursor, max(0, min(index, self.count - 1))
        self._reveal()
        for row in (left, self.cursor):
            self.refresh_line(row + self._header_rows)
        if self.count:
            self.post_message(self.Highlighted(self, self.cursor))

    def _reveal(self) -> None:
        top, rows = self.scroll_offset.y, self._page_rows
        if self.size.height and not top <= self.cursor < top + rows:
            is_near = top - rows <= self.cursor < top + 2 * rows
            nearest = self.cursor if self.cursor < top else self.cursor - rows + 1
            self.scroll_to(
                y=nearest if is_near else self.cursor - rows // 2, animate=False, immediate=True
            )

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._drawn.clear()

    def on_resize(self) -> None:
        self._reveal()

    def action_move(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_page(self, pages: int) -> None:
        self.move_to(self.cursor + pages * self._page_rows)

    def action_edge(self, is_last: int) -> None:
        self.move_to(is_last * self.count)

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

    def _join(self, cells: Cells, room: int, lead: str) -> Text:
        parts: list[Text | str] = [lead]
        gap = " " * _GAP
        for position, width in fit_columns(self.columns, room - 1).items():
            cell, column = cells[position], self.columns[position]
            spare = width - cell_len(str(cell))
            if spare >= 0:
                parts += [" " * spare, cell, gap] if column.right else [cell, " " * spare, gap]
                continue
            cut = Text.assemble("…", cell[1 - width :]) if column.keeps_end else Text.assemble(cell)
            cut.truncate(width, overflow="ellipsis", pad=True)
            parts += [cut, gap]
        line = Text.assemble(*parts)
        line.right_crop(_GAP)
        return line

    def render_line(self, y: int) -> Strip:
        room = self.scrollable_content_region.width
        if not self.count:
            message = self.placeholder
            message = Text(message, "dim") if isinstance(message, str) else message
            lines = message.wrap(self.app.console, max(room - 1, 1))
            return to_strip(self, Text(" ") + lines[y] if y < len(lines) else Text(), room)
        index = y - self._header_rows + self.scroll_offset.y
        if y < self._header_rows:
            titles = self._join([column.title for column in self.columns], room, " ")
            return to_strip(self, titles, room, self.get_component_rich_style("long-table--header"))
        if index >= self.count:
            return Strip.blank(room, self.rich_style)
        if index == self.cursor:
            line = self._join(self.row(index), room, "▌")  # a mark too, for screens without colour
            return to_strip(self, line, room, self.get_component_rich_style("long-table--cursor"))
        if (index, room) not in self._drawn:
            self._drawn[index, room] = to_strip(self, self._join(self.row(index), room, " "), room)
        return self._drawn[index, room]
