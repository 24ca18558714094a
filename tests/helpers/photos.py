"""Images as cameras store them: turned, with an EXIF tag that says how to turn them back."""

import io

import numpy as np
from PIL import ExifTags, Image

# Each of these makes the stored pixels of the upright ones, as the EXIF standard defines its tag.
ORIENTATIONS = {
    1: lambda pixels: pixels,
    2: lambda pixels: pixels[:, ::-1],
    3: lambda pixels: pixels[::-1, ::-1],
    4: lambda pixels: pixels[::-1],
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: np.rot90(pixels),
    7: lambda pixels: pixels[::-1, ::-1].swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def stored_as(upright, orientation):
    """Return a PNG, so that every orientation has exactly the same pixels."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    buffer = io.BytesIO()
    stored = Image.fromarray(ORIENTATIONS[orientation](np.asarray(upright)))
    stored.save(buffer, "PNG", exif=exif, compress_level=1)
    return buffer.getvalue()


def boxes_of(detections):
    return sorted(detection["box"] for detection in detections)
