"""The labelled boxes of a data set's rows, with the model's classes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.datasets.box_categories import ModelClasses, match_categories
from gpux_tui.datasets.boxes.cells import ObjectsCell, read_cells
from gpux_tui.datasets.boxes.image_sets import BoxSource, Id, WrittenBoxes
from gpux_tui.datasets.dataset import Dataset, Row


@dataclass(frozen=True, eq=False)
class LabelledBoxes:
    """The objects in one image. Each array has an entry for each of them."""

    corners: np.ndarray
    classes: np.ndarray
    # A crowd is a region with many objects. A box in it is neither right nor wrong.
    is_crowd: np.ndarray
    # The corners count in an image of this width and height, or else in the image's own pixels.
    size: tuple[float, float] | None
    rank: int = 0  # Boxes of equal scores are taken in this order of their images.
    # The data has objects of these classes. It says nothing of the model's other classes.
    known_classes: frozenset[int] = frozenset()

    def corners_in(self, size: tuple[int, int]) -> np.ndarray:
        """Return the corners in the pixels of the upright image, which has this size."""
        return np.asarray(self.corners * np.tile(np.divide(size, self.size or size), 2))

    def __repr__(self) -> str:
        """Cache keys are made of this text, and NumPy would leave out parts of a long array."""
        arrays = (self.corners, self.classes, self.is_crowd)
        return f"LabelledBoxes{(*(array.tolist() for array in arrays), self.size, self.rank)}"


def _sources(rows: Sequence[Row]) -> list[BoxSource | None]:
    cells = [(row.label, row.place) for row in rows if isinstance(row.label, ObjectsCell)]
    from_cells = iter(read_cells(cells))
    return [next(from_cells) if isinstance(row.label, ObjectsCell) else row.label for row in rows]


def written_boxes(rows: Sequence[Row], job: Job) -> list[WrittenBoxes | None]:
    """Return each row's boxes with the data's own categories, or None where it is unlabelled."""
    places: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def remark_on(row: Row, words: str) -> None:
        places[words][row.place] = None

    written: list[WrittenBoxes | None] = []
    for row, source in zip(rows, _sources(rows), strict=True):
        job.check()
        written.append(source.read(partial(remark_on, row)) if source else None)
    for words, found in places.items():
        images = plural(len(found), "image")
        job.warn(f"The labels of {images} {words} (such as {next(iter(found))}).")
    return written


def _with_classes(
    boxes: WrittenBoxes, classes: Mapping[Id, int | None], rank: int, known: frozenset[int]
) -> LabelledBoxes:
    indices = [classes[category] for category in boxes.categories]
    is_kept = np.array([index is not None for index in indices], bool)
    kept = np.array([index for index in indices if index is not None], np.intp)
    return LabelledBoxes(
        boxes.corners[is_kept], kept, boxes.is_crowd[is_kept], boxes.size, rank, known
    )


def box_labels(
    dataset: Dataset, rows: Sequence[Row], model: ModelClasses, job: Job
) -> list[LabelledBoxes | None]:
    written = written_boxes(rows, job)
    used = dict.fromkeys(each for boxes in written if boxes for each in boxes.categories)
    classes = match_categories(dataset, model, used, job) if used else {}
    known = frozenset(index for each in used if (index := classes[each]) is not None)
    return [
        None if boxes is None else _with_classes(boxes, classes, row.label.rank, known)
        for row, boxes in zip(rows, written, strict=True)
    ]
