"""The local stand-in for a process that runs on another machine."""

import io
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, Any

from gpux_tui.base.errors import HostLost
from gpux_tui.engine.remote.link import CHUNK_BYTES

_KILLED_STATUS = -9  # SIGKILL, which Windows has no name for


class _ChunkWriter(io.RawIOBase):
    """A stream that passes whatever is written to it to a function, a chunk at a time."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        chunk = bytes(data[:CHUNK_BYTES])
        self._send(chunk)
        return len(chunk)


def _open_pipe() -> tuple[IO[bytes], IO[bytes]]:
    read_end, write_end = os.pipe()
    return os.fdopen(read_end, "rb"), os.fdopen(write_end, "wb")


class RemoteProcess:
    """A Process whose output and exit status are supplied by the connection that started it."""

    def __init__(self, send_input: Callable[[bytes], None], send_kill: Callable[[], None]) -> None:
        self._send_kill = send_kill
        self.stdin: IO[bytes] = io.BufferedWriter(_ChunkWriter(send_input))
        self.stdout, stdout_writer = _open_pipe()
        self.stderr, stderr_writer = _open_pipe()
        self._writers = {"stdout": stdout_writer, "stderr": stderr_writer}
        self._status: Future[int] = Future()
        self._end_lock = threading.Lock()

    def deliver(self, stream: str, chunk: bytes) -> None:
        """Pass on some output that has arrived for "stdout" or "stderr"."""
        with suppress(OSError, ValueError):  # The process has ended, or nobody is reading.
            self._writers[stream].write(chunk)
            self._writers[stream].flush()

    def end(self, outcome: int | HostLost) -> None:
        """Record the exit status, or the loss of the host. Only the first call counts."""
        with self._end_lock:
            if self._status.done():
                return
            if isinstance(outcome, HostLost):
                self._status.set_exception(outcome)
            else:
                self._status.set_result(outcome)
        for writer in self._writers.values():
            with suppress(OSError):
                writer.close()

    def wait(self) -> int:
        return self._status.result()

    def kill(self) -> None:
        if not self._status.done():
            self.end(_KILLED_STATUS)
            self._send_kill()
