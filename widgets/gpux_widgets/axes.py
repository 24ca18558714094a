"""Axes whose ticks are round numbers."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

Format = Callable[[float], str]
_SLACK = 1e-9


@dataclass(frozen=True)
class Scale:
    show: Format = "{:.3g}".format
    log: bool = False
    whole: bool = False
    binary: bool = False  # it is shown in units of 1024, as bytes are

    def place(self, value: float) -> float:
        return math.log10(value) if self.log else value


@dataclass(frozen=True)
class Axis:
    """On a log scale, its places are logarithms."""

    low: float
    high: float
    places: list[float]
    labels: list[str]

    def column(self, place: float, width: int) -> int:
        return round((place - self.low) / (self.high - self.low) * (width - 1))


def _evenly(low: float, high: float, scale: Scale) -> Iterator[list[float]]:
    """Ever fewer ticks, from one at or below `low` to one at or above `high`."""
    unit = 1024 ** int(math.log(max(high, 1), 1024)) if scale.binary else 1
    first = math.floor(math.log10((high - low) / unit / 20))
    for power in range(max(first, 0) if scale.whole else first, max(first, 0) + 40):
        for digit in (1, 2, 5):
            step = digit * 10.0**power * unit
            start, end = math.floor(low / step + _SLACK), math.ceil(high / step - _SLACK)
            yield [count * step for count in range(start, max(end, start + 1) + 1)]


def _by_factors(low: float, high: float) -> Iterator[list[float]]:
    first, last = math.floor(math.log10(low) + _SLACK), math.ceil(math.log10(high) - _SLACK)
    for digits in ((1, 2, 5), (1, 3)):
        values = [digit * 10.0**power for power in range(first, last + 1) for digit in digits]
        start = sum(value <= low * (1 + _SLACK) for value in values) - 1
        yield values[start : 1 + sum(value < high * (1 - _SLACK) for value in values)]
    for step in range(1, last - first + 2):
        yield [10.0**power for power in range(first, last + step, step)]


def make_axis(low: float, high: float, most: int, scale: Scale, widen: bool = False) -> Axis:
    """With at most `most` ticks. `widen` moves its ends out to ticks, as too few inside also do."""
    if high - low <= _SLACK * max(abs(low), abs(high), _SLACK):
        margin = 0.1 if scale.log else abs(low) / 10 or 1
        low, high = low - margin if low or scale.log else low, high + margin
    ends = (10**low, 10**high) if scale.log else (low, high)
    is_wide = scale.log and high - low > 0.7
    # Even steps can reach 0, which a log scale does not have, before there are few enough.
    even = () if is_wide else itertools.islice(_evenly(*ends, scale), 100)
    choices = itertools.chain(even, _by_factors(*ends) if scale.log else ())
    usable = (
        values
        for values in choices
        if len({*map(scale.show, values)}) == len(values) and (values[0] > 0 or not scale.log)
    )
    slack = _SLACK * (high - low)
    for values in usable:
        inside = [v for v in values if low - slack <= scale.place(v) <= high + slack]
        if not widen and 2 <= len(inside) <= most:
            return Axis(low, high, list(map(scale.place, inside)), list(map(scale.show, inside)))
        if len(values) <= max(most, 3) and (widen or len(inside) < 2):
            places = list(map(scale.place, values))
            return Axis(
                min(places[0], low), max(places[-1], high), places, list(map(scale.show, values))
            )
    return Axis(low, high, [low, high], list(map(scale.show, ends)))
