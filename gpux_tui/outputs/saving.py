"""Writing a run's outputs as a file, in the format that its name asks for."""

import csv
import io
import itertools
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
from gpux_tui.workers.session import Outputs

# An unknown suffix gets JSON, but that would mislead in a file with one of these.
_UNSUPPORTED_SUFFIXES = (
    ".arrow",
    ".gz",
    ".h5",
    ".jpeg",
    ".jpg",
    ".mat",
    ".onnx",
    ".parquet",
    ".pb",
    ".pkl",
    ".png",
    ".pt",
    ".safetensors",
    ".tif",
    ".tiff",
    ".wav",
    ".xls",
    ".xlsx",
    ".zip",
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def spreadsheet_text(text: str) -> str:
    """Escape text that a spreadsheet would run as a formula. A signed number is left as it is."""
    if text.lstrip().startswith(_FORMULA_STARTS) and not is_number(text):
        return f"'{text}"
    return text


def _as_json(outputs: Outputs) -> bytes:
    return to_json(json_ready(outputs))


def _tensor_as_npy(tensor: np.ndarray) -> bytes:
    if tensor.dtype.hasobject:
        tensor = tensor.astype(str)
    buffer = io.BytesIO()
    np.save(buffer, tensor, allow_pickle=False)
    return buffer.getvalue()


def _as_npy(outputs: Outputs) -> bytes:
    (value,) = outputs.values()
    if value is None:
        raise GpuxError("The model gave no value for its output.", "Write a .json file.")
    return _tensor_as_npy(np.asarray(value))


def _as_npz(outputs: Outputs) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # numpy.savez refuses an array named "file"
        for output_name, value in outputs.items():
            for name, tensor in leaves(output_name, value):
                archive.writestr(f"{name}.npy", _tensor_as_npy(tensor))
    return buffer.getvalue()


def _columns_of_maps(name: str, maps: list[Mapping[Any, Any]]) -> tuple[list[str], np.ndarray]:
    """Lay out maps, such as a classifier's probabilities, with a column for each key."""
    keys = list(maps[0]) if maps else []
    headings = [f"{name}[{key}]" for key in keys]
    rows = []
    for mapping in maps:
        rows.append([mapping.get(key, "") for key in keys])
    return headings, np.array(rows, object)


def _columns(name: str, value: Any) -> tuple[list[str], np.ndarray]:
    """Return an output's headings, and its cells with a row for each item of its first axis."""
    if isinstance(value, Mapping):
        return _columns_of_maps(name, [value])
    if isinstance(value, list):
        return _columns_of_maps(name, value)
    tensor = np.atleast_1d("" if value is None else value)
    headings = []
    for indices in np.ndindex(tensor.shape[1:]):
        headings.append(name + "".join(f"[{index}]" for index in indices))
    return headings, tensor.reshape(len(tensor), len(headings))


def _cell_text(cell: object) -> str:
    return spreadsheet_text(cell) if isinstance(cell, str) else str(cell)


def _as_table(outputs: Outputs, delimiter: str) -> bytes:
    headings: list[str] = []
    cells_by_output = []
    for name, value in outputs.items():
        output_headings, cells = _columns(name, value)
        headings += output_headings
        cells_by_output.append(cells)
    if len({len(cells) for cells in cells_by_output}) > 1:
        shapes = [f"{name} {format_shape(np.shape(value))}" for name, value in outputs.items()]
        raise GpuxError(
            "The outputs have different numbers of rows, so they cannot be written as a table: "
            f"{listing(shapes)}.",
            "Write a .npz or .json file.",
        )

    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter)
    writer.writerow([_cell_text(heading) for heading in headings])
    for row_parts in zip(*cells_by_output, strict=True):
        writer.writerow([_cell_text(cell) for cell in itertools.chain.from_iterable(row_parts)])
    return buffer.getvalue().encode()


_FORMATS: dict[str, Callable[[Outputs], bytes]] = {
    ".npy": _as_npy,
    ".npz": _as_npz,
    ".csv": partial(_as_table, delimiter=","),
    ".tsv": partial(_as_table, delimiter="\t"),
}


def _check_one_tensor(ports: Sequence[Port]) -> None:
    if len(ports) != 1 or ports[0].type.container:
        outputs = listing([f"{port.name} ({port.type.name})" for port in ports])
        raise GpuxError(
            f"A .npy file holds one tensor, and the model gives {outputs}.", "Write a .npz file."
        )


def _check_no_sequence(ports: Sequence[Port]) -> None:
    for port in ports:
        if port.type.container == "sequence":
            raise GpuxError(
                f'The output "{port.name}" is a sequence of tensors, which cannot be written as a '
                "table.",
                "Write a .npz or .json file.",
            )


def output_format(path: Path | None, ports: Sequence[Port] | None) -> Callable[[Outputs], bytes]:
    """Return the function that makes a file's content, or refuse outputs that cannot fit in it.

    `ports` are the model's outputs, or None where times are written in their place. They are
    enough to refuse before the model has run.
    """
    suffix = path.suffix.lower() if path else ""
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise GpuxError(f"Outputs cannot be written as {suffix}.", "Use .json, .npy, .npz or .csv.")
    if suffix not in _FORMATS:
        return _as_json
    if ports is None:
        raise GpuxError(f"Times cannot be written as {suffix}.", "Write a .json file.")
    if suffix == ".npy":
        _check_one_tensor(ports)
    elif suffix in (".csv", ".tsv"):
        _check_no_sequence(ports)
    return _FORMATS[suffix]
