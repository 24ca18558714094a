"""Seeded inputs that real models accept: ids inside their tables, masks that hide nothing."""

import contextlib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_dims, format_size
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import input_shapes
from gpux_tui.model.signature import roles
from gpux_tui.model.signature.categories import find_categories
from gpux_tui.model.types import UNKNOWN_TYPE, Port, host_dtype

_WORDS = np.array(["cat", "dog", "the quick brown fox", "a", "hello world"], dtype=object)
_MASK = re.compile("mask(?!ed)")
_INTEGER_DTYPE = re.compile("u?int")
_NOT_A_SEQUENCE = re.compile("(^|_)(max|min)|past|cache")
_ZERO_ON_PURPOSE = re.compile("type|segment|mask|position|past|cache|state|offset")
_FACTOR = re.compile("speed|scale|temperature|rate")
_SAMPLE_RATE_NAMES = ("sr", "sample_rate", "sampling_rate")
_SAMPLE_RATE = 16000
_MAX_PIXEL = 255


def generate_inputs(
    model: Model, dims: Mapping[str, int], seed: int = 0, skip: Collection[str] = ()
) -> dict[str, Any]:
    """Generate values for every input but those in `skip`. `dims` must be resolved already."""
    ports = [port for port in model.inputs if port.name not in skip and not port.type.optional]
    _check_can_generate(ports, dims)
    random = np.random.default_rng(seed)
    categories = find_categories(model)
    feeds = {}
    for port in ports:
        values = _generate_values(model, port, dims, random)
        tensor = np.array(values, dtype=host_dtype(port.type.dtype), order="C")
        _put_categories(tensor, categories.get(port.name, {}), random)
        feeds[port.name] = [tensor] if port.type.container else tensor
    return feeds


def _check_can_generate(ports: Sequence[Port], dims: Mapping[str, int]) -> None:
    shapes = input_shapes(ports, dims)
    total_bytes = 0
    for port in ports:
        if port.type.container not in (None, "sequence") or port.type.dtype == UNKNOWN_TYPE:
            cause = f'The input "{port.name}" is a {port.type.name}, which cannot be generated.'
            raise InputError(cause, Advice("Give it with ", Setting.INPUT, "."))
        if port.name not in shapes:
            raise InputError(
                f'The input "{port.name}" has an unknown rank.',
                Advice("Give its whole shape, like ", Setting.DIM.set_to(f"{port.name}=1x4"), "."),
            )
        total_bytes += math.prod(shapes[port.name]) * host_dtype(port.type.dtype).itemsize
    if total_bytes > limits.GENERATED_BYTES:
        raise InputError(
            f"Inputs at {format_dims(dims) or 'their fixed shapes'} would take "
            f"{format_size(total_bytes)}, over the limit of {format_size(limits.GENERATED_BYTES)}.",
            "Use smaller dimensions.",
        )


def _shape(port: Port, dims: Mapping[str, int]) -> tuple[int, ...]:
    return input_shapes([port], dims)[port.name]


def _generate_values(
    model: Model, port: Port, dims: Mapping[str, int], random: np.random.Generator
) -> Any:
    """Generate values that suit an input's role. They are not yet of its type."""
    name = port.name.lower()
    dtype = port.type.dtype
    shape = _shape(port, dims)
    if dtype == "string":
        return random.choice(_WORDS, size=shape)
    if _MASK.search(name):
        return _generate_mask(model, port, dims, random)
    if "use_cache" in name:
        return np.ones(shape)
    if dtype == "bool":
        return random.random(shape) < 0.5
    if _INTEGER_DTYPE.match(dtype):
        return _generate_integers(model, port, dims, random)
    if math.prod(shape) == 1 and _FACTOR.search(name):
        return np.ones(shape)
    # These are never negative, so that Sqrt and Log give numbers.
    return random.random(shape, dtype=np.float32)


def _generate_mask(
    model: Model, port: Port, dims: Mapping[str, int], random: np.random.Generator
) -> Any:
    shape = _shape(port, dims)
    if roles.marks_region(model, port, dims):
        marked = _MAX_PIXEL if port.type.dtype == "uint8" else 1
        return random.integers(2, size=shape) * marked
    return np.zeros(shape) if roles.mask_hides(model, port) else np.ones(shape)


def _generate_integers(
    model: Model, port: Port, dims: Mapping[str, int], random: np.random.Generator
) -> Any:
    name = port.name.lower()
    shape = _shape(port, dims)
    if roles.is_shape(model, port):
        raise InputError(
            f'The input "{port.name}" is a shape, so random values would not work.',
            Advice("Give its values with ", Setting.INPUT, f', like {{"{port.name}": […]}}.'),
        )
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape)
    if count := roles.id_count(model, port):
        return random.integers(min(count, np.iinfo(port.type.dtype).max), size=shape)
    if name in _SAMPLE_RATE_NAMES:
        return np.full(shape, _SAMPLE_RATE)
    if port.type.dtype == "uint8":  # Bytes are taken for pixels.
        return random.integers(_MAX_PIXEL + 1, size=shape)
    if roles.LENGTH_NAME.search(name):
        if _NOT_A_SEQUENCE.search(name):
            return np.ones(shape)
        return np.full(shape, roles.sequence_length(model, port, dims))
    return np.zeros(shape)


def _put_categories(
    tensor: np.ndarray, by_column: Mapping[int | None, list[Any]], random: np.random.Generator
) -> None:
    """Fill each column that has categories with a random choice of them."""
    for column, categories in by_column.items():
        cells = tensor[...] if column is None else tensor[..., column]
        # If the categories do not fit the input's type, no Cast of it can give them.
        with contextlib.suppress(ValueError, OverflowError):
            choices = np.array(categories)
            if tensor.dtype.hasobject:
                choices = choices.astype(str)
            cells[...] = random.choice(choices.astype(tensor.dtype), size=cells.shape)


def left_at_zero(model: Model, generated: Mapping[str, Any]) -> list[str]:
    """Return the integer inputs of several values that got zeros, as their range is unknown."""
    names = []
    for port in model.inputs:
        if port.name not in generated or not _INTEGER_DTYPE.match(port.type.dtype):
            continue
        values = generated[port.name]
        if np.size(values) > 1 and not np.any(values) and _has_unknown_range(model, port):
            names.append(port.name)
    return names


def _has_unknown_range(model: Model, port: Port) -> bool:
    if _ZERO_ON_PURPOSE.search(port.name.lower()) or not roles.is_read(model, port):
        return False
    return not roles.id_count(model, port) and port.name not in find_categories(model)
