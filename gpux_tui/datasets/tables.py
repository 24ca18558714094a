"""What every table offers, and CSV, TSV, JSONL and text files, read a row at a time."""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import escape_bytes, plural
from gpux_tui.datasets.cells import DecimalMarks, decimal_mark, fold, read_number
from gpux_tui.datasets.headers import csv_reader, find_header
from gpux_tui.datasets.lines import FileLine, FileVersion, read_lines
from gpux_tui.inputs.json_text import parse_json

BOM = "\ufeff"
_MIN_ROW_SHARE = 0.75  # If this share of a cell's lines have the header's width, they are rows.
_NOT_UTF8 = re.compile("[\udc80-\udcff\0]")
_UNDECODED = "is not UTF-8 text, or has a NUL character. Save the file as UTF-8."
_HEAD_RECORDS = 100
_UNPAIRED = 'Its quotes do not pair up. Quote the cell, and write each " in it as "".'
_JOINS_ROWS = (
    "A quote opens here and closes on line {}, but these lines look like separate rows. Quote "
    'the cell, and write each " in it as "". If they really are one cell, save the file as JSONL.'
)


class TableRecord(NamedTuple):
    line: int  # A format without lines gives the number of its row or item, from 1.
    cells: dict[str, Any]
    problem: str | None = None
    done: float = 0  # This is the share of the file that lies before the record's end.
    unreadable: Mapping[str, str] = {}  # This says what is wrong with some cells, by column.

    def problem_with(self, columns: Collection[str]) -> str | None:
        """Return why these columns cannot be read. The other cells may hold anything."""
        for name, reason in self.unreadable.items():
            if name in columns:
                return f'Its "{name}" {reason}'
        return self.problem


def text_record(line: FileLine, cells: dict[str, str], problem: str | None = None) -> TableRecord:
    undecoded = [name for name, cell in cells.items() if _NOT_UTF8.search(cell)]
    return TableRecord(line.number, cells, problem, line.done, dict.fromkeys(undecoded, _UNDECODED))


def _json_object(text: str) -> dict[str, Any]:
    value = parse_json(text.strip().removeprefix(BOM))
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, dict):
        raise InputError("It is not a JSON object.")
    return value


def _escape_in_json(match: re.Match[str]) -> str:
    r"""Spell a byte that is not UTF-8 so that it reads as \xe9 once the JSON is parsed."""
    byte = ord(match[0]) & 0xFF
    return f"\\\\x{byte:02x}"


def _json_record(line: FileLine) -> TableRecord:
    if not _NOT_UTF8.search(line.text):
        return TableRecord(line.number, _json_object(line.text), None, line.done)
    # The cells that hold such a byte are those that differ between two spellings of it.
    cells = _json_object(_NOT_UTF8.sub(_escape_in_json, line.text))
    stripped = _json_object(_NOT_UTF8.sub("", line.text))
    undecoded = [name for name, cell in cells.items() if repr(cell) != repr(stripped.get(name))]
    return TableRecord(line.number, cells, None, line.done, dict.fromkeys(undecoded, _UNDECODED))


