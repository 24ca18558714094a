"""The JSON form of a test case."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpux_tui.base.records import Record
from gpux_tui.inputs.rows import SentFile

# `unpack_values` raises these for a case that is damaged.
UNPACK_ERRORS = (KeyError, ValueError, TypeError)


class Case(Record):
    model_hash: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    # These outputs differ from run to run.
    unstable: list[str] = []
    # This names the project that owns the case. Release 0.1.0 did not write it.
    config: str | None = None
    # If this is true, the same prediction is enough, as for an export without its data.
    by_answer: bool = False
    # For an export, this says how far each output may be from the recorded one.
    margins: dict[str, float] = {}
    # The inputs were made from this row of a task file, whose postprocess may need it.
    row: dict[str, Any] | None = None


def pack_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return inputs, outputs or a row's cells in a form that JSON can hold."""
    return {name: _pack(value) for name, value in values.items()}


def unpack_values(packed: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _unpack(value) for name, value in packed.items()}


def _pack(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return {"shape": value.shape, "texts": value.reshape(-1).tolist()}
        # A tensor keeps its exact bytes, since JSON has no numbers for NaN and Inf.
        data = base64.b64encode(value.tobytes()).decode()
        return {"shape": value.shape, "dtype": value.dtype.str, "base64": data}
    if isinstance(value, Mapping):
        return {"pairs": [(key, _pack(part)) for key, part in value.items()]}
    if isinstance(value, Path):
        return {"file": value.name, "base64": base64.b64encode(value.read_bytes()).decode()}
    if isinstance(value, list):
        return [_pack(item) for item in value]
    return value


def _unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [_unpack(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "pairs" in value:
        return {key: _unpack(part) for key, part in value["pairs"]}
    if "texts" in value:
        return np.array(value["texts"], dtype=object).reshape(value["shape"])
    data = base64.b64decode(value["base64"])
    if "file" in value:
        return SentFile(str(value["file"]), data)
    return np.frombuffer(data, value["dtype"]).reshape(value["shape"])
