"""Matching a target's boxes in one image with the reference's, one to one.

The constants come from YOLOv8n in int8 on photos, where it loses a point of mAP. Its boxes then
overlap the original's by 0.97 in the median and by under 0.7 in 1 case of 150, and 9 of its 10
scores move by under 0.15.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from gpux_tui.tasks.detection.boxes import Boxes, Detections, ious

# A box that scores this share of the threshold is kept too, since it may be a near tie.
NEAR_TIE_SHARE = 0.5
# This lets NMS keep a neighbour of the reference's box.
_MIN_OVERLAP = 0.7
# A small box overlaps little once it moves at all. This is a share of the image's longer side.
_SAME_PLACE = 1 / 320
_OVERLAP_AT_THE_SLACK = 0.8
_NEAR_SCORE = 0.15
_MAX_SCORE_CHANGE = 0.4
_NEAR_CUT = 0.05
# A box keeps only its best class. Up to this score, another class may have been a close second.
_MAX_DOUBTFUL_SCORE = 0.6
_BLOCK = 256


class Fate(Enum):
    """What the other prediction makes of a box."""

    KEPT = auto()
    NEAR_TIE = auto()
    CHANGED = auto()


class Selection(NamedTuple):
    """How boxes were chosen, besides by their scores."""

    iou_threshold: float | None  # It is None if the model itself gives each object once.
    max_count: int


@dataclass(frozen=True, eq=False)
class Side:
    """The boxes that one prediction finds, with the fate of each."""

    boxes: Boxes
    fates: np.ndarray

    def having(self, fate: Fate) -> Boxes:
        return self.boxes.select(self.fates == fate)


@dataclass(frozen=True, eq=False)
class Matching:
    actual: Side
    expected: Side
    # These two are the kept boxes in pairs, and this is how closely each pair lies.
    kept: Boxes
    originals: Boxes
    overlaps: np.ndarray


def _overlaps(first: np.ndarray, second: np.ndarray, slack: float) -> np.ndarray:
    overlaps = ious(first, second)
    rows, columns = np.nonzero(np.abs(first[:, :1] - second[:, 0]) <= slack)
    distances = np.abs(first[rows] - second[columns]).max(axis=1)
    closeness = np.where(distances <= slack, 1 - (1 - _OVERLAP_AT_THE_SLACK) * distances / slack, 0)
    overlaps[rows, columns] = np.maximum(overlaps[rows, columns], closeness)
    return overlaps


class Pairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    overlaps: np.ndarray


def pair_boxes(
    first: Boxes, second: Boxes, slack: float, max_score_change: float, any_class: bool = False
) -> Pairs:
    """Give each of the first boxes in turn the free one of the second that is most like it.

    Boxes whose sides are within `slack` pixels are in the same place, however small they are.
    """
    is_free = np.ones(len(second), bool)
    indices = []
    overlaps = []
    for start in range(0, len(first), _BLOCK):
        block = first.select(slice(start, start + _BLOCK))
        block_overlaps = _overlaps(block.corners, second.corners, slack)
        score_changes = np.abs(block.scores[:, np.newaxis] - second.scores)
        may_pair = (block_overlaps >= _MIN_OVERLAP) & (score_changes <= max_score_change)
        if not any_class:
            may_pair &= block.classes[:, np.newaxis] == second.classes
        likeness = np.where(may_pair, block_overlaps - score_changes / 10, 0)
        for row in np.flatnonzero(may_pair.any(axis=1)):
            best = np.where(is_free, likeness[row], 0).argmax()
            if may_pair[row, best] and is_free[best]:
                is_free[best] = False
                indices.append((start + row, best))
                overlaps.append(block_overlaps[row, best])
    paired = np.array(indices, np.intp).reshape(-1, 2)
    return Pairs(paired[:, 0], paired[:, 1], np.array(overlaps))


def _changed(side: Side) -> np.ndarray:
    return np.flatnonzero(side.fates == Fate.CHANGED)


def _faint_boxes(prediction: Detections) -> Boxes:
    scores = prediction.candidates.scores
    threshold = prediction.score_threshold
    return prediction.candidates.select(
        (scores < threshold) & (scores >= NEAR_TIE_SHARE * threshold)
    )


def _excuse_crossings(side: Side, other: Detections, slack: float) -> None:
    """The other prediction has the box too, with a score just under the threshold."""
    changed = _changed(side)
    pairs = pair_boxes(side.boxes.select(changed), _faint_boxes(other), slack, _NEAR_SCORE)
    side.fates[changed[pairs.first]] = Fate.NEAR_TIE


def _excuse_cuts(side: Side, other: Detections, selection: Selection) -> None:
    """The box is just above a cut, under which the other prediction shows nothing."""
    scores = other.candidates.scores
    if len(scores) and scores[-1] < other.score_threshold:
        return
    if len(scores) >= selection.max_count:
        cut = scores[-1]
    elif selection.iou_threshold is None:
        cut = other.score_threshold
    else:
        return
    is_near = side.boxes.scores < cut + _NEAR_CUT
    side.fates[is_near & (side.fates == Fate.CHANGED)] = Fate.NEAR_TIE


def _excuse_survivors(side: Side, iou_threshold: float) -> None:
    """The box only just escaped NMS."""
    boxes = side.boxes
    for index in _changed(side):
        better = boxes.select(slice(index))
        rivals = better.corners[better.classes == boxes.classes[index]]
        overlap = ious(boxes.corners[[index]], rivals).max(initial=0)
        if overlap > 0 and iou_threshold - _NEAR_CUT <= overlap <= iou_threshold + _NEAR_CUT:
            side.fates[index] = Fate.NEAR_TIE


def _excuse_doubtful_classes(actual: Side, expected: Side, slack: float) -> None:
    """Both have the box with a modest score, and they differ in its class."""
    own, original = (
        np.flatnonzero((side.fates == Fate.CHANGED) & (side.boxes.scores <= _MAX_DOUBTFUL_SCORE))
        for side in (actual, expected)
    )
    boxes = actual.boxes.select(own)
    pairs = pair_boxes(expected.boxes.select(original), boxes, slack, _NEAR_SCORE, any_class=True)
    expected.fates[original[pairs.first]] = Fate.NEAR_TIE
    actual.fates[own[pairs.second]] = Fate.NEAR_TIE


def _side(boxes: Boxes, kept: np.ndarray) -> Side:
    fates = np.full(len(boxes), Fate.CHANGED, object)
    fates[kept] = Fate.KEPT
    return Side(boxes, fates)


def match_detections(actual: Detections, expected: Detections, selection: Selection) -> Matching:
    slack = _SAME_PLACE * max(expected.image_size)
    pairs = pair_boxes(expected.found, actual.found, slack, _MAX_SCORE_CHANGE)
    own = _side(actual.found, pairs.second)
    original = _side(expected.found, pairs.first)
    for side, other in ((own, expected), (original, actual)):
        _excuse_crossings(side, other, slack)
        _excuse_cuts(side, other, selection)
        if selection.iou_threshold is not None:
            _excuse_survivors(side, selection.iou_threshold)
    _excuse_doubtful_classes(own, original, slack)
    kept = own.boxes.select(pairs.second)
    return Matching(own, original, kept, original.boxes.select(pairs.first), pairs.overlaps)
