"""The lines that show each target's boxes on a photo, side by side, with a list of them."""

import itertools
import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from gpux_tui.base.text import plural, printable, shorten
from gpux_tui.inputs.resizing import Size
from gpux_tui.tasks.shown_boxes import BoxChange, NumberedBox
from gpux_tui.ui.bars import toned
from gpux_tui.ui.panes.answers.attempt_lines import reply_heading
from gpux_tui.ui.panes.answers.attempts import Reply
from gpux_tui.ui.panes.answers.columns import GAP, TextBlock, in_rows, share_width
from gpux_tui.ui.panes.answers.photos import SIGNS, Backdrop, Palette, Photo, photo_lines
from gpux_tui.ui.panes.answers.wording import in_run_keys
from gpux_tui.ui.tones import tone
from gpux_widgets.palette import colour_of

_MIN_COLUMN_WIDTH = 23
_MAX_PHOTO_WIDTH = 120
_MIN_PHOTO_LINES = 8
_MIN_LIST_WIDTH = 20
_MAX_LIST_WIDTH = 44
_LINES_AROUND_PHOTO = 2  # These are the heading, and the count of boxes.
_MIN_HEIGHT_FOR_LIST = 18
_LISTED_UNDER_PHOTO = 4  # A view of that height leaves this many lines for the list.
_GAIN_FOR_A_ROW = 1.3  # Another row of targets must make their photos this much wider.
_MAX_LISTED = 100
_WORDS = {
    BoxChange.EXTRA: "extra",
    BoxChange.MISSING: "missing",
    BoxChange.TIED_EXTRA: "near tie",
    BoxChange.TIED_MISSING: "near tie, not found",
}


class _Layout(NamedTuple):
    per_row: int
    column_width: int
    photo: Size  # This is in cells.
    list_width: int = 0  # This is set if the list of boxes is beside the photo.


def _grid(photo: Photo, room: Size, count: int, row_count: int) -> _Layout:
    """Lay the targets out in this many rows, with nothing beside their photos."""
    per_row = math.ceil(count / row_count)
    _, width = share_width(room.width, per_row, _MIN_COLUMN_WIDTH, _MAX_PHOTO_WIDTH)
    # The last row needs no blank line after it.
    lines = (room.height + 1) // row_count - 1 - _LINES_AROUND_PHOTO
    if row_count == 1 and room.height >= _MIN_HEIGHT_FOR_LIST:
        lines -= _LISTED_UNDER_PHOTO
    cells = photo.cells_within(Size(width, max(lines, _MIN_PHOTO_LINES)))
    return _Layout(per_row, min(width, max(cells.width, _MAX_LIST_WIDTH)), cells)


def _choose_layout(photo: Photo, room: Size, count: int) -> _Layout:
    """Prefer one row with a list beside each photo, and else the fewest rows that look good."""
    per_row, width = share_width(room.width, count, _MIN_COLUMN_WIDTH, room.width)
    row_count = math.ceil(count / per_row)
    grid = _grid(photo, room, count, row_count)
    if row_count == 1 and width > _MIN_COLUMN_WIDTH + _MIN_LIST_WIDTH:
        photo_width = min(width - GAP - _MIN_LIST_WIDTH, _MAX_PHOTO_WIDTH)
        cells = photo.cells_within(Size(photo_width, max(room.height - 1, _MIN_PHOTO_LINES)))
        if cells.width >= grid.photo.width:
            list_width = min(width - GAP - cells.width, _MAX_LIST_WIDTH)
            return _Layout(count, cells.width + GAP + list_width, cells, list_width)
    taller = _grid(photo, room, count, row_count + 1)
    is_worth_a_row = taller.photo.width >= _GAIN_FOR_A_ROW * grid.photo.width
    return taller if is_worth_a_row and taller.photo.height > _MIN_PHOTO_LINES else grid


