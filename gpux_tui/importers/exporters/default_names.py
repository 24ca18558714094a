"""Names for the axes and the outputs that a model's file leaves unnamed."""

import re
from collections.abc import Sequence

DeclaredShape = Sequence[int | None]  # None stands for a dynamic size.


def numbered_outputs(count: int) -> list[str]:
    if count == 1:
        return ["output"]
    return [f"output_{index}" for index in range(count)]


def plain_axis_name(tensor_name: str, axis: int) -> str:
    """Name an axis after its tensor and its index, such as mask_dim0."""
    return re.sub(r"\W", "_", tensor_name) + f"_dim{axis}"


def _is_image(shape: DeclaredShape, channels_first: bool) -> bool:
    if channels_first:
        _, channels, height, width = shape
    else:
        _, height, width, channels = shape
    if channels == 3:
        return True
    # A feature map has any height and width, and a grey line of text has any width.
    return width is None and (height is None or channels == 1)


def _cache_roles(shape: DeclaredShape) -> dict[int, str]:
    """Return the roles of the axes of a key-value cache, whose length is usually second to last."""
    dynamic_axes = [axis for axis, size in enumerate(shape) if size is None]
    length_axis = len(shape) - 2
    if length_axis not in dynamic_axes:
        length_axis = dynamic_axes[-1]
    roles = {dynamic_axes[0]: "batch"}
    if length_axis != 0:
        roles[length_axis] = "past_sequence"
    return roles


def _roles(name: str, shape: DeclaredShape, channels_first: bool) -> dict[int, str]:
    rank = len(shape)
    if rank > 2 and re.search("past|cache|kv", name, re.IGNORECASE):
        return _cache_roles(shape)
    if rank == 4:
        if re.search("attention|attn", name) or not _is_image(shape, channels_first):
            return {0: "batch", 1: "sequence", 2: "sequence", 3: "sequence"}
        if channels_first:
            return {0: "batch", 1: "channels", 2: "height", 3: "width"}
        return {0: "batch", 1: "height", 2: "width", 3: "channels"}
    if rank in (2, 3):
        return {0: "batch", 1: "sequence"}
    return {0: "batch"}


def axis_role(name: str, shape: DeclaredShape, axis: int, channels_first: bool) -> str:
    """Return the usual meaning of a dynamic axis of the input `name`, such as "batch"."""
    return _roles(name, shape, channels_first).get(axis) or plain_axis_name(name, axis)
