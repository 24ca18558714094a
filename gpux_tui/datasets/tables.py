"""CSV, TSV, JSONL and text files as people save them, read a row at a time."""

import csv
import itertools
import operator
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import require_file
from gpux_tui.base.text import escape_bytes, plural
from gpux_tui.datasets.cells import DecimalMarks, decimal_mark, is_number, read_number
from gpux_tui.datasets.lines import FileVersion, Line, file_version, read_lines
from gpux_tui.inputs.casting import parse_json

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_DELIMITERS = "\t;,|"  # a tie goes to the first, since commas also stand in text and numbers
_ONE_COLUMN = "\x1f"  # a delimiter that no row has
_HEAD_LINES = 100
_TITLE_ROWS = 20
_MIN_ROW_SHARE = 0.75  # If this share of a cell's lines have the header's width, they are rows.
_NOT_UTF8 = re.compile("[\udc80-\udcff\0]")
_NO_TEXT = "It is not UTF-8 text, or has a NUL character. Save the file as UTF-8."
_UNPAIRED = 'Its quotes do not pair up. Quote the cell, and write each " in it as "".'
_JOINS_ROWS = (
    "A quote opens here and closes on line {}, but these lines look like separate rows. Quote "
    'the cell, and write each " in it as "". If they really are one cell, save the file as JSONL.'
)


class TableRecord(NamedTuple):
    line: int
    cells: dict[str, Any]
    problem: str | None = None
    done: float = 0  # the share of the file that lies before its end
    undecoded: Sequence[str] = ()  # These cells are not UTF-8 text.

    def problem_with(self, columns: Collection[str]) -> str | None:
        """Return why these columns cannot be read. The other cells may hold anything."""
        for name in self.undecoded:
            if name in columns:
                return (
                    f'Its "{name}" is not UTF-8 text, or has a NUL character. '
                    "Save the file as UTF-8."
                )
        return self.problem


def fold(name: object) -> str:
    """A header or a label, without the differences that people do not mean."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").casefold().split())


def _record(line: Line, cells: dict[str, str], problem: str | None = None) -> TableRecord:
    undecoded = [name for name, cell in cells.items() if _NOT_UTF8.search(cell)]
    return TableRecord(line.number, cells, problem, line.done, undecoded)


def _json_object(text: str) -> dict[str, Any]:
    value = parse_json(text.strip().removeprefix("\ufeff"))
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, dict):
        raise InputError("It is not a JSON object.")
    return value


def _json_record(line: Line) -> TableRecord:
    if not _NOT_UTF8.search(line.text):
        return TableRecord(line.number, _json_object(line.text), None, line.done)
    # The cells that hold such a byte are those that differ between two spellings of it.
    escaped = _NOT_UTF8.sub(lambda found: f"\\\\x{ord(found[0]) & 0xFF:02x}", line.text)
    cells = _json_object(escaped)
    without = _json_object(_NOT_UTF8.sub("", line.text))
    undecoded = [name for name, cell in cells.items() if repr(cell) != repr(without.get(name))]
    return TableRecord(line.number, cells, None, line.done, undecoded)


@dataclass(frozen=True)
class Table:
    """This class reads a text file, which has one item on each line."""

    path: Path
    version: FileVersion
    header: list[str]  # as it is written
    delimiter: str | None = None

    @property
    def names(self) -> list[str]:
        """The keys of a record's cells. A heading that is repeated gets a number."""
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
                yield _record(line, {self.header[0]: line.text.removesuffix("\n")})

    def with_all_columns(self) -> "Table":
        """Return this table with any columns that begin below its first lines."""
        return self

    @cached_property
    def _decimal_marks(self) -> dict[str, set[str]]:
        """The marks that each column's numbers show beyond doubt. This reads the whole file."""
        marks: dict[str, set[str]] = {}
        for record in self.records():
            if record.problem:
                continue
            for name, cell in record.cells.items():
                if not isinstance(cell, str):
                    continue
                is_new = "," in cell or ("." in cell and "." not in marks.get(name, ()))
                if is_new and (mark := decimal_mark(cell)):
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


class _JsonLines(Table):
    @property
    def names(self) -> list[str]:
        return self.header

    def with_all_columns(self) -> Table:
        names = dict.fromkeys(name for record in self.records() for name in record.cells)
        return replace(self, header=list(names))

    def records(self) -> Iterator[TableRecord]:
        for line in read_lines(self.path, self.version):
            if not line.text.strip():
                continue
            try:
                record = _json_record(line)
            except InputError as error:
                problem = error.cause.replace("at line 1, column", "at column")
                problem += ' Write one object on each line, like {"text": "…"}.'
                record = TableRecord(line.number, {}, problem, line.done)
            yield record


