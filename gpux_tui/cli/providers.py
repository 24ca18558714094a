from typing import Annotated

import typer

from gpux_tui.cli.options import JsonFlag
from gpux_tui.cli.terminal import print_json, say, settings, show, terminal_job


def providers(
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Probe again, ignoring the cache.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the hardware, and which providers really work on it."""
    from gpux_tui.cli.tables import table
    from gpux_tui.engine.machine.hardware import read_hardware
    from gpux_tui.providers.machine import probe_machine
    from gpux_tui.workers.descriptions import core_loads, describe_hardware

    with terminal_job() as job:
        machine = probe_machine(job, refresh, thorough=True)
    hardware, hosts, loads = read_hardware(), machine.hosts, core_loads(0.1)
    if as_json:
        order = machine.auto_order()
        states = [state.model_dump(exclude={"log"}) for state in machine.states]
        auto = {"name": order[0].name if order else None, "reason": machine.auto_reason()}
        others = [{"host": host, "hardware": found} for host, found in hosts.items()]
        print_json(
            {
                "hardware": hardware,
                "core_loads": loads,
                "hosts": others,
                "auto": auto,
                "providers": states,
            }
        )
        return
    for host, found in {"This machine": hardware, **hosts}.items():
        lines = describe_hardware(found) if found else [("", "It cannot be reached.")]
        show(*[host] * bool(hosts), *(f"{label:8}{text}" for label, text in lines), "")
    rows = [(s.name, s.env, s.status, s.reason, s.fix or "") for s in machine.states]
    show(table(("provider", "env", "status", "reason", "fix"), rows, wrap=("reason", "fix")))
    show("", machine.auto_reason())
    for state in machine.states if settings.verbose else ():
        if state.log:
            say(f"\n{state.name}@{state.env}:\n{state.log}", "dim")
