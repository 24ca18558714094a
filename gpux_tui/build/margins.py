"""How far an export's outputs may be from the original's, once it was judged right on data.

The export has no data of its own, so its test cases allow the error that it had when it passed.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gpux_tui.outputs.summaries import leaves
from gpux_tui.workers.session import Outputs

# Another processor rounds differently, which moves the error of a few values more than of many.
_HEADROOM = 2
_HEADROOM_OF_FEW = 4
_FEW_VALUES = 16


def _distance(actual: np.ndarray, expected: np.ndarray) -> float:
    """The root mean square of the error."""
    if actual.shape != expected.shape:
        return math.inf
    differs = actual != expected
    if not differs.any():
        return 0.0
    if expected.dtype.kind not in "biuf":
        return math.inf
    errors = actual[differs].astype(np.float64) - expected[differs]
    distance = float(np.linalg.norm(errors)) / math.sqrt(expected.size)
    return math.inf if math.isnan(distance) else distance


def _distances(name: str, actual: Any, expected: Any) -> Iterator[float]:
    actual_parts = dict(leaves(name, actual))
    for part, tensor in leaves(name, expected):
        yield _distance(actual_parts[part], tensor) if part in actual_parts else math.inf


def _error(name: str, actual: Outputs, expected: Outputs) -> float:
    return max(_distances(name, actual.get(name), expected[name]), default=0.0)


def measure_margins(actual: Sequence[Outputs], expected: Sequence[Outputs]) -> dict[str, float]:
    """Return a margin for each output that differs by a finite amount."""
    margins = {}
    for name in expected[0]:
        worst = max(_error(name, *pair) for pair in zip(actual, expected, strict=True))
        values = sum(part.size for each in expected for _, part in leaves(name, each[name]))
        headroom = _HEADROOM_OF_FEW if values < _FEW_VALUES else _HEADROOM
        if 0 < worst < math.inf:
            margins[name] = headroom * worst
    return margins


def is_within(
    margins: Mapping[str, float], names: Collection[str], actual: Outputs, expected: Outputs
) -> bool:
    """Whether each of the named outputs has a margin, and keeps to it."""
    return all(
        name in margins and _error(name, actual, expected) <= margins[name] for name in names
    )
