"""Axes whose ticks are round numbers."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

Format = Callable[[float], str]
_EPSILON = 1e-9  # Values this close, relative to their size, differ only by rounding.
_FINEST_DIVISION = 20  # The first step that is tried divides the range into at least this many.
_POWERS_TRIED = 40
_MAX_LINEAR_DECADES = 0.7  # A log axis that spans less than this can have evenly spaced ticks.
_MAX_LINEAR_CANDIDATES = 100


@dataclass(frozen=True)
class AxisScale:
    format: Format = "{:.3g}".format
    log: bool = False
    integer: bool = False
    binary: bool = False  # The values are shown in units of 1024, as bytes are.

    def position(self, value: float) -> float:
        return math.log10(value) if self.log else value

    def value(self, position: float) -> float:
        return 10**position if self.log else position


@dataclass(frozen=True)
class Axis:
    """The ends and the ticks of an axis, as positions. On a log scale those are logarithms."""

    low: float
    high: float
    positions: list[float]
    labels: list[str]

    def column(self, position: float, width: int) -> int:
        return round((position - self.low) / (self.high - self.low) * (width - 1))


def _linear_ticks(low: float, high: float, scale: AxisScale) -> Iterator[list[float]]:
    """Yield ever shorter lists of evenly spaced ticks, each of which covers the range."""
    unit = 1
    if scale.binary:
        unit = 1024 ** int(math.log(max(high, 1), 1024))
    first_power = math.floor(math.log10((high - low) / unit / _FINEST_DIVISION))
    if scale.integer:
        first_power = max(first_power, 0)
    for power in range(first_power, max(first_power, 0) + _POWERS_TRIED):
        for digit in (1, 2, 5):
            step = digit * 10.0**power * unit
            first = math.floor(low / step + _EPSILON)
            last = max(math.ceil(high / step - _EPSILON), first + 1)
            yield [multiple * step for multiple in range(first, last + 1)]


def _log_ticks(low: float, high: float) -> Iterator[list[float]]:
    """Yield ever shorter lists of ticks: 1-2-5 in each decade, then 1-3, then powers of ten."""
    first_power = math.floor(math.log10(low) + _EPSILON)
    last_power = math.ceil(math.log10(high) - _EPSILON)
    powers = range(first_power, last_power + 1)
    for digits in ((1, 2, 5), (1, 3)):
        ticks = [digit * 10.0**power for power in powers for digit in digits]
        up_to_low = [tick for tick in ticks if tick <= low * (1 + _EPSILON)]
        below_high = [tick for tick in ticks if tick < high * (1 - _EPSILON)]
        yield ticks[len(up_to_low) - 1 : len(below_high) + 1]
    for step in range(1, len(powers) + 1):
        yield [10.0**power for power in range(first_power, last_power + step, step)]


def _candidate_ticks(low: float, high: float, scale: AxisScale) -> Iterator[list[float]]:
    """Yield lists of tick values for a range of positions, the densest first."""
    low_value = scale.value(low)
    high_value = scale.value(high)
    if not scale.log or high - low <= _MAX_LINEAR_DECADES:
        # Even steps can reach 0, which a log scale does not have, before there are few enough.
        linear = _linear_ticks(low_value, high_value, scale)
        yield from itertools.islice(linear, _MAX_LINEAR_CANDIDATES)
    if scale.log:
        yield from _log_ticks(low_value, high_value)


def _are_usable(ticks: Sequence[float], scale: AxisScale) -> bool:
    labels = {scale.format(tick) for tick in ticks}
    if len(labels) < len(ticks):
        return False
    return not scale.log or ticks[0] > 0


def _nonempty_range(low: float, high: float, scale: AxisScale) -> tuple[float, float]:
    """Return the range, with a margin around it if it is a single point."""
    if high - low > _EPSILON * max(abs(low), abs(high), _EPSILON):
        return low, high
    if scale.log:
        return low - 0.1, high + 0.1
    if low == 0:
        return low, high + 1
    margin = abs(low) / 10 or 1
    return low - margin, high + margin


def axis_positions(values: Sequence[float], log: bool) -> np.ndarray:
    array = np.array(values, float)
    if not log:
        return array
    with np.errstate(all="ignore"):
        return np.asarray(np.log10(array))


def make_axis(
    low: float, high: float, max_ticks: int, scale: AxisScale, widen: bool = False
) -> Axis:
    """Choose round ticks for the positions from `low` to `high`.

    The ends move out to the next ticks if `widen` is set, or if fewer than two ticks lie inside.
    """
    low, high = _nonempty_range(low, high, scale)
    slack = _EPSILON * (high - low)
    for ticks in _candidate_ticks(low, high, scale):
        if not _are_usable(ticks, scale):
            continue
        inside = [tick for tick in ticks if low - slack <= scale.position(tick) <= high + slack]
        if widen or len(inside) < 2:
            if len(ticks) <= max(max_ticks, 3):
                wide_low = min(scale.position(ticks[0]), low)
                wide_high = max(scale.position(ticks[-1]), high)
                return _axis_with(ticks, wide_low, wide_high, scale)
        elif len(inside) <= max_ticks:
            return _axis_with(inside, low, high, scale)
    labels = [scale.format(scale.value(end)) for end in (low, high)]
    return Axis(low, high, [low, high], labels)


def _axis_with(ticks: Sequence[float], low: float, high: float, scale: AxisScale) -> Axis:
    positions = [scale.position(tick) for tick in ticks]
    labels = [scale.format(tick) for tick in ticks]
    return Axis(low, high, positions, labels)
