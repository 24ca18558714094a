"""What the functions of a task file return, checked and made into plain values and arrays."""

import datetime
import math
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from pathlib import PurePath
from typing import Any

import numpy as np

_MAX_INTEGER = 2**63


class Misuse(Exception):
    """A function did what it may not. The message follows its name, as in "returned None"."""


def _kind(value: object) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _is_array(value: object) -> bool:
    """Return whether NumPy can read a value, as it can a tensor of PyTorch."""
    return hasattr(value, "__array__")


def _as_input(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_as_input(key): _as_input(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [_as_input(part) for part in value]
    if value is None or isinstance(value, (str, bytes, int, float, np.generic)):
        return value
    if isinstance(value, Decimal):
        return float(value)
    if not _is_array(value) and not hasattr(value, "__array_interface__"):
        raise Misuse(f"returned {_kind(value)} as an input, and not an array")
    array = np.asarray(value)
    return _as_input(array.tolist()) if array.dtype.hasobject else array


def as_feeds(returned: Any) -> Any:
    if not isinstance(returned, Mapping) and not _is_array(returned):
        raise Misuse(f"returned {_kind(returned)}, and not a dict of arrays by input name")
    return _as_input(returned)


def _not_finite(key: str) -> Misuse:
    return Misuse(f'returned NaN or an infinite value in "{key}", which JSON cannot hold')


def _plain_array(array: np.ndarray, key: str) -> Any:
    if array.ndim == 0:
        return _plain(array[()], key)
    if array.dtype.kind == "M":
        return np.datetime_as_string(array).tolist()
    if array.dtype.kind not in "biuf":  # It holds neither booleans, integers nor floats.
        return _plain(array.tolist(), key)
    if not np.isfinite(array).all():
        raise _not_finite(key)
    return array


def _plain_scalar(value: Any, key: str) -> Any:
    if isinstance(value, (np.floating, Decimal)):
        # Its own text has no digits that only a wider float would add.
        value = float(str(value))
    elif isinstance(value, (np.datetime64, PurePath)):
        value = str(value)
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        raise _not_finite(key)
    if isinstance(value, int) and abs(value) >= _MAX_INTEGER:
        raise Misuse(f'returned an integer of over 64 bits in "{key}"')
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if value is None or isinstance(value, (int, float)):
        return value
    raise Misuse(f'returned {_kind(value)} in "{key}", which JSON cannot hold')


def _plain(value: Any, key: str) -> Any:
    """Return a value as JSON's own types, except that arrays of numbers stay arrays."""
    if isinstance(value, Mapping):
        return {_plain_scalar(name, key): _plain(part, key) for name, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(part, key) for part in value]
    if _is_array(value) and not isinstance(value, np.generic):
        return _plain_array(np.asarray(value), key)
    return _plain_scalar(value, key)


def as_prediction(returned: Any) -> dict[str, Any]:
    if not isinstance(returned, Mapping):
        raise Misuse(f'returned {_kind(returned)}, and not a dict such as {{"answer": …}}')
    return {str(key): _plain(value, str(key)) for key, value in returned.items()}


def as_number(returned: Any) -> float:
    if _is_array(returned) and np.asarray(returned).size == 1:
        returned = np.asarray(returned).item()
    if not isinstance(returned, (Real, Decimal)):
        raise Misuse(f"returned {_kind(returned)}, and not one number")
    if not math.isfinite(returned):
        raise Misuse(f"returned {returned}, and not a finite number")
    return float(returned)
