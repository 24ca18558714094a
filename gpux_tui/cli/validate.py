"""gpux validate and gpux schema"""

from pathlib import Path
from typing import Annotated

import typer

from gpux_tui.base.jobs import Job
from gpux_tui.cli.options import ConfigOption, JsonFlag, ProjectArgument, ProviderOption, TrustFlag
from gpux_tui.cli.terminal import print_json, say, show, terminal_job


def validate(
    project: ProjectArgument = None,
    config: ConfigOption = None,
    cases: Annotated[
        bool, typer.Option("--cases", help="Also replay the recorded test cases.")
    ] = False,
    provider: ProviderOption = None,
    fix: Annotated[
        bool, typer.Option("--fix", help="Apply the editor's quick fixes, and save the file.")
    ] = False,
    fill: Annotated[
        bool, typer.Option("--fill", help="Fill inputs and outputs from the model, and save.")
    ] = False,
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Check a config against its schema, its model and this machine."""
    from gpux_tui.base.paths import path_from
    from gpux_tui.base.text import plural
    from gpux_tui.build.cases import replay_project
    from gpux_tui.project.location import locate
    from gpux_tui.project.project import as_project, check_location
    from gpux_tui.project.rewriting import repair_config
    from gpux_tui.project.trust import trusting
    from gpux_tui.providers.machine import probe_machine

    location = locate(project, config)
    if fix or fill:
        has_changed = repair_config(location, applies_fixes=fix, fills_ports=fill)
        if has_changed:
            say(f"Saved {location.config_path}.")

    replayed = {}
    with terminal_job() as job:
        checked = check_location(location, lambda: probe_machine(job))
        if trust and not checked.errors:
            trusting(as_project(location, checked, Job()), job)
        if (cases or provider) and not checked.errors:
            replayed = replay_project(as_project(location, checked, Job()), provider, job)
    differing = [case for case in replayed.values() if case.status == "differ"]
    error_count = len(checked.errors) + len(differing)

    if as_json:
        diagnostics = [problem.to_json() for problem in checked.diagnostics]
        print_json({"file": location.config_path, "diagnostics": diagnostics, "cases": replayed})
    else:
        file = path_from(Path.cwd(), location.config_path).removeprefix("./")
        for problem in checked.diagnostics:
            show(problem.format(file))
        for name, case in replayed.items():
            show(f"case {name}: {case.summary}")
        verdict = plural(error_count, "error") if error_count else "valid"
        say(f"{file}: {verdict}.")
    raise typer.Exit(1 if error_count else 0)


def schema() -> None:
    """Print the JSON Schema of gpux.yml, for other editors."""
    from gpux_tui.config.reference import json_schema

    print_json(json_schema())
