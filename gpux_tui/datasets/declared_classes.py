"""Labels that are numbers in a file that also names them, as Parquet from the hub does.

A data set and a model often number the same classes differently, so names win where they tell.
"""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.datasets.cells import fold
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.spans import SpanCells

_PLACEHOLDER = re.compile(r"(label ?|class ?)?\d+")
_MAX_COMPARED_CHARACTERS = 64


def _spellings(name: str) -> set[str]:
    """A name such as "tench, Tinca tinca" also goes by each of its parts."""
    spellings = {fold(part)[:_MAX_COMPARED_CHARACTERS] for part in (name, *name.split(","))}
    return spellings - {""}


def _beginnings(text: str) -> list[str]:
    return [text[:end] for end in range(1, len(text) + 1)]


class _ModelNames:
    """It finds the model's classes that a name from the file could mean."""

    def __init__(self, names: Sequence[str]) -> None:
        self._by_spelling: dict[str, set[int]] = {}
        self._by_beginning: dict[str, set[int]] = {}
        for index, name in enumerate(names):
            for spelling in _spellings(name):
                self._by_spelling.setdefault(spelling, set()).add(index)
                for beginning in _beginnings(spelling):
                    self._by_beginning.setdefault(beginning, set()).add(index)

    def same(self, name: str) -> set[int]:
        return self._by_spelling.get(fold(name)[:_MAX_COMPARED_CHARACTERS], set())

    def alike(self, name: str) -> set[int]:
        """Two names are alike if one begins with the other, as "pos" and "POSITIVE" do."""
        found: set[int] = set()
        for spelling in _spellings(name):
            found |= self._by_beginning.get(spelling, set())
            for beginning in _beginnings(spelling):
                found |= self._by_spelling.get(beginning, set())
        return found


def _has_placeholders(names: Sequence[str]) -> bool:
    return all(_PLACEHOLDER.fullmatch(fold(name)) for name in names)


def _choose_reading(
    declared: Sequence[str], names: Sequence[str], numbers: Sequence[int], are_tags: bool
) -> tuple[bool, str]:
    """Return whether to put the file's names in place of its numbers, and how to read either."""
    model = _ModelNames(names)
    if all(model.same(name) for name in declared):
        # Two classes may share a name, which their numbers tell apart.
        is_in_order = all(index in model.same(name) for index, name in enumerate(declared))
        if is_in_order and list(numbers) == list(range(len(numbers))):
            return False, "numbers"
        return True, "names"
    if set(declared) <= set(map(str, numbers)):
        # Encoding a column of numbers sorts them as text: 0, 1, 10, 2.
        return True, "numbers"
    if _has_placeholders(names):
        return False, "numbers"
    in_place_count = 0
    for index, name in enumerate(declared):
        alike = model.alike(name)
        if index in alike:
            in_place_count += 1
        elif alike or are_tags:
            return True, "names"
    if in_place_count or len(declared) == len(names):
        return False, "numbers"
    return True, "names"


def _warn_if_unlike(dataset: Dataset, names: Sequence[str], job: Job) -> None:
    """Nothing confirms the order of the classes where their names have nothing in common."""
    if _has_placeholders(names):
        return
    model = _ModelNames(names)
    for index, (declared, name) in enumerate(zip(dataset.declared_classes, names, strict=False)):
        if index not in model.alike(declared) and fold(declared) not in _mapped(dataset):
            start = (
                f"{dataset.path.name} names its classes differently, so their numbers are used: "
                f'its "{shorten(declared)}" is taken for "{shorten(name)}". If that is wrong, map '
                "each, like "
            )
            job.warn(Advice(start, Setting.LABEL.set_to(f"{shorten(declared)}=CLASS")))
            return


def _mapped(dataset: Dataset) -> set[str]:
    return set(map(fold, dataset.label_classes))


def _renamed(label: Any, by_number: Mapping[str, str]) -> Any:
    if isinstance(label, SpanCells):
        return label._replace(label=_renamed(label.label, by_number))
    if isinstance(label, list):
        return [_renamed(each, by_number) for each in label]
    return by_number.get(str(label), label)


def with_declared_classes(
    dataset: Dataset, rows: Sequence[Row], names: Sequence[str], numbers: Sequence[int], job: Job
) -> tuple[Dataset, Sequence[Row]]:
    """Return the data set and its rows with labels that fit a model's classes beyond doubt."""
    declared = dataset.declared_classes
    if not declared:
        return dataset, rows
    labels_are = dataset.labels_are
    uses_names = labels_are == "names"
    if not labels_are:
        are_tags = any(isinstance(row.label, SpanCells) for row in rows)
        uses_names, labels_are = _choose_reading(declared, names, numbers, are_tags)
        if not uses_names:
            _warn_if_unlike(dataset, names, job)
    # The user may map a label by its number or by its name.
    mapped = _mapped(dataset)
    by_number = {}
    for number, name in enumerate(declared):
        if fold(name) in mapped or (uses_names and str(number) not in mapped):
            by_number[str(number)] = name
    settled = copy.copy(dataset)
    settled.labels_are = labels_are
    return settled, [replace(row, label=_renamed(row.label, by_number)) for row in rows]
