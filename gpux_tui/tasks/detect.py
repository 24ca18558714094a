"""detect: the objects in an image, as boxes in its own pixels."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.step_clock import timed_step
from gpux_tui.base.text import listing, shorten
from gpux_tui.config.detector_checks import describe_missing_settings
from gpux_tui.datasets.box_categories import ModelClasses, category_ids
from gpux_tui.datasets.box_labels import LabelledBoxes, box_labels
from gpux_tui.datasets.boxes.image_sets import Id
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.modalities import Modality
from gpux_tui.inputs.images import fit_of_tensor, require_prepared_pixels
from gpux_tui.inputs.items import Example, Item, encode_items
from gpux_tui.inputs.resizing import ImageFit, Size
from gpux_tui.model.signature.box_outputs import find_box_outputs
from gpux_tui.model.signature.images import image_input
from gpux_tui.tasks.arithmetic import TINY
from gpux_tui.tasks.catalogue import DETECTION_LAYOUTS
from gpux_tui.tasks.detection.agreement import BoxAgreement, describe_changes, is_unchanged
from gpux_tui.tasks.detection.average_precision import MeanAveragePrecision
from gpux_tui.tasks.detection.boxes import Boxes, Detections
from gpux_tui.tasks.detection.layouts import LAYOUTS, Layout
from gpux_tui.tasks.detection.marking import box_marks
from gpux_tui.tasks.detection.matching import NEAR_TIE_SHARE, Matching, Selection, match_detections
from gpux_tui.tasks.detection.nms import suppress
from gpux_tui.tasks.detection.reordering import in_same_order
from gpux_tui.tasks.detection.showing import show_boxes, show_labels, show_matching
from gpux_tui.tasks.metrics.marks import RowMarks
from gpux_tui.tasks.shown_boxes import NumberedBox, ShownBox
from gpux_tui.tasks.task import FoundSettings, Part, Task, TaskError, require_finite
from gpux_tui.workers.session import Outputs

_MAX_LISTED = 8
_MIN_SCORE_FOR_MAP = 0.001
# Two runs' boxes compare alike at any size.
_ANY_FIT = ImageFit.whole(Size(640, 640))


class Detect(Task[Detections, LabelledBoxes]):
    fields = ("detections",)
    finds_boxes = True
    has_classes = True
    has_slow_steps = True
    fills_fixed_batch = True
    needs_corrected_int8 = True
    usual_tuning_budget = 300.0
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
        if missing := self.missing_settings():
            raise TaskError(*missing)

    def missing_settings(self) -> tuple[str, str] | None:
        return describe_missing_settings(self.project.config, self.project.model)

    def find_settings(self, job: Job) -> FoundSettings:
        from gpux_tui.tasks.detector_search.search import search_settings

        return search_settings(self.project, type(self), job)

    def for_evaluation(self) -> Self:
        task = copy.copy(self)
        task._keeps_faint_boxes = True
        return task

    @property
    def _min_score(self) -> float:
        near_tie = NEAR_TIE_SHARE * self.settings.score_threshold
        return min(near_tie, _MIN_SCORE_FOR_MAP) if self._keeps_faint_boxes else near_tie

    def given_items(self, given: Any) -> Sequence[Item]:
        image = image_input(self.project.model.inputs)
        takes_floats = image is not None and image.port.type.dtype != "uint8"
        # As a tensor, a photo's bytes would give wrong boxes, and their colour order is unknown.
        if takes_floats and isinstance(given, np.ndarray) and given.dtype == np.uint8:
            raise InputError(
                "An array is run as it is, with no preprocessing, and this one holds uint8.",
                "For a photo in RGB, give PIL.Image.fromarray(array). For OpenCV's BGR, use "
                "array[..., ::-1] there. Give a preprocessed tensor as floats.",
            )
        return super().given_items(given)

    def preprocess(self, item: Item, job: Job) -> list[Example]:
        [example] = encode_items(self.project, [item], job)
        if example.context is None:
            require_prepared_pixels(self.project, example.feeds, job)
        return [example]

    @property
    def _selection(self) -> Selection:
        iou_threshold = self.settings.iou_threshold
        if iou_threshold is None:
            iou_threshold = DETECTION_LAYOUTS[str(self.settings.layout)]
        return Selection(iou_threshold, self.settings.max_detections)

    def _best_of(self, boxes: Boxes) -> Boxes:
        settings = self.settings
        iou_threshold = self._selection.iou_threshold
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

    def boxes(self, prediction: Detections) -> list[ShownBox]:
        return show_boxes(prediction.found, self.class_name)

    def compared_boxes(self, actual: Detections, expected: Detections) -> list[NumberedBox]:
        return show_matching(self._matching(actual, expected), self.class_name)

    def labelled_boxes(self, label: LabelledBoxes, prediction: Detections) -> list[ShownBox]:
        return show_labels(label, prediction.image_size, self.class_name)

    def as_json(self, prediction: Detections, top: int = 0) -> dict[str, Any]:
        detections = [
            {"label": box.label, "score": box.score, "box": list(box.corners)}
            for box in self.boxes(prediction)
        ]
        return {"detections": detections}

    def summary(self, prediction: Detections) -> str:
        return self._counted(prediction.found.classes)

    def _counted(self, classes: Iterable[int]) -> str:
        counts = Counter(map(self.class_name, classes))
        counted = [f"{count} {shorten(name, 24)}" for name, count in counts.items()]
        return listing(counted, _MAX_LISTED) or "no objects"

    # Judging

    def _classes(self) -> ModelClasses:
        if names := self.settings.labels:
            return ModelClasses(names, len(names))
        ports = self.project.model.outputs
        outputs = find_box_outputs(str(self.settings.layout), ports, self.settings.output)
        return ModelClasses((), outputs.class_count if outputs else None)

    @cached_property
    def metrics(self) -> Sequence[MeanAveragePrecision]:
        return (MeanAveragePrecision(self.class_name),)

    def category_ids(self, dataset: Dataset, job: Job) -> dict[int, Id]:
        """Return the data's id for each of the model's classes that the data has."""
        return category_ids(dataset, self._classes(), job)

    def read_labels(
        self, dataset: Dataset, rows: Sequence[Row], first: Detections, job: Job
    ) -> list[LabelledBoxes | None]:
        return box_labels(dataset, rows, self._classes(), job)

    def label_text(self, label: LabelledBoxes) -> str:
        return self._counted(label.classes)

    def _matching(self, actual: Detections, expected: Detections) -> Matching:
        return match_detections(actual, expected, self._selection)

    def contrast(self, actual: Detections, expected: Detections) -> str:
        changes = describe_changes(self._matching(actual, expected), self.class_name)
        return changes or self.summary(actual)

    def agrees(self, actual: Detections, expected: Detections, scale: None) -> bool:
        return is_unchanged(self._matching(actual, expected))

    def start_agreement(self, scale: None) -> BoxAgreement:
        return BoxAgreement(self._selection)

    def describe_agreement(self, share: float) -> str:
        return "its boxes or scores drift, as on other images"

    def marks(
        self, actual: Detections, expected: Detections, label: LabelledBoxes | None, scale: None
    ) -> RowMarks:
        return box_marks(self._matching(actual, expected), actual, expected, label, self.class_name)

    def _listed_boxes(self, outputs: Outputs) -> Boxes:
        """Return the best boxes that the outputs list, however faint, in the outputs' order."""
        with np.errstate(all="ignore"):
            boxes = self._layout.decode(outputs, _ANY_FIT, TINY)
        best = np.argsort(-boxes.scores, kind="stable")[: self.settings.max_detections]
        return boxes.select(np.sort(best))

    def in_same_order(self, actual: Outputs, expected: Outputs) -> tuple[Outputs, Outputs] | None:
        if self.settings.layout is None or DETECTION_LAYOUTS[self.settings.layout] is not None:
            return None
        boxes = in_same_order(
            self._listed_boxes(actual), self._listed_boxes(expected), self.settings.score_threshold
        )
        if boxes is None:
            return None
        own, original = ({"boxes": each.corners, "scores": each.scores} for each in boxes)
        return own, original
