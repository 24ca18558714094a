"""The ways in which detectors lay out their outputs, and how each is read as boxes."""

from abc import ABC, abstractmethod

import numpy as np

from gpux_tui.base.text import format_shape
from gpux_tui.inputs.resizing import ImageFit
from gpux_tui.project.project import Project
from gpux_tui.tasks.detection.boxes import Boxes, from_centres
from gpux_tui.tasks.task import TaskError, require_finite
from gpux_tui.workers.session import Outputs

_YOLOX_STRIDES = (8, 16, 32)


class Layout(ABC):
    # This is the default threshold of NMS. It is None where the model gives each object once.
    iou_threshold: float | None = None
    # This is whether the model's own library cuts boxes at the image's edges.
    clips = True

    def __init__(self, project: Project) -> None:
        self._settings = project.config.postprocessing
        self._ports = project.model.outputs

    @abstractmethod
    def decode(self, outputs: Outputs, fit: ImageFit, min_score: float) -> Boxes:
        """Return the boxes of one image that reach a score, in the pixels of the model's input."""

    def _table(self, outputs: Outputs) -> np.ndarray:
        """Return the one output that holds the boxes, without its batch axis."""
        name = self._settings.output or self._ports[0].name
        table = np.asarray(outputs[name])
        if table.ndim != 3:
            raise TaskError(
                f'The output "{name}" is {format_shape(table.shape)}, which does not fit the '
                f"layout {self._settings.layout}.",
                "Correct postprocessing.layout.",
            )
        return np.asarray(table[0], np.float32)


class YoloV8(Layout):
    """A column for each box: its centre and size, and then a score for each class."""

    iou_threshold = 0.7

    def decode(self, outputs: Outputs, fit: ImageFit, min_score: float) -> Boxes:
        table = self._table(outputs)
        scores = require_finite(table[4:].max(axis=0))
        chosen = np.flatnonzero(scores >= min_score)
        rows = table[:, chosen].T
        return Boxes(from_centres(rows), scores[chosen], rows[:, 4:].argmax(axis=1))


class YoloV5(Layout):
    """A row for each box: its centre and size, an objectness, and a score for each class."""

    iou_threshold = 0.45

    def _geometry(self, table: np.ndarray, chosen: np.ndarray, fit: ImageFit) -> np.ndarray:
        return np.asarray(table[chosen, :4])

    def decode(self, outputs: Outputs, fit: ImageFit, min_score: float) -> Boxes:
        table = self._table(outputs)
        chosen = np.flatnonzero(require_finite(table[:, 4]) >= min_score)
        class_scores = table[chosen, 5:]
        scores = require_finite(table[chosen, 4] * class_scores.max(axis=1))
        corners = from_centres(self._geometry(table, chosen, fit))
        return Boxes(corners, scores, class_scores.argmax(axis=1)).select(scores >= min_score)


class YoloX(YoloV5):
    """As in YOLOv5, but a box is an offset from its cell and the logarithm of its size."""

    def _geometry(self, table: np.ndarray, chosen: np.ndarray, fit: ImageFit) -> np.ndarray:
        grids = []
        for stride in _YOLOX_STRIDES:
            y, x = np.indices((fit.input.height // stride, fit.input.width // stride))
            grids.append(np.stack([x.ravel(), y.ravel(), np.full(x.size, stride)], axis=1))
        cells = np.concatenate(grids)[chosen]
        centres = table[chosen, :2] + cells[:, :2]
        return np.asarray(np.hstack([centres, np.exp(table[chosen, 2:4])]) * cells[:, 2:])


class EndToEnd(Layout):
    """A row for each object: its corners, its score and its class."""

    def decode(self, outputs: Outputs, fit: ImageFit, min_score: float) -> Boxes:
        table = self._table(outputs)
        rows = table[require_finite(table[:, 4]) >= min_score]
        return Boxes(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.intp))


LAYOUTS: dict[str, type[Layout]] = {
    "yolov5": YoloV5,
    "yolov8": YoloV8,
    "yolox": YoloX,
    "end2end": EndToEnd,
}
