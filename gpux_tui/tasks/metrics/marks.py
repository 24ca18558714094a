"""The classes that a prediction or a label gives, in one form for every task."""

from collections.abc import Hashable
from typing import NamedTuple


class Mark(NamedTuple):
    """One class that is given to a row, or to a part of it."""

    label: str
    detail: Hashable = None  # Equal marks share this too, as two spans share their ends.
    is_class: bool = True  # Results by class leave out other groups, such as small objects.


Marks = frozenset[Mark]


class RowMarks(NamedTuple):
    actual: Marks = frozenset()
    expected: Marks = frozenset()
    labelled: Marks | None = None
    # The target and the reference find this many objects, for a metric that ignores a threshold.
    found: tuple[int, int] | None = None


def overlap(actual: frozenset[Hashable], expected: frozenset[Hashable]) -> float:
    """Return Dice's coefficient, which is the F1 of one set against the other."""
    if actual == expected:
        return 1.0
    return 2 * len(actual & expected) / (len(actual) + len(expected))
