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
_HEAD_BYTES = 2048
# Quotes inside JSON strings are escaped, so these can only be keys.
_AFTER_HEAD = re.compile(rb',\s*"model":')
_SAMPLES = b',"processes":['
_NEXT_ROW = b'},{"target":'
_END = b"}]}"


class _Head(Record):
    """The first keys of a result."""

    id: str
    created: str
    project: str

    @property
    def time(self) -> float:
        """`created` has a time zone. An id has only local time, which travel and DST put back."""
        for text in (self.created, self.id[:15]):
            with suppress(ValueError, OverflowError, OSError):
                return datetime.fromisoformat(text).timestamp()
        return 0


class _Stored(NamedTuple):
    path: Path
    head: _Head

    @property
    def is_renamed(self) -> bool:
        return self.path.stem != self.head.id and not _ID.fullmatch(self.path.stem)


def _read_part(path: Path, part: bytes, kind: type[R]) -> R:
    """A file that is not laid out as `store` writes it is read whole, which says what is wrong."""
    with suppress(ValueError):
        content = orjson.loads(part)
        if isinstance(content, dict) and content.get("format_version") == 1:
            return kind.model_validate(content)
    return read_record(path, kind)


def _read_head(path: Path) -> _Stored:
    require_file(path)
    with path.open("rb") as file:
        head = _AFTER_HEAD.split(file.read(_HEAD_BYTES), maxsplit=1)[0]
    return _Stored(path, _read_part(path, head + b"}", _Head))


def _read_summary(path: Path) -> Result:
    """Cut out `processes`, which is the last key of each row, as `targets` is of the result."""
    content = read_bounded(path, limits.JSON_BYTES)
    kept, position = [], 0
    while (start := content.find(_SAMPLES, position)) >= 0:
        kept.append(content[position:start])
        position = content.find(_NEXT_ROW, start)
        if position < 0:
            position = max(len(content) - len(_END), start + 1)
    return _read_part(path, b"".join([*kept, content[position:]]), Result)


def read_result(path: Path) -> Result:
    return read_record(path, Result)


def _readable(paths: Iterable[Path], read: Callable[[Path], T], job: Job) -> Iterator[T]:
    for path in paths:
        job.check()
        try:
            yield read(path)
        except (GpuxError, OSError) as error:
            job.warn(explain(error))


def _files() -> list[Path]:
    return sorted(data_path("history").glob("*.json"))


def own_files() -> list[Path]:
    """Those that `store` wrote, and not the user."""
    return [path for path in _files() if _ID.fullmatch(path.stem)]


def _stored(job: Job) -> list[_Stored]:
    """The newest first. An exported copy of a run that is also stored is left out."""
    found = list(_readable(_files(), _read_head, job))
    names = {each.path.stem for each in found}
    runs = [each for each in found if not (each.is_renamed and each.head.id in names)]
    return sorted(runs, key=lambda each: (each.head.time, each.path.name), reverse=True)


def store(result: Result, job: Job) -> None:
    """A result that cannot be stored is still shown."""
    try:
        write_record(data_path("history", f"{result.id}.json"), result, indent=False)
    except GpuxError as error:
        job.warn(f"The result was not stored. {error.cause}")


def past_results(job: Job, project: str | None = None) -> Iterator[Result]:
    """The newest first, for listing: rows may lack their samples, which `stored_result` gives."""
    paths = (each.path for each in _stored(job) if project in (None, each.head.project))
    return _readable(paths, _read_summary, job)


def stored_result(name: str, job: Job) -> Result:
    """By any unique part of an id, or as `last`, `last~1` and so on."""
    remedy = "Give a JSON file, or an id from: gpux history"
    if back := re.fullmatch(r"last(?:~(\d{1,6}))?", name):
        results = _readable((each.path for each in _stored(job)), read_result, job)
        for result in itertools.islice(results, int(back[1] or 0), None):
            return result
        raise GpuxError(f'There is no result "{name}".', remedy)
    files = _files()
    matches = [p for p in files if name == p.stem] or [p for p in files if name in p.stem]
    matches = matches or [each.path for each in _stored(job) if name in each.head.id]
    if not matches:
        raise GpuxError(f'There is no result "{name}".', remedy)
    if len(matches) > 1:
        raise GpuxError(f'"{name}" fits {len(matches)} stored results.', remedy)
    return read_result(matches[0])


def _read_named(path: Path) -> Result:
    """A file that the user named, which may well be whole and of another kind."""
    not_a_result = f"{path} is not a benchmark result in JSON."
    remedy = "Give an id from gpux history, or a file from: gpux bench -o FILE.json"
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head.lstrip().startswith(b"{") or path.suffix.lower() in (".jsonl", ".ndjson"):
        raise GpuxError(not_a_result, remedy)
    try:
        return read_result(path)
    except OtherKind as error:
        raise GpuxError(not_a_result, remedy) from error


def find_result(name: str, job: Job | None = None) -> Result:
    """A file, or else a stored result. `job` is warned of damaged files that are passed over."""
    return _read_named(Path(name)) if Path(name).is_file() else stored_result(name, job or Job())
