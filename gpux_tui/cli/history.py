"""gpux history"""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import UNKNOWN, format_ms, format_speed, listing
from gpux_tui.cli.options import JsonFlag, PrivateFlag, ResultOption
from gpux_tui.cli.terminal import print_json, show, terminal_job

if TYPE_CHECKING:
    from gpux_tui.bench.results import RaceRow, Result

RESULT_HELP = "An id or part of one, last, last~1, or a JSON file."
_MAX_LISTED_TARGETS = 4


def _project_name(argument: str) -> str:
    """Return a project's name without opening its model, which may be large, broken or gone."""
    from gpux_tui.project.location import locate, peek

    try:
        location = locate(argument)
    except GpuxError:  # It may be the name of a project that is gone.
        return argument
    if location.is_bare and location.bare_model:
        from gpux_tui.config.templates import default_name

        return default_name(location.bare_model)
    return peek(location.config_path, "name") or argument


def _show_run(name: str, output: Path | None, include_private: bool, as_json: bool) -> None:
    from gpux_tui.bench.export import exporter
    from gpux_tui.bench.history import find_result
    from gpux_tui.cli.bench import show_result

    export = exporter(output, given=name, include_private=include_private) if output else None
    with terminal_job() as job:
        run = find_result(name, job)
    if as_json:
        print_json(run)
    else:
        show_result(run)
    if export:
        export(run)


def _timed_target(row: RaceRow) -> str:
    if row.times_real_time:
        return f"{row.target} {format_speed(row.times_real_time)} real time"
    return f"{row.target} {format_ms(row.median_ms)}"


def _show_run_list(runs: list[Result]) -> None:
    from gpux_tui.cli.tables import table

    rows = []
    for run in runs:
        times = [_timed_target(row) for row in run.targets]
        winner = "incomplete" if run.stopped else (run.winner or UNKNOWN)
        rows.append((run.id, run.project, listing(times, _MAX_LISTED_TARGETS), winner))
    headers = ("id", "project", "targets", "winner")
    show(table(headers, rows, wrap=headers[1:]))


def history(
    project: Annotated[str | None, typer.Argument(help="Only this project's runs.")] = None,
    result: Annotated[
        str | None, typer.Option("--show", metavar="ID", help=f"Show one run. {RESULT_HELP}")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The maximum number of runs to list.")] = 50,
    output: ResultOption = None,
    include_private: PrivateFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """List stored benchmarks, the newest first."""
    from gpux_tui.bench.history import past_results

    if result:
        _show_run(result, output, include_private, as_json)
        return
    if output:
        raise GpuxError("A report is of one run.", "Choose it with --show ID, or --show last.")
    with terminal_job() as job:
        name = _project_name(project) if project else None
        runs = list(itertools.islice(past_results(job, name), limit))
    if as_json:
        print_json({"runs": [run.without_samples() for run in runs]})
    elif runs:
        _show_run_list(runs)
    else:
        show("No stored results yet. Make one with: gpux bench")
