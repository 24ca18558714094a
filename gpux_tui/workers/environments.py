"""The user's environments: Pythons that each hold a runtime, here or on another machine."""

import re
import shutil
import sys
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.home import data_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import OUR_VARIABLES, child_variables
from gpux_tui.base.records import Record, read_record, write_record
from gpux_tui.base.text import did_you_mean
from gpux_tui.workers.hosts import LOCAL, Host

DEFAULT = "default"
# Remote environments have their own file, so that a release that knows no ssh never takes another
# machine's Python for a local one.
_LOCAL_FILE = "environments.json"
_REMOTE_FILE = "hosts.json"


class Remote(BaseModel):
    """Where an environment is, if it is on another machine."""

    destination: str  # This is written as ssh takes it.
    root: str  # This folder holds everything that we put on that machine.


class Environment(BaseModel):
    name: str
    python: str
    variables: dict[str, str] = {}
    libraries: list[str] = []  # These hold custom operators.
    folder: str | None = None  # This is set if we built the environment, and so may delete it.
    ssh: Remote | None = None  # If this is set, the paths above are on that machine.

    @property
    def host(self) -> Host:
        if self.ssh is None:
            return LOCAL
        from gpux_tui.workers.ssh.host import ssh_host

        return ssh_host(self.ssh.destination, self.ssh.root, self.python)

    def process_variables(self) -> dict[str, str]:
        """Return the environment variables to start a worker with."""
        if self.ssh:
            variables = dict(OUR_VARIABLES)  # The agent adds them to that machine's own.
        else:
            variables = child_variables(own_python=self.python == sys.executable)
        # NumPy's own thread pool would spin beside the session's.
        variables["OPENBLAS_NUM_THREADS"] = "1"
        return variables | self.variables


class Registry(Record):
    """The environments that the user has added, as they are stored."""

    environments: list[Environment] = []


def registry_files() -> list[Path]:
    return [data_path(_LOCAL_FILE), data_path(_REMOTE_FILE)]


def _read_registered() -> list[Environment]:
    environments = []
    for path in registry_files():
        if path.exists():
            environments.extend(read_record(path, Registry).environments)
    return environments


def _write_registry(path: Path, environments: list[Environment]) -> None:
    if environments or path.exists():
        write_record(path, Registry(environments=environments))


def _replace_registered(name: str, replacement: Environment | None) -> list[Environment]:
    """Replace the environments that have this name, or only remove them. Return the old ones."""
    from filelock import FileLock

    data_path().mkdir(parents=True, exist_ok=True)
    with FileLock(data_path("environments.lock")):
        registered = _read_registered()
        kept = [environment for environment in registered if environment.name != name]
        if replacement is not None:
            kept.append(replacement)
        local = [environment for environment in kept if environment.ssh is None]
        remote = [environment for environment in kept if environment.ssh is not None]
        _write_registry(data_path(_LOCAL_FILE), local)
        _write_registry(data_path(_REMOTE_FILE), remote)
    return [environment for environment in registered if environment.name == name]


def default_environment() -> Environment:
    return Environment(name=DEFAULT, python=sys.executable)


def list_environments() -> list[Environment]:
    return [default_environment(), *_read_registered()]


def find_environment(name: str) -> Environment:
    known = {environment.name: environment for environment in list_environments()}
    if name not in known:
        remedy = did_you_mean(name, known) or f"Create it with: gpux env add {name}"
        raise GpuxError(f'There is no environment "{name}".', remedy)
    return known[name]


def host_name(env: str | None) -> str | None:
    """Return the ssh destination of the named environment, or None if it is not remote."""
    if not env:
        return None
    for environment in list_environments():
        if environment.name == env and environment.ssh:
            return environment.ssh.destination
    return None


def check_name(name: str) -> None:
    if name == DEFAULT:
        raise GpuxError('"default" is the environment of gpux-tui itself.', "Use another name.")
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,39}", name, re.ASCII):
        raise GpuxError(
            f'"{name}" is not a valid name for an environment.',
            "Use up to 40 letters, digits, . _ and -.",
        )


def register(environment: Environment, job: Job | None = None) -> None:
    """Add an environment, in place of any with its name."""
    for replaced in _replace_registered(environment.name, environment):
        delete_files(replaced, job or Job())


def remove_environment(name: str, job: Job | None = None) -> None:
    """Forget an environment. Its files are deleted only if we put them there."""
    check_name(name)
    find_environment(name)  # This raises if there is none.
    for removed in _replace_registered(name, None):
        delete_files(removed, job or Job())


def delete_files(environment: Environment, job: Job) -> None:
    """Delete what we made for an environment, unless a registered one uses it."""
    folder = environment.folder
    neighbours = [other for other in _read_registered() if other.ssh == environment.ssh]
    if folder and any(Path(other.python).is_relative_to(folder) for other in neighbours):
        return
    if environment.ssh is None:
        if folder and Path(folder).parent == data_path("envs"):
            shutil.rmtree(folder, ignore_errors=True)
        return
    if not neighbours:
        folder = environment.ssh.root  # Nothing else uses our folder on that machine.
    if folder:
        environment.host.close()
        _delete_remote_folder(environment.ssh, folder, job)


def _delete_remote_folder(remote: Remote, folder: str, job: Job) -> None:
    from gpux_tui.workers.ssh.host import SshHost

    try:
        with closing(SshHost(remote.destination, remote.root)) as host:
            host.delete(folder, job)
    except GpuxError as error:
        job.warn(f"{error.cause} The folder {folder} was not removed; you can delete it yourself.")
