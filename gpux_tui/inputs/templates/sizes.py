"""Upper bounds on the memory that an operation of a template can need.

Sizes are in characters, of at most four bytes each. An operation that is not listed here is taken
to multiply the sizes of its arguments, as `center`, `translate` and `slice` can.
"""

import math
import re
import string
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MethodType
from typing import Any

from jinja2.exceptions import SecurityError

from gpux_tui.base import limits

_ESCAPE_FACTOR = 6  # One character can become this many when it is quoted or escaped.
_ITEM_SIZE = 24  # This covers a small object and its slot in a list.
_MAX_FLOAT_LENGTH = 400
_MAX_INTEGER_BITS = 4096  # Arithmetic on longer integers is slow.
_LINE_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_WIDTH_FROM_VALUE = "it takes a format's width from a value"

# An estimate takes the arguments of an operation, and returns the size that it can need.
_Estimate = Callable[..., int]


def size_of(value: Any) -> int:
    """Return the size of a value and all that it contains. A repeated part counts each time."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        raise SecurityError("it makes a number that is too large")
    if isinstance(value, MethodType):
        return _ITEM_SIZE + size_of(value.__self__)  # A method is written with its object.
    if isinstance(value, range):
        return _ITEM_SIZE * len(value)
    if isinstance(value, Mapping):
        return size_of(value.keys()) + size_of(value.values())
    if not isinstance(value, Collection):
        return _ITEM_SIZE
    size = _ITEM_SIZE * (len(value) + 1)
    for item in value:
        size += size_of(item)
        if size > limits.TEMPLATE_CHARACTERS:
            break
    return size


def written_size(value: Any) -> int:
    """Return the size that a value can have as text."""
    if type(value) is str:
        return len(value)
    return _ESCAPE_FACTOR * size_of(value)


def selection_size(value: Any) -> int:
    """Return the size of a selection from a value. It shares the items, so they do not count."""
    return _ITEM_SIZE * _item_count(value)


def _item_count(value: Any) -> int:
    return len(value) if isinstance(value, Collection) else 1


def _magnitude(value: Any) -> int:
    """Return the factor by which an argument can grow a result. A number may be a width."""
    if isinstance(value, int):
        return max(abs(value), 1)
    return max(size_of(value), 1)


def _total_magnitude(values: Sequence[Any]) -> int:
    return sum(_magnitude(value) for value in values)


def _copy_size(*values: Any) -> int:
    return sum(map(written_size, values))


def _escape_size(*values: Any) -> int:
    return _ESCAPE_FACTOR * size_of(values)


def _new_items_size(value: Any, *others: Any) -> int:
    """Estimate an operation that makes a new item for each of the value's, as `map` does."""
    return selection_size(value) + size_of(value) + size_of(others)


def _split_size(text: str, separator: Any = None, *_: Any) -> int:
    if isinstance(separator, str) and separator:
        return len(text) + _ITEM_SIZE * (text.count(separator) + 1)
    # At worst, every second character is a space.
    return len(text) + _ITEM_SIZE * len(text) // 2


def _replace_size(text: Any, old: Any, new: Any, *_: Any) -> int:
    if isinstance(text, str) and isinstance(old, str):
        replacements = text.count(old)
    else:
        replacements = written_size(text) + 1
    return written_size(text) + replacements * _escape_size(new)


def _join_filter_size(items: Any, separator: Any = "", *_: Any) -> int:
    is_list_of_texts = type(items) is list and all(type(item) is str for item in items)
    if is_list_of_texts and type(separator) is str:
        items_size = size_of(items)
    else:
        items_size = _escape_size(items)
    return items_size + _item_count(items) * (_ITEM_SIZE + written_size(separator))


def _join_method_size(separator: Any, items: Any) -> int:
    return _join_filter_size(items, separator)


def _per_line_size(text: Any, *options: Any) -> int:
    """Estimate an operation that adds something to each line, as `indent` does."""
    if isinstance(text, str):
        line_breaks = sum(text.count(character) for character in _LINE_BREAKS)
    else:
        line_breaks = size_of(text)
    return written_size(text) + (line_breaks + 2) * (_ITEM_SIZE + _total_magnitude(options))


def _json_indent_levels(value: Any, depth: int = 1) -> int:
    """Return the sum of the depths of the lines that a value has as indented JSON."""
    items = value.values() if isinstance(value, Mapping) else value
    if isinstance(items, str) or not isinstance(items, Collection):
        return depth
    brackets = 2 * depth
    return brackets + sum(_json_indent_levels(item, depth + 1) for item in items)


