"""gpux profile"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.text import UNKNOWN, format_dims, format_ms
from gpux_tui.cli.options import (
    ConfigOption,
    DimsOption,
    InputOption,
    JsonFlag,
    PartOption,
    ProjectArgument,
    TrustFlag,
)
from gpux_tui.cli.terminal import print_json, project_job, show

if TYPE_CHECKING:
    from gpux_tui.base.jobs import Job
    from gpux_tui.profile.parts import PartsProfile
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


def _show_parts(profiles: list[PartsProfile], top: int) -> None:
    from gpux_tui.cli.tables import table

    for result in profiles:
        show(result.summary, "")
        rows = [
            (run.name, f"{run.steps:,}", format_ms(run.time_ms), f"{run.share:.0%}")
            for run in result.runs.values()
        ]
        show(table(("part", "steps", "time", "share"), rows), "")
        node_rows = []
        for part, kernel in result.kernels[:top]:
            share = kernel.time_ms / (result.total_ms or 1)
            time = format_ms(kernel.time_ms)
            node_rows.append((part, kernel.label, kernel.op, time, f"{share:.0%}"))
        headers = ("part", "node", "operator", "in all steps", "share")
        show(table(headers, node_rows, wrap=("node", "operator")), "")
    for name in profiles[0].parts:
        show(f"The {name}", "")
        _show_profiles([result.parts[name] for result in profiles], top)


def _print_profiles_as_json(profiles: Sequence[Profile | PartsProfile]) -> None:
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


def _rank_layers(
    project: Project,
    target: Target | None,
    dims: dict[str, int],
    typed: str | None,
    part: str | None,
    job: Job,
) -> list[Sensitivity]:
    from gpux_tui.model.parts import chosen_parts
    from gpux_tui.profile.sensitivity import measure_sensitivity, ranked_parts

    names = ranked_parts(chosen_parts(project.model, part), target)
    if not names:
        return [measure_sensitivity(project, target, dims, job, typed)]
    return [measure_sensitivity(project, target, dims, job, typed, name) for name in names]


def _report_rankings(rankings: list[Sensitivity], by_part: bool, top: int, as_json: bool) -> None:
    if as_json and by_part:
        print_json({"parts": {ranking.part: ranking for ranking in rankings}})
    elif as_json:
        print_json(rankings[0])
    else:
        for ranking in rankings:
            if by_part:
                show("", f"The {ranking.part}", "")
            _show_sensitivity(ranking, top)


def _profile_targets(
    project: Project,
    target_texts: list[str],
    dims: dict[str, int],
    typed: str | None,
    part: str | None,
    refresh: bool,
    job: Job,
) -> Sequence[Profile | PartsProfile]:
    from gpux_tui.model.parts import chosen_parts
    from gpux_tui.profile import profiler
    from gpux_tui.profile.parts import profile_parts, window_inputs
    from gpux_tui.session.working_inputs import working_inputs

    names = chosen_parts(project.model, part)
    targets = _parse_targets(project, target_texts)
    if not names:
        inputs = working_inputs(project, dims, job, typed)
        return [
            profiler.profile(project, target, inputs, job, refresh_peaks=refresh)
            for target in targets
        ]
    inputs = window_inputs(project, dims, job, typed)
    graphs = {name: project.model.parts[name].declared_graph for name in names}
    profiles = [profile_parts(project, target, inputs, graphs, job, refresh) for target in targets]
    if part:
        return [result.parts[part] for result in profiles]
    return profiles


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
    part: PartOption = None,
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
    from gpux_tui.profile.parts import PartsProfile
    from gpux_tui.profile.profiler import Profile
    from gpux_tui.project.protection import protect
    from gpux_tui.session.resolve import typed_target

    target_texts = target or []
    if sensitivity:
        if trace or len(target_texts) > 1:
            raise typer.BadParameter(
                "It takes only one target, and cannot write a trace.", param_hint="--sensitivity"
            )
        with project_job(project, config, trust=trust) as (opened, job):
            chosen = typed_target(opened, target_texts[0]) if target_texts else None
            dims = parse_single_dims(dim or ())
            rankings = _rank_layers(opened, chosen, dims, input_source, part, job)
        by_part = bool(opened.model.parts) and not part
        _report_rankings(rankings, by_part, top, as_json)
        return

    with project_job(project, config, trust=trust) as (opened, job):
        protect(trace, opened, inputs=[input_source], targets=target_texts)
        dims = parse_single_dims(dim or ())
        profiles = _profile_targets(opened, target_texts, dims, input_source, part, refresh, job)
    if as_json:
        _print_profiles_as_json(profiles)
    elif wholes := [result for result in profiles if isinstance(result, PartsProfile)]:
        _show_parts(wholes, top)
    else:
        _show_profiles([result for result in profiles if isinstance(result, Profile)], top)
    if trace:
        write_atomically(trace, profiles[0].trace())
