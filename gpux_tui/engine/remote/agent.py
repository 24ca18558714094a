"""The agent starts workers, stores files and takes readings for a parent on another machine.

When the link ends or falls silent, it kills its workers and exits.
"""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from ..machine import gpus, hardware, identity, processes
from .link import Header, Link
from .relay import RelayedProcess, start_thread
from .store import Store


class _Agent:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._children: dict[int, RelayedProcess] = {}  # The keys are channels.
        self._start_lock = threading.Lock()
        # Replies go to a private copy of stdout, and whatever else is printed goes to stderr.
        replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        self._link = Link(sys.stdin.buffer, replies, on_silence=self.quit)
        self._operations: dict[str, Callable[..., Any]] = {
            # Processes
            "start": self.start,
            "feed": self.feed,
            "kill": self.kill,
            "pause": processes.pause,
            "quit": self.quit,
            # Files
            "has": store.has,
            "begin": store.begin,
            "write": store.write,
            "finish": store.finish,
            "discard": store.discard,
            "make_folder": store.make_folder,
            "size_of": store.size_of,
            "read": store.read,
            "delete": store.delete,
            # Readings
            "peak_memory": processes.peak_memory,
            "resident_memory": processes.resident_memory,
            "busy_seconds": processes.busy_seconds,
            "read_hardware": hardware.read_hardware,
            "throttle_count": hardware.throttle_count,
            "fingerprint": identity.fingerprint,
            "gpu_of_process": gpus.gpu_of_process,
            "driver_cuda_major": gpus.driver_cuda_major,
        }

    def run(self) -> None:
        """Serve requests until the link ends.

        A request with an id is answered from its own thread. One without is quick and gets no
        answer, and such requests are done in the order in which they came.
        """
        try:
            for request, chunk in self._link.frames():
                if chunk:
                    request["arguments"]["chunk"] = chunk
                if "id" in request:
                    start_thread(self._answer, request)
                else:
                    self._perform(request)
        finally:
            self.quit()

    def _perform(self, request: Header) -> Any:
        operation = self._operations[request["operation"]]
        return operation(**request["arguments"])

    def _answer(self, request: Header) -> None:
        try:
            result = self._perform(request)
        except Exception as error:
            cause = getattr(error, "strerror", None) or repr(error)
            errno = getattr(error, "errno", None)
            self._link.send({"id": request["id"], "error": cause, "errno": errno})
            return
        if isinstance(result, bytes):
            self._link.send({"id": request["id"]}, payload=result)
        else:
            self._link.send({"id": request["id"], "result": result})

    def start(
        self, channel: int, command: list[str], variables: dict[str, str], merged: bool
    ) -> None:
        with self._start_lock:
            self._children[channel] = RelayedProcess(command, variables, merged)
        start_thread(self._relay, channel)

    def _relay(self, channel: int) -> None:
        self._children[channel].relay(self._link, channel)
        del self._children[channel]

    def feed(self, channel: int, chunk: bytes = b"") -> None:
        if child := self._children.get(channel):
            child.feed(chunk)

    def kill(self, channel: int) -> None:
        if child := self._children.get(channel):
            child.kill()

    def quit(self, *_: object) -> NoReturn:
        """Kill the workers and exit. This is also a signal handler."""
        self._start_lock.acquire(timeout=1)  # It is never released, so no new worker can start.
        for child in list(self._children.values()):
            child.kill()
        self._store.close()
        os._exit(0)


def serve(engine: Path, report: Callable[..., None]) -> None:
    """Tell the parent about this machine through `report`, and then serve it."""
    store = Store(engine.parent)
    store.sweep()
    try:
        machine_hardware = hardware.read_hardware()
    except ImportError:
        sys.exit(f"On this system, {sys.executable} needs the packages psutil and py-cpuinfo.")
    report(
        engine=str(engine),
        scratch=str(store.scratch),
        python=sys.executable,
        machine=identity.machine_id(),
        platform=sys.platform,
        uv=shutil.which("uv"),
        hardware=asdict(machine_hardware),
    )
    agent = _Agent(store)
    signal.signal(signal.SIGHUP, agent.quit)
    signal.signal(signal.SIGTERM, agent.quit)
    agent.run()
