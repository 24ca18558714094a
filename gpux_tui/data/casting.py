"""From JSON or arrays to the tensors that a model takes. No value is changed on the way."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_shape, listing, shorten, suggest
from gpux_tui.config.schema import InputSection
from gpux_tui.model.dimensions import dims_of, input_shapes, resolve_dims
from gpux_tui.model.types import Port, host_dtype

Feeds = dict[str, Any]


def parse_json(content: bytes | str) -> Any:
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg or "recursion" in error.msg:
            cause = f"The JSON nests deeper than the limit of {limits.JSON_DEPTH}."
            raise InputError(cause, "Give each input as a nested list of values.") from None
        cause = f"Not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}."
        rest = error.doc[error.pos : error.pos + 10]
        if rest.lstrip("-").startswith(("NaN", "Infinity")):  # Python's json module writes them
            raise InputError(cause, "JSON has no NaN or Infinity; use a .npy file.") from None
        raise InputError(cause, 'Write it like {"x": [[1, 2]]}.') from None


def _refuse(port: Port, what: str) -> InputError:
    expected = f"{port.type.name} {format_shape(port.type.shape)}"
    return InputError(f'The input "{port.name}" {what}.', f"Expected {expected}.")


def _texts(port: Port, value: Any) -> np.ndarray:
    tensor = np.asarray(value, dtype=object)
    if tensor.ndim > 32 or not all(isinstance(item, str | bytes) for item in tensor.flat):
        raise _refuse(port, "has values that are not text, or rows of different lengths")
    try:
        texts = [item.decode() if isinstance(item, bytes) else item for item in tensor.flat]
    except UnicodeDecodeError:
        raise _refuse(port, "has text that is not UTF-8") from None
    return np.array(texts, dtype=object).reshape(tensor.shape)


def _numbers(port: Port, value: Any) -> np.ndarray:
    dtype = host_dtype(port.type.dtype)
    try:
        given: np.ndarray = np.asarray(value)
    except (ValueError, MemoryError):
        what = f"has rows of different lengths, or nests over {limits.JSON_DEPTH} deep"
        raise _refuse(port, what) from None
    if given.dtype == dtype:
        return given
    if given.dtype.name == "bfloat16":
        given = given.astype(np.float32)
    if given.dtype.kind not in "biuf":
        raise _refuse(port, "has values that are not numbers")
    floats_to_integers = given.dtype.kind == "f" and dtype.kind in "iu"
    with np.errstate(all="ignore"):
        if floats_to_integers and not isinstance(value, np.ndarray) and np.isfinite(given).all():
            given = np.asarray(value, dtype=object)  # as floats, large integers would be rounded
            tensor = np.array(np.clip(given, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
        else:
            tensor = given.astype(dtype)
        # Rounding to a narrower float is what its user expects; overflowing is not.
        changed = np.isinf(tensor) & np.isfinite(given) if dtype.kind == "f" else tensor != given
    if np.any(changed):
        raise _refuse(port, f"has the value {given[changed].flat[0]}, which {dtype} cannot hold")
    return tensor


def _map(port: Port, value: Any) -> dict[Any, Any]:
    try:
        convert = str if port.type.key_dtype == "string" else int
        return {convert(key): item for key, item in value.items()}
    except (AttributeError, ValueError):
        raise _refuse(port, f"is not a map with {port.type.key_dtype} keys") from None


def cast_value(port: Port, value: Any) -> Any:
    container = port.type.container
    if value is None and port.type.optional:
        return None
    if container == "map":
        return _map(port, value)
    convert = _texts if port.type.dtype == "string" else _numbers
    if container:
        if not isinstance(value, list | tuple):
            raise _refuse(port, "is not a list")
        return [(convert if container == "sequence" else _map)(port, item) for item in value]
    tensor = convert(port, value)
    shape = port.type.shape
    if shape is None:
        return tensor
    if tensor.size == 0 and tensor.ndim < len(shape):  # JSON cannot show the axes after a 0
        rest = (size if isinstance(size, int) else 0 for size in shape[tensor.ndim :])
        tensor = tensor.reshape(*tensor.shape, *rest)
    sizes = zip(shape, tensor.shape, strict=False)
    if len(shape) != tensor.ndim or any(isinstance(a, int) and a != b for a, b in sizes):
        raise _refuse(port, f"has the shape {format_shape(tensor.shape)}")
    return tensor


def filler(port: Port, shape: Sequence[int]) -> np.ndarray:
    """What stands for an input that was left out: ones for a mask, else zeros."""
    dtype = host_dtype(port.type.dtype)
    if "position" in port.name.lower() and shape:
        return np.broadcast_to(np.arange(shape[-1], dtype=dtype), shape).copy()
    return np.full(shape, "" if dtype.hasobject else "mask" in port.name.lower(), dtype)


def fill_in(ports: Sequence[Port], feeds: Feeds, absent: Sequence[Port]) -> Feeds:
    """Fillers for the absent inputs, at the sizes that the others have. A cache starts empty."""
    pasts = {
        size: 0
        for port in absent
        for size in port.type.shape or ()
        if isinstance(size, str) and size.startswith("past") and size.isidentifier()
    }
    shapes = input_shapes(absent, resolve_dims(ports, pasts | dims_of(ports, feeds)))
    return {port.name: filler(port, shapes[port.name]) for port in absent if port.name in shapes}


def cast_inputs(
    ports: Sequence[Port],
    given: Any,
    sections: Mapping[str, InputSection] | None = None,
    partial: bool = False,
) -> Feeds:
    """`given` maps names to values; for a model with one input it may be the value itself."""
    by_name = {port.name: port for port in ports}
    if not isinstance(given, Mapping):
        if len(ports) != 1:
            cause = f"The model has {len(ports)} inputs, so each needs its name."
            raise InputError(cause, f"Give an object with the keys {listing(list(by_name))}.")
        given = {ports[0].name: given}
    feeds = {}
    for name, value in given.items():
        if name not in by_name:
            raise InputError(
                f'The model has no input "{shorten(str(name))}".', suggest(str(name), by_name)
            )
        feeds[name] = tensor = cast_value(by_name[name], value)
        most = sections[name].max_length if sections and name in sections else None
        if most and isinstance(tensor, np.ndarray) and tensor.shape[-1:] > (most,):
            raise InputError(
                f'The input "{name}" is longer than its max_length of {most}.', "Shorten it."
            )
    if partial or len(feeds) == len(ports):
        return feeds
    absent = [port for port in ports if port.name not in feeds and not port.type.optional]
    spare = [p for p in absent if sections and p.name in sections and not sections[p.name].required]
    feeds |= fill_in(ports, feeds, spare)
    for port in absent:
        if port.name not in feeds:
            raise _refuse(port, "is missing")
    return feeds
