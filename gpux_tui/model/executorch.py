"""An ExecuTorch program, described without running it."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import ModelError
from gpux_tui.base.files import require_file
from gpux_tui.base.text import format_shape, format_size, listing
from gpux_tui.engine.backends.executorch.pte import PteMethod, PteValue, read_methods
from gpux_tui.model.formats import AGAIN

# Others, such as CUDA's and Metal's, load a library that the file holds.
_DELEGATES_OF_DATA = {"XnnpackBackend", "VulkanBackend", "CoreMLBackend"}


def read_program(path: Path) -> list[PteMethod]:
    """Its main method comes first."""
    require_file(path)
    try:
        return sorted(read_methods(path).values(), key=lambda method: method.name != "forward")
    except ValueError as error:
        cause = f"{path.name} is not a complete ExecuTorch program: {error}."
        raise ModelError(cause, AGAIN) from error


def may_hold_code(path: Path) -> bool:
    return any(method.delegates.keys() - _DELEGATES_OF_DATA for method in read_program(path))


def program_record(path: Path) -> dict[str, Any]:
    methods = [asdict(method) for method in read_program(path)]
    return {
        "name": path.stem,
        "format": "executorch",
        "path": str(path.absolute()),
        "size_bytes": path.stat().st_size,
        "methods": [{k: v for k, v in method.items() if k != "steps"} for method in methods],
    }


def _value_text(value: PteValue) -> str:
    if value.shape is None:
        return value.type if value.constant is None else f"{value.type} {value.constant}"
    return f"{value.type} {'at most ' * value.dynamic}{format_shape(value.shape)}"


def counted(counts: dict[str, int], most: int = 12) -> str:
    return listing([f"{name} ×{count}" for name, count in counts.items()], most) or "none"


def describe_program(path: Path) -> Iterator[str]:
    methods = read_program(path)
    yield f"{path}  ExecuTorch program, {format_size(path.stat().st_size)}"
    for method in methods:
        yield f"\nMethod {method.name}"
        for side, values in (("input", method.inputs), ("output", method.outputs)):
            yield from (f"  {f'{side} {n}':16}{_value_text(v)}" for n, v in enumerate(values, 1))
        if method.steps:
            yield f"  {'delegate calls':16}{counted(method.delegates)}"
            yield f"  {'not delegated':16}{counted(method.operators, 40)}"
            yield f"  {'planned memory':16}{format_size(method.planned_bytes)}"
