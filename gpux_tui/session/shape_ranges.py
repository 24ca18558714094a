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
_ROWS_OF_A_REQUEST = 8  # one request may bring several rows, even where batching is off
_MOST_TOKENS = 8192


class ShapeRange(NamedTuple):
    least: Shapes
    usual: Shapes
    most: Shapes


def _dimension(port: Port, axis: int) -> str | None:
    """The name of an axis, if it is dynamic."""
    shape = port.type.shape or ()
    size = shape[axis] if shape else 0
    return None if isinstance(size, int) else size or f"{port.name}.{axis % len(shape)}"


def _image_sizes(project: Project, port: Port) -> Dims:
    settings = project.config.preprocessing
    size, shape = settings.custom.crop or settings.resize, port.type.shape or ()
    if not size or len(shape) != 4:
        return {}
    width, height = size
    channels_last = shape[3] in (1, 3, 4) and shape[1] not in (1, 3, 4)
    sizes = (height, width, 3) if channels_last else (3, height, width)
    return {name: n for axis, n in enumerate(sizes, 1) if (name := _dimension(port, axis))}


def _token_limit(project: Project) -> int | None:
    """The length that a long text is cut to, if it is cut."""
    try:
        feeds = encode_texts(project, ["a " * (_MOST_TOKENS + 1)])
    except InputError:  # it takes no text
        return None
    length = max((tensor.shape[1] for tensor in feeds.values() if tensor.ndim == 2), default=0)
    return length if 0 < length <= _MOST_TOKENS else None


def _bounds(project: Project, inputs: Sequence[Port], most_rows: int) -> dict[str, list[int]]:
    """The least, usual and most size of each dimension that the project says something of."""
    config = project.config
    usual, tokens = project.dims(), _token_limit(project)
    stated: Dims = {}
    for port in project.model.inputs:
        stated |= declared_dims(config, port) | _image_sizes(project, port)
    stated |= canonical_dims(project.model.inputs, config.runtime.fixed_dims)
    bounds = {name: [size] * 3 for name, size in stated.items()}
    for port in inputs:
        section, rank = config.inputs.get(port.name), len(port.type.shape or ())
        is_text = rank == 2 and "int" in port.type.dtype
        longest = (section and section.max_length) or (is_text and tokens)
        if longest and (name := _dimension(port, -1)):
            bounds[name] = [1, min(usual.get(name, longest), longest), longest]
        if rank > 1 and (name := _dimension(port, 0)):
            rows = max(usual.get(name, 1), most_rows)
            bounds[name] = [1, rows, max(rows, _ROWS_OF_A_REQUEST)]
    return bounds


def served_shapes(project: Project, inputs: Sequence[Port], most_rows: int) -> ShapeRange | None:
    """The range of the dynamic inputs. None if there are none, or if one has no known bound."""
    names = free_dims(inputs)
    if not names or any(port.type.shape is None or port.type.container for port in inputs):
        return None
    bounds = _bounds(project, inputs, most_rows)
    if not bounds.keys() >= set(names):
        return None
    dynamic = [port for port in inputs if free_dims([port])]
    ends = (resolve_dims(inputs, {name: bounds[name][end] for name in names}) for end in range(3))
    return ShapeRange(*(input_shapes(dynamic, dims) for dims in ends))
