"""Stored results: one file for each run, so that two workbenches never write the same one."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.home import data_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import read_record, write_record
from gpux_tui.bench.results import Result


def _files() -> list[Path]:
    """The newest first."""
    files = data_path("history").glob("*.json")
    return sorted(files, key=lambda path: (path.name[:15], path.stat().st_mtime_ns), reverse=True)


def store(result: Result, job: Job) -> None:
    """A result that cannot be stored is still shown."""
    try:
        write_record(data_path("history", f"{result.id}.json"), result, indent=False)
    except GpuxError as error:
        job.warn(f"The result was not stored. {error.cause}")


def past_results(job: Job, project: str | None = None) -> Iterator[Result]:
    for path in _files():
        try:
            result = read_record(path, Result)
        except GpuxError as error:
            job.warn(str(error))
            continue
        if project in (None, result.project):
            yield result


def find_result(name: str) -> Result:
    """By file, by any unique part of an id, or as `last`, `last~1` and so on."""
    if Path(name).is_file():
        return read_record(Path(name), Result)
    files = _files()
    if back := re.fullmatch(r"last(?:~(\d{1,6}))?", name):
        matches = files[int(back[1] or 0) :][:1]
    else:
        matches = [path for path in files if name in path.stem]
    remedy = "Give a JSON file, or an id from: gpux history"
    if not matches:
        raise GpuxError(f'There is no result "{name}".', remedy)
    if len(matches) > 1:
        raise GpuxError(f'"{name}" fits {len(matches)} stored results.', remedy)
    return read_record(matches[0], Result)
