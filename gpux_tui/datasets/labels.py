"""The labels in a data set, as numbers: a class's place, or a score. None is no label."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing, nearest, shorten
from gpux_tui.datasets.cells import is_blank, read_number
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.tables import fold


@dataclass(frozen=True)
class Classes:
    names: Sequence[str]
    numbers: Sequence[int]  # a model from scikit-learn has its own; others count from 0

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        """A name such as "tench, Tinca tinca" also goes by each of its parts."""
        whole: dict[str, list[int]] = {}
        parts: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            whole.setdefault(fold(name), []).append(place)
            for part in {*map(fold, name.split(","))}:
                parts.setdefault(part, []).append(place)
        return parts | whole

    @cached_property
    def _by_number(self) -> dict[float, list[int]]:
        return {number: [place] for place, number in enumerate(self.numbers)}

    def named(self, label: str) -> list[int]:
        if (number := _number_in(label)) is not None and fold(label) not in self._by_name:
            label = f"{number:g}"  # a spreadsheet writes 1 as 1.0
        return self._by_name.get(fold(label), [])

    def numbered(self, label: str) -> list[int]:
        number = _number_in(label)
        return [] if number is None else self._by_number.get(number, [])


def _number_in(label: str) -> float | None:
    try:
        return read_number(label, None)
    except InputError:
        return None


def _flag(label: str, name: object) -> str:
    return f"--label {shlex.quote(f'{label}={name}')}"


def _mapped(dataset: Dataset, classes: Classes) -> dict[str, list[int | None]]:
    mapped: dict[str, list[int | None]] = {}
    for label, name in dataset.label_classes.items():
        found = classes.named(name) or classes.numbered(name)
        if name and len(found) != 1:
            cause = f'"{shorten(name)}", which is given for "{label}", is not one of the classes.'
            raise InputError(cause, f"Choose from: {listing(list(classes.names))}.")
        mapped[fold(label)] = [found[0] if name else None]
    return mapped


def _as_names(labels: Sequence[str], dataset: Dataset, classes: Classes) -> bool:
    """Which reading comes first, where classes have numerals for names, such as 1 to 5 stars."""
    if dataset.labels_are:
        return dataset.labels_are == "names"
    as_names, as_numbers = (list(map(read, labels)) for read in (classes.named, classes.numbered))
    if all(as_names) and all(as_numbers) and as_names != as_numbers:
        label = next(each for each in labels if classes.named(each) != classes.numbered(each))
        other = classes.names[classes.numbered(label)[0]]
        raise InputError(
            f'The label "{label}" in {dataset.path.name} could be the class of that name, or '
            f'class number {label}, which is "{other}".',
            "Choose with --labels-are names or --labels-are numbers.",
        )
    return sum(map(bool, as_names)) >= sum(map(bool, as_numbers))


def _unknown(row: Row, label: str, found: Sequence[int | None], classes: Classes) -> InputError:
    if found:
        numbers = [classes.numbers[index] for index in found if index is not None]
        cause = f'the label "{label}" could be class {" or ".join(map(str, numbers))}.'
        return InputError(f"{row.place}: {cause}", f"Choose one, like: {_flag(label, numbers[0])}")
    starting = (name for name in classes.names if fold(name).startswith(fold(label)))
    near = next(starting, None) or nearest(label, classes.names) or "CLASS"
    return InputError(
        f'{row.place}: the label "{shorten(label)}" is not one of the classes, which are '
        f"{listing(list(classes.names))} (numbers {classes.numbers[0]} to {classes.numbers[-1]}).",
        f"Map it to a class, like {_flag(shorten(label), near)}, or mark it as unlabelled with "
        f"{_flag(shorten(label), '')}",
    )


def class_labels(
    dataset: Dataset, rows: Sequence[Row], classes: Classes, job: Job
) -> list[int | None]:
    """A label that fits no class is refused: skipping it would bend the accuracy unseen."""
    first_rows = {str(r.label).strip(): r for r in reversed(rows) if not is_blank(r.label)}
    mapped = _mapped(dataset, classes)
    labels = [label for label in first_rows if fold(label) not in mapped]
    first, second = classes.named, classes.numbered
    if not _as_names(labels, dataset, classes):
        first, second = second, first
    # Where names are numerals, one file never mixes the two readings.
    clashes = any(first(each) and second(each) not in ([], first(each)) for each in labels)
    mixes = not (dataset.labels_are or clashes)
    found: dict[str, Sequence[int | None]] = {
        label: mapped.get(fold(label)) or first(label) or (second(label) if mixes else [])
        for label in first_rows
    }
    if not dataset.table and found and not any(found.values()):
        job.warn(
            f"The folders in {dataset.path.name} are not named after classes, so there are no "
            "labels."
        )
        return [None] * len(rows)
    for row in rows:
        if not is_blank(row.label) and len(found[label := str(row.label).strip()]) != 1:
            raise _unknown(row, label, found[label], classes)
    return [None if is_blank(row.label) else found[str(row.label).strip()][0] for row in rows]


def score_labels(dataset: Dataset, rows: Sequence[Row]) -> list[float | None]:
    mapped = {fold(label): score for label, score in dataset.label_classes.items()}

    def score(label: Any) -> float:
        if fold(label) in mapped or not (dataset.table and dataset.columns):
            return read_number(mapped.get(fold(label), label), None)
        return dataset.table.number(label, dataset.columns.label or "label")

    scores = []
    for row in rows:
        try:
            scores.append(score(row.label))
        except InputError as error:
            remedy = f"{error.remedy} Or give its score, like: {_flag(shorten(str(row.label)), 1)}"
            raise InputError(f"{row.place}: the label {error.cause}", remedy) from error
    return [None if math.isnan(score) else score for score in scores]
