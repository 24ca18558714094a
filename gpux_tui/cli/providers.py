"""gpux providers"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.cli.advice import in_flags
from gpux_tui.cli.options import JsonFlag
from gpux_tui.cli.terminal import print_json, say, settings, show, terminal_job

if TYPE_CHECKING:
    from gpux_tui.engine.machine.hardware import Hardware
    from gpux_tui.providers.machine import Machine

_LOAD_SAMPLE_SECONDS = 0.1


def _print_as_json(machine: Machine, local_hardware: Hardware) -> None:
    from gpux_tui.workers.descriptions import core_loads

    hosts = [{"host": host, "hardware": hardware} for host, hardware in machine.hosts.items()]
    order = machine.auto_order()
    result = {
        "hardware": local_hardware,
        "core_loads": core_loads(_LOAD_SAMPLE_SECONDS),
        "hosts": hosts,
        "auto": {"name": order[0].name if order else None, "reason": machine.auto_reason()},
        "providers": [state.model_dump(exclude={"log"}) for state in machine.states],
    }
    print_json(result)


def _show_hardware(machine: Machine, local_hardware: Hardware) -> None:
    from gpux_tui.workers.descriptions import describe_hardware

    hardware_by_host = {"This machine": local_hardware, **machine.hosts}
    for host, hardware in hardware_by_host.items():
        if machine.hosts:  # A single machine needs no heading.
            show(host)
        lines = describe_hardware(hardware) if hardware else [("", "It cannot be reached.")]
        for label, text in lines:
            show(f"{label:8}{text}")
        show("")


def _show_providers(machine: Machine) -> None:
    from gpux_tui.cli.tables import table

    rows = [
        (state.name, state.env, state.status, in_flags(state.reason), in_flags(state.fix or ""))
        for state in machine.states
    ]
    show(table(("provider", "env", "status", "reason", "fix"), rows, wrap=("reason", "fix")))
    show("", machine.auto_reason())


def _show_logs(machine: Machine) -> None:
    for state in machine.states:
        if state.log:
            say(f"\n{state.name}@{state.env}:\n{state.log}", "dim")


def providers(
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Probe again, ignoring the cache.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the hardware, and which providers really work on it."""
    from gpux_tui.engine.machine.hardware import read_hardware
    from gpux_tui.providers.machine import probe_machine

    with terminal_job() as job:
        machine = probe_machine(job, refresh, thorough=True)
    hardware = read_hardware()
    if as_json:
        _print_as_json(machine, hardware)
        return
    _show_hardware(machine, hardware)
    _show_providers(machine)
    if settings.verbose:
        _show_logs(machine)
