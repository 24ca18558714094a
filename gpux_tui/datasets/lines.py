"""The bytes or the lines of a data file, all from one version of it."""

import io
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.text import format_size, shorten

_BUFFER_BYTES = 2**16


class FileLine(NamedTuple):
    number: int
    text: str  # A byte that is not UTF-8 is a lone surrogate in it.
    done: float  # This is the share of the file that has been read by the end of the line.


class FileVersion(NamedTuple):
    """A version leaves out the ctime, which also moves when a backup links or chmods the file."""

    size: int
    modified_ns: int


def file_version(file: Path | int) -> FileVersion:
    status = os.stat(file)  # noqa: PTH116 (it also takes a descriptor)
    return FileVersion(status.st_size, status.st_mtime_ns)


def changed_error(path: Path) -> GpuxError:
    """Return an error that is no InputError, so that it is never taken for one bad row."""
    return GpuxError(
        f"{path.name} changed while it was being read.",
        "Run the command again when the file is finished, or run it on a copy.",
    )


class _UnchangedFile(io.FileIO):
    """This file checks its version after each read, so that no newer byte is ever used."""

    def __init__(self, path: Path, version: FileVersion) -> None:
        super().__init__(path)
        self._path = path
        self._version = version

    def readinto(self, buffer: Any) -> int | None:
        count = super().readinto(buffer)
        self._require_version()
        return count

    def readall(self) -> bytes:
        content = super().readall()
        self._require_version()
        return content

    def _require_version(self) -> None:
        if file_version(self.fileno()) != self._version:
            raise changed_error(self._path)


def open_unchanged(path: Path, version: FileVersion) -> io.BufferedReader:
    return io.BufferedReader(_UnchangedFile(path, version), _BUFFER_BYTES)


def open_text(path: Path, version: FileVersion) -> io.TextIOWrapper:
    file = open_unchanged(path, version)
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")


@contextmanager
def reading_as(kind: str, path: Path, remedy: str) -> Iterator[None]:
    """Explain what a format's library raises for a damaged file, which can be any error."""
    try:
        yield
    except (GpuxError, PermissionError):
        raise
    except Exception as error:
        reason = shorten(str(error) or type(error).__name__, 200).rstrip(".")
        raise InputError(f"Cannot read {path.name} as {kind}: {reason}.", remedy) from error


def read_lines(path: Path, version: FileVersion) -> Iterator[FileLine]:
    """Yield the lines of a file, and raise if the file stops being at that version."""
    characters_read = 0
    with open_text(path, version) as file:
        for number in itertools.count(1):
            text = file.readline(limits.ROW_BYTES)
            if not text:
                return
            if len(text) == limits.ROW_BYTES:
                limit = format_size(limits.ROW_BYTES)
                cause = f"{path.name}, line {number}: it is over the limit of {limit}."
                raise InputError(cause, "Check that the file has one row on each line.")
            characters_read += len(text)
            share_read = characters_read / max(version.size, 1)
            yield FileLine(number, text, min(share_read, 1))
