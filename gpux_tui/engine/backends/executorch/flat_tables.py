"""Reading the tables of a FlatBuffer by field number, with no generated code."""

import struct
from typing import Any

from flatbuffers.table import Table

_MAX_ITEMS = 2_000_000  # This counts all the vectors together. A damaged file can claim billions.
_REFERENCE_BYTES = 4


class _ItemBudget:
    """A count of the items that all the tables of one file may still read."""

    def __init__(self) -> None:
        self._remaining = _MAX_ITEMS

    def spend(self, count: int) -> None:
        self._remaining -= count
        if self._remaining < 0:
            raise ValueError("its lists are too long")


def _vtable_slot(field: int) -> int:
    # A vtable starts with two 2-byte sizes, and then has a 2-byte offset for each field.
    return 4 + 2 * field


class FlatTable:
    """One table. A `kind` is one of the classes in `flatbuffers.number_types`."""

    def __init__(self, content: Any, position: int, budget: _ItemBudget) -> None:
        self._table = Table(content, position)
        self._budget = budget

    def number(self, field: int, kind: Any) -> Any:
        default = kind.py_type(0)
        return self._table.GetSlot(_vtable_slot(field), default, kind)

    def numbers(self, field: int, kind: Any) -> list[int]:
        positions = self._item_positions(field, kind.bytewidth)
        return [self._table.Get(kind, position) for position in positions]

    def text(self, field: int) -> str:
        positions = self._item_positions(field, 1)
        content: bytes = self._table.Bytes[positions.start : positions.stop]
        return content.decode(errors="replace")

    def table(self, field: int) -> "FlatTable":
        return self._follow(self._table.Pos + self._offset(field))

    def tables(self, field: int) -> list["FlatTable"]:
        positions = self._item_positions(field, _REFERENCE_BYTES)
        return [self._follow(position) for position in positions]

    def _offset(self, field: int) -> int:
        """Return where a field is, relative to the table, or 0 if it is absent."""
        return int(self._table.Offset(_vtable_slot(field)))

    def _follow(self, reference: int) -> "FlatTable":
        return FlatTable(self._table.Bytes, self._table.Indirect(reference), self._budget)

    def _item_positions(self, field: int, item_bytes: int) -> range:
        """Return where each item of a vector starts."""
        offset = self._offset(field)
        if offset == 0:
            return range(0)
        start = self._table.Vector(offset)
        count = self._table.VectorLen(offset)
        self._budget.spend(count)
        return range(start, start + count * item_bytes, item_bytes)


def root_table(content: Any) -> FlatTable:
    (position,) = struct.unpack_from("<I", content)
    return FlatTable(content, position, _ItemBudget())
