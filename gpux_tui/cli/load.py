"""gpux load"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.errors import InputError
from gpux_tui.cli.options import (
    ColumnsOption,
    ConfigOption,
    DataOption,
    JsonFlag,
    LimitOption,
    TrustFlag,
)
from gpux_tui.cli.terminal import print_json, project_job, say, show, terminal_job

if TYPE_CHECKING:
    from gpux_tui.serve.load.measuring import LoadResult


def _show_result(result: LoadResult) -> None:
    from gpux_tui.cli.tables import show_charts, table
    from gpux_tui.serve.load import report
    from gpux_tui.serve.load.search import latest

    rows = []
    for step in latest(result.steps):
        rows.append([format_cell(step) for format_cell in report.COLUMNS.values()])
    show(f"{result.url}, cycling through {result.sample}")
    show(table(list(report.COLUMNS), rows), "")
    if len(result.steps) > 1:
        show_charts([report.latency_chart(result)])
    show(*report.conclusion(result))


def load(
    project: Annotated[
        str | None,
        typer.Argument(
            metavar="[PROJECT|URL]",
            help="A project, whose server is started for the test, or a server's URL.",
            show_default=False,
        ),
    ] = None,
    data: DataOption = None,
    column: ColumnsOption = None,
    limit: LimitOption = None,
    rate: Annotated[
        float | None,
        typer.Option(
            help="Send this many requests a second, instead of searching for the highest rate."
        ),
    ] = None,
    p99: Annotated[
        float | None, typer.Option(metavar="MS", help="The maximum p99 latency for a rate to pass.")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds of load [60, or 10 with --rate].")
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="Send the project's requests to this server.")
    ] = None,
    config: ConfigOption = None,
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure a server's latency at a request rate, or find the highest rate that it sustains."""
    from gpux_tui.datasets.dataset import typed_request
    from gpux_tui.serve.address import is_url
    from gpux_tui.serve.load import report
    from gpux_tui.serve.load.measuring import LoadOptions, load_project, load_url

    options = LoadOptions(typed_request(data, column, limit), rate, p99, budget)
    if project and is_url(project):
        if url or config:
            raise InputError("--url and --config can be used with a project, but not with a URL.")
        with terminal_job() as job:
            result = load_url(project, options, job)
    else:
        with project_job(project, config, trust=trust) as (opened, job):
            result = load_project(opened, url, options, job)
    if as_json:
        print_json(result)
        say("\n".join(report.conclusion(result)), "dim")
    else:
        _show_result(result)
    if result.failed:
        raise typer.Exit(1)
