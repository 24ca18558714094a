"""gpux history and gpux compare"""

from __future__ import annotations

import itertools
import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import UNKNOWN, format_dims, format_ms, listing
from gpux_tui.cli.options import JsonFlag
from gpux_tui.cli.terminal import print_json, show, terminal_job

if TYPE_CHECKING:
    from gpux_tui.bench.comparison import Comparison
    from gpux_tui.bench.results import Result

_RESULT_HELP = "An id or part of one, last, last~1, or a JSON file."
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


def _show_run(name: str, as_json: bool) -> None:
    from gpux_tui.bench.history import find_result
    from gpux_tui.cli.bench import show_result

    with terminal_job() as job:
        run = find_result(name, job)
    if as_json:
        print_json(run)
    else:
        show_result(run)


def _show_run_list(runs: list[Result]) -> None:
    from gpux_tui.cli.tables import table

    rows = []
    for run in runs:
        times = [f"{row.target} {format_ms(row.median_ms)}" for row in run.targets]
        winner = "incomplete" if run.stopped else (run.winner or UNKNOWN)
        rows.append((run.id, run.project, listing(times, _MAX_LISTED_TARGETS), winner))
    headers = ("id", "project", "targets", "winner")
    show(table(headers, rows, wrap=headers[1:]))


def history(
    project: Annotated[str | None, typer.Argument(help="Only this project's runs.")] = None,
    result: Annotated[
        str | None, typer.Option("--show", metavar="ID", help=f"Show one run. {_RESULT_HELP}")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The maximum number of runs to list.")] = 50,
    as_json: JsonFlag = False,
) -> None:
    """List stored benchmarks, the newest first."""
    from gpux_tui.bench.history import past_results

    if result:
        _show_run(result, as_json)
        return
    with terminal_job() as job:
        name = _project_name(project) if project else None
        runs = list(itertools.islice(past_results(job, name), limit))
    if as_json:
        print_json({"runs": [run.without_samples() for run in runs]})
    elif runs:
        _show_run_list(runs)
    else:
        show("No stored results yet. Make one with: gpux bench")


def _refuse_models(before: str, after: str) -> None:
    """Point to `gpux bench` if both arguments are models."""
    if not all(name.lower().endswith(".onnx") for name in (before, after)):
        return
    from gpux_tui.providers.targets import Target

    second_target = str(Target("cpu", model=after))
    command = shlex.join(["gpux", "bench", before, "-t", "cpu", "-t", second_target])
    raise GpuxError(
        "compare takes two benchmark results, and these are models.",
        f"To race them and check that their answers match, run: {command}",
    )


def _show_comparison(changes: Comparison) -> None:
    from gpux_tui.cli.tables import table

    rows = [
        (change.target, format_dims(change.dims), *change.figures(changes.goal), change.summary)
        for change in changes.targets
    ]
    show(table(("target", "shape", "A", "B", "change"), rows, wrap=("target", "shape")), "")
    show(*changes.unmatched)
    for name, (old, new) in changes.conditions.items():
        show(f"{name}: {old} → {new}")
    if not changes.conditions:
        show("The conditions are the same.")


def _check_gate(earlier: Result, later: Result, changes: Comparison, max_percent: float) -> None:
    """Raise an error unless both runs are complete, and no row has slowed down by too much."""
    for name, run in (("A", earlier), ("B", later)):
        if run.stopped:
            raise GpuxError(f"{name} is incomplete, so the gate fails.", run.stopped)
    if not changes.targets:
        raise GpuxError("The two runs have no row in common.", "Benchmark the same targets.")
    failures = [
        f"{change.target} ({change.summary})"
        for change in changes.targets
        if change.fails(max_percent)
    ]
    if failures:
        raise GpuxError(f"B fails the gate of {max_percent:g}%: {listing(failures)}.")


def compare(
    before: Annotated[str, typer.Argument(metavar="A", help=_RESULT_HELP)],
    after: Annotated[str, typer.Argument(metavar="B", help="The later run.")],
    fail_slower: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="PERCENT",
            help="Exit with status 1 if B is this much slower, beyond noise.",
        ),
    ] = None,
    goal: Annotated[
        str | None, typer.Option(help="Compare latency or throughput; by default the runs' goal.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show how the timings and conditions changed between two benchmarks."""
    from gpux_tui.bench import comparison
    from gpux_tui.bench.history import find_result

    _refuse_models(before, after)
    with terminal_job() as job:
        earlier = find_result(before, job)
        later = find_result(after, job)
    changes = comparison.compare(earlier, later, goal)
    if as_json:
        print_json(changes)
    else:
        _show_comparison(changes)
    if fail_slower is not None:
        _check_gate(earlier, later, changes, fail_slower)
