"""Drawing boxes on a photo, each with its class and score."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

from gpux_tui.base.text import printable
from gpux_tui.tasks.shown_boxes import ShownBox, class_colours

# Lines and letters grow with the image, so that they look alike when it is fitted to a screen.
_PIXELS_PER_LINE_PIXEL = 280
_PIXELS_PER_FONT_PIXEL = 40
_MIN_LINE_WIDTH = 2
_MIN_FONT_SIZE = 11
_MAX_FONT_SIZE = 240
_MAX_NAME_LENGTH = 32


@lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _caption(box: ShownBox) -> str:
    """Pillow's font has only ASCII, so accents are dropped, and other scripts become a number."""
    letters = unicodedata.normalize("NFKD", printable(box.label[:_MAX_NAME_LENGTH]))
    name = "".join(letter for letter in letters if not unicodedata.combining(letter))
    if not name.isascii():
        name = f"class {box.class_index}"
    return f"{name} {box.score:.0%}"


def _outline(box: ShownBox, image: Image.Image) -> tuple[int, int, int, int]:
    """Return the first and the last pixel of a box on each axis, within the image."""
    x1, y1, x2, y2 = box.corners
    left = min(max(round(x1), 0), image.width - 1)
    top = min(max(round(y1), 0), image.height - 1)
    right = min(max(round(x2) - 1, left), image.width - 1)
    bottom = min(max(round(y2) - 1, top), image.height - 1)
    return left, top, right, bottom


def _draw_caption(image: Image.Image, box: ShownBox, colour: str, font_size: int) -> None:
    font = _font(font_size)
    text = _caption(box)
    margin = font_size // 4
    width = round(font.getlength(text)) + 2 * margin
    height = font_size + margin
    left, top, _, _ = _outline(box, image)
    left = max(min(left, image.width - width), 0)
    if top >= height:
        top -= height
    canvas = ImageDraw.Draw(image)
    canvas.rectangle((left, top, left + width - 1, top + height - 1), colour)
    canvas.text((left + margin, top), text, "black", font)


def draw_boxes(image: Image.Image, boxes: Sequence[ShownBox]) -> None:
    """Draw on the image itself. The first box ends up on top, and no line crosses a caption."""
    mean_side = (image.width + image.height) // 2
    line_width = max(mean_side // _PIXELS_PER_LINE_PIXEL, _MIN_LINE_WIDTH)
    font_size = min(max(mean_side // _PIXELS_PER_FONT_PIXEL, _MIN_FONT_SIZE), _MAX_FONT_SIZE)
    canvas = ImageDraw.Draw(image)
    colours = class_colours(boxes)
    for box in reversed(boxes):
        canvas.rectangle(_outline(box, image), outline=colours[box.class_index], width=line_width)
    for box in reversed(boxes):
        _draw_caption(image, box, colours[box.class_index], font_size)
