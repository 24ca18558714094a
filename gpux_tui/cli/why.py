"""gpux why"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.cli.options import (
    ConfigOption,
    DimsOption,
    InputOption,
    JsonFlag,
    ProjectArgument,
    TrustFlag,
)
from gpux_tui.cli.terminal import print_json, project_job, show

if TYPE_CHECKING:
    from gpux_tui.profile.divergence import Trace


def _show_trace(result: Trace) -> None:
    from gpux_tui.cli.tables import show_charts, table
    from gpux_tui.profile import report

    if divergence := result.divergence:
        show_charts([report.growth_chart(divergence)])
        rows = []
        for step in report.notable_steps(divergence):
            marker = "▶" if step.node == divergence.seen_at else ""
            rows.append((marker, step.node, step.op, report.format_error(step.error)))
        show(table(("", "node", "op", "error"), rows, wrap=("node",)), "")
    show(*report.describe_trace(result))


def why(
    target: Annotated[
        str,
        typer.Option(
            "--target", "-t", help="The target whose outputs differ from the reference's."
        ),
    ],
    project: ProjectArgument = None,
    dim: DimsOption = None,
    input_source: InputOption = None,
    config: ConfigOption = None,
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Show how a target's error grows from node to node, and name where it jumps."""
    from gpux_tui.model.shapes.dimensions import parse_single_dims
    from gpux_tui.profile.divergence import trace
    from gpux_tui.session.resolve import typed_target
    from gpux_tui.session.working_inputs import working_inputs

    with project_job(project, config, trust=trust) as (opened, job):
        inputs = working_inputs(opened, parse_single_dims(dim or ()), job, input_source)
        result = trace(opened, typed_target(opened, target), inputs, job)
    if as_json:
        print_json({"target": target, "divergence": result.divergence, "parity": result.parity})
    else:
        _show_trace(result)
