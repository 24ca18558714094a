"""OpenAI's chat and text completions, whole or as server-sent events."""

import asyncio
import secrets
import time
from contextlib import aclosing
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gpux_tui.base.errors import GpuxError, InputError, Unavailable, WorkerDied
from gpux_tui.base.records import to_json
from gpux_tui.generation.conversations import Conversations
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.serve import paths
from gpux_tui.serve.bodies import openai_error
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.openai_requests import Asked, read_request
from gpux_tui.serve.request_log import CLIENT_LEFT
from gpux_tui.serve.service import Service, require_task, while_connected
from gpux_tui.tasks.catalogue import task_of_route

_EVENT_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


def _status_of(error: GpuxError) -> int:
    kinds = {InputError: 400, TimeoutError: 504, Unavailable: 503, WorkerDied: 503}
    return next((status for kind, status in kinds.items() if isinstance(error, kind)), 500)


class _Reply:
    def __init__(self, name: str, asked: Asked) -> None:
        self._done, self._is_chat = asked.completion, bool(asked.messages)
        self._streams_usage = asked.streams_usage
        kind = "chat.completion" + ".chunk" * asked.streams if self._is_chat else "text_completion"
        self._head = {
            "id": f"{'chatcmpl' if self._is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": kind,
            "created": int(time.time()),
            "model": name,
        }

    def _usage(self) -> dict[str, Any]:
        prompt, new = len(self._done.prompt), len(self._done.token_ids)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": new,
            "total_tokens": prompt + new,
            "prompt_tokens_details": {"cached_tokens": self._done.cached_tokens},
        }

    def _with(self, key: str, message: dict[str, str], reason: str | None) -> dict[str, Any]:
        said = {key: message} if self._is_chat else {"text": message.get("content", "")}
        choice = {"index": 0, **said, "logprobs": None, "finish_reason": reason}
        return self._head | {"choices": [choice]} | ({"usage": None} if self._streams_usage else {})

    def whole(self) -> dict[str, Any]:
        message = {"role": "assistant", "content": self._done.text}
        return self._with("message", message, self._done.finish_reason) | {"usage": self._usage()}

    def first(self) -> list[dict[str, Any]]:
        return [self._with("delta", {"role": "assistant", "content": ""}, None)] * self._is_chat

    def piece(self, text: str) -> list[dict[str, Any]]:
        return [self._with("delta", {"content": text}, None)] if text else []

    def last(self) -> list[dict[str, Any]]:
        usage = [self._head | {"choices": [], "usage": self._usage()}] * self._streams_usage
        return [self._with("delta", {}, self._done.finish_reason), *usage]


class _Exchange:
    """One request. A stream begins with its first token, so that until then it can be refused."""

    def __init__(self, service: Service, scope: Scope, receive: Receive, send: Send) -> None:
        self._service, self._asgi, self._send = service, (scope, receive, send), send
        self._is_streaming = False

    async def _events(self, events: list[dict[str, Any]], ending: bytes = b"") -> None:
        if not self._is_streaming:
            self._is_streaming = True
            start = {"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS}
            await self._send(start)
        lines = (b"data: " + to_json(event, indent=False).rstrip() + b"\n\n" for event in events)
        body = b"".join(lines) + ending
        await self._send({"type": "http.response.body", "body": body, "more_body": not ending})

    async def _json(self, content: dict[str, Any], status: int = 200) -> None:
        headers = {"retry-after": "1"} if status == 503 else None
        body = to_json(content, indent=False)
        await Response(body, status, headers, "application/json")(*self._asgi)

    async def _generate(self, conversations: Conversations, asked: Asked) -> None:
        reply = _Reply(conversations.model.project.name, asked)
        count = self._service.metrics.count_token
        async with aclosing(conversations.answer(asked.completion, asked.messages, count)) as texts:
            async for text in texts:
                if asked.streams:
                    opening = [] if self._is_streaming else reply.first()
                    await self._events([*opening, *reply.piece(text)])
        if asked.streams:
            await self._events(reply.last(), b"data: [DONE]\n\n")
        else:
            await self._json(reply.whole())

    async def _read(self, predictor: Predictor, model: LanguageModel, is_chat: bool) -> Asked:
        request = Request(*self._asgi[:2])
        deadline = time.monotonic() + predictor.serving.timeout
        body = await self._service.read_body(predictor, request, deadline)
        return await asyncio.to_thread(read_request, model, body, is_chat)

    async def answer(self, predictor: Predictor, is_chat: bool) -> int:
        """Gives the status to count."""
        require_task(predictor, task_of_route(paths.COMPLETIONS))
        conversations = predictor.conversations
        assert conversations is not None
        try:
            asked = await self._read(predictor, conversations.model, is_chat)
            conversations.fit(asked.completion)
            await while_connected(self._asgi[1], self._generate(conversations, asked))
            return 200
        except ClientDisconnect:
            return CLIENT_LEFT
        except GpuxError as error:
            status = _status_of(error)
            body = openai_error(status, self._service.redactor.text(str(error)), error)
            await (self._events([body], b"\n") if self._is_streaming else self._json(body, status))
            return status


class Completions:
    """An ASGI application, since it must see a client leave before there is any response."""

    def __init__(self, service: Service, is_chat: bool) -> None:
        self._service, self._is_chat = service, is_chat

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._service.request() as counted:
            exchange = _Exchange(self._service, scope, receive, send)
            counted.status = await exchange.answer(counted.predictor, self._is_chat)
