"""From an image file to a tensor, as `preprocessing` says."""

import io
import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.config.processors import NO_IMAGE_SETTINGS, NORMALIZATIONS
from gpux_tui.config.schema import IMAGE_KEYS, CustomPreprocessing, PreprocessingSection
from gpux_tui.inputs.casting import Feeds, cast_inputs
from gpux_tui.inputs.unsupported import refusal
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project

Formats = tuple[str, ...] | None  # by Pillow's names; None is all
# Not all of them, since for some, such as EPS, Pillow starts another program.
_UPLOAD_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LETTERBOX_GREY = "#727272"
_LARGE_PIXELS = 32_000_000
# A file of a few kilobytes can decode to a gigabyte, so large images take turns.
_LARGE_DECODER = ThreadPoolExecutor(1)
_SAMPLE_FORMAT, _UNSIGNED = 339, (1,)  # a tag of TIFF, and its default
# What Pillow's readers raise for a file that is damaged, or that only begins like an image.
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
    except _UNREADABLE as error:
        return isinstance(error, Image.DecompressionBombError)


def _is_large(source: Path | bytes, formats: Formats) -> bool:
    try:
        with Image.open(_stream(source), "r", formats) as file:
            return file.width * file.height > _LARGE_PIXELS
    except _UNREADABLE:  # Decoding it gives the reason.
        return False


def _eight_bits(samples: np.ndarray, is_sixteen_bits: bool, name: str, job: Job) -> Image.Image:
    """Pillow's own conversion would clip wide samples to 0–255, which leaves a blank image."""
    low, high = float(samples.min()), float(samples.max())
    if not np.isfinite([low, high]).all():
        raise ValueError("some of its pixels are NaN or infinite")
    if is_sixteen_bits and high > 255:
        if high < 2**12:
            job.warn(
                f"{name} is nearly black: its brightest pixel is {high:g} of 65535. If it "
                "contains 10-bit or 12-bit values, give the tensor as a .npy file."
            )
        return Image.fromarray((samples >> 8).astype(np.uint8))
    black, white = (0, 1 if high <= 1 else 255) if low >= 0 and high <= 255 else (low, high)
    if black == white:
        raise ValueError(f"every pixel is {low:g}, so its black and white levels are unknown")
    if (black, white) != (0, 1) or samples.dtype.kind != "f":
        job.warn(
            f"{name} has {samples.dtype.name} pixels: {black:g} was treated as black and "
            f"{white:g} as white. For another scale, give the tensor as a .npy file."
        )
    scaled = (samples.astype(np.float64) - black) * (255 / (white - black))
    return Image.fromarray(scaled.round().astype(np.uint8))


def _open(
    source: Path | bytes, name: str, formats: Formats, mode: str, alpha: str, job: Job
) -> Image.Image:
    try:
        with Image.open(_stream(source), "r", formats) as file:
            if file.width * file.height > limits.IMAGE_PIXELS:
                raise Image.DecompressionBombError(f"it has over {limits.IMAGE_PIXELS:,} pixels")
            tags = getattr(file, "tag_v2", None)
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith(("I", "F")):
            samples = np.asarray(image)
            if image.mode == "I" and tags and tags.get(_SAMPLE_FORMAT, _UNSIGNED) == _UNSIGNED:
                samples = samples.view(np.uint32)  # Pillow reads them as signed
            is_sixteen_bits = "16" in image.mode or (image.mode == "I" and not tags)
            image = _eight_bits(samples, is_sixteen_bits, name, job)
        return _in_mode(image, mode, alpha)
    except _UNREADABLE as error:
        unknown = isinstance(error, UnidentifiedImageError)
        others = (
            f"is not one of {', '.join(formats)}"
            if formats
            else "in a form that Pillow does not read"
        )
        reason = f"it is damaged, or {others}" if unknown else error
        raise InputError(
            f"Cannot read the image {name}: {reason}.", "Use a PNG or JPEG."
        ) from error


def _in_mode(image: Image.Image, mode: str, alpha: str) -> Image.Image:
    if image.has_transparency_data and mode != "RGBA" and alpha == "white":  # as a viewer shows it
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _scaled_size(image: Image.Image, custom: CustomPreprocessing) -> tuple[int, int]:
    """In proportion, and rounded as transformers and torchvision do it."""
    short, long = sorted(image.size)
    wanted = custom.shortest_edge or math.inf
    if custom.longest_edge and long / short * wanted > custom.longest_edge:
        wanted = custom.longest_edge * short / long
    if round(wanted) == short:
        return image.size
    sides = max(round(wanted), 1), int(wanted * long / short)
    if math.prod(sides) > limits.IMAGE_PIXELS:
        cause = f"At that shortest_edge the image has over {limits.IMAGE_PIXELS:,} pixels."
        raise InputError(cause, "Crop it first.")
    return sides if image.width < image.height else (sides[1], sides[0])


