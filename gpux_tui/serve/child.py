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


def _on_loopback(url: str) -> str:
    return url.replace("//0.0.0.0", "//127.0.0.1").replace("[::]", "[::1]")


class ChildServer:
    """It starts at once, so that it can be stopped at any moment. `wait` until it is ready."""

    def __init__(self, location: Location, flags: Sequence[str] = ()) -> None:
        project = location.bare_model or location.config_path
        command = [*own_module("gpux_tui"), "serve", str(project), "--json", *flags]
        self._child = Child(command, {**child_variables(), "NO_COLOR": "1"}, merge_output=True)
        self.url = self.banner = ""

    def _events(self) -> Iterator[ServerEvent]:
        with self._child.stdout as stream:
            for line in filter(None, map(decode_line, stream)):
                try:
                    event = ServerEvent.model_validate_json(line)
                except ValidationError:  # a library printed it
                    event = ServerEvent(event="output", message=line)
                yield event
        self._child.kill()

    def wait(self, job: Job, on_event: Callable[[ServerEvent | None], None]) -> None:
        """Its other events go to `on_event`, now and later, and None at its end."""
        events, last = self._events(), "The server exited without an error message."
        with job.stopping(self._child.kill):
            for event in events:
                if event.url:
                    self.banner, self.url = event.message, _on_loopback(event.url)
                    break
                last = event.message
                if event.event != "error":
                    on_event(event)
        job.check()
        if not self.url:
            raise GpuxError(last)

        def relay() -> None:
            for event in events:
                on_event(event)
            on_event(None)

        threading.Thread(target=relay, daemon=True).start()

    def stop(self, patience: float = 10) -> None:
        """Let it drain for `patience` seconds, then kill it."""
        self._child.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.process.wait(patience)
        self._child.kill()

    def metrics(self) -> dict[str, Any] | None:
        return Address.parse(self.url).get("/metrics")

    def requests_after(self, number: int) -> list[LoggedRequest]:
        logged = Address.parse(self.url).get(f"{paths.REQUEST_LOG}?after={number}") or {}
        return [LoggedRequest(**entry) for entry in logged.get("requests", ())]
