"""Turning lists and arrays into the tensors that a model takes, without changing any value."""

import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_shape, format_size, listing, shorten, suggest
from gpux_tui.config.resolve import fits_shape
from gpux_tui.config.schema import InputSection
from gpux_tui.inputs.filling import empty_cache_dims as empty_cache_dims
from gpux_tui.inputs.filling import fill_in as fill_in
from gpux_tui.inputs.filling import first_step_inputs as first_step_inputs
from gpux_tui.inputs.json_text import NotUtf8 as NotUtf8
from gpux_tui.inputs.json_text import parse_json as parse_json
from gpux_tui.model.types import Port, host_dtype

Feeds = dict[str, Any]
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_MAX_RANK = 32  # NumPy cannot iterate over more axes.


def cast_inputs(
    ports: Sequence[Port],
    given: Any,
    sections: Mapping[str, InputSection] | None = None,
    partial: bool = False,
    defaults: Sequence[Port] = (),
    job: Job | None = None,
) -> Feeds:
    """Return the feeds for one run, with the inputs that may be left out filled in.

    `given` maps names to values. For a model with one input, it may be the value itself.
    `sections` are the config's `inputs`. With `partial`, missing inputs are left missing.
    `defaults` are the model's `optional_inputs`, which may be given too.
    """
    sections = sections or {}
    by_name = {port.name: port for port in (*ports, *defaults)}
    feeds = {}
    for name, value in _values_by_name(given, ports, defaults).items():
        if name not in by_name:
            cause = f'The model has no input "{shorten(str(name))}".'
            raise InputError(cause, suggest(str(name), by_name))
        if value is None and by_name[name] in defaults:
            continue
        feeds[name] = cast_value(by_name[name], value)
        if name in sections:
            _require_max_length(name, feeds[name], sections[name].max_length)
    if not partial:
        feeds |= _fill_or_refuse_missing(ports, feeds, sections, job)
    return feeds


def _values_by_name(
    given: Any, ports: Sequence[Port], defaults: Sequence[Port]
) -> Mapping[Any, Any]:
    if isinstance(given, Mapping):
        return given
    if len(ports) == 1:
        return {ports[0].name: given}
    cause = f"The model has {len(ports)} inputs, so each needs its name."
    names = [port.name for port in ports or defaults]
    raise InputError(cause, f"Give an object with the keys {listing(names)}.")


def _require_max_length(name: str, tensor: Any, max_length: int | None) -> None:
    if not max_length or not isinstance(tensor, np.ndarray) or tensor.ndim == 0:
        return
    if tensor.shape[-1] > max_length:
        cause = f'The input "{name}" is longer than its max_length of {max_length}.'
        raise InputError(cause, "Shorten it.")


def _fill_or_refuse_missing(
    ports: Sequence[Port], feeds: Feeds, sections: Mapping[str, InputSection], job: Job | None
) -> Feeds:
    """Return a value for each missing input, or raise if one of them is required."""
    absent = [port for port in ports if port.name not in feeds and not port.type.optional]
    if not absent:
        return {}
    fillable = {name for name, section in sections.items() if not section.required}
    fillable.update(port.name for port in first_step_inputs(ports, feeds))
    filled = fill_in(ports, feeds, [port for port in absent if port.name in fillable], job)
    for port in absent:
        if port.name not in filled:
            raise _input_error(port, "is missing")
    return filled


def _input_error(port: Port, problem: str) -> InputError:
    expected = f"{port.type.name} {format_shape(port.type.shape)}"
    return InputError(f'The input "{port.name}" {problem}.', f"Expected {expected}.")


def cast_value(port: Port, value: Any) -> Any:
    """Return a value in the form that an input takes: a tensor, a map, or a list of either."""
    if value is None and port.type.optional:
        return None
    container = port.type.container
    if not container:
        return _with_port_shape(port, _cast_tensor(port, value))
    if container == "map":
        return _cast_map(port, value)
    if not isinstance(value, list | tuple):
        raise _input_error(port, "is not a list")
    if container == "sequence":
        return [_cast_tensor(port, item) for item in value]
    return [_cast_map(port, item) for item in value]


def _with_port_shape(port: Port, tensor: np.ndarray) -> np.ndarray:
    shape = port.type.shape
    if shape is None:
        return tensor
    if tensor.size == 0 and tensor.ndim < len(shape):
        # JSON cannot show the axes that follow an axis of size 0.
        hidden_axes = [size if isinstance(size, int) else 0 for size in shape[tensor.ndim :]]
        tensor = tensor.reshape(*tensor.shape, *hidden_axes)
    if not fits_shape(tensor.shape, shape):
        raise _input_error(port, f"has the shape {format_shape(tensor.shape)}")
    return tensor


