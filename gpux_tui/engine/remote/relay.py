"""A process on this machine whose streams are carried over the link."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from .link import CHUNK_BYTES, Link

_LAST_OUTPUT_SECONDS = 1


def start_thread(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


class RelayedProcess:
    """A process whose stdin, stdout and stderr are one channel of the link."""

    def __init__(self, command: list[str], variables: dict[str, str], merged: bool) -> None:
        # It has its own process group, but stays in our session. So if we are killed while it is
        # paused, the system sends it SIGHUP.
        self._process: Any = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merged else subprocess.PIPE,
            env={**os.environ, **variables},
            preexec_fn=os.setpgrp,
        )
        # Input waits here, so that a paused process cannot stall the link.
        self._pending_input: SimpleQueue[bytes] = SimpleQueue()

    def feed(self, chunk: bytes) -> None:
        """Queue bytes for the process's stdin. An empty chunk closes it."""
        self._pending_input.put(chunk)

    def relay(self, link: Link, channel: int) -> None:
        """Carry the streams until the process ends, and then send its exit status."""
        start_thread(self._write_input)
        forwarders = [
            start_thread(self._forward_output, link, channel, name) for name in ("stdout", "stderr")
        ]
        status = self._process.wait()
        self.kill()  # This ends whatever it started.
        for thread in forwarders:
            thread.join(_LAST_OUTPUT_SECONDS)
        link.send({"channel": channel, "status": status})

    def kill(self) -> None:
        self.feed(b"")
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _write_input(self) -> None:
        with suppress(OSError), self._process.stdin as stream:
            while chunk := self._pending_input.get():
                stream.write(chunk)
                stream.flush()

    def _forward_output(self, link: Link, channel: int, name: str) -> None:
        stream = getattr(self._process, name)
        if stream is None:  # It is stderr, which was merged into stdout.
            return
        with stream:
            while chunk := stream.read1(CHUNK_BYTES):
                link.send({"channel": channel, "stream": name}, chunk)
