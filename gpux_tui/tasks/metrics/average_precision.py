"""COCO's mean average precision of boxes, over the overlaps from 0.5 to 0.95.

It equals the first figure of pycocotools. Each image is matched only once, so that an interval can
total the images again and again with other weights.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpux_tui.compare.scores import MetricInfo
from gpux_tui.datasets.boxes.labels import LabelledBoxes
from gpux_tui.tasks.arithmetic import TINY
from gpux_tui.tasks.detection.boxes import Detections, areas, intersections, ious
from gpux_tui.tasks.metrics.metric import Counts, Metric

_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MAX_BOXES_OF_A_CLASS = 100  # in one image


class ImageMatches(NamedTuple):
    """The first four have an entry for each box. Bit i of a mask is for the overlap i."""

    classes: np.ndarray
    scores: np.ndarray
    right: np.ndarray
    in_crowd: np.ndarray
    labelled_classes: np.ndarray
    rank: int


def _reached(overlaps: np.ndarray) -> np.ndarray:
    """Return the mask of the thresholds that each overlap reaches."""
    return (1 << np.searchsorted(_OVERLAPS, overlaps, side="right")) - 1


def _right_masks(overlaps: np.ndarray) -> np.ndarray:
    """At each threshold, each box in turn takes the free object that it overlaps most."""
    boxes, objects = np.nonzero(overlaps >= _OVERLAPS[0])
    values = overlaps[boxes, objects]
    # Of equal overlaps, pycocotools takes the last.
    order = np.lexsort((-objects, -values, boxes))
    right = [0] * overlaps.shape[0]
    taken = [0] * overlaps.shape[1]
    pairs = np.stack([boxes, objects, _reached(values)], axis=1)[order]
    for box, labelled, reached in pairs.tolist():
        won = reached & ~right[box] & ~taken[labelled]
        right[box] |= won
        taken[labelled] |= won
    return np.array(right, np.uint16)


def _crowd_masks(corners: np.ndarray, crowds: np.ndarray) -> np.ndarray:
    """A box overlaps a crowd by the share of itself that lies inside."""
    inside = intersections(corners, crowds).max(axis=1)
    return _reached(inside / np.maximum(areas(corners), TINY))


def _places_in_class(classes: np.ndarray) -> np.ndarray:
    """Return for each box how many earlier ones have its class."""
    order = np.argsort(classes, kind="stable")
    places = np.empty(len(classes), np.intp)
    places[order] = np.arange(len(classes)) - np.searchsorted(classes[order], classes[order])
    return places


def match_image(prediction: Detections, label: LabelledBoxes) -> ImageMatches:
    boxes = prediction.candidates
    boxes = boxes.select(_places_in_class(boxes.classes) < _MAX_BOXES_OF_A_CLASS)
    labelled = label.corners_in(prediction.image_size)
    right = np.zeros(len(boxes), np.uint16)
    in_crowd = np.zeros(len(boxes), np.uint16)
    for index in np.intersect1d(boxes.classes, label.classes):
        chosen = boxes.classes == index
        corners = boxes.corners[chosen].astype(np.float64)
        is_of_class = label.classes == index
        right[chosen] = _right_masks(ious(corners, labelled[is_of_class & ~label.is_crowd]))
        crowds = labelled[is_of_class & label.is_crowd]
        if len(crowds):
            in_crowd[chosen] = _crowd_masks(corners, crowds)
    classes = boxes.classes.astype(np.int32)
    objects = label.classes[~label.is_crowd]
    return ImageMatches(classes, boxes.scores, right, in_crowd & ~right, objects, label.rank)


def _running_totals(values: np.ndarray) -> np.ndarray:
    """Return the sum of the values before each index, and then that of all."""
    totals = np.zeros(len(values) + 1)
    np.cumsum(values, out=totals[1:])
    return totals


def _set_bits(masks: np.ndarray) -> np.ndarray:
    """Return threshold × len(masks) + box for each bit that is set, in rising order."""
    found = [np.flatnonzero(masks & (1 << bit)) + bit * len(masks) for bit in range(len(_OVERLAPS))]
    return np.concatenate(found)


class _Curves:
    """The precision and recall of each class at each overlap, under any weights of the images.

    Precision peaks only at right boxes, so those are the only points. All curves lie end to end.
    """

    def __init__(self, images: Sequence[ImageMatches]) -> None:
        numbers = np.arange(len(images))
        labelled = [image.labelled_classes for image in images]
        self.classes, self._object_classes = np.unique(
            np.concatenate(labelled), return_inverse=True
        )
        self._object_images = np.repeat(numbers, [len(each) for each in labelled])

        box_images = np.repeat(numbers, [len(image.scores) for image in images])
        classes = np.concatenate([image.classes for image in images])
        scores = np.concatenate([image.scores for image in images])
        ranks = np.array([image.rank for image in images])[box_images]
        order = np.lexsort((ranks, -scores, classes))
        order = order[np.isin(classes[order], self.classes)]
        classes = classes[order]
        self._box_images = box_images[order]

        box_count = max(len(order), 1)
        points = _set_bits(np.concatenate([image.right for image in images])[order])
        ignored = _set_bits(np.concatenate([image.in_crowd for image in images])[order])
        thresholds, self._boxes = np.divmod(points, box_count)
        self._first_boxes = np.searchsorted(classes, classes[self._boxes])
        self._point_images = self._box_images[self._boxes]
        self._point_classes = np.searchsorted(self.classes, classes[self._boxes])
        self._curves = thresholds * len(self.classes) + self._point_classes
        self._first_points = np.searchsorted(self._curves, self._curves)
        self._is_first = self._first_points == np.arange(len(points))
        self._ignored_images = self._box_images[ignored % box_count]
        self._ignored_ends = np.searchsorted(ignored, points)
        self._ignored_starts = np.searchsorted(ignored, thresholds * box_count + self._first_boxes)

    def object_counts(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self._object_classes, weights[self._object_images], len(self.classes))

    def average_precisions(self, weights: np.ndarray) -> np.ndarray:
        """Return the mean over the overlaps for each class."""
        box_totals = _running_totals(weights[self._box_images])
        ignored_totals = _running_totals(weights[self._ignored_images])
        right_totals = _running_totals(weights[self._point_images])
        right = right_totals[1:] - right_totals[self._first_points]
        given = box_totals[self._boxes + 1] - box_totals[self._first_boxes]
        given -= ignored_totals[self._ignored_ends] - ignored_totals[self._ignored_starts]
        precisions = right / np.maximum(given, TINY)
        recalls = right / np.maximum(self.object_counts(weights), TINY)[self._point_classes]

        # A point takes the best precision from there on. Each curve is set below the one before.
        lowered = precisions - 2 * self._curves
        best = np.maximum.accumulate(lowered[::-1])[::-1] + 2 * self._curves
        levels = np.searchsorted(_RECALLS, recalls, side="right")
        new_levels = np.where(self._is_first, levels, levels - np.roll(levels, 1))
        totals = np.bincount(self._point_classes, best * new_levels, len(self.classes))
        return totals / (len(_RECALLS) * len(_OVERLAPS))

    def mean(self, weights: np.ndarray) -> float:
        """Return the mean over the classes that have an object."""
        has_objects = self.object_counts(weights) > 0
        if not has_objects.any():
            return 0.0
        return float(self.average_precisions(weights)[has_objects].mean())


class MeanAveragePrecision(Metric[Detections, LabelledBoxes]):
    info = MetricInfo(name="map", unit="share")

    def row(self, prediction: Detections, label: LabelledBoxes) -> Counts:
        return match_image(prediction, label)

    def stack(self, counts: Sequence[Counts]) -> np.ndarray:
        return np.fromiter(counts, object, len(counts))

    def why_unmeasurable(self, rows: np.ndarray) -> str | None:
        if not any(len(image.labelled_classes) for image in rows):
            return "No image is labelled with an object, so there is no mAP to measure."
        return None

    def total(self, rows: np.ndarray, weights: np.ndarray) -> float:
        return self.statistic(rows)(weights)

    def statistic(self, rows: np.ndarray) -> Callable[[np.ndarray], float]:
        return _Curves(list(rows)).mean
