"""gpux export"""

from pathlib import Path
from typing import Annotated

import typer

from gpux_tui.cli.options import ConfigOption, JsonFlag, ProjectArgument, TrustFlag
from gpux_tui.cli.terminal import print_json, project_job, show


def export(
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder.")],
    project: ProjectArgument = None,
    to: Annotated[str, typer.Option(metavar="folder|triton|ray", help="The form.")] = "folder",
    check: Annotated[
        bool, typer.Option(help="Replay the test cases, judge on the data, and measure.")
    ] = True,
    source: Annotated[
        str | None,
        typer.Option(
            metavar="WHEEL|URL",
            help=(
                "What the Dockerfile installs gpux-tui from. By default, a wheel of the running "
                "version."
            ),
        ),
    ] = None,
    replicas: Annotated[
        int | None,
        typer.Option(
            min=1, max=10_000, help="For Ray: the number of replicas [2, or 1 when autoscaling]."
        ),
    ] = None,
    max_replicas: Annotated[
        int | None,
        typer.Option(min=1, max=10_000, help="For Ray: autoscale up to this many replicas."),
    ] = None,
    gpus_per_replica: Annotated[
        float | None,
        typer.Option(help="For Ray: GPUs per replica, 1 or a fraction [1 on a GPU provider]."),
    ] = None,
    config: ConfigOption = None,
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Export the tuned project for another machine, Docker, Triton or Ray Serve."""
    from gpux_tui.export import exporting
    from gpux_tui.export.ray_config import Scale

    scale = Scale(replicas, max_replicas, gpus_per_replica)
    options = exporting.ExportOptions(to.lower(), check, source, scale)
    with project_job(project, config, trust=trust) as (opened, job):
        exported = exporting.export(opened, output, options, job)
    if as_json:
        print_json(exported)
    else:
        show(*exported.summary)
