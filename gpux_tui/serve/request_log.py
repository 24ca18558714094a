"""The latest requests, for the Serve pane. It holds nothing of their bodies or their answers."""

import itertools
import time
from collections import deque
from typing import NamedTuple

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gpux_tui.base.text import shorten

KEPT_REQUESTS = 200
CLIENT_LEFT = 499  # This is nginx's status for a client that left before its answer.
_MAX_PATH_LENGTH = 80


class LoggedRequest(NamedTuple):
    number: int
    time: float  # This is when the request began, in seconds since 1970.
    method: str
    path: str
    status: int
    ms: float


class RequestLog:
    """A log of every POST, and of any other request that fails."""

    def __init__(self) -> None:
        self._entries: deque[LoggedRequest] = deque(maxlen=KEPT_REQUESTS)
        self._numbers = itertools.count(1)

    def after(self, number: int) -> list[LoggedRequest]:
        return [entry for entry in self._entries if entry.number > number]

    def _add(self, scope: Scope, status: int, seconds: float) -> None:
        entry = LoggedRequest(
            number=next(self._numbers),
            time=time.time() - seconds,
            method=scope["method"],
            path=shorten(scope["path"], _MAX_PATH_LENGTH),
            status=status,
            ms=1000 * seconds,
        )
        self._entries.append(entry)

    def around(self, app: ASGIApp) -> ASGIApp:
        """Return the middleware that logs the requests to an application."""

        async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
            started = time.perf_counter()
            status = CLIENT_LEFT  # This stands if no response is ever sent.

            async def send_and_note_status(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, send_and_note_status)
            except Exception:
                status = 500
                raise
            finally:
                if scope["type"] == "http" and (scope["method"] == "POST" or status >= 400):
                    self._add(scope, status, time.perf_counter() - started)

        return middleware
