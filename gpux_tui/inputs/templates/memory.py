"""How much memory a template's next operation can need, and how much a render holds already.

Sizes are in characters, of at most four bytes each. An operation that is not listed here is taken
to multiply the sizes of its arguments, as `center`, `translate` and `slice` can.
"""

import math
import re
import string
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MethodType
from typing import Any

from jinja2.exceptions import SecurityError

from gpux_tui.base import limits

_ESCAPED = 6  # characters that one can become when it is quoted or escaped
_ITEM = 24  # a small object, and its place in a list
SMALL = 256
_LINE_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_NUMBER = 400  # the longest that a float is written
_INTEGER_BITS = 4096  # arithmetic on longer ones is slow


def size_of(value: Any) -> int:
    """The size of a value and all that it contains. A part that occurs twice counts twice."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, int) and value.bit_length() > _INTEGER_BITS:
        raise SecurityError("it makes a number that is too large")
    if isinstance(value, MethodType):
        return _ITEM + size_of(value.__self__)  # which is written with it
    if isinstance(value, range):
        return _ITEM * len(value)
    if isinstance(value, Mapping):
        return size_of(value.keys()) + size_of(value.values())
    if not isinstance(value, Collection):
        return _ITEM
    size = _ITEM * (len(value) + 1)
    for item in value:
        size += size_of(item)
        if size > limits.TEMPLATE_CHARACTERS:
            break
    return size


def written_size(value: Any) -> int:
    """The size of the value as text."""
    return len(value) if type(value) is str else _ESCAPED * size_of(value)


def _count(value: Any) -> int:
    return len(value) if isinstance(value, Collection) else 1


def _magnitude(value: Any) -> int:
    """A number may be a width or a count."""
    return max(abs(value) if isinstance(value, int) else size_of(value), 1)


def _copied(*values: Any) -> int:
    return sum(map(written_size, values))


def _escaped(*values: Any) -> int:
    return _ESCAPED * size_of(values)


def selection_size(value: Any) -> int:
    """A selection shares its items with the value, so it is not measured to its depth."""
    return _ITEM * _count(value)


def _itemized(value: Any, *others: Any) -> int:
    return selection_size(value) + size_of(value) + size_of(others)


def _split(text: str, separator: Any = None, *_: Any) -> int:
    if isinstance(separator, str) and separator:
        return len(text) + _ITEM * (text.count(separator) + 1)
    return len(text) + _ITEM * len(text) // 2


def _replaced(text: Any, old: Any, new: Any, *_: Any) -> int:
    is_plain = isinstance(text, str) and isinstance(old, str)
    places = text.count(old) if is_plain else written_size(text) + 1
    return written_size(text) + places * _escaped(new)


def _joined(items: Any, separator: Any = "", *_: Any) -> int:
    is_plain = type(separator) is str and type(items) is list and {*map(type, items)} <= {str}
    text = size_of(items) if is_plain else _escaped(items)
    return text + _count(items) * (_ITEM + written_size(separator))


def _joined_by(separator: Any, items: Any) -> int:
    return _joined(items, separator)


def _indented(text: Any, *options: Any) -> int:
    breaks = sum(map(text.count, _LINE_BREAKS)) if isinstance(text, str) else size_of(text)
    return written_size(text) + (breaks + 2) * (_ITEM + sum(map(_magnitude, options)))


def _lines(value: Any, depth: int = 1) -> int:
    """The sum of the depths of its JSON's lines."""
    items = value.values() if isinstance(value, Mapping) else value
    if isinstance(items, str) or not isinstance(items, Collection):
        return depth
    return 2 * depth + sum(_lines(item, depth + 1) for item in items)


def _as_json(value: Any, *options: Any) -> int:
    return _escaped(value) + _lines(value) * sum(map(_magnitude, options))


def _formatted(pattern: Any, *values: Any) -> int:
    """Every number in the pattern may be a width, and every field may take the largest value."""
    text = pattern.decode("latin-1") if isinstance(pattern, bytes) else str(pattern)
    widths = sum(map(int, re.findall(r"\d+", text)))
    fields = text.count("%") + text.count("{")
    return len(text) + widths + fields * (_NUMBER + _escaped(*values))


def _percent_formatted(pattern: Any, *values: Any) -> int:
    if re.search(r"[-%#0 +.)]\*", str(pattern)):
        raise SecurityError("it takes a format's width from a value")
    return _formatted(pattern, *values)


