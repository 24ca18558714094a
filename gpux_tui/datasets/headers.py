"""Finding the header of a CSV file or a sheet, which may have a title above its rows."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from gpux_tui.base import limits
from gpux_tui.datasets.cells import fold, is_number

# A tie goes to the first of these, since commas also stand in text and in numbers.
_DELIMITERS = "\t;,|"
# A file with one column gets this delimiter, which no row has.
_ONE_COLUMN = "\x1f"
_MAX_TITLE_ROWS = 20


class HeaderPosition(NamedTuple):
    delimiter: str
    line: int


class _HeadRow(NamedTuple):
    line: int  # This is the line on which the row starts.
    cells: list[str]

    @property
    def filled_cells(self) -> int:
        return len(self.cells) - self.cells.count("")


def csv_reader(
    lines: Iterator[str], delimiter: str, skips_spaces: bool, strict: bool = False
) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_BYTES))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=skips_spaces, strict=strict)


def find_header(head: list[str], wanted: Collection[str]) -> HeaderPosition:
    """Find the header in a file's first lines, by the wanted names or else by the rows' shape."""
    rows_by_delimiter = {delimiter: _split_rows(head, delimiter) for delimiter in _DELIMITERS}
    header = _find_by_names(rows_by_delimiter, wanted) or _find_by_shape(rows_by_delimiter)
    if header:
        return header
    rows = rows_by_delimiter[","]
    return HeaderPosition(_ONE_COLUMN, rows[0].line if rows else 1)


def find_header_row(cells_by_row: Mapping[int, list[str]], wanted: Collection[str]) -> int:
    """Find the header among the first rows of a sheet, which are all of one width."""
    rows = [_HeadRow(number, cells) for number, cells in cells_by_row.items()]
    if header := _find_by_names({"": rows}, wanted):
        return header.line
    usual_count, _ = Counter(row.filled_cells for row in rows).most_common(1)[0]
    return next(row.line for row in rows if row.filled_cells > usual_count // 2)


def _split_rows(head: list[str], delimiter: str) -> list[_HeadRow]:
    """Return the rows that are not empty, without the line "sep=," that Excel understands."""
    reader = csv_reader(iter(head), delimiter, skips_spaces=True)
    rows = []
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and not cells[0].lower().startswith("sep="):
                rows.append(_HeadRow(line, cells))
            line = reader.line_num + 1
    except csv.Error:  # A cell is past the limit, which is reported when its row is read.
        pass
    return rows


def _count_names(row: _HeadRow, rows_above: list[_HeadRow], wanted: Collection[str]) -> int:
    """Count the wanted names in a row. A single one does not count if the row looks like data."""
    count = len({fold(cell) for cell in row.cells}.intersection(wanted))
    if count != 1:
        return count
    signs_of_data = 0
    if row.filled_cells > 1:
        rows_as_full = [above for above in rows_above if above.filled_cells >= row.filled_cells]
        signs_of_data += len(rows_as_full)
    if any(is_number(cell) for cell in row.cells):
        signs_of_data += 1
    return 0 if signs_of_data > 1 else 1


def _find_by_names(
    rows_by_delimiter: dict[str, list[_HeadRow]], wanted: Collection[str]
) -> HeaderPosition | None:
    candidates = []
    for delimiter, rows in rows_by_delimiter.items():
        for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
            name_count = _count_names(row, rows[:index], wanted)
            if name_count == 0:
                continue
            is_one_column = len(row.cells) == 1
            # The most names win, then several columns, then the earliest row, then the widest.
            rank = (-name_count, is_one_column, row.line, -len(row.cells), delimiter)
            header = HeaderPosition(_ONE_COLUMN if is_one_column else delimiter, row.line)
            candidates.append((rank, header))
    if not candidates:
        return None
    _, best = min(candidates)
    return best


def _find_by_shape(rows_by_delimiter: dict[str, list[_HeadRow]]) -> HeaderPosition | None:
    """Take the delimiter that gives most rows one width, and its first row that is mostly full."""
    best = None
    best_share = 0.0
    for delimiter, rows in rows_by_delimiter.items():
        if not rows:
            continue
        widths = Counter(len(row.cells) for row in rows)
        width, row_count = widths.most_common(1)[0]
        share = row_count / len(rows)
        mostly_full = [row for row in rows if row.filled_cells > width // 2]
        if width > 1 and mostly_full and share > best_share:
            best = HeaderPosition(delimiter, mostly_full[0].line)
            best_share = share
    return best
