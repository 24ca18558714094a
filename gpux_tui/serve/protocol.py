"""The Open Inference Protocol's messages, with the binary tensor extension."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from gpux_tui.base.errors import InputError
from gpux_tui.base.records import to_json
from gpux_tui.base.text import shorten, suggest
from gpux_tui.inputs.casting import Feeds, cast_inputs, cast_value
from gpux_tui.model.types import Port, ValueType
from gpux_tui.outputs.summaries import json_ready
from gpux_tui.project.project import Project
from gpux_tui.serve.bodies import read_json
from gpux_tui.workers.session import Outputs

HEADER = "inference-header-content-length"
_NAMES = {
    "bool": "BOOL",
    "string": "BYTES",
    "bfloat16": "BF16",
    "float16": "FP16",
    "float32": "FP32",
    "float64": "FP64",
}
_NAMES |= {
    f"{kind}{bits}": f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}
_MOST_AXES = 64  # NumPy's limit
_LENGTH = struct.Struct("<I")
# Any other parameter is passed over. To pass over these would give a wrong answer.
_EXTENSIONS = {"classification": "classification", "shared_memory_region": "shared memory"}


@dataclass(frozen=True)
class InferRequest:
    id: Any
    feeds: Feeds
    binary_by_output: dict[str, bool]  # the outputs that it wants


def _parameters(entry: Any) -> Any:
    parameters = entry.get("parameters") or {}
    for name, extension in _EXTENSIONS.items():
        if parameters.get(name):
            cause = f"This server does not support the {extension} extension."
            raise InputError(cause, f"Leave out the parameter {name}.")
    return parameters


def _datatype(port: Port) -> str:
    """The protocol has tensors only, so each item of a sequence or a map goes as JSON text."""
    return "BYTES" if port.type.container else _NAMES.get(port.type.dtype, "BYTES")


def model_metadata(project: Project) -> dict[str, Any]:
    def describe(port: Port) -> dict[str, Any]:
        shape = (None,) if port.type.container or port.type.shape is None else port.type.shape
        sizes = [size if isinstance(size, int) else -1 for size in shape]
        return {"name": port.name, "datatype": _datatype(port), "shape": sizes}

    return {
        "name": project.name,
        "versions": ["1"],
        "platform": "onnxruntime_onnx",
        "inputs": list(map(describe, project.model.inputs)),
        "outputs": list(map(describe, project.model.outputs)),
    }


def _read_texts(data: memoryview) -> Iterator[str]:
    while data:
        end = _LENGTH.size + _LENGTH.unpack(data[: _LENGTH.size])[0]
        if end > len(data):
            raise ValueError("a string runs past the end of its tensor")
        yield str(data[_LENGTH.size : end], "utf-8")
        data = data[end:]


def _cast_data(port: Port, entry: dict[str, Any]) -> Any:
    """The data may be flat or nested, so the port has no shape."""
    try:
        return cast_value(port, entry["data"])
    except InputError as error:
        declared = f"{entry['datatype']} {shorten(str(entry['shape']))}"
        raise InputError(error.cause, f"The request declares it as {declared}.") from None


def _read_tensor(entry: dict[str, Any], binary: memoryview | None) -> np.ndarray:
    name, shape = entry["name"], entry["shape"]
    if entry["datatype"] not in _DTYPES:
        raise InputError(
            f'Unknown datatype "{shorten(entry["datatype"])}".', suggest(entry["datatype"], _DTYPES)
        )
    dtype = _DTYPES[entry["datatype"]]
    if binary is None:
        values = _cast_data(Port(name, ValueType(dtype)), entry)
    elif dtype == "string":
        values = np.array(list(_read_texts(binary)), dtype=object)
    else:
        values = np.frombuffer(binary, bfloat16 if dtype == "bfloat16" else dtype)
    is_shape = len(shape) <= _MOST_AXES and all(type(n) is int and n >= 0 for n in shape)
    if not is_shape or math.prod(shape) != values.size:
        raise InputError(
            f'The input "{name}" has {values.size} values, which do not fit its shape {shape[:8]}.'
        )
    return np.asarray(values.reshape(shape))


def _read_inputs(entries: Any, binary: memoryview) -> dict[str, np.ndarray]:
    given = {}
    for entry in entries:
        size = _parameters(entry).get("binary_data_size")
        if size is not None and not 0 <= size <= len(binary):
            raise ValueError(f"the body is too short for {entry['name']}")
        given[entry["name"]] = _read_tensor(entry, None if size is None else binary[:size])
        binary = binary[size or 0 :]
    if binary:
        raise ValueError(f"{len(binary)} bytes do not belong to any input")
    return given


def _read_wanted(message: Any, names: Sequence[str]) -> dict[str, bool]:
    all_binary = (message.get("parameters") or {}).get("binary_data_output", False)
    wanted = {}
    for entry in message.get("outputs") or [{"name": name} for name in names]:
        name, parameters = entry["name"], _parameters(entry)
        if name not in names:
            raise InputError(f'The model has no output "{shorten(name)}".', suggest(name, names))
        wanted[name] = bool(parameters.get("binary_data", all_binary))
    return wanted


def read_request(project: Project, body: bytes, header_length: str | None) -> InferRequest:
    try:
        split = len(body) if header_length is None else int(header_length)
        if not 0 <= split <= len(body):
            raise ValueError(f"{HEADER} points outside the body")
        message = read_json(body[:split], f"Binary tensors need the header {HEADER.title()}.")
        given = _read_inputs(message["inputs"], memoryview(body)[split:])
        wanted = _read_wanted(message, [port.name for port in project.model.outputs])
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, struct.error) as error:
        what = f"{error} is missing" if isinstance(error, KeyError) else shorten(str(error), 120)
        remedy = "Each input needs name, shape, datatype and data."
        raise InputError(f"The request is malformed: {what}.", remedy) from error
    model, sections = project.model, project.config.inputs
    feeds = cast_inputs(model.inputs, given, sections, defaults=model.optional_inputs)
    return InferRequest(message.get("id"), feeds, wanted)


def _as_tensor(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    items: Sequence[Any] = value if isinstance(value, list) else [] if value is None else [value]
    texts = [to_json(json_ready(item), indent=False).decode() for item in items]
    return np.array(texts, dtype=object)


def _to_bytes(port: Port, tensor: np.ndarray) -> bytes:
    if tensor.dtype.hasobject:
        encoded = (text.encode() for text in tensor.flat)
        return b"".join(_LENGTH.pack(len(text)) + text for text in encoded)
    return (tensor.astype(bfloat16) if port.type.dtype == "bfloat16" else tensor).tobytes()


def write_response(
    project: Project, request: InferRequest, outputs: Outputs
) -> tuple[bytes, dict[str, str]]:
    """The body and its headers."""
    ports = {port.name: port for port in project.model.outputs}
    entries, blobs = [], []
    for name, binary in request.binary_by_output.items():
        tensor = _as_tensor(outputs[name])
        entry: dict[str, Any] = {
            "name": name,
            "datatype": _datatype(ports[name]),
            "shape": tensor.shape,
        }
        if binary:
            blobs.append(_to_bytes(ports[name], tensor))
            entry["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            entry["data"] = json_ready(tensor.reshape(-1))
        entries.append(entry)
    message = {"model_name": project.name, "model_version": "1", "outputs": entries}
    if request.id is not None:
        message["id"] = request.id
    header = to_json(message, indent=False)
    if not blobs:
        return header, {"content-type": "application/json"}
    headers = {"content-type": "application/octet-stream", HEADER: str(len(header))}
    return b"".join([header, *blobs]), headers
