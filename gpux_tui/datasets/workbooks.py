"""A sheet of an Excel workbook as people save it, read a row at a time."""

import re
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
from openpyxl.utils.escape import unescape

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.paths import PART_MARK
from gpux_tui.base.text import format_size, listing, shorten
from gpux_tui.datasets.cells import fold, is_blank
from gpux_tui.datasets.headers import find_header_row
from gpux_tui.datasets.lines import FileVersion, open_unchanged, reading_as
from gpux_tui.datasets.tables import Table, TableRecord, repeats_header

_HEAD_ROWS = 200
_MAX_SHEET_ROWS = 2**20  # Excel has no more.
_SMALL_BYTES = 2**20  # A part that unpacks to less may be packed at any ratio.
_WORKBOOK_PART = "xl/workbook.xml"
_RECALCULATES = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
_REMEDY = "Open it in a spreadsheet, and save it as .xlsx with no password."
_NO_RESULT = (
    "is a formula whose result was never saved. Open the file in a spreadsheet, recalculate it "
    "and save it."
)

# openpyxl warns of styles and extensions that it would lose in writing, and nothing is written.
warnings.filterwarnings("ignore", module=r"openpyxl\.")


class _SheetRow(NamedTuple):
    number: int
    values: list[Any]
    unreadable: dict[int, str]  # The keys are the indices of values.
    done: float

    @property
    def texts(self) -> list[str]:
        return ["" if value is None else str(value) for value in self.values]


def _require_modest_size(path: Path, archive: zipfile.ZipFile) -> None:
    """zipfile never unpacks more than an entry declares, so the declared sizes can be trusted."""
    size = sum(entry.file_size for entry in archive.infolist() if "/media/" not in entry.filename)
    is_overpacked = any(
        entry.file_size > max(limits.WORKBOOK_RATIO * entry.compress_size, _SMALL_BYTES)
        for entry in archive.infolist()
    )
    if size > limits.WORKBOOK_BYTES or is_overpacked:
        raise InputError(
            f"{path.name} unpacks to more than the limit of {format_size(limits.WORKBOOK_BYTES)}, "
            f"or of {limits.WORKBOOK_RATIO} times its size.",
            "Save the sheet as CSV.",
        )


class _Workbook:
    """openpyxl reads either formulas or their results. The results are opened once needed."""

    def __init__(self, path: Path, version: FileVersion, stack: ExitStack) -> None:
        self._path = path
        self._version = version
        self._stack = stack
        with open_unchanged(path, version) as file, zipfile.ZipFile(file) as archive:
            _require_modest_size(path, archive)
            # A library that cannot calculate asks the spreadsheet to do so when it opens the file.
            self._is_uncalculated = bool(
                _WORKBOOK_PART in archive.namelist()
                and _RECALCULATES.search(archive.read(_WORKBOOK_PART))
            )
        self._formulas = self._load(data_only=False)
        self._results: Any = None
        self.sheets = [sheet.title for sheet in self._formulas.worksheets]

    def _load(self, data_only: bool) -> Any:
        file = self._stack.enter_context(open_unchanged(self._path, self._version))
        book = openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False)
        self._stack.callback(book.close)
        return book

    def is_visible(self, name: str) -> bool:
        return bool(self._formulas[name].sheet_state == "visible")

    def _result_rows(self, name: str, width: int | None) -> Iterator[tuple[int, Any]]:
        self._results = self._results or self._load(data_only=True)
        sheet = self._results[name]
        sheet.reset_dimensions()
        yield from enumerate(sheet.iter_rows(max_col=width), 1)

    def _is_result(self, cell: Any) -> bool:
        """openpyxl saves no result with a formula, and XlsxWriter saves 0."""
        if cell.data_type != "n":
            return True
        return cell.value is not None and not (cell.value == 0 and self._is_uncalculated)

    def _read_row(self, cells: Any, results: Any) -> tuple[list[Any], dict[int, str]]:
        values = []
        unreadable = {}
        for index, cell in enumerate(cells):
            if cell.data_type == "f" and self._is_result(results[index]):
                cell = results[index]
            value = cell.value
            if cell.data_type == "f":
                unreadable[index] = _NO_RESULT
                value = getattr(value, "text", str(value))  # An array formula is an object.
            elif cell.data_type == "e" and value != "#N/A":  # That one is a missing value.
                unreadable[index] = f"is the error {value}. Correct the cell."
            elif isinstance(value, str):
                value = unescape(value)  # A carriage return is stored as _x000D_.
            values.append(value)
        return values, unreadable

    def rows(
        self, name: str, width: int | None = None, last_row: int | None = None
    ) -> Iterator[_SheetRow]:
        """Yield the rows of a sheet that are not empty."""
        sheet = self._formulas[name]
        stated_rows = sheet.max_row or _MAX_SHEET_ROWS
        # Some programs state a wrong size, at which openpyxl would stop.
        sheet.reset_dimensions()
        result_rows = self._result_rows(name, width)
        for number, cells in enumerate(sheet.iter_rows(max_row=last_row, max_col=width), 1):
            if number > _MAX_SHEET_ROWS:
                raise ValueError(f"a sheet has over {_MAX_SHEET_ROWS:,} rows")
            results = None
            if any(cell.data_type == "f" for cell in cells):
                results = next(row for at, row in result_rows if at == number)
            values, unreadable = self._read_row(cells, results)
            while values and is_blank(values[-1]):
                values.pop()
            if values:
                yield _SheetRow(number, values, unreadable, min(number / stated_rows, 1))


