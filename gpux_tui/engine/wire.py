"""Messages between a worker and its parent, over any pair of byte streams.

A frame is an 8-byte length, a JSON header, then the bytes of each tensor that the header lists.
"""

import json
import struct
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

# Whatever an interpreter prints while starting comes before this line, and is skipped.
GREETING = b"gpux-worker 1\n"
# Written to the log before a failure's reply, so that the parent knows it has read all of the log.
LOG_MARK = "\x1egpux"
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class StoredTensor:
    """A .npy file on the worker's machine. It arrives as the tensor that it holds."""

    path: str


def send(stream: IO[bytes], message: Any) -> None:
    tensors: list[np.ndarray] = []
    header = json.dumps(_encode(message, tensors)).encode()
    stream.write(_LENGTH.pack(len(header)) + header)
    for tensor in tensors:
        stream.write(tensor.reshape(-1).view(np.uint8).data)
    stream.flush()


def receive(stream: Any) -> Any:
    """The next message. Raises EOFError when the other side is gone."""
    (length,) = _LENGTH.unpack(_fill(stream, bytearray(_LENGTH.size)))
    return _decode(json.loads(_fill(stream, bytearray(length))), stream)


def _fill(stream: Any, buffer: Any) -> Any:
    if len(buffer) and stream.readinto(buffer) != len(buffer):
        raise EOFError
    return buffer


def _encode(value: Any, tensors: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OUS":
            texts = [item.decode() if isinstance(item, bytes) else str(item) for item in value.flat]
            return {"texts": texts, "shape": value.shape}
        tensors.append(np.ascontiguousarray(value))
        return {"dtype": value.dtype.str, "shape": value.shape}
    if isinstance(value, StoredTensor):
        return {"file": value.path}
    if isinstance(value, dict):  # as pairs, since ONNX maps have integer keys
        return {"map": [_encode(pair, tensors) for pair in value.items()]}
    if isinstance(value, (list, tuple)):
        return [_encode(item, tensors) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, stream: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item, stream) for item in value]
    if not isinstance(value, dict):
        return value
    if "map" in value:
        return {key: _decode(item, stream) for key, item in value["map"]}
    if "file" in value:
        return np.load(value["file"], allow_pickle=False)
    if "texts" in value:
        return np.array(value["texts"], dtype=object).reshape(value["shape"])
    tensor = np.empty(value["shape"], value["dtype"])
    _fill(stream, tensor.reshape(-1).view(np.uint8))
    return tensor
