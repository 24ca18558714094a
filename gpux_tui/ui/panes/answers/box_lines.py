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
_MIN_LIST_WIDTH = 12
_MIN_LIST_SHARE = 0.3  # A list beside a photo gets at least this share of their column.
_MAX_LIST_WIDTH = 44
_MIN_SHARE_BESIDE_LIST = 0.9  # A photo keeps this share of its width, or the list goes below.
_LINES_AROUND_PHOTO = 2  # These are the heading, and the count of boxes.
_MIN_HEIGHT_FOR_LIST = 18
_LISTED_UNDER_PHOTO = 4  # A view of that height leaves this many lines for the list.
_GAIN_FOR_A_ROW = 1.3  # Another row of targets must make their photos this much wider.
_MAX_LISTED = 100
_WORDS = {
    BoxChange.EXTRA: "extra",
    BoxChange.MISSING: "missing",
    BoxChange.TIED_EXTRA: "near tie",
    BoxChange.TIED_MISSING: "near tie",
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


def _with_lists_beside(photo: Photo, room: Size, grid: _Layout) -> _Layout | None:
    """Return None if the lists would make the photos of a row much smaller."""
    _, width = share_width(room.width, grid.per_row, _MIN_COLUMN_WIDTH, room.width)
    lines = max(room.height - 1, _MIN_PHOTO_LINES)
    min_list_width = max(int(_MIN_LIST_SHARE * width), _MIN_LIST_WIDTH)
    photo_width = min(width - GAP - min_list_width, _MAX_PHOTO_WIDTH)
    if photo_width < _MIN_SHARE_BESIDE_LIST * grid.photo.width:
        return None
    cells = photo.cells_within(Size(photo_width, lines))
    list_width = min(width - GAP - cells.width, _MAX_LIST_WIDTH)
    return _Layout(grid.per_row, cells.width + GAP + list_width, cells, list_width)


def _choose_layout(photo: Photo, room: Size, count: int) -> _Layout:
    """Prefer one row with a list beside each photo, and else the fewest rows that look good."""
    per_row, _ = share_width(room.width, count, _MIN_COLUMN_WIDTH, room.width)
    row_count = math.ceil(count / per_row)
    grid = _grid(photo, room, count, row_count)
    if row_count == 1 and (beside := _with_lists_beside(photo, room, grid)):
        return beside
    taller = _grid(photo, room, count, row_count + 1)
    is_worth_a_row = taller.photo.width >= _GAIN_FOR_A_ROW * grid.photo.width
    return taller if is_worth_a_row and taller.photo.height > _MIN_PHOTO_LINES else grid


def _differences_first(boxes: Sequence[NumberedBox]) -> list[NumberedBox]:
    return sorted(boxes, key=lambda each: (not each.differs, each.number))


def _is_the_references(each: NumberedBox) -> bool:
    is_labelled = each.box.score is None
    return not is_labelled and each.change not in (BoxChange.EXTRA, BoxChange.TIED_EXTRA)


class _Choice:
    """The boxes to draw of a crowd. They are the same for every target, so none seems missing."""

    def __init__(self, replies: Sequence[Reply], max_count: int) -> None:
        self._max_count = max_count
        shared = [each for reply in replies for each in reply.boxes if _is_the_references(each)]
        numbers = dict.fromkeys(each.number for each in _differences_first(shared))
        self._numbers = set(itertools.islice(numbers, max_count))

    def among(self, boxes: Sequence[NumberedBox]) -> list[NumberedBox]:
        chosen = [
            each for each in boxes if _is_the_references(each) and each.number in self._numbers
        ]
        others = [each for each in boxes if not _is_the_references(each)]
        return _differences_first(chosen + others[: self._max_count])


def _counts(boxes: Sequence[NumberedBox], undrawn: int) -> list[Text]:
    """Count the differences first, since a narrow column cuts the rest."""
    changes = Counter(each.change for each in boxes)
    counts = []
    for change in (BoxChange.MISSING, BoxChange.EXTRA):
        if changes[change]:
            counts.append(Text(f"{changes[change]:,} {_WORDS[change]}", f"bold {tone('warning')}"))
    found = len(boxes) - changes[BoxChange.MISSING] - changes[BoxChange.TIED_MISSING]
    counts.append(Text(plural(found, "box") if found else "no objects", "dim"))
    if undrawn:
        counts.append(Text(f"{undrawn:,} not drawn", "dim"))
    return counts


def _list_lines(reply: Reply, palette: Palette, width: int) -> Iterator[Text]:
    boxes = _differences_first(reply.boxes)
    if reply.differs and not any(each.differs for each in boxes):
        for words in textwrap.wrap(reply.summary, width):
            yield toned(words, "warning")
    listed = boxes[:_MAX_LISTED]
    numbers = [f"{SIGNS[each.change]}{each.number}" for each in listed]
    number_width = max(map(len, numbers), default=0)
    names = [printable(shorten(each.box.label, width)) for each in listed]
    scores = ["" if each.box.score is None else f"{each.box.score:.0%}" for each in listed]
    score_width = max(map(len, scores), default=0)
    room_for_name = max(width - number_width - score_width - GAP, 1)
    name_width = min(max(map(cell_len, names), default=0), room_for_name)
    for each, number, name, score in zip(listed, numbers, names, scores, strict=True):
        line = Text.assemble((number.rjust(number_width), palette.caption_style(each)))
        cut_name = set_cell_size(shorten(name, name_width), name_width)
        style = "dim strike" if each.change is BoxChange.TIED_MISSING else ""
        line.append(" ")
        line.append(f"{cut_name} {score.rjust(score_width)}", style)
        word = _WORDS.get(each.change, "")
        if word and line.cell_len + len(word) < width:
            line.append(f" {word}", tone("warning") if each.differs else "dim")
        yield line
    if len(boxes) > len(listed):
        yield Text(f"and {len(boxes) - len(listed):,} more", "dim")


def _panel_lines(
    reply: Reply, backdrop: Backdrop, palette: Palette, choice: _Choice, layout: _Layout
) -> list[Text]:
    """Return the photo and the count of its boxes, with their list if that is beside it."""
    if reply.failed:
        lines = textwrap.wrap(in_run_keys(reply.note), layout.column_width)
        return [toned(line, "error") for line in lines]
    drawable = [each for each in reply.boxes if each.change is not BoxChange.TIED_MISSING]
    drawn = choice.among(drawable)
    picture = photo_lines(backdrop, palette, drawn)
    counts = _counts(reply.boxes, len(drawable) - len(drawn))
    count_line = Text(", ").join(counts)
    if not layout.list_width:
        return [*picture, count_line]
    if count_line.cell_len <= layout.list_width:
        counts = [count_line]
    listed = [*counts, *_list_lines(reply, palette, layout.list_width)]
    blank = Text(" " * layout.photo.width)
    pairs = itertools.zip_longest(picture, listed)
    return [Text(" " * GAP).join([left or blank, right or Text()]) for left, right in pairs]


def box_lines(photo: Photo, replies: Sequence[Reply], room: Size) -> Iterator[Text]:
    """Yield photos that fit `room` if they can. A long list of boxes goes on below it."""
    layout = _choose_layout(photo, room, len(replies))
    width = layout.column_width
    backdrop = Backdrop(photo, layout.photo)
    palette = Palette(each for reply in replies for each in reply.boxes)
    choice = _Choice(replies, backdrop.max_boxes)
    is_one_row = layout.per_row >= len(replies)
    panels = []
    lists = []
    for index, reply in enumerate(replies):
        heading = reply_heading(reply, colour_of(index), width)
        lines = [heading, *_panel_lines(reply, backdrop, palette, choice, layout)]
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
