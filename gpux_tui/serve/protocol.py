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

HEADER = "inference-header-content-length"  # It says where the JSON ends and binary data begins.
_DATATYPE_OF_DTYPE = {
    "bool": "BOOL",
    "string": "BYTES",
    "bfloat16": "BF16",
    "float16": "FP16",
    "float32": "FP32",
    "float64": "FP64",
    "int8": "INT8",
    "int16": "INT16",
    "int32": "INT32",
    "int64": "INT64",
    "uint8": "UINT8",
    "uint16": "UINT16",
    "uint32": "UINT32",
    "uint64": "UINT64",
}
_DTYPE_OF_DATATYPE = {datatype: dtype for dtype, datatype in _DATATYPE_OF_DTYPE.items()}
_DYNAMIC_SIZE = -1
_MAX_AXES = 64  # This is NumPy's limit.
_MAX_SHOWN_AXES = 8
_STRING_LENGTH = struct.Struct("<I")  # In binary data, this comes before each string.
# Other unknown parameters are ignored. To ignore these would give a wrong answer.
_UNSUPPORTED_EXTENSIONS = {
    "classification": "classification",
    "shared_memory_region": "shared memory",
}


@dataclass(frozen=True)
class InferRequest:
    id: Any
    feeds: Feeds
    binary_by_output: dict[str, bool]  # Its keys are the outputs that the client wants.


def _checked_parameters(entry: Any) -> Any:
    """Return the parameters of an input or an output, unless they need a missing extension."""
    parameters = entry.get("parameters") or {}
    for name, extension in _UNSUPPORTED_EXTENSIONS.items():
        if parameters.get(name):
            cause = f"This server does not support the {extension} extension."
            raise InputError(cause, f"Leave out the parameter {name}.")
    return parameters


def _datatype(port: Port) -> str:
    if port.type.container:
        # The protocol has only tensors, so each item of a sequence or a map goes as JSON text.
        return "BYTES"
    return _DATATYPE_OF_DTYPE.get(port.type.dtype, "BYTES")


def _port_metadata(port: Port) -> dict[str, Any]:
    if port.type.container or port.type.shape is None:
        shape = [_DYNAMIC_SIZE]
    else:
        shape = [size if isinstance(size, int) else _DYNAMIC_SIZE for size in port.type.shape]
    return {"name": port.name, "datatype": _datatype(port), "shape": shape}


def model_metadata(project: Project) -> dict[str, Any]:
    return {
        "name": project.name,
        "versions": ["1"],
        "platform": "onnxruntime_onnx",
        "inputs": [_port_metadata(port) for port in project.model.inputs],
        "outputs": [_port_metadata(port) for port in project.model.outputs],
    }


def _read_strings(data: memoryview) -> Iterator[str]:
    start = _STRING_LENGTH.size
    while data:
        (length,) = _STRING_LENGTH.unpack(data[:start])
        end = start + length
        if end > len(data):
            raise ValueError("a string runs past the end of its tensor")
        yield str(data[start:end], "utf-8")
        data = data[end:]


def _read_json_values(entry: dict[str, Any], dtype: str) -> Any:
    # The data may be flat or nested, so it is cast for a port that has no shape.
    port = Port(entry["name"], ValueType(dtype))
    try:
        return cast_value(port, entry["data"])
    except InputError as error:
        declared = f"{entry['datatype']} {shorten(str(entry['shape']))}"
        raise InputError(error.cause, f"The request declares it as {declared}.") from None


def _read_binary_values(data: memoryview, dtype: str) -> np.ndarray:
    if dtype == "string":
        return np.array(list(_read_strings(data)), dtype=object)
    if dtype == "bfloat16":
        return np.frombuffer(data, bfloat16)
    return np.frombuffer(data, dtype)


def _is_valid_shape(shape: Any) -> bool:
    # `isinstance` would let a boolean pass as a size.
    return len(shape) <= _MAX_AXES and all(type(size) is int and size >= 0 for size in shape)


def _read_tensor(entry: dict[str, Any], binary: memoryview | None) -> np.ndarray:
    name = entry["name"]
    shape = entry["shape"]
    datatype = entry["datatype"]
    if datatype not in _DTYPE_OF_DATATYPE:
        cause = f'Unknown datatype "{shorten(datatype)}".'
        raise InputError(cause, suggest(datatype, _DTYPE_OF_DATATYPE))
    dtype = _DTYPE_OF_DATATYPE[datatype]
    if binary is None:
        values = _read_json_values(entry, dtype)
    else:
        values = _read_binary_values(binary, dtype)
    if not _is_valid_shape(shape) or math.prod(shape) != values.size:
        raise InputError(
            f'The input "{name}" has {values.size} values, which do not fit its shape '
            f"{shape[:_MAX_SHOWN_AXES]}."
        )
    return np.asarray(values.reshape(shape))


