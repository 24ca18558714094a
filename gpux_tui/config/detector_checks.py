"""Checks of a detector's settings against its model's outputs."""

from collections.abc import Sequence

from gpux_tui.base.text import plural, shorten
from gpux_tui.config.document import Document
from gpux_tui.config.no_effect import report_no_effect
from gpux_tui.config.schema import IMAGE_KEYS, Config, PostprocessingSection
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.box_outputs import BoxOutputs, describe_misfit, find_box_outputs
from gpux_tui.model.signature.images import image_input
from gpux_tui.model.signature.own_nms import own_nms
from gpux_tui.model.signature.ultralytics import read_ultralytics
from gpux_tui.tasks.catalogue import DETECTION_LAYOUTS, task_entry

SEARCH_COMMAND = "gpux init MODEL --task detect --data DATA"
CORRECT_THE_LAYOUT = f"Correct postprocessing.layout, or remove it and run: {SEARCH_COMMAND}"
_LAYOUT = ("postprocessing", "layout")


def may_be_detector(model: Model) -> bool:
    fits = any(find_box_outputs(layout, model.outputs) for layout in DETECTION_LAYOUTS)
    image = image_input(model.inputs)
    return fits and image is not None and image.has_batch_axis


def describe_label_count(layout: str, names: BoxOutputs, labels: Sequence[str]) -> tuple[str, str]:
    """Return the cause and the remedy for labels that are too few or too many."""
    cause = (
        f'In the layout {layout}, "{shorten(names.scores or names.boxes)}" has '
        f"{plural(names.class_count or 0, 'class')}, but postprocessing.labels has "
        f"{plural(len(labels), 'name')}."
    )
    return cause, "Give one name for each class, or correct postprocessing.layout."


def describe_other_task(model: Model) -> tuple[str, str] | None:
    """Return a cause and a remedy if the model says that it is not a plain detector."""
    export = read_ultralytics(model)
    if export is None or export.task in (None, "detect"):
        return None
    task = shorten(str(export.task))
    cause = f'The model is an Ultralytics export for "{task}", and not a plain detector.'
    return cause, "Use gpux run for its tensors, or read them in a task of your own (./task.py)."


def describe_missing_settings(config: Config, model: Model) -> tuple[str, str] | None:
    """Return a cause and a remedy if the detector's answers would be a guess."""
    missing = []
    keys = []
    if config.postprocessing.layout is None:
        missing.append("how its outputs hold boxes")
        keys.append("postprocessing.layout")
    if not config.preprocessing.model_fields_set & IMAGE_KEYS:
        missing.append("how to prepare an image")
        keys.append("preprocessing")
    if not missing:
        return None
    cause = f"{config.name} does not say {' or '.join(missing)}, so its boxes would be a guess."
    export = read_ultralytics(model)
    if export and export.layout:
        return cause, "Take that from the model's metadata with: gpux init MODEL --task detect"
    return cause, f"Set {' and '.join(keys)}, or let labelled images decide: {SEARCH_COMMAND}"


def _check_outputs(document: Document, settings: PostprocessingSection, model: Model) -> None:
    layout = str(settings.layout)
    has_output = settings.output in (None, *(port.name for port in model.outputs))
    if not has_output or any(port.type.shape is None for port in model.outputs):
        return
    names = find_box_outputs(layout, model.outputs, settings.output)
    if names is None:
        cause = describe_misfit(layout, model.outputs, settings.output)
        document.report("error", "layout", _LAYOUT, cause, CORRECT_THE_LAYOUT)
    elif settings.labels and names.class_count not in (None, len(settings.labels)):
        cause, remedy = describe_label_count(layout, names, settings.labels)
        document.report("error", "labels", ("postprocessing", "labels"), cause, remedy, at_key=True)


def _check_nms_keys(document: Document, settings: PostprocessingSection, model: Model) -> None:
    if DETECTION_LAYOUTS[str(settings.layout)] is not None:
        return
    if settings.class_agnostic and settings.iou_threshold is None:
        when = f"without NMS, which the layout {settings.layout} does not need"
        remedy = "To run NMS all the same, set postprocessing.iou_threshold."
        report_no_effect(document, ("postprocessing", "class_agnostic"), when, remedy)
    nms = own_nms(model)
    if nms is None:
        return
    remedy = "Export the model with another threshold, or without NMS."
    if settings.iou_threshold is not None and not settings.class_agnostic:
        path = ("postprocessing", "iou_threshold")
        if nms.iou_threshold is None:
            report_no_effect(document, path, "above that of the model's own NMS", remedy)
        elif settings.iou_threshold >= nms.iou_threshold:
            when = f"from {nms.iou_threshold:g} up, which the model's own NMS applies"
            report_no_effect(document, path, when, remedy)
    is_written = "score_threshold" in settings.model_fields_set
    if is_written and settings.score_threshold < (nms.score_threshold or 0):
        when = f"below {nms.score_threshold:g}, which the model's own NMS applies"
        report_no_effect(document, ("postprocessing", "score_threshold"), when, remedy)


def check_detector(document: Document, config: Config, model: Model) -> None:
    if "layout" not in task_entry(config.task).postprocessing:
        return
    if other_task := describe_other_task(model):
        document.report("error", "task", ("task",), *other_task)
        return
    missing = describe_missing_settings(config, model)
    if missing and not document.has_errors:
        document.report("warning", "missing-key", ("task",), *missing)
    if config.postprocessing.layout:
        _check_outputs(document, config.postprocessing, model)
        _check_nms_keys(document, config.postprocessing, model)
