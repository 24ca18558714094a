"""Starts workers, stores files and reads meters for a parent on another machine.

When the link ends or falls silent, it kills its workers and exits.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

from ..machine import gpus, hardware, identity, processes
from .link import CHUNK_BYTES, Header, Link
from .store import Store


def _in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    (thread := threading.Thread(target=work, args=arguments, daemon=True)).start()
    return thread


class _Child:
    """A process whose streams are one channel of the link."""

    def __init__(self, command: list[str], variables: dict[str, str], merged: bool) -> None:
        # In a group of its own but in our session: if we are killed while it is paused, the
        # system then sends it SIGHUP.
        self._process: Any = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merged else subprocess.PIPE,
            env={**os.environ, **variables},
            preexec_fn=os.setpgrp,
        )
        self.unread: SimpleQueue[bytes] = SimpleQueue()  # so a paused one cannot stall the link

    def _feed(self) -> None:
        with suppress(OSError), self._process.stdin as stream:
            while chunk := self.unread.get():
                stream.write(chunk)
                stream.flush()

    def relay(self, link: Link, channel: int) -> None:
        """Until it ends."""

        def forward(name: str) -> None:
            if stream := getattr(self._process, name):
                with stream:
                    while chunk := stream.read1(CHUNK_BYTES):
                        link.send({"channel": channel, "stream": name}, chunk)

        _in_background(self._feed)
        streams = [_in_background(forward, name) for name in ("stdout", "stderr")]
        status = self._process.wait()
        self.kill()  # whatever it started
        for thread in streams:
            thread.join(1)
        link.send({"channel": channel, "status": status})

    def kill(self) -> None:
        self.unread.put(b"")
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)


class _Agent:
    def __init__(self, store: Store) -> None:
        self._store, self._children = store, dict[int, _Child]()
        self._starting = threading.Lock()
        replies = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self._link = Link(sys.stdin.buffer, replies, self.quit)
        operations: list[Callable[..., Any]] = [
            *(store.has, store.begin, store.write, store.finish, store.discard),
            *(store.make_folder, store.size_of, store.read, store.delete),
            *(processes.pause, processes.peak_memory, processes.busy_seconds),
            *(hardware.read_hardware, hardware.throttle_count, identity.fingerprint),
            *(gpus.gpu_of_process, gpus.driver_cuda_major),
            *(self.start, self.feed, self.kill, self.quit),
        ]
        self._operations = {each.__name__: each for each in operations}

    def start(self, channel: int, **settings: Any) -> None:
        def live() -> None:
            child.relay(self._link, channel)
            del self._children[channel]

        with self._starting:
            child = self._children[channel] = _Child(**settings)
        _in_background(live)

    def feed(self, channel: int, chunk: bytes = b"") -> None:
        """An empty chunk closes its stdin."""
        if child := self._children.get(channel):
            child.unread.put(chunk)

    def kill(self, channel: int) -> None:
        if child := self._children.get(channel):
            child.kill()

    def quit(self, *_: object) -> NoReturn:
        self._starting.acquire(timeout=1)
        for child in list(self._children.values()):
            child.kill()
        self._store.close()
        os._exit(0)

    def _answer(self, request: Header) -> None:
        try:
            result = self._operations[request["operation"]](**request["arguments"])
        except Exception as error:
            cause, number = getattr(error, "strerror", None), getattr(error, "errno", None)
            self._link.send({"id": request["id"], "error": cause or repr(error), "errno": number})
        else:
            is_bytes = isinstance(result, bytes)
            header = {"id": request["id"]} | ({} if is_bytes else {"result": result})
            self._link.send(header, result if is_bytes else b"")

    def run(self) -> None:
        """A request without an id is quick and gets no answer. Those are done in order."""
        try:
            for request, chunk in self._link.frames():
                if "id" in request:
                    _in_background(self._answer, request)
                else:
                    arguments = request["arguments"] | ({"chunk": chunk} if chunk else {})
                    self._operations[request["operation"]](**arguments)
        finally:
            self.quit()


def serve(engine: Path, say: Callable[..., None]) -> None:
    store = Store(engine.parent)
    store.sweep()
    try:
        found = hardware.read_hardware()
    except ImportError:
        sys.exit(f"On this system, {sys.executable} needs the packages psutil and py-cpuinfo.")
    facts = {"engine": str(engine), "scratch": str(store.scratch), "python": sys.executable}
    facts |= {"machine": identity.machine_id(), "platform": sys.platform}
    say(**facts, uv=shutil.which("uv"), hardware=asdict(found))
    agent = _Agent(store)
    for ending in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(ending, agent.quit)
    agent.run()