def _fit(
    image: Image.Image, settings: PreprocessingSection, fixed: list[int] | None
) -> Image.Image:
    custom, resample = settings.custom, Image.Resampling[settings.resample.upper()]
    has_edge = custom.shortest_edge or custom.longest_edge
    size = settings.resize or (None if has_edge else custom.crop or fixed)
    if has_edge:
        image = image.resize(_scaled_size(image, custom), resample)
    if size and settings.letterbox:
        image = ImageOps.pad(image, (size[0], size[1]), resample, _LETTERBOX_GREY)
    elif size and (settings.resize or not custom.crop):
        image = image.resize((size[0], size[1]), resample)
    if crop := custom.crop or (fixed if has_edge else None):
        left, top = (image.width - crop[0]) // 2, (image.height - crop[1]) // 2
        image = image.crop((left, top, left + crop[0], top + crop[1]))
    return image


def _normalize(pixels: np.ndarray, settings: PreprocessingSection) -> np.ndarray:
    mean, std = NORMALIZATIONS[settings.normalize]
    mean, std = settings.custom.mean or mean, settings.custom.std or std
    if not {len(mean), len(std)} <= {1, pixels.shape[-1]}:
        cause = f"The image has {pixels.shape[-1]} channels, but mean and std have {len(mean)}."
        raise InputError(cause, "Correct preprocessing.normalize or preprocessing.custom.")
    usual = 1 if max(mean) > 1 else 1 / 255  # a mean such as 123.7 is on a scale of 0 to 255
    return np.asarray((pixels * (settings.custom.rescale or usual) - mean) / std)


def _pad(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    below = height - pixels.shape[0]
    right = width - pixels.shape[1]
    if min(below, right) < 0:
        raise InputError(
            f"The resized image is {pixels.shape[1]}×{pixels.shape[0]}, which does not fit in "
            f"preprocessing.custom.pad ({width}×{height}).",
            "Crop it first.",
        )
    return np.pad(pixels, ((0, below), (0, right), (0, 0)))


def _without_settings(project: Project, mode: str, job: Job) -> None:
    """Colour models differ widely in the pixels they expect, and a wrong label looks right."""
    if project.config.task and mode != "L":
        raise InputError(
            f"{project.name} has no image settings, so its answers would be a guess.",
            "Set preprocessing.normalize to what the model was trained with, such as imagenet, "
            "or unit for pixels from 0 to 1.",
        )
    job.warn(NO_IMAGE_SETTINGS)


def image_port(project: Project) -> Port | None:
    for rank in (4, 3):
        for port in project.model.inputs:
            if len(port.type.shape or ()) == rank and port.type.dtype not in ("int64", "bool"):
                return port
    return None


def encode_image(project: Project, source: Path | bytes, job: Job) -> Feeds:
    return _encode(project, source, source.name if isinstance(source, Path) else "stdin", None, job)


def encode_upload(project: Project, content: bytes, name: str, job: Job) -> Feeds:
    return _encode(project, content, name, _UPLOAD_FORMATS, job)


def _encode(project: Project, source: Path | bytes, name: str, formats: Formats, job: Job) -> Feeds:
    port = image_port(project)
    if port is None or port.type.shape is None:
        raise InputError(
            "The model has no input that accepts an image.", "Give JSON or a .npy file."
        )
    settings = project.config.preprocessing
    if settings.unsupported:
        raise InputError(*refusal(project, "preprocessing", settings.unsupported))
    axes = port.type.shape[-3:]
    channels_last = axes[2] in _MODES and axes[0] not in _MODES
    channels, height, width = (axes[2], *axes[:2]) if channels_last else axes
    fixed = [width, height] if isinstance(width, int) and isinstance(height, int) else None
    if settings.custom.pad:  # which gives the fixed size
        fixed = None
    mode = _MODES.get(channels if isinstance(channels, int) else 3, "RGB")

    def decode() -> Image.Image:
        image = _open(source, name, formats, mode, settings.alpha, job)
        return _fit(image, settings, fixed)

    image = _LARGE_DECODER.submit(decode).result() if _is_large(source, formats) else decode()
    pixels = np.atleast_3d(np.asarray(image))
    if "float" in port.type.dtype:
        if not settings.model_fields_set & IMAGE_KEYS:
            _without_settings(project, mode, job)
        pixels = _normalize(pixels, settings)
    if settings.custom.channel_order == "bgr" and mode == "RGB":
        pixels = pixels[..., ::-1]
    if settings.custom.pad:
        pixels = _pad(pixels, *settings.custom.pad)
    tensor = np.ascontiguousarray(pixels if channels_last else pixels.transpose(2, 0, 1))
    given = {port.name: tensor[None] if len(port.type.shape) == 4 else tensor}
    return cast_inputs(project.model.inputs, given, partial=True)
