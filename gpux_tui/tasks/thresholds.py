"""The thresholds of a detector, which every front lets a user set in place of the config's."""

from collections.abc import Mapping

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import shorten
from gpux_tui.config.values import read_share
from gpux_tui.model.signature.own_nms import own_nms
from gpux_tui.project.project import Project
from gpux_tui.tasks.catalogue import DETECTION_LAYOUTS

# These are keys of `postprocessing`, with the words that messages use for them.
THRESHOLDS = {"score_threshold": "score threshold", "iou_threshold": "IoU threshold"}
Thresholds = Mapping[str, object]  # The values are as a user gave them, by those keys.


def _read_threshold(project: Project, key: str, value: object) -> float:
    if key not in project.task_entry.postprocessing:
        cause = f"{project.name} finds no boxes, so it has no {THRESHOLDS[key]}."
        raise InputError(cause, "Leave it out.")
    try:
        return read_share(value)
    except ValueError:
        cause = f'The {THRESHOLDS[key]} cannot be "{shorten(str(value))}".'
        raise InputError(cause, "Give a number from 0 to 1, such as 0.5.") from None


def _require_effect(project: Project, iou_threshold: float) -> None:
    if DETECTION_LAYOUTS.get(str(project.config.postprocessing.layout)) is not None:
        return
    nms = own_nms(project.model)
    if nms and nms.iou_threshold is not None and iou_threshold > nms.iou_threshold:
        raise InputError(
            f"The model's own NMS applies an IoU threshold of {nms.iou_threshold:g}, so a higher "
            "one has no effect.",
            "Give a lower one, or export the model again.",
        )


def with_thresholds(project: Project, given: Thresholds) -> Project:
    """Return the project with each given threshold that is not None."""
    values = {
        key: _read_threshold(project, key, given[key])
        for key in THRESHOLDS
        if given.get(key) is not None
    }
    if not values:
        return project
    if "iou_threshold" in values:
        _require_effect(project, values["iou_threshold"])
    return project.with_keys("postprocessing", values)
