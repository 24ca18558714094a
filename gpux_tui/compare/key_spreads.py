"""How much the numbers under one key of a prediction vary, and so how far they may be off."""

import math
from array import array
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpux_tui.compare.outliers import extreme_bounds, within_fences

_SHARE_OF_SPREAD = 0.1
_SHARE_OF_SIZE = 0.002  # This allows for the rounding of large values to float16.
_SHARE_OF_CONSTANT = 0.05  # This is for a key whose spread is not known.
_SHARE_OF_DISTANCE = 0.05  # An outlier is measured by its own distance from the others.
# Each place in a short array may have its own unit, as a latitude and a longitude do.
_MAX_PLACES = 32
_MIN_ROWS_FOR_PLACES = 10


class _Spread(NamedTuple):
    """Each field is one number, or one for each place in an array."""

    centre: np.ndarray
    deviation: np.ndarray

    def allowed_error(self, size: np.ndarray, distance: np.ndarray) -> np.ndarray:
        by_spread = np.maximum(_SHARE_OF_SPREAD * self.deviation, _SHARE_OF_DISTANCE * distance)
        allowed = np.maximum(by_spread, _SHARE_OF_SIZE * size)
        is_constant = self.deviation <= _SHARE_OF_SIZE**2 * size
        return np.asarray(np.where(is_constant, _SHARE_OF_CONSTANT * size, allowed))


def _root_mean_square(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def _extreme_names(are_low: np.ndarray, are_high: np.ndarray, name: str) -> set[str]:
    names = set()
    for word, are_beyond in (("lowest", are_low), ("highest", are_high)):
        for index in np.flatnonzero(are_beyond):
            place = f"[{index}]" if are_beyond.size > 1 else ""
            names.add(f"the {word} values of {name}{place}")
    return names


class KeySpread:
    """It is given all of the reference's values for a key before it is asked anything."""

    def __init__(self) -> None:
        self._counts = array("d")
        self._means = array("d")
        self._deviations = array("d")
        self._are_shares = True  # All values are from 0 to 1, as confidences are.
        self._short_shape: tuple[int, ...] | None = None  # All values have this shape.
        self._short_values = array("d")

    def add(self, values: np.ndarray) -> None:
        if not self._counts and values.size <= _MAX_PLACES:
            self._short_shape = values.shape
        if values.shape == self._short_shape and values.dtype.kind == "f":
            self._short_values.extend(values.ravel().tolist())
        else:
            self._short_shape = None
        self._counts.append(values.size)
        self._means.append(values.mean(dtype=np.float64))
        self._deviations.append(values.std(dtype=np.float64))
        if values.min() < 0 or values.max() > 1:
            self._are_shares = False

    @cached_property
    def _size(self) -> float:
        squares = np.square(self._means) + np.square(self._deviations)
        return math.sqrt(np.average(squares, weights=self._counts))

    @cached_property
    def _pooled(self) -> _Spread:
        """One huge answer must not widen the allowance of all the others."""
        means = np.array(self._means)
        deviations = np.array(self._deviations)
        are_usual = within_fences(means)
        are_usual[are_usual] = within_fences(deviations[are_usual])
        weights = np.array(self._counts) * are_usual
        centre = np.average(means, weights=weights)
        variance = np.average(deviations**2 + (means - centre) ** 2, weights=weights)
        return _Spread(np.asarray(centre), np.sqrt(variance))

    def _has_places(self, values: np.ndarray) -> bool:
        return values.shape == self._short_shape and len(self._counts) >= _MIN_ROWS_FOR_PLACES

    def _columns(self) -> np.ndarray:
        return np.array(self._short_values).reshape(len(self._counts), -1).T

    @cached_property
    def _by_place(self) -> _Spread:
        usual = [column[within_fences(column)] for column in self._columns()]
        centres = np.array([column.mean() for column in usual])
        return _Spread(centres, np.array([column.std() for column in usual]))

    @cached_property
    def _extreme_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return extreme_bounds(self._columns())

    def _allowed_error(self, expected: np.ndarray) -> np.ndarray:
        size = _root_mean_square(expected)
        if self._are_shares:
            # Confidences that are all near 1 hardly vary, and yet have the noise of any other.
            return np.asarray(_SHARE_OF_SPREAD * np.maximum(self._size, size))
        pooled = self._pooled.allowed_error(size, _root_mean_square(expected - self._pooled.centre))
        if not self._has_places(expected):
            return pooled
        values = expected.ravel()
        spread = self._by_place
        allowed = spread.allowed_error(np.abs(values), np.abs(values - spread.centre))
        # A place that is always 0 has no scale of its own.
        return np.where(allowed > 0, allowed, pooled)

    def is_close(self, actual: np.ndarray, expected: np.ndarray) -> bool:
        expected = expected.astype(np.float64)
        allowed = self._allowed_error(expected)
        if not allowed.all():
            return bool(np.array_equal(actual, expected))
        return bool(_root_mean_square((actual - expected).ravel() / allowed) <= 1)

    def extremes_in(self, values: np.ndarray, name: str) -> set[str]:
        """Name each place whose value is among the reference's highest or lowest."""
        if not self._has_places(values):
            return set()
        low, high = self._extreme_bounds
        return _extreme_names(values.ravel() < low, values.ravel() > high, name)

    def kept_extremes(self, actual: np.ndarray, expected: np.ndarray, name: str) -> set[str]:
        """An extreme value is lost once it has gone over half of the way to the usual ones."""
        if actual.shape != expected.shape or not self._has_places(expected):
            return set()
        extremes = self.extremes_in(expected, name)
        if self.is_close(actual, expected):
            return extremes
        halfway = (expected.ravel() + self._by_place.centre) / 2
        kept = _extreme_names(actual.ravel() <= halfway, actual.ravel() >= halfway, name)
        added = self.extremes_in(actual, name) - extremes
        return (extremes & kept) | added
