"""A run's outputs as a file, in the format that its name asks for."""

import csv
import io
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.records import to_json
from gpux_tui.base.text import format_shape, listing
from gpux_tui.datasets.cells import is_number
from gpux_tui.model.types import Port
from gpux_tui.outputs.summaries import json_ready, leaves

Outputs = Mapping[str, Any]
_NOT_WRITTEN = (
    *(".xlsx", ".xls", ".parquet", ".arrow", ".h5", ".mat", ".pkl", ".pt", ".safetensors", ".pb"),
    *(".onnx", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".wav", ".zip", ".gz"),
)


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run text that starts like a formula. A number is none."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text)
    return f"'{text}" if is_formula else text


def _npy(tensor: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, tensor.astype(str) if tensor.dtype.hasobject else tensor, allow_pickle=False)
    return buffer.getvalue()


def _only_npy(outputs: Outputs) -> bytes:
    (value,) = outputs.values()
    if value is None:
        raise GpuxError("The model gave no value for its output.", "Write a .json file.")
    return _npy(np.asarray(value))


def _npz(outputs: Outputs) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # numpy.savez refuses an array named "file"
        for output in outputs.items():
            for name, tensor in leaves(*output):
                archive.writestr(f"{name}.npy", _npy(tensor))
    return buffer.getvalue()


def _columns(name: str, value: Any) -> tuple[list[str], np.ndarray]:
    """An output's headings, and its cells with a row for each item of its first axis."""
    if isinstance(value, Mapping):
        value = [value]
    if isinstance(value, list):  # of maps, such as a classifier's probabilities
        keys = list(value[0]) if value else []
        cells = [[row.get(key, "") for key in keys] for row in value]
        return [f"{name}[{key}]" for key in keys], np.array(cells, object)
    tensor = np.atleast_1d("" if value is None else value)
    places = np.ndindex(tensor.shape[1:])
    headings = [name + "".join(f"[{index}]" for index in place) for place in places]
    return headings, tensor.reshape(len(tensor), len(headings))


def _table(outputs: Outputs, delimiter: str) -> bytes:
    parts = [_columns(*output) for output in outputs.items()]
    if len({len(cells) for _, cells in parts}) > 1:
        shapes = [f"{name} {format_shape(np.shape(value))}" for name, value in outputs.items()]
        raise GpuxError(
            "The outputs have different numbers of rows, so they cannot be written as a table: "
            f"{listing(shapes)}.",
            "Write a .npz or .json file.",
        )
    rows = [[heading for headings, _ in parts for heading in headings]]
    for row in zip(*(cells for _, cells in parts), strict=True):
        rows.append([cell for part in row for cell in part])
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(
        [spreadsheet_text(cell) if isinstance(cell, str) else str(cell) for cell in row]
        for row in rows
    )
    return buffer.getvalue().encode()


_FORMATS: dict[str, Callable[[Outputs], bytes]] = {
    ".npy": _only_npy,
    ".npz": _npz,
    ".csv": partial(_table, delimiter=","),
    ".tsv": partial(_table, delimiter="\t"),
}


def output_format(path: Path | None, ports: Sequence[Port] | None) -> Callable[[Outputs], bytes]:
    """What makes the file's content. It refuses, before any run, outputs that cannot fit.

    `ports` are the model's outputs, or None where times are written in their place.
    """
    suffix = path.suffix.lower() if path else ""
    if suffix in _NOT_WRITTEN:
        raise GpuxError(f"Outputs cannot be written as {suffix}.", "Use .json, .npy, .npz or .csv.")
    if suffix not in _FORMATS:
        return lambda outputs: to_json(json_ready(outputs))
    if ports is None:
        raise GpuxError(f"Times cannot be written as {suffix}.", "Write a .json file.")
    if suffix == ".npy" and (len(ports) != 1 or ports[0].type.container):
        given = listing([f"{port.name} ({port.type.name})" for port in ports])
        cause = f"A .npy file holds one tensor, and the model gives {given}."
        raise GpuxError(cause, "Write a .npz file.")
    for port in ports if suffix in (".csv", ".tsv") else ():
        if port.type.container == "sequence":
            cause = (
                f'The output "{port.name}" is a sequence of tensors, which cannot be written as a '
                "table."
            )
            raise GpuxError(cause, "Write a .npz or .json file.")
    return _FORMATS[suffix]