@dataclass(frozen=True)
class Table:
    """A text file with one item on each line. The subclasses read files that have columns."""

    path: Path
    version: FileVersion
    header: list[str]  # These are the headings as they are written.
    delimiter: str | None = None
    warning: str = field(default="", kw_only=True)  # This says what is left unread, if anything.

    @property
    def folder(self) -> Path:
        """A path in a cell is relative to this folder."""
        return self.path.parent

    def place(self, line: int) -> str:
        """Name a record in the format's own terms."""
        return f"{self.path.name}, line {line}"

    def declared_classes(self, column: str) -> list[str]:
        """Return the names that the file gives to the numbers in a column, if it gives any."""
        return []

    def declared_images(self) -> list[str]:
        """Return the columns that the file itself says are images."""
        return []

    @property
    def names(self) -> list[str]:
        """These are the keys of a record's cells. A heading that is repeated gets a number."""
        seen: Counter[str] = Counter()
        names = []
        for written in self.header:
            heading = escape_bytes(written.strip())
            seen[heading] += 1
            names.append(heading if seen[heading] == 1 else f"{heading}#{seen[heading]}")
        return names

    def records(self) -> Iterator[TableRecord]:
        for line in read_lines(self.path, self.version):
            if line.text.strip():
                yield text_record(line, {self.header[0]: line.text.removesuffix("\n")})

    def count(self) -> int:
        return sum(1 for _ in self.records())

    def records_at(self, indices: Sequence[int]) -> Iterator[TableRecord]:
        """Yield the records at these rising indices."""
        chosen = set(indices)
        return (record for index, record in enumerate(self.records()) if index in chosen)

    def with_all_columns(self) -> "Table":
        """Return this table with any columns that begin below its first lines."""
        return self

    @cached_property
    def _decimal_marks(self) -> dict[str, set[str]]:
        """This reads the whole file for the marks that each column's numbers show beyond doubt."""
        marks: dict[str, set[str]] = {}
        for record in self.records():
            if record.problem:
                continue
            for name, cell in record.cells.items():
                if not isinstance(cell, str):
                    continue
                # Most cells can show nothing new, and this test is quicker than reading them.
                may_show_new_mark = "," in cell or ("." in cell and "." not in marks.get(name, ()))
                if may_show_new_mark and (mark := decimal_mark(cell)):
                    marks.setdefault(name, set()).add(mark)
        return marks

    def number(self, cell: Any, column: str) -> float:
        """Read a cell such as 1.234 in the way that the rest of its column is written."""

        def marks() -> DecimalMarks:
            return DecimalMarks(self._decimal_marks.get(column, set()), self._all_decimal_marks)

        return read_number(cell, self.delimiter, marks)

    @cached_property
    def _all_decimal_marks(self) -> set[str]:
        return set().union(*self._decimal_marks.values())


def _column_names(records: Iterable[TableRecord]) -> list[str]:
    """Return the keys of the records' cells, in the order in which they first appear."""
    names: dict[str, None] = {}
    for record in records:
        names |= dict.fromkeys(record.cells)
    return list(names)


class JsonLines(Table):
    remedy = 'Write one object on each line, like {"text": "…"}.'

    @property
    def names(self) -> list[str]:
        return self.header

    def with_all_columns(self) -> Table:
        return replace(self, header=_column_names(self.records()))

    def texts(self) -> Iterator[FileLine]:
        """Yield the JSON of each row."""
        return (line for line in read_lines(self.path, self.version) if line.text.strip())

    def records(self) -> Iterator[TableRecord]:
        for line in self.texts():
            try:
                record = _json_record(line)
            except InputError as error:
                problem = error.cause.replace("at line 1, column", "at column")
                record = TableRecord(line.number, {}, f"{problem} {self.remedy}", line.done)
            yield record


class _LineFeed:
    """This gives lines to a CSV reader, and can give those of a bad row once more."""

    def __init__(self, lines: Iterator[FileLine]) -> None:
        self.taken: list[FileLine] = []  # These are the lines of the row that is being read.
        self._lines = lines
        self._put_back: deque[FileLine] = deque()

    def texts(self) -> Iterator[str]:
        while True:
            line = self._put_back.popleft() if self._put_back else next(self._lines, None)
            if line is None:
                return
            self.taken.append(line)
            yield line.text

    def rewind_to_second_line(self) -> None:
        self._put_back.extendleft(reversed(self.taken[1:]))
        self.taken.clear()


