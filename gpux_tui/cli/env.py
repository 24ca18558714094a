"""gpux env"""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.cli.options import JsonFlag
from gpux_tui.cli.terminal import print_json, say, show, terminal_job

if TYPE_CHECKING:
    from gpux_tui.providers.installer import NewEnvironment
    from gpux_tui.providers.probe import ProbeReport


def _add_or_offer_install(new: NewEnvironment) -> ProbeReport:
    """Add an environment. If its machine has no runtime, offer to install one there."""
    from gpux_tui.providers.installer import NoRuntime, add_environment

    try:
        with terminal_job() as job:
            return add_environment(new, job)
    except NoRuntime as error:
        can_ask = sys.stdin.isatty() and sys.stderr.isatty()
        if not can_ask:
            raise
        say(error.cause)
    if not typer.confirm("Build an environment there?", default=True, err=True):
        raise typer.Exit(1)
    with terminal_job() as job:
        return add_environment(replace(new, install=True), job)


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
    from gpux_tui.providers.installer import NewEnvironment
    from gpux_tui.workers.descriptions import summarise_hardware

    new = NewEnvironment(
        name,
        python=python,
        packages=package or (),
        variables=variable or (),
        libraries=library or (),
        cuda=cuda,
        replace=force,
        provider=provider,
        ssh=ssh,
        remote_folder=remote_dir,
        install=install,
    )
    report = _add_or_offer_install(new)
    if as_json:
        print_json({"name": name, "providers": report.states})
        return
    machine = f" on {ssh} ({summarise_hardware(report.hardware)})" if report.hardware else ""
    show(f"Added the environment {name}{machine}.")
    for state in report.states:
        line = f"  {state.name}: {state.status}. " + state.reason
        if state.fix:
            line += " Fix: " + state.fix
        show(line)


def list_all(as_json: JsonFlag = False) -> None:
    """List the environments."""
    from gpux_tui.cli.tables import table
    from gpux_tui.workers.environments import list_environments

    environments = list_environments()
    if as_json:
        print_json({"environments": environments})
        return
    rows = []
    for environment in environments:
        python = environment.python
        if environment.ssh:
            python = f"{environment.ssh.destination}:{python}"
        extras = " ".join([*environment.variables, *environment.libraries])
        rows.append((environment.name, python, extras))
    headers = ("name", "python", "variables and libraries")
    show(table(headers, rows, wrap=headers[1:]))


def remove(name: str, as_json: JsonFlag = False) -> None:
    """Remove an environment, and delete what gpux-tui installed or copied for it."""
    from gpux_tui.workers.environments import remove_environment

    with terminal_job() as job:
        remove_environment(name, job)
    if as_json:
        print_json({"removed": name})
    else:
        show(f"Removed the environment {name}.")