def _cast_map(port: Port, value: Any) -> dict[Any, Any]:
    key_type = str if port.type.key_dtype == "string" else int
    try:
        items = {key_type(key): item for key, item in value.items()}
    except (AttributeError, ValueError):
        raise _input_error(port, f"is not a map with {port.type.key_dtype} keys") from None
    if port.type.dtype == "string":
        return items
    return {key: _as_number(port, item) for key, item in items.items()}


def _cast_tensor(port: Port, value: Any) -> np.ndarray:
    if port.type.dtype == "string":
        return _cast_texts(port, value)
    return _cast_numbers(port, value)


def _cast_texts(port: Port, value: Any) -> np.ndarray:
    tensor = np.asarray(value, dtype=object)
    if tensor.ndim > _MAX_RANK or not all(isinstance(item, str | bytes) for item in tensor.flat):
        raise _input_error(port, "has values that are not text, or rows of different lengths")
    try:
        texts = [item.decode() if isinstance(item, bytes) else item for item in tensor.flat]
    except UnicodeDecodeError:
        raise _input_error(port, "has text that is not UTF-8") from None
    return np.array(texts, dtype=object).reshape(tensor.shape)


def _as_number(port: Port, item: Any) -> Any:
    """Return one value as a number. Null and words like "inf" stand for those that JSON lacks."""
    if item is None or (isinstance(item, str) and _NOT_FINITE.fullmatch(item)):
        if "float" not in port.type.dtype:
            written = json.dumps(item)
            raise _input_error(port, f"has the value {written}, which only a float input can take")
        return math.nan if item is None else float(item)
    if isinstance(item, list):
        raise _input_error(port, "has rows of different lengths")
    if not isinstance(item, int | float | np.number):
        raise _input_error(port, "has values that are not numbers")
    return item


def _holds_text(value: Any) -> bool:
    level = [value]
    try:
        while level and isinstance(level[0], list):
            level = list(itertools.chain.from_iterable(level))
    except TypeError:  # Its rows differ in depth, which NumPy refuses.
        return False
    return str in set(map(type, level))


def as_array(value: Any) -> np.ndarray:
    """Return nested lists as an array, which holds Python objects if any value is text."""
    if _holds_text(value):
        # Beside one long text, NumPy would store every number as a text of that length.
        return np.asarray(value, dtype=object)
    return np.asarray(value)


def _cast_numbers(port: Port, value: Any) -> np.ndarray:
    dtype = host_dtype(port.type.dtype)
    try:
        array = as_array(value)
    except (ValueError, MemoryError):
        problem = f"has rows of different lengths, or nests over {limits.JSON_DEPTH} deep"
        raise _input_error(port, problem) from None
    if array.dtype == dtype:
        return array
    if array.size * dtype.itemsize > limits.GENERATED_BYTES:
        limit = format_size(limits.GENERATED_BYTES)
        raise _input_error(port, f"would be over the limit of {limit} as {dtype}")
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind in "OU" and array.size:  # It holds objects or text.
        items = np.asarray(value, dtype=object)
        array = np.array([_as_number(port, item) for item in items.ravel()]).reshape(items.shape)
    if array.dtype.kind not in "biuf":  # It holds neither booleans, integers nor floats.
        raise _input_error(port, "has values that are not numbers")
    floats_to_integers = array.dtype.kind == "f" and dtype.kind in "iu"
    if floats_to_integers and not isinstance(value, np.ndarray) and np.isfinite(array).all():
        # As floats, large integers would be rounded, so Python's own numbers are converted.
        array = np.asarray(value, dtype=object)
    return _convert_exactly(port, array, dtype)


def _convert_exactly(port: Port, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return an array of numbers in another dtype, or raise if that would change a value."""
    with np.errstate(all="ignore"):
        if array.dtype == object:
            # NumPy raises for a Python integer that is out of range, so such values are clipped.
            bounds = np.iinfo(dtype)
            tensor = np.array(np.clip(array, bounds.min, bounds.max), dtype)
        else:
            tensor = array.astype(dtype)
        if dtype.kind == "f":
            # Rounding to a narrower float is what its user expects, but overflowing is not.
            is_changed = np.isinf(tensor) & np.isfinite(array)
        else:
            is_changed = tensor != array
    if np.any(is_changed):
        first = array[is_changed].flat[0]
        raise _input_error(port, f"has the value {first}, which {dtype} cannot represent")
    return tensor
