"""Numbers in the cells of a table."""

import math
import re
import unicodedata
from collections.abc import Callable, Set
from typing import Any, NamedTuple

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import shorten

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_TRUTH = {"true": 1, "false": 0}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
_OTHER_MARK = {".": ",", ",": "."}
# A mark parts thousands beyond doubt if it is a space, comes twice, or has decimals after it.
_GROUPED = re.compile(
    r"(?![+-]?\d+[.,]\d+$)[+-]?\d{1,3}(?P<mark>[., '])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?"
)


class DecimalMarks(NamedTuple):
    """The decimal marks that other numbers show beyond doubt."""

    in_column: Set[str] = frozenset()
    in_file: Set[str] = frozenset()


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.strip().lower()))


def _plain(cell: Any) -> str:
    text = unicodedata.normalize("NFKC", "" if cell is None else str(cell))
    return text.strip().lower().replace("−", "-")


def decimal_mark(cell: str) -> str | None:
    """Return the decimal mark of the notation that this number is in, if only one fits it."""
    text = _plain(cell)
    grouped = _GROUPED.fullmatch(text)
    if grouped and grouped["mark"] in _OTHER_MARK:
        return _OTHER_MARK[grouped["mark"]]
    if grouped or (_NUMBER.fullmatch(text) and not _AMBIGUOUS.fullmatch(text)):
        return next((mark for mark in _OTHER_MARK if mark in text), None)
    return None


def _decide_mark(mark: str, delimiter: str | None, marks: DecimalMarks) -> str | None:
    """Return the decimal mark for a number like 1.234, which has `mark`, or None if in doubt."""
    if marks.in_column:
        return next(iter(marks.in_column)) if len(marks.in_column) == 1 else None
    # A file has semicolons because its decimals have commas.
    usual = "," if delimiter == ";" else "."
    if marks.in_file == {mark}:
        return mark
    if mark == usual:
        return None if marks.in_file == {_OTHER_MARK[mark]} else mark
    return "," if delimiter == ";" and marks.in_file == {","} else None


def read_number(
    cell: Any, delimiter: str | None, marks: Callable[[], DecimalMarks] = DecimalMarks
) -> float:
    """Return NaN for a missing value. `marks` is called only for a number like 1.234 or 1,234."""
    if isinstance(cell, int | float):
        return cell
    text = _plain(cell)
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["mark"], "")
    elif ambiguous := _AMBIGUOUS.fullmatch(text):
        mark = ambiguous["mark"]
        whole = text.replace(mark, "")
        decided = _decide_mark(mark, delimiter, marks())
        if decided is None:
            raise InputError(
                f'"{text}" is ambiguous: it could be {whole} or {text.replace(",", ".")}.',
                f"Write it as {whole} or as {text}0.",
            )
        if decided != mark:
            text = whole
    if text in _MISSING:
        return math.nan
    if text in _TRUTH:
        return _TRUTH[text]
    if not _NUMBER.fullmatch(text):
        raise InputError(f'"{shorten(str(cell))}" is not a number.', "Write it like 1234.5.")
    is_whole = text.lstrip("+-").isdecimal() and len(text) < 20
    return int(text) if is_whole else float(text.replace(",", "."))
