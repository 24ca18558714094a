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
    """`pane` shows the dialogs and runs the work."""

    def start(repository: str, request: PullRequest) -> None:
        def work(job: Job) -> Path:
            job.say(f"Looking up {repository}")
            return pull(look_up(repository), request, job).folder

        def failed(error: Exception) -> None:
            if not isinstance(error, NoFramework):
                pane.tell(explain(error), "error")
                return
            lines = [f"{repository} has no ONNX file.", error.cause, ""]
            lines.append(f"One can be made for it. {TRANSFORMERS.framework.install_note}")
            again = replace(request, install=True)
            pane.ask(Notice("Export", lines, ["Install"]), lambda _: start(repository, again))

        pane.tasks.start("pull", work, on_pulled, failed, "Pulling")

    form = Form(
        "Pull a model",
        Field("Its name on the Hugging Face hub", hint="sentence-transformers/all-MiniLM-L6-v2"),
        Field(
            "A Python with torch and transformers, if it must be exported", hint="any that is found"
        ),
    )
    pane.ask(form, lambda values: start(values[0], PullRequest(python=values[1] or None)))
