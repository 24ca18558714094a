from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.cli.options import (
    ColumnsOption,
    ConfigOption,
    InputOption,
    JsonFlag,
    LimitOption,
    ProjectArgument,
    TargetsOption,
    TrustFlag,
)
from gpux_tui.cli.terminal import console, print_json, project_job, say, settings, show

if TYPE_CHECKING:
    from gpux_tui.bench.results import Result
    from gpux_tui.project.project import Project

_NARROW = ("host", "p50", "p95", "p99", "TTFT", "tokens/s", "KL", "speed-up", "interval", "outputs")


def show_result(result: Result) -> None:
    from gpux_tui.bench import charts
    from gpux_tui.bench.report import COLUMNS, column_names, conclusion, row_details
    from gpux_tui.cli.tables import show_charts, table

    columns = [name for name in column_names(result) if console().width >= 120 or name in _NARROW]
    for shape, rows in result.by_shape.items():
        show(f"{result.project}  {result.sample or shape}".strip())
        cells = [
            ("★" * result.is_winner(r), r.target, *(COLUMNS[c](r) for c in columns)) for r in rows
        ]
        show(table(("", "target", *columns), cells, wrap=("target",)), "")
        if len(result.by_shape) == 1 and any(row.runs for row in rows):
            show_charts(charts.distribution_charts(result, charts.styled(rows), None)[:2])
        for row in rows:
            if row.error or row.differs or len(result.by_shape) == 1:
                show(f"{row.target}: " + "\n    ".join(row_details(row)))
    show_charts(charts.sweep_charts(result))
    show("", conclusion(result))


def _save_winner(project: Project, result: Result) -> None:
    from gpux_tui.config.edits import set_target
    from gpux_tui.project.criteria import changed_meanwhile, criteria_of, edited_criteria
    from gpux_tui.project.rewriting import rewrite_config
    from gpux_tui.session.resolve import typed_target

    if not result.winner:
        say("There is no winner, so the config was not changed.")
        return
    target, dims = typed_target(project, result.winner), result.targets[0].dims

    def with_winner(text: str) -> str:
        if edited := edited_criteria(text, [criteria_of(project.config)]):
            raise changed_meanwhile(edited)
        return set_target(text, target, dims)

    rewrite_config(project, with_winner)
    say(f"Saved {result.winner} in {project.location.config_path}.")


def bench(
    project: ProjectArgument = None,
    target: TargetsOption = None,
    dim: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N[,N…]", help="A dimension's size, or sizes to sweep."),
    ] = None,
    prompt_tokens: Annotated[
        str | None,
        typer.Option(metavar="N[,N…]", help="For generate: the prompt's length, or several [128]."),
    ] = None,
    new_tokens: Annotated[
        str | None, typer.Option(metavar="N[,N…]", help="For generate: the tokens to add [64].")
    ] = None,
    given: InputOption = None,
    data: Annotated[
        str | None,
        typer.Option(
            "--data", metavar="DATA", help="Time a sample of this file's or folder's rows."
        ),
    ] = None,
    column: ColumnsOption = None,
    limit: LimitOption = None,
    runs: Annotated[
        int | None, typer.Option(min=1, max=10**7, help="Timed runs, in place of the budget.")
    ] = None,
    warmup: Annotated[
        int | None, typer.Option(min=0, max=10**7, help="Warm-up runs for each process.")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(min=0.01, help="Seconds for each target and shape [3].")
    ] = None,
    goal: Annotated[str | None, typer.Option(help="Compare latency or throughput.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write .json, .csv or .md.")
    ] = None,
    write: Annotated[
        bool, typer.Option("--write", help="Save the winner in gpux.yml, if there is one.")
    ] = False,
    trust: TrustFlag = False,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Race targets on a model, and check that they give the same answer."""
    from gpux_tui.bench.export import exporter
    from gpux_tui.bench.history import store
    from gpux_tui.bench.race import BenchOptions, benchmark
    from gpux_tui.datasets.dataset import typed_request
    from gpux_tui.model.shapes.dimensions import LENGTHS, parse_dims

    lengths = zip(LENGTHS, (prompt_tokens, new_tokens), strict=True)
    dims = parse_dims([*(dim or ()), *(f"{name}={n}" for name, n in lengths if n is not None)])
    sample = typed_request(data, column, limit)
    options = BenchOptions(target or (), dims, given, budget, runs, warmup, goal, sample, trust)
    with project_job(project, config) as (opened, job):
        export = exporter(output, opened, options.targets, given or data) if output else None
        result = benchmark(opened, options, job)
        store(result, job)
    if as_json:
        print_json(result.without_samples())
    else:
        show_result(result)
    for notice in result.warnings:
        say(f"warning: {notice.message}", "yellow")
    failed = [row for row in result.targets if row.status == "failed"]
    for row in failed:
        if settings.verbose and row.log:
            say(row.log, "dim")
        if as_json or not console().is_terminal:
            say(f"error: {row.target}: {row.error}", "red")
    if export:
        export(result)
    if write:
        _save_winner(opened, result)
    raise typer.Exit(1 if failed or result.stopped else 0)
