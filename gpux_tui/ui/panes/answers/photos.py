"""A photo in a terminal, with boxes drawn over it in line characters.

Its colours are its own, so it reads the same in light and dark themes.
"""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from rich.cells import cell_len
from rich.color import Color
from rich.style import Style
from rich.text import Span, Text

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import printable, shorten
from gpux_tui.inputs.items import Item
from gpux_tui.inputs.originals import original_image
from gpux_tui.inputs.resizing import Size
from gpux_tui.project.project import Project
from gpux_tui.tasks.shown_boxes import BoxChange, NumberedBox, class_colours

SIGNS = {
    BoxChange.SAME: "",
    BoxChange.EXTRA: "+",
    BoxChange.MISSING: "−",
    BoxChange.TIED_EXTRA: "≈",
    BoxChange.TIED_MISSING: "≈",
}

_MAX_KEPT_SIDE = 320  # No terminal shows more of a photo than this.
_BRIGHTNESS = 0.8
_BRIGHTNESS_UNDER_LINES = 0.3
_MIN_CELLS = Size(8, 2)  # A sliver of a photo is stretched to this, to leave room for its boxes.
_CELLS_PER_BOX = 36  # More boxes than this allows would hide the photo.
_MIN_BOXES = 8
_MAX_NAME_LENGTH = 16
_MAX_OVERHANG = 0.4  # A caption that is wider than its box takes at most this share of the photo.
_DIFFERENCE_COLOUR = "#ffe14d"
_INK = "#101010"
# Stepping quickly through large photos must not hold many of them in memory.
_DECODING = threading.Lock()


@dataclass(frozen=True)
class Photo:
    thumbnail: Image.Image
    size: Size  # This is the size of the original, in whose pixels the boxes are.

    def cells_within(self, room: Size) -> Size:
        """Return the columns and lines that it takes. A cell holds two pixels, one on the other."""
        scale = min(room.width / self.size.width, 2 * room.height / self.size.height)
        columns = max(round(scale * self.size.width), _MIN_CELLS.width)
        lines = max(round(scale * self.size.height / 2), _MIN_CELLS.height)
        return Size(columns, lines)


def read_photo(project: Project, item: Item | None, job: Job) -> Photo | None:
    """Return None if the item is no image. Call it off the screen's thread."""
    with _DECODING:
        job.check()
        image = original_image(project, item, job)
        if image is None:
            return None
        size = Size(*image.size)
        image.thumbnail((_MAX_KEPT_SIDE, _MAX_KEPT_SIDE), Image.Resampling.BOX)
    return Photo(image, size)


class _Strokes(NamedTuple):
    across: str
    down: str
    corners: str  # They are in reading order.
    dot: str  # This is a box within one cell.
    ends: str  # These end a box of one line, and then a box of one column.


_THIN = _Strokes("─", "│", "┌┐└┘", "□", "├┤┬┴")
_STROKES = {
    BoxChange.EXTRA: _Strokes("═", "║", "╔╗╚╝", "+", "╠╣╦╩"),
    BoxChange.MISSING: _Strokes("╍", "╏", "┏┓┗┛", "−", "┣┫┳┻"),
}


class _Frame(NamedTuple):
    """The first and the last cell of a box on each axis."""

    left: int
    top: int
    right: int
    bottom: int

    def outline(self, strokes: _Strokes) -> Iterator[tuple[int, int, str]]:
        """Yield the column, the line and the character of each cell. A later one wins."""
        left, top, right, bottom = self
        if left == right and top == bottom:
            yield left, top, strokes.dot
            return
        for x in range(left + 1, right):
            yield x, top, strokes.across
            yield x, bottom, strokes.across
        for y in range(top + 1, bottom):
            yield left, y, strokes.down
            yield right, y, strokes.down
        if top == bottom:
            yield from zip((left, right), (top, top), strokes.ends[:2], strict=True)
        elif left == right:
            yield from zip((left, left), (top, bottom), strokes.ends[2:], strict=True)
        else:
            xs = (left, right, left, right)
            yield from zip(xs, (top, top, bottom, bottom), strokes.corners, strict=True)


def _cell_range(start: float, end: float, cells_per_pixel: float, count: int) -> tuple[int, int]:
    """A line runs through the middle of its cell, so each edge takes the cell that it is in."""
    first = min(max(math.floor(start * cells_per_pixel), 0), count - 1)
    last = min(max(math.ceil(end * cells_per_pixel) - 1, first), count - 1)
    return first, last


class Palette:
    """The colours of the boxes on one photo, which are the same for every target."""

    def __init__(self, boxes: Iterable[NumberedBox]) -> None:
        self._by_class = class_colours(each.box for each in boxes)

    def colour(self, each: NumberedBox) -> str:
        return _DIFFERENCE_COLOUR if each.differs else self._by_class[each.box.class_index]

    def caption_style(self, each: NumberedBox) -> Style:
        return Style(color=_INK, bgcolor=self.colour(each), bold=True)


