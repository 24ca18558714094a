"""Which of a model's inputs takes an image, and what its shape says about that image."""

from collections.abc import Sequence
from typing import NamedTuple

from gpux_tui.model.shapes.dimensions import axis_name
from gpux_tui.model.types import Port

_MODE_BY_CHANNELS: dict[object, str] = {1: "L", 3: "RGB", 4: "RGBA"}


class ImageInput(NamedTuple):
    port: Port
    mode: str  # This is Pillow's name for the channels.
    # Each of these is a number of pixels, or the name of a dynamic dimension.
    width: int | str
    height: int | str
    is_channels_last: bool
    has_batch_axis: bool

    @property
    def fixed_size(self) -> list[int] | None:
        if isinstance(self.width, int) and isinstance(self.height, int):
            return [self.width, self.height]
        return None

    @property
    def size_dims(self) -> tuple[str, str] | None:
        """Return the names of the width and the height, if both are dynamic."""
        if isinstance(self.width, str) and isinstance(self.height, str):
            return self.width, self.height
        return None


def _as_image_input(port: Port) -> ImageInput:
    shape = [size or axis_name(port, axis) for axis, size in enumerate(port.type.shape or ())]
    axes = shape[-3:]
    is_channels_last = axes[2] in _MODE_BY_CHANNELS and axes[0] not in _MODE_BY_CHANNELS
    if is_channels_last:
        height, width, channels = axes
    else:
        channels, height, width = axes
    mode = _MODE_BY_CHANNELS.get(channels, "RGB")
    return ImageInput(port, mode, width, height, is_channels_last, has_batch_axis=len(shape) == 4)


def image_input(ports: Sequence[Port]) -> ImageInput | None:
    """Return the input that takes an image. One with a batch axis is preferred."""
    for rank in (4, 3):
        for port in ports:
            if len(port.type.shape or ()) == rank and port.type.dtype not in ("int64", "bool"):
                return _as_image_input(port)
    return None
