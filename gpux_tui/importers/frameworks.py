"""Finding, or making, a Python that has a framework."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import building, cache_key
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import child_variables, run_step
from gpux_tui.importers.formats import Framework, SourceFormat
from gpux_tui.providers.installer import build_python, find_python, python_in
from gpux_tui.workers.environments import list_environments

# Finds the modules without importing them, which takes seconds, and not in the current folder.
_PROBE = """
import sys
sys.path = [entry for entry in sys.path if entry]
if sys.version_info < (3, 10):
    sys.exit("error: it is older than Python 3.10")
from importlib.util import find_spec
missing = [name for name in sys.argv[1:] if find_spec(name) is None]
sys.exit("error: it lacks " + ", ".join(missing) if missing else 0)
"""


class NoFramework(GpuxError):
    """No Python here can convert the model, though one could be made."""


def variables_for(python: Path) -> dict[str, str]:
    return child_variables(own_python=str(python) == sys.executable)


def _unfit(python: Path, kind: SourceFormat, job: Job) -> str | None:
    """Why this Python cannot convert this format, or None if it can."""
    title = f"Looking for {kind.framework.title}"
    try:
        run_step(title, [python, "-c", _PROBE, *kind.modules], job, variables_for(python))
    except GpuxError as error:
        return error.cause.removeprefix(f"{title} failed: ")
    return None


def environment_folder(framework: Framework) -> Path:
    key = cache_key(framework.packages, sys.version_info[:2])
    return cache_path("converters", f"{framework.title.lower()}-{key}")


def _usual_pythons(framework: Framework) -> Iterator[Path]:
    yield Path(sys.executable)
    if active := os.environ.get("VIRTUAL_ENV"):
        yield python_in(Path(active))
    yield from (Path(found) for name in ("python", "python3") if (found := shutil.which(name)))
    yield python_in(environment_folder(framework))
    yield from (Path(each.python) for each in list_environments() if not each.ssh)


def _installed_python(kind: SourceFormat, job: Job) -> Path:
    from filelock import FileLock

    framework = kind.framework
    folder = environment_folder(framework)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if _unfit(python_in(folder), kind, job):
            shutil.rmtree(folder, ignore_errors=True)  # the Python it was made from may be gone
            job.warn(f"Installing {framework.title} in {folder}. {framework.install_note}".strip())
            with building(folder) as draft:
                build_python(draft, framework.packages, job)
    return python_in(folder)


def choose_python(given: str | None, install: bool, kind: SourceFormat, job: Job) -> Path:
    if given and install:
        raise GpuxError(
            "gpux-tui never installs packages into your own Python.", "Leave out --install."
        )
    if install:
        return _installed_python(kind, job)
    if given:
        python = find_python(given)
        if reason := _unfit(python, kind, job):
            raise GpuxError(
                f"{python} cannot convert {kind.title}: {reason}",
                f"It needs {', '.join(kind.modules)}. Or give --install in place of --python.",
            )
        return python
    for python in dict.fromkeys(_usual_pythons(kind.framework)):
        if not _unfit(python, kind, job):
            return python
    raise NoFramework(
        f"Converting {kind.title} needs a Python with {', '.join(kind.modules)}; none was found.",
        "Name one with --python PATH, or add --install to create one.",
    )