@contextmanager
def _opened(path: Path, version: FileVersion) -> Iterator[_Workbook]:
    with reading_as("an Excel workbook", path, _REMEDY), ExitStack() as stack:
        yield _Workbook(path, version, stack)


@dataclass(frozen=True)
class _Sheet(Table):
    name: str = ""
    header_row: int = 1
    has_other_sheets: bool = False

    def place(self, line: int) -> str:
        sheet = f', sheet "{self.name}"' if self.has_other_sheets else ""
        return f"{self.path.name}{sheet}, row {line}"

    def records(self) -> Iterator[TableRecord]:
        names = self.names
        folded_header = [fold(heading) for heading in self.header]
        with _opened(self.path, self.version) as workbook:
            for row in workbook.rows(self.name, len(names)):
                row.values.extend([None] * (len(names) - len(row.values)))
                if row.number <= self.header_row or repeats_header(row.texts, folded_header):
                    continue
                cells = dict(zip(names, row.values, strict=True))
                unreadable = {names[index]: why for index, why in row.unreadable.items()}
                yield TableRecord(row.number, cells, None, row.done, unreadable)


def _find_table(sheet: _Sheet, head: Sequence[_SheetRow], wanted: Collection[str]) -> _Sheet:
    width = max(len(row.values) for row in head)
    texts = {row.number: row.texts + [""] * (width - len(row.values)) for row in head}
    header_row = find_header_row(texts, wanted)
    # The table ends at its last heading. What stands to the right of that is a note.
    header = next(row.texts for row in head if row.number == header_row)
    return replace(sheet, header=header, header_row=header_row)


def _naming_advice(path: Path, names: Sequence[str]) -> str:
    return f'Name one after the file, like "{path.name}{PART_MARK}{names[0]}".'


def _sheets_to_try(path: Path, workbook: _Workbook, name: str | None) -> list[str]:
    if name is None:
        return list(filter(workbook.is_visible, workbook.sheets))
    # Excel ignores the case of a sheet's name.
    found = [sheet for sheet in workbook.sheets if sheet.casefold() == name.casefold()]
    if not found:
        cause = f'{path.name} has no sheet "{shorten(name)}". It has: {listing(workbook.sheets)}.'
        raise InputError(cause, _naming_advice(path, workbook.sheets))
    return found


def open_sheet(
    path: Path, version: FileVersion, wanted: Collection[str], name: str | None
) -> Table:
    """Open the named sheet, or the only one with rows, or the only one with a wanted heading."""
    sheets = []
    with _opened(path, version) as workbook:
        for title in _sheets_to_try(path, workbook, name):
            if head := list(workbook.rows(title, last_row=_HEAD_ROWS)):
                sheet = _Sheet(path, version, [], name=title, has_other_sheets=name is not None)
                sheets.append(_find_table(sheet, head, wanted))
    if len(sheets) <= 1:
        return sheets[0] if sheets else Table(path, version, header=[])
    fitting = [sheet for sheet in sheets if any(fold(text) in wanted for text in sheet.header)]
    if len(fitting) != 1:
        names = [sheet.name for sheet in fitting or sheets]
        cause = f"{path.name} has several sheets that could be the data: {listing(names, 12)}."
        raise InputError(cause, _naming_advice(path, names))
    warning = f'Of the sheets of {path.name}, only "{fitting[0].name}" is read.'
    return replace(fitting[0], has_other_sheets=True, warning=warning)
