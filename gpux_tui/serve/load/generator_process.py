"""The parent's side of the process that sends a load test's requests."""

import contextlib
import random
from collections.abc import Sequence
from typing import Self

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import Child, child_variables, own_module
from gpux_tui.engine import wire
from gpux_tui.serve.address import Address, token_header
from gpux_tui.serve.calls import Call
from gpux_tui.serve.load.steps import RequestTimes


def _http_request(call: Call, address: Address) -> np.ndarray:
    """Return the bytes of a whole HTTP request, as an array that `wire` can carry."""
    headers = {
        "content-length": str(len(call.body)),
        "host": address.authority,
        "content-type": call.content_type,
        **token_header(),
    }
    head = f"POST {call.path}{address.query} HTTP/1.1\r\n"
    for name, value in headers.items():
        head += f"{name}: {value}\r\n"
    head += "\r\n"
    return np.frombuffer(head.encode() + call.body, np.uint8)


class LoadGenerator:
    """A child process that sends the calls in a cycle. It is killed at the end of the block."""

    def __init__(self, address: Address, calls: Sequence[Call], job: Job) -> None:
        self._address = address
        self._job = job
        self._requests = [_http_request(call, address) for call in calls]
        random.Random(0).shuffle(self._requests)  # Data is often sorted by length or by class.
        self._is_set_up = False
        command = own_module("gpux_tui.serve.load.generator")
        self._child = Child(command, child_variables() | {"PYTHONWARNINGS": "ignore"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.stdout.close()
        if self._child.process.stderr:
            self._child.process.stderr.close()

    def _wait_for_greeting(self) -> None:
        for line in self._child.stdout:
            if line == wire.GREETING:
                return

    def _set_up(self) -> None:
        setup = {
            "host": self._address.host,
            "port": self._address.port,
            "is_secure": self._address.is_secure,
            "requests": self._requests,
        }
        wire.send(self._child.stdin, setup)
        self._requests = []  # Only the child needs them from now on.
        self._wait_for_greeting()
        self._is_set_up = True

    def send(
        self,
        due: np.ndarray,
        timeout: float,
        max_latency: float | None = None,
        max_missed: int = 0,
    ) -> RequestTimes:
        """Send a request at each due time, then wait up to `timeout` seconds for the answers.

        With a `max_latency` in seconds, sending stops once over `max_missed` have missed it.
        """
        arguments = {
            "due": due,
            "timeout": timeout,
            "max_latency": max_latency,
            "max_missed": max_missed,
        }
        child = self._child
        with self._job.stopping(child.kill), contextlib.suppress(OSError, EOFError, ValueError):
            if not self._is_set_up:
                self._set_up()
            wire.send(child.stdin, arguments)
            return RequestTimes(**wire.receive(child.stdout))
        self._job.check()
        raise GpuxError("The load generator stopped.", "Try less data, or a lower rate.")
