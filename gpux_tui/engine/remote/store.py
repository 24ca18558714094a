"""The files that were copied to this machine. One gets its name only once its hash is right."""

import errno
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from ..machine.identity import stamp
from .link import CHUNK_BYTES

_UNUSED_SECONDS = 30 * 24 * 3600
_ABANDONED_SECONDS = 24 * 3600


def _digest(path: Path) -> str:
    found = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            found.update(chunk)
    return found.hexdigest()


def _delete(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


class Store:
    """Each set of files has a folder in `files`, named by their hashes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.scratch = root / "scratch" / str(os.getpid())
        self._drafts: dict[int, IO[bytes]] = {}
        self._errors: dict[int, OSError] = {}

    def _inside(self, name: str) -> Path:
        path = Path(os.path.normpath(self.root / name))
        if not path.is_relative_to(self.root):
            raise ValueError(f"{name} is outside {self.root}")
        return path

    def _receipt(self, folder: str, digest: str) -> Path:
        """It holds the file's stamp from when the hash was last checked."""
        return self._inside(f"files/{folder}/.{digest}")

    def has(self, folder: str, name: str, digest: str) -> bool:
        path, receipt = self._inside(f"files/{folder}/{name}"), self._receipt(folder, digest)
        if not path.is_file():
            return False
        version = str(stamp(path))
        if not (receipt.is_file() and receipt.read_text() == version):
            if _digest(path) != digest:
                return False
            with suppress(OSError):
                receipt.write_text(version)
        with suppress(OSError):
            receipt.parent.touch()  # it is in use
        return True

    def make_folder(self, name: str) -> None:
        self._inside(name).mkdir(parents=True, exist_ok=True)

    def begin(self, draft: int, size: int) -> None:
        if shutil.disk_usage(self.root).free < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.scratch.mkdir(parents=True, exist_ok=True)
        self._drafts[draft] = (self.scratch / f"{draft}.part").open("wb")

    def write(self, draft: int, chunk: bytes) -> None:
        """It has no answer, so `finish` reports its error."""
        try:
            if draft not in self._errors:
                self._drafts[draft].write(chunk)
        except OSError as error:
            self._errors[draft] = error

    def finish(self, draft: int, folder: str, name: str, digest: str) -> bool:
        """Whether the file came whole."""
        file, path = self._drafts[draft], self._inside(f"files/{folder}/{name}")
        if draft in self._errors:
            raise self._errors[draft]
        file.flush()
        os.fsync(file.fileno())
        if _digest(Path(file.name)) != digest:
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        Path(file.name).replace(path)
        self._receipt(folder, digest).write_text(str(stamp(path)))
        return True

    def discard(self, draft: int) -> None:
        self._errors.pop(draft, None)
        if file := self._drafts.pop(draft, None):
            with suppress(OSError):
                file.close()
            Path(file.name).unlink(missing_ok=True)

    def size_of(self, name: str) -> int | None:
        return version[0] if (version := stamp(self._inside(name))) else None

    def read(self, name: str, start: int, count: int) -> bytes:
        with self._inside(name).open("rb") as file:
            file.seek(start)
            return file.read(count)

    def delete(self, name: str) -> None:
        _delete(self._inside(name))

    def _older(self, pattern: str, seconds: float) -> Iterator[Path]:
        return (p for p in self.root.glob(pattern) if time.time() - p.stat().st_mtime > seconds)

    def sweep(self) -> None:
        """Delete the copies that have long been unused, and what a killed agent left."""
        with suppress(OSError):
            unused = self._older("files/*", _UNUSED_SECONDS)
            for path in (*unused, *self._older("scratch/*", _ABANDONED_SECONDS)):
                _delete(path)

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
