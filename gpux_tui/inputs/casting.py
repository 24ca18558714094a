"""From JSON or arrays to the tensors that a model takes. No value is changed on the way."""

import codecs
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_shape, format_size, listing, shorten, suggest
from gpux_tui.config.schema import InputSection
from gpux_tui.model.shapes.dimensions import Dims, cache_length, dims_of, input_shapes, resolve_dims
from gpux_tui.model.signature.roles import named_as_hiding
from gpux_tui.model.types import Port, host_dtype

Feeds = dict[str, Any]
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)


class NotUtf8(InputError):
    """What was given as JSON is not even text."""


def _loads(content: bytes | str) -> Any:
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError as error:
        if not error.doc[error.pos : error.pos + 10].lstrip("-").startswith(("NaN", "Infinity")):
            raise
        text = error.doc
    # Python's json module writes and reads these words. The rest must still be strict JSON.
    orjson.loads(text.replace("NaN", "0  ").replace("Infinity", "0       "))
    return json.loads(text)


def _count(content: bytes | str, mark: str) -> int:
    return content.count(mark) if isinstance(content, str) else content.count(mark.encode())


def _require_few_values(content: bytes | str) -> None:
    """Parsing can take thirty times the text's memory, so the marks are counted first."""
    if len(content) <= limits.JSON_LISTS:
        return
    lists = _count(content, "[") + _count(content, "{")
    if lists > limits.JSON_LISTS or _count(content, ",") > limits.JSON_VALUES:
        raise InputError(
            f"The JSON is over the limit of {limits.JSON_VALUES:,} values or "
            f"{limits.JSON_LISTS:,} lists.",
            "Give a large tensor as a .npy file, or to a server as a binary tensor.",
        )


def parse_json(content: bytes | str) -> Any:
    content = content.removeprefix(codecs.BOM_UTF8) if isinstance(content, bytes) else content
    _require_few_values(content)
    try:
        return _loads(content)
    except (json.JSONDecodeError, RecursionError) as error:
        if isinstance(error, RecursionError) or "depth" in error.msg or "recursion" in error.msg:
            cause = f"The JSON nests deeper than the limit of {limits.JSON_DEPTH}."
            raise InputError(cause, "Give each input as a nested list of values.") from None
        remedy = 'Write it like {"x": [[1, 2]]}.'
        if "UTF-8" in error.msg:
            raise NotUtf8("Not valid JSON: it is not UTF-8 text.", remedy) from None
        cause = f"Not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}."
        raise InputError(cause, remedy) from None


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


def _number(port: Port, item: Any) -> Any:
    """JSON has no NaN or infinity, so null and their names in quotes stand for them."""
    if item is None or (isinstance(item, str) and _NOT_FINITE.fullmatch(item)):
        if "float" not in port.type.dtype:
            written = json.dumps(item)
            raise _refuse(port, f"has the value {written}, which only a float input can take")
        return math.nan if item is None else float(item)
    if isinstance(item, list):
        raise _refuse(port, "has rows of different lengths")
    if not isinstance(item, int | float | np.number):
        raise _refuse(port, "has values that are not numbers")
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
    """Beside one long text, NumPy would store every number as a text of that length."""
    return np.asarray(value, object if _holds_text(value) else None)


def _numbers(port: Port, value: Any) -> np.ndarray:
    dtype = host_dtype(port.type.dtype)
    try:
        given = as_array(value)
    except (ValueError, MemoryError):
        what = f"has rows of different lengths, or nests over {limits.JSON_DEPTH} deep"
        raise _refuse(port, what) from None
    if given.dtype == dtype:
        return given
    if given.size * dtype.itemsize > limits.GENERATED_BYTES:
        limit = format_size(limits.GENERATED_BYTES)
        raise _refuse(port, f"would be over the limit of {limit} as {dtype}")
    if given.dtype.name == "bfloat16":
        given = given.astype(np.float32)
    if given.dtype.kind in "OU" and given.size:
        items = np.asarray(value, dtype=object)
        given = np.array([_number(port, item) for item in items.ravel()]).reshape(items.shape)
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
        raise _refuse(
            port, f"has the value {given[changed].flat[0]}, which {dtype} cannot represent"
        )
    return tensor