def _json_size(value: Any, *options: Any) -> int:
    return _escape_size(value) + _json_indent_levels(value) * _total_magnitude(options)


def _format_size(pattern: Any, *values: Any) -> int:
    # Every number in the pattern may be a width, and every field may take the largest value.
    text = pattern.decode("latin-1") if isinstance(pattern, bytes) else str(pattern)
    widths = sum(int(digits) for digits in re.findall(r"\d+", text))
    fields = text.count("%") + text.count("{")
    return len(text) + widths + fields * (_MAX_FLOAT_LENGTH + _escape_size(*values))


def _percent_format_size(pattern: Any, *values: Any) -> int:
    if re.search(r"[-%#0 +.)]\*", str(pattern)):  # This matches a field such as %*d.
        raise SecurityError(_WIDTH_FROM_VALUE)
    return _format_size(pattern, *values)


def brace_format_size(pattern: str, *values: Any) -> int:
    for _, _, format_spec, _ in string.Formatter().parse(pattern):
        if format_spec and "{" in format_spec:
            raise SecurityError(_WIDTH_FROM_VALUE)
    return _format_size(pattern, *values)


def _worst_case_size(value: Any, *others: Any) -> int:
    return _ITEM_SIZE * (size_of(value) + 1) * math.prod(map(_magnitude, others))


_FILTER_ESTIMATES: dict[str, _Estimate] = {
    "capitalize": _copy_size,
    "dictsort": _new_items_size,
    "e": _escape_size,
    "escape": _escape_size,
    "float": _copy_size,
    "forceescape": _escape_size,
    "format": _percent_format_size,
    "groupby": _new_items_size,
    "indent": _per_line_size,
    "int": _copy_size,
    "items": _new_items_size,
    "join": _join_filter_size,
    "lower": _copy_size,
    "map": _new_items_size,
    "max": _new_items_size,
    "min": _new_items_size,
    "replace": _replace_size,
    "safe": _copy_size,
    "sort": _new_items_size,
    "string": _copy_size,
    "tojson": _json_size,
    "trim": _copy_size,
    "truncate": _copy_size,
    "unique": _new_items_size,
    "upper": _copy_size,
}
_METHOD_ESTIMATES: dict[str, _Estimate] = {
    "capitalize": _copy_size,
    "copy": _copy_size,
    "join": _join_method_size,
    "lower": _copy_size,
    "lstrip": _copy_size,
    "partition": _copy_size,
    "removeprefix": _copy_size,
    "removesuffix": _copy_size,
    "replace": _replace_size,
    "rpartition": _copy_size,
    "rsplit": _split_size,
    "rstrip": _copy_size,
    "split": _split_size,
    "splitlines": _per_line_size,
    "strip": _copy_size,
    "title": _copy_size,
    "upper": _copy_size,
}
# These estimates hold only if this many of their arguments come in order.
_ORDERED_ARGUMENTS: dict[_Estimate, int] = {_replace_size: 3, _join_filter_size: 2, _split_size: 2}
SELECTING_FILTERS = frozenset({"list", "select", "reject", "selectattr", "rejectattr", "reverse"})
# These give a number, or a value that is there already.
FREE_FILTERS = frozenset({"length", "count", "first", "last", "default", "d"})
FREE_METHODS = frozenset(
    {"get", "items", "keys", "values", "startswith", "endswith", "find", "rfind", "index", "count"}
)


def _call_size(estimate: _Estimate, values: Sequence[Any], named: Mapping[str, Any]) -> int:
    if named and len(values) < _ORDERED_ARGUMENTS.get(estimate, 0):
        estimate = _worst_case_size  # Named arguments may come in any order.
    return estimate(*values, *named.values())


def filter_size(name: str, values: Sequence[Any], named: Mapping[str, Any]) -> int:
    """Estimate a call of a filter. The first of the values is the one that it works on."""
    return _call_size(_FILTER_ESTIMATES.get(name, _worst_case_size), values, named)


def method_size(name: str, values: Sequence[Any], named: Mapping[str, Any]) -> int:
    """Estimate a call of a method. The first of the values is the method's object."""
    return _call_size(_METHOD_ESTIMATES.get(name, _worst_case_size), values, named)


def operator_size(operator: str, left: Any, right: Any) -> int:
    if operator == "%" and isinstance(left, str | bytes):
        return _percent_format_size(left, right)
    if operator == "**":
        raise SecurityError("its result of ** may be too large")
    if operator == "*" and isinstance(left, Collection):
        return size_of(left) * _magnitude(right)
    if operator == "*" and isinstance(right, Collection):
        return size_of(right) * _magnitude(left)
    return size_of(left) + size_of(right)
