"""An .npz file whose arrays are columns, read a few rows at a time. No pickle is ever loaded."""

import math
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_size, listing, plural
from gpux_tui.datasets.cells import fold
from gpux_tui.datasets.lines import FileVersion, open_unchanged, reading_as
from gpux_tui.datasets.tables import Table, TableRecord

_CHUNK_BYTES = 2**16
_REMEDY = "Save plain arrays with numpy.savez."


class _Array(NamedTuple):
    """What the header of an array says."""

    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


@contextmanager
def _opened(path: Path, version: FileVersion) -> Iterator[zipfile.ZipFile]:
    with (
        open_unchanged(path, version) as file,
        reading_as("NumPy's .npz", path, _REMEDY),
        zipfile.ZipFile(file) as archive,
    ):
        yield archive


def _read_header(member: IO[bytes]) -> _Array:
    if np.lib.format.read_magic(member) == (1, 0):
        return _Array(*np.lib.format.read_array_header_1_0(member))
    return _Array(*np.lib.format.read_array_header_2_0(member))


def _chunks(member: IO[bytes]) -> Iterator[np.ndarray]:
    array = _read_header(member)
    row_count, *row_shape = array.shape
    if array.is_fortran_order:
        # Such an array is stored a column at a time, so no row is whole before its end.
        content = member.read(row_count * array.row_bytes)
        yield np.frombuffer(content, array.dtype).reshape(array.shape, order="F")
        return
    chunk_rows = max(_CHUNK_BYTES // array.row_bytes, 1)
    for start in range(0, row_count, chunk_rows):
        count = min(chunk_rows, row_count - start)
        content = member.read(count * array.row_bytes)
        yield np.frombuffer(content, array.dtype).reshape(count, *row_shape)


def _cells(member: IO[bytes]) -> Iterator[Any]:
    """Yield each row as an array of its own, or as one value."""
    for chunk in _chunks(member):
        dtype = chunk.dtype.newbyteorder("=")
        if dtype.kind == "M":
            dtype = np.dtype("datetime64[us]")  # Finer times would turn into plain numbers.
        if dtype == np.longdouble:
            dtype = np.dtype(float)  # Neither Python nor a model has a wider float.
        for index in range(len(chunk)):
            cell = np.array(chunk[index], dtype, order="C")
            if cell.ndim:
                yield cell
            elif dtype.kind in "biuf":
                yield cell[()]
            elif dtype.kind == "S":
                yield cell.item().decode(errors="surrogateescape")
            else:
                yield cell.item()


@dataclass(frozen=True)
class _Arrays(Table):
    row_count: int = 0

    def place(self, line: int) -> str:
        return f"{self.path.name}, row {line}"

    def count(self) -> int:
        return self.row_count

    def records(self) -> Iterator[TableRecord]:
        names = self.names
        with _opened(self.path, self.version) as archive, ExitStack() as stack:
            members = [stack.enter_context(archive.open(f"{name}.npy")) for name in self.header]
            for line, row in enumerate(zip(*map(_cells, members), strict=True), 1):
                cells = dict(zip(names, row, strict=True))
                yield TableRecord(line, cells, None, line / self.row_count)


def _headers(path: Path, version: FileVersion) -> dict[str, _Array]:
    arrays = {}
    with _opened(path, version) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > limits.GENERATED_BYTES:
            limit = format_size(limits.GENERATED_BYTES)
            cause = f"The arrays of {path.name} are over the limit of {limit}."
            raise InputError(cause, "Save fewer rows, or save them as Parquet.")
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = _read_header(member)
    return arrays


def array_shapes(path: Path, version: FileVersion) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in _headers(path, version).items()}


def _common_row_count(path: Path, arrays: Mapping[str, _Array]) -> int:
    counts = {array.shape[0] for array in arrays.values()}
    if len(counts) > 1:
        sizes = [f'"{name}" has {plural(array.shape[0], "row")}' for name, array in arrays.items()]
        raise InputError(
            f"The arrays of {path.name} differ in length: {listing(sizes)}.",
            Advice(
                "Give each the same rows along its first axis, or name those to use, like ",
                Setting.COLUMN.set_to("label=NAME"),
            ),
        )
    return max(counts, default=0)


def _require_readable(path: Path, name: str, array: _Array) -> None:
    if array.dtype.hasobject:
        raise InputError(
            f'"{name}" in {path.name} holds pickled objects, which could run code.',
            "Save numbers or plain strings, such as array.astype(str).",
        )
    if array.row_bytes > limits.PACKED_ROW_BYTES:
        limit = format_size(limits.PACKED_ROW_BYTES)
        cause = f'The rows of "{name}" in {path.name} are over the limit of {limit}.'
        raise InputError(cause, "Put the rows along its first axis.")


def open_arrays(path: Path, version: FileVersion, wanted: Collection[str]) -> Table:
    """The wanted arrays decide how many rows there are. An array of another length is no column."""
    headers = _headers(path, version)
    with_rows = {name: array for name, array in headers.items() if array.shape and array.row_bytes}
    named = {name: array for name, array in with_rows.items() if fold(name) in wanted}
    row_count = _common_row_count(path, named or with_rows)
    columns = {name: array for name, array in with_rows.items() if array.shape[0] == row_count}
    if list(map(fold, columns)) == ["label"]:
        _common_row_count(path, with_rows)  # This raises if the inputs have another length.
    for name, array in columns.items():
        _require_readable(path, name, array)
    return _Arrays(path, version, list(columns), row_count=row_count)
