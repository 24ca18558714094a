"""Whether two predictions of any form agree, for a task file that does not say so itself.

Texts, flags and single whole numbers must be equal. Floats and large arrays may differ by the noise
that quantization usually adds. Each key has a scale of its own, since one prediction may hold both
a confidence and a price.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

# A float may be off by this share of how much its key varies.
_SHARE_OF_SPREAD = 0.1
_SHARE_OF_SIZE = 0.002  # This allows for the rounding of large values to float16.
_SHARE_OF_CONSTANT = 0.05  # This is for a key whose spread is not known.
_MIN_LARGE_SIZE = 64  # An array of whole numbers is a mask or a picture from this size on.
_MAX_MASK_VALUES = 32  # With more distinct values than this, it holds levels and not classes.
_SHARE_OF_MASK = 0.1  # This much of what is not background may change.
_MASK_EDGE_CELLS = 2  # So may this many cells, however small the object.
_MAX_CLASSES = 20

_Key = tuple[Any, ...]  # These are the keys that lead to a value. Places in lists are left out.


def _as_numbers(value: Any) -> np.ndarray | None:
    """Return a number, or any rectangular nest of them, as an array."""
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    if not isinstance(first, int | float | np.ndarray):
        return None
    try:
        array = np.asarray(value)
    except ValueError:  # Its rows differ in length.
        return None
    return array if array.dtype.kind in "biuf" else None


def _numbers_in(value: Any, key: _Key) -> Iterator[tuple[_Key, np.ndarray]]:
    if isinstance(value, Mapping):
        for name, part in value.items():
            yield from _numbers_in(part, (*key, name))
    elif (numbers := _as_numbers(value)) is not None:
        yield key, numbers
    elif isinstance(value, list):
        for part in value:
            yield from _numbers_in(part, key)


def _root_mean_square(values: np.ndarray) -> float:
    return math.sqrt(float(np.mean(np.square(values, dtype=np.float64))))


@dataclass
class _Moments:
    count: int = 0
    total: float = 0
    squares: float = 0
    are_shares: bool = True  # All values are from 0 to 1, as confidences are.

    def add(self, values: np.ndarray) -> None:
        self.count += values.size
        self.total += float(values.sum(dtype=np.float64))
        self.squares += float(np.square(values, dtype=np.float64).sum())
        if values.min() < 0 or values.max() > 1:
            self.are_shares = False

    def allowed_error(self, expected: np.ndarray) -> float:
        """Return the largest root mean square of the differences at which values agree."""
        size = _root_mean_square(expected)
        mean_square = self.squares / self.count
        if self.are_shares:
            # Confidences that are all near 1 hardly vary, and yet have the noise of any other.
            return _SHARE_OF_SPREAD * max(math.sqrt(mean_square), size)
        spread = math.sqrt(max(mean_square - (self.total / self.count) ** 2, 0))
        if spread <= _SHARE_OF_SIZE**2 * size:
            return _SHARE_OF_CONSTANT * size
        return max(_SHARE_OF_SPREAD * spread, _SHARE_OF_SIZE * size)


class KeyScales:
    """What the reference's predictions show of each key."""

    def __init__(self, predictions: Iterable[Mapping[str, Any]]) -> None:
        self.moments: dict[_Key, _Moments] = {}
        self._values: dict[str, set[object]] = {}
        for prediction in predictions:
            for key, numbers in _numbers_in(prediction, ()):
                if numbers.size:
                    self.moments.setdefault(key, _Moments()).add(numbers)
            for name, value in prediction.items():
                seen = self._values.setdefault(name, set())
                if isinstance(value, str | int) and len(seen) <= _MAX_CLASSES:
                    seen.add(value)

    def classes_in(self, prediction: Mapping[str, Any]) -> list[str]:
        """Name the values of the keys that take only a few, such as a label or a flag."""
        return [
            f"{name}={value}"
            for name, value in prediction.items()
            if isinstance(value, str | int) and 1 < len(self._values.get(name, ())) <= _MAX_CLASSES
        ]


def _masks_agree(actual: np.ndarray, expected: np.ndarray, background: Any) -> bool:
    """Leave out the background, so that a small object which is lost still counts."""
    changed = np.count_nonzero(actual != expected)
    marked = np.count_nonzero((actual != background) | (expected != background))
    return bool(changed <= max(_SHARE_OF_MASK * marked, _MASK_EDGE_CELLS))


def _numbers_agree(actual: np.ndarray, expected: np.ndarray, moments: _Moments | None) -> bool:
    if actual.shape != expected.shape:
        return False
    if np.array_equal(actual, expected):
        return True
    are_whole = actual.dtype.kind != "f" and expected.dtype.kind != "f"
    if are_whole and expected.size < _MIN_LARGE_SIZE:
        return False
    if expected.size >= _MIN_LARGE_SIZE and (are_whole or _are_binary(actual, expected)):
        values, counts = np.unique(expected, return_counts=True)
        if len(values) <= _MAX_MASK_VALUES:
            return _masks_agree(actual, expected, values[counts.argmax()])
    if moments is None:
        moments = _Moments()
        moments.add(expected)
    error = _root_mean_square(actual.astype(np.float64) - expected)
    return error <= moments.allowed_error(expected)


def _are_binary(*arrays: np.ndarray) -> bool:
    return all(((array == 0) | (array == 1)).all() for array in arrays)


def differing_keys(actual: Any, expected: Any, scale: KeyScales, key: _Key = ()) -> Iterator[_Key]:
    """Yield the keys of each value in which two predictions disagree."""
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        for name in {**expected, **actual}:
            if name in actual and name in expected:
                yield from differing_keys(actual[name], expected[name], scale, (*key, name))
            else:
                yield (*key, name)
        return
    actual_numbers = _as_numbers(actual)
    expected_numbers = _as_numbers(expected)
    if actual_numbers is not None and expected_numbers is not None:
        if not _numbers_agree(actual_numbers, expected_numbers, scale.moments.get(key)):
            yield key
    elif isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        for actual_part, expected_part in zip(actual, expected, strict=True):
            yield from differing_keys(actual_part, expected_part, scale, key)
    elif actual_numbers is not None or expected_numbers is not None or actual != expected:
        yield key


def values_agree(actual: Any, expected: Any, scale: KeyScales) -> bool:
    return next(differing_keys(actual, expected, scale), None) is None
