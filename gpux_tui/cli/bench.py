"""gpux bench"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.advice import join_advice
from gpux_tui.cli.options import (
    ColumnsOption,
    ConfigOption,
    InputOption,
    JsonFlag,
    LimitOption,
    PrivateFlag,
    ProjectArgument,
    ResultOption,
    TargetsOption,
    TrustFlag,
)
from gpux_tui.cli.terminal import console, print_json, project_job, say, settings, show

if TYPE_CHECKING:
    from gpux_tui.bench.results import RaceRow, Result
    from gpux_tui.project.project import Project

_WIDE_TERMINAL = 120
# A terminal that is not wide shows only these columns.
_MAIN_COLUMNS = (
    "host",
    "p50",
    "p95",
    "p99",
    "real time",
    "TTFT",
    "tokens/s",
    "KL",
    "speed-up",
    "saving",
    "interval",
    "outputs",
)
_MAX_DISTRIBUTION_CHARTS = 2


def _show_table(result: Result, rows: list[RaceRow]) -> None:
    from gpux_tui.bench.report import COLUMNS, column_names
    from gpux_tui.cli.tables import table

    columns = column_names(result)
    if console().width < _WIDE_TERMINAL:
        columns = [name for name in columns if name in (*_MAIN_COLUMNS, result.goal.column)]
    table_rows = []
    for row in rows:
        mark = "★" if result.is_winner(row) else ""
        cells = [COLUMNS[name](row) for name in columns]
        table_rows.append((mark, row.target, *cells))
    show(table(("", "target", *columns), table_rows, wrap=("target",)), "")


def show_result(result: Result) -> None:
    """Show a table for each shape. A sweep has details only for the rows that went wrong."""
    from gpux_tui.bench import charts
    from gpux_tui.bench.report import conclusion, row_details
    from gpux_tui.cli.tables import show_charts

    is_sweep = len(result.by_shape) > 1
    for shape, rows in result.by_shape.items():
        show(f"{result.project}  {result.sample or shape}".strip())
        _show_table(result, rows)
        if not is_sweep and any(row.runs for row in rows):
            distributions = charts.distribution_charts(result, charts.styled(rows), log=None)
            show_charts(distributions[:_MAX_DISTRIBUTION_CHARTS])
        for row in rows:
            if row.error or row.differs or not is_sweep:
                show(f"{row.target}: " + join_advice(row_details(row), "\n    "))
    show_charts(charts.sweep_charts(result))
    show("", conclusion(result))


def _say_problems(result: Result, as_json: bool) -> None:
    for warning in result.warnings:
        say("warning: " + warning.message, "yellow")
    for row in result.targets:
        if row.status != "failed":
            continue
        if settings.verbose and row.log:
            say(row.log, "dim")
        if as_json or not console().is_terminal:  # Otherwise the error is on the screen already.
            say(f"error: {row.target}: " + (row.error or ""), "red")


def _parse_sizes(
    dims: list[str] | None, prompt_tokens: str | None, new_tokens: str | None
) -> dict[str, list[int]]:
    from gpux_tui.model.shapes.dimensions import NEW_TOKENS, PROMPT_TOKENS, parse_dims

    texts = list(dims or ())
    if prompt_tokens is not None:
        texts.append(f"{PROMPT_TOKENS}={prompt_tokens}")
    if new_tokens is not None:
        texts.append(f"{NEW_TOKENS}={new_tokens}")
    return parse_dims(texts)


def _save_winner(project: Project, result: Result) -> None:
    from gpux_tui.config.edits import set_target
    from gpux_tui.project.criteria import changed_meanwhile, criteria_of, edited_criteria
    from gpux_tui.project.rewriting import rewrite_config
    from gpux_tui.session.resolve import typed_target

    if not result.winner:
        say("There is no winner, so the config was not changed.")
        return
    target = typed_target(project, result.winner)
    dims = result.targets[0].dims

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
        float | None,
        typer.Option(min=0.01, max=10**6, help="Seconds for each target and shape [3]."),
    ] = None,
    goal: Annotated[
        str | None, typer.Option(help="Compare latency, throughput, cpu or memory.")
    ] = None,
    output: ResultOption = None,
    include_private: PrivateFlag = False,
    write: Annotated[
        bool, typer.Option("--write", help="Save the winner in gpux.yml, if there is one.")
    ] = False,
    trust: TrustFlag = False,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Race targets on a model, and check that they give the same answer."""
    from gpux_tui.bench.benchmark import BenchOptions, benchmark
    from gpux_tui.bench.export import exporter
    from gpux_tui.bench.history import store
    from gpux_tui.datasets.dataset import typed_request

    options = BenchOptions(
        targets=target or (),
        dims=_parse_sizes(dim, prompt_tokens, new_tokens),
        input=given,
        budget=budget,
        runs=runs,
        warmup=warmup,
        goal=goal,
        sample=typed_request(data, column, limit),
        trust=trust,
    )
    with project_job(project, config, trust=trust) as (opened, job):
        export = None
        if output:
            export = exporter(output, opened, options.targets, given or data, include_private)
        result = benchmark(opened, options, job)
        store(result, job)
    if as_json:
        print_json(result.without_samples())
    else:
        show_result(result)
    _say_problems(result, as_json)
    if export:
        export(result)
    if write:
        _save_winner(opened, result)
    has_failures = any(row.status == "failed" for row in result.targets)
    raise typer.Exit(1 if has_failures or result.stopped else 0)
