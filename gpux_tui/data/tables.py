"""CSV, TSV, JSONL and text files as people save them, read a row at a time."""

import csv
import itertools
import operator
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import require_file
from gpux_tui.base.text import format_size, plural
from gpux_tui.data.casting import parse_json
from gpux_tui.data.cells import is_number

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_DELIMITERS = "\t;,|"  # a tie goes to the first, since commas also stand in text and numbers
_ONE_COLUMN = "\x1f"  # a delimiter that no row has
_HEAD_LINES = 100
_TITLE_ROWS = 20
_NOT_UTF8 = re.compile("[\udc80-\udcff\0]")
_NO_TEXT = "It is not UTF-8 text, or has a NUL character. Save the file as UTF-8."


class Record(NamedTuple):
    line: int
    cells: dict[str, Any]
    problem: str | None = None
    done: float = 0  # the share of the file that lies before its end


class _Line(NamedTuple):
    number: int
    text: str
    done: float


def fold(name: object) -> str:
    """A header or a label, without the differences that people do not mean."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").casefold().split())


def _lines(path: Path) -> Iterator[_Line]:
    size, read = max(path.stat().st_size, 1), 0
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number in itertools.count(1):
            if not (text := file.readline(limits.ROW_BYTES)):
                return
            if len(text) == limits.ROW_BYTES:
                limit = format_size(limits.ROW_BYTES)
                cause = f"{path.name}, line {number}: it is over the limit of {limit}."
                raise InputError(cause, "Check that the file has one row on each line.")
            read += len(text)
            yield _Line(number, text, min(read / size, 1))


def _record(line: _Line, cells: dict[str, Any], problem: str | None = None) -> Record:
    texts = {name: cell for name, cell in cells.items() if isinstance(cell, str)}
    if any(map(_NOT_UTF8.search, texts.values())):
        cells = cells | {name: _NOT_UTF8.sub("\ufffd", cell) for name, cell in texts.items()}
        problem = _NO_TEXT
    return Record(line.number, cells, problem, line.done)


@dataclass(frozen=True)
class Table:
    """This class reads a text file, which has one item on each line."""

    path: Path
    header: list[str]  # as it is written
    delimiter: str | None = None

    @property
    def names(self) -> list[str]:
        """The keys of a record's cells. A heading that is repeated gets a number."""
        seen: Counter[str] = Counter()
        names = []
        for heading in map(str.strip, self.header):
            seen[heading] += 1
            names.append(heading if seen[heading] == 1 else f"{heading}#{seen[heading]}")
        return names

    def records(self) -> Iterator[Record]:
        for line in _lines(self.path):
            if text := line.text.strip():
                yield _record(line, {self.header[0]: text})


class _JsonLines(Table):
    @property
    def names(self) -> list[str]:
        return self.header

    def records(self) -> Iterator[Record]:
        for line in _lines(self.path):
            if not line.text.strip():
                continue
            if _NOT_UTF8.search(line.text):
                yield Record(line.number, {}, _NO_TEXT, line.done)
                continue
            try:
                value = parse_json(line.text.strip().removeprefix("\ufeff"))
                value = {"text": value} if isinstance(value, str) else value
                problem = None if isinstance(value, dict) else "It is not a JSON object."
            except InputError as error:
                problem = error.cause.replace("at line 1, column", "at column")
            if problem:
                problem += ' Write one object on each line, like {"text": "…"}.'
            yield Record(line.number, {} if problem else value, problem, line.done)


@dataclass(frozen=True)
class _Delimited(Table):
    header_line: int = 1
    skips_spaces: bool = False

    def _is_plain(self, line: _Line) -> bool:
        """Whether it is a whole row of a TSV file, most of which give quotes no meaning."""
        return self.delimiter == "\t" and line.text.count("\t") + 1 == len(self.header)

    def _rows(self) -> Iterator[tuple[_Line, list[str], str | None]]:
        """After a stray quote, reading goes on at the next line, so that it swallows no row."""
        source = itertools.islice(_lines(self.path), self.header_line - 1, None)
        again: deque[_Line] = deque()
        taken: list[_Line] = []

        def feed() -> Iterator[str]:
            while line := again.popleft() if again else next(source, None):
                taken.append(line)
                yield line.text

        while True:
            try:
                for cells in _reader(feed(), str(self.delimiter), self.skips_spaces, strict=True):
                    if len(taken) > 1 and all(map(self._is_plain, taken)):
                        raise csv.Error  # one row opens a quote, and a later one closes it
                    yield taken[0], cells, None
                    taken.clear()
                return
            except csv.Error:
                cells = taken[0].text.rstrip("\n").split(self.delimiter)
                problem = 'Its quotes do not pair up. Quote the cell, and write each " in it as "".'
                yield taken[0], cells, None if self._is_plain(taken[0]) else problem
                again.extendleft(reversed(taken[1:]))
                taken.clear()

    def records(self) -> Iterator[Record]:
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


def open_table(path: Path, wanted: Collection[str], lone_column: str) -> Table:
    """`wanted` are folded names that mark the header. A text file's column is `lone_column`."""
    require_file(path)
    suffix = path.suffix.lower()
    if suffix not in (*TABLE_SUFFIXES, ".txt"):
        cause = f"{path.name} is not in a supported data format."
        raise InputError(cause, "Save it as .csv, .tsv, .jsonl or .txt, or name a folder.")
    head = [line.text for line in itertools.islice(_lines(path), _HEAD_LINES)]
    if head and ("\0" in head[0] or head[0].startswith(("\udcff\udcfe", "\udcfe\udcff"))):
        raise InputError(f"{path.name}: {_NO_TEXT}")
    if suffix in (".jsonl", ".ndjson"):
        first = list(itertools.islice(_JsonLines(path, []).records(), _HEAD_LINES))
        if first and all(record.problem for record in first):
            raise InputError(f"{path.name}, line {first[0].line}: {first[0].problem}")
        return _JsonLines(path, list({name: 0 for record in first for name in record.cells}))
    delimiter, line = _find_header(head, wanted)
    skips_spaces = f"{delimiter} " in "".join(head[line - 1 : line])
    header: list[str] = next(_reader(iter(head[line - 1 :]), delimiter, skips_spaces), [])
    # A spreadsheet saves its tab-separated text as .txt.
    if suffix == ".txt" and not (delimiter == "\t" and {*map(fold, header)} & {*wanted}):
        return Table(path, [lone_column])
    header = [_NOT_UTF8.sub("\ufffd", heading) for heading in header]
    return _Delimited(path, header, delimiter, line, skips_spaces)
