"""detect: the objects in an image, as boxes in its own pixels."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from gpux_tui.base.jobs import Job
from gpux_tui.base.step_clock import timed_step
from gpux_tui.base.text import listing, shorten
from gpux_tui.config.detector_checks import describe_missing_settings
from gpux_tui.datasets.boxes.categories import ModelClasses, category_ids
from gpux_tui.datasets.boxes.image_sets import Id
from gpux_tui.datasets.boxes.labels import LabelledBoxes, box_labels
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.modalities import Modality
from gpux_tui.inputs.images import fit_of_tensor
from gpux_tui.inputs.items import Example, Item, encode_items
from gpux_tui.tasks.arithmetic import plain_float
from gpux_tui.tasks.catalogue import DETECTION_LAYOUTS
from gpux_tui.tasks.detection.boxes import Boxes, Detections, ious
from gpux_tui.tasks.detection.layouts import LAYOUTS, Layout
from gpux_tui.tasks.detection.nms import suppress
from gpux_tui.tasks.metrics.average_precision import MeanAveragePrecision
from gpux_tui.tasks.shown_boxes import ShownBox
from gpux_tui.tasks.task import Part, Task, TaskError, require_finite

_MAX_LISTED = 8
_BOX_DECIMALS = 2
# A box that scores this share of the threshold is kept too, since it may be a near tie.
_NEAR_TIE_SHARE = 0.5
_MIN_SCORE_FOR_MAP = 0.001


class Detect(Task[Detections, LabelledBoxes]):
    metrics = (MeanAveragePrecision(),)
    fields = ("detections",)
    finds_boxes = True
    has_classes = True
    has_slow_steps = True
    fills_fixed_batch = True
    _keeps_faint_boxes = False

    @cached_property
    def columns(self) -> Mapping[str, Modality]:
        return {"image": Modality.IMAGE, "label": Modality.BOXES}

    @cached_property
    def _layout(self) -> Layout:
        self.require_predictions()
        return LAYOUTS[str(self.settings.layout)](self.project.config)

    def require_predictions(self) -> None:
        self.require_supported()
        if missing := describe_missing_settings(self.project.config, self.project.model):
            raise TaskError(*missing)

    def for_evaluation(self) -> Self:
        task = copy.copy(self)
        task._keeps_faint_boxes = True
        return task

    @property
    def _min_score(self) -> float:
        near_tie = _NEAR_TIE_SHARE * self.settings.score_threshold
        return min(near_tie, _MIN_SCORE_FOR_MAP) if self._keeps_faint_boxes else near_tie

    def preprocess(self, item: Item, job: Job) -> list[Example]:
        return encode_items(self.project, [item], job)

    def _best_of(self, boxes: Boxes) -> Boxes:
        settings = self.settings
        iou_threshold = settings.iou_threshold
        if iou_threshold is None:
            iou_threshold = DETECTION_LAYOUTS[str(settings.layout)]
        if iou_threshold is None:
            return boxes.select(slice(settings.max_detections))
        with timed_step("NMS"):
            return suppress(boxes, iou_threshold, settings.max_detections, settings.class_agnostic)

    def postprocess(self, parts: Sequence[Part]) -> Detections:
        [(example, outputs)] = parts
        fit = example.context or fit_of_tensor(self.project, example.feeds)
        with timed_step("decode boxes"):
            boxes = self._layout.decode(outputs, fit, self._min_score).best_first()
            require_finite(boxes.corners)
        boxes = self._best_of(boxes).in_original(fit)
        if self._layout.clips:
            boxes = boxes.clipped(fit.original)
        return Detections(boxes, self.settings.score_threshold, fit.original)

    def class_name(self, index: int) -> str:
        labels = self.settings.labels
        return labels[index] if 0 <= index < len(labels) else str(index)

    def _shown_box(self, class_index: int, score: float | None, corners: list[float]) -> ShownBox:
        rounded = tuple(round(side, _BOX_DECIMALS) for side in corners)
        return ShownBox(self.class_name(class_index), class_index, score, rounded)

    def boxes(self, prediction: Detections) -> list[ShownBox]:
        found = prediction.found
        scores = map(plain_float, found.scores)
        return list(map(self._shown_box, found.classes.tolist(), scores, found.corners.tolist()))

    def labelled_boxes(self, label: LabelledBoxes, prediction: Detections) -> list[ShownBox]:
        all_corners = label.corners_in(prediction.image_size).tolist()
        boxes = []
        for index, corners in enumerate(all_corners):
            box = self._shown_box(int(label.classes[index]), None, corners)
            if label.is_crowd[index]:
                box = replace(box, label=f"{box.label} crowd")
            boxes.append(box)
        return boxes

    def as_json(self, prediction: Detections, top: int = 0) -> dict[str, Any]:
        detections = [
            {"label": box.label, "score": box.score, "box": list(box.corners)}
            for box in self.boxes(prediction)
        ]
        return {"detections": detections}

    def summary(self, prediction: Detections) -> str:
        counts = Counter(map(self.class_name, prediction.found.classes))
        counted = [f"{count} {shorten(name, 24)}" for name, count in counts.items()]
        return listing(counted, _MAX_LISTED) or "no objects"

    # Judging

    def _classes(self) -> ModelClasses:
        names = self.settings.labels
        return ModelClasses(names, len(names) or None)

    def category_ids(self, dataset: Dataset, job: Job) -> dict[int, Id]:
        """Return the data's id for each of the model's classes that the data has."""
        return category_ids(dataset, self._classes(), job)

    def read_labels(
        self, dataset: Dataset, rows: Sequence[Row], first: Detections, job: Job
    ) -> list[LabelledBoxes | None]:
        return box_labels(dataset, rows, self._classes(), job)

    def label_text(self, label: LabelledBoxes) -> str:
        counts = Counter(map(self.class_name, label.classes))
        counted = [f"{count} {shorten(name, 24)}" for name, count in counts.items()]
        return listing(counted, _MAX_LISTED) or "no objects"

    def agrees(self, actual: Detections, expected: Detections, scale: None) -> bool:
        for first, second in ((actual, expected), (expected, actual)):
            found = first.found
            same_class = found.classes[:, None] == second.candidates.classes
            overlaps = ious(found.corners, second.candidates.corners) > 0.5
            if not (same_class & overlaps).any(axis=1).all():
                return False
        return True
