"""Parse a model without its weights.

The file is walked at the level of protobuf's wire format. A large tensor is copied without its
payload, and a note of where that lies takes its place. The walk seeks and does not map, since a
mapped file that an exporter cuts short kills the process that reads it.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from gpux_tui.base import limits
from gpux_tui.base.errors import ModelError
from gpux_tui.base.files import require_file
from gpux_tui.base.text import format_size
from gpux_tui.model.formats import AGAIN, HEAD_BYTES, begins_as_onnx, other_format, unknown_format

# The external_data key of the note: "tensor start, tensor end, offset of its plain bytes or -1".
SPAN_KEY = "gpux.span"
_LARGE_BYTES = 1024
_VARINT, _BYTES = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
# For each message of onnx.proto, the fields that can lead to a tensor.
_NESTED = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_PLAIN_PAYLOADS = {4, 9, 10}  # float_data, raw_data and double_data: little-endian arrays
_PAYLOADS = {5, 6, 7, 11, *_PLAIN_PAYLOADS}


class _CutShort(Exception):
    pass


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if position == len(data):
            raise _CutShort
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise DecodeError


def _length_prefix(number: int, length: int) -> bytes:
    encoded = bytearray()
    for value in (number << 3 | _BYTES, length):
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


class _Walker:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)

    def _fields(self, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """Each field's number, and where it starts, where its content starts, and its end."""
        while start < end:
            head = self._read(start, min(start + 20, end))
            tag, used = _varint(head, 0)
            if tag & 7 == _BYTES:
                length, used = _varint(head, used)
            elif tag & 7 == _VARINT:
                length = _varint(head, used)[1] - used
            elif (length := _FIXED_WIDTHS.get(tag & 7, 0)) == 0:
                raise DecodeError
            if tag >> 3 == 0:
                raise DecodeError
            if start + used + length > end:
                raise _CutShort
            yield tag >> 3, start, start + used, start + used + length
            start += used + length

    def message(self, kind: str, start: int, end: int, depth: int = 0) -> bytes:
        if kind == "tensor":
            return self._tensor(start, end)
        if depth > 3 * limits.GRAPH_DEPTH:  # a graph, a node and an attribute for each level
            raise RecursionError
        parts = []
        for number, first, content, last in self._fields(start, end):
            if last - content > _LARGE_BYTES and number in _NESTED[kind]:
                inner = self.message(_NESTED[kind][number], content, last, depth + 1)
                parts += [self._read(start, first), _length_prefix(number, len(inner)), inner]
                start = last
        return b"".join([*parts, self._read(start, end)])

    def _tensor(self, start: int, end: int) -> bytes:
        kept, payloads, offset = [], 0, -1
        for number, first, content, last in self._fields(start, end):
            if number in _PAYLOADS:
                payloads += 1
                offset = content if payloads == 1 and number in _PLAIN_PAYLOADS else -1
            else:
                kept.append(self._read(first, last))
        if payloads:
            note = TensorProto(data_location=TensorProto.EXTERNAL)
            note.external_data.add(key=SPAN_KEY, value=f"{start},{end},{offset}")
            return b"".join([*kept, note.SerializeToString()])
        return b"".join(kept)


def read_skeleton(path: Path) -> ModelProto:
    require_file(path)
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        size = file.seek(0, 2)
        other = other_format(path, head)
        not_a_model = other or unknown_format(path, head)
        cut_short = other or ModelError(
            f"{path.name} appears to be truncated at {format_size(size)}.",
            "Wait until it is fully written, or download it again.",
        )
        too_deep = ModelError(
            f"{path.name} nests graphs more than {limits.GRAPH_DEPTH} deep.", AGAIN
        )
        try:
            proto = ModelProto.FromString(_Walker(file).message("model", 0, size))
        except _CutShort:
            raise (cut_short if begins_as_onnx(head) else not_a_model) from None
        except DecodeError as error:
            raise (too_deep if "depth" in str(error).lower() else not_a_model) from None
        except RecursionError:
            raise too_deep from None
    if not proto.ir_version:
        raise not_a_model
    if not proto.HasField("graph") or (proto.ir_version >= 3 and not proto.opset_import):
        raise cut_short
    return proto
