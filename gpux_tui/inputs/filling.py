"""Values for the inputs that a request may leave out, such as a mask or an empty cache."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_shape, listing
from gpux_tui.model.shapes.dimensions import Dims, cache_length, dims_of, input_shapes, resolve_dims
from gpux_tui.model.signature.roles import named_as_hiding
from gpux_tui.model.types import Port, host_dtype


def _filler(port: Port, shape: Sequence[int]) -> np.ndarray:
    """Return positions that count up, a mask that hides nothing, or else zeros."""
    dtype = host_dtype(port.type.dtype)
    name = port.name.lower()
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1], dtype=dtype), shape).copy()
    if dtype.hasobject:
        return np.full(shape, "", dtype)
    if "mask" in name and not named_as_hiding(port):
        return np.ones(shape, dtype)
    return np.zeros(shape, dtype)


def empty_cache_dims(ports: Sequence[Port]) -> Dims:
    """Return the sizes at which the inputs that are a decoder's cache hold nothing."""
    dims = {}
    for port in ports:
        if length_dim := cache_length(port):
            dims[length_dim] = 0
    return dims


def first_step_inputs(ports: Sequence[Port], feeds: dict[str, Any]) -> list[Port]:
    """Return the inputs that a decoder's first step may leave out, and that the feeds lack.

    They are the cache, if the feeds allow it to be empty, and the switch that says it is empty.
    """
    caches = [port for port in ports if cache_length(port)]
    known_dims = dims_of(ports, feeds)
    if not caches or any(known_dims.get(length_dim) for length_dim in empty_cache_dims(caches)):
        return []
    switches = [port for port in ports if "use_cache" in port.name]
    return [port for port in caches + switches if port.name not in feeds]


def _batch_size(feeds: Mapping[str, Any]) -> int:
    for value in feeds.values():
        if getattr(value, "ndim", 0) > 1:
            return len(value)
    return 1


def fill_in(
    ports: Sequence[Port], feeds: dict[str, Any], absent: Sequence[Port], job: Job | None = None
) -> dict[str, Any]:
    """Return values for the absent inputs, at the sizes that the feeds have. A cache starts empty.

    The job is warned of every value that is made up.
    """
    if not absent:
        return {}
    known_dims = empty_cache_dims(absent) | dims_of(ports, feeds)
    shapes = input_shapes(absent, resolve_dims(ports, known_dims, _batch_size(feeds)))
    filled = {port.name: _filler(port, shapes[port.name]) for port in absent if port.name in shapes}
    made_up = [
        f"{name} {format_shape(value.shape)}" for name, value in filled.items() if value.size
    ]
    if job and made_up:
        job.warn(f"These inputs were left out, so they were filled in: {listing(made_up)}.")
    return filled
