"""Running `gpux serve` as a child process, and watching it."""

import contextlib
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import Child, child_variables, decode_line, own_module
from gpux_tui.project.location import Location
from gpux_tui.serve import paths
from gpux_tui.serve.address import Address
from gpux_tui.serve.events import ServerEvent
from gpux_tui.serve.request_log import LoggedRequest

EventHandler = Callable[[ServerEvent | None], None]


def _on_loopback(url: str) -> str:
    """Replace a wildcard address, which a client cannot connect to, with loopback."""
    return url.replace("//0.0.0.0", "//127.0.0.1").replace("[::]", "[::1]")


def _parse_event(line: str) -> ServerEvent:
    try:
        return ServerEvent.model_validate_json(line)
    except ValidationError:  # A library printed this line.
        return ServerEvent(event="output", message=line)


def _relay(events: Iterator[ServerEvent], on_event: EventHandler) -> None:
    for event in events:
        on_event(event)
    on_event(None)


class ChildServer:
    """A server in a child process. Call `wait` before sending it requests.

    The process starts in the constructor, so that it can be stopped at any moment.
    """

    def __init__(self, location: Location, flags: Sequence[str] = ()) -> None:
        project = location.bare_model or location.config_path
        command = [*own_module("gpux_tui"), "serve", str(project), "--json", *flags]
        self._child = Child(command, {**child_variables(), "NO_COLOR": "1"}, merge_output=True)
        self.url = ""
        self.banner = ""

    def _read_events(self) -> Iterator[ServerEvent]:
        with self._child.stdout as stream:
            for raw_line in stream:
                if line := decode_line(raw_line):
                    yield _parse_event(line)
        self._child.kill()

    def wait(self, job: Job, on_event: EventHandler) -> None:
        """Wait until the server is ready, or raise its error.

        `on_event` gets the server's other events, now and later, and None when the server exits.
        """
        events = self._read_events()
        last_message = "The server exited without an error message."
        with job.stopping(self._child.kill):
            for event in events:
                if event.url:
                    self.banner = event.message
                    self.url = _on_loopback(event.url)
                    break
                last_message = event.message
                if event.event != "error":
                    on_event(event)
        job.check()
        if not self.url:
            raise GpuxError(last_message)
        threading.Thread(target=_relay, args=(events, on_event), daemon=True).start()

    def stop(self, patience: float = 10) -> None:
        """Give the server `patience` seconds to finish its requests, then kill it."""
        self._child.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.process.wait(patience)
        self._child.kill()

    def metrics(self) -> dict[str, Any] | None:
        return Address.parse(self.url).get("/metrics")

    def requests_after(self, number: int) -> list[LoggedRequest]:
        """Return the entries of the server's request log that have a higher number."""
        log = Address.parse(self.url).get(f"{paths.REQUEST_LOG}?after={number}") or {}
        return [LoggedRequest(**entry) for entry in log.get("requests", ())]
