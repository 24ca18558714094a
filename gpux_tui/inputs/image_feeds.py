"""What a model needs beside an image's pixels: inputs that describe it, and a full batch."""

import math
from collections.abc import Sequence

import numpy as np

from gpux_tui.inputs.resizing import ImageFit
from gpux_tui.model.types import Port, host_dtype


def _pixel_mask(port: Port, fit: ImageFit, is_padded: bool) -> np.ndarray:
    """Return the mask of transformers. Some exports take it at a fixed size of its own."""
    _, rows, columns = port.type.shape or ()
    height = rows if isinstance(rows, int) else fit.input.height
    width = columns if isinstance(columns, int) else fit.input.width
    mask = np.ones((1, height, width), host_dtype(port.type.dtype))
    if is_padded:
        mask[:, math.ceil(round(fit.height) * height / fit.input.height) :] = 0
        mask[:, :, math.ceil(round(fit.width) * width / fit.input.width) :] = 0
    return mask


def _fill_batch(port: Port, tensor: np.ndarray) -> np.ndarray:
    size = (port.type.shape or ())[0]
    if isinstance(size, int) and size > 1 and len(tensor) == 1:
        return np.repeat(tensor, size, axis=0)
    return tensor


def image_feeds(
    ports: Sequence[Port], image_port: Port, pixels: np.ndarray, fit: ImageFit, is_padded: bool
) -> dict[str, np.ndarray]:
    """Return the inputs that follow from one image. Copies of it fill a batch of fixed size."""
    feeds = {image_port.name: _fill_batch(image_port, pixels) if pixels.ndim == 4 else pixels}
    for port in ports:
        rank = len(port.type.shape or ())
        if port.name == "pixel_mask" and rank == 3:
            feeds[port.name] = _fill_batch(port, _pixel_mask(port, fit, is_padded))
        elif port.name == "orig_target_sizes" and rank == 2:
            # RT-DETR multiplies its boxes by this width and height, so they come in these pixels.
            feeds[port.name] = _fill_batch(port, np.array([fit.input], host_dtype(port.type.dtype)))
    return feeds
