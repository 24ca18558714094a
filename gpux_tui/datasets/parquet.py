"""Parquet files as the hub's data sets have them, read a few rows at a time."""

import bisect
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_size
from gpux_tui.datasets.boxes.cells import CATEGORY_KEYS
from gpux_tui.datasets.lines import FileVersion, file_version, open_unchanged, reading_as
from gpux_tui.datasets.tables import Table, TableRecord

_BUFFER_BYTES = 2**20  # Without a buffer, pyarrow reads a whole column of a row group at once.
_BATCH_BYTES = 8 * 2**20
# A value that is repeated is stored once, so the stored size may understate that of a batch.
_MAX_BATCH_ROWS = 64
_REMEDY = "Check that it is whole. A clone without Git LFS has only pointers to its files."


class _Shard(NamedTuple):
    path: Path
    name: str
    version: FileVersion
    start: int  # The earlier shards have this many rows.
    row_count: int


@contextmanager
def _opened(path: Path, version: FileVersion) -> Iterator[Any]:
    with open_unchanged(path, version) as file, reading_as("Parquet", path, _REMEDY):
        yield pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _require_modest_rows(name: str, row_bytes: int, row_values: int = 0) -> None:
    if row_bytes > limits.PACKED_ROW_BYTES or row_values > limits.JSON_VALUES:
        raise InputError(
            f"The rows of {name} are over the limit of {format_size(limits.PACKED_ROW_BYTES)} or "
            f"{limits.JSON_VALUES:,} values.",
            "Save it without its largest column.",
        )


