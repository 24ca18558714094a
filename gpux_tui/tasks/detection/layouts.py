"""How each layout of a detector's outputs is read as boxes.

Several layouts have the same shapes, so each also checks that the values can be its own. Only the
boxes that reach the score are worked on.
"""

from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np

from gpux_tui.base.text import plural
from gpux_tui.config.detector_checks import CORRECT_THE_LAYOUT, describe_label_count
from gpux_tui.config.schema import Config
from gpux_tui.inputs.resizing import ImageFit, Size
from gpux_tui.model.signature.box_outputs import BoxOutputs, describe_misfit, find_box_outputs
from gpux_tui.model.types import Port, ValueType
from gpux_tui.tasks.arithmetic import sigmoid, softmax
from gpux_tui.tasks.detection.boxes import Boxes, from_centres
from gpux_tui.tasks.task import TaskError, require_finite
from gpux_tui.workers.session import Outputs

# Coarse quantization can round a score of 1 up to 2, which is a poor model but the right layout.
_MIN_SCORE = -0.01
_MAX_SCORE = 2
# No coordinate that is a share of the image is this large.
_MAX_SHARE = 3
# The median of centres in pixels is above this. That of shares, or of offsets from cells, is not.
_MIN_PIXEL_MEDIAN = 4
_MAX_CELL_OFFSET = 16
_MIN_ROWS_TO_JUDGE = 8
_YOLOX_STRIDES = ((8, 16, 32), (8, 16, 32, 64))


def ports_of(outputs: Outputs) -> list[Port]:
    return [
        Port(name, ValueType(value.dtype.name, value.shape))
        for name, value in outputs.items()
        if isinstance(value, np.ndarray)
    ]


def _first_image(outputs: Outputs, name: str | None) -> np.ndarray:
    """Return the table of the first image. Any others are copies that fill a fixed batch."""
    table = outputs[str(name)]
    return np.asarray(table[0] if table.ndim == 3 else table, np.float32)


def _reaching(scores: np.ndarray, min_score: float) -> np.ndarray:
    """Return the indices of the scores that count. A row that only pads a table scores 0."""
    return np.flatnonzero((require_finite(scores) >= min_score) & (scores > 0))


def _in_pixels(shares: np.ndarray, size: Size) -> np.ndarray:
    return np.asarray(shares * np.array([*size, *size], np.float32))


