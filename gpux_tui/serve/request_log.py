"""The latest requests, for the Serve pane. It holds nothing of their bodies or their answers."""

import itertools
import time
from collections import deque
from typing import NamedTuple

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gpux_tui.base.text import shorten

KEPT_REQUESTS = 200
CLIENT_LEFT = 499  # as nginx counts it


class LoggedRequest(NamedTuple):
    number: int
    time: float  # when it began, in seconds since 1970
    method: str
    path: str
    status: int
    ms: float


class RequestLog:
    """Every POST, and any other request that fails."""

    def __init__(self) -> None:
        self._entries: deque[LoggedRequest] = deque(maxlen=KEPT_REQUESTS)
        self._numbers = itertools.count(1)

    def after(self, number: int) -> list[LoggedRequest]:
        return [entry for entry in self._entries if entry.number > number]

    def around(self, app: ASGIApp) -> ASGIApp:
        async def logged(scope: Scope, receive: Receive, send: Send) -> None:
            began, status = time.perf_counter(), CLIENT_LEFT

            async def noting(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, noting)
            except Exception:
                status = 500
                raise
            finally:
                if scope["type"] == "http" and (scope["method"] == "POST" or status >= 400):
                    took, path = time.perf_counter() - began, shorten(scope["path"], 80)
                    facts = time.time() - took, scope["method"], path, status, 1000 * took
                    self._entries.append(LoggedRequest(next(self._numbers), *facts))

        return logged
