"""Decoding an image file to eight bits a channel, whatever form its pixels are stored in."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job

Formats = tuple[str, ...] | None  # These are Pillow's names, and None stands for all formats.
_TIFF_SAMPLE_FORMAT = 339
_TIFF_UNSIGNED = (1,)  # This is the default value of that tag.
# Pillow's readers raise these for a file that is damaged, or that only begins like an image.
_UNREADABLE = (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError)

# Pillow warns of odd metadata, and of sizes that have a limit of their own here. The filter is set
# once, since catch_warnings is not safe in threads.
warnings.filterwarnings("ignore", module=r"PIL\.")


def _stream(source: Path | bytes) -> Path | io.BytesIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source


def is_image(source: Path | bytes) -> bool:
    try:
        with Image.open(_stream(source)):
            return True
    except Image.DecompressionBombError:
        return True
    except _UNREADABLE:
        return False


class ImageFile:
    """An image whose header has been read. Its pixels are read only by `decode`."""

    def __init__(self, source: Path | bytes, name: str, formats: Formats) -> None:
        self._name = name
        self._formats = formats
        with self._explaining_errors():
            self._file = Image.open(_stream(source), "r", formats)
        self.pixel_count = self._file.width * self._file.height

    def decode(self, mode: str, alpha: str, job: Job) -> Image.Image:
        """Return the upright image in one of Pillow's modes, and close the file.

        `alpha` is the value of preprocessing.alpha.
        """
        with self._explaining_errors():
            image = self._read_pixels(job)
            if image.has_transparency_data and mode != "RGBA" and alpha == "white":
                # A viewer shows a transparent image on a white background.
                background = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(background, image.convert("RGBA"))
            # Pillow would copy an image that has the mode already.
            return image if image.mode == mode else image.convert(mode)

    def _read_pixels(self, job: Job) -> Image.Image:
        with closing(self._file):  # This also frees the pixels that the file has decoded.
            if self.pixel_count > limits.IMAGE_PIXELS:
                raise Image.DecompressionBombError(f"it has over {limits.IMAGE_PIXELS:,} pixels")
            tiff_tags = getattr(self._file, "tag_v2", None)
            image = ImageOps.exif_transpose(self._file)
        has_wide_samples = image.mode.startswith(("I", "F"))
        if not has_wide_samples:
            return image
        # Pillow's own conversion would clip the samples to 0–255, which leaves a blank image.
        samples = np.asarray(image)
        is_sixteen_bits = "16" in image.mode
        if image.mode == "I":
            if not tiff_tags:
                is_sixteen_bits = True
            elif tiff_tags.get(_TIFF_SAMPLE_FORMAT, _TIFF_UNSIGNED) == _TIFF_UNSIGNED:
                samples = samples.view(np.uint32)  # Pillow reads them as signed.
        return Image.fromarray(_to_eight_bits(samples, is_sixteen_bits, self._name, job))

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except _UNREADABLE as error:
            if not isinstance(error, UnidentifiedImageError):
                reason = str(error)
            elif self._formats:
                reason = f"it is damaged, or is not one of {', '.join(self._formats)}"
            else:
                reason = "it is damaged, or in a form that Pillow does not read"
            cause = f"Cannot read the image {self._name}: {reason}."
            raise InputError(cause, "Use a PNG or JPEG.") from error


def _black_and_white_levels(low: float, high: float) -> tuple[float, float]:
    """Guess the scale of an image from the values of its darkest and brightest pixels."""
    if low >= 0 and high <= 1:
        return 0, 1
    if low >= 0 and high <= 255:
        return 0, 255
    if low == high:
        raise ValueError(f"every pixel is {low:g}, so its black and white levels are unknown")
    return low, high


def _to_eight_bits(samples: np.ndarray, is_sixteen_bits: bool, name: str, job: Job) -> np.ndarray:
    low = float(samples.min())
    high = float(samples.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError("some of its pixels are NaN or infinite")
    if is_sixteen_bits and high > 255:
        if high < 2**12:
            job.warn(
                f"{name} is nearly black: its brightest pixel is {high:g} of 65535. If it "
                "contains 10-bit or 12-bit values, give the tensor as a .npy file."
            )
        return np.asarray(samples >> 8, np.uint8)
    black, white = _black_and_white_levels(low, high)
    has_standard_scale = samples.dtype.kind == "f" and (black, white) == (0, 1)
    if not has_standard_scale:
        job.warn(
            f"{name} has {samples.dtype.name} pixels: {black:g} was treated as black and "
            f"{white:g} as white. For another scale, give the tensor as a .npy file."
        )
    scaled = (samples.astype(np.float64) - black) * (255 / (white - black))
    return scaled.round().astype(np.uint8)
