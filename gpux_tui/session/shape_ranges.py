"""The shapes that a server expects, for a provider that builds one engine for a range of them."""

from collections.abc import Sequence
from typing import NamedTuple

from gpux_tui.base.errors import InputError
from gpux_tui.config.resolve import declared_dims
from gpux_tui.inputs.text.feeds import encode_texts
from gpux_tui.model.shapes.dimensions import (
    Dims,
    canonical_dims,
    free_dims,
    input_shapes,
    resolve_dims,
)
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project

Shapes = dict[str, tuple[int, ...]]
_ROWS_OF_A_REQUEST = 8  # One request may bring several rows, even where batching is off.
_MAX_TOKENS = 8192
_CHANNEL_COUNTS = (1, 3, 4)


class ShapeRange(NamedTuple):
    """The smallest, the typical and the largest shape of each dynamic input."""

    minimum: Shapes
    typical: Shapes
    maximum: Shapes


class _SizeRange(NamedTuple):
    minimum: int
    typical: int
    maximum: int


def _dynamic_name(port: Port, axis: int) -> str | None:
    """Return the name of an axis, or None if its size is fixed."""
    shape = port.type.shape
    if not shape:
        return None
    size = shape[axis]
    if isinstance(size, int):
        return None
    return size or f"{port.name}.{axis}"


def _image_sizes(project: Project, port: Port) -> Dims:
    """Return the sizes that preprocessing gives to the dynamic axes of an image input."""
    settings = project.config.preprocessing
    image_size = settings.custom.crop or settings.resize
    shape = port.type.shape or ()
    if not image_size or len(shape) != 4:
        return {}
    width, height = image_size
    channels_last = shape[3] in _CHANNEL_COUNTS and shape[1] not in _CHANNEL_COUNTS
    sizes = (height, width, 3) if channels_last else (3, height, width)
    dims = {}
    for axis, size in enumerate(sizes, start=1):
        if name := _dynamic_name(port, axis):
            dims[name] = size
    return dims


def _fixed_sizes(project: Project) -> Dims:
    """Return the dimensions to which the config gives a single size."""
    config = project.config
    dims: Dims = {}
    for port in project.model.inputs:
        dims |= declared_dims(config, port)
        dims |= _image_sizes(project, port)
    return dims | canonical_dims(project.model.inputs, config.runtime.fixed_dims)


def _token_limit(project: Project) -> int | None:
    """Return the length that a long text is cut to, or None if it is not cut."""
    try:
        feeds = encode_texts(project, ["a " * (_MAX_TOKENS + 1)])
    except InputError:  # The model takes no text.
        return None
    length = max((tensor.shape[1] for tensor in feeds.values() if tensor.ndim == 2), default=0)
    return length if 0 < length <= _MAX_TOKENS else None


def _max_length(project: Project, port: Port, token_limit: int | None) -> int | None:
    """Return the largest size of an input's last axis, if it is known."""
    section = project.config.inputs.get(port.name)
    if section and section.max_length:
        return section.max_length
    holds_tokens = len(port.type.shape or ()) == 2 and "int" in port.type.dtype
    return token_limit if holds_tokens else None


def _size_ranges(project: Project, inputs: Sequence[Port], max_rows: int) -> dict[str, _SizeRange]:
    """Return the range of each dimension that the project says something about."""
    default_dims = project.dims()
    token_limit = _token_limit(project)
    ranges = {name: _SizeRange(size, size, size) for name, size in _fixed_sizes(project).items()}
    for port in inputs:
        rank = len(port.type.shape or ())

        length_name = _dynamic_name(port, rank - 1)
        max_length = _max_length(project, port, token_limit)
        if length_name and max_length:
            length = min(default_dims.get(length_name, max_length), max_length)
            ranges[length_name] = _SizeRange(1, length, max_length)

        batch_name = _dynamic_name(port, 0)
        if batch_name and rank > 1:
            rows = max(default_dims.get(batch_name, 1), max_rows)
            ranges[batch_name] = _SizeRange(1, rows, max(rows, _ROWS_OF_A_REQUEST))
    return ranges


def served_shapes(project: Project, inputs: Sequence[Port], max_rows: int) -> ShapeRange | None:
    """Return the range of the dynamic inputs, or None if there are none or one is unbounded."""
    names = free_dims(inputs)
    if not names or any(port.type.shape is None or port.type.container for port in inputs):
        return None
    ranges = _size_ranges(project, inputs, max_rows)
    if any(name not in ranges for name in names):
        return None
    dynamic_inputs = [port for port in inputs if free_dims([port])]

    def shapes_at(sizes: Dims) -> Shapes:
        return input_shapes(dynamic_inputs, resolve_dims(inputs, sizes))

    return ShapeRange(
        shapes_at({name: ranges[name].minimum for name in names}),
        shapes_at({name: ranges[name].typical for name in names}),
        shapes_at({name: ranges[name].maximum for name in names}),
    )
