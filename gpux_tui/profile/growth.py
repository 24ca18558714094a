"""How the error of a target grows from node to node, and where it jumps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpux_tui.compare.scales import find_scales, same_values
from gpux_tui.model.graph import Value, values_read
from gpux_tui.model.tensors import Tensor

_SCALE_OF_ZEROS = 1e-3  # Where zeros are expected, this much counts as all wrong.
# Errors this many times below the output's cannot explain it, so a rise among them is no jump.
_HARMLESS_FACTOR = 30
_MIN_JUMP_FACTOR = 4
_MAX_FLOAT16 = 65504
_MAX_CONSTANT_ELEMENTS = 2**20  # A larger tensor is not read.


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the norm of the difference over that of the tensor: 0 if equal, 1 if unrelated."""
    if actual.shape != expected.shape:
        return 1.0
    if expected.size == 0:
        return 0.0
    if "f" not in (actual.dtype.kind, expected.dtype.kind):
        return float(np.sum(actual != expected)) / expected.size

    actual = np.atleast_1d(actual).astype(np.float64)
    expected = np.atleast_1d(expected).astype(np.float64)
    scales = find_scales(expected)
    are_both_nan = np.isnan(actual) & np.isnan(expected)
    is_changed = ~(same_values(actual, expected, scales) | are_both_nan)
    if not np.isfinite(actual[is_changed]).all() or not np.isfinite(expected[is_changed]).all():
        return 1.0

    scale = np.where(scales.live, scales.per_value, np.abs(expected))
    scale = np.where(scale > 0, scale, _SCALE_OF_ZEROS)
    with np.errstate(over="ignore"):
        error = np.linalg.norm((actual[is_changed] - expected[is_changed]) / scale[is_changed])
    norm = float(np.linalg.norm(expected[scales.live] / scale[scales.live]))
    if norm == 0:
        norm = math.sqrt(expected.size)
    return min(1.0, float(error / norm))


def sources_of(value: Value, errors: Mapping[str, float]) -> list[Value]:
    """Return what a value is computed from, back to the nearest values with a measured error."""
    sources: dict[str, Value] = {}
    waiting = [value]
    while waiting:
        node = waiting.pop().producer
        if node is None:
            continue
        for source in values_read(node):
            if source.name not in sources and source.name not in errors:
                waiting.append(source)
            sources[source.name] = source
    return list(sources.values())


def worst_path(output: Value, errors: Mapping[str, float]) -> list[Value]:
    """Return the values that carry the most error to an output, in the order of computing."""
    path = {output.name: output}
    value = output
    while True:
        measured = [source for source in sources_of(value, errors) if source.name in errors]
        candidates = [source for source in measured if source.name not in path]
        if not candidates:
            return list(reversed(path.values()))
        value = max(candidates, key=lambda source: errors[source.name])
        path[value.name] = value


@dataclass(frozen=True)
class Rise:
    index: int  # This is the step's position on the path.
    is_jump: bool


def largest_rise(errors: list[float]) -> Rise:
    """Find the step of a path at which lasting error rises most steeply."""
    # Error that later fades did no harm, so each step counts with the lowest error from there on.
    lasting = np.minimum.accumulate(errors[::-1])[::-1]
    final = lasting[-1]
    if final == 0:
        return Rise(len(errors) - 1, is_jump=False)
    levels = np.maximum([0, *lasting], final / _HARMLESS_FACTOR)
    ratios = levels[1:] / levels[:-1]
    steepest = int(ratios.argmax())
    is_jump = ratios[steepest] >= _MIN_JUMP_FACTOR and errors[steepest] >= final / 2
    return Rise(steepest, bool(is_jump))


def _huge_element(tensor: Tensor) -> float | None:
    """Return a tensor's largest element, if that is finite and too large for float16."""
    if not tensor.dtype.startswith("float") or not 0 < tensor.size <= _MAX_CONSTANT_ELEMENTS:
        return None
    elements = tensor.numpy().reshape(-1)
    largest = float(elements[np.abs(elements).argmax()])
    return largest if _MAX_FLOAT16 < abs(largest) < math.inf else None


def huge_constant(value: Value, depth: int = 3) -> float | None:
    """Find a constant beyond half precision, such as a mask, up to `depth` nodes before a value."""
    if value.producer is None or depth == 0:
        return None
    sources = values_read(value.producer)
    tensors = [source.tensor for source in sources if source.tensor]
    computed = [source for source in sources if not source.tensor]
    for tensor in tensors:
        if constant := _huge_element(tensor):
            return constant
    for source in computed:
        if constant := huge_constant(source, depth - 1):
            return constant
    return None
