"""Percentiles, given only where enough was measured for them to mean something."""

from collections.abc import Sequence

import numpy as np


def has_enough(count: int, percent: float) -> bool:
    """Return whether this many samples can give the percentile.

    At least one sample must be expected above it, so p95 needs 20 and p99 needs 100.
    """
    if percent <= 50:
        return count > 0
    return count * (100 - percent) >= 100


def percentile(samples: Sequence[float] | np.ndarray, percent: float) -> float | None:
    """Return the percentile, or None if there are too few samples for it."""
    if not has_enough(len(samples), percent):
        return None
    return float(np.percentile(samples, percent))
