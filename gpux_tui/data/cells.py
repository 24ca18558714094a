"""Numbers in the cells of a table."""

import math
import re
import unicodedata
from typing import Any

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import shorten

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_TRUTH = {"true": 1, "false": 0}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# A mark parts thousands beyond doubt if it is a space, comes twice, or has decimals after it.
_GROUPED = re.compile(
    r"(?![+-]?\d+[.,]\d+$)[+-]?\d{1,3}(?P<mark>[., '])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?"
)


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.strip().lower()))


def read_number(cell: Any, delimiter: str | None) -> float:
    """NaN for a missing value. A file with semicolons has them because its decimals have commas."""
    if isinstance(cell, int | float):
        return cell
    text = unicodedata.normalize("NFKC", "" if cell is None else str(cell))
    text = text.strip().lower().replace("−", "-")
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["mark"], "").replace(",", ".")
    if text in _MISSING:
        return math.nan
    if text in _TRUTH:
        return _TRUTH[text]
    if not _NUMBER.fullmatch(text):
        raise InputError(f'"{shorten(str(cell))}" is not a number.', "Write it like 1234.5.")
    if delimiter != ";" and _THOUSANDS.fullmatch(text):
        either = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise InputError(
            f'"{text}" is ambiguous: it could be {either}.', "Write it as one of those."
        )
    is_whole = text.lstrip("+-").isdecimal() and len(text) < 20
    return int(text) if is_whole else float(text.replace(",", "."))
