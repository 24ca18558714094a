"""Whether an output that holds class scores or class numbers still picks the same class."""

import re
from typing import Literal

import numpy as np

from gpux_tui.compare.scales import LONG_ROW, Scales

HoldsScores = Literal["yes", "maybe", "no"]

_SCORE_NAMES = re.compile(r"logit|score|prob|class|softmax", re.IGNORECASE)
_VECTOR_NAMES = re.compile(r"embed|hidden|feat|pool|state|box|present|past", re.IGNORECASE)
_NEAR_TIE = 0.5  # This is in logits, so the top class is at most 1.65 times as likely as the other.

# A table of records, such as detections, has at least this many rows and columns.
_MIN_RECORDS = 4
_MIN_FIELDS = 3
_MAX_CLASS_NUMBER = 2**16


def holds_scores(
    name: str, expected: np.ndarray, scales: Scales, label_count: int | None
) -> HoldsScores:
    """Guess whether the last axis holds class scores, from its size, its values or its name."""
    width = expected.shape[-1]
    if width == label_count:
        return "yes"
    if width < 2 or expected.ndim > 3:
        return "no"
    if scales.are_probabilities and np.allclose(expected.sum(-1), 1, atol=0.02):
        return "yes"
    if _VECTOR_NAMES.search(name):
        return "no"
    if _SCORE_NAMES.search(name):
        return "yes"
    if expected.ndim <= 2 and width >= LONG_ROW:
        return "maybe"
    return "no"


def count_changed_class_numbers(actual: np.ndarray, expected: np.ndarray) -> int:
    """Count the rows whose class changed, where rows such as detections hold one among floats."""
    width = expected.shape[-1]
    if not _MIN_FIELDS <= width < LONG_ROW or expected.size < _MIN_RECORDS * width:
        return 0
    actual = actual.reshape(-1, width)
    expected = expected.reshape(-1, width)
    is_small_integer = (expected == expected.round()) & (np.abs(expected) < _MAX_CLASS_NUMBER)
    is_class_column = is_small_integer.all(axis=0) & expected.any(axis=0)
    if is_class_column.sum() != 1:  # Several such columns are more likely rounded coordinates.
        return 0
    changes = np.abs(actual[:, is_class_column] - expected[:, is_class_column])
    return int((changes >= 0.5).sum())


def _tie_margin(
    expected: np.ndarray, chosen_score: np.ndarray, scales: Scales, scores: HoldsScores
) -> np.ndarray:
    """Return how far the top score may lead the chosen class's for the two to be a near tie."""
    live = np.ma.array(expected, mask=~scales.live)
    spread = live.std(-1, keepdims=True).filled(0)
    if scores == "maybe":
        # The largest of many unrelated values is often close to the next.
        return np.asarray(np.maximum(_NEAR_TIE, spread))
    if scales.are_probabilities:
        return np.asarray(chosen_score * np.expm1(_NEAR_TIE))
    if expected.shape[-1] >= LONG_ROW:
        return np.asarray(_NEAR_TIE * np.minimum(1, spread))
    return np.asarray(_NEAR_TIE)


def changed_top_classes(
    actual: np.ndarray,
    expected: np.ndarray,
    scales: Scales,
    scores: HoldsScores,
    rounding_error: np.ndarray,
) -> np.ndarray:
    """Tell for each row whether another class came top that was no near tie in the reference."""
    top_class = expected.argmax(-1, keepdims=True)
    chosen_class = actual.argmax(-1, keepdims=True)
    if scores == "no" or (top_class == chosen_class).all():
        return np.zeros(top_class.size, bool)

    top_score = np.take_along_axis(expected, top_class, -1)
    chosen_score = np.take_along_axis(expected, chosen_class, -1)
    # Rounding may move each of the two scores towards the other.
    rounding_margin = 2 * np.take_along_axis(rounding_error, top_class, -1)
    margin = np.maximum(_tie_margin(expected, chosen_score, scales, scores), rounding_margin)
    return np.asarray(top_score > chosen_score + margin).reshape(-1)
