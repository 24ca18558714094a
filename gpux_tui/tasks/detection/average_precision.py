"""COCO's mean average precision of boxes, over the overlaps from 0.5 to 0.95.

It equals the first figure of pycocotools. Each image is matched only once, so that an interval can
total the images again and again with other weights.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.text import shorten
from gpux_tui.compare.scores import Interval, MetricInfo
from gpux_tui.datasets.box_labels import LabelledBoxes
from gpux_tui.tasks.arithmetic import TINY
from gpux_tui.tasks.detection.boxes import Boxes, Detections, areas, intersections, ious
from gpux_tui.tasks.metrics.intervals import jackknife_interval
from gpux_tui.tasks.metrics.metric import Counts, Metric

_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MAX_BOXES_OF_A_CLASS = 100  # in one image
_MIN_OBJECTS_TO_DOUBT = 10
_NEXT_TO_NOTHING = 0.05
_NEARLY_ALL = 0.8
_MIN_BOXES_TO_SHOW_A_CUT = 20
_MIN_CUT = 0.04


class ImageMatches(NamedTuple):
    """The first four have an entry for each box. Bit i of a mask is for the overlap i."""

    classes: np.ndarray
    scores: np.ndarray
    right: np.ndarray
    in_crowd: np.ndarray
    labelled_classes: np.ndarray
    rank: int
    # For each object, this is the class of the best box that is found on it, or else -1.
    given_classes: np.ndarray


def _reached(overlaps: np.ndarray) -> np.ndarray:
    """Return the mask of the thresholds that each overlap reaches."""
    return (1 << np.searchsorted(_OVERLAPS, overlaps, side="right")) - 1


def _close_pairs(corners: np.ndarray, labelled: np.ndarray) -> Iterator[list[int]]:
    """Yield each box with each object that it overlaps, the most first, and that overlap's mask."""
    for start in range(0, len(corners), _MAX_BOXES_OF_A_CLASS):
        overlaps = ious(corners[start : start + _MAX_BOXES_OF_A_CLASS], labelled)
        boxes, objects = np.nonzero(overlaps >= _OVERLAPS[0])
        values = overlaps[boxes, objects]
        # Of equal overlaps, pycocotools takes the last.
        order = np.lexsort((-objects, -values, boxes))
        yield from np.stack([start + boxes, objects, _reached(values)], axis=1)[order].tolist()


