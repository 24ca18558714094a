"""A model with no task. It can be run, timed and calibrated, but its outputs are only tensors."""

from collections.abc import Sequence
from typing import Any, NoReturn

from gpux_tui.base.errors import GpuxError
from gpux_tui.config.detector_checks import SEARCH_COMMAND, describe_other_task, may_be_detector
from gpux_tui.tasks.catalogue import TASKS
from gpux_tui.tasks.standard import StandardTask
from gpux_tui.tasks.task import Part


class Tensors(StandardTask[None, None]):
    def require_predictions(self) -> NoReturn:
        if other_task := describe_other_task(self.project.model):
            raise GpuxError(*other_task)
        location = self.project.location
        config = "the gpux.yml that gpux init writes" if location.is_bare else location.config_path
        names = [name for name, entry in TASKS.items() if entry.command == "predict"]
        remedy = f"Add task: {', '.join(names)} or ./task.py to {config}."
        if may_be_detector(self.project.model):
            remedy += f" For a detector, find its settings with: {SEARCH_COMMAND}"
        cause = f"{self.project.name} has no task, so its outputs are only tensors."
        raise GpuxError(" ".join([cause, *self.project.config.preprocessing.unsupported]), remedy)

    def postprocess(self, parts: Sequence[Part]) -> None:
        self.require_predictions()

    def as_json(self, prediction: None, top: int = 0) -> dict[str, Any]:
        self.require_predictions()

    def summary(self, prediction: None) -> str:
        self.require_predictions()

    def agrees(self, actual: None, expected: None, scale: None) -> bool:
        self.require_predictions()
