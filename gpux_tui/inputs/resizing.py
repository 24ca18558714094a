"""Resizing, cropping and padding an image, and keeping track of where the original ends up."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from PIL import Image

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import plural
from gpux_tui.config.schema import CustomPreprocessing, PreprocessingSection

_LETTERBOX_GREY = 114


class Size(NamedTuple):
    width: int
    height: int


@dataclass(frozen=True)
class ImageFit:
    """The rectangle that the whole upright original takes in the model's input, in its pixels."""

    original: Size
    input: Size
    left: float
    top: float
    width: float
    height: float

    @classmethod
    def whole(cls, size: Size) -> Self:
        return cls(size, size, 0, 0, *size)

    def resized(self, size: Size) -> Self:
        across = size.width / self.input.width
        down = size.height / self.input.height
        return replace(
            self,
            input=size,
            left=self.left * across,
            top=self.top * down,
            width=self.width * across,
            height=self.height * down,
        )

    def placed(self, canvas: Size, left: int, top: int) -> Self:
        return replace(self, input=canvas, left=self.left + left, top=self.top + top)


class FittedImage(NamedTuple):
    image: Image.Image
    fit: ImageFit


def resize_and_crop(
    original: Image.Image, settings: PreprocessingSection, fixed_size: list[int] | None
) -> FittedImage:
    """Follow the settings, and use the model's fixed size for a step that they leave open."""
    fitted = FittedImage(original, ImageFit.whole(Size(*original.size)))
    size = settings.resize
    crop = settings.custom.crop
    if proportional_size := _proportional_size(original, settings.custom):
        _check_resized_size(proportional_size)
        fitted = _resize(fitted, proportional_size, settings.resample)
        crop = crop or fixed_size
    elif settings.letterbox:
        size = size or crop or fixed_size
    elif not crop:
        size = size or fixed_size

    if size and settings.letterbox:
        fitted = _letterbox(fitted, Size(*size), settings)
    elif size:
        fitted = _resize(fitted, Size(*size), settings.resample)
    if crop:
        fitted = _centre_crop(fitted, Size(*crop), settings.custom)
    return fitted


def _resize(fitted: FittedImage, size: Size, resample: str) -> FittedImage:
    image = fitted.image
    if size == image.size:
        return fitted
    if resample != "opencv_linear":
        image = image.resize(size, Image.Resampling[resample.upper()])
    elif size.width >= image.width and size.height >= image.height:
        image = image.resize(size, Image.Resampling.BILINEAR)
    else:
        # Pillow's resize smooths an image that it shrinks. Its transform does not, as in OpenCV.
        matrix = (image.width / size.width, 0, 0, 0, image.height / size.height, 0)
        image = image.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    return FittedImage(image, fitted.fit.resized(size))


def _colour(levels: list[int], image: Image.Image, key: str) -> tuple[int, ...]:
    channels = len(image.getbands())
    if len(levels) == 1:
        return tuple(levels * channels)
    if len(levels) != channels:
        cause = f"The image has {plural(channels, 'channel')}, but {key} has {len(levels)}."
        raise InputError(cause, f"Correct preprocessing.custom.{key}.")
    return tuple(levels)


def _place(
    fitted: FittedImage, canvas: Size, corner: tuple[int, int], colour: tuple[int, ...]
) -> FittedImage:
    image = Image.new(fitted.image.mode, canvas, colour)
    image.paste(fitted.image, corner)
    return FittedImage(image, fitted.fit.placed(canvas, *corner))


def _letterbox(fitted: FittedImage, canvas: Size, settings: PreprocessingSection) -> FittedImage:
    """Sizes are rounded as in Ultralytics for the centre, and as in YOLOX for the corner."""
    custom = settings.custom
    image = fitted.image
    is_centred = custom.letterbox_align == "center"
    ratio = min(canvas.width / image.width, canvas.height / image.height)
    rounded = round if is_centred else int
    size = Size(max(rounded(image.width * ratio), 1), max(rounded(image.height * ratio), 1))
    spare_width = canvas.width - size.width
    spare_height = canvas.height - size.height
    if custom.letterbox_stride:
        spare_width %= custom.letterbox_stride
        spare_height %= custom.letterbox_stride
        canvas = Size(size.width + spare_width, size.height + spare_height)
    corner = (spare_width // 2, spare_height // 2) if is_centred else (0, 0)
    if custom.letterbox_fill:
        colour = _colour(custom.letterbox_fill, image, "letterbox_fill")
    else:
        colour = (_LETTERBOX_GREY, _LETTERBOX_GREY, _LETTERBOX_GREY, 255)[: len(image.getbands())]
    return _place(_resize(fitted, size, settings.resample), canvas, corner, colour)


def _crop_start(length: int, crop_length: int, rounding: str) -> int:
    """Return where a centre crop starts on one axis. It is negative if the image is shorter."""
    excess = length - crop_length
    if rounding == "down":
        return excess // 2
    if excess < 0:
        # torchvision puts the odd pixel of padding after the image.
        return -(-excess // 2)
    return round(excess / 2)


def _centre_crop(fitted: FittedImage, size: Size, custom: CustomPreprocessing) -> FittedImage:
    image = fitted.image
    left = _crop_start(image.width, size.width, custom.crop_rounding)
    top = _crop_start(image.height, size.height, custom.crop_rounding)
    colour = _colour(custom.crop_fill or [0], image, "crop_fill")
    return _place(fitted, size, (-left, -top), colour)


def _check_resized_size(size: Size) -> None:
    if size.width * size.height > limits.IMAGE_PIXELS:
        cause = f"Once it is resized, the image has over {limits.IMAGE_PIXELS:,} pixels."
        raise InputError(cause, "Crop it first.")


def _proportional_size(image: Image.Image, custom: CustomPreprocessing) -> Size | None:
    """Return the size of a resize that keeps the aspect ratio, or None if there is no such step."""
    if custom.shortest_edge or custom.longest_edge:
        multiple = custom.edge_multiple or 1
        sides = _size_by_edges(image, custom)
        return Size(*(max(side - side % multiple, multiple) for side in sides))
    box = custom.cover or custom.contain
    if box is None:
        return None
    # This is rounded as timm does it.
    ratios = (image.width / box[0], image.height / box[1])
    ratio = min(ratios) if custom.cover else max(ratios)
    return Size(max(round(image.width / ratio), 1), max(round(image.height / ratio), 1))


def _size_by_edges(image: Image.Image, custom: CustomPreprocessing) -> Size:
    """The size is rounded as transformers and torchvision do it."""
    short, long = sorted(image.size)
    exact_short = custom.shortest_edge or math.inf
    if custom.longest_edge and long / short * exact_short > custom.longest_edge:
        exact_short = custom.longest_edge * short / long
    if round(exact_short) == short:
        return Size(*image.size)
    new_short = max(round(exact_short), 1)
    new_long = int(exact_short * long / short)
    if image.width < image.height:
        return Size(new_short, new_long)
    return Size(new_long, new_short)
