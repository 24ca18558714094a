"""The labels of a data set: the index of a class, a score, or spans. None is no label."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from gpux_tui.base.advice import Advice, Assignment, Setting
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing, nearest, plural, shorten
from gpux_tui.datasets.cells import fold, is_blank, read_number
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.declared_classes import with_declared_classes
from gpux_tui.datasets.spans import (
    OUTSIDE,
    MarkedText,
    SpanCells,
    cuts_a_word,
    read_marks,
    split_tag,
)

# A reading gives the indices of the classes that a label could be.
_Reading = Callable[[str], list[int]]


@dataclass(frozen=True)
class Classes:
    names: Sequence[str]
    numbers: Sequence[int]  # A model from scikit-learn has its own, and others count from 0.

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        """A name such as "tench, Tinca tinca" also goes by each of its parts."""
        by_whole_name: dict[str, list[int]] = {}
        by_part: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            by_whole_name.setdefault(fold(name), []).append(index)
            for part in set(map(fold, name.split(","))):
                by_part.setdefault(part, []).append(index)
        return by_part | by_whole_name

    @cached_property
    def _by_number(self) -> dict[float, list[int]]:
        return {number: [index] for index, number in enumerate(self.numbers)}

    def named(self, label: str) -> list[int]:
        number = _number_in(label)
        if number is not None and fold(label) not in self._by_name:
            # A spreadsheet writes 1 as 1.0.
            label = f"{number:g}"
        return self._by_name.get(fold(label), [])

    def numbered(self, label: str) -> list[int]:
        number = _number_in(label)
        return [] if number is None else self._by_number.get(number, [])


def _number_in(label: str) -> float | None:
    try:
        return read_number(label, None)
    except InputError:
        return None


def _label_setting(label: str, meaning: object) -> Assignment:
    return Setting.LABEL.set_to(f"{label}={meaning}")


def _mapped_classes(dataset: Dataset, classes: Classes) -> dict[str, int | None]:
    """Return the class that the user gave for each folded label, or None for "unlabelled"."""
    mapped: dict[str, int | None] = {}
    for label, name in dataset.label_classes.items():
        found = classes.named(name) or classes.numbered(name)
        if name and len(found) != 1:
            cause = f'"{shorten(name)}", which is given for "{label}", is not one of the classes.'
            raise InputError(cause, f"Choose from: {listing(list(classes.names))}.")
        mapped[fold(label)] = found[0] if name else None
    return mapped


def _are_names(labels: Sequence[str], dataset: Dataset, classes: Classes) -> bool:
    """Decide between names and numbers. Classes may have numerals for names, as stars do."""
    if dataset.labels_are:
        return dataset.labels_are == "names"
    named = [label for label in labels if classes.named(label)]
    numbered = [label for label in labels if classes.numbered(label)]
    differing = [label for label in labels if classes.named(label) != classes.numbered(label)]
    if len(named) == len(numbered) == len(labels) and differing:
        label = differing[0]
        other = classes.names[classes.numbered(label)[0]]
        as_names = Setting.LABELS_ARE.set_to("names")
        as_numbers = Setting.LABELS_ARE.set_to("numbers")
        raise InputError(
            f'The label "{label}" in {dataset.path.name} could be the class of that name, or '
            f'class number {label}, which is "{other}".',
            Advice("Choose with ", as_names, " or ", as_numbers, "."),
        )
    return len(named) >= len(numbered)


def _choose_reading(labels: Sequence[str], dataset: Dataset, classes: Classes) -> _Reading:
    first: _Reading = classes.numbered
    second: _Reading = classes.named
    if _are_names(labels, dataset, classes):
        first = classes.named
        second = classes.numbered
    if dataset.labels_are:
        return first
    # Where names are numerals, one file never mixes the two readings.
    for label in labels:
        if first(label) and second(label) and first(label) != second(label):
            return first
    return lambda label: first(label) or second(label)


def _ambiguous_label(row: Row, label: str, found: Sequence[int], classes: Classes) -> InputError:
    numbers = [str(classes.numbers[index]) for index in found]
    cause = f'{row.place}: the label "{label}" could be class {" or ".join(numbers)}.'
    return InputError(cause, Advice("Choose one, like: ", _label_setting(label, numbers[0])))


def _likeliest_name(label: str, names: Sequence[str]) -> str:
    for name in names:
        if fold(name).startswith(fold(label)):
            return name
    return nearest(label, names) or "CLASS"


def _unknown_label(row: Row, label: str, classes: Classes) -> InputError:
    shown = shorten(label)
    return InputError(
        f'{row.place}: the label "{shown}" is not one of the classes, which are '
        f"{listing(list(classes.names))} (numbers {classes.numbers[0]} to {classes.numbers[-1]}).",
        Advice(
            "Map it to a class, like ",
            _label_setting(shown, _likeliest_name(label, classes.names)),
            ", or mark it as unlabelled with ",
            _label_setting(shown, ""),
        ),
    )


def class_labels(
    dataset: Dataset, rows: Sequence[Row], classes: Classes, job: Job
) -> list[int | None]:
    """A label that fits no class is refused, since skipping it would bend the accuracy unseen."""
    dataset, rows = with_declared_classes(dataset, rows, classes.names, classes.numbers, job)
    written = [None if is_blank(row.label) else str(row.label).strip() for row in rows]
    distinct = [label for label in dict.fromkeys(written) if label is not None]
    mapped = _mapped_classes(dataset, classes)
    unmapped = [label for label in distinct if fold(label) not in mapped]
    read = _choose_reading(unmapped, dataset, classes)
    found = {label: read(label) for label in unmapped}

    is_folder = dataset.table is None
    if is_folder and distinct and unmapped == distinct and not any(found.values()):
        name = dataset.path.name
        job.warn(f"The folders in {name} are not named after classes, so there are no labels.")
        return [None] * len(rows)

    indices: list[int | None] = []
    for row, label in zip(rows, written, strict=True):
        if label is None:
            indices.append(None)
        elif label not in found:
            indices.append(mapped[fold(label)])
        elif len(found[label]) == 1:
            indices.append(found[label][0])
        elif found[label]:
            raise _ambiguous_label(row, label, found[label], classes)
        else:
            raise _unknown_label(row, label, classes)
    return indices


def score_labels(dataset: Dataset, rows: Sequence[Row]) -> list[float | None]:
    mapped = {fold(label): score for label, score in dataset.label_classes.items()}

    def read_score(label: Any) -> float:
        if fold(label) in mapped:
            return read_number(mapped[fold(label)], None)
        if dataset.table and dataset.columns:
            return dataset.table.number(label, dataset.columns.label or "label")
        return read_number(label, None)

    scores: list[float | None] = []
    for row in rows:
        try:
            score = read_score(row.label)
        except InputError as error:
            setting = _label_setting(shorten(str(row.label)), 1)
            remedy = Advice(error.remedy, " Or give its score, like: ", setting)
            raise InputError(f"{row.place}: the label {error.cause}", remedy) from error
        scores.append(None if math.isnan(score) else score)
    return scores


class _TagReader:
    """It spells the tags of a data set as the model does."""

    def __init__(self, dataset: Dataset, model_tags: Sequence[str]) -> None:
        self._model_tags = model_tags
        self._are_numbers = dataset.labels_are == "numbers"
        self._mapped = {fold(label): name for label, name in dataset.label_classes.items()}
        labels = [split_tag(tag)[1] for tag in model_tags]
        self._labels = {fold(label): label for label in (OUTSIDE, *labels)}

    def _numbered(self, number: str) -> str:
        if self._are_numbers and number in map(str, range(len(self._model_tags))):
            return self._model_tags[int(number)]
        # A data set and a model that was trained on it often number their tags differently.
        in_order = [f"{index} is {tag}" for index, tag in enumerate(self._model_tags)]
        raise InputError(
            f"The tag {shorten(number)} is a number. For the model, {listing(in_order, 10)}.",
            Advice(
                "If the file numbers them in the same way, add ",
                Setting.LABELS_ARE.set_to("numbers"),
                ". Otherwise map each, like ",
                _label_setting("1", "B-PER"),
            ),
        )

    def _unknown(self, label: str) -> InputError:
        names = [name for name in self._labels.values() if name != OUTSIDE]
        shown = shorten(label)
        shortened_to = [name for name in names if fold(label).startswith(fold(name))]
        likeliest = shortened_to[0] if shortened_to else _likeliest_name(label, names)
        return InputError(
            f'The label "{shown}" is not one of the model\'s, which are {listing(names)}.',
            Advice(
                "Map it to one, like ",
                _label_setting(shown, likeliest),
                ", or leave such spans out with ",
                _label_setting(shown, ""),
            ),
        )

    def _usual_form(self, tag: str) -> str:
        """Return a number or a tag such as B_PER in the form B-PER."""
        if fold(tag) in self._labels:
            return tag
        if tag.isdecimal():
            return self._numbered(tag)
        return re.sub("^([BIESLU])_", r"\1-", tag)

    def known_tag(self, written: str) -> str:
        """The user may map a whole tag, such as B-PERSON, or only its label."""
        tag = written.strip()
        if fold(tag) in self._mapped:
            prefix, label = split_tag(self._mapped[fold(tag)] or OUTSIDE)
        else:
            prefix, label = split_tag(self._usual_form(tag))
            label = self._mapped.get(fold(label), label) or OUTSIDE
        if fold(label) not in self._labels:
            raise self._unknown(label)
        return f"{prefix}-{self._labels[fold(label)]}"


def _warn_of_cut_words(rows: Sequence[Row], labels: Sequence[MarkedText | None], job: Job) -> None:
    """Offsets that count bytes, or that belong to another form of the text, cut through words."""
    examples = []
    for row, label in zip(rows, labels, strict=True):
        if label is None:
            continue
        for span in label.spans:
            if cuts_a_word(span, label.text):
                examples.append(f'"{shorten(label.text[span.start : span.end])}" in {row.place}')
    if examples:
        job.warn(
            f"A word is cut by {plural(len(examples), 'labelled span')}, such as {examples[0]}. "
            "The model cannot match such a span. Check that the offsets count characters."
        )


def span_labels(
    dataset: Dataset, rows: Sequence[Row], model_tags: Sequence[str], job: Job
) -> list[MarkedText | None]:
    """A label that the model never gives is refused, since it would lower the F1 unseen."""
    dataset, rows = with_declared_classes(dataset, rows, model_tags, range(len(model_tags)), job)
    known_tag = cache(_TagReader(dataset, model_tags).known_tag)
    labels: list[MarkedText | None] = []
    for row in rows:
        if not (isinstance(row.label, SpanCells) and isinstance(row.item, str)):
            labels.append(None)
            continue
        try:
            labels.append(read_marks(row.item, row.label, known_tag))
        except InputError as error:
            raise InputError(f"{row.place}: {error.cause}", error.remedy) from error
    _warn_of_cut_words(rows, labels, job)
    return labels
