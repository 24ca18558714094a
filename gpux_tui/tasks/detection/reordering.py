"""Putting two lists of boxes in one order, for models that sort and cut their own.

Rounding changes the order of boxes with nearly equal scores, and which of them make the cut.
"""

import numpy as np

from gpux_tui.tasks.detection.boxes import Boxes
from gpux_tui.tasks.detection.matching import pair_boxes

_SLACK_PIXELS = 1
_NEAR_THE_CUT = 1.05


def _only_missed_the_cut(boxes: Boxes, paired: np.ndarray, other: Boxes, threshold: float) -> bool:
    scores = np.delete(boxes.scores, paired)
    return bool((scores < min(threshold, _NEAR_THE_CUT * other.scores.min())).all())


def in_same_order(actual: Boxes, expected: Boxes, threshold: float) -> tuple[Boxes, Boxes] | None:
    """Return the boxes that both have, or None if they differ in more than their order."""
    if not len(expected) or len(actual) != len(expected):
        return None
    pairs = pair_boxes(expected, actual, _SLACK_PIXELS, max_score_change=1)
    if np.array_equal(pairs.second, np.arange(len(actual))):
        return None
    if not _only_missed_the_cut(expected, pairs.first, actual, threshold):
        return None
    if not _only_missed_the_cut(actual, pairs.second, expected, threshold):
        return None
    return actual.select(pairs.second), expected.select(pairs.first)
