"""What a .pte file holds, read without ExecuTorch and without its weights.

It is a FlatBuffer. The numbers here are the fields' places in ExecuTorch's program.fbs.
"""

import mmap
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table

IDENTIFIER = b"ET12"
_MOST_ITEMS = 2_000_000  # in all its lists; a damaged file can claim billions
_DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64"))),
    5: "float16",
    6: "float32",
    7: "float64",
    11: "bool",
    15: "bfloat16",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}
_TENSOR, _KERNEL_CALL, _DELEGATE_CALL = 5, 1, 2
_BYTE, _INT, _LONG = number_types.Int8Flags, number_types.Int32Flags, number_types.Int64Flags
_SCALARS = {
    2: ("int", _LONG),
    3: ("bool", number_types.BoolFlags),
    4: ("float", number_types.Float64Flags),
}


@dataclass(frozen=True)
class PteValue:
    type: str
    shape: list[int] | None = None  # None unless it is a tensor
    dynamic: bool = False  # then the shape is the largest that it may have
    constant: Any = None


@dataclass(frozen=True)
class PteMethod:
    name: str
    inputs: list[PteValue]
    outputs: list[PteValue]
    delegates: dict[str, int]  # the calls to each
    operators: dict[str, int]  # the calls to each kernel outside a delegate
    planned_bytes: int  # for activations; a delegate allocates its own besides
    steps: list[str]  # the delegate or the operator of each instruction


class _Fields:
    def __init__(self, content: Any, position: int, budget: list[int]) -> None:
        self._table, self._budget = Table(content, position), budget

    def _place(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))

    def _at(self, reference: int) -> "_Fields":
        return _Fields(self._table.Bytes, self._table.Indirect(reference), self._budget)

    def _items(self, field: int, width: int) -> range:
        if not (place := self._place(field)):
            return range(0)
        start, count = self._table.Vector(place), self._table.VectorLen(place)
        self._budget[0] -= count
        if self._budget[0] < 0:
            raise ValueError("its lists are too long")
        return range(start, start + count * width, width)

    def number(self, field: int, kind: Any) -> Any:
        return self._table.GetSlot(4 + 2 * field, kind.py_type(0), kind)

    def numbers(self, field: int, kind: Any) -> list[int]:
        return [self._table.Get(kind, at) for at in self._items(field, kind.bytewidth)]

    def text(self, field: int) -> str:
        span = self._items(field, 1)
        return str(self._table.Bytes[span.start : span.stop].decode(errors="replace"))

    def table(self, field: int) -> "_Fields":
        return self._at(self._table.Pos + self._place(field))

    def tables(self, field: int) -> list["_Fields"]:
        return list(map(self._at, self._items(field, 4)))


def _value(entry: _Fields) -> PteValue:
    if (kind := entry.number(0, _BYTE)) == _TENSOR:
        tensor = entry.table(1)
        dtype = _DTYPES.get(tensor.number(0, _BYTE), "unknown")
        return PteValue(dtype, tensor.numbers(2, _INT), bool(tensor.number(8, _BYTE)))
    if kind in _SCALARS:
        name, flags = _SCALARS[kind]
        return PteValue(name, constant=entry.table(1).number(0, flags))
    return PteValue("other")


def _calls(plan: _Fields) -> Iterator[tuple[int, str]]:
    names = {
        _KERNEL_CALL: [operator.text(0) for operator in plan.tables(6)],
        _DELEGATE_CALL: [delegate.text(0) for delegate in plan.tables(7)],
    }
    for instruction in (each for chain in plan.tables(5) for each in chain.tables(2)):
        kind = instruction.number(0, _BYTE)
        yield kind, names[kind][instruction.table(1).number(0, _INT)] if kind in names else ""


def _method(plan: _Fields) -> PteMethod:
    values, calls = plan.tables(2), list(_calls(plan))
    inputs, outputs = ([_value(values[n]) for n in plan.numbers(side, _INT)] for side in (3, 4))
    delegates, operators = (
        dict(Counter(name for kind, name in calls if kind == wanted).most_common())
        for wanted in (_DELEGATE_CALL, _KERNEL_CALL)
    )
    planned = sum(plan.numbers(8, _LONG)[1:])  # the first is reserved
    steps = [name for _, name in calls]
    return PteMethod(plan.text(0), inputs, outputs, delegates, operators, planned, steps)


def read_methods(path: Path) -> dict[str, PteMethod]:
    """Raises ValueError if it is not a whole program."""
    with path.open("rb") as file:
        if file.read(8)[4:] != IDENTIFIER:
            raise ValueError(f"it does not have the identifier {IDENTIFIER.decode()}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            try:
                program = _Fields(content, struct.unpack_from("<I", content)[0], [_MOST_ITEMS])
                segments = [s.number(0, _LONG) + s.number(1, _LONG) for s in program.tables(4)]
                # The extended header says where the segments, which hold the weights, begin.
                base = struct.unpack_from("<Q", content, 24)[0] if content[8:10] == b"eh" else 0
                if base + max(segments, default=0) > len(content):
                    raise ValueError("it is truncated")
                return {method.name: method for method in map(_method, program.tables(1))}
            except (struct.error, TypeError, IndexError) as error:
                raise ValueError("it is damaged or truncated") from error