def _count_line(boxes: Sequence[NumberedBox], undrawn: int) -> Text:
    """Count the differences first, since a narrow column cuts the rest."""
    changes = Counter(each.change for each in boxes)
    parts = []
    for change in (BoxChange.MISSING, BoxChange.EXTRA):
        if changes[change]:
            counted = f"{SIGNS[change]}{changes[change]:,} {_WORDS[change]}"
            parts.append(Text(counted, f"bold {tone('warning')}"))
    found = len(boxes) - changes[BoxChange.MISSING] - changes[BoxChange.TIED_MISSING]
    parts.append(Text(plural(found, "box") if found else "no objects", "dim"))
    if undrawn:
        parts.append(Text(f"{undrawn:,} not drawn", "dim"))
    return Text(", ", "dim").join(parts)


def _list_lines(reply: Reply, palette: Palette, width: int) -> Iterator[Text]:
    boxes = _in_order(reply.boxes)
    if reply.differs and not any(each.differs for each in boxes):
        for words in textwrap.wrap(reply.summary, width):
            yield toned(words, "warning")
    listed = boxes[:_MAX_LISTED]
    numbers = [f"{SIGNS[each.change]}{each.number}" for each in listed]
    number_width = max(map(len, numbers), default=0)
    names = [printable(shorten(each.box.label, width)) for each in listed]
    room_for_name = width - number_width - len("  100%")
    name_width = min(max(map(cell_len, names), default=0), room_for_name)
    for each, number, name in zip(listed, numbers, names, strict=True):
        line = Text.assemble((number.rjust(number_width), palette.caption_style(each)))
        line.append(" " + set_cell_size(name, name_width))
        if each.box.score is not None:
            line.append(f" {each.box.score:4.0%}")
        word = _WORDS.get(each.change, "")
        if word and line.cell_len + len(word) < width:
            line.append(f" {word}", tone("warning") if each.differs else "dim")
        yield line
    if len(boxes) > len(listed):
        yield Text(f"and {len(boxes) - len(listed):,} more", "dim")


def _in_order(boxes: Sequence[NumberedBox]) -> list[NumberedBox]:
    return sorted(boxes, key=lambda each: (not each.differs, each.number))


def _panel_lines(reply: Reply, backdrop: Backdrop, palette: Palette, layout: _Layout) -> list[Text]:
    """Return the photo and the count of its boxes, with their list if that is beside it."""
    if reply.failed:
        lines = textwrap.wrap(in_run_keys(reply.note), layout.column_width)
        return [toned(line, "error") for line in lines]
    boxes = _in_order(reply.boxes)
    drawable = [each for each in boxes if each.change is not BoxChange.TIED_MISSING]
    drawn = drawable[: backdrop.max_boxes]
    picture = photo_lines(backdrop, palette, drawn)
    count = _count_line(boxes, len(drawable) - len(drawn))
    if not layout.list_width:
        return [*picture, count]
    listed = [count, *_list_lines(reply, palette, layout.list_width)]
    blank = Text(" " * layout.photo.width)
    pairs = itertools.zip_longest(picture, listed)
    return [Text(" " * GAP).join([left or blank, right or Text()]) for left, right in pairs]


def box_lines(photo: Photo, replies: Sequence[Reply], room: Size) -> Iterator[Text]:
    """Yield photos that fit `room` if they can. A long list of boxes goes on below it."""
    layout = _choose_layout(photo, room, len(replies))
    width = layout.column_width
    backdrop = Backdrop(photo, layout.photo)
    palette = Palette(each for reply in replies for each in reply.boxes)
    is_one_row = layout.per_row >= len(replies)
    panels = []
    lists = []
    for index, reply in enumerate(replies):
        heading = reply_heading(reply, colour_of(index), width)
        lines = [heading, *_panel_lines(reply, backdrop, palette, layout)]
        if not layout.list_width:
            listed = list(_list_lines(reply, palette, width))
            if is_one_row:
                lines += listed
            else:
                lists.append(TextBlock([heading, *listed], width))
        panels.append(TextBlock(lines, width))
    yield from in_rows(panels, layout.per_row)
    if lists:
        yield Text()
        yield from in_rows(lists, layout.per_row)
