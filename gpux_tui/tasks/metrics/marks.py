"""The classes that a prediction or a label gives, in one form for every task."""

from collections.abc import Hashable
from typing import NamedTuple


class Mark(NamedTuple):
    """One class that is given to a row, or to a part of it."""

    label: str
    detail: Hashable = None  # Equal marks share this too, as two spans share their ends.


Marks = frozenset[Mark]


class RowMarks(NamedTuple):
    actual: Marks = frozenset()
    expected: Marks = frozenset()
    labelled: Marks | None = None


def overlap(actual: frozenset[Hashable], expected: frozenset[Hashable]) -> float:
    """Return Dice's coefficient, which is the F1 of one set against the other."""
    if actual == expected:
        return 1.0
    return 2 * len(actual & expected) / (len(actual) + len(expected))
