"""One request to a route in OpenAI's format, which is answered whole or as server-sent events."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gpux_tui.base.errors import GpuxError, InputError, Unavailable, WorkerDied
from gpux_tui.base.records import to_json
from gpux_tui.serve.bodies import openai_error
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.request_log import CLIENT_LEFT
from gpux_tui.serve.service import Service

Body = dict[str, Any]
_EVENT_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
DONE_EVENT = b"data: [DONE]\n\n"


def _status_of(error: GpuxError) -> int:
    if isinstance(error, InputError):
        return 400
    if isinstance(error, TimeoutError):
        return 504
    if isinstance(error, Unavailable | WorkerDied):
        return 503
    return 500


def _as_event(chunk: Body) -> bytes:
    return b"data: " + to_json(chunk, indent=False).rstrip() + b"\n\n"


class Exchange:
    """A stream begins with its first event, so that until then the request can be refused."""

    def __init__(self, service: Service, request: Request, send: Send) -> None:
        self.service = service
        self.request = request
        self._send = send
        self.is_streaming = False

    async def send_events(self, chunks: list[Body], ending: bytes = b"") -> None:
        """Send the chunks as events. With an `ending`, the response ends after that."""
        if not self.is_streaming:
            self.is_streaming = True
            start = {"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS}
            await self._send(start)
        body = b"".join(map(_as_event, chunks)) + ending
        await self._send({"type": "http.response.body", "body": body, "more_body": not ending})

    async def send_response(self, response: Response) -> None:
        await response(self.request.scope, self.request.receive, self._send)

    async def send_json(self, body: Body, status: int = 200) -> None:
        headers = {"retry-after": "1"} if status == 503 else None
        content = to_json(body, indent=False)
        await self.send_response(Response(content, status, headers, "application/json"))

    async def send_error(self, error: GpuxError, status: int) -> None:
        body = openai_error(status, self.service.redactor.text(str(error)), error)
        if self.is_streaming:
            await self.send_events([body], ending=b"\n")
        else:
            await self.send_json(body, status)


class ExchangeRoute:
    """A route that is an ASGI application, since it must see a client leave before it responds."""

    def __init__(
        self, service: Service, answer: Callable[[Exchange, Predictor], Awaitable[None]]
    ) -> None:
        self._service = service
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(self._service, Request(scope, receive), send)
        with self._service.request() as counted:
            try:
                await self._answer(exchange, counted.predictor)
                counted.status = 200
            except ClientDisconnect:
                counted.status = CLIENT_LEFT
            except asyncio.CancelledError:
                # A long answer has outlasted the time that a stopping server gives it.
                counted.status = 503
                await exchange.send_error(Unavailable("The server is stopping.", "Try again."), 503)
            except GpuxError as error:
                counted.status = _status_of(error)
                await exchange.send_error(error, counted.status)
