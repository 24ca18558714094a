"""How the error of a target grows from node to node, and where it jumps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpux_tui.compare.scales import find_scales, same_values
from gpux_tui.model.graph import Value, values_read

_RESIDUE = 1e-3  # where zeros are expected, this much counts as all wrong
# Errors this far below the output's cannot explain it, so a rise among them is no jump.
_HARMLESS = 30
_JUMP = 4
_LARGEST_HALF = 65504
_MOST_READ = 2**20


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The size of the difference over the size of the tensor: 0 if equal, 1 if unrelated."""
    if actual.shape != expected.shape:
        return 1.0
    if not expected.size or "f" not in (actual.dtype.kind, expected.dtype.kind):
        return float(np.sum(actual != expected)) / max(expected.size, 1)
    ours, theirs = (np.atleast_1d(each).astype(np.float64) for each in (actual, expected))
    scales = find_scales(theirs)
    changed = ~(same_values(ours, theirs, scales) | (np.isnan(ours) & np.isnan(theirs)))
    if not np.isfinite(ours[changed]).all() or not np.isfinite(theirs[changed]).all():
        return 1.0
    scale = np.where(scales.live, scales.each, np.abs(theirs))
    scale = np.where(scale > 0, scale, _RESIDUE)
    with np.errstate(over="ignore"):
        error = np.linalg.norm((ours[changed] - theirs[changed]) / scale[changed])
    size = np.linalg.norm(theirs[scales.live] / scale[scales.live]) or math.sqrt(theirs.size)
    return min(1.0, float(error / size))


def sources_of(value: Value, errors: Mapping[str, float]) -> list[Value]:
    """What a value is computed from, back to the nearest measured values."""
    found: dict[str, Value] = {}
    waiting = [value]
    while waiting:
        node = waiting.pop().producer
        for source in values_read(node) if node else ():
            if source.name not in found and source.name not in errors:
                waiting.append(source)
            found[source.name] = source
    return list(found.values())


def worst_path(output: Value, errors: Mapping[str, float]) -> list[Value]:
    """The values that carry the most error to an output, in the order that they are computed."""
    path = {output.name: output}
    while sources := [
        each for each in sources_of(output, errors) if each.name in errors and each.name not in path
    ]:
        output = max(sources, key=lambda each: errors[each.name])
        path[output.name] = output
    return list(reversed(path.values()))


@dataclass(frozen=True)
class Rise:
    place: int  # on the path
    is_jump: bool


def largest_rise(errors: list[float]) -> Rise:
    """The step of a path at which lasting error rises most steeply."""
    lasting = np.minimum.accumulate(errors[::-1])[::-1]  # error that later fades did no harm
    final = lasting[-1]
    if not final:
        return Rise(len(errors) - 1, False)
    levels = np.maximum([0, *lasting], final / _HARMLESS)
    ratios = levels[1:] / levels[:-1]
    steepest = int(ratios.argmax())
    return Rise(steepest, bool(ratios[steepest] >= _JUMP and errors[steepest] >= final / 2))


def huge_constant(value: Value, depth: int = 3) -> float | None:
    """A number beyond half precision that a value is made from, such as a mask or a variance."""
    sources = values_read(value.producer) if value.producer and depth else []
    for tensor in (source.tensor for source in sources):
        if tensor and 0 < tensor.size <= _MOST_READ and tensor.dtype.startswith("float"):
            numbers = tensor.numpy().reshape(-1)
            number = float(numbers[np.abs(numbers).argmax()])
            if _LARGEST_HALF < abs(number) < math.inf:
                return number
    found = (huge_constant(source, depth - 1) for source in sources if not source.tensor)
    return next(filter(None, found), None)
