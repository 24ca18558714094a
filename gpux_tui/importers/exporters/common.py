"""What is asked of an exporter, and what a loaded model offers."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # ExecuTorch's Python need not have it
    import onnx

Arrays = dict[str, np.ndarray]
Sizes = dict[str, int]
OPSET = 17  # for the exporters whose default is older than LayerNormalization
FIRST_BATCH = 2  # at 1, broadcasting hides mistakes
FIRST_LENGTH = 32
WORD = re.compile(r"[A-Za-z_]\w*")
SENTENCES = (
    "The train to Zürich left at 7:45, and nobody on it had slept.",
    "What a waste of an evening!",
    "Add the flour slowly, stir until the dough is smooth, and let it rest for an hour or two.",
)


class Refusal(Exception):
    """A cause and a remedy for the user."""


@dataclass
class Input:
    shape: list[int | str]
    dtype: str
    example: np.ndarray | None = None


@dataclass(frozen=True)
class ExportRequest:
    folder: Path
    source: str
    format: str
    model: str
    data: str | None = None  # the file for the weights, where they are not kept in the model
    opset: int | None = None
    shapes: dict[str, dict[str, Any]] = field(default_factory=dict)
    dims: Sizes = field(default_factory=dict)
    task: str | None = None  # of a transformers checkpoint, as is max_length
    max_length: int | None = None
    encoder: dict[str, Any] = field(default_factory=dict)  # the options of from_transformers.py
    decoder: dict[str, Any] = field(default_factory=dict)  # the options of from_decoders.py
    program: str | None = None  # where to save it as a .pt2 too
    lowers: bool = False  # to ExecuTorch, which the others here are for
    backend: str | None = None
    int8: bool = False
    fixed: bool = False

    @property
    def given_names(self) -> set[str]:
        """The dimensions that --shape names."""
        sizes = (size for given in self.shapes.values() for size in given["shape"])
        return {size for size in sizes if isinstance(size, str)}


@dataclass(frozen=True)
class SizeCase:
    sizes: Sizes
    inputs: Arrays
    outputs: Arrays


@dataclass
class SourceModel:
    """A model in its framework. `export` takes the inputs and outputs of one run."""

    framework: str
    inputs: dict[str, Input]
    run: Callable[[Arrays], Arrays]
    export: Callable[[Arrays, Arrays], onnx.ModelProto]
    sizes: Sizes = field(default_factory=dict)  # of its own example
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    derived: dict[str, Callable[[Sizes], int]] = field(default_factory=dict)  # such as 2*batch
    symbols: dict[str, str] = field(default_factory=dict)  # the exporter's names, to ours
    roles: dict[str, str] = field(default_factory=dict)  # of each dimension, such as batch
    cases: list[SizeCase] = field(default_factory=list)  # on real inputs, where it has some
    module: Any = None  # of an exported program, which is called with its `arguments`
    arguments: Callable[[Arrays], Any] | None = None


def save_cases(folder: Path, cases: Sequence[SizeCase], used: Collection[str]) -> None:
    for number, case in enumerate(cases):
        arrays: dict[str, Any] = {f"output:{name}": a for name, a in case.outputs.items()}
        arrays |= {f"input:{name}": a for name, a in case.inputs.items() if name in used}
        np.savez(folder / f"case{number}.npz", **arrays)


def summary(error: BaseException) -> str:
    """The innermost cause in one line. Exporters wrap it in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    lines = [line for line in str(error).splitlines() if line.strip()]
    if lines and "TorchScript interpreter" in lines[0]:
        lines = lines[-1:]  # the cause follows a traceback of its own
    text = " ".join(" ".join(lines[:3]).split())
    return (text[:400] or type(error).__name__).rstrip(".")


def plain_axis_name(tensor_name: str, axis: int) -> str:
    return re.sub(r"\W", "_", tensor_name) + f"_dim{axis}"


def numbered_outputs(count: int) -> list[str]:
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]


def check_known(names: Sequence[str], known: Sequence[str], kind: str) -> None:
    for name in names:
        if name not in known:
            choices = f"Choose from: {', '.join(known)}." if known else "It has none."
            raise Refusal(f'The model has no {kind} "{name}".', choices)


def inputs_with_given_shapes(request: ExportRequest) -> dict[str, Input]:
    return {
        name: Input(given["shape"], given["dtype"] or "float32")
        for name, given in request.shapes.items()
    }


def given_shape(
    request: ExportRequest, name: str, declared: Sequence[int | None] | None, dtype: str
) -> list[int | str] | None:
    """What --shape says of an input that the file declares too, if the two agree."""
    if name not in request.shapes:
        return None
    shape: list[int | str] = request.shapes[name]["shape"]
    fits = declared is None or (
        len(declared) == len(shape)
        and all(size in (None, given) for size, given in zip(declared, shape, strict=True))
    )
    if not fits or request.shapes[name]["dtype"] not in (None, dtype):
        sizes = ", ".join("?" if size is None else str(size) for size in declared or [])
        raise Refusal(
            f'--shape does not fit "{name}", which the file declares as {dtype} [{sizes}].',
            "Keep the fixed sizes as they are; you can choose only those marked ?.",
        )
    return shape
