"""The real inputs that a variant is calibrated on: a folder of them, or a part of a data file."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.files import cache_key, digest
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest, Dataset, Row, spread
from gpux_tui.generation.passages import JUDGING, calibration_passages, read_passages
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import encode_items, feeds_of
from gpux_tui.inputs.sources import complete, files_in, from_file, naming
from gpux_tui.inputs.text.tokenizing import Tokens
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import Target

_MOST_FILES = 256
_RANKED_TOKENS = 128
_MOST_ROWS, _ONE_ROW_IN = 64, 4  # the rest of the data is left for judging


def calibration_files(project: Project) -> list[Path]:
    folder = project.config.runtime.calibration
    files = files_in(project.path(folder)) if folder else []
    stride = -(-len(files) // _MOST_FILES)  # spread out, as names often sort by class
    return files[:: stride or 1]


def calibration_rows(project: Project, data: str) -> list[Row]:
    """Always the same rows of the same data."""
    request = DataRequest(str(project.path(data)), limit=_MOST_ROWS * _ONE_ROW_IN)
    rows = list(Dataset(project, request, Job()).rows())
    return [row for row in rows[::_ONE_ROW_IN] if row.item is not None]


def _fingerprint(value: object) -> object:
    """A short stand-in for a value. Arrays are hashed as bytes, since printing them is slow."""
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return [value.shape, cache_key(_fingerprint(value.ravel().tolist()))]
    if isinstance(value, np.ndarray):
        return [value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, Mapping):
        return [(repr(name), _fingerprint(part)) for name, part in value.items()]
    if isinstance(value, list | tuple):
        return [_fingerprint(part) for part in value]
    if isinstance(value, Path):
        with suppress(OSError):
            return digest(value)
    return repr(value)


def values_key(values: Iterable[object]) -> str:
    """Changes with the content of any value, and of any file that it names."""
    return cache_key([cache_key(_fingerprint(value)) for value in values])


def rows_key(rows: Iterable[Row]) -> str:
    return values_key((row.item, row.label) for row in rows)


def _passage_feeds(project: Project, tokens: list[int]) -> Feeds:
    return feeds_of(project, [Tokens(tokens, [0] * len(tokens), len(tokens))], Job())


def ranking_feeds(project: Project) -> list[Feeds]:
    """Of a language model: one short text, since it is run once for each layer."""
    passages = read_passages(project, DataRequest(str(JUDGING)), Job()).tokens
    length = min(len(passages[0]), _RANKED_TOKENS)
    starts = [passages[place][: length // 4] for place in spread(len(passages), 4)]
    return [_passage_feeds(project, list(itertools.chain(*starts)))]


class Samples:
    """From the target's `data`, else runtime.calibration, else evaluation.data.

    A language model also has a built-in text.
    """

    def __init__(self, project: Project, target: Target) -> None:
        self._project = project
        self._files = [] if target.data else calibration_files(project)
        data = target.data or project.config.evaluation.data
        self._rows: list[Row] = []
        self._passages: list[list[int]] = []
        if project.generates and not self._files:
            self._passages = calibration_passages(project, data)
        elif data and not self._files:
            self._rows = calibration_rows(project, data)

    def __bool__(self) -> bool:
        return bool(self._files or self._rows or self._passages)

    def key(self) -> object:
        files, settings = list(map(digest, self._files)), self._project.config.preprocessing
        return [files, rows_key(self._rows), self._passages, settings.model_dump()]

    def feeds(self, job: Job) -> Iterator[Feeds]:
        """Bad rows are passed over."""
        project, failures = self._project, list[str]()
        for file in self._files:
            job.say(f"Reading {file.name} for calibration")
            feeds = from_file(project, file, job)
            with naming(file):
                yield complete(project, feeds)
        yield from (_passage_feeds(project, passage) for passage in self._passages)
        for row in self._rows:
            job.say(f"Reading {row.place} for calibration")
            item = row.item
            assert item is not None
            if isinstance(item, tuple) and project.config.task == "embed":
                item = item[0]  # which embeds each text of a pair apart
            try:
                (encoded,) = encode_items(project, [item], Job())
                yield feeds_of(project, [encoded], Job())
            except (GpuxError, OSError) as error:
                failures.append(f"{row.place}: {error}")
        if failures and len(failures) == len(self._rows):
            raise InputError(f"No row can be used for calibration. {failures[0]}")
