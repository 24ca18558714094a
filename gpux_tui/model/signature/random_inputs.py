"""Seeded inputs that real models accept: ids inside their tables, masks that hide nothing."""

import contextlib
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_dims, format_size
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import input_shapes
from gpux_tui.model.signature import roles
from gpux_tui.model.signature.categories import find_categories
from gpux_tui.model.types import Port, host_dtype

_WORDS = np.array(["cat", "dog", "the quick brown fox", "a", "hello world"], dtype=object)
_MASK = re.compile("mask(?!ed)")
_NOT_A_SEQUENCE = re.compile("(^|_)(max|min)|past|cache")
_ZERO_ON_PURPOSE = re.compile("type|segment|mask|position|past|cache|state|offset")


def _integers(
    model: Model, port: Port, dims: Mapping[str, int], random: np.random.Generator
) -> Any:
    name, shape = port.name.lower(), input_shapes([port], dims)[port.name]
    if roles.is_shape(model, port):
        raise InputError(
            f'The input "{port.name}" is a shape, so random values would not work.',
            f'Give its values with --input, like {{"{port.name}": […]}}.',
        )
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape)
    if count := roles.id_count(model, port):
        return random.integers(min(count, np.iinfo(port.type.dtype).max), size=shape)
    if name in ("sr", "sample_rate", "sampling_rate"):
        return np.full(shape, 16000)
    if port.type.dtype == "uint8":  # pixels
        return random.integers(256, size=shape)
    if roles.LENGTH.search(name):
        is_other = _NOT_A_SEQUENCE.search(name)
        return np.full(shape, 1 if is_other else roles.sequence_length(model, port, dims))
    return np.zeros(shape)


def _tensor(model: Model, port: Port, dims: Mapping[str, int], random: np.random.Generator) -> Any:
    name, dtype, shape = port.name.lower(), port.type.dtype, input_shapes([port], dims)[port.name]
    if dtype == "string":
        values = random.choice(_WORDS, size=shape)
    elif _MASK.search(name) and roles.marks_region(model, port, dims):
        values = random.integers(2, size=shape) * (255 if dtype == "uint8" else 1)
    elif _MASK.search(name):
        values = np.full(shape, not roles.mask_hides(model, port))
    elif "use_cache" in name:
        values = np.ones(shape)
    elif dtype == "bool":
        values = random.random(shape) < 0.5
    elif re.match(r"u?int", dtype):
        values = _integers(model, port, dims, random)
    elif math.prod(shape) == 1 and re.search("speed|scale|temperature|rate", name):
        values = np.ones(shape)
    else:  # not negative, so that Sqrt and Log give numbers
        values = random.random(shape, dtype=np.float32)
    return np.array(values, dtype=host_dtype(dtype), order="C")


def _put_categories(
    tensor: np.ndarray, categories: Mapping[int | None, list[Any]], random: np.random.Generator
) -> None:
    for column, listed in categories.items():
        cells = tensor[...] if column is None else tensor[..., column]
        with contextlib.suppress(ValueError, OverflowError):  # a Cast cannot give these categories
            known = np.array(listed).astype(str if tensor.dtype.hasobject else tensor.dtype)
            cells[...] = random.choice(known.astype(tensor.dtype), size=cells.shape)


def generate_inputs(
    model: Model, dims: Mapping[str, int], seed: int = 0, skip: Collection[str] = ()
) -> dict[str, Any]:
    """Values for every input but those in `skip`. `dims` must be resolved already."""
    ports = [port for port in model.inputs if port.name not in skip and not port.type.optional]
    shapes = input_shapes(ports, dims)
    for port in ports:
        if port.type.container not in (None, "sequence") or port.type.dtype == "unknown":
            cause = f'The input "{port.name}" is a {port.type.name}, which cannot be generated.'
            raise InputError(cause, "Give it with --input.")
        if port.name not in shapes:
            raise InputError(
                f'The input "{port.name}" has an unknown rank.',
                f"Give its whole shape, like --dim {port.name}=1x4, or in gpux.yml.",
            )
    needed = sum(math.prod(shapes[p.name]) * host_dtype(p.type.dtype).itemsize for p in ports)
    if needed > limits.GENERATED_BYTES:
        raise InputError(
            f"Inputs at {format_dims(dims) or 'their fixed shapes'} would take "
            f"{format_size(needed)}, over the limit of {format_size(limits.GENERATED_BYTES)}.",
            "Use smaller dimensions.",
        )
    random = np.random.default_rng(seed)
    categories = find_categories(model)
    feeds = {}
    for port in ports:
        tensor = _tensor(model, port, dims, random)
        _put_categories(tensor, categories.get(port.name, {}), random)
        feeds[port.name] = [tensor] if port.type.container else tensor
    return feeds


def left_at_zero(model: Model, generated: Mapping[str, Any]) -> list[str]:
    """The integer inputs of several values that got zeros, as their valid range is unknown."""
    return [
        port.name
        for port in model.inputs
        if port.name in generated and re.match(r"u?int", port.type.dtype)
        if np.size(generated[port.name]) > 1 and not np.any(generated[port.name])
        if not _ZERO_ON_PURPOSE.search(port.name.lower()) and roles.is_read(model, port)
        if not roles.id_count(model, port) and port.name not in find_categories(model)
    ]
