"""The user's environments: Pythons that each hold a runtime, here or on another machine."""

import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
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


class Remote(BaseModel):
    destination: str  # as ssh takes it
    root: str  # the folder there that holds all that we put there


class Environment(BaseModel):
    name: str
    python: str
    variables: dict[str, str] = {}
    libraries: list[str] = []  # of custom operators
    folder: str | None = None  # set when we built it, and so may delete it
    ssh: Remote | None = None  # where it is set, the paths above are that machine's

    @property
    def host(self) -> Host:
        if self.ssh is None:
            return LOCAL
        from gpux_tui.workers.ssh.host import ssh_host

        return ssh_host(self.ssh.destination, self.ssh.root, self.python)

    def process_variables(self) -> dict[str, str]:
        # NumPy's own thread pool would spin beside the session's.
        quiet = {"OPENBLAS_NUM_THREADS": "1"}
        usual = OUR_VARIABLES if self.ssh else child_variables(self.python == sys.executable)
        return {**usual, **quiet, **self.variables}


class Registry(Record):
    environments: list[Environment] = []


# Apart, so that a release that knows no ssh never takes another machine's Python for a local one.
_LOCAL_FILE, _REMOTE_FILE = "environments.json", "hosts.json"


def registry_files() -> list[Path]:
    return [data_path(_LOCAL_FILE), data_path(_REMOTE_FILE)]


def _read_registry() -> Registry:
    paths = filter(Path.exists, registry_files())
    stored = (read_record(path, Registry) for path in paths)
    return Registry(environments=[each for part in stored for each in part.environments])


@contextmanager
def _editing() -> Iterator[Registry]:
    from filelock import FileLock

    data_path().mkdir(parents=True, exist_ok=True)
    with FileLock(data_path("environments.lock")):
        registry = _read_registry()
        yield registry
        for name, is_remote in ((_LOCAL_FILE, False), (_REMOTE_FILE, True)):
            part = [each for each in registry.environments if bool(each.ssh) == is_remote]
            if part or data_path(name).exists():
                write_record(data_path(name), Registry(environments=part))


def default_environment() -> Environment:
    return Environment(name=DEFAULT, python=sys.executable)


def list_environments() -> list[Environment]:
    return [default_environment(), *_read_registry().environments]


def find_environment(name: str) -> Environment:
    known = {environment.name: environment for environment in list_environments()}
    if name not in known:
        remedy = did_you_mean(name, known) or f"Create it with: gpux env add {name}"
        raise GpuxError(f'There is no environment "{name}".', remedy)
    return known[name]


def host_name(env: str | None) -> str | None:
    """The machine of an environment, unless that is this one."""
    named = (each for each in list_environments() if each.name == env) if env else ()
    return next((each.ssh.destination for each in named if each.ssh), None)


def check_name(name: str) -> None:
    if name == DEFAULT:
        raise GpuxError('"default" is the environment of gpux-tui itself.', "Use another name.")
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,39}", name, re.ASCII):
        raise GpuxError(
            f'"{name}" is not a valid name for an environment.',
            "Use up to 40 letters, digits, . _ and -.",
        )


def _drop(registry: Registry, name: str) -> list[Environment]:
    dropped = [known for known in registry.environments if known.name == name]
    registry.environments = [known for known in registry.environments if known.name != name]
    return dropped


def _delete_there(old: Environment, kept: list[Environment], job: Job) -> None:
    from gpux_tui.workers.ssh.host import SshHost

    assert old.ssh is not None
    is_shared = any(each.ssh == old.ssh for each in kept)
    if folder := old.folder if is_shared else old.ssh.root:
        old.host.close()
        try:
            with closing(SshHost(old.ssh.destination, old.ssh.root)) as host:
                host.delete(folder, job)
        except GpuxError as error:
            job.warn(
                f"{error.cause} The folder {folder} was not removed; you can delete it yourself."
            )


def delete_files(old: Environment, job: Job) -> None:
    """Delete what we made for an environment, unless a registered one uses it."""
    kept = [each for each in _read_registry().environments if each.ssh == old.ssh]
    if old.folder and any(Path(each.python).is_relative_to(old.folder) for each in kept):
        return
    if old.ssh:
        _delete_there(old, kept, job)
    elif old.folder and Path(old.folder).parent == data_path("envs"):
        shutil.rmtree(old.folder, ignore_errors=True)


def register(environment: Environment, job: Job | None = None) -> None:
    """Add an environment, in place of any with its name."""
    with _editing() as registry:
        replaced = _drop(registry, environment.name)
        registry.environments.append(environment)
    for old in replaced:
        delete_files(old, job or Job())


def remove_environment(name: str, job: Job | None = None) -> None:
    """Forget an environment. Its files are deleted only if we put them there."""
    check_name(name)
    find_environment(name)
    with _editing() as registry:
        dropped = _drop(registry, name)
    for old in dropped:
        delete_files(old, job or Job())
