"""The files that were copied to this machine. A copy gets its name only once its hash is right."""

import errno
import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from ..machine.identity import stamp
from .link import CHUNK_BYTES

_UNUSED_SECONDS = 30 * 24 * 3600
_ABANDONED_SECONDS = 24 * 3600


def _digest(path: Path) -> str:
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            hasher.update(chunk)
    return hasher.hexdigest()


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class Store:
    """Our folder on this machine. Each set of files has a folder in `files`, named by their hashes.

    An upload is `begin`, any number of `write`s, `finish` and `discard`, all with one draft number.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.scratch = root / "scratch" / str(os.getpid())
        self._drafts: dict[int, IO[bytes]] = {}
        self._write_errors: dict[int, OSError] = {}

    def _resolve(self, name: str) -> Path:
        """Return the path of a name, which must be inside the root."""
        path = Path(os.path.normpath(self.root / name))
        if not path.is_relative_to(self.root):
            raise ValueError(f"{name} is outside {self.root}")
        return path

    def _stored_path(self, folder: str, name: str) -> Path:
        return self._resolve(f"files/{folder}/{name}")

    def _receipt_path(self, folder: str, digest: str) -> Path:
        """Return the path of a receipt, which holds a file's stamp from when it was last hashed."""
        return self._stored_path(folder, f".{digest}")

    def has(self, folder: str, name: str, digest: str) -> bool:
        """Return whether the file is here with this hash, and if so mark its folder as used."""
        path = self._stored_path(folder, name)
        receipt = self._receipt_path(folder, digest)
        if not path.is_file():
            return False
        current_stamp = str(stamp(path))
        is_verified = receipt.is_file() and receipt.read_text() == current_stamp
        if not is_verified:
            if _digest(path) != digest:
                return False
            with suppress(OSError):
                receipt.write_text(current_stamp)
        with suppress(OSError):
            receipt.parent.touch()
        return True

    def begin(self, draft: int, size: int) -> None:
        if shutil.disk_usage(self.root).free < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.scratch.mkdir(parents=True, exist_ok=True)
        self._drafts[draft] = (self.scratch / f"{draft}.part").open("wb")

    def write(self, draft: int, chunk: bytes) -> None:
        """Append to a draft. This request gets no answer, so `finish` reports its error."""
        if draft in self._write_errors:
            return
        try:
            self._drafts[draft].write(chunk)
        except OSError as error:
            self._write_errors[draft] = error

    def finish(self, draft: int, folder: str, name: str, digest: str) -> bool:
        """Give a draft its name. Return False instead if its hash is wrong."""
        file = self._drafts[draft]
        path = self._stored_path(folder, name)
        if draft in self._write_errors:
            raise self._write_errors[draft]
        file.flush()
        os.fsync(file.fileno())
        draft_path = Path(file.name)
        if _digest(draft_path) != digest:
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        draft_path.replace(path)
        self._receipt_path(folder, digest).write_text(str(stamp(path)))
        return True

    def discard(self, draft: int) -> None:
        """Close a draft, and delete it unless it was finished."""
        self._write_errors.pop(draft, None)
        file = self._drafts.pop(draft, None)
        if file is None:
            return
        with suppress(OSError):
            file.close()
        Path(file.name).unlink(missing_ok=True)

    def make_folder(self, name: str) -> None:
        self._resolve(name).mkdir(parents=True, exist_ok=True)

    def size_of(self, name: str) -> int | None:
        """Return the size of a file or folder, or None if it is not there."""
        try:
            return self._resolve(name).stat().st_size
        except OSError:
            return None

    def read(self, name: str, start: int, count: int) -> bytes:
        with self._resolve(name).open("rb") as file:
            file.seek(start)
            return file.read(count)

    def delete(self, name: str) -> None:
        _delete(self._resolve(name))

    def sweep(self) -> None:
        """Delete the copies that have long been unused, and what a killed agent left."""
        with suppress(OSError):
            self._delete_older_than(_UNUSED_SECONDS, "files/*")
            self._delete_older_than(_ABANDONED_SECONDS, "scratch/*")

    def _delete_older_than(self, seconds: float, pattern: str) -> None:
        for path in list(self.root.glob(pattern)):
            if time.time() - path.stat().st_mtime > seconds:
                _delete(path)

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