def _batch_rows(file: Any, number: int, name: str) -> int:
    """Return how many rows of a row group to read at once. Refuse rows that are too large."""
    group = file.metadata.row_group(number)
    row_bytes = max(group.total_byte_size // group.num_rows, 1)
    _require_modest_rows(name, row_bytes)
    # A read raises an error for a damaged column, where `group.column` would abort the process.
    first_row = next(file.iter_batches(1, [number], use_threads=False))
    row_bytes = max(row_bytes, first_row.nbytes)
    value_count = sum(group.column(index).num_values for index in range(group.num_columns))
    row_values = value_count // group.num_rows
    _require_modest_rows(name, row_bytes, row_values)
    # As a Python object in a list, a number takes 32 bytes.
    fitting = _BATCH_BYTES // max(row_bytes, 32 * row_values)
    return int(min(max(fitting, 1), _MAX_BATCH_ROWS))


def _in_microseconds(arrow_type: Any) -> Any:
    """Return the type with times in the finest unit that Python has. pandas writes nanoseconds."""
    if pa.types.is_timestamp(arrow_type) and arrow_type.unit == "ns":
        return pa.timestamp("us", arrow_type.tz)
    if arrow_type == pa.duration("ns"):
        return pa.duration("us")
    if arrow_type == pa.time64("ns"):
        return pa.time64("us")
    return arrow_type


def _python_values(column: Any) -> tuple[list[Any], dict[int, str]]:
    """Return the cells of a column, and the reason for each that Python cannot represent."""
    readable_type = _in_microseconds(column.type)
    if readable_type != column.type:
        column = column.cast(readable_type, safe=False)
    with suppress(ValueError, OverflowError):
        return column.to_pylist(), {}
    values = []
    reasons = {}
    for index, scalar in enumerate(column):
        try:
            values.append(scalar.as_py())
        except (ValueError, OverflowError):
            values.append(None)
            reasons[index] = f"is not a valid {column.type}."
    return values, reasons


@dataclass(frozen=True)
class ParquetTable(Table):
    """One file, or the shards of a split. A record's line counts the rows of all of them."""

    shards: Sequence[_Shard] = ()
    schema: Any = None
    # The `datasets` library describes each column here.
    features: dict[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.shards[0].path.parent

    def place(self, line: int) -> str:
        index = bisect.bisect_left(self.shards, line, key=lambda shard: shard.start) - 1
        shard = self.shards[index]
        return f"{shard.name}, row {line - shard.start}"

    def count(self) -> int:
        return self.shards[-1].start + self.shards[-1].row_count

    def declared_classes(self, column: str) -> list[str]:
        feature: Any = self.features.get(column)
        # Versions of the library write a sequence as a list, or as an object with a "feature".
        if isinstance(feature, list) and feature:
            feature = feature[0]
        if isinstance(feature, dict):
            feature = feature.get("feature", feature)
        # The objects of an image have their classes beside their boxes.
        if isinstance(feature, dict) and "bbox" in feature:
            feature = next((feature[key] for key in CATEGORY_KEYS if key in feature), None)
        if isinstance(feature, dict):
            feature = feature.get("feature", feature)
        names = feature.get("names") if _kind(feature) == "ClassLabel" else None
        return list(map(str, names)) if isinstance(names, list) else []

    def declared_images(self) -> list[str]:
        return [name for name in self.names if _kind(self.features.get(name)) == "Image"]

    def _batches(self, shard: _Shard, indices: Sequence[int]) -> Iterator[tuple[Any, list[int]]]:
        def between(start: int, end: int) -> Sequence[int]:
            return indices[bisect.bisect_left(indices, start) : bisect.bisect_left(indices, end)]

        with _opened(shard.path, shard.version) as file:
            start = shard.start
            for number in range(file.num_row_groups):
                end = start + file.metadata.row_group(number).num_rows
                if not between(start, end):
                    start = end
                    continue
                batch_rows = _batch_rows(file, number, shard.name)
                for batch in file.iter_batches(batch_rows, [number], use_threads=False):
                    chosen = list(between(start, start + len(batch)))
                    if len(chosen) == len(batch):
                        yield batch, chosen
                    else:
                        yield from ((batch.slice(index - start, 1), [index]) for index in chosen)
                    start += len(batch)
                if start != end:
                    raise ValueError("it lacks some of its rows")

    def batches_at(self, indices: Sequence[int]) -> Iterator[tuple[Any, list[int]]]:
        """Yield the rows at these rising indices as Arrow batches, each with its indices."""
        for shard in self.shards:
            yield from self._batches(shard, indices)

    def records_at(self, indices: Sequence[int]) -> Iterator[TableRecord]:
        names = self.names
        count = self.count()
        for batch, batch_indices in self.batches_at(indices):
            columns = dict(zip(names, map(_python_values, batch.columns), strict=True))
            damaged = {name: reasons for name, (_, reasons) in columns.items() if reasons}
            for row, index in enumerate(batch_indices):
                cells = {name: values[row] for name, (values, _) in columns.items()}
                unreadable = {name: why[row] for name, why in damaged.items() if row in why}
                yield TableRecord(index + 1, cells, None, (index + 1) / count, unreadable)

    def records(self) -> Iterator[TableRecord]:
        return self.records_at(range(self.count()))


def _kind(feature: Any) -> Any:
    return feature.get("_type") if isinstance(feature, dict) else None


def _features(schema: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):  # Another library wrote the file.
        return {}


def _open_one(path: Path, name: str, start: int) -> ParquetTable:
    version = file_version(path)
    with _opened(path, version) as file:
        schema = file.schema_arrow
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        shard = _Shard(path, name, version, start, sum(group.num_rows for group in groups))
        return ParquetTable(
            path, version, schema.names, shards=[shard], schema=schema, features=_features(schema)
        )


def _columns(table: ParquetTable) -> list[tuple[str, Any, list[str]]]:
    return [
        (column.name, column.type, table.declared_classes(column.name)) for column in table.schema
    ]


def open_parquet(path: Path) -> ParquetTable:
    return _open_one(path, path.name, 0)


def open_shards(folder: Path, files: Sequence[Path], warning: str) -> ParquetTable:
    tables: list[ParquetTable] = []
    for file in files:
        start = tables[-1].count() if tables else 0
        table = _open_one(file, f"{folder.name}/{file.relative_to(folder).as_posix()}", start)
        if tables and _columns(table) != _columns(tables[0]):
            raise InputError(
                f"{file.name} and {files[0].name} differ in their columns, types or classes.",
                "Name one file, or a folder that holds the shards of one data set.",
            )
        tables.append(table)
    shards = [table.shards[0] for table in tables]
    return replace(tables[0], path=folder, shards=shards, warning=warning)