@dataclass(frozen=True)
class _Delimited(Table):
    """A CSV or TSV file."""

    header_line: int = 1
    skips_spaces: bool = False

    def _is_whole_tsv_row(self, line: FileLine) -> bool:
        """Return whether a line is a row if its quotes mean nothing, as in most TSV files."""
        return self.delimiter == "\t" and line.text.count("\t") + 1 == len(self.header)

    def _swallows_rows(self, cells: list[str], index: int) -> bool:
        """Return whether a cell's lines are really rows, which lie between two stray quotes."""
        delimiter = str(self.delimiter)
        parts = cells[index].split("\n")
        if len(parts) == 1 or len(self.header) == 1:
            return False
        # In prose, a space follows each comma. In these files, none follows a delimiter.
        is_prose = not re.search(rf"{re.escape(delimiter)}\S", cells[index])
        if is_prose and not self.skips_spaces:
            return False
        first, *middle, last = parts
        widths = [part.count(delimiter) + 1 for part in middle if part.strip()]
        # The first line also has the cells before this one, and the last line those after it.
        widths.append(index + first.count(delimiter) + 1)
        widths.append(last.count(delimiter) + len(cells) - index)
        return widths.count(len(self.header)) >= _MIN_ROW_SHARE * len(widths)

    def _joins_rows(self, lines: list[FileLine], cells: list[str]) -> bool:
        """Return whether lines that were read as one row are really several."""
        if len(lines) == 1:
            return False
        if all(self._is_whole_tsv_row(line) for line in lines):
            return True
        return any(self._swallows_rows(cells, index) for index in range(len(cells)))

    def _rows(self) -> Iterator[tuple[FileLine, list[str], str | None]]:
        """Yield the first line, the cells and any problem of each row, from the header on.

        After a stray quote, reading goes on at the next line, so that the quote swallows no row.
        """
        lines = read_lines(self.path, self.version)
        feed = _LineFeed(itertools.islice(lines, self.header_line - 1, None))
        while True:
            reader = csv_reader(feed.texts(), str(self.delimiter), self.skips_spaces, strict=True)
            problem: str | None = _UNPAIRED
            with suppress(csv.Error):
                for cells in reader:
                    if self._joins_rows(feed.taken, cells):
                        problem = _JOINS_ROWS.format(feed.taken[-1].number)
                        break
                    yield feed.taken[0], cells, None
                    feed.taken.clear()
            if not feed.taken:  # The reader stopped at the end of the file, and not at a bad row.
                return
            line = feed.taken[0]
            if self._is_whole_tsv_row(line):
                problem = None
            yield line, line.text.rstrip("\n").split(self.delimiter), problem
            feed.rewind_to_second_line()

    def records(self) -> Iterator[TableRecord]:
        names = self.names
        folded_header = [fold(heading) for heading in self.header]
        rows_below_header = itertools.islice(self._rows(), 1, None)
        for line, cells, problem in rows_below_header:
            if _is_empty(cells) or repeats_header(cells, folded_header):
                continue
            if not problem and not _is_empty(cells[len(names) :]):
                problem = (
                    f"It has {plural(len(cells), 'cell')}, and the header has {len(names)}. Put "
                    f"quotes around a cell that contains {self.delimiter!r}."
                )
            yield text_record(line, dict(zip(names, cells, strict=False)), problem)


def _is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def repeats_header(cells: list[str], folded_header: list[str]) -> bool:
    """Return whether a row is the header again, as it is where files were joined end to end."""
    if len(cells) != len(folded_header) or len(cells) == 1:
        return False
    for cell, heading in zip(cells, folded_header, strict=True):
        if fold(cell.lstrip(BOM).strip('"')) != heading:
            return False
    return True


def open_json(table: JsonLines) -> Table:
    """Return the table with the columns of its first records, or of fewer if they are long."""
    records = []
    for record in itertools.islice(table.records(), _HEAD_RECORDS):
        records.append(record)
        if record.done * table.version.size > limits.ROW_BYTES:
            break
    if records and all(record.problem for record in records):
        raise InputError(f"{table.place(records[0].line)}: {records[0].problem}")
    return replace(table, header=_column_names(records))


def open_delimited(
    path: Path, version: FileVersion, head: list[str], wanted: Collection[str]
) -> Table:
    delimiter, header_line = find_header(head, wanted)
    from_header = head[header_line - 1 :]
    skips_spaces = bool(from_header) and f"{delimiter} " in from_header[0]
    header: list[str] = next(csv_reader(iter(from_header), delimiter, skips_spaces), [])
    return _Delimited(path, version, header, delimiter, header_line, skips_spaces)
