"""The user's consent to run a task file. It is kept in their settings, and never in a project.

Consent is for the file at one path, with the text that it and its modules had. So neither a copy
elsewhere nor a file that has been replaced runs unasked.
"""

from dataclasses import replace
from pathlib import Path

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.home import data_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import Record, read_record, write_record
from gpux_tui.config.task_code import TaskCode
from gpux_tui.project.project import Project


class _Consents(Record):
    digests: dict[str, str] = {}  # The keys are the paths of task files, as URIs.


class NotTrusted(GpuxError):
    """The user has not consented to a task file as it is now."""


def consent_file() -> Path:
    return data_path("trusted.json")


def _read_consents() -> _Consents:
    return read_record(consent_file(), _Consents) if consent_file().exists() else _Consents()


def _remembered_digest(code: TaskCode) -> str | None:
    return _read_consents().digests.get(code.file.as_uri())


def _remember(code: TaskCode) -> None:
    from filelock import FileLock

    if _remembered_digest(code) == code.digest:
        return
    data_path().mkdir(parents=True, exist_ok=True)
    with FileLock(data_path("trusted.lock")):
        consents = _read_consents()
        consents.digests[code.file.as_uri()] = code.digest
        write_record(consent_file(), consents)


def trusting(project: Project, job: Job) -> Project:
    """Return the project with consent to its task file, and remember that for later commands."""
    if project.task_code is None:
        return project
    try:
        _remember(project.task_code)
    except (GpuxError, OSError) as error:
        job.warn("Your consent cannot be remembered. " + explain(error))
    return replace(project, trusted=True)


def is_trusted(project: Project) -> bool:
    """Return whether the project has no task file, or one that may run."""
    code = project.task_code
    return code is None or project.trusted or _remembered_digest(code) == code.digest


def following(before: Project | None, after: Project, job: Job) -> Project:
    """Carry consent over to the next save of the same file, for a front that watches it."""
    if before is None or before.task_code is None or after.task_code is None:
        return after
    if before.task_code.file == after.task_code.file and is_trusted(before):
        return trusting(after, job)
    return after


def why_untrusted(code: TaskCode) -> str:
    if _remembered_digest(code):
        return f"{code.file}, or a module that it imports, has changed since you trusted it."
    return f"{code.file} is Python code, which can do anything that you can."


def require_trusted(project: Project) -> None:
    if project.task_code and not is_trusted(project):
        remedy = Advice("Read it, and then let it run with ", Setting.TRUST, ".")
        raise NotTrusted(why_untrusted(project.task_code), remedy)
