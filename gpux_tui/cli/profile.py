"""gpux profile"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.text import UNKNOWN, format_dims, format_ms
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
    from gpux_tui.profile.profiler import Profile
    from gpux_tui.profile.sensitivity import Sensitivity
    from gpux_tui.project.project import Project
    from gpux_tui.providers.targets import Target


def _parse_targets(project: Project, texts: list[str]) -> list[Target | None]:
    """Parse the targets to profile. None stands for the one in the config."""
    from gpux_tui.session.resolve import typed_target

    if not texts:
        return [None]
    return [typed_target(project, text) if text else None for text in texts]


def _show_slowest_nodes(result: Profile, top: int) -> None:
    from gpux_tui.cli.tables import table
    from gpux_tui.profile.report import describe_profile

    show(f"{result.target}  {format_dims(result.dims)}", *describe_profile(result), "")
    rows = []
    for kernel in result.kernels[:top]:
        provider = kernel.provider.removesuffix("ExecutionProvider")
        share = kernel.time_ms / (result.total_ms or 1)
        figures = (format_ms(kernel.time_ms), f"{share:.0%}", kernel.bound or UNKNOWN)
        rows.append((kernel.label, kernel.op, provider, *figures))
    headers = ("node", "operator", "provider", "time", "share", "bound")
    show(table(headers, rows, wrap=("node", "operator")), "")


def _show_limit(result: Profile) -> None:
    from gpux_tui.cli.tables import show_charts
    from gpux_tui.profile.limit.describing import describe_limit, roofline_chart

    if result.limit:
        show_charts([roofline_chart(result.limit)])
        show(f"The limit on {result.target}", *describe_limit(result.limit), "")


def _useful_groupings(profiles: list[Profile]) -> list[str]:
    groupings = ["operator"]
    if any(len(result.time_by("provider")) > 1 for result in profiles):
        groupings.append("provider")
    if any(len(result.scopes.times_ms) > 1 for result in profiles):
        groupings.append("scope")
    return groupings


def _show_profiles(profiles: list[Profile], top: int) -> None:
    from gpux_tui.cli.tables import table
    from gpux_tui.profile.report import group_rows

    for result in profiles:
        _show_slowest_nodes(result, top)
    targets = [result.target for result in profiles]
    for grouping in _useful_groupings(profiles):
        rows = group_rows(profiles, grouping, top)
        show(table([grouping, *targets], rows, wrap=[grouping]), "")
    for result in profiles:
        _show_limit(result)


def _print_profiles_as_json(profiles: list[Profile]) -> None:
    first, *others = profiles
    print_json({**first.to_json(), "others": [other.to_json() for other in others]})


def _show_sensitivity(ranking: Sensitivity, top: int) -> None:
    from gpux_tui.cli.tables import table
    from gpux_tui.profile.sensitivity import format_sensitivity

    rows = [
        (layer.names[0], layer.op, layer.precision, format_sensitivity(layer.sensitivity))
        for layer in ranking.layers[:top]
    ]
    show(table(("layer", "operator", "precision", "sensitivity"), rows, wrap=("layer",)), "")
    show(ranking.summary)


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
    input_source: InputOption = None,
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
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Measure this machine's peaks again.")
    ] = False,
    config: ConfigOption = None,
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Show where the time goes and how far the limit is, or each layer's sensitivity."""
    from gpux_tui.base.files import write_atomically
    from gpux_tui.model.shapes.dimensions import parse_single_dims
    from gpux_tui.profile import profiler
    from gpux_tui.profile.sensitivity import measure_sensitivity
    from gpux_tui.project.protection import protect
    from gpux_tui.session.resolve import typed_target
    from gpux_tui.session.working_inputs import working_inputs

    target_texts = target or []
    if sensitivity:
        if trace or len(target_texts) > 1:
            raise typer.BadParameter(
                "It takes only one target, and cannot write a trace.", param_hint="--sensitivity"
            )
        with project_job(project, config, trust=trust) as (opened, job):
            chosen = typed_target(opened, target_texts[0]) if target_texts else None
            dims = parse_single_dims(dim or ())
            ranking = measure_sensitivity(opened, chosen, dims, job, input_source)
        if as_json:
            print_json(ranking)
        else:
            _show_sensitivity(ranking, top)
        return

    with project_job(project, config, trust=trust) as (opened, job):
        protect(trace, opened, inputs=[input_source], targets=target_texts)
        inputs = working_inputs(opened, parse_single_dims(dim or ()), job, input_source)
        targets = _parse_targets(opened, target_texts)
        profiles = [
            profiler.profile(opened, chosen, inputs, job, refresh_peaks=refresh)
            for chosen in targets
        ]
    if as_json:
        _print_profiles_as_json(profiles)
    else:
        _show_profiles(profiles, top)
    if trace:
        write_atomically(trace, profiles[0].trace())
