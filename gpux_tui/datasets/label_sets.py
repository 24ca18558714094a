"""The labels of a multi-label model: any number of classes for each row."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.datasets.cells import fold, is_blank, is_number, read_number
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.labels import Classes, class_labels

SEPARATOR = ";"
# Python and NumPy write a list into a cell with brackets and quotes.
_LIST = re.compile(r"\[(.*)\]|\((.*)\)|\{(.*)\}", re.DOTALL)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")

LabelSet = frozenset[int]
Parts = list[Any]  # Numbers stay numbers, since the file may have names for them.


def _split(text: str, classes: Classes) -> list[str]:
    """A class's name may itself hold a comma or a space, so the plainest reading is tried first."""
    text = text.strip()
    if classes.named(text):
        return [text]
    if listed := _LIST.fullmatch(text):
        text = "".join(listed.groups(""))
        if quoted := _QUOTED.findall(text):
            return ["".join(groups) for groups in quoted]
    for separator in (SEPARATOR, "|", ","):
        if separator in text:
            return [part for part in text.split(separator) if part.strip()]
    words = text.split()
    if all(classes.named(word) or classes.numbered(word) for word in words):
        return words
    return [text]


def _parts(cell: Any, classes: Classes) -> Parts | None:
    """An empty text or list means that no class applies, and a missing cell that it is unknown."""
    if cell is None:
        return None
    if isinstance(cell, str):
        return _split(cell, classes)
    if isinstance(cell, list):
        return cell
    return [cell]


def _is_flag(part: Any) -> bool:
    is_readable = is_number(str(part)) or fold(part) in ("true", "false")
    return is_readable and read_number(part, None) in (0, 1)


def _are_flags(lists: Sequence[Parts | None], classes: Classes) -> bool:
    """Return whether each row has a 0 or a 1 for every class, in place of a list of classes."""
    given = [parts for parts in lists if parts]
    return bool(given) and all(
        len(parts) == len(classes.names) and all(map(_is_flag, parts)) for parts in given
    )


def _flagged(parts: Parts | None) -> LabelSet | None:
    if not parts:
        return None
    return frozenset(index for index, part in enumerate(parts) if read_number(part, None))


def _class_columns(dataset: Dataset, classes: Classes) -> list[str]:
    """Return the column that is named after each class, if there is no column of labels."""
    columns = dataset.columns
    if columns is None or columns.label or "label" in columns.named:
        return []
    by_name = {fold(name): name for name in columns.unused}
    if not all(fold(name) in by_name for name in classes.names):
        return []
    return [by_name[fold(name)] for name in classes.names]


def _from_columns(row: Row, names: Sequence[str]) -> LabelSet | None:
    cells = [row.cells.get(name) for name in names]
    if all(map(is_blank, cells)):
        return None
    found = set()
    for index, (name, cell) in enumerate(zip(names, cells, strict=True)):
        try:
            flag = 0 if is_blank(cell) else read_number(cell, None)
        except InputError:
            flag = math.nan
        if flag == -1:  # Data sets mark a row that nobody has labelled in this way.
            return None
        if flag not in (0, 1):
            cause = f'{row.place}: "{name}" is "{shorten(str(cell))}".'
            raise InputError(cause, "Write 1 where the class applies, and 0 where it does not.")
        if flag:
            found.add(index)
    return frozenset(found)


def _from_lists(
    dataset: Dataset,
    rows: Sequence[Row],
    lists: Sequence[Parts | None],
    classes: Classes,
    job: Job,
) -> list[LabelSet | None]:
    """Read all parts as single labels, so that they are named and mapped in the same way."""
    one_each = []
    for row, parts in zip(rows, lists, strict=True):
        one_each += [replace(row, label=part) for part in parts or ()]
    indices = iter(class_labels(dataset, one_each, classes, job))
    labels: list[LabelSet | None] = []
    for parts in lists:
        found = [next(indices) for _ in parts or ()]
        known = frozenset(index for index in found if index is not None)
        is_unlabelled = parts is None or (bool(found) and not known)
        labels.append(None if is_unlabelled else known)
    return labels


def label_sets(
    dataset: Dataset, rows: Sequence[Row], classes: Classes, job: Job
) -> list[LabelSet | None]:
    """Read a column of lists such as `rude;spam`, or a column of 0 and 1 for each class."""
    if names := _class_columns(dataset, classes):
        # An evaluator drops the cells of its rows, so they are read again.
        by_place = {row.place: _from_columns(row, names) for row in dataset.rows()}
        return [by_place[row.place] for row in rows]
    lists = [_parts(row.label, classes) for row in rows]
    if not any(lists):
        return [None] * len(rows)
    if not dataset.declared_classes and _are_flags(lists, classes):
        return [_flagged(parts) for parts in lists]
    return _from_lists(dataset, rows, lists, classes, job)
