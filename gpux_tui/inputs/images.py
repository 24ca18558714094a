"""Turning an image into a model's input, as `preprocessing` says."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.checkpoints.processors import NO_IMAGE_SETTINGS, NORMALIZATIONS
from gpux_tui.config.schema import IMAGE_KEYS, CustomPreprocessing, PreprocessingSection
from gpux_tui.inputs.casting import Feeds, cast_inputs
from gpux_tui.inputs.image_files import Formats, ImageFile
from gpux_tui.inputs.image_files import is_image as is_image
from gpux_tui.inputs.unsupported import refusal
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project

# An upload may not have every format, since for some, such as EPS, Pillow starts another program.
_UPLOAD_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
_MODE_BY_CHANNELS: dict[object, str] = {1: "L", 3: "RGB", 4: "RGBA"}
_LETTERBOX_GREY = "#727272"
# A file of a few kilobytes can decode to a gigabyte, so large images take turns on one thread.
_LARGE_PIXELS = 32_000_000
_LARGE_DECODER = ThreadPoolExecutor(1)


class _ImageLayout(NamedTuple):
    """What the shape of a model's input says about the images that it takes."""

    mode: str
    fixed_size: list[int] | None  # This is the width and the height, if both are fixed.
    is_channels_last: bool
    has_batch_axis: bool


def image_port(project: Project) -> Port | None:
    """Return the input that takes an image. One with a batch axis is preferred."""
    for rank in (4, 3):
        for port in project.model.inputs:
            if len(port.type.shape or ()) == rank and port.type.dtype not in ("int64", "bool"):
                return port
    return None


def encode_image(project: Project, source: Path | bytes, job: Job) -> Feeds:
    name = source.name if isinstance(source, Path) else "stdin"
    return _encode(project, source, name, None, job)


def encode_upload(project: Project, content: bytes, name: str, job: Job) -> Feeds:
    return _encode(project, content, name, _UPLOAD_FORMATS, job)


def _encode(project: Project, source: Path | bytes, name: str, formats: Formats, job: Job) -> Feeds:
    port = image_port(project)
    if port is None:
        cause = "The model has no input that accepts an image."
        raise InputError(cause, "Give JSON or a .npy file.")
    settings = project.config.preprocessing
    if settings.unsupported:
        raise InputError(*refusal(project, "preprocessing", settings.unsupported))
    layout = _layout_of(port)
    image = _decode_and_resize(ImageFile(source, name, formats), layout, settings, job)

    pixels = np.atleast_3d(np.asarray(image))
    if "float" in port.type.dtype:
        _check_has_image_settings(project, layout.mode, job)
        pixels = _normalize(pixels, settings)
    if settings.custom.channel_order == "bgr" and layout.mode == "RGB":
        pixels = pixels[..., ::-1]
    if settings.custom.pad:
        pixels = _pad(pixels, *settings.custom.pad)
    if not layout.is_channels_last:
        pixels = pixels.transpose(2, 0, 1)
    tensor = np.ascontiguousarray(pixels)
    if layout.has_batch_axis:
        tensor = tensor[np.newaxis]
    return cast_inputs(project.model.inputs, {port.name: tensor}, partial=True)


def _layout_of(port: Port) -> _ImageLayout:
    shape = port.type.shape or ()
    axes = shape[-3:]
    is_channels_last = axes[2] in _MODE_BY_CHANNELS and axes[0] not in _MODE_BY_CHANNELS
    if is_channels_last:
        height, width, channels = axes
    else:
        channels, height, width = axes
    fixed_size = [width, height] if isinstance(width, int) and isinstance(height, int) else None
    mode = _MODE_BY_CHANNELS.get(channels, "RGB")
    return _ImageLayout(mode, fixed_size, is_channels_last, has_batch_axis=len(shape) == 4)


def _decode_and_resize(
    file: ImageFile, layout: _ImageLayout, settings: PreprocessingSection, job: Job
) -> Image.Image:
    # Where the image is padded, it is the padding that brings it to the model's fixed size.
    fixed_size = None if settings.custom.pad else layout.fixed_size

    def work() -> Image.Image:
        image = file.decode(layout.mode, settings.alpha, job)
        return _resize_and_crop(image, settings, fixed_size)

    if file.pixel_count > _LARGE_PIXELS:
        return _LARGE_DECODER.submit(work).result()
    return work()