def brace_formatted(pattern: str, *values: Any) -> int:
    if any("{" in (spec or "") for _, _, spec, _ in string.Formatter().parse(pattern)):
        raise SecurityError("it takes a format's width from a value")
    return _formatted(pattern, *values)


def _multiplied(value: Any, *others: Any) -> int:
    return _ITEM * (size_of(value) + 1) * math.prod(map(_magnitude, others))


Estimate = Callable[..., int]
_CASES = ("lower", "upper", "capitalize")
_ITEMIZING = ("map", "items", "sort", "dictsort", "unique", "min", "max", "groupby")
SELECTIONS = frozenset({"list", "select", "reject", "selectattr", "rejectattr", "reverse"})
FILTERS: dict[str, Estimate] = {
    **dict.fromkeys(("trim", "string", "safe", "int", "float", "truncate", *_CASES), _copied),
    **dict.fromkeys(("e", "escape", "forceescape"), _escaped),
    **dict.fromkeys(_ITEMIZING, _itemized),
    "replace": _replaced,
    "join": _joined,
    "indent": _indented,
    "tojson": _as_json,
    "format": _percent_formatted,
}
_COPYING = ("strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "partition", "rpartition")
METHODS: dict[str, Estimate] = {
    "split": _split,
    "rsplit": _split,
    "splitlines": _indented,
    "replace": _replaced,
    "join": _joined_by,
}
METHODS |= dict.fromkeys((*_COPYING, *_CASES, "title", "copy"), _copied)
_POSITIONAL: dict[Estimate | None, int] = {_replaced: 3, _joined: 2, _split: 2}
# These give a number, or a value that is there already.
FREE_FILTERS = frozenset({"length", "count", "first", "last", "default", "d"})
FREE_METHODS = frozenset(
    {"get", "items", "keys", "values", "startswith", "endswith", "find", "rfind", "index", "count"}
)


def call_size(estimate: Estimate | None, values: Sequence[Any], named: Mapping[str, Any]) -> int:
    """The first value is the one that is worked on. Named arguments may come in any order."""
    if len(values) < _POSITIONAL.get(estimate, 0) and named:
        estimate = None
    return (estimate or _multiplied)(*values, *named.values())


def operator_size(operator: str, left: Any, right: Any) -> int:
    if operator == "%" and isinstance(left, str | bytes):
        return _percent_formatted(left, right)
    if operator == "**":
        raise SecurityError("its result of ** may be too large")
    if operator == "*" and isinstance(left, Collection):
        return size_of(left) * _magnitude(right)
    if operator == "*" and isinstance(right, Collection):
        return size_of(right) * _magnitude(left)
    return size_of(left) + size_of(right)


class Memory:
    """The values that one render has made, and may still use."""

    def __init__(self) -> None:
        self._held: dict[int, tuple[Any, int]] = {}
        self._sums: dict[int, int] = {}  # the sizes of those that are sums of lists
        self._size = 0

    def _drop_unused(self) -> None:
        """A template that builds its text by adding to it leaves each earlier text behind."""
        for key in reversed(list(self._held)):
            if sys.getrefcount(self._held[key][0]) <= 2:  # the entry's, and the argument's
                self._size -= self._held.pop(key)[1]
                self._sums.pop(key, None)

    def require(self, size: int) -> None:
        if self._size + size > limits.TEMPLATE_CHARACTERS:
            self._drop_unused()
        if self._size + size > limits.TEMPLATE_CHARACTERS:
            raise SecurityError(
                f"it needs room for more than {limits.TEMPLATE_CHARACTERS:,} characters"
            )

    def add_lists(self, left: list[Any], right: list[Any]) -> list[Any]:
        """A template appends by adding, so the list is not measured again each time."""
        size = sum(self._sums.get(id(each)) or size_of(each) for each in (left, right))
        self.require(size)
        total = left + right
        self.hold(total, selection_size(total))
        if id(total) in self._held:
            self._sums[id(total)] = size
        return total

    def hold(self, value: Any, size: int) -> Any:
        """Count the value for as long as it is in use. Time bounds the number of small ones."""
        if size > SMALL and id(value) not in self._held:
            self.require(size)
            self._held[id(value)] = (value, size)
            self._size += size
        return value
