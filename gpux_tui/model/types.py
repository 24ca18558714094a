"""Element types and shapes, as plain values."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import numpy as np
from onnx import TensorProto, TensorShapeProto, TypeProto, helper

Shape = tuple[int | str | None, ...]
UNKNOWN_TYPE = "unknown"
_PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
_HOST_DTYPES = {"string": "object", "bfloat16": "float32"}
_BLANK_DIMENSION_NAMES = ("", "?", "-1", "None")


@cache
def dtype_name(number: int) -> str:
    if number == TensorProto.STRING:
        return "string"
    try:
        return str(helper.tensor_dtype_to_np_dtype(number).name)
    except KeyError:
        return UNKNOWN_TYPE


def element_type(dtype: str) -> int:
    """Return ONNX's number for an element type."""
    return next(number for number in TensorProto.DataType.values() if dtype_name(number) == dtype)


def byte_size(dtype: str, elements: int) -> int | None:
    if dtype in ("string", UNKNOWN_TYPE):
        return None
    bits = elements * _PACKED_BITS.get(dtype, 8 * np.dtype(dtype).itemsize)
    return (bits + 7) // 8  # A part of a byte takes a whole one.


def host_dtype(dtype: str) -> np.dtype[Any]:
    """Return the NumPy type in which a session takes this element type."""
    return np.dtype(_HOST_DTYPES.get(dtype, dtype))


@dataclass(frozen=True, slots=True)
class ValueType:
    dtype: str = UNKNOWN_TYPE  # This is the type of the innermost elements.
    shape: Shape | None = None  # It is None when even the rank is unknown.
    container: str | None = None  # It is "sequence", "map" or "sequence of map".
    optional: bool = False
    key_dtype: str | None = None

    @property
    def sizes(self) -> tuple[int, ...] | None:
        """Give the shape of a tensor whose every dimension is known, or else None."""
        if self.container or self.shape is None:
            return None
        for size in self.shape:
            if not isinstance(size, int):
                return None
        return cast("tuple[int, ...]", self.shape)

    @property
    def size_bytes(self) -> int | None:
        sizes = self.sizes
        return None if sizes is None else byte_size(self.dtype, math.prod(sizes))

    @property
    def name(self) -> str:
        return f"{self.container} of {self.dtype}" if self.container else self.dtype


def as_text(name: str | bytes) -> str:
    """Return a name as text. Protobuf hands over a string that is not UTF-8 as bytes."""
    return name if isinstance(name, str) else name.decode(errors="replace")


def _read_dimension(dim: TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    name = as_text(dim.dim_param)
    return None if name in _BLANK_DIMENSION_NAMES else name


def read_type(proto: TypeProto) -> ValueType:
    containers = []
    optional = False
    key_dtype = None
    kind = proto.WhichOneof("value")
    while kind in ("sequence_type", "optional_type", "map_type"):
        if kind == "map_type":
            containers.append("map")
            key_dtype = dtype_name(proto.map_type.key_type)
            proto = proto.map_type.value_type
        elif kind == "sequence_type":
            containers.append("sequence")
            proto = proto.sequence_type.elem_type
        else:
            optional = True
            proto = proto.optional_type.elem_type
        kind = proto.WhichOneof("value")

    tensor = proto.sparse_tensor_type if kind == "sparse_tensor_type" else proto.tensor_type
    shape = None
    if tensor.HasField("shape"):
        shape = tuple(map(_read_dimension, tensor.shape.dim))
    container = " of ".join(containers) or None
    return ValueType(dtype_name(tensor.elem_type), shape, container, optional, key_dtype)


@dataclass(frozen=True, slots=True)
class Port:
    """A port is one of a model's inputs or outputs, as the file declares it."""

    name: str
    type: ValueType
    head_size: int | None = None  # It is set for a cache whose last axis has only a name.

    @property
    def may_hold_ids(self) -> bool:
        """Tell whether it can hold token ids. Bytes are pixels or quantized values instead."""
        return "int" in self.type.dtype and not self.type.dtype.endswith("int8")
