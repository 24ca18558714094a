"""How far a target's boxes agree with the reference's, on one image and on all of the data.

Chance moves a few boxes a little, and takes some across the threshold each way. What happens to
most boxes, or in one direction, is no chance, and only all of the data can show that.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpux_tui.base.text import listing, shorten
from gpux_tui.tasks.arithmetic import TINY
from gpux_tui.tasks.detection.boxes import Boxes, Detections, ious
from gpux_tui.tasks.detection.matching import Fate, Matching, Selection, match_detections
from gpux_tui.tasks.metrics.agreement import Agreement

_MIN_BOXES = 20
_MIN_MEDIAN_OVERLAP = 0.9
_MIN_MEDIAN_OVERLAP_ALONE = 0.8
# This is for the median shift of each side, from which all that is random has gone.
_MIN_OVERLAP_AFTER_DRIFT = 0.95
_MAX_NET_NEAR_TIES = 0.1
_DEVIATIONS = 3
_MAX_LISTED = 4
_UNIT_BOX = np.array([[0.0, 0.0, 1.0, 1.0]])


def _has_moved(matching: Matching) -> bool:
    """Return whether the kept boxes of one image are too far off for chance."""
    overlaps = matching.overlaps
    return bool(len(overlaps) and np.median(overlaps) < _MIN_MEDIAN_OVERLAP_ALONE)


def is_unchanged(matching: Matching) -> bool:
    fates = [*matching.actual.fates, *matching.expected.fates]
    return Fate.CHANGED not in fates and not _has_moved(matching)


def _describe(boxes: Boxes, class_name: Callable[[int], str]) -> str:
    described = []
    for index, score, corners in zip(boxes.classes, boxes.scores, boxes.corners, strict=True):
        place = f"{corners[0]:.0f},{corners[1]:.0f}"
        described.append(f"{shorten(class_name(index), 24)} {score:.2f} at {place}")
    return listing(described, _MAX_LISTED)


def describe_changes(matching: Matching, class_name: Callable[[int], str]) -> str:
    changes = []
    for verb, side in (("lacks", matching.expected), ("adds", matching.actual)):
        if changed := side.having(Fate.CHANGED):
            changes.append(f"{verb} {_describe(changed, class_name)}")
    if _has_moved(matching):
        changes.append(f"moves its boxes, which overlap by {np.median(matching.overlaps):.2f}")
    return "; ".join(changes)


class _Image(NamedTuple):
    """The first three have an entry for each kept box."""

    classes: np.ndarray
    overlaps: np.ndarray
    shifts: np.ndarray  # Each side moved by this share of the box's width or height.
    changed: int
    ties_added: int
    ties_lost: int

    @classmethod
    def of(cls, matching: Matching) -> "_Image":
        originals = matching.originals.corners
        sizes = np.maximum(originals[:, 2:] - originals[:, :2], TINY)
        actual = list(matching.actual.fates)
        expected = list(matching.expected.fates)
        return cls(
            classes=matching.kept.classes,
            overlaps=matching.overlaps,
            shifts=(matching.kept.corners - originals) / np.tile(sizes, 2),
            changed=(actual + expected).count(Fate.CHANGED),
            ties_added=actual.count(Fate.NEAR_TIE),
            ties_lost=expected.count(Fate.NEAR_TIE),
        )

    def share(self, drifting_classes: np.ndarray, counts_ties: bool) -> float:
        """Return the share of both sides' boxes that agree. A drifting one counts in part."""
        ties = self.ties_added + self.ties_lost
        count = 2 * len(self.classes) + self.changed + ties
        if not count:
            return 1.0
        drift = 1 - self.overlaps[np.isin(self.classes, drifting_classes)]
        missing = self.changed + 2 * float(drift.sum())
        if counts_ties:
            missing += ties
        return 1 - missing / count


def _drifts(overlaps: np.ndarray, shifts: np.ndarray) -> bool:
    if len(overlaps) < _MIN_BOXES:
        return False
    median = np.median(overlaps)
    after_drift = ious(_UNIT_BOX, _UNIT_BOX + np.median(shifts, axis=0)).item()
    return bool(median < _MIN_MEDIAN_OVERLAP or max(after_drift, median) < _MIN_OVERLAP_AFTER_DRIFT)


class BoxAgreement(Agreement[Detections]):
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._images: list[_Image] = []

    def add(self, actual: Detections, expected: Detections) -> None:
        self._images.append(_Image.of(match_detections(actual, expected, self._selection)))

    def _drifting_classes(self) -> np.ndarray:
        classes = np.concatenate([image.classes for image in self._images])
        overlaps = np.concatenate([image.overlaps for image in self._images])
        shifts = np.concatenate([image.shifts for image in self._images])
        if _drifts(overlaps, shifts):
            return np.unique(classes)
        drifting = []
        for index in np.unique(classes):
            if _drifts(overlaps[classes == index], shifts[classes == index]):
                drifting.append(index)
        return np.array(drifting)

    def _ties_go_one_way(self) -> bool:
        added = sum(image.ties_added for image in self._images)
        lost = sum(image.ties_lost for image in self._images)
        kept = sum(len(image.classes) for image in self._images)
        by_chance = _DEVIATIONS * math.sqrt(added + lost)
        return abs(added - lost) > max(_MAX_NET_NEAR_TIES * (kept + lost), by_chance)

    def shares(self) -> list[float]:
        if not self._images:
            return []
        drifting_classes = self._drifting_classes()
        counts_ties = self._ties_go_one_way()
        return [image.share(drifting_classes, counts_ties) for image in self._images]