class Layout(ABC):
    # This is whether the model's own library cuts boxes at the image's edges.
    clips = True

    def __init__(self, config: Config) -> None:
        self._settings = config.postprocessing
        self._preprocessing = config.preprocessing
        self._name = str(self._settings.layout)

    def decode(self, outputs: Outputs, fit: ImageFit, min_score: float) -> Boxes:
        """Return the boxes of one image that reach a score, in the pixels of the model's input."""
        ports = ports_of(outputs)
        names = find_box_outputs(self._name, ports, self._settings.output)
        if names is None:
            cause = describe_misfit(self._name, ports, self._settings.output)
            raise TaskError(cause, CORRECT_THE_LAYOUT)
        labels = self._settings.labels
        if labels and names.class_count not in (None, len(labels)):
            raise TaskError(*describe_label_count(self._name, names, labels))
        boxes = self._read(outputs, names, fit, min_score)
        if labels and len(boxes) and boxes.classes.max() >= len(labels):
            raise TaskError(
                f"The model gives the class {boxes.classes.max()}, but postprocessing.labels has "
                f"only {plural(len(labels), 'name')}.",
                "Give a name for every number from 0, also for those that the model leaves out.",
            )
        return boxes

    @abstractmethod
    def _read(self, outputs: Outputs, names: BoxOutputs, fit: ImageFit, min_score: float) -> Boxes:
        """The outputs have the layout's shapes."""

    def _misfit(self, reason: str) -> TaskError:
        cause = f"The model's outputs do not fit the layout {self._name}: {reason}."
        return TaskError(cause, CORRECT_THE_LAYOUT)

    def _require_scores(self, scores: np.ndarray) -> None:
        if scores.size and (scores.min() < _MIN_SCORE or scores.max() > _MAX_SCORE):
            raise self._misfit("the scores are not from 0 to 1")

    def _require_shares(self, coordinates: np.ndarray) -> None:
        if coordinates.size and require_finite(coordinates).max() > _MAX_SHARE:
            raise self._misfit("the boxes are not shares of the image")

    def _require_pixel_centres(self, table: np.ndarray, rows: np.ndarray) -> None:
        are_small = len(rows) and rows[:, :4].max() < _MAX_CELL_OFFSET
        if are_small and np.median(table[:, :2]) < _MIN_PIXEL_MEDIAN:
            raise self._misfit("the boxes are not in pixels")

    def _require_score_columns(self, table: np.ndarray) -> None:
        """With one class or two, a table of scores is as wide as a list of objects."""
        if table.shape[1] != 6 or len(table) < _MIN_ROWS_TO_JUDGE:
            return
        scores = table[:, 4]
        is_sorted = scores[0] > scores[-1] and (scores[:-1] >= scores[1:]).all()
        if is_sorted and not (table[:, 5] % 1).any():
            raise self._misfit("each row has a score and a class, with the best first")

    def _objects(self, corners: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> Boxes:
        """Return the boxes of a model that gives each one's class as a number."""
        self._require_scores(scores)
        if (require_finite(classes) % 1).any() or (classes < 0).any():
            raise self._misfit("the classes are not whole numbers from 0")
        is_inverted = (corners[:, 2:] < corners[:, :2]).any(axis=1)
        if len(corners) >= _MIN_ROWS_TO_JUDGE and is_inverted.mean() > 0.5:
            raise self._misfit("the boxes are not given by their corners")
        return Boxes(corners, scores, classes.astype(np.intp))

    def _objects_in_pixels(
        self, corners: np.ndarray, scores: np.ndarray, classes: np.ndarray, min_score: float
    ) -> Boxes:
        chosen = _reaching(scores, min_score)
        if len(chosen) and corners.max() < _MAX_SHARE:
            raise self._misfit("the boxes are not in pixels")
        return self._objects(corners[chosen], scores[chosen], classes[chosen])


class YoloV8(Layout):
    """A column for each box: its centre and size, and then a score for each class."""

    def _read(self, outputs: Outputs, names: BoxOutputs, fit: ImageFit, min_score: float) -> Boxes:
        table = _first_image(outputs, names.boxes)
        scores = table[4:].max(axis=0)
        chosen = _reaching(scores, min_score)
        rows = table[:, chosen].T
        self._require_scores(rows[:, 4:])
        self._require_pixel_centres(table.T, rows)
        return Boxes(from_centres(rows), scores[chosen], rows[:, 4:].argmax(axis=1))


class YoloV5(Layout):
    """A row for each box: its centre and size, an objectness, and a score for each class."""

    def _centres_and_sizes(self, table: np.ndarray, chosen: np.ndarray, size: Size) -> np.ndarray:
        rows = table[chosen, :4]
        self._require_pixel_centres(table, rows)
        return np.asarray(rows)

    def _read(self, outputs: Outputs, names: BoxOutputs, fit: ImageFit, min_score: float) -> Boxes:
        table = _first_image(outputs, names.boxes)
        self._require_score_columns(table)
        objectness = np.ascontiguousarray(table[:, 4])
        self._require_scores(objectness)
        chosen = _reaching(objectness, min_score)
        class_scores = require_finite(table[chosen, 5:])
        self._require_scores(class_scores)
        scores = objectness[chosen] * class_scores.max(axis=1)
        corners = from_centres(self._centres_and_sizes(table, chosen, fit.input))
        boxes = Boxes(corners, scores, class_scores.argmax(axis=1))
        return boxes.select(_reaching(scores, min_score))


@lru_cache(maxsize=8)
def _yolox_cells(size: Size, count: int) -> np.ndarray | None:
    """Return the column, row and stride of each cell, or None if no grids have so many cells."""
    for strides in _YOLOX_STRIDES:
        grids = []
        for stride in strides:
            y, x = np.indices((-(-size.height // stride), -(-size.width // stride)))
            grids.append(np.stack([x.ravel(), y.ravel(), np.full(x.size, stride)], axis=1))
        if sum(map(len, grids)) == count:
            return np.concatenate(grids, dtype=np.float32)
    return None


class YoloX(YoloV5):
    """As in YOLOv5, but a box is an offset from its cell and the logarithm of its size."""

    def _centres_and_sizes(self, table: np.ndarray, chosen: np.ndarray, size: Size) -> np.ndarray:
        cells = _yolox_cells(size, len(table))
        if cells is None:
            raise self._misfit(f"its grids do not have {len(table):,} cells")
        rows = table[chosen, :4]
        are_large = len(rows) and rows.max() > _MIN_PIXEL_MEDIAN
        if are_large and np.median(table[:, :2]) > _MIN_PIXEL_MEDIAN:
            raise self._misfit("the boxes are in pixels already, as in yolov5")
        centres = rows[:, :2] + cells[chosen, :2]
        return np.asarray(np.hstack([centres, np.exp(rows[:, 2:])]) * cells[chosen, 2:])


class EndToEnd(Layout):
    """A row for each object: its corners, its score and its class."""

    def _read(self, outputs: Outputs, names: BoxOutputs, fit: ImageFit, min_score: float) -> Boxes:
        table = _first_image(outputs, names.boxes)
        return self._objects_in_pixels(table[:, :4], table[:, 4], table[:, 5], min_score)


class YoloV7(Layout):
    """A row for each object of the whole batch: its image, corners, class and score."""

    def _read(self, outputs: Outputs, names: BoxOutputs, fit: ImageFit, min_score: float) -> Boxes:
        table = _first_image(outputs, names.boxes)
        if (require_finite(table[:, 0]) % 1).any():
            raise self._misfit("the first column is not the number of an image")
        table = table[table[:, 0] == 0]
        return self._objects_in_pixels(table[:, 1:5], table[:, 6], table[:, 5], min_score)


def _separate_columns(
    outputs: Outputs, names: BoxOutputs
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the boxes, scores and classes of the first image, up to any count of them."""
    table = _first_image(outputs, names.boxes)
    if names.count and np.size(outputs[names.count]):
        count = require_finite(np.ravel(outputs[names.count]))[0]
        table = table[: max(int(count), 0)]

    def column(name: str | None) -> np.ndarray:
        return np.ravel(outputs[str(name)])[: len(table)].astype(np.float32)

    scores = column(names.scores) if names.scores else table[:, 4]
    return table[:, :4], scores, column(names.classes)


class Separate(Layout):
    """An output each for the objects' corners, scores and classes."""

    def _read(self, outputs: Outputs, names: BoxOutputs, fit: ImageFit, min_score: float) -> Boxes:
        return self._objects_in_pixels(*_separate_columns(outputs, names), min_score)


class TensorFlow(Layout):
    """Separate outputs too, but a box is y1, x1, y2, x2, as shares of the image."""

    def _read(self, outputs: Outputs, names: BoxOutputs, fit: ImageFit, min_score: float) -> Boxes:
        shares, scores, classes = _separate_columns(outputs, names)
        chosen = _reaching(scores, min_score)
        self._require_shares(shares[chosen])
        corners = _in_pixels(shares[chosen][:, [1, 0, 3, 2]], fit.input)
        return self._objects(corners, scores[chosen], classes[chosen])


class _Queries(Layout):
    """Each query of a DETR has a box, whose centre and size are shares of the image."""

    clips = False

    def _corners(self, shares: np.ndarray, fit: ImageFit) -> np.ndarray:
        self._require_shares(shares)
        size = fit.input
        if self._preprocessing.custom.pad:
            # A mask hides this padding, so the shares are of what is left.
            size = Size(round(fit.width), round(fit.height))
        return _in_pixels(from_centres(shares), size)


class RtDetr(_Queries):
    """A row for each object: its box, its score and its class."""

    def _read(self, outputs: Outputs, names: BoxOutputs, fit: ImageFit, min_score: float) -> Boxes:
        table = _first_image(outputs, names.boxes)
        rows = table[_reaching(table[:, 4], min_score)]
        return self._objects(self._corners(rows[:, :4], fit), rows[:, 4], rows[:, 5])


class RtDetrScores(_Queries):
    """A row for each query: its box, and then a score for each class."""

    def _read(self, outputs: Outputs, names: BoxOutputs, fit: ImageFit, min_score: float) -> Boxes:
        table = _first_image(outputs, names.boxes)
        self._require_score_columns(table)
        scores = table[:, 4:].max(axis=1)
        chosen = _reaching(scores, min_score)
        rows = table[chosen]
        self._require_scores(rows[:, 4:])
        return Boxes(self._corners(rows[:, :4], fit), scores[chosen], rows[:, 4:].argmax(axis=1))


class Detr(_Queries):
    """A query has its likeliest class by a softmax, whose last value stands for no object."""

    def _read(self, outputs: Outputs, names: BoxOutputs, fit: ImageFit, min_score: float) -> Boxes:
        probabilities = softmax(_first_image(outputs, names.scores))[:, :-1]
        scores = probabilities.max(axis=1).astype(np.float32)
        chosen = _reaching(scores, min_score)
        corners = self._corners(_first_image(outputs, names.boxes)[chosen], fit)
        return Boxes(corners, scores[chosen], probabilities[chosen].argmax(axis=1))


class DetrSigmoid(_Queries):
    """Each class of each query has a sigmoid of its own, so one box may have several classes."""

    def _read(self, outputs: Outputs, names: BoxOutputs, fit: ImageFit, min_score: float) -> Boxes:
        logits = _first_image(outputs, names.scores)
        scores = sigmoid(logits.ravel()).astype(np.float32)
        chosen = _reaching(scores, min_score)
        queries, classes = np.divmod(chosen, logits.shape[1])
        corners = self._corners(_first_image(outputs, names.boxes)[queries], fit)
        return Boxes(corners, scores[chosen], classes)


LAYOUTS: dict[str, type[Layout]] = {
    "yolov5": YoloV5,
    "yolov7": YoloV7,
    "yolov8": YoloV8,
    "yolox": YoloX,
    "end2end": EndToEnd,
    "rtdetr": RtDetr,
    "rtdetr_scores": RtDetrScores,
    "detr": Detr,
    "detr_sigmoid": DetrSigmoid,
    "separate": Separate,
    "tensorflow": TensorFlow,
}
