"""A command's output. Results go to stdout; progress and messages go to stderr."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from gpux_tui.base.jobs import Job, Progress, first_lines
from gpux_tui.base.text import printable, printable_lines
from gpux_tui.cli.advice import in_flags
from gpux_tui.cli.stopping import stopper

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

    from gpux_tui.project.project import Project

_SECONDS_BETWEEN_LINES = 2.0
_PIPE_COLUMNS = 160
_BAR_COLUMNS = 20
# JSON leaves these control characters unescaped, and a terminal would obey them.
_RAW_IN_JSON = re.compile("[\x7f-\x9f]")


@dataclass
class TerminalSettings:
    verbose: bool = False
    flags: Collection[str] | None = None  # These are the options of the running command.


settings = TerminalSettings()


def for_command(text: str) -> str:
    return in_flags(text, settings.flags)


@cache
def console(errors: bool = False) -> Console:
    """Return the console for stdout or, with `errors`, for stderr."""
    from rich.console import Console

    stream = sys.stderr if errors else sys.stdout
    width = None if stream.isatty() else _PIPE_COLUMNS
    return Console(stderr=errors, markup=False, highlight=False, emoji=False, width=width)


def show(*renderables: RenderableType) -> None:
    """Print a part of the result, to stdout."""
    for renderable in renderables:
        if isinstance(renderable, str):
            console().print(printable_lines(for_command(renderable)), soft_wrap=True)
        else:
            console().print(renderable)


def say(text: str, style: str = "") -> None:
    """Print a message that is not part of the result, to stderr."""
    console(errors=True).print(printable_lines(for_command(text)), style=style, soft_wrap=True)


def json_text(value: Any, indent: bool = True) -> str:
    from gpux_tui.base.records import to_json

    text = to_json(value, indent).decode().rstrip("\n")
    return _RAW_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _with_advice_worded(value: Any) -> Any:
    if isinstance(value, str):
        return for_command(value)
    if hasattr(value, "model_dump"):
        value = value.model_dump()
    if isinstance(value, dict):
        return {key: _with_advice_worded(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_with_advice_worded(part) for part in value]
    return value


def print_json(value: Any, indent: bool = True) -> None:
    print(json_text(_with_advice_worded(value), indent), flush=True)


def _warn(text: str) -> None:
    # A config's diagnostic states its own severity, after its position.
    has_severity = ": warning: " in text or ": error: " in text
    if not has_severity:
        text = "warning: " + text
    say(text, "yellow")


def _task_output() -> Callable[[str], None]:
    def say_dimly(line: str) -> None:
        say(line, "dim")

    return say_dimly if settings.verbose else first_lines(say_dimly)


@contextmanager
def terminal_job(shows_progress: bool = True) -> Iterator[Job]:
    """Make a job whose progress is a bar on a terminal, and an occasional line elsewhere."""
    progress: AbstractContextManager[Progress | None]
    if not shows_progress:
        progress = nullcontext()
    elif sys.stderr.isatty() and not settings.verbose:
        progress = _progress_bar()
    else:
        progress = nullcontext(_progress_lines())
    with progress as report, stopper.cancelling(Job(report, _warn, _task_output())) as job:
        yield job


@contextmanager
def project_job(
    name: str | None, config: str | None = None, tolerate: bool = False, trust: bool = False
) -> Iterator[tuple[Project, Job]]:
    from gpux_tui.project.project import open_project
    from gpux_tui.project.trust import trusting

    with terminal_job() as job:
        project = open_project(name, job, config, tolerate)
        if trust:
            project = trusting(project, job)
        yield project, job


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    from rich import progress
    from rich.table import Column

    description = progress.TextColumn(
        "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
    )
    bar = progress.Progress(
        progress.BarColumn(_BAR_COLUMNS),
        progress.TimeElapsedColumn(),
        description,
        console=console(errors=True),
        transient=True,
        expand=True,
        refresh_per_second=3,
        redirect_stdout=sys.stdout.isatty(),  # A result that is piped must stay on stdout.
    )
    with bar:
        task = bar.add_task("", total=None)

        def advance(text: str, fraction: float | None) -> None:
            total = None if fraction is None else 1
            bar.update(task, description=printable(text), total=total, completed=fraction)

        yield advance


def _progress_lines() -> Progress:
    last_printed = time.monotonic()

    def report(text: str, _fraction: float | None) -> None:
        nonlocal last_printed
        if settings.verbose or time.monotonic() - last_printed > _SECONDS_BETWEEN_LINES:
            last_printed = time.monotonic()
            say(text, "dim")

    return report
