"""From a data file to the reader of its format."""

import itertools
from collections.abc import Collection
from pathlib import Path

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import require_file
from gpux_tui.datasets.cells import fold
from gpux_tui.datasets.conll import CONLL_SUFFIXES, looks_like_conll, open_conll
from gpux_tui.datasets.lines import FileVersion, file_version, read_lines
from gpux_tui.datasets.tables import Table, open_delimited, open_json_lines

_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", *_JSON_LINES_SUFFIXES, *CONLL_SUFFIXES)
_HEAD_LINES = 100
_UTF16_BOMS = ("\udcff\udcfe", "\udcfe\udcff")  # This is how they read as UTF-8.


def _head(path: Path, version: FileVersion) -> list[str]:
    """Return the first lines, and fewer of them if they are long."""
    head = []
    size = 0
    for line in itertools.islice(read_lines(path, version), _HEAD_LINES):
        head.append(line.text)
        size += len(line.text)
        if size > limits.ROW_BYTES:
            break
    if head and ("\0" in head[0] or head[0].startswith(_UTF16_BOMS)):
        cause = f"{path.name}: It is not UTF-8 text, or has a NUL character."
        raise InputError(f"{cause} Save the file as UTF-8.")
    return head


def _unsupported(path: Path) -> InputError:
    cause = f"{path.name} is not in a supported data format."
    return InputError(cause, "Save it as .csv, .tsv, .jsonl, .conll or .txt, or name a folder.")


def open_table(
    path: Path, wanted: Collection[str], lone_column: str, tag_column: str | None = None
) -> Table:
    """Open a data file, and find its columns.

    `wanted` are folded names that mark the header. The one column of a text file is named
    `lone_column`. A caller that expects tagged words gives `tag_column`, which may be empty. A
    file of any name may then hold CoNLL's columns, as eng.testb does.
    """
    require_file(path)
    suffix = path.suffix.lower()
    is_supported = suffix in (*TABLE_SUFFIXES, ".txt")
    if not is_supported and tag_column is None:
        raise _unsupported(path)
    version = file_version(path)
    head = _head(path, version)
    if suffix in _JSON_LINES_SUFFIXES:
        return open_json_lines(path, version, len(head))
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
