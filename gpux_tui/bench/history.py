"""Stored results: one file for each run, so that two workbenches never write the same one.

A file is nearly all raw samples. Runs are put in order by the first bytes of each file, and are
listed without parsing their samples.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

import orjson

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.files import read_bounded, require_file
from gpux_tui.base.home import data_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import OtherKind, R, Record, read_record, write_record
from gpux_tui.bench.results import Result

T = TypeVar("T")

_ID = re.compile(r"\d{8}-\d{6}-\w+")
_ID_TIME_LENGTH = len("20250131-235959")
_LAST = re.compile(r"last(?:~(?P<skipped>\d{1,6}))?")
_NOT_FOUND_REMEDY = "Give a JSON file, or an id from: gpux history"

_HEADER_BYTES = 2048
# Quotes inside JSON strings are escaped, so these patterns can only match keys.
_HEADER_END = re.compile(rb',\s*"model":')
_SAMPLES_START = b',"processes":['
_NEXT_ROW = b'},{"target":'
_FILE_END = b"}]}"


class _Header(Record):
    """The first keys of a result."""

    id: str
    created: str
    project: str

    @property
    def timestamp(self) -> float:
        # `created` has a time zone. An id has only the local time, which travel and DST put back.
        for text in (self.created, self.id[:_ID_TIME_LENGTH]):
            with suppress(ValueError, OverflowError, OSError):
                return datetime.fromisoformat(text).timestamp()
        return 0


class _StoredRun(NamedTuple):
    path: Path
    header: _Header

    @property
    def is_renamed(self) -> bool:
        return self.path.stem != self.header.id and not _ID.fullmatch(self.path.stem)


def _parse_excerpt(path: Path, excerpt: bytes, kind: type[R]) -> R:
    """Parse an excerpt of a file. If that fails, read the whole file, which says what is wrong."""
    with suppress(ValueError):
        content = orjson.loads(excerpt)
        if isinstance(content, dict) and content.get("format_version") == 1:
            return kind.model_validate(content)
    return read_record(path, kind)


def _read_header(path: Path) -> _StoredRun:
    require_file(path)
    with path.open("rb") as file:
        first_bytes = file.read(_HEADER_BYTES)
    excerpt = _HEADER_END.split(first_bytes, maxsplit=1)[0] + b"}"
    return _StoredRun(path, _parse_excerpt(path, excerpt, _Header))


def _cut_out_samples(content: bytes) -> bytes:
    """Remove `processes`, which is the last key of each row, as `targets` is of the result."""
    kept = []
    position = 0
    while True:
        start = content.find(_SAMPLES_START, position)
        if start < 0:
            break
        kept.append(content[position:start])
        position = content.find(_NEXT_ROW, start)
        if position < 0:
            # This is the last row. Moving past `start` ends the loop even in a damaged file.
            position = max(len(content) - len(_FILE_END), start + 1)
    kept.append(content[position:])
    return b"".join(kept)


def _read_without_samples(path: Path) -> Result:
    content = read_bounded(path, limits.JSON_BYTES)
    return _parse_excerpt(path, _cut_out_samples(content), Result)


def read_result(path: Path) -> Result:
    return read_record(path, Result)


def _read_each(paths: Iterable[Path], read: Callable[[Path], T], job: Job) -> Iterator[T]:
    """Read the files in turn. One that cannot be read is skipped with a warning."""
    for path in paths:
        job.check()
        try:
            yield read(path)
        except (GpuxError, OSError) as error:
            job.warn(explain(error))


def _history_files() -> list[Path]:
    return sorted(data_path("history").glob("*.json"))


def own_files() -> list[Path]:
    """Return the files that `store` wrote, and not those that the user put beside them."""
    return [path for path in _history_files() if _ID.fullmatch(path.stem)]


def _stored_runs(job: Job) -> list[_StoredRun]:
    """Return the runs, the newest first. An exported copy of a stored run is left out."""
    found = list(_read_each(_history_files(), _read_header, job))
    file_names = {run.path.stem for run in found}
    runs = []
    for run in found:
        is_copy = run.is_renamed and run.header.id in file_names
        if not is_copy:
            runs.append(run)
    return sorted(runs, key=lambda run: (run.header.timestamp, run.path.name), reverse=True)


def store(result: Result, job: Job) -> None:
    """Add a result to the history. A failure is only a warning, so the result is still shown."""
    try:
        write_record(data_path("history", f"{result.id}.json"), result, indent=False)
    except GpuxError as error:
        job.warn(f"The result was not stored. {error.cause}")


def past_results(job: Job, project: str | None = None) -> Iterator[Result]:
    """List results, the newest first. Rows may lack their samples, which `stored_result` gives."""
    paths = [run.path for run in _stored_runs(job) if project in (None, run.header.project)]
    return _read_each(paths, _read_without_samples, job)


def _recent_result(skipped: int, job: Job) -> Result | None:
    """Return the newest result that can be read, after skipping so many."""
    paths = [run.path for run in _stored_runs(job)]
    results = _read_each(paths, read_result, job)
    return next(itertools.islice(results, skipped, None), None)


def _files_matching(name: str, job: Job) -> list[Path]:
    """Find files by their whole name, or else by a part of it, or else by the id inside them."""
    files = _history_files()
    return (
        [path for path in files if name == path.stem]
        or [path for path in files if name in path.stem]
        or [run.path for run in _stored_runs(job) if name in run.header.id]
    )


def stored_result(name: str, job: Job) -> Result:
    """Find a result by any unique part of its id, or as `last`, `last~1` and so on."""
    if last := _LAST.fullmatch(name):
        result = _recent_result(int(last["skipped"] or 0), job)
    else:
        paths = _files_matching(name, job)
        if len(paths) > 1:
            raise GpuxError(f'"{name}" fits {len(paths)} stored results.', _NOT_FOUND_REMEDY)
        result = read_result(paths[0]) if paths else None
    if result is None:
        raise GpuxError(f'There is no result "{name}".', _NOT_FOUND_REMEDY)
    return result


def _read_user_file(path: Path) -> Result:
    """Read a file that the user named, which may be undamaged but of another kind."""
    not_a_result = GpuxError(
        f"{path} is not a benchmark result in JSON.",
        "Give an id from gpux history, or a file from: gpux bench -o FILE.json",
    )
    with path.open("rb") as file:
        first_bytes = file.read(_HEADER_BYTES)
    if not first_bytes.lstrip().startswith(b"{") or path.suffix.lower() in (".jsonl", ".ndjson"):
        raise not_a_result
    try:
        return read_result(path)
    except OtherKind as error:
        raise not_a_result from error


def find_result(name: str, job: Job | None = None) -> Result:
    """Read the named file, or else a stored result. The job is warned of damaged files."""
    if Path(name).is_file():
        return _read_user_file(Path(name))
    return stored_result(name, job or Job())
