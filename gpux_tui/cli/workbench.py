"""gpux open"""

import os
import sys
from enum import StrEnum
from typing import Annotated

import typer

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.cli.options import ProjectArgument, TrustFlag
from gpux_tui.cli.stopping import stop_when_terminal_closes, stopper
from gpux_tui.cli.terminal import project_job

PaneName = StrEnum("PaneName", ["hardware", "model", "config", "bench", "run", "serve", "tune"])


def open_workbench(
    project: ProjectArgument = None,
    pane: Annotated[PaneName, typer.Option(help="The pane to start in.")] = PaneName.model,
    trust: TrustFlag = False,
) -> None:
    """Open the workbench. The word `open` can be left out."""
    from gpux_tui.project.location import locate_or_sample

    location = locate_or_sample(project)
    if not sys.stdout.isatty():
        from gpux_tui.project.project import open_location

        open_location(location, Job())  # If the project is bad, that is the more useful error.
        raise GpuxError("The workbench needs a terminal.", "For scripts, see: gpux --help")
    if trust:
        with project_job(str(location.bare_model or location.config_path), trust=True):
            pass
    # Responding to a key can take several frames, so a higher frame rate shortens the delay.
    os.environ.setdefault("TEXTUAL_FPS", "120")
    from gpux_tui.ui.app import Workbench

    # Without a job, a signal would raise its exception in the middle of the event loop.
    with stopper.cancelling(Job()) as job:
        workbench = Workbench(location, pane.value, job)
        stop_when_terminal_closes()
        workbench.run()
    raise typer.Exit(workbench.return_code or 0)