def _map(port: Port, value: Any) -> dict[Any, Any]:
    try:
        convert = str if port.type.key_dtype == "string" else int
        items = {convert(key): item for key, item in value.items()}
    except (AttributeError, ValueError):
        raise _refuse(port, f"is not a map with {port.type.key_dtype} keys") from None
    is_text = port.type.dtype == "string"
    return items if is_text else {key: _number(port, item) for key, item in items.items()}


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
    """What stands for an input that was left out: a mask that hides nothing, else zeros."""
    dtype = host_dtype(port.type.dtype)
    if "position" in port.name.lower() and shape:
        return np.broadcast_to(np.arange(shape[-1], dtype=dtype), shape).copy()
    is_ones = "mask" in port.name.lower() and not named_as_hiding(port)
    return np.full(shape, "" if dtype.hasobject else is_ones, dtype)


def empty_cache_dims(ports: Sequence[Port]) -> Dims:
    """The sizes at which those of the inputs that are a decoder's cache hold nothing."""
    return {length: 0 for port in ports if (length := cache_length(port))}


def first_step_inputs(ports: Sequence[Port], feeds: Feeds) -> list[Port]:
    """A cache that is left out whole and can be empty, and the switch that says it is."""
    caches = [port for port in ports if cache_length(port)]
    known = dims_of(ports, feeds)
    if not caches or any(known.get(length) for length in empty_cache_dims(caches)):
        return []
    switches = [port for port in ports if "use_cache" in port.name]
    return [port for port in (*caches, *switches) if port.name not in feeds]


def fill_in(
    ports: Sequence[Port], feeds: Feeds, absent: Sequence[Port], job: Job | None = None
) -> Feeds:
    """Fillers for the absent inputs, at the sizes that the others have. A cache starts empty.

    `job` is warned of every value that is made up.
    """
    if not absent:
        return {}
    rows = next((len(value) for value in feeds.values() if getattr(value, "ndim", 0) > 1), 1)
    sizes = resolve_dims(ports, empty_cache_dims(absent) | dims_of(ports, feeds), rows)
    shapes = input_shapes(absent, sizes)
    filled = {port.name: filler(port, shapes[port.name]) for port in absent if port.name in shapes}
    made_up = [f"{name} {format_shape(each.shape)}" for name, each in filled.items() if each.size]
    if job and made_up:
        job.warn(f"These inputs were left out, so they were filled in: {listing(made_up)}.")
    return filled


def cast_inputs(
    ports: Sequence[Port],
    given: Any,
    sections: Mapping[str, InputSection] | None = None,
    partial: bool = False,
    defaults: Sequence[Port] = (),
    job: Job | None = None,
) -> Feeds:
    """`given` maps names to values; for a model with one input it may be the value itself.

    `defaults` are the model's `optional_inputs`, which may be given too.
    """
    by_name = {port.name: port for port in (*ports, *defaults)}
    if not isinstance(given, Mapping):
        if len(ports) != 1:
            cause = f"The model has {len(ports)} inputs, so each needs its name."
            names = [port.name for port in ports or defaults]
            raise InputError(cause, f"Give an object with the keys {listing(names)}.")
        given = {ports[0].name: given}
    feeds = {}
    for name, value in given.items():
        if name not in by_name:
            raise InputError(
                f'The model has no input "{shorten(str(name))}".', suggest(str(name), by_name)
            )
        if value is None and by_name[name] in defaults:
            continue
        feeds[name] = tensor = cast_value(by_name[name], value)
        most = sections[name].max_length if sections and name in sections else None
        if most and isinstance(tensor, np.ndarray) and tensor.shape[-1:] > (most,):
            raise InputError(
                f'The input "{name}" is longer than its max_length of {most}.', "Shorten it."
            )
    absent = [port for port in ports if port.name not in feeds and not port.type.optional]
    if partial or not absent:
        return feeds
    spare = {name for name, section in (sections or {}).items() if not section.required}
    spare |= {port.name for port in first_step_inputs(ports, feeds)}
    feeds |= fill_in(ports, feeds, [port for port in absent if port.name in spare], job)
    for port in absent:
        if port.name not in feeds:
            raise _refuse(port, "is missing")
    return feeds
