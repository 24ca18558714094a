"""A command's output. Results go to stdout; progress and messages go to stderr."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from gpux_tui.base.jobs import Job, Progress
from gpux_tui.base.text import printable, printable_lines
from gpux_tui.cli.advice import in_flags
from gpux_tui.cli.stopping import stopper

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

    from gpux_tui.project.project import Project

_PLAIN_PROGRESS_SECONDS = 2.0


@dataclass
class TerminalSettings:
    verbose: bool = False


settings = TerminalSettings()


@cache
def console(errors: bool = False) -> Console:
    from rich.console import Console

    stream = sys.stderr if errors else sys.stdout
    width = None if stream.isatty() else 160
    return Console(stderr=errors, markup=False, highlight=False, emoji=False, width=width)


def show(*renderables: RenderableType) -> None:
    """Part of the result."""
    for renderable in renderables:
        is_line = isinstance(renderable, str)
        console().print(
            printable_lines(in_flags(str(renderable))) if is_line else renderable, soft_wrap=is_line
        )


def say(text: str, style: str = "") -> None:
    """A message beside the result."""
    console(errors=True).print(printable_lines(in_flags(text)), style=style, soft_wrap=True)


def json_text(value: Any, indent: bool = True) -> str:
    from gpux_tui.base.records import to_json

    # JSON leaves these control characters raw, and a terminal would obey them.
    lines = to_json(value, indent).decode().rstrip("\n")
    return re.sub("[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", lines)


def print_json(value: Any, indent: bool = True) -> None:
    print(json_text(value, indent), flush=True)


def _warn(text: str) -> None:
    text = in_flags(text)
    say(text if ": warning: " in text or ": error: " in text else f"warning: {text}", "yellow")


@contextmanager
def terminal_job(shows_progress: bool = True) -> Iterator[Job]:
    """A job whose progress is a bar on a terminal, and a line now and then elsewhere."""
    progress = _progress() if shows_progress else nullcontext()
    with progress as report, stopper.cancelling(Job(report, _warn)) as job:
        yield job


@contextmanager
def project_job(
    name: str | None, config: str | None = None, tolerate: bool = False
) -> Iterator[tuple[Project, Job]]:
    from gpux_tui.project.project import open_project

    with terminal_job() as job:
        yield open_project(name, job, config, tolerate), job


@contextmanager
def _progress() -> Iterator[Progress]:
    if sys.stderr.isatty() and not settings.verbose:
        from rich import progress
        from rich.table import Column

        text = progress.TextColumn(
            "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
        )
        columns = (progress.BarColumn(20), progress.TimeElapsedColumn(), text)
        with progress.Progress(
            *columns,
            console=console(errors=True),
            transient=True,
            expand=True,
            refresh_per_second=3,
            redirect_stdout=sys.stdout.isatty(),  # a result that is piped stays on stdout
        ) as bar:
            task = bar.add_task("", total=None)

            def advance(text: str, fraction: float | None) -> None:
                total = None if fraction is None else 1
                bar.update(task, description=printable(text), total=total, completed=fraction)

            yield advance
        return

    last = time.monotonic()

    def report(text: str, _fraction: float | None) -> None:
        nonlocal last
        if settings.verbose or time.monotonic() - last > _PLAIN_PROGRESS_SECONDS:
            last = time.monotonic()
            say(text, "dim")

    yield report
