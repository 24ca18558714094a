"""gpux build and gpux record"""

from typing import Annotated

import typer

from gpux_tui.base.text import format_ms
from gpux_tui.cli.options import (
    ConfigOption,
    DimsOption,
    InputOption,
    JsonFlag,
    ProjectArgument,
    ProviderOption,
    TrustFlag,
)
from gpux_tui.cli.terminal import print_json, project_job, show


def build(
    project: ProjectArgument = None,
    config: ConfigOption = None,
    provider: ProviderOption = None,
    optimize: Annotated[bool, typer.Option(help="Store an optimized or compiled model.")] = True,
    cases: Annotated[
        bool, typer.Option(help="Replay the test cases, and judge on the data.")
    ] = True,
    given: InputOption = None,
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Check a project, run it once, and store the model that run and serve then use."""
    from gpux_tui.build import building

    with project_job(project, config, trust=trust) as (opened, job):
        built = building.build(opened, job, provider, optimize, cases, given)
    if as_json:
        print_json(built)
        return
    summary = f"Built {opened.name} for {built.provider['target']}"
    if built.first_run_ms:
        summary += f"; its first run took {format_ms(built.first_run_ms)}"
    show(f"{summary}.")
    for name, case in built.cases.items():
        show(f"case {name}: {case.summary}")
    if built.evaluation:
        show(f"evaluation: {built.evaluation.summary}")
    for part, stored in built.stored_parts.items():
        if stored:
            show(f"Stored the {part} in {stored}")
    if built.stored and not built.stored_parts:
        show(f"Stored {built.stored}")


def record(
    project: ProjectArgument = None,
    given: InputOption = None,
    name: Annotated[
        str | None,
        typer.Option(help="The case's name. An existing case with that name is replaced."),
    ] = None,
    dim: DimsOption = None,
    config: ConfigOption = None,
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Record an input and its answer as a test case, which build and validate replay."""
    from gpux_tui.build.cases import record_case
    from gpux_tui.model.shapes.dimensions import parse_single_dims
    from gpux_tui.session.working_inputs import working_inputs

    with project_job(project, config, trust=trust) as (opened, job):
        inputs = working_inputs(opened, parse_single_dims(dim or ()), job, given)
        path = record_case(opened, inputs.feeds, job, name, given)
    if as_json:
        print_json({"path": path})
    else:
        show(f"Recorded {path}")
