"""Predictions as a Parquet file, after the input's own columns.

A file states its types before its rows, and the first rows may not show them, as an empty list of
entities does not. So the rows wait in a temporary file until the last one is known.
"""

import itertools
import pickle
from array import array
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpux_tui.base.records import to_json
from gpux_tui.base.spool import Spool
from gpux_tui.base.text import escape_bytes
from gpux_tui.datasets.cells import cell_size, json_value
from gpux_tui.datasets.dataset import Row
from gpux_tui.datasets.parquet import ParquetTable
from gpux_tui.datasets.tables import Table
from gpux_tui.outputs.summaries import json_ready
from gpux_tui.predict.predictions import free_name

_GROUP_ROWS = 16_384
_GROUP_VALUES = 2**21
_GROUP_BYTES = 32 * 2**20
# pyarrow raises these for values that have no common type.
_NO_COMMON_TYPE = (pa.ArrowException, OverflowError, TypeError, ValueError)


def _for_arrow(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.ndim == 0:
            return value[()]
        # pyarrow takes only an array with one axis.
        return value if value.ndim == 1 else [_for_arrow(row) for row in value]
    if isinstance(value, Mapping):
        # Parquet has no struct without fields.
        return {str(key): _for_arrow(part) for key, part in value.items()} or None
    if isinstance(value, list | tuple):
        return [_for_arrow(part) for part in value]
    if isinstance(value, str | Path):
        return escape_bytes(str(value))
    return value


def _as_text(value: Any) -> str | None:
    value = json_value(value)
    if value is None or isinstance(value, str):
        return value
    return to_json(json_ready(value), indent=False).decode()


def _common_type(first: Any, second: Any) -> Any:
    schemas = [pa.schema([("", first)]), pa.schema([("", second)])]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


class _Columns:
    """Groups of rows on disk, and the type that fits each column. Mixed values become text."""

    def __init__(self, spool: Spool, names: Iterable[str] = ()) -> None:
        self._spool = spool
        self._extents: list[tuple[int, int]] = []
        self._types: dict[str, Any] = dict.fromkeys(names, pa.null())
        self._widened: set[str] = set()  # The groups of these columns differ in their types.
        self._mixed: set[str] = set()

    def add(self, rows: list[dict[str, Any]]) -> None:
        for name in dict.fromkeys(itertools.chain.from_iterable(rows)):
            known = self._types.setdefault(name, pa.null())
            try:
                found = pa.array([row.get(name) for row in rows]).type
                self._types[name] = _common_type(known, found)
            except _NO_COMMON_TYPE:
                self._mixed.add(name)
                continue
            if self._extents and found != known:
                self._widened.add(name)
        content = pickle.dumps(rows)
        self._extents.append((self._spool.size, len(content)))
        self._spool.append(content)

    def _groups(self) -> Iterator[list[dict[str, Any]]]:
        return (pickle.loads(self._spool.read(*extent)) for extent in self._extents)

    def _column(self, rows: list[dict[str, Any]], name: str) -> Any:
        values = [row.get(name) for row in rows]
        if name in self._mixed:
            return pa.array(map(_as_text, values), pa.string())
        # A column with no values is most likely one of text, as `error` is.
        is_empty = self._types[name] == pa.null()
        return pa.array(values, pa.string() if is_empty else self._types[name])

    def _check_widened(self) -> None:
        """A wider type may not hold every value, as a float does not hold a long integer."""
        for rows in self._groups():
            for name in self._widened - self._mixed:
                try:
                    self._column(rows, name)
                except _NO_COMMON_TYPE:
                    self._mixed.add(name)

    def tables(self) -> Iterator[Any]:
        if self._widened:
            self._check_widened()
        for rows in self._groups():
            yield pa.table({name: self._column(rows, name) for name in self._types})


class _Group(NamedTuple):
    cells: list[dict[str, Any]]
    predicted: list[dict[str, Any]]
    lines: list[int]


def _in_groups(rows: Iterable[tuple[Row, dict[str, Any]]], with_cells: bool) -> Iterator[_Group]:
    group = _Group([], [], [])
    value_count = 0
    for row, predicted in rows:
        if len(group.lines) >= _GROUP_ROWS or value_count >= _GROUP_VALUES:
            yield group
            group = _Group([], [], [])
            value_count = 0
        cells = dict(row.cells) if with_cells else {}
        group.cells.append(_for_arrow(cells) or {})
        group.predicted.append(_for_arrow(predicted) or {})
        group.lines.append(row.line or 0)
        value_count += cell_size(cells) + cell_size(predicted)
    yield group


def _copied_tables(source: ParquetTable, indices: "array[int]") -> Iterator[Any]:
    """Read rows of a Parquet file again, so that its types and values are copied exactly."""
    batches = []
    size = 0
    row_count = 0
    for batch, _ in source.batches_at(indices):
        batches.append(batch)
        size += batch.get_total_buffer_size()
        row_count += len(batch)
        if size >= _GROUP_BYTES or row_count >= _GROUP_ROWS:
            yield pa.Table.from_batches(batches)
            batches = []
            size = 0
            row_count = 0
    if batches:
        yield pa.Table.from_batches(batches)


def _side_by_side(left: Iterator[Any], right: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    """Pair tables of equal length, from two series that cut the same rows in different places."""
    first = next(left, None)
    second = next(right, None)
    while first is not None and second is not None:
        count = min(len(first), len(second))
        yield first.slice(0, count), second.slice(0, count)
        first = first.slice(count) if len(first) > count else next(left, None)
        second = second.slice(count) if len(second) > count else next(right, None)


def _joined(inputs: Any, predicted: Any) -> Any:
    joined = inputs
    for name in sorted(predicted.column_names, key=lambda name: name == "error"):
        joined = joined.append_column(free_name(name, joined.column_names), predicted[name])
    return joined


def _write(file: IO[bytes], tables: Iterator[Any]) -> None:
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def write_parquet(
    file: IO[bytes], rows: Iterable[tuple[Row, dict[str, Any]]], source: Table | None
) -> None:
    """Write rows with the fields of their predictions. `source` is the table that they are from."""
    is_copied = isinstance(source, ParquetTable)
    with Spool() as spool:
        inputs = _Columns(spool, source.names if source else ())
        predicted = _Columns(spool)
        indices = array("q")
        for group in _in_groups(rows, with_cells=not is_copied):
            if spool.size:
                spool.move_to_disk()
            predicted.add([{"error": None} | fields for fields in group.predicted])
            if is_copied:
                indices.extend(line - 1 for line in group.lines)
            else:
                inputs.add(group.cells)
        if isinstance(source, ParquetTable):
            input_tables = _copied_tables(source, indices)
        else:
            input_tables = inputs.tables()
        pairs = _side_by_side(input_tables, predicted.tables())
        _write(file, itertools.starmap(_joined, pairs))
