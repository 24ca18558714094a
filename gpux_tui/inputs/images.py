"""Turning an image into a model's input, as `preprocessing` says."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.step_clock import timed_step
from gpux_tui.checkpoints.processors import NO_IMAGE_SETTINGS, NORMALIZATIONS
from gpux_tui.config.schema import IMAGE_KEYS, PreprocessingSection
from gpux_tui.inputs.casting import Feeds, cast_inputs
from gpux_tui.inputs.image_feeds import image_feeds
from gpux_tui.inputs.image_files import Formats, ImageFile
from gpux_tui.inputs.image_files import is_image as is_image
from gpux_tui.inputs.resizing import FittedImage, ImageFit, Size, resize_and_crop
from gpux_tui.inputs.unsupported import refusal
from gpux_tui.model.signature.images import ImageInput, image_input
from gpux_tui.project.project import Project

# An upload may not have every format, since for some, such as EPS, Pillow starts another program.
_UPLOAD_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
_WHITE = 255
_FAR_OUT = 16  # No prepared pixel lies so many times the whole range above it.
# A file of a few kilobytes can decode to a gigabyte, so large images take turns on one thread.
_LARGE_PIXELS = 32_000_000
_LARGE_DECODER = ThreadPoolExecutor(1)


class _Scaling(NamedTuple):
    """A channel's bytes are divided by the first, and then the second is subtracted."""

    divisor: np.float32
    offset: np.float32


class EncodedImage(NamedTuple):
    feeds: Feeds
    fit: ImageFit


def _require_image_input(project: Project) -> ImageInput:
    found = image_input(project.model.inputs)
    if found is None:
        cause = "The model has no input that accepts an image."
        raise InputError(cause, "Give JSON or a .npy file.")
    return found


def fit_of_tensor(project: Project, feeds: Feeds) -> ImageFit:
    """Return the fit of pixels that were given as a tensor, which is their own original."""
    layout = _require_image_input(project)
    shape = np.shape(feeds[layout.port.name])
    height, width = shape[-3:-1] if layout.is_channels_last else shape[-2:]
    return ImageFit.whole(Size(width, height))


def require_prepared_pixels(project: Project, feeds: Feeds, job: Job) -> None:
    """Refuse a tensor whose values show that it has not been scaled as the model needs."""
    layout = _require_image_input(project)
    black_and_white = Image.frombytes("L", (2, 1), bytes([0, _WHITE])).convert(layout.mode)
    values = _planes(black_and_white, _scaling(project, layout, job), "rgb")
    low = float(values.min())
    high = float(values.max())
    largest = float(np.max(feeds[layout.port.name], initial=0))
    if largest > high + _FAR_OUT * (high - low):
        raise InputError(
            f"The tensor reaches {largest:.3g}, but a prepared image is from {low:.3g} to "
            f"{high:.3g}. A tensor is run as it is.",
            "Give the image's file, or scale the tensor as preprocessing does.",
        )


def encode_image(project: Project, source: Path | bytes, job: Job) -> EncodedImage:
    name = source.name if isinstance(source, Path) else "stdin"
    return _encode(project, source, name, None, job)


def encode_upload(project: Project, content: bytes, name: str, job: Job) -> EncodedImage:
    return _encode(project, content, name, _UPLOAD_FORMATS, job)


def _encode(
    project: Project, source: Path | bytes, name: str, formats: Formats, job: Job
) -> EncodedImage:
    layout = _require_image_input(project)
    port = layout.port
    settings = project.config.preprocessing
    if settings.unsupported:
        raise InputError(*refusal(project, "preprocessing", settings.unsupported))
    image, fit = _decode_and_resize(ImageFile(source, name, formats), layout, settings, job)

    with timed_step("normalize"):
        tensor = _planes(image, _scaling(project, layout, job), settings.custom.channel_order)
        if settings.custom.pad:
            canvas = Size(*settings.custom.pad)
            tensor = _pad(tensor, canvas)
            fit = fit.placed(canvas, 0, 0)
        if layout.is_channels_last:
            tensor = np.ascontiguousarray(tensor.transpose(1, 2, 0))
        if layout.has_batch_axis:
            tensor = tensor[np.newaxis]
        ports = project.model.inputs
        given = image_feeds(ports, port, tensor, fit, is_padded=bool(settings.custom.pad))
        feeds = cast_inputs(ports, given, partial=True)
    return EncodedImage(feeds, fit)


def _decode_and_resize(
    file: ImageFile, layout: ImageInput, settings: PreprocessingSection, job: Job
) -> FittedImage:
    # Where the image is padded, it is the padding that brings it to the model's fixed size.
    fixed_size = None if settings.custom.pad else layout.fixed_size

    def work() -> FittedImage:
        with timed_step("decode image"):
            image = file.decode(layout.mode, settings.alpha, job)
        with timed_step("resize"):
            return resize_and_crop(image, settings, fixed_size)

    if file.pixel_count > _LARGE_PIXELS:
        return _LARGE_DECODER.submit(copy_context().run, work).result()
    return work()


def _scaling(project: Project, layout: ImageInput, job: Job) -> list[_Scaling] | None:
    """Return the scaling of each channel, or None if the model takes the bytes as they are."""
    if "float" not in layout.port.type.dtype:
        return None
    _check_has_image_settings(project, layout.mode, job)
    settings = project.config.preprocessing
    preset_mean, preset_std = NORMALIZATIONS[settings.normalize]
    mean = settings.custom.mean or preset_mean
    std = settings.custom.std or preset_std
    channels = len(layout.mode)
    if len(mean) not in (1, channels) or len(std) not in (1, channels):
        cause = f"The image has {channels} channels, but mean and std have {len(mean)}."
        raise InputError(cause, "Correct preprocessing.normalize or preprocessing.custom.")
    # A mean such as 123.7 is on a scale of 0 to 255.
    default_scale = 1 if max(mean) > 1 else 1 / _WHITE
    scale = settings.custom.rescale or default_scale
    means = np.broadcast_to(mean, channels)
    deviations = np.broadcast_to(std, channels)
    return [
        _Scaling(np.float32(deviation / scale), np.float32(centre / deviation))
        for centre, deviation in zip(means, deviations, strict=True)
    ]


def _planes(image: Image.Image, scaling: list[_Scaling] | None, channel_order: str) -> np.ndarray:
    """Return the image with its channels first. Each is written once, straight to its place."""
    bands = [np.asarray(band) for band in image.split()]
    order = list(range(len(bands)))
    if channel_order == "bgr" and image.mode == "RGB":
        order.reverse()
    if scaling is None:
        return np.stack([bands[channel] for channel in order])
    tensor = np.empty((len(bands), image.height, image.width), np.float32)
    for plane, channel in zip(tensor, order, strict=True):
        divisor, offset = scaling[channel]
        np.divide(bands[channel], divisor, out=plane)
        if offset:
            plane -= offset
    return tensor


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


def _pad(tensor: np.ndarray, canvas: Size) -> np.ndarray:
    _, height, width = tensor.shape
    if height > canvas.height or width > canvas.width:
        raise InputError(
            f"The resized image is {width}×{height}, which does not fit in "
            f"preprocessing.custom.pad ({canvas.width}×{canvas.height}).",
            "Crop it first.",
        )
    return np.pad(tensor, ((0, 0), (0, canvas.height - height), (0, canvas.width - width)))