def _read_inputs(entries: Any, binary: memoryview) -> dict[str, np.ndarray]:
    """Read each input from its own JSON, or from its part of the binary data after the JSON."""
    tensors = {}
    for entry in entries:
        size = _checked_parameters(entry).get("binary_data_size")
        if size is None:
            tensors[entry["name"]] = _read_tensor(entry, None)
            continue
        if not 0 <= size <= len(binary):
            raise ValueError(f"the body is too short for {entry['name']}")
        tensors[entry["name"]] = _read_tensor(entry, binary[:size])
        binary = binary[size:]
    if binary:
        raise ValueError(f"{len(binary)} bytes do not belong to any input")
    return tensors


def _read_requested_outputs(message: Any, names: Sequence[str]) -> dict[str, bool]:
    """Return the outputs that a request wants, and for each whether it wants binary data."""
    request_parameters = message.get("parameters") or {}
    binary_by_default = request_parameters.get("binary_data_output", False)
    entries = message.get("outputs") or [{"name": name} for name in names]
    binary_by_output = {}
    for entry in entries:
        name = entry["name"]
        parameters = _checked_parameters(entry)
        if name not in names:
            raise InputError(f'The model has no output "{shorten(name)}".', suggest(name, names))
        binary_by_output[name] = bool(parameters.get("binary_data", binary_by_default))
    return binary_by_output


def _malformed(error: Exception) -> InputError:
    reason = f"{error} is missing" if isinstance(error, KeyError) else shorten(str(error), 120)
    remedy = "Each input needs name, shape, datatype and data."
    return InputError(f"The request is malformed: {reason}.", remedy)


def read_request(project: Project, body: bytes, header_length: str | None) -> InferRequest:
    """Read an inference request. `header_length` is the value of HEADER, if it was sent."""
    model = project.model
    output_names = [port.name for port in model.outputs]
    try:
        json_end = len(body) if header_length is None else int(header_length)
        if not 0 <= json_end <= len(body):
            raise ValueError(f"{HEADER} points outside the body")
        message = read_json(body[:json_end], f"Binary tensors need the header {HEADER.title()}.")
        tensors = _read_inputs(message["inputs"], memoryview(body)[json_end:])
        binary_by_output = _read_requested_outputs(message, output_names)
    except InputError:  # This is a ValueError too, but it already has a good message.
        raise
    except (KeyError, TypeError, ValueError, AttributeError, struct.error) as error:
        raise _malformed(error) from error
    sections = project.config.inputs
    feeds = cast_inputs(model.inputs, tensors, sections, defaults=model.optional_inputs)
    return InferRequest(message.get("id"), feeds, binary_by_output)


def _as_tensor(value: Any) -> np.ndarray:
    """Return a tensor as it is, and any other output as a tensor of JSON texts."""
    if isinstance(value, np.ndarray):
        return value
    if value is None:
        items = []
    elif isinstance(value, list):
        items = value
    else:
        items = [value]
    texts = [to_json(json_ready(item), indent=False).decode() for item in items]
    return np.array(texts, dtype=object)


def _to_bytes(port: Port, tensor: np.ndarray) -> bytes:
    if tensor.dtype.hasobject:
        encoded = (text.encode() for text in tensor.flat)
        return b"".join(_STRING_LENGTH.pack(len(text)) + text for text in encoded)
    if port.type.dtype == "bfloat16":
        return tensor.astype(bfloat16).tobytes()
    return tensor.tobytes()


def write_response(
    project: Project, request: InferRequest, outputs: Outputs
) -> tuple[bytes, dict[str, str]]:
    """Return the body and the headers of the response to an inference request."""
    ports = {port.name: port for port in project.model.outputs}
    entries = []
    blobs = []
    for name, is_binary in request.binary_by_output.items():
        port = ports[name]
        tensor = _as_tensor(outputs[name])
        entry: dict[str, Any] = {"name": name, "datatype": _datatype(port), "shape": tensor.shape}
        if is_binary:
            blob = _to_bytes(port, tensor)
            blobs.append(blob)
            entry["parameters"] = {"binary_data_size": len(blob)}
        else:
            entry["data"] = json_ready(tensor.reshape(-1))
        entries.append(entry)

    message = {"model_name": project.name, "model_version": "1", "outputs": entries}
    if request.id is not None:
        message["id"] = request.id
    json_part = to_json(message, indent=False)
    if not blobs:
        return json_part, {"content-type": "application/json"}
    headers = {"content-type": "application/octet-stream", HEADER: str(len(json_part))}
    return b"".join([json_part, *blobs]), headers
