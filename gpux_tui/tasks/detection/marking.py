"""The boxes of one image as marks, by which a lost class or a lost size of object shows.

The reference's boxes stand for the truth, since labels leave out much. Labels only excuse a
change: the loss of a wrong box, or the addition of a right one.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gpux_tui.datasets.box_labels import LabelledBoxes
from gpux_tui.tasks.detection.average_precision import right_boxes
from gpux_tui.tasks.detection.boxes import Detections, areas
from gpux_tui.tasks.detection.matching import Fate, Matching, Side
from gpux_tui.tasks.metrics.marks import Mark, RowMarks

# These are COCO's sizes, as shares of its images' 640 pixels.
_SIZE_BOUNDS = (32 / 640, 96 / 640)
_SIZE_NAMES = ("small objects", "medium objects", "large objects")
_NO_OBJECTS = Mark("images with no objects", is_class=False)


def _marks_of_boxes(
    side: Side, name: str, image_size: tuple[int, int], class_name: Callable[[int], str]
) -> Iterator[set[Mark]]:
    sizes = np.searchsorted(_SIZE_BOUNDS, np.sqrt(areas(side.boxes.corners)) / max(image_size))
    for index, (class_index, size) in enumerate(zip(side.boxes.classes, sizes, strict=True)):
        detail = (name, index)
        yield {Mark(class_name(class_index), detail), Mark(_SIZE_NAMES[size], detail, False)}


def box_marks(
    matching: Matching,
    actual: Detections,
    expected: Detections,
    label: LabelledBoxes | None,
    class_name: Callable[[int], str],
) -> RowMarks:
    size = expected.image_size
    was_wrong = np.zeros(len(matching.expected.boxes), bool)
    is_right = np.zeros(len(matching.actual.boxes), bool)
    if label is not None:
        is_checked = np.isin(matching.expected.boxes.classes, list(label.known_classes))
        was_wrong = is_checked & ~right_boxes(expected, label)
        is_right = right_boxes(actual, label)

    given: set[Mark] = set()
    original: set[Mark] = set()
    true: set[Mark] = set()
    for index, marks in enumerate(_marks_of_boxes(matching.expected, "was", size, class_name)):
        original |= marks
        is_lost = matching.expected.fates[index] is Fate.CHANGED
        if not is_lost:
            given |= marks
        if not (is_lost and was_wrong[index]):
            true |= marks
    for index, marks in enumerate(_marks_of_boxes(matching.actual, "new", size, class_name)):
        if matching.actual.fates[index] is Fate.CHANGED:
            given |= marks
            if is_right[index]:
                true |= marks
    if not true:
        true.add(_NO_OBJECTS)
    for marks in (given, original):
        if not marks:
            marks.add(_NO_OBJECTS)
    labelled = None if label is None else frozenset(true)
    found = (len(matching.actual.boxes), len(matching.expected.boxes))
    return RowMarks(frozenset(given), frozenset(original), labelled, found)
