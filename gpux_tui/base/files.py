"""Files that appear whole or not at all, and names for their content."""

import errno
import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

from gpux_tui.base.drafts import draft_folder
from gpux_tui.base.errors import GpuxError, MissingFile, RunError
from gpux_tui.base.text import did_you_mean, format_size
from gpux_tui.engine.machine.identity import stamp as stamp

Stamp = tuple[int, int, int, int]
Stamps = dict[Path, Stamp | None]
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")
_TIMESTAMP_GRAIN_NS = 2 * 10**9  # FAT's, the coarsest in use
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE_BYTES = 2**16


@contextmanager
def staging(destination: Path) -> Iterator[Path]:
    """A scratch folder beside `destination`, from which a rename is atomic."""
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with draft_folder(destination.parent) as folder:
            try:
                yield folder
            except RunError:
                require_room(folder, destination)
                raise
    except GpuxError:
        raise
    except OSError as error:
        raise _cannot_write(destination, error) from error


def _cannot_write(destination: Path, error: OSError) -> GpuxError:
    check = "the folder's permissions and free space"
    if error.errno in _NO_ROOM:
        check = "the disk's free space, and any quota or limit on file size"
    return GpuxError(
        f"Cannot write {destination}: {error.strerror or error}.",
        f"Nothing was changed; check {check}.",
    )


def require_room(folder: Path, destination: Path) -> None:
    """Native code that fails to write does not say why, so ask the system by writing there too."""
    with suppress(FileNotFoundError):
        largest = max((path.lstat().st_size for path in folder.rglob("*")), default=0)
        try:
            with tempfile.TemporaryFile(dir=folder) as probe:
                probe.seek(largest)  # to meet a limit on the size of one file
                probe.write(os.urandom(_PROBE_BYTES))  # zeros may be compressed away
                probe.flush()
                os.fsync(probe.fileno())
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise _cannot_write(destination, error) from error


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Replace a file in one step when the block ends, keeping its permissions and any symlink."""
    is_stream = path.exists() and not path.is_file() and not path.is_dir()
    if is_stream or _DESCRIPTOR.fullmatch(path.as_posix()):
        with path.open("ab") as stream:  # a file behind /dev/stdout is the shell's to truncate
            yield stream
        return
    path = path.resolve()
    with staging(path) as folder:
        draft = folder / path.name
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            if not os.access(path, os.W_OK):
                raise PermissionError(0, "it is read-only")
            shutil.copymode(path, draft)
        _replace(draft, path)


def write_atomically(path: Path, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


def _replace(draft: Path, path: Path) -> None:
    """Windows refuses while any program has the file open, as a virus scanner briefly does."""
    for _ in range(10 if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(0.05)
    draft.replace(path)


@contextmanager
def building(destination: Path) -> Iterator[Path]:
    """An empty folder that becomes `destination` if the block ends well."""
    with staging(destination) as draft:
        yield draft
        try:
            draft.rename(destination)
        except OSError:
            if not destination.is_dir():  # else another process built the same thing first
                raise


def replace_folder(draft: Path, destination: Path) -> None:
    """Put a folder in another's place. If that fails, the old one stays."""
    with staging(destination) as aside:
        old = aside / "old"
        try:
            with suppress(FileNotFoundError):
                destination.rename(old)
            draft.rename(destination)
        except BaseException as error:
            if not destination.exists():
                with suppress(FileNotFoundError):
                    old.rename(destination)
            elif getattr(error, "errno", None) in (errno.ENOTEMPTY, errno.EEXIST):
                return  # another process built the same thing first
            raise


def near_file(path: Path) -> str:
    """A 'Did you mean' for a file that is not there, or nothing."""
    siblings = (entry.name for entry in path.parent.glob("*") if entry.name != path.name)
    return did_you_mean(path.name, siblings)


def require_file(path: Path) -> None:
    if path.is_dir():
        raise GpuxError(f"{path} is a folder.", "Name a file inside that folder.")
    if not path.is_file():
        raise MissingFile(f"There is no file {path}.", near_file(path) or "Check the path.")


def read_bounded(path: Path, limit: int) -> bytes:
    require_file(path)
    size = path.stat().st_size
    if size > limit:
        raise GpuxError(
            f"{path.name} is {format_size(size)}, over the limit of {format_size(limit)}.",
            "Check that it is the right file.",
        )
    return path.read_bytes()


def stamps(files: Iterable[Path]) -> Stamps:
    return {file: stamp(file) for file in files}


def digest(path: Path) -> str:
    """The SHA-256 of a file, read again only when it may have changed."""
    version = stamp(path)
    # A file this fresh could be written again without its timestamp moving.
    fresh = version is None or time.time_ns() - version[1] < _TIMESTAMP_GRAIN_NS
    return (_digest.__wrapped__ if fresh else _digest)(path, version)


@lru_cache(maxsize=256)
def _digest(path: Path, _version: Stamp | None) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_hash(files: Sequence[Path]) -> str:
    """The SHA-256 of a lone file, or a hash of those of several."""
    digests = [digest(file) for file in files]
    return cache_key(digests) if len(digests) > 1 else digests[0]


def cache_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]
