"""From a data file to the reader of its format.

A reader that needs a large library is imported when its format is met.
"""

import itertools
from collections.abc import Collection
from pathlib import Path

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import require_file
from gpux_tui.base.paths import PART_MARK, split_part
from gpux_tui.datasets.arrays import open_arrays
from gpux_tui.datasets.cells import fold
from gpux_tui.datasets.conll import CONLL_SUFFIXES, looks_like_conll, open_conll
from gpux_tui.datasets.json_arrays import open_json_file
from gpux_tui.datasets.lines import FileVersion, file_version, open_unchanged, read_lines
from gpux_tui.datasets.shards import (
    PARQUET_SUFFIXES,
    missing_shards,
    parquet_files,
    shards_of_split,
)
from gpux_tui.datasets.tables import JsonLines, Table, open_delimited, open_json

_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_TEXT_SUFFIXES = (".csv", ".tsv", *_JSON_LINES_SUFFIXES, *CONLL_SUFFIXES)
# A file with one of these suffixes is always data. A .json, .npz or .txt file may be one input.
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, *PARQUET_SUFFIXES, *_WORKBOOK_SUFFIXES)
_HEAD_LINES = 100
_UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")


def _require_text(path: Path, version: FileVersion) -> None:
    with open_unchanged(path, version) as file:
        start = file.readline(limits.ROW_BYTES)
    if b"\0" in start.partition(b"\r")[0] or start.startswith(_UTF16_BOMS):
        cause = f"{path.name}: It is not UTF-8 text, or has a NUL character."
        raise InputError(f"{cause} Save the file as UTF-8.")


def _head(path: Path, version: FileVersion) -> list[str]:
    """Return the first lines, and fewer of them if they are long."""
    head = []
    size = 0
    for line in itertools.islice(read_lines(path, version), _HEAD_LINES):
        head.append(line.text)
        size += len(line.text)
        if size > limits.ROW_BYTES:
            break
    return head


def _unsupported(path: Path) -> InputError:
    return InputError(
        f"{path.name} is not in a supported data format.",
        "Save it as .csv, .tsv, .jsonl, .json, .parquet, .xlsx, .npz, .conll or .txt, or name a "
        "folder.",
    )


def _open_text(
    path: Path, wanted: Collection[str], lone_column: str, tag_column: str | None
) -> Table:
    suffix = path.suffix.lower()
    is_supported = suffix in (*_TEXT_SUFFIXES, ".json", ".txt")
    if not is_supported and tag_column is None:
        raise _unsupported(path)
    version = file_version(path)
    _require_text(path, version)
    if suffix == ".json":
        return open_json_file(path, version)
    if suffix in _JSON_LINES_SUFFIXES:
        return open_json(JsonLines(path, version, header=[]))
    head = _head(path, version)
    may_be_conll = tag_column is not None and suffix != ".csv"
    if suffix in CONLL_SUFFIXES or (may_be_conll and looks_like_conll(head)):
        return open_conll(path, version, head, tag_column or "")
    if not is_supported:
        raise _unsupported(path)
    table = open_delimited(path, version, head, wanted)
    if suffix != ".txt":
        return table
    # A spreadsheet saves its tab-separated text as .txt.
    if table.delimiter == "\t" and any(fold(heading) in wanted for heading in table.header):
        return table
    return Table(path, version, [lone_column])


def is_folder_of_inputs(path: Path) -> bool:
    return path.is_dir() and not parquet_files(path)


def open_table(
    named: Path, wanted: Collection[str], lone_column: str, tag_column: str | None = None
) -> Table:
    """Open a data file or a folder of Parquet files, and find its columns.

    `wanted` are folded names that mark the header. The one column of a text file is named
    `lone_column`. A caller that expects tagged words gives `tag_column`, which may be empty. A
    file of any name may then hold CoNLL's columns, as eng.testb does.
    """
    path, part = split_part(named)
    suffix = path.suffix.lower()
    if path.is_dir() and (files := parquet_files(path)):
        from gpux_tui.datasets.parquet import open_shards

        shards = shards_of_split(path, files, part)
        return open_shards(path, shards, missing_shards(shards))
    if part is not None and suffix not in _WORKBOOK_SUFFIXES:
        cause = f"{path.name} has neither sheets nor splits in Parquet files."
        raise InputError(cause, f"Leave out {PART_MARK}{part}")
    require_file(path)
    if suffix in PARQUET_SUFFIXES:
        from gpux_tui.datasets.parquet import open_parquet

        return open_parquet(path)
    if suffix in _WORKBOOK_SUFFIXES:
        from gpux_tui.datasets.workbooks import open_sheet

        return open_sheet(path, file_version(path), wanted, part)
    if suffix == ".npz":
        return open_arrays(path, file_version(path), wanted)
    return _open_text(path, wanted, lone_column, tag_column)
