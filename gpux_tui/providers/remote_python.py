"""Finding or building an environment's Python on another machine."""

import secrets
from collections.abc import Sequence

from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import OUR_VARIABLES, follow
from gpux_tui.workers.environments import list_environments
from gpux_tui.workers.ssh.host import SshHost

# Outside Linux, a worker needs these to measure its memory and to describe the processor.
_NON_LINUX_PACKAGES = ("psutil", "py-cpuinfo")


def choose_root(destination: str, folder: str | None) -> str:
    """Return the folder on another machine that holds all that we put there.

    A new one has a random name, so that removing it harms no other client's.
    """
    name = f"gpux-{secrets.token_hex(4)}"
    if folder:
        if not folder.startswith(("/", "~")):
            folder = f"~/{folder}"
        return f"{folder}/{name}"
    for environment in list_environments():
        if environment.ssh and environment.ssh.destination == destination:
            return environment.ssh.root
    return name


def build_remote_python(host: SshHost, folder: str, packages: Sequence[str], job: Job) -> None:
    """Build an environment with uv if the host has it, and else with its Python's venv and pip."""

    def run(step: str, command: Sequence[str], remedy: str) -> None:
        title = f"{step} on {host.name}"
        job.say(title)
        process = host.connect(job).start(command, OUR_VARIABLES, merged=True)
        follow(title, process, job, remedy)

    uv = host.facts["uv"]
    base_python = host.facts["python"]
    python = f"{folder}/bin/python"
    if uv:
        make = [uv, "venv", "--no-project", "--python", base_python, folder]
        install = [uv, "pip", "install", "--compile-bytecode", "--python", python]
    else:
        make = [base_python, "-m", "venv", folder]
        install = [python, "-m", "pip", "install"]
    install += ["--", *packages]
    if host.platform != "linux":
        install += _NON_LINUX_PACKAGES

    run("Making the environment", make, "Install uv or python3-venv there.")
    run(
        "Installing", install, "Check the package names, and that machine's network and free space."
    )
