"""What a .pte file holds, read without ExecuTorch and without its weights.

It is a FlatBuffer, whose schema is ExecuTorch's program.fbs.
"""

import mmap
import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from flatbuffers.number_types import BoolFlags, Float64Flags, Int8Flags, Int32Flags, Int64Flags

from .flat_tables import FlatTable, root_table

IDENTIFIER = b"ET12"
_IDENTIFIER_BYTES = slice(4, 8)
_EXTENDED_HEADER_BYTES = slice(8, 10)
_SEGMENT_BASE_POSITION = 24

# These are the numbers of the fields in the schema's tables.
_PROGRAM_PLANS = 1
_PROGRAM_SEGMENTS = 4
_SEGMENT_OFFSET = 0
_SEGMENT_SIZE = 1
_PLAN_VALUES = 2
_PLAN_INPUTS = 3
_PLAN_OUTPUTS = 4
_PLAN_CHAINS = 5
_PLAN_OPERATORS = 6
_PLAN_DELEGATES = 7
_PLAN_BUFFER_SIZES = 8
_CHAIN_INSTRUCTIONS = 2
_TENSOR_DTYPE = 0
_TENSOR_SIZES = 2
_TENSOR_DYNAMISM = 8
_CALL_INDEX = 0
_SCALAR_VALUE = 0
_NAME = 0  # A plan, an operator and a delegate all start with their name.
_UNION_KIND = 0  # A value and an instruction are both unions.
_UNION_CONTENT = 1

# These are the members of its unions and enums.
_KERNEL_CALL = 1
_DELEGATE_CALL = 2
_TENSOR = 5
_SCALARS = {2: ("int", Int64Flags), 3: ("bool", BoolFlags), 4: ("float", Float64Flags)}
_DTYPES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    11: "bool",
    15: "bfloat16",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}


@dataclass(frozen=True)
class PteValue:
    type: str
    shape: list[int] | None = None  # Only a tensor has a shape.
    dynamic: bool = False  # If it is dynamic, the shape is the largest that it may have.
    constant: Any = None


@dataclass(frozen=True)
class PteMethod:
    name: str
    inputs: list[PteValue]
    outputs: list[PteValue]
    delegates: dict[str, int]  # This counts the calls to each delegate.
    operators: dict[str, int]  # This counts the calls to each kernel outside a delegate.
    planned_bytes: int  # These are for activations. A delegate allocates more of its own.
    steps: list[str]  # Each instruction has the name of its delegate or operator here.


class _Instruction(NamedTuple):
    kind: int
    callee: str  # This is empty for an instruction that calls nothing, such as a jump.


def read_methods(path: Path) -> dict[str, PteMethod]:
    """Return a file's methods by name. Raise ValueError if it is not a whole program."""
    with path.open("rb") as file:
        header = file.read(_IDENTIFIER_BYTES.stop)
        if header[_IDENTIFIER_BYTES] != IDENTIFIER:
            raise ValueError(f"it does not have the identifier {IDENTIFIER.decode()}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            try:
                program = root_table(content)
                _require_segments(program, content)
                methods = [_read_method(plan) for plan in program.tables(_PROGRAM_PLANS)]
            except (struct.error, TypeError, IndexError) as error:
                raise ValueError("it is damaged or truncated") from error
    return {method.name: method for method in methods}


def _require_segments(program: FlatTable, content: mmap.mmap) -> None:
    """Raise if the file ends before its segments, which hold the weights, do."""
    ends = [
        segment.number(_SEGMENT_OFFSET, Int64Flags) + segment.number(_SEGMENT_SIZE, Int64Flags)
        for segment in program.tables(_PROGRAM_SEGMENTS)
    ]
    base = 0
    if content[_EXTENDED_HEADER_BYTES] == b"eh":  # That header says where the segments begin.
        (base,) = struct.unpack_from("<Q", content, _SEGMENT_BASE_POSITION)
    if base + max(ends, default=0) > len(content):
        raise ValueError("it is truncated")


def _read_method(plan: FlatTable) -> PteMethod:
    values = plan.tables(_PLAN_VALUES)
    instructions = _read_instructions(plan)
    buffer_sizes = plan.numbers(_PLAN_BUFFER_SIZES, Int64Flags)
    return PteMethod(
        name=plan.text(_NAME),
        inputs=[_read_value(values[index]) for index in plan.numbers(_PLAN_INPUTS, Int32Flags)],
        outputs=[_read_value(values[index]) for index in plan.numbers(_PLAN_OUTPUTS, Int32Flags)],
        delegates=_count_calls(instructions, _DELEGATE_CALL),
        operators=_count_calls(instructions, _KERNEL_CALL),
        planned_bytes=sum(buffer_sizes[1:]),  # The first is reserved.
        steps=[instruction.callee for instruction in instructions],
    )


def _read_value(value: FlatTable) -> PteValue:
    kind = value.number(_UNION_KIND, Int8Flags)
    if kind == _TENSOR:
        tensor = value.table(_UNION_CONTENT)
        return PteValue(
            type=_DTYPES.get(tensor.number(_TENSOR_DTYPE, Int8Flags), "unknown"),
            shape=tensor.numbers(_TENSOR_SIZES, Int32Flags),
            dynamic=bool(tensor.number(_TENSOR_DYNAMISM, Int8Flags)),
        )
    if kind in _SCALARS:
        type_name, number_kind = _SCALARS[kind]
        scalar = value.table(_UNION_CONTENT)
        return PteValue(type_name, constant=scalar.number(_SCALAR_VALUE, number_kind))
    return PteValue("other")


def _read_instructions(plan: FlatTable) -> list[_Instruction]:
    callees = {
        _KERNEL_CALL: [operator.text(_NAME) for operator in plan.tables(_PLAN_OPERATORS)],
        _DELEGATE_CALL: [delegate.text(_NAME) for delegate in plan.tables(_PLAN_DELEGATES)],
    }
    instructions = []
    for chain in plan.tables(_PLAN_CHAINS):
        for instruction in chain.tables(_CHAIN_INSTRUCTIONS):
            kind = instruction.number(_UNION_KIND, Int8Flags)
            callee = ""
            if kind in callees:
                index = instruction.table(_UNION_CONTENT).number(_CALL_INDEX, Int32Flags)
                callee = callees[kind][index]
            instructions.append(_Instruction(kind, callee))
    return instructions


def _count_calls(instructions: list[_Instruction], kind: int) -> dict[str, int]:
    """Count the calls of one kind to each callee, the most frequent first."""
    callees = [instruction.callee for instruction in instructions if instruction.kind == kind]
    return dict(Counter(callees).most_common())
