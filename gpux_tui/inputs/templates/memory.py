"""Counting the memory that one render of a template holds, in characters."""

import sys
from typing import Any

from jinja2.exceptions import SecurityError

from gpux_tui.base import limits
from gpux_tui.inputs.templates.sizes import selection_size, size_of

# Values up to this size are not counted, since the limit on time bounds their number.
MAX_UNCOUNTED_SIZE = 256
# A value that the template no longer uses is held only by us, and by getrefcount's argument.
_REFERENCES_WHEN_UNUSED = 2


class RenderMemory:
    """The values that one render has made and may still use. Each map's keys are their ids."""

    def __init__(self) -> None:
        self._values: dict[int, Any] = {}
        self._sizes: dict[int, int] = {}
        self._deep_list_sizes: dict[int, int] = {}  # Only the results of `add_lists` have one.
        self._total_size = 0

    def _has_room(self, size: int) -> bool:
        return self._total_size + size <= limits.TEMPLATE_CHARACTERS

    def _drop_unused(self) -> None:
        """Forget unused values, such as the earlier texts of a template that keeps appending."""
        for key in reversed(list(self._values)):
            if sys.getrefcount(self._values[key]) <= _REFERENCES_WHEN_UNUSED:
                del self._values[key]
                self._total_size -= self._sizes.pop(key)
                self._deep_list_sizes.pop(key, None)

    def require(self, size: int) -> None:
        """Raise unless there is room for this size beside the values that are in use."""
        if self._has_room(size):
            return
        self._drop_unused()
        if not self._has_room(size):
            limit = limits.TEMPLATE_CHARACTERS
            raise SecurityError(f"it needs room for more than {limit:,} characters")

    def hold(self, value: Any, size: int) -> Any:
        """Count the value for as long as it is in use, and return it."""
        if size > MAX_UNCOUNTED_SIZE and id(value) not in self._values:
            self.require(size)
            self._values[id(value)] = value
            self._sizes[id(value)] = size
            self._total_size += size
        return value

    def add_lists(self, left: list[Any], right: list[Any]) -> list[Any]:
        """Return the sum of two lists, and remember its size.

        A template appends by adding, and measuring the whole list each time would be slow.
        """
        size = self._deep_size(left) + self._deep_size(right)
        self.require(size)
        joined = left + right
        self.hold(joined, selection_size(joined))
        if id(joined) in self._values:
            self._deep_list_sizes[id(joined)] = size
        return joined

    def _deep_size(self, items: list[Any]) -> int:
        return self._deep_list_sizes.get(id(items)) or size_of(items)