def _captions(each: NumberedBox) -> list[str]:
    """Return ever shorter captions. The last is the box's number in the list."""
    sign = SIGNS[each.change]
    name = sign + shorten(printable(each.box.label), _MAX_NAME_LENGTH)
    captions = [name, f"{sign}{each.number}"]
    if each.box.score is not None:
        captions.insert(0, f"{name} {each.box.score:.0%}")
    # A character that is not one cell wide would shift the rest of its line.
    return [text for text in captions if all(cell_len(letter) == 1 for letter in text)]


class Backdrop:
    """A photo at one size, on which the boxes of each target are drawn in turn."""

    def __init__(self, photo: Photo, cells: Size) -> None:
        self.cells = cells
        self._original = photo.size
        small = photo.thumbnail.resize((cells.width, 2 * cells.height), Image.Resampling.BOX)
        pixels = np.asarray(small, np.float32)
        dimmed = (_BRIGHTNESS * pixels).astype(int).tolist()
        self.styles = [
            [
                Style.from_color(Color.from_rgb(*upper), Color.from_rgb(*lower))
                for upper, lower in zip(upper_row, lower_row, strict=True)
            ]
            for upper_row, lower_row in zip(dimmed[::2], dimmed[1::2], strict=True)
        ]
        self._shades = _BRIGHTNESS_UNDER_LINES * (pixels[::2] + pixels[1::2]) / 2

    @property
    def max_boxes(self) -> int:
        return max(self.cells.width * self.cells.height // _CELLS_PER_BOX, _MIN_BOXES)

    def shade_at(self, x: int, y: int) -> Color:
        return Color.from_rgb(*self._shades[y, x].tolist())

    def frame_of(self, each: NumberedBox) -> _Frame:
        x1, y1, x2, y2 = each.box.corners
        columns, lines = self.cells
        left, right = _cell_range(x1, x2, columns / self._original.width, columns)
        top, bottom = _cell_range(y1, y2, lines / self._original.height, lines)
        return _Frame(left, top, right, bottom)


class _Canvas:
    def __init__(self, backdrop: Backdrop, palette: Palette) -> None:
        self._palette = palette
        self._backdrop = backdrop
        self._letters = [["▀"] * backdrop.cells.width for _ in backdrop.styles]
        self._styles = [list(row) for row in backdrop.styles]
        self._lined: set[tuple[int, int]] = set()
        self._reserved: set[tuple[int, int]] = set()  # No caption may cover these cells.

    def _put(self, x: int, y: int, letter: str, style: Style) -> None:
        self._letters[y][x] = letter
        self._styles[y][x] = style

    def draw_frame(self, each: NumberedBox) -> None:
        frame = self._backdrop.frame_of(each)
        colour = self._palette.colour(each)
        for x, y, letter in frame.outline(_STROKES.get(each.change, _THIN)):
            shade = self._backdrop.shade_at(x, y)
            self._put(x, y, letter, Style(color=colour, bgcolor=shade, bold=True))
            self._lined.add((x, y))
            if x in (frame.left, frame.right) and y in (frame.top, frame.bottom):
                self._reserved.add((x, y))

    def _places(self, frame: _Frame, length: int) -> Iterator[list[tuple[int, int]]]:
        """Yield the cells that a caption could take: in the box's top edge, or close to it."""

        def cells_from(x: int, y: int) -> list[tuple[int, int]]:
            return [(x + offset, y) for offset in range(length)]

        fits_in_edge = length < frame.right - frame.left
        if fits_in_edge:
            yield cells_from(frame.left + 1, frame.top)
            yield cells_from(frame.left + 1, frame.bottom)
        columns, lines = self._backdrop.cells
        if length > max(frame.right - frame.left + 1, _MAX_OVERHANG * columns):
            return
        left = min(frame.left, columns - length)
        for y in (frame.top - 1, frame.bottom + 1):
            outside = cells_from(left, y)
            if 0 <= y < lines and self._lined.isdisjoint(outside):
                yield outside

    def draw_caption(self, each: NumberedBox) -> None:
        """Draw the longest caption for which there is room, if there is room for any."""
        frame = self._backdrop.frame_of(each)
        style = self._palette.caption_style(each)
        for caption in _captions(each):
            for cells in self._places(frame, len(caption)):
                if not self._reserved.isdisjoint(cells):
                    continue
                for (x, y), letter in zip(cells, caption, strict=True):
                    self._put(x, y, letter, style)
                    # The cells to each side stay free, so that two numbers never read as one.
                    self._reserved.update([(x - 1, y), (x, y), (x + 1, y)])
                return

    def lines(self) -> list[Text]:
        return [
            Text("".join(letters), spans=[Span(x, x + 1, style) for x, style in enumerate(styles)])
            for letters, styles in zip(self._letters, self._styles, strict=True)
        ]


def photo_lines(backdrop: Backdrop, palette: Palette, boxes: Sequence[NumberedBox]) -> list[Text]:
    """Draw boxes over a photo. The first ones lie on top, and choose their captions first."""
    canvas = _Canvas(backdrop, palette)
    for each in reversed(boxes):
        canvas.draw_frame(each)
    for each in boxes:
        canvas.draw_caption(each)
    return canvas.lines()
