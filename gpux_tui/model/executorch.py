"""An ExecuTorch program, described without running it."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import ModelError
from gpux_tui.base.files import require_file
from gpux_tui.base.text import format_shape, format_size, listing
from gpux_tui.engine.backends.executorch.pte import PteMethod, PteValue, read_methods
from gpux_tui.model.formats import DAMAGED_REMEDY

# Other delegates, such as CUDA's and Metal's, load a library that the file holds.
_DATA_ONLY_DELEGATES = {"XnnpackBackend", "VulkanBackend", "CoreMLBackend"}
_LABEL_WIDTH = 16
_MAX_OPERATORS_LISTED = 40


def read_program(path: Path) -> list[PteMethod]:
    """Return a program's methods, with `forward` first."""
    require_file(path)
    try:
        return sorted(read_methods(path).values(), key=lambda method: method.name != "forward")
    except ValueError as error:
        cause = f"{path.name} is not a complete ExecuTorch program: {error}."
        raise ModelError(cause, DAMAGED_REMEDY) from error


def may_hold_code(path: Path) -> bool:
    return any(method.delegates.keys() - _DATA_ONLY_DELEGATES for method in read_program(path))


def program_record(path: Path) -> dict[str, Any]:
    methods = [asdict(method) for method in read_program(path)]
    for method in methods:
        del method["steps"]
    return {
        "name": path.stem,
        "format": "executorch",
        "path": str(path.absolute()),
        "size_bytes": path.stat().st_size,
        "methods": methods,
    }


def _value_text(value: PteValue) -> str:
    if value.shape is None:
        return value.type if value.constant is None else f"{value.type} {value.constant}"
    if value.dynamic:
        return f"{value.type} at most {format_shape(value.shape)}"
    return f"{value.type} {format_shape(value.shape)}"


def counted(counts: dict[str, int], max_names: int = 12) -> str:
    """Format counts like "add ×2, mul ×1"."""
    return listing([f"{name} ×{count}" for name, count in counts.items()], max_names) or "none"


def _labelled(label: str, text: str) -> str:
    return f"  {label:{_LABEL_WIDTH}}{text}"


def describe_program(path: Path) -> Iterator[str]:
    methods = read_program(path)
    yield f"{path}  ExecuTorch program, {format_size(path.stat().st_size)}"
    for method in methods:
        yield f"\nMethod {method.name}"
        for side, values in (("input", method.inputs), ("output", method.outputs)):
            for number, value in enumerate(values, start=1):
                yield _labelled(f"{side} {number}", _value_text(value))
        if method.steps:
            yield _labelled("delegate calls", counted(method.delegates))
            yield _labelled("not delegated", counted(method.operators, _MAX_OPERATORS_LISTED))
            yield _labelled("planned memory", format_size(method.planned_bytes))
