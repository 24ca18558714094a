import itertools
import shlex
from typing import Annotated

import typer

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import UNKNOWN, format_dims, format_ms, listing
from gpux_tui.cli.options import JsonFlag
from gpux_tui.cli.terminal import print_json, show, terminal_job

_RESULT_HELP = "An id or part of one, last, last~1, or a JSON file."


def _project_name(typed: str) -> str:
    """Without opening the model, which may be large, broken or gone."""
    from gpux_tui.project.location import locate, peek

    try:
        location = locate(typed)
    except GpuxError:  # the name of a project that is gone
        return typed
    if location.is_bare and location.bare_model:
        from gpux_tui.config.templates import default_name

        return default_name(location.bare_model)
    return peek(location.config_path, "name") or typed


def history(
    project: Annotated[str | None, typer.Argument(help="Only this project's runs.")] = None,
    result: Annotated[
        str | None, typer.Option("--show", metavar="ID", help=f"Show one run. {_RESULT_HELP}")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The maximum number of runs to list.")] = 50,
    as_json: JsonFlag = False,
) -> None:
    """List stored benchmarks, the newest first."""
    from gpux_tui.bench.history import find_result, past_results
    from gpux_tui.cli.bench import show_result
    from gpux_tui.cli.tables import table

    if result:
        with terminal_job() as job:
            found = find_result(result, job)
        (print_json if as_json else show_result)(found)
        return
    with terminal_job() as job:
        runs = past_results(job, _project_name(project) if project else None)
        results = list(itertools.islice(runs, limit))
    if as_json:
        print_json({"runs": [each.without_samples() for each in results]})
    elif not results:
        show("No stored results yet. Make one with: gpux bench")
    else:
        rows = []
        for run in results:
            times = [f"{row.target} {format_ms(row.median_ms)}" for row in run.targets]
            winner = "incomplete" if run.stopped else run.winner or UNKNOWN
            rows.append((run.id, run.project, listing(times, 4), winner))
        headers = ("id", "project", "targets", "winner")
        show(table(headers, rows, wrap=headers[1:]))


def _refuse_models(before: str, after: str) -> None:
    if all(name.lower().endswith(".onnx") for name in (before, after)):
        from gpux_tui.providers.targets import Target

        other = str(Target("cpu", model=after))
        race = shlex.join(["gpux", "bench", before, "-t", "cpu", "-t", other])
        raise GpuxError(
            "compare takes two benchmark results, and these are models.",
            f"To race them and check that their answers match, run: {race}",
        )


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
    from gpux_tui.cli.tables import table

    _refuse_models(before, after)
    with terminal_job() as job:
        earlier, later = find_result(before, job), find_result(after, job)
    found = comparison.compare(earlier, later, goal)
    if as_json:
        print_json(found)
    else:
        rows = [
            (c.target, format_dims(c.dims), *c.figures(found.goal), c.summary)
            for c in found.targets
        ]
        show(table(("target", "shape", "A", "B", "change"), rows, wrap=("target", "shape")), "")
        changed = [f"{name}: {old} → {new}" for name, (old, new) in found.conditions.items()]
        show(*found.unmatched, *(changed or ["The conditions are the same."]))
    if fail_slower is not None:
        for name, run in (("A", earlier), ("B", later)):
            if run.stopped:
                raise GpuxError(f"{name} is incomplete, so the gate fails.", run.stopped)
        if not found.targets:
            raise GpuxError("The two runs have no row in common.", "Benchmark the same targets.")
        if failed := [f"{c.target} ({c.summary})" for c in found.targets if c.fails(fail_slower)]:
            raise GpuxError(f"B fails the gate of {fail_slower:g}%: {listing(failed)}.")
