"""Finding or building an environment's Python on another machine."""

import secrets
from collections.abc import Sequence

from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import OUR_VARIABLES, follow
from gpux_tui.workers.environments import list_environments
from gpux_tui.workers.ssh.host import SshHost


def choose_root(destination: str, folder: str | None) -> str:
    """Our folder there. Its name is random, so that removing it harms no other client's."""
    name = f"gpux-{secrets.token_hex(4)}"
    if folder:
        return f"{folder if folder.startswith(('/', '~')) else f'~/{folder}'}/{name}"
    known = (each.ssh for each in list_environments() if each.ssh)
    return next((each.root for each in known if each.destination == destination), name)


def build_python_there(host: SshHost, folder: str, packages: Sequence[str], job: Job) -> None:
    """With uv if that machine has it, and else with its Python's own venv and pip."""

    def run(title: str, command: Sequence[str], remedy: str) -> None:
        job.say(title := f"{title} on {host.name}")
        follow(title, host.connect(job).start(command, OUR_VARIABLES, merged=True), job, remedy)

    uv, base, python = host.facts["uv"], host.facts["python"], f"{folder}/bin/python"
    make = [uv, "venv", "--no-project", "--python", base] if uv else [base, "-m", "venv"]
    run("Making the environment", [*make, folder], "Install uv or python3-venv there.")
    install = [python, "-m", "pip", "install"]
    install = [uv, "pip", "install", "--compile-bytecode", "--python", python] if uv else install
    meters = ["psutil", "py-cpuinfo"] * (host.platform != "linux")
    remedy = "Check the package names, and that machine's network and free space."
    run("Installing", [*install, "--", *packages, *meters], remedy)
