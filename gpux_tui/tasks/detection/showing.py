"""From a detector's arrays to the boxes that the fronts show."""

from collections.abc import Callable, Iterable

import numpy as np

from gpux_tui.datasets.box_labels import LabelledBoxes
from gpux_tui.inputs.resizing import Size
from gpux_tui.tasks.arithmetic import plain_float
from gpux_tui.tasks.detection.boxes import Boxes
from gpux_tui.tasks.detection.matching import Fate, Matching
from gpux_tui.tasks.shown_boxes import BoxChange, NumberedBox, ShownBox

ClassName = Callable[[int], str]
_DECIMALS = 2


def _rounded(corners: Iterable[float]) -> tuple[float, ...]:
    return tuple(round(side, _DECIMALS) for side in corners)


def show_boxes(boxes: Boxes, class_name: ClassName) -> list[ShownBox]:
    rows = zip(boxes.classes.tolist(), boxes.scores, boxes.corners.tolist(), strict=True)
    return [
        ShownBox(class_name(index), index, plain_float(score), _rounded(corners))
        for index, score, corners in rows
    ]


def show_labels(label: LabelledBoxes, size: Size, class_name: ClassName) -> list[ShownBox]:
    rows = zip(label.classes.tolist(), label.is_crowd, label.corners_in(size).tolist(), strict=True)
    shown = []
    for index, is_crowd, corners in rows:
        name = f"{class_name(index)} crowd" if is_crowd else class_name(index)
        shown.append(ShownBox(name, index, None, _rounded(corners)))
    return shown


def show_matching(matching: Matching, class_name: ClassName) -> list[NumberedBox]:
    """Number the reference's boxes in their order, and then those that the target adds."""
    expected = matching.expected
    kept_numbers = np.flatnonzero(expected.fates == Fate.KEPT) + 1
    shown = list(map(NumberedBox, kept_numbers.tolist(), show_boxes(matching.kept, class_name)))
    for index, box in enumerate(show_boxes(expected.boxes, class_name)):
        if expected.fates[index] is Fate.CHANGED:
            shown.append(NumberedBox(index + 1, box, BoxChange.MISSING))
        elif expected.fates[index] is Fate.NEAR_TIE:
            shown.append(NumberedBox(index + 1, box, BoxChange.TIED_MISSING))
    for fate, change in ((Fate.CHANGED, BoxChange.EXTRA), (Fate.NEAR_TIE, BoxChange.TIED_EXTRA)):
        for box in show_boxes(matching.actual.having(fate), class_name):
            shown.append(NumberedBox(len(shown) + 1, box, change))
    return shown
