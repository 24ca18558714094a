"""Pulling a model from the hub, with an offer to install what its export needs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gpux_tui.base.errors import explain
from gpux_tui.base.jobs import Job
from gpux_tui.importers.downloads import look_up
from gpux_tui.importers.formats import TRANSFORMERS
from gpux_tui.importers.frameworks import NoFramework
from gpux_tui.importers.hub import PullRequest, pull
from gpux_tui.ui.dialogs import Field, Form, Notice
from gpux_tui.ui.panes.pane import Pane


def ask_and_pull(pane: Pane, on_pulled: Callable[[Path], None]) -> None:
    """Ask for a model's name, and pull it. The pane shows the dialogs and runs the work."""

    def start(values: list[str]) -> None:
        repository, python = values
        _start_pull(pane, repository, PullRequest(python=python or None), on_pulled)

    form = Form(
        "Pull a model",
        Field("Its name on the Hugging Face hub", hint="sentence-transformers/all-MiniLM-L6-v2"),
        Field(
            "A Python with torch and transformers, if it must be exported", hint="any that is found"
        ),
    )
    pane.ask(form, start)


def _start_pull(
    pane: Pane, repository: str, request: PullRequest, on_pulled: Callable[[Path], None]
) -> None:
    def work(job: Job) -> Path:
        job.say(f"Looking up {repository}")
        return pull(look_up(repository), request, job).folder

    def install_and_retry(_choice: str) -> None:
        _start_pull(pane, repository, replace(request, install=True), on_pulled)

    def failed(error: Exception) -> None:
        if not isinstance(error, NoFramework):
            pane.tell(explain(error), "error")
            return
        lines = [
            f"{repository} has no ONNX file.",
            pane.advice(error.cause),
            "",
            f"One can be made for it. {TRANSFORMERS.framework.install_note}",
        ]
        pane.ask(Notice("Export", lines, ["Install"]), install_and_retry)

    pane.tasks.start("pull", work, on_pulled, failed, "Pulling")
