"""Rows for the user's own task, from what is typed or given in Python."""

import datetime
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.files import require_file
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.contents import read_text_file
from gpux_tui.inputs.filenames import named_file
from gpux_tui.inputs.items import Item, items_in
from gpux_tui.inputs.json_text import parse_json
from gpux_tui.inputs.rows import (
    RowItem,
    content_row,
    file_row,
    given_row,
    map_cells,
    text_row,
)
from gpux_tui.inputs.sources import naming, read_typed
from gpux_tui.project.project import Project

_CELL_TYPES = (
    type(None),
    str,
    bytes,
    int,
    float,
    Decimal,
    np.ndarray,
    np.generic,
    datetime.date,
    datetime.time,
    datetime.timedelta,
)


def _require_plain(cell: Any) -> None:
    if not isinstance(cell, _CELL_TYPES):
        cause = f"A row cannot hold a value of type {type(cell).__name__}."
        raise InputError(cause, "Give texts, paths, numbers, bytes, dates, arrays, lists or dicts.")


def as_row(project: Project, item: Item) -> RowItem:
    if isinstance(item, RowItem):
        return item
    if isinstance(item, str | tuple):
        return text_row(item)
    if isinstance(item, Path):
        require_file(item)
        return file_row(item)
    if isinstance(item, bytes):
        return content_row(item)
    assert isinstance(item, Mapping), "the server and the data files give whole rows"
    row = given_row(project, item)
    map_cells(row.cells, _require_plain)
    return row


def _is_list_of_rows(given: Any) -> bool:
    return isinstance(given, list) and bool(given) and all(isinstance(v, Mapping) for v in given)


def rows_in(project: Project, given: Any) -> list[RowItem]:
    """Return the rows in a value. Bare numbers are a row with a cell for the model's only input."""
    if isinstance(given, str):
        given = named_file(project, given, takes_text=True) or given
    if isinstance(given, Mapping | str):
        return [as_row(project, given)]
    return [as_row(project, item) for item in items_in(project, given)]


def typed_rows(project: Project, typed: str, job: Job) -> list[RowItem]:
    """Return the rows in JSON or in a JSON file, or else the one row of a text or another file."""
    given = read_typed(project, typed, job, words_are_text=True)
    folder = None
    if isinstance(given, Path) and given.suffix.lower() == ".json":
        require_file(given)
        folder = given.absolute().parent
        with naming(given):
            given = parse_json(read_text_file(given, may_be_empty=False))
    if isinstance(given, Mapping):
        given = [given]
    if _is_list_of_rows(given):
        return [given_row(project, cells, folder) for cells in given]
    if isinstance(given, list) and given and all(isinstance(text, str) for text in given):
        return [text_row(text) for text in given]
    return [text_row(given)] if isinstance(given, str) else rows_in(project, given)
