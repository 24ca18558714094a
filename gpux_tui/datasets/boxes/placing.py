"""Putting boxes that are in pixels on the upright image, whatever size their file states."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from gpux_tui.datasets.boxes.image_sets import Remark

_Size = tuple[float, float]
_SLACK_PIXELS = 2
# For each EXIF orientation that swaps the sides, this says whether x and y then run backwards.
_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


class Placed(NamedTuple):
    corners: np.ndarray
    size: _Size


def _size_and_orientation(path: Path) -> tuple[_Size, int] | None:
    try:
        with Image.open(path) as image:
            # The method of a PNG file would decode all of its pixels.
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
            size = image.size
            if image.format == "TIFF" and orientation in _TURNS:
                size = size[::-1]  # Pillow gives the upright size of a TIFF file.
            return size, orientation if isinstance(orientation, int) else 1
    except (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError):
        return None


def _has_same_shape(first: _Size, second: _Size) -> bool:
    larger, smaller = sorted([first, second], reverse=True)
    return abs(larger[1] * smaller[0] / larger[0] - smaller[1]) <= _SLACK_PIXELS


def _fits(corners: np.ndarray, size: _Size) -> bool:
    return bool((corners[:, 2:] <= np.add(size, _SLACK_PIXELS)).all())


def _turned(corners: np.ndarray, size: _Size, orientation: int) -> Placed:
    upright = size[::-1]
    turned = corners[:, [1, 0, 3, 2]]
    for axis, runs_backwards in enumerate(_TURNS[orientation]):
        if runs_backwards:
            turned[:, [axis, axis + 2]] = upright[axis] - turned[:, [axis + 2, axis]]
    return Placed(turned, upright)


def placed_on(
    image: Path, corners: np.ndarray, stated: _Size | None, remark: Remark
) -> Placed | None:
    """Return None if the boxes were drawn on another image, or if this one cannot be read."""
    header = _size_and_orientation(image)
    if header is None:
        return None
    stored, orientation = header
    is_turned = orientation in _TURNS
    upright = stored[::-1] if is_turned else stored
    if stated in (None, upright) or not len(corners):
        return Placed(corners, upright)
    assert stated is not None
    if _has_same_shape(stated, upright):
        remark("are for another size than the file has, so they are scaled to it")
        return Placed(corners, stated)
    if is_turned and _has_same_shape(stated, stored):
        # Some programs show the upright image, and yet state the size that it is stored in.
        if not _fits(corners, stated) and _fits(corners, stated[::-1]):
            return Placed(corners, stated[::-1])
        remark("state the size before EXIF rotation, so they are turned with the image")
        return _turned(corners, stated, orientation)
    remark("state a width and height that do not fit the file, so they are left out")
    return None
