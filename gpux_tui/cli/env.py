import sys
from dataclasses import replace
from typing import Annotated

import typer

from gpux_tui.cli.options import JsonFlag
from gpux_tui.cli.terminal import print_json, say, show, terminal_job


def add(
    name: Annotated[
        str,
        typer.Argument(
            help="The environment's name. A provider's name, such as cuda, installs that provider."
        ),
    ],
    python: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="Register this existing Python without installing anything."
        ),
    ] = None,
    package: Annotated[
        list[str] | None, typer.Option(help="A package to install, such as onnxruntime==1.22.")
    ] = None,
    variable: Annotated[
        list[str] | None,
        typer.Option(
            "--var", metavar="NAME=VALUE", help="An environment variable to set for its workers."
        ),
    ] = None,
    library: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A custom-operator library.")
    ] = None,
    cuda: Annotated[
        int | None,
        typer.Option(help="CUDA's major version; by default, the version that the GPU supports."),
    ] = None,
    provider: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="PROVIDER",
            help="Install this provider, regardless of the environment's name.",
        ),
    ] = None,
    ssh: Annotated[
        str | None,
        typer.Option(
            metavar="DESTINATION", help="Add the environment on another machine, such as user@host."
        ),
    ] = None,
    install: Annotated[
        bool, typer.Option("--install", help="With --ssh: build an environment there.")
    ] = False,
    remote_dir: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="With --ssh: the remote folder for gpux-tui's files."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace an environment of this name.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Build an environment or register an existing one, here or on another machine."""
    from gpux_tui.providers.installer import NewEnvironment, NoRuntime, add_environment
    from gpux_tui.workers.descriptions import summarise_hardware

    new = NewEnvironment(name, python, package or (), variable or (), library or (), cuda, force)
    new = replace(new, provider=provider, ssh=ssh, remote_folder=remote_dir, install=install)
    try:
        with terminal_job() as job:
            report = add_environment(new, job)
    except NoRuntime as error:
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            raise
        say(error.cause)
        if not typer.confirm("Build an environment there?", default=True, err=True):
            raise typer.Exit(1) from None
        with terminal_job() as job:
            report = add_environment(replace(new, install=True), job)
    if as_json:
        print_json({"name": name, "providers": report.states})
        return
    there = f" on {ssh} ({summarise_hardware(report.hardware)})" if report.hardware else ""
    show(f"Added the environment {name}{there}.")
    for state in report.states:
        fix = f" Fix: {state.fix}" if state.fix else ""
        show(f"  {state.name}: {state.status}. {state.reason}{fix}")


def list_all(as_json: JsonFlag = False) -> None:
    """List the environments."""
    from gpux_tui.cli.tables import table
    from gpux_tui.workers.environments import list_environments

    environments = list_environments()
    if as_json:
        print_json({"environments": environments})
        return
    rows = [
        (
            e.name,
            f"{e.ssh.destination}:{e.python}" if e.ssh else e.python,
            " ".join([*e.variables, *e.libraries]),
        )
        for e in environments
    ]
    titles = ("name", "python", "variables and libraries")
    show(table(titles, rows, wrap=titles[1:]))


def remove(name: str, as_json: JsonFlag = False) -> None:
    """Remove an environment, and delete what gpux-tui installed or copied for it."""
    from gpux_tui.workers.environments import remove_environment

    with terminal_job() as job:
        remove_environment(name, job)
    print_json({"removed": name}) if as_json else show(f"Removed the environment {name}.")
