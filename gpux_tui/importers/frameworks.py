"""Finding, or making, a Python that has a framework."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import building, cache_key
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import child_variables, run_step
from gpux_tui.importers.formats import Framework, SourceFormat
from gpux_tui.providers.installer import build_python, find_python, python_in
from gpux_tui.workers.environments import list_environments

# This script finds the modules without importing them, which takes seconds. It does not look in
# the current folder.
_PROBE = """
import sys
sys.path = [entry for entry in sys.path if entry]
if sys.version_info < (3, 10):
    sys.exit("error: it is older than Python 3.10")
from importlib.util import find_spec
missing = [name for name in sys.argv[1:] if find_spec(name) is None]
if missing:
    sys.exit("error: it lacks " + ", ".join(missing))
"""


class NoFramework(GpuxError):
    """No Python here can convert the model, though one could be made."""


def variables_for(python: Path) -> dict[str, str]:
    """Return the environment variables with which to start that Python."""
    return child_variables(own_python=str(python) == sys.executable)


def _probe(python: Path, source_format: SourceFormat, job: Job) -> str | None:
    """Return the reason for which a Python cannot convert the format, or None if it can."""
    title = f"Looking for {source_format.framework.title}"
    try:
        run_step(title, [python, "-c", _PROBE, *source_format.modules], job, variables_for(python))
    except GpuxError as error:
        return error.cause.removeprefix(f"{title} failed: ")
    return None


def environment_folder(framework: Framework) -> Path:
    """Return the folder in which gpux-tui installs the framework."""
    key = cache_key(framework.packages, sys.version_info[:2])
    return cache_path("converters", f"{framework.title.lower()}-{key}")


def _candidate_pythons(framework: Framework) -> Iterator[Path]:
    yield Path(sys.executable)
    if active_environment := os.environ.get("VIRTUAL_ENV"):
        yield python_in(Path(active_environment))
    for name in ("python", "python3"):
        if path := shutil.which(name):
            yield Path(path)
    yield python_in(environment_folder(framework))
    for environment in list_environments():
        if not environment.ssh:
            yield Path(environment.python)


def _search_for_python(source_format: SourceFormat, job: Job) -> Path:
    distinct_candidates = dict.fromkeys(_candidate_pythons(source_format.framework))
    for python in distinct_candidates:
        if _probe(python, source_format, job) is None:
            return python
    modules = ", ".join(source_format.modules)
    raise NoFramework(
        f"Converting {source_format.title} needs a Python with {modules}; none was found.",
        Advice("Name one with ", Setting.PYTHON, ", or create one with ", Setting.INSTALL, "."),
    )


def _named_python(name: str, source_format: SourceFormat, job: Job) -> Path:
    python = find_python(name)
    if problem := _probe(python, source_format, job):
        modules = ", ".join(source_format.modules)
        raise GpuxError(
            f"{python} cannot convert {source_format.title}: {problem}",
            Advice(
                f"It needs {modules}. Or leave out ",
                Setting.PYTHON,
                ", and create one with ",
                Setting.INSTALL,
                ".",
            ),
        )
    return python


def _install_python(source_format: SourceFormat, job: Job) -> Path:
    """Return the Python in gpux-tui's cache, which is made if it is missing or broken."""
    from filelock import FileLock

    framework = source_format.framework
    folder = environment_folder(framework)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if _probe(python_in(folder), source_format, job) is not None:
            # The folder may be left from a Python that is gone.
            shutil.rmtree(folder, ignore_errors=True)
            job.warn(f"Installing {framework.title} in {folder}. {framework.install_note}".strip())
            with building(folder) as draft:
                build_python(draft, framework.packages, job)
    return python_in(folder)


def choose_python(name: str | None, install: bool, source_format: SourceFormat, job: Job) -> Path:
    """Return a Python that can convert the format: the named one, a new one, or any that fits."""
    if name and install:
        raise GpuxError(
            "gpux-tui never installs packages into your own Python.",
            Advice("Leave out ", Setting.INSTALL, "."),
        )
    if install:
        return _install_python(source_format, job)
    if name:
        return _named_python(name, source_format, job)
    return _search_for_python(source_format, job)
