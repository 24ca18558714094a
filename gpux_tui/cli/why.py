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
    from gpux_tui.causes.explanation import Explanation
    from gpux_tui.profile.divergence import Trace

_INDENT = "    "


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


def _show_explanation(explanation: Explanation) -> None:
    from gpux_tui.causes import report

    show(report.headline(explanation), "")
    for cause in explanation.causes:
        show(report.cause_title(cause, explanation), _INDENT + cause.finding)
        show(_INDENT + cause.remedy, "")
    if lines := report.closing_lines(explanation):
        show(*lines, "")
    if explanation.trace:
        _show_trace(explanation.trace)


def why(
    target: Annotated[
        list[str],
        typer.Option(
            "--target",
            "-t",
            help="The target to explain. Of two, the first is the reference, as in bench.",
        ),
    ],
    project: ProjectArgument = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="TARGET", help="The reference for times; by default, the original on cpu."
        ),
    ] = None,
    dim: DimsOption = None,
    input_source: InputOption = None,
    budget: Annotated[
        float | None,
        typer.Option(min=0.01, max=10**6, help="Seconds to measure each target."),
    ] = None,
    part: Annotated[
        str | None,
        typer.Option(metavar="encoder|decoder", help="Trace the error only in this part."),
    ] = None,
    config: ConfigOption = None,
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Say why a target is slower or faster, and at which node its answers go wrong."""
    from gpux_tui.causes.explaining import explain_target
    from gpux_tui.causes.questions import named_question
    from gpux_tui.model.shapes.dimensions import parse_single_dims

    *references, explained = target
    if against:
        references.append(against)
    if len(references) > 1:
        raise typer.BadParameter("Give one target, and one reference.", param_hint="--target")
    reference = references[0] if references else None
    with project_job(project, config, trust=trust) as (opened, job):
        dims = parse_single_dims(dim or ())
        question = named_question(
            opened, explained, reference, dims, input_source, budget, job, part
        )
        explanation = explain_target(question, job)
    if as_json:
        print_json(explanation.to_json())
    else:
        _show_explanation(explanation)
