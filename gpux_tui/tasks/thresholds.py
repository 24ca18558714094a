"""The thresholds of a detector, which every front lets a user set in place of the config's."""

from collections.abc import Mapping

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import shorten
from gpux_tui.config.values import read_share
from gpux_tui.project.project import Project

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


def with_thresholds(project: Project, given: Thresholds) -> Project:
    """Return the project with each given threshold that is not None."""
    values = {
        key: _read_threshold(project, key, given[key])
        for key in THRESHOLDS
        if given.get(key) is not None
    }
    if not values:
        return project
    return project.with_keys("postprocessing", values)
