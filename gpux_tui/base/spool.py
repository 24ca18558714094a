"""A buffer of bytes that starts in memory, and can move to a temporary file."""

import io
import tempfile
import threading
from contextlib import suppress
from typing import IO, Self

from gpux_tui.base.home import cache_path


def temporary_file() -> IO[bytes]:
    """Open a file with no name, which the system deletes even if this process is killed."""
    # The system's temporary folder is often itself in memory, so use the cache's.
    cache_path().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=cache_path())


class Spool:
    """An append-only buffer that many threads can use."""

    def __init__(self) -> None:
        self._file: IO[bytes] = io.BytesIO()
        self._lock = threading.Lock()
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def move_to_disk(self) -> None:
        with self._lock:
            if not isinstance(self._file, io.BytesIO):
                return
            content = self._file.getvalue()
            self._file = temporary_file()
            self._file.write(content)

    def append(self, content: bytes) -> None:
        with self._lock:
            self._file.seek(self.size)
            self.size += self._file.write(content)

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)

    def close(self) -> None:
        with suppress(OSError):  # On a full disk, it fails to flush what nobody will read.
            self._file.close()
