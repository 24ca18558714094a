"""Whether an output that holds class scores still picks the same class."""

import re
from typing import Literal

import numpy as np

from gpux_tui.compare.scales import Scales
from gpux_tui.compare.similarity import LONG_ROW

HoldsScores = Literal["yes", "maybe", "no"]
_SCORE_NAMES = re.compile(r"logit|score|prob|class|softmax", re.IGNORECASE)
_VECTOR_NAMES = re.compile(r"embed|hidden|feat|pool|state|box|present|past", re.IGNORECASE)
_LEAST_RECORDS = 4
_NEAR_TIE = 0.5  # in logits: the top class is at most 1.65 times as likely as the other


def holds_scores(
    name: str, expected: np.ndarray, scales: Scales, labels: int | None
) -> HoldsScores:
    """Whether the last axis holds class scores, by its number of labels, its values or its name."""
    if expected.shape[-1] == labels:
        return "yes"
    if expected.shape[-1] < 2 or expected.ndim > 3:
        return "no"
    if scales.are_probabilities and np.allclose(expected.sum(-1), 1, atol=0.02):
        return "yes"
    if _VECTOR_NAMES.search(name):
        return "no"
    if _SCORE_NAMES.search(name):
        return "yes"
    return "maybe" if expected.ndim <= 2 and expected.shape[-1] >= LONG_ROW else "no"


def changed_ids(actual: np.ndarray, expected: np.ndarray) -> int:
    """How many class numbers changed, where rows such as detections hold one among their floats."""
    if expected.shape[-1] >= LONG_ROW or expected.size < _LEAST_RECORDS * expected.shape[-1]:
        return 0
    ours, theirs = (each.reshape(-1, expected.shape[-1]) for each in (actual, expected))
    is_whole = ((theirs == theirs.round()) & (np.abs(theirs) < 2**16)).all(0) & theirs.any(0)
    if is_whole.sum() != 1 or len(is_whole) < 3:  # several are rather rounded coordinates
        return 0
    return int((np.abs(ours[:, is_whole] - theirs[:, is_whole]) >= 0.5).sum())


def changed_classes(
    actual: np.ndarray,
    expected: np.ndarray,
    scales: Scales,
    scores: HoldsScores,
    rounding: np.ndarray,
) -> np.ndarray:
    """For each row, whether another class came top that was no near tie in the reference."""
    right, chosen = expected.argmax(-1, keepdims=True), actual.argmax(-1, keepdims=True)
    if scores == "no" or (right == chosen).all():
        return np.zeros(right.size, bool)
    best, other = np.take_along_axis(expected, right, -1), np.take_along_axis(expected, chosen, -1)
    live = np.ma.array(expected, mask=~scales.live)
    spread = live.std(-1, keepdims=True).filled(0)
    if scores == "maybe":  # the largest of many unrelated values is often close to the next
        tie = np.maximum(_NEAR_TIE, spread)
    elif scales.are_probabilities:
        tie = other * np.expm1(_NEAR_TIE)
    elif expected.shape[-1] >= LONG_ROW:
        tie = _NEAR_TIE * np.minimum(1, spread)
    else:
        tie = np.asarray(_NEAR_TIE)
    tie = np.maximum(tie, 2 * np.take_along_axis(rounding, right, -1))
    return np.asarray(best > other + tie).reshape(-1)
