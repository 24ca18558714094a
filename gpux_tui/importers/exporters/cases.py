"""Running the framework's model at several sizes, and saving what it gives."""

import traceback
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .errors import ExportError, require_known, summarize
from .source_model import Arrays, SizeCase, Sizes, SourceInput, SourceModel

FIRST_BATCH = 2  # With a batch of 1, broadcasting hides mistakes.
_FIRST_LENGTH = 32


def format_sizes(sizes: Sizes) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())


def save_case(path: Path, inputs: Arrays, outputs: Arrays) -> None:
    """Write an .npz file, whose keys are input:NAME and output:NAME."""
    arrays: dict[str, Any] = {f"input:{name}": array for name, array in inputs.items()}
    arrays |= {f"output:{name}": array for name, array in outputs.items()}
    np.savez(path, **arrays)


def save_cases(folder: Path, cases: Sequence[SizeCase], input_names: Collection[str]) -> None:
    """Save the cases with only the named inputs, since exporters drop an unused input."""
    for number, case in enumerate(cases):
        inputs = {name: array for name, array in case.inputs.items() if name in input_names}
        save_case(folder / f"case{number}.npz", inputs, case.outputs)


def _make_array(
    name: str, spec: SourceInput, shape: list[int], rng: np.random.Generator
) -> np.ndarray:
    if spec.example is not None and spec.example.size:
        # Repeating the example keeps its values valid.
        array = spec.example
        for axis, size in enumerate(shape):
            array = array.take(np.arange(size), axis, mode="wrap")
        return array
    if spec.dtype == "string":
        return np.full(shape, "text")
    if "mask" in name.lower():
        return np.ones(shape, spec.dtype)
    if np.dtype(spec.dtype).kind == "f":
        return rng.standard_normal(shape).astype(spec.dtype)
    # 0 and 1 are valid indices into any table.
    return rng.integers(0, 2, shape).astype(spec.dtype)


def run_case(model: SourceModel, sizes: Sizes) -> SizeCase:
    all_sizes = dict(sizes)
    for formula, compute in model.derived.items():
        all_sizes[formula] = compute(sizes)
    rng = np.random.default_rng(0)
    feeds = {}
    for name, spec in model.inputs.items():
        shape = [size if isinstance(size, int) else all_sizes[size] for size in spec.shape]
        feeds[name] = _make_array(name, spec, shape, rng)
    return SizeCase(sizes, feeds, model.run(feeds))


def first_sizes(model: SourceModel, chosen: Sizes) -> Sizes:
    """Return a size for each dimension: the user's choice, else the example's, else a default."""
    sizes = dict(model.example_sizes)
    for spec in model.inputs.values():
        for axis, size in enumerate(spec.shape):
            if isinstance(size, str) and size not in model.derived:
                sizes.setdefault(size, FIRST_BATCH if axis == 0 else _FIRST_LENGTH)
    require_known(chosen, list(sizes), "dynamic dimension")
    return sizes | chosen


def _scale(model: SourceModel, dimension: str, size: int, factor: float) -> int:
    """Multiply a size within its limits, or divide it if the limits leave no room for that."""
    for wanted in (int(size * factor), int(size / factor)):
        allowed = min(max(wanted, model.min_size(dimension)), model.max_size(dimension))
        if allowed != size:
            return allowed
    return size


def _other_sizes(model: SourceModel, first: Sizes) -> Iterator[Sizes]:
    """Yield sizes to try for a second case: with all dimensions changed, then one at a time."""
    groups = [list(first)]
    if len(first) > 1:
        groups += [[name] for name in first]
    for group in groups:
        # These factors keep a size divisible by a model's strides.
        for factor in (2, 0.5):
            sizes = first | {name: _scale(model, name, first[name], factor) for name in group}
            if sizes != first:
                yield sizes


def run_cases(model: SourceModel, chosen: Sizes) -> list[SizeCase]:
    """Run the model at its first sizes and, if it takes any others, once more at those."""
    sizes = first_sizes(model, chosen)
    try:
        first = run_case(model, sizes)
    except Exception as error:
        at_sizes = f" at {format_sizes(sizes)}" if sizes else ""
        raise ExportError(
            f"The model does not run in {model.framework}{at_sizes}: {summarize(error)}.",
            "Set input shapes that the model accepts with --shape or --dim.",
        ) from error
    for other in _other_sizes(model, sizes):
        try:
            return [first, run_case(model, other)]
        except Exception:  # A model need not take every size.
            traceback.print_exc()
    return [first]