def _resize_and_crop(
    image: Image.Image, settings: PreprocessingSection, fixed_size: list[int] | None
) -> Image.Image:
    """Follow the settings, and use the model's fixed size for a step that they leave open."""
    resample = Image.Resampling[settings.resample.upper()]
    size = settings.resize
    crop = settings.custom.crop
    if proportional_size := _proportional_size(image, settings.custom):
        _check_resized_size(*proportional_size)
        image = image.resize(proportional_size, resample)
        crop = crop or fixed_size
    elif settings.letterbox:
        size = size or crop or fixed_size
    elif not crop:
        size = size or fixed_size

    if size:
        width, height = size
        if settings.letterbox:
            image = ImageOps.pad(image, (width, height), resample, _LETTERBOX_GREY)
        else:
            image = image.resize((width, height), resample)
    if crop:
        image = _centre_crop(image, crop, settings.custom)
    return image


def _crop_start(length: int, crop_length: int, rounding: str) -> int:
    """Return where a centre crop starts on one axis. It is negative if the image is shorter."""
    excess = length - crop_length
    if rounding == "down":
        return excess // 2
    if excess < 0:
        # torchvision puts the odd pixel of padding after the image.
        return -(-excess // 2)
    return round(excess / 2)


def _centre_crop(image: Image.Image, size: list[int], custom: CustomPreprocessing) -> Image.Image:
    width, height = size
    left = _crop_start(image.width, width, custom.crop_rounding)
    top = _crop_start(image.height, height, custom.crop_rounding)
    channels = len(image.getbands())
    fill = custom.crop_fill or [0]
    if len(fill) == 1:
        fill = fill * channels
    if len(fill) != channels:
        cause = f"The image has {plural(channels, 'channel')}, but crop_fill has {len(fill)}."
        raise InputError(cause, "Correct preprocessing.custom.crop_fill.")
    cropped = Image.new(image.mode, (width, height), tuple(fill))
    cropped.paste(image, (-left, -top))
    return cropped


def _check_resized_size(width: int, height: int) -> None:
    if width * height > limits.IMAGE_PIXELS:
        cause = f"Once it is resized, the image has over {limits.IMAGE_PIXELS:,} pixels."
        raise InputError(cause, "Crop it first.")


def _proportional_size(image: Image.Image, custom: CustomPreprocessing) -> tuple[int, int] | None:
    """Return the size of a resize that keeps the aspect ratio, or None if there is no such step."""
    if custom.shortest_edge or custom.longest_edge:
        return _size_by_edges(image, custom)
    box = custom.cover or custom.contain
    if box is None:
        return None
    # This is rounded as timm does it.
    ratios = (image.width / box[0], image.height / box[1])
    ratio = min(ratios) if custom.cover else max(ratios)
    return max(round(image.width / ratio), 1), max(round(image.height / ratio), 1)


def _size_by_edges(image: Image.Image, custom: CustomPreprocessing) -> tuple[int, int]:
    """The size is rounded as transformers and torchvision do it."""
    short, long = sorted(image.size)
    exact_short = custom.shortest_edge or math.inf
    if custom.longest_edge and long / short * exact_short > custom.longest_edge:
        exact_short = custom.longest_edge * short / long
    if round(exact_short) == short:
        return image.size
    new_short = max(round(exact_short), 1)
    new_long = int(exact_short * long / short)
    if image.width < image.height:
        return new_short, new_long
    return new_long, new_short


def _check_has_image_settings(project: Project, mode: str, job: Job) -> None:
    """Warn if the config has no image settings, or raise if that could give a wrong answer."""
    if project.config.preprocessing.model_fields_set & IMAGE_KEYS:
        return
    # Colour models differ widely in the pixels that they expect, and a wrong label looks right.
    if project.config.task and mode != "L":
        raise InputError(
            f"{project.name} has no image settings, so its answers would be a guess.",
            "Set preprocessing.normalize to what the model was trained with, such as imagenet, "
            "or unit for pixels from 0 to 1.",
        )
    job.warn(NO_IMAGE_SETTINGS)


def _normalize(pixels: np.ndarray, settings: PreprocessingSection) -> np.ndarray:
    preset_mean, preset_std = NORMALIZATIONS[settings.normalize]
    mean = settings.custom.mean or preset_mean
    std = settings.custom.std or preset_std
    channels = pixels.shape[-1]
    if len(mean) not in (1, channels) or len(std) not in (1, channels):
        cause = f"The image has {channels} channels, but mean and std have {len(mean)}."
        raise InputError(cause, "Correct preprocessing.normalize or preprocessing.custom.")
    # A mean such as 123.7 is on a scale of 0 to 255.
    default_scale = 1 if max(mean) > 1 else 1 / 255
    scale = settings.custom.rescale or default_scale
    return np.asarray((pixels * scale - mean) / std)


def _pad(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    below = height - pixels.shape[0]
    right = width - pixels.shape[1]
    if below < 0 or right < 0:
        raise InputError(
            f"The resized image is {pixels.shape[1]}×{pixels.shape[0]}, which does not fit in "
            f"preprocessing.custom.pad ({width}×{height}).",
            "Crop it first.",
        )
    return np.pad(pixels, ((0, below), (0, right), (0, 0)))
