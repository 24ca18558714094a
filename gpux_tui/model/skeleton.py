"""Parse a model without its weights.

The file is walked at the level of protobuf's wire format. A large tensor is copied without its
payload, and a note of where that lies takes its place. The walk seeks and does not map, since a
mapped file that an exporter cuts short kills the process that reads it.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from gpux_tui.base import limits
from gpux_tui.base.errors import ModelError
from gpux_tui.base.files import require_file
from gpux_tui.base.text import format_size
from gpux_tui.model.formats import (
    DAMAGED_REMEDY,
    HEAD_BYTES,
    begins_as_onnx,
    other_format_error,
    unknown_format_error,
)

# The note is a TensorSpan, stored under this key of the tensor's external_data.
SPAN_KEY = "gpux.span"
_LARGE_BYTES = 1024
_NO_OFFSET = -1
_FIRST_IR_WITH_OPSETS = 3
_MESSAGES_PER_LEVEL = 3  # A subgraph is nested in a graph, a node and an attribute.

# These are protobuf's wire types, which the low three bits of a field's tag give.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_MAX_VARINT_BYTES = 10

# For each message of onnx.proto, these are the numbers of the fields that can lead to a tensor.
_NESTED = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
# A tensor's float_data, raw_data and double_data are little-endian arrays.
_ARRAY_PAYLOADS = {4, 9, 10}
# Its int32_data, string_data, int64_data and uint64_data have to be decoded.
_PAYLOADS = {5, 6, 7, 11, *_ARRAY_PAYLOADS}


class TensorSpan(NamedTuple):
    """A span says where a tensor's message lies in the model's file."""

    start: int
    end: int
    array_offset: int  # It is negative unless the values lie there as one plain array.

    @classmethod
    def parse(cls, text: str) -> "TensorSpan":
        start, end, array_offset = map(int, text.split(","))
        return cls(start, end, array_offset)

    def __str__(self) -> str:
        return f"{self.start},{self.end},{self.array_offset}"


class _Truncated(Exception):
    """The bytes end in the middle of a field."""


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the varint that starts at `position`, and the position after it."""
    value = 0
    for shift in range(0, 7 * _MAX_VARINT_BYTES, 7):
        if position == len(data):
            raise _Truncated
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise DecodeError


def _field_header(number: int, length: int) -> bytes:
    """Encode the tag and the length that come before a nested message."""
    tag = number << 3 | _LENGTH_DELIMITED
    encoded = bytearray()
    for value in (tag, length):
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


class _PayloadStripper:
    """Copies the messages in a file, leaving out the payloads of large tensors."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)

    def _fields(self, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """Yield each field's number, its start, the start of its content, and its end."""
        while start < end:
            # A header is at most two varints: the tag, and a length or a value.
            header = self._read(start, min(start + 2 * _MAX_VARINT_BYTES, end))
            tag, header_size = _read_varint(header, 0)
            number = tag >> 3
            wire_type = tag & 7
            if wire_type == _LENGTH_DELIMITED:
                length, header_size = _read_varint(header, header_size)
            elif wire_type == _VARINT:
                _, value_end = _read_varint(header, header_size)
                length = value_end - header_size
            elif wire_type in _FIXED_WIDTHS:
                length = _FIXED_WIDTHS[wire_type]
            else:
                raise DecodeError
            if number == 0:
                raise DecodeError
            content_start = start + header_size
            field_end = content_start + length
            if field_end > end:
                raise _Truncated
            yield number, start, content_start, field_end
            start = field_end

    def copy_message(self, kind: str, start: int, end: int, depth: int = 0) -> bytes:
        if kind == "tensor":
            return self._copy_tensor(start, end)
        if depth > _MESSAGES_PER_LEVEL * limits.GRAPH_DEPTH:
            raise RecursionError
        nested = _NESTED[kind]
        parts = []
        copied_up_to = start
        for number, field_start, content_start, field_end in self._fields(start, end):
            if field_end - content_start > _LARGE_BYTES and number in nested:
                content = self.copy_message(nested[number], content_start, field_end, depth + 1)
                parts.append(self._read(copied_up_to, field_start))
                parts.append(_field_header(number, len(content)))
                parts.append(content)
                copied_up_to = field_end
        parts.append(self._read(copied_up_to, end))
        return b"".join(parts)

    def _copy_tensor(self, start: int, end: int) -> bytes:
        parts = []
        payload_count = 0
        array_offset = _NO_OFFSET
        for number, field_start, content_start, field_end in self._fields(start, end):
            if number in _PAYLOADS:
                payload_count += 1
                is_one_array = payload_count == 1 and number in _ARRAY_PAYLOADS
                array_offset = content_start if is_one_array else _NO_OFFSET
            else:
                parts.append(self._read(field_start, field_end))
        if payload_count:
            note = TensorProto(data_location=TensorProto.EXTERNAL)
            note.external_data.add(key=SPAN_KEY, value=str(TensorSpan(start, end, array_offset)))
            parts.append(note.SerializeToString())
        return b"".join(parts)


def read_skeleton(path: Path) -> ModelProto:
    """Parse a model, with a note in place of the payload of each large tensor."""
    require_file(path)
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        size = file.seek(0, os.SEEK_END)
        try:
            proto = ModelProto.FromString(_PayloadStripper(file).copy_message("model", 0, size))
        except _Truncated:
            if begins_as_onnx(head):
                raise _truncated_error(path, head, size) from None
            raise _not_a_model_error(path, head) from None
        except DecodeError as error:
            if "depth" in str(error).lower():
                raise _too_deep_error(path) from None
            raise _not_a_model_error(path, head) from None
        except RecursionError:
            raise _too_deep_error(path) from None

    if not proto.ir_version:
        raise _not_a_model_error(path, head)
    lacks_opsets = proto.ir_version >= _FIRST_IR_WITH_OPSETS and not proto.opset_import
    if lacks_opsets or not proto.HasField("graph"):
        raise _truncated_error(path, head, size)
    return proto


def _not_a_model_error(path: Path, head: bytes) -> ModelError:
    return other_format_error(path, head) or unknown_format_error(path, head)


def _truncated_error(path: Path, head: bytes, size: int) -> ModelError:
    return other_format_error(path, head) or ModelError(
        f"{path.name} appears to be truncated at {format_size(size)}.",
        "Wait until it is fully written, or download it again.",
    )


def _too_deep_error(path: Path) -> ModelError:
    cause = f"{path.name} nests graphs more than {limits.GRAPH_DEPTH} deep."
    return ModelError(cause, DAMAGED_REMEDY)
