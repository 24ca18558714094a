"""Checking a config against its schema, then its model, and then this machine."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.config.detector_checks import check_detector
from gpux_tui.config.diagnostics import Diagnostic
from gpux_tui.config.document import Document
from gpux_tui.config.file_checks import check_file
from gpux_tui.config.machine_checks import check_machine
from gpux_tui.config.misspellings import refuse_misspelt_steps
from gpux_tui.config.model_checks import check_model
from gpux_tui.config.no_effect import check_effects, check_effects_on_model
from gpux_tui.config.path_checks import check_paths, open_model
from gpux_tui.config.schema import Config
from gpux_tui.config.speech_checks import check_speech
from gpux_tui.config.task_checks import open_task_code
from gpux_tui.config.task_code import TaskCode
from gpux_tui.model.reading import Model, read_model
from gpux_tui.providers.machine import Machine


@dataclass(frozen=True)
class Checked:
    text: str
    diagnostics: list[Diagnostic]
    config: Config | None  # The keys that have errors are left out.
    model: Model | None
    task_code: TaskCode | None = None

    @property
    def errors(self) -> list[Diagnostic]:
        return [problem for problem in self.diagnostics if problem.severity == "error"]


def check_config(
    text: str,
    folder: Path,
    machine: Machine | None = None,
    read: Callable[[Path], Model] = read_model,
) -> Checked:
    """Find every problem in the text of a config, whose paths are relative to `folder`."""
    document = Document(text)
    config = check_file(document)
    model = None
    task_code = None
    if config:
        model = open_model(document, config, folder, read)
        task_code = open_task_code(document, config, folder)
        if model:
            check_model(document, config, model, task_code)
            check_detector(document, config, model)
            check_speech(document, config, model)
            check_effects_on_model(document, config, model)
        check_paths(document, config, folder)
        check_effects(document, config)
        check_machine(document, config, machine)
        config = refuse_misspelt_steps(document, config)
    diagnostics = sorted(document.diagnostics, key=lambda problem: problem.start)
    return Checked(text, diagnostics, config, model, task_code)


def unreadable(error: GpuxError) -> Checked:
    """Return the outcome for a file that cannot be read as text at all."""
    problem = Diagnostic(
        "error", "unreadable", error.cause, error.remedy, line=1, column=1, start=0, end=0
    )
    return Checked(text="", diagnostics=[problem], config=None, model=None)