@dataclass(frozen=True)
class _Delimited(Table):
    header_line: int = 1
    skips_spaces: bool = False

    def _is_plain(self, line: Line) -> bool:
        """Whether it is a whole row of a TSV file, most of which give quotes no meaning."""
        return self.delimiter == "\t" and line.text.count("\t") + 1 == len(self.header)

    def _swallows_rows(self, cells: list[str], index: int) -> bool:
        """Whether a cell's lines are rows, of which one opens a stray quote and one closes it."""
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
        widths.append(index + first.count(delimiter) + 1)
        widths.append(last.count(delimiter) + len(cells) - index)
        return widths.count(len(self.header)) >= _MIN_ROW_SHARE * len(widths)

    def _joins_rows(self, lines: list[Line], cells: list[str]) -> bool:
        if len(lines) == 1:
            return False
        if self.delimiter == "\t" and all(map(self._is_plain, lines)):
            return True
        return any(self._swallows_rows(cells, index) for index in range(len(cells)))

    def _rows(self) -> Iterator[tuple[Line, list[str], str | None]]:
        """After a stray quote, reading goes on at the next line, so that it swallows no row."""
        source = itertools.islice(read_lines(self.path, self.version), self.header_line - 1, None)
        again: deque[Line] = deque()
        taken: list[Line] = []

        def feed() -> Iterator[str]:
            while line := again.popleft() if again else next(source, None):
                taken.append(line)
                yield line.text

        while True:
            problem = _UNPAIRED
            with suppress(csv.Error):
                for cells in _reader(feed(), str(self.delimiter), self.skips_spaces, strict=True):
                    if self._joins_rows(taken, cells):
                        problem = _JOINS_ROWS.format(taken[-1].number)
                        break
                    yield taken[0], cells, None
                    taken.clear()
            if not taken:
                return
            cells = taken[0].text.rstrip("\n").split(self.delimiter)
            yield taken[0], cells, None if self._is_plain(taken[0]) else problem
            again.extendleft(reversed(taken[1:]))
            taken.clear()

    def records(self) -> Iterator[TableRecord]:
        names, header = self.names, list(map(fold, self.header))
        for line, cells, problem in itertools.islice(self._rows(), 1, None):
            headings = (fold(cell.lstrip("\ufeff").strip('"')) for cell in cells)
            is_header = len(cells) == len(header) > 1 and all(map(operator.eq, headings, header))
            if is_header or not any(map(str.strip, cells)):  # joined files repeat the header
                continue
            if not problem and any(map(str.strip, cells[len(names) :])):
                problem = (
                    f"It has {plural(len(cells), 'cell')}, and the header has {len(names)}. Put "
                    f"quotes around a cell that contains {self.delimiter!r}."
                )
            yield _record(line, dict(zip(names, cells, strict=False)), problem)


def _reader(lines: Iterator[str], delimiter: str, skips_spaces: bool, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_BYTES))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=skips_spaces, strict=strict)


def _head_rows(head: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, each with the line on which it starts."""
    reader, rows, start = _reader(iter(head), delimiter, skips_spaces=True), [], 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not cells[0].lower().startswith("sep="):
                rows.append((start, cells))
            start = reader.line_num + 1
    except csv.Error:  # a cell past the limit, which is reported when its row is read
        pass
    return rows


def _names_in(rows: list[tuple[int, list[str]]], wanted: Collection[str]) -> int:
    """How many wanted names the last row has. One alone, below rows like it, is only a value."""
    *above, (_, cells) = rows
    count, filled = len({*map(fold, cells)} & {*wanted}), sum(map(bool, cells))
    alike = sum(sum(map(bool, each)) >= filled > 1 for _, each in above)
    return 0 if count == 1 and alike + any(map(is_number, cells)) > 1 else count


def _find_header(head: list[str], wanted: Collection[str]) -> tuple[str, int]:
    """The delimiter and the header's line: by the names that are wanted, else by the shape."""
    by_delimiter = {delimiter: _head_rows(head, delimiter) for delimiter in _DELIMITERS}
    named = [
        (-_names_in(rows[: place + 1], wanted), len(cells) == 1, line, -len(cells), delimiter)
        for delimiter, rows in by_delimiter.items()
        for place, (line, cells) in enumerate(rows[:_TITLE_ROWS])
    ]
    if named and (best := min(named))[0]:
        return _ONE_COLUMN if best[1] else best[4], best[2]
    shaped = []
    for delimiter, rows in by_delimiter.items():
        for width, count in Counter(len(cells) for _, cells in rows).most_common(1):
            full = (n for n, cells in rows if sum(map(bool, cells)) > max(width // 2, 1) <= width)
            if width > 1 and (line := next(full, None)):
                shaped.append((count / len(rows), delimiter, line))
    if shaped:
        return max(shaped, key=lambda each: each[0])[1:]
    return _ONE_COLUMN, next((line for line, _ in by_delimiter[","]), 1)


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


def open_table(path: Path, wanted: Collection[str], lone_column: str) -> Table:
    """`wanted` are folded names that mark the header. A text file's column is `lone_column`."""
    require_file(path)
    suffix = path.suffix.lower()
    if suffix not in (*TABLE_SUFFIXES, ".txt"):
        cause = f"{path.name} is not in a supported data format."
        raise InputError(cause, "Save it as .csv, .tsv, .jsonl or .txt, or name a folder.")
    version = file_version(path)
    head = _head(path, version)
    if head and ("\0" in head[0] or head[0].startswith(("\udcff\udcfe", "\udcfe\udcff"))):
        raise InputError(f"{path.name}: {_NO_TEXT}")
    if suffix in (".jsonl", ".ndjson"):
        first = list(itertools.islice(_JsonLines(path, version, []).records(), len(head)))
        if first and all(record.problem for record in first):
            raise InputError(f"{path.name}, line {first[0].line}: {first[0].problem}")
        names = dict.fromkeys(name for record in first for name in record.cells)
        return _JsonLines(path, version, list(names))
    delimiter, line = _find_header(head, wanted)
    skips_spaces = f"{delimiter} " in "".join(head[line - 1 : line])
    header: list[str] = next(_reader(iter(head[line - 1 :]), delimiter, skips_spaces), [])
    # A spreadsheet saves its tab-separated text as .txt.
    if suffix == ".txt" and not (delimiter == "\t" and {*map(fold, header)} & {*wanted}):
        return Table(path, version, [lone_column])
    return _Delimited(path, version, header, delimiter, line, skips_spaces)
