"""Writing files atomically, reading them within a limit, and hashing their content."""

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

Stamp = tuple[int, int, int, int]  # size, modification time, change time and inode
Stamps = dict[Path, Stamp | None]
_DESCRIPTOR_PATH = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9  # FAT's is the coarsest in use.
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE_BYTES = 2**16
_REPLACE_RETRIES = 10
_RETRY_SECONDS = 0.05
_CACHE_KEY_LENGTH = 24


@contextmanager
def staging(destination: Path) -> Iterator[Path]:
    """Make a scratch folder beside `destination`, so that a rename from it is atomic."""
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
    if error.errno in _NO_SPACE_ERRORS:
        suspects = "the disk's free space, and any quota or limit on file size"
    else:
        suspects = "the folder's permissions and free space"
    return GpuxError(
        f"Cannot write {destination}: {error.strerror or error}.",
        f"Nothing was changed; check {suspects}.",
    )


def require_room(folder: Path, destination: Path) -> None:
    """Raise if the folder's disk is full.

    Native code that fails to write does not say why, so this finds out by writing there too.
    """
    with suppress(FileNotFoundError):
        largest_size = max((path.lstat().st_size for path in folder.rglob("*")), default=0)
        try:
            with tempfile.TemporaryFile(dir=folder) as probe:
                probe.seek(largest_size)  # This also hits any limit on the size of one file.
                probe.write(os.urandom(_PROBE_BYTES))  # Zeros might be compressed away.
                probe.flush()
                os.fsync(probe.fileno())
        except OSError as error:
            if error.errno in _NO_SPACE_ERRORS:
                raise _cannot_write(destination, error) from error


def _is_stream(path: Path) -> bool:
    """Return whether the path is a pipe, a device or a file descriptor."""
    if _DESCRIPTOR_PATH.fullmatch(path.as_posix()):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Replace a file in one step when the block ends, keeping its permissions and any symlink."""
    if _is_stream(path):
        # Append, since only the shell may truncate a file that is behind /dev/stdout.
        with path.open("ab") as stream:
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
    if sys.platform == "win32":
        # Windows refuses while any program has the file open, as a virus scanner briefly does.
        for _ in range(_REPLACE_RETRIES):
            try:
                draft.replace(path)
                return
            except PermissionError:
                time.sleep(_RETRY_SECONDS)
    draft.replace(path)


@contextmanager
def building(destination: Path) -> Iterator[Path]:
    """Make an empty folder, and rename it to `destination` if the block succeeds."""
    with staging(destination) as draft:
        yield draft
        try:
            draft.rename(destination)
        except OSError:
            if destination.is_dir():
                return  # Another process built the same thing first.
            raise


def replace_folder(draft: Path, destination: Path) -> None:
    """Replace a folder with a draft. If that fails, the old folder stays."""
    with staging(destination) as scratch:
        backup = scratch / "old"
        try:
            with suppress(FileNotFoundError):
                destination.rename(backup)
            draft.rename(destination)
        except BaseException as error:
            if not destination.exists():
                with suppress(FileNotFoundError):
                    backup.rename(destination)
            elif getattr(error, "errno", None) in (errno.ENOTEMPTY, errno.EEXIST):
                return  # Another process built the same thing first.
            raise


def near_file(path: Path) -> str:
    """Return a "Did you mean" for a missing file, or "" if no file has a similar name."""
    siblings = (entry.name for entry in path.parent.glob("*") if entry.name != path.name)
    return did_you_mean(path.name, siblings)


def require_file(path: Path) -> None:
    if path.is_dir():
        raise GpuxError(f"{path} is a folder.", "Name a file inside that folder.")
    if not path.is_file():
        raise MissingFile(f"There is no file {path}.", near_file(path) or "Check the path.")


def read_bounded(path: Path, limit: int) -> bytes:
    """Read a whole file, or raise if it has more than `limit` bytes."""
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
    """Return the SHA-256 of a file, which is read again only when it may have changed."""
    file_stamp = stamp(path)
    if file_stamp is None:
        return _read_digest(path)
    _, modified_ns, _, _ = file_stamp
    if time.time_ns() - modified_ns < _TIMESTAMP_RESOLUTION_NS:
        # A file this fresh could be written again without its timestamp moving.
        return _read_digest(path)
    return _cached_digest(path, file_stamp)


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=256)
def _cached_digest(path: Path, _stamp: Stamp) -> str:
    return _read_digest(path)


def content_hash(files: Sequence[Path]) -> str:
    """Return the SHA-256 of a single file, or one hash of the digests of several."""
    digests = [digest(file) for file in files]
    if len(digests) > 1:
        return cache_key(digests)
    return digests[0]


def cache_key(*parts: object) -> str:
    """Return a short hash of any values. Those that JSON cannot hold count as their `str`."""
    serialized = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(serialized.encode()).hexdigest()[:_CACHE_KEY_LENGTH]
