from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.text import format_dims, format_ms
from gpux_tui.cli.options import ConfigOption, DimsOption, InputOption, JsonFlag, ProjectArgument
from gpux_tui.cli.terminal import print_json, project_job, show

if TYPE_CHECKING:
    from gpux_tui.profile.divergence import Trace
    from gpux_tui.profile.profiler import Profile
    from gpux_tui.profile.sensitivity import Sensitivity


def _show_profiles(profiles: list[Profile], top: int) -> None:
    from gpux_tui.cli.tables import table
    from gpux_tui.profile.report import describe_profile, group_rows

    for found in profiles:
        show(f"{found.target}  {format_dims(found.dims)}", *describe_profile(found), "")
        rows = [
            (
                kernel.label,
                kernel.op,
                kernel.provider.removesuffix("ExecutionProvider"),
                format_ms(kernel.time_ms),
                f"{kernel.time_ms / (found.total_ms or 1):.0%}",
            )
            for kernel in found.kernels[:top]
        ]
        headers = ("node", "operator", "provider", "time", "share")
        show(table(headers, rows, wrap=headers[:2]), "")
    has_scopes = any(kernel.owner for found in profiles for kernel in found.kernels)
    is_split = any(len(found.time_by("provider")) > 1 for found in profiles)
    for grouping in ("operator", *["provider"] * is_split, *["scope"] * has_scopes):
        groups = group_rows(profiles, grouping, top)
        show(table((grouping, *(found.target for found in profiles)), groups, wrap=(grouping,)), "")


def _show_layers(found: Sensitivity, top: int) -> None:
    from gpux_tui.cli.tables import table
    from gpux_tui.profile.sensitivity import format_sensitivity

    rows = [
        (layer.names[0], layer.op, layer.precision, format_sensitivity(layer.sensitivity))
        for layer in found.layers[:top]
    ]
    show(table(("layer", "operator", "precision", "sensitivity"), rows, wrap=("layer",)), "")
    show(found.summary)


def profile(
    project: ProjectArgument = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            "-t",
            help=(
                "The target to profile; by default, the one in the config. Two targets are shown "
                "side by side."
            ),
        ),
    ] = None,
    dim: DimsOption = None,
    given: InputOption = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a trace for Perfetto.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="Rows in each table.")] = 15,
    sensitivity: Annotated[
        bool,
        typer.Option(
            "--sensitivity", help="Rank the layers by their sensitivity to lower precision."
        ),
    ] = False,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show each node's time and provider, or each layer's sensitivity."""
    from gpux_tui.base.files import write_atomically
    from gpux_tui.model.shapes.dimensions import parse_single_dims
    from gpux_tui.profile import profiler
    from gpux_tui.profile.sensitivity import measure_sensitivity
    from gpux_tui.project.protection import protect
    from gpux_tui.session.resolve import typed_target
    from gpux_tui.session.working_inputs import working_inputs

    if sensitivity:
        if trace or len(target or ()) > 1:
            raise typer.BadParameter(
                "It takes only one target, and cannot write a trace.", param_hint="--sensitivity"
            )
        with project_job(project, config) as (opened, job):
            chosen = typed_target(opened, target[0]) if target else None
            found = measure_sensitivity(opened, chosen, parse_single_dims(dim or ()), job, given)
        print_json(found) if as_json else _show_layers(found, top)
        return
    with project_job(project, config) as (opened, job):
        protect(trace, opened, inputs=[given], targets=target or ())
        inputs = working_inputs(opened, parse_single_dims(dim or ()), job, given)
        targets = [typed_target(opened, text) if text else None for text in target or [""]]
        profiles = [profiler.profile(opened, each, inputs, job) for each in targets]
    if as_json:
        print_json({**profiles[0].to_json(), "others": [other.to_json() for other in profiles[1:]]})
    else:
        _show_profiles(profiles, top)
    if trace:
        write_atomically(trace, profiles[0].trace())


def _show_trace(found: Trace) -> None:
    from gpux_tui.cli.tables import show_charts, table
    from gpux_tui.profile import report

    if blamed := found.divergence:
        show_charts([report.growth_chart(blamed)])
        rows = [
            ("▶" * (s.node == blamed.seen_at), s.node, s.op, report.format_error(s.error))
            for s in report.notable_steps(blamed)
        ]
        show(table(("", "node", "op", "error"), rows, wrap=("node",)), "")
    show(*report.describe_trace(found))


def why(
    target: Annotated[
        str,
        typer.Option(
            "--target", "-t", help="The target whose outputs differ from the reference's."
        ),
    ],
    project: ProjectArgument = None,
    dim: DimsOption = None,
    given: InputOption = None,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show how a target's error grows from node to node, and name where it jumps."""
    from gpux_tui.model.shapes.dimensions import parse_single_dims
    from gpux_tui.profile.divergence import trace
    from gpux_tui.session.resolve import typed_target
    from gpux_tui.session.working_inputs import working_inputs

    with project_job(project, config) as (opened, job):
        inputs = working_inputs(opened, parse_single_dims(dim or ()), job, given)
        found = trace(opened, typed_target(opened, target), inputs, job)
    if as_json:
        print_json({"target": target, "divergence": found.divergence, "parity": found.parity})
    else:
        _show_trace(found)
