"""Reading the names and numbers in the cells of a table, as people write them."""

import math
import re
import unicodedata
from collections.abc import Callable, Set
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import shorten

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_BOOLEANS = {"true": 1, "false": 0}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
# In a number such as 1.234, the mark may come before decimals or part the thousands.
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
_OTHER_MARK = {".": ",", ",": "."}
# A mark parts thousands beyond doubt if it is a space, comes twice, or has decimals after it.
_GROUPED = re.compile(
    r"(?![+-]?\d+[.,]\d+$)"  # A single point or comma proves nothing.
    r"[+-]?\d{1,3}(?P<mark>[., '])\d{3}((?P=mark)\d{3})*"  # These are the groups of three.
    r"((?!(?P=mark))[.,]\d+)?"  # Any decimals follow another mark.
)
_JSON_TYPES = frozenset({int, float, bool, str, type(None)})
_MAX_INTEGER_CHARACTERS = 19  # A longer whole number is read as a float.


class DecimalMarks(NamedTuple):
    """The decimal marks that other numbers show beyond doubt."""

    in_column: Set[str] = frozenset()
    in_file: Set[str] = frozenset()


def fold(name: object) -> str:
    """Return a header or a label without the differences that people do not mean."""
    text = unicodedata.normalize("NFKC", str(name))
    words = text.replace("_", " ").casefold().split()
    return " ".join(words)


def is_blank(cell: Any) -> bool:
    if isinstance(cell, float):
        return math.isnan(cell)  # This is how pandas and NumPy mark a missing value.
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_list(cell: Any) -> bool:
    return isinstance(cell, list | np.ndarray)


def cell_size(cell: Any) -> int:
    """Return roughly how many characters, bytes or numbers a cell holds."""
    size = 0
    pending = [(cell, 1)]
    while pending:
        value, count = pending.pop()
        if isinstance(value, str | bytes):
            size += count * len(value)
        elif isinstance(value, np.ndarray):
            size += count * value.size
        elif isinstance(value, dict):
            pending += [(part, count) for part in value.values()]
        elif isinstance(value, list) and value:
            # The rows of a tensor are alike, so the first stands for all.
            pending.append((value[0], count * len(value)))
        else:
            size += count
    return size


def json_value(cell: Any) -> Any:
    """Return a cell with text for what JSON lacks. Of bytes, such as an image, it has the count."""
    if isinstance(cell, np.ndarray) and cell.dtype.kind not in "biuf":
        cell = cell.tolist()
    if isinstance(cell, dict):
        return {key: json_value(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        if _JSON_TYPES.issuperset(map(type, cell)):  # This spares a call for each number.
            return cell
        return [json_value(value) for value in cell]
    if isinstance(cell, bytes):
        return f"<{len(cell)} bytes>"
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, Decimal | timedelta | complex):
        return str(cell)
    return cell


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.strip().lower()))


def _normalized(cell: Any) -> str:
    text = unicodedata.normalize("NFKC", "" if cell is None else str(cell))
    return text.strip().lower().replace("−", "-")


def decimal_mark(cell: str) -> str | None:
    """Return the decimal mark of the notation that this number is in, if only one fits it."""
    text = _normalized(cell)
    grouped = _GROUPED.fullmatch(text)
    if grouped and grouped["mark"] in _OTHER_MARK:
        return _OTHER_MARK[grouped["mark"]]
    if grouped or (_NUMBER.fullmatch(text) and not _AMBIGUOUS.fullmatch(text)):
        for mark in ".,":
            if mark in text:
                return mark
    return None


def _decide_mark(mark: str, delimiter: str | None, marks: DecimalMarks) -> str | None:
    """Return the decimal mark for a number like 1.234, which has `mark`, or None if in doubt."""
    if len(marks.in_column) == 1:
        (column_mark,) = marks.in_column
        return column_mark
    if marks.in_column:
        return None
    if marks.in_file == {mark}:
        return mark
    # A file has semicolons because its decimals have commas.
    default_mark = "," if delimiter == ";" else "."
    file_uses_other_mark = marks.in_file == {_OTHER_MARK[mark]}
    if mark == default_mark:
        return None if file_uses_other_mark else mark
    if delimiter == ";" and file_uses_other_mark:
        return ","
    return None


def _resolve_ambiguous(text: str, mark: str, delimiter: str | None, marks: DecimalMarks) -> str:
    """Return a number like 1.234 without its mark if that parts the thousands, else as it is."""
    without_mark = text.replace(mark, "")
    decided = _decide_mark(mark, delimiter, marks)
    if decided is None:
        raise InputError(
            f'"{text}" is ambiguous: it could be {without_mark} or {text.replace(",", ".")}.',
            f"Write it as {without_mark} or as {text}0.",
        )
    return text if decided == mark else without_mark


def read_number(
    cell: Any, delimiter: str | None, marks: Callable[[], DecimalMarks] = DecimalMarks
) -> float:
    """Return the number in a cell, or NaN for a missing value.

    `marks` may be slow, so it is called only for a number like 1.234 or 1,234.
    """
    if isinstance(cell, int | float):
        return cell
    if isinstance(cell, np.number | np.bool_):
        return read_number(cell.item(), delimiter)
    if isinstance(cell, Decimal):
        # As text, 1.234 could be taken for a number with a mark between its thousands.
        return int(cell) if cell == cell.to_integral_value() else float(cell)
    text = _normalized(cell)
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["mark"], "")
    elif ambiguous := _AMBIGUOUS.fullmatch(text):
        text = _resolve_ambiguous(text, ambiguous["mark"], delimiter, marks())
    if text in _MISSING:
        return math.nan
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if not _NUMBER.fullmatch(text):
        raise InputError(f'"{shorten(str(cell))}" is not a number.', "Write it like 1234.5.")
    if text.lstrip("+-").isdecimal() and len(text) <= _MAX_INTEGER_CHARACTERS:
        return int(text)
    return float(text.replace(",", "."))
