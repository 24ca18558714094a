"""Whether two predictions of any form agree, for a task file that does not say so itself.

Texts, flags and single whole numbers must be equal. Floats and large arrays may differ by the noise
that quantization usually adds. Each key has a scale of its own, since one prediction may hold both
a confidence and a price.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from gpux_tui.compare.key_spreads import KeySpread

_MIN_LARGE_SIZE = 64  # An array of whole numbers is a mask or a picture from this size on.
_MAX_MASK_VALUES = 32  # With more distinct values than this, it holds levels and not classes.
_SHARE_OF_MASK = 0.1  # This much of what is not background may change.
_MASK_EDGE_CELLS = 2  # So may this many cells, however small the object.
# A key holds classes if it has few values, or if each has several rows on average.
_FEW_CLASSES = 20
_MIN_ROWS_PER_CLASS = 5
_MAX_CLASSES = 1000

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


def _name(key: _Key) -> str:
    return ".".join(map(str, key))


def _words_in(value: Any, key: _Key, is_listed: bool = False) -> Iterator[tuple[_Key, Any, bool]]:
    """Yield each text, flag and single whole number, and whether it is in a list."""
    if isinstance(value, str | int):
        yield key, value, is_listed
    elif isinstance(value, Mapping):
        for name, part in value.items():
            yield from _words_in(part, (*key, name), is_listed)
    elif isinstance(value, list) and value and isinstance(value[0], str | Mapping):
        for part in value:
            yield from _words_in(part, key, is_listed=True)


class KeyScales:
    """What the reference's predictions show of each key."""

    def __init__(self, predictions: Iterable[Mapping[str, Any]]) -> None:
        self.spreads: defaultdict[_Key, KeySpread] = defaultdict(KeySpread)
        self._values: defaultdict[_Key, set[object]] = defaultdict(set)
        count = 0
        for prediction in predictions:
            count += 1
            for key, numbers in _numbers_in(prediction, ()):
                if numbers.size:
                    self.spreads[key].add(numbers)
            for key, value, _ in _words_in(prediction, ()):
                if len(self._values[key]) <= _MAX_CLASSES:
                    self._values[key].add(value)
        self._max_classes = min(max(_FEW_CLASSES, count // _MIN_ROWS_PER_CLASS), _MAX_CLASSES)

    def _recurring_in(self, prediction: Mapping[str, Any]) -> set[str]:
        classes = set()
        for key, value, is_listed in _words_in(prediction, ()):
            value_count = len(self._values.get(key, ()))
            # One value alone tells rows apart only where a list may lack it.
            min_count = 1 if is_listed else 2
            if min_count <= value_count <= self._max_classes:
                classes.add(f"{_name(key)}={value}")
        return classes

    def classes_in(self, prediction: Mapping[str, Any]) -> set[str]:
        """Name the values that recur, such as a label or a flag, and the extreme numbers."""
        classes = self._recurring_in(prediction)
        for name, value in prediction.items():
            numbers = _as_numbers(value)
            if numbers is not None and (name,) in self.spreads:
                classes |= self.spreads[name,].extremes_in(numbers, name)
        return classes

    def kept_classes(self, actual: Mapping[str, Any], expected: Mapping[str, Any]) -> set[str]:
        """Name a target's classes. Noise alone moves no number into or out of the extremes."""
        classes = self._recurring_in(actual)
        for name, value in expected.items():
            numbers = _as_numbers(actual.get(name))
            expected_numbers = _as_numbers(value)
            if numbers is not None and expected_numbers is not None and (name,) in self.spreads:
                classes |= self.spreads[name,].kept_extremes(numbers, expected_numbers, name)
        return classes


def _masks_agree(actual: np.ndarray, expected: np.ndarray, background: Any) -> bool:
    """Leave out the background, so that a small object which is lost still counts."""
    changed = np.count_nonzero(actual != expected)
    marked = np.count_nonzero((actual != background) | (expected != background))
    return bool(changed <= max(_SHARE_OF_MASK * marked, _MASK_EDGE_CELLS))


def _numbers_agree(actual: np.ndarray, expected: np.ndarray, spread: KeySpread | None) -> bool:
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
    if spread is None:
        spread = KeySpread()
        spread.add(expected)
    return spread.is_close(actual, expected)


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
        if not _numbers_agree(actual_numbers, expected_numbers, scale.spreads.get(key)):
            yield key
    elif isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        for actual_part, expected_part in zip(actual, expected, strict=True):
            yield from differing_keys(actual_part, expected_part, scale, key)
    elif actual_numbers is not None or expected_numbers is not None or actual != expected:
        yield key


def values_agree(actual: Any, expected: Any, scale: KeyScales) -> bool:
    return next(differing_keys(actual, expected, scale), None) is None
