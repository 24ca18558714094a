"""How far an export's outputs may be from the original's, once it was judged right on data.

The export has no data of its own, so its test cases allow the error that it had when it passed.
"""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from gpux_tui.outputs.summaries import leaves
from gpux_tui.workers.session import Outputs

# Another processor rounds differently, which moves the error of a few values more than of many.
_HEADROOM = 2
_HEADROOM_OF_FEW = 4
_FEW_VALUES = 16
_NUMERIC_KINDS = "biuf"


def _rms_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the root mean square error, or infinity if the tensors cannot be compared."""
    if actual.shape != expected.shape:
        return math.inf
    differs = actual != expected
    if not differs.any():
        return 0.0
    if expected.dtype.kind not in _NUMERIC_KINDS:
        return math.inf
    errors = actual[differs].astype(np.float64) - expected[differs]
    rms = float(np.linalg.norm(errors)) / math.sqrt(expected.size)
    return math.inf if math.isnan(rms) else rms


def _output_error(name: str, actual: Outputs, expected: Outputs) -> float:
    """Return the largest error among the tensors of one output, which may be a sequence."""
    actual_tensors = dict(leaves(name, actual.get(name)))
    worst = 0.0
    for leaf, tensor in leaves(name, expected[name]):
        if leaf not in actual_tensors:
            return math.inf
        worst = max(worst, _rms_error(actual_tensors[leaf], tensor))
    return worst


def _value_count(name: str, runs: Sequence[Outputs]) -> int:
    count = 0
    for outputs in runs:
        count += sum(tensor.size for _, tensor in leaves(name, outputs[name]))
    return count


def measure_margins(actual: Sequence[Outputs], expected: Sequence[Outputs]) -> dict[str, float]:
    """Return a margin for each output that differs by a finite amount."""
    margins = {}
    for name in expected[0]:
        worst = max(_output_error(name, *pair) for pair in zip(actual, expected, strict=True))
        if 0 < worst < math.inf:
            has_few_values = _value_count(name, expected) < _FEW_VALUES
            headroom = _HEADROOM_OF_FEW if has_few_values else _HEADROOM
            margins[name] = headroom * worst
    return margins


def is_within(
    margins: Mapping[str, float], names: Collection[str], actual: Outputs, expected: Outputs
) -> bool:
    """Return whether each of the named outputs has a margin, and keeps to it."""
    return all(
        name in margins and _output_error(name, actual, expected) <= margins[name] for name in names
    )
