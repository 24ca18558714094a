"""The image that a model was given, drawn in a terminal."""

import numpy as np
from rich.color import Color
from rich.style import Style
from rich.text import Text

from gpux_tui.inputs.casting import Feeds

_IMAGE_RANK = 4
_CHANNEL_COUNTS = (1, 3)


def _as_rgb(tensor: np.ndarray) -> np.ndarray | None:
    """Return the first image of a batch with its values stretched to 0-255, if it is one."""
    pixels = tensor[0]
    has_channels_first = pixels.shape[0] in _CHANNEL_COUNTS
    if has_channels_first:
        pixels = pixels.transpose(1, 2, 0)
    height, width, channels = pixels.shape
    if channels not in _CHANNEL_COUNTS or not np.isfinite(pixels).all():
        return None
    pixels = pixels.astype(np.float64) - pixels.min()
    scaled = 255 * pixels / (pixels.max() or 1)
    return np.broadcast_to(scaled.astype(np.uint8), (height, width, 3))


def find_picture(feeds: Feeds) -> np.ndarray | None:
    """Return the first input that looks like an image, as height, width and RGB."""
    for tensor in feeds.values():
        if not isinstance(tensor, np.ndarray):
            continue
        if tensor.ndim == _IMAGE_RANK and tensor.size and tensor.dtype.kind in "fu":
            picture = _as_rgb(tensor)
            if picture is not None:
                return picture
    return None


def picture_lines(pixels: np.ndarray, line_count: int) -> list[Text]:
    """Draw a picture in a square. Each cell shows two pixels, one above the other."""
    from PIL import Image, ImageOps

    image = Image.fromarray(np.ascontiguousarray(pixels))
    side = 2 * line_count
    is_enlarged = max(image.size) <= side
    resampling = Image.Resampling.NEAREST if is_enlarged else Image.Resampling.BOX
    rows = np.asarray(ImageOps.pad(image, (side, side), resampling)).tolist()
    lines = []
    for upper_row, lower_row in zip(rows[::2], rows[1::2], strict=True):
        line = Text()
        for upper, lower in zip(upper_row, lower_row, strict=True):
            line.append("▀", Style(color=Color.from_rgb(*upper), bgcolor=Color.from_rgb(*lower)))
        lines.append(line)
    return lines