def _right_masks(corners: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """At each threshold, each box in turn takes the free object that it overlaps most."""
    right = [0] * len(corners)
    taken = [0] * len(objects)
    for box, labelled, reached in _close_pairs(corners, objects):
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


def _masks(
    boxes: Boxes, label: LabelledBoxes, labelled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return at which overlaps each box is right, and at which it is only in a crowd."""
    right = np.zeros(len(boxes), np.uint16)
    in_crowd = np.zeros(len(boxes), np.uint16)
    for index in np.intersect1d(boxes.classes, label.classes):
        chosen = boxes.classes == index
        corners = boxes.corners[chosen].astype(np.float64)
        is_of_class = label.classes == index
        right[chosen] = _right_masks(corners, labelled[is_of_class & ~label.is_crowd])
        crowds = labelled[is_of_class & label.is_crowd]
        if len(crowds):
            in_crowd[chosen] = _crowd_masks(corners, crowds)
    return right, in_crowd & ~right


def right_boxes(prediction: Detections, label: LabelledBoxes) -> np.ndarray:
    """Return whether each box that is found lies on an object or a crowd of its class."""
    right, in_crowd = _masks(prediction.found, label, label.corners_in(prediction.image_size))
    return np.asarray((right | in_crowd) > 0)


def _given_classes(found: Boxes, objects: np.ndarray) -> np.ndarray:
    best = found.select(slice(_MAX_BOXES_OF_A_CLASS))
    if not len(best):
        return np.full(len(objects), -1)
    is_on_it = ious(objects, best.corners) >= _OVERLAPS[0]
    return np.where(is_on_it.any(axis=1), best.classes[is_on_it.argmax(axis=1)], -1)


def match_image(prediction: Detections, label: LabelledBoxes) -> ImageMatches:
    boxes = prediction.candidates
    boxes = boxes.select(_places_in_class(boxes.classes) < _MAX_BOXES_OF_A_CLASS)
    labelled = label.corners_in(prediction.image_size)
    right, in_crowd = _masks(boxes, label, labelled)
    return ImageMatches(
        classes=boxes.classes.astype(np.int32),
        scores=boxes.scores,
        right=right,
        in_crowd=in_crowd,
        labelled_classes=label.classes[~label.is_crowd],
        rank=label.rank,
        given_classes=_given_classes(prediction.found, labelled[~label.is_crowd]),
    )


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
    info = MetricInfo(name="map", unit="share", is_by_class=True)

    def __init__(self, class_name: Callable[[int], str] = str) -> None:
        self._class_name = class_name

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

    def interval(self, rows: np.ndarray) -> Interval:
        """A bootstrap's intervals are too high and too narrow where classes have few objects."""
        return jackknife_interval(self.statistic(rows), len(rows), (0, 1))

    def drop_interval(self, reference_rows: np.ndarray, rows: np.ndarray) -> Interval:
        reference = self.statistic(reference_rows)
        other = self.statistic(rows)
        return jackknife_interval(lambda kept: reference(kept) - other(kept), len(rows), (-1, 1))

    def by_class(self, rows: np.ndarray) -> dict[str, tuple[int, float]]:
        curves = _Curves(list(rows))
        weights = np.ones(len(rows))
        counts = curves.object_counts(weights)
        precisions = curves.average_precisions(weights)
        figures: dict[str, tuple[int, float]] = {}
        for index, count, precision in zip(curves.classes, counts, precisions, strict=True):
            name = self._class_name(index)
            if name in figures:
                name = f"{name} ({index})"
            figures[name] = (int(count), float(precision))
        return figures

    def caveat(self, rows: np.ndarray) -> str | None:
        scores = np.concatenate([image.scores for image in rows])
        if len(scores) < _MIN_BOXES_TO_SHOW_A_CUT or scores.min() < _MIN_CUT:
            return None
        return (
            f"The model gives no box that scores under {scores.min():.2f}, as with NMS inside. "
            "Published figures count boxes from 0.001, so they are higher than this mAP."
        )

    def _mistaken_class(self, rows: np.ndarray) -> str | None:
        labelled = np.concatenate([image.labelled_classes for image in rows])
        given = np.concatenate([image.given_classes for image in rows])
        pairs = Counter(zip(labelled[given >= 0].tolist(), given[given >= 0].tolist(), strict=True))
        found = Counter(labelled[given >= 0].tolist())
        for (label, other), count in pairs.most_common():
            if count < _MIN_OBJECTS_TO_DOUBT:
                break
            # A weak model gives a common class in place of a rare one, but it finds the common one.
            finds_the_other = pairs[other, other] > (1 - _NEARLY_ALL) * found[other]
            if count >= _NEARLY_ALL * found[label] and not finds_the_other:
                return Advice(
                    f'their classes look shifted or swapped. The reference gives "'
                    f'{shorten(self._class_name(other))}" for {count:,} of the {found[label]:,} '
                    f'objects that it finds with the label "{shorten(self._class_name(label))}". '
                    "Map each label to its class with ",
                    Setting.LABEL,
                    ", or correct the order of the model's labels.",
                )
        return None

    def doubt_about_labels(self, rows: np.ndarray) -> str | None:
        if mistaken := self._mistaken_class(rows):
            return mistaken
        object_count = sum(len(image.labelled_classes) for image in rows)
        if object_count < _MIN_OBJECTS_TO_DOUBT or self.value(rows) >= _NEXT_TO_NOTHING:
            return None
        return (
            "the reference's mAP is nearly 0. Check their classes and the form of their boxes, "
            "and the model's layout, colour order, scale and padding."
        )
