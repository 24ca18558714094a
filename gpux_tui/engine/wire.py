"""Messages between a worker and its parent, over any pair of byte streams.

A frame is an 8-byte length, a JSON header, then the bytes of each tensor that the header lists.
"""

import datetime
import io
import json
import struct
import zlib
from dataclasses import dataclass
from decimal import Decimal
from typing import IO, Any

import numpy as np

# Whatever an interpreter prints while starting comes before this line, and is skipped.
GREETING = b"gpux-worker 1\n"
# A worker logs this before it reports a failure, so that the parent can tell where the log ends.
LOG_MARK = "\x1egpux"
_LENGTH = struct.Struct("<Q")
_JSON_SCALARS = {int, float, str, bool, type(None)}
# The cells of a table may have these types. A datetime is a date too, so it comes first.
_ISO_TYPES: dict[str, Any] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}


@dataclass(frozen=True)
class StoredTensor:
    """A .npy file on the worker's machine. The worker receives the tensor that it holds."""

    path: str


def send(stream: IO[bytes], message: Any) -> None:
    tensors: list[np.ndarray] = []
    header = json.dumps(_encode(message, tensors)).encode()
    stream.write(_LENGTH.pack(len(header)) + header)
    for tensor in tensors:
        stream.write(_byte_view(tensor).data)
    stream.flush()


def receive(stream: Any) -> Any:
    """Read the next message. Raise EOFError if the other side is gone."""
    prefix = bytearray(_LENGTH.size)
    _read_into(stream, prefix)
    (header_length,) = _LENGTH.unpack(prefix)
    header = bytearray(header_length)
    _read_into(stream, header)
    return _decode(json.loads(header), stream)


def pack(value: Any) -> bytes:
    """Return a value as compressed bytes, which take little room until a worker needs them."""
    stream = io.BytesIO()
    send(stream, value)
    return zlib.compress(stream.getbuffer(), 1)


def unpack(packed: bytes) -> Any:
    return receive(io.BytesIO(zlib.decompress(packed)))


def _holds_only_scalars(items: Any) -> bool:
    """A long list of numbers is checked far sooner than each of them could be converted."""
    return set(map(type, items)) <= _JSON_SCALARS


def _byte_view(tensor: np.ndarray) -> np.ndarray:
    return tensor.reshape(-1).view(np.uint8)


def _read_into(stream: Any, buffer: Any) -> None:
    if len(buffer) > 0 and stream.readinto(buffer) != len(buffer):
        raise EOFError


def _encode(value: Any, tensors: list[np.ndarray]) -> Any:
    """Return the value's form in the header, and append its numeric tensors to `tensors`."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OUS":  # objects, Unicode or bytes
            texts = [item.decode() if isinstance(item, bytes) else str(item) for item in value.flat]
            return {"texts": texts, "shape": value.shape}
        tensors.append(np.ascontiguousarray(value))
        return {"dtype": value.dtype.str, "shape": value.shape}
    if isinstance(value, StoredTensor):
        return {"file": value.path}
    if isinstance(value, dict):
        # It goes as pairs, since ONNX maps have integer keys and JSON objects cannot.
        return {"map": [_encode(pair, tensors) for pair in value.items()]}
    if isinstance(value, (list, tuple)):
        return value if _holds_only_scalars(value) else [_encode(item, tensors) for item in value]
    return _encode_scalar(value.item() if isinstance(value, np.generic) else value, tensors)


def _encode_scalar(value: Any, tensors: list[np.ndarray]) -> Any:
    if type(value) in _JSON_SCALARS:
        return value
    if isinstance(value, bytes):
        tensors.append(np.frombuffer(value, np.uint8))
        return {"bytes": len(value)}
    if isinstance(value, Decimal):
        return {"decimal": str(value)}
    if isinstance(value, datetime.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    for name, kind in _ISO_TYPES.items():
        if isinstance(value, kind):
            return {"iso": value.isoformat(), "type": name}
    return value


def _decode(value: Any, stream: Any) -> Any:
    """Rebuild a value from its form in the header, reading its tensors from the stream."""
    if isinstance(value, list):
        return value if _holds_only_scalars(value) else [_decode(item, stream) for item in value]
    if not isinstance(value, dict):
        return value
    if "map" in value:
        return {key: _decode(item, stream) for key, item in value["map"]}
    if "file" in value:
        return np.load(value["file"], allow_pickle=False)
    if "texts" in value:
        return np.array(value["texts"], dtype=object).reshape(value["shape"])
    if "dtype" not in value:
        return _decode_scalar(value, stream)
    tensor = np.empty(value["shape"], value["dtype"])
    _read_into(stream, _byte_view(tensor))
    return tensor


def _decode_scalar(value: dict[str, Any], stream: Any) -> Any:
    if "bytes" in value:
        content = bytearray(value["bytes"])
        _read_into(stream, content)
        return bytes(content)
    if "decimal" in value:
        return Decimal(value["decimal"])
    if "timedelta" in value:
        return datetime.timedelta(*value["timedelta"])
    return _ISO_TYPES[value["type"]].fromisoformat(value["iso"])
