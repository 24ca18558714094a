"""Running `gpux serve` as a child process, watching it, and putting load on it."""

import contextlib
import http.client
import os
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import orjson
from pydantic import ValidationError

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import cache_key, write_atomically
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.percentiles import percentile
from gpux_tui.base.processes import Child, child_variables, decode_line, own_module
from gpux_tui.base.records import to_json
from gpux_tui.base.text import format_count, format_ms
from gpux_tui.data.outputs import json_ready
from gpux_tui.project.location import Location
from gpux_tui.project.project import Project
from gpux_tui.running.held_files import with_usable_input
from gpux_tui.running.inputs import working_inputs
from gpux_tui.serve.events import CHAT_PATH, TEXT_PATH, TOKEN_VARIABLE, ServerEvent
from gpux_tui.tasks.generate import LanguageModel

_LOAD_SECONDS = 10.0
_LOAD_REQUESTS = 20_000
_LOAD_CLIENTS = 16
_INLINE_BODY_BYTES = 300


@dataclass(frozen=True)
class LoadReport:
    answered: int
    refused: int
    requests_per_s: float
    p50_ms: float | None
    p99_ms: float | None

    def __str__(self) -> str:
        return (
            f"Load test: {self.answered:,} answered, {self.refused:,} not; "
            f"{format_count(self.requests_per_s)} a second, "
            f"p50 {format_ms(self.p50_ms)}, p99 {format_ms(self.p99_ms)}."
        )


def example_path(project: Project) -> str:
    if not project.generates:
        return "/predict"
    return CHAT_PATH if LanguageModel(project, Job()).chats else TEXT_PATH


def example_body(project: Project, job: Job | None = None) -> bytes:
    if project.generates:
        text, is_chat = "Why is the sky blue?", example_path(project) == CHAT_PATH
        asked = {"messages": [{"role": "user", "content": text}]} if is_chat else {"prompt": text}
        return to_json({**asked, "max_tokens": 16}, indent=False)
    usable = with_usable_input(project, Job())  # the server itself warns of it
    return to_json(json_ready(working_inputs(usable, {}, job or Job()).feeds), indent=False)


def _on_loopback(url: str) -> str:
    return url.replace("//0.0.0.0", "//127.0.0.1").replace("[::]", "[::1]")


class ChildServer:
    """It starts at once, so that it can be stopped at any moment. `wait` until it is ready."""

    def __init__(self, location: Location) -> None:
        project = location.bare_model or location.config_path
        command = [*own_module("gpux_tui"), "serve", str(project), "--json"]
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
        events, last = self._events(), "The server ended without a word."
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

    def _connect(self) -> contextlib.closing[http.client.HTTPConnection]:
        return contextlib.closing(http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60))

    def _headers(self) -> dict[str, str]:
        token = os.environ.get(TOKEN_VARIABLE)
        return {"Authorization": f"Bearer {token}"} if token else {}

    def metrics(self) -> dict[str, Any] | None:
        with contextlib.suppress(OSError, http.client.HTTPException), self._connect() as connection:
            connection.request("GET", "/metrics", headers=self._headers())
            return dict(orjson.loads(connection.getresponse().read()))
        return None

    def curl_line(self, body: bytes, route: str = "/predict") -> str:
        data = body.decode()
        if len(body) > _INLINE_BODY_BYTES or not data.isprintable():
            path = cache_path("requests", f"{cache_key(data)[:8]}.json")
            write_atomically(path, body)
            data = f"@{path}"
        token = f' -H "Authorization: Bearer ${TOKEN_VARIABLE}"' if self._headers() else ""
        return f"curl {shlex.quote(self.url + route)}{token} --json {shlex.quote(data)}"

    def load_test(
        self, body: bytes, job: Job, seconds: float = _LOAD_SECONDS, route: str = "/predict"
    ) -> LoadReport:
        """Bounded in time and in count, and aimed at this server only."""
        started = time.monotonic()
        answers: list[tuple[int, float]] = []

        def goes_on() -> bool:
            in_time = time.monotonic() < started + seconds
            return in_time and len(answers) < _LOAD_REQUESTS and not job.cancelled

        def client() -> None:
            with self._connect() as connection:
                while goes_on():
                    sent = time.perf_counter()
                    try:
                        connection.request("POST", route, body, self._headers())
                        response = connection.getresponse()
                        response.read()
                    except (OSError, http.client.HTTPException):
                        answers.append((0, 0))
                        return
                    answers.append((response.status, 1000 * (time.perf_counter() - sent)))

        with ThreadPoolExecutor(_LOAD_CLIENTS) as pool:
            for running in [pool.submit(client) for _ in range(_LOAD_CLIENTS)]:
                running.result()
        times = [elapsed for status, elapsed in answers if status == 200]
        p50, p99 = percentile(times, 50), percentile(times, 99)
        rate = len(times) / (time.monotonic() - started)
        return LoadReport(len(times), len(answers) - len(times), rate, p50, p99)
