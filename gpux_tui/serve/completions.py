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
from gpux_tui.serve.disconnects import while_connected
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.openai_requests import Asked, read_request
from gpux_tui.serve.request_log import CLIENT_LEFT
from gpux_tui.serve.service import Service
from gpux_tui.serve.task_routes import require_task
from gpux_tui.tasks.catalogue import task_of_route

_Body = dict[str, Any]
_EVENT_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
_DONE_EVENT = b"data: [DONE]\n\n"


def _status_of(error: GpuxError) -> int:
    if isinstance(error, InputError):
        return 400
    if isinstance(error, TimeoutError):
        return 504
    if isinstance(error, Unavailable | WorkerDied):
        return 503
    return 500


class _Reply:
    """Puts a completion into OpenAI's format, as one body or as the chunks of a stream."""

    def __init__(self, model_name: str, asked: Asked) -> None:
        self._completion = asked.completion
        self._is_chat = bool(asked.messages)
        self._streams_usage = asked.streams_usage
        if self._is_chat:
            id_prefix = "chatcmpl"
            kind = "chat.completion.chunk" if asked.streams else "chat.completion"
        else:
            id_prefix = "cmpl"
            kind = "text_completion"
        self._common_fields: _Body = {
            "id": f"{id_prefix}-{secrets.token_hex(12)}",
            "object": kind,
            "created": int(time.time()),
            "model": model_name,
        }

    def _usage(self) -> _Body:
        prompt_tokens = len(self._completion.prompt)
        new_tokens = len(self._completion.token_ids)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": new_tokens,
            "total_tokens": prompt_tokens + new_tokens,
            "prompt_tokens_details": {"cached_tokens": self._completion.cached_tokens},
        }

    def _body(self, chat_key: str, message: dict[str, str], finish_reason: str | None) -> _Body:
        """Return a body with one choice. A chat has the message under `chat_key`."""
        content = {chat_key: message} if self._is_chat else {"text": message.get("content", "")}
        choice = {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
        body = self._common_fields | {"choices": [choice]}
        if self._streams_usage:
            body["usage"] = None
        return body

    def whole(self) -> _Body:
        message = {"role": "assistant", "content": self._completion.text}
        body = self._body("message", message, self._completion.finish_reason)
        return body | {"usage": self._usage()}

    def text_chunks(self, text: str, is_first: bool) -> list[_Body]:
        chunks = []
        if is_first and self._is_chat:
            chunks.append(self._body("delta", {"role": "assistant", "content": ""}, None))
        if text:
            chunks.append(self._body("delta", {"content": text}, None))
        return chunks

    def last_chunks(self) -> list[_Body]:
        chunks = [self._body("delta", {}, self._completion.finish_reason)]
        if self._streams_usage:
            chunks.append(self._common_fields | {"choices": [], "usage": self._usage()})
        return chunks


def _as_event(chunk: _Body) -> bytes:
    return b"data: " + to_json(chunk, indent=False).rstrip() + b"\n\n"


class _Exchange:
    """One request. A stream begins with its first token, so that until then it can be refused."""

    def __init__(self, service: Service, scope: Scope, receive: Receive, send: Send) -> None:
        self._service = service
        self._scope = scope
        self._receive = receive
        self._send = send
        self._is_streaming = False

    async def _send_events(self, chunks: list[_Body], ending: bytes = b"") -> None:
        """Send the chunks as events. With an `ending`, the response ends after that."""
        if not self._is_streaming:
            self._is_streaming = True
            start = {"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS}
            await self._send(start)
        body = b"".join(map(_as_event, chunks)) + ending
        await self._send({"type": "http.response.body", "body": body, "more_body": not ending})

    async def _send_json(self, body: _Body, status: int = 200) -> None:
        headers = {"retry-after": "1"} if status == 503 else None
        response = Response(to_json(body, indent=False), status, headers, "application/json")
        await response(self._scope, self._receive, self._send)

    async def _send_error(self, error: GpuxError, status: int) -> None:
        body = openai_error(status, self._service.redactor.text(str(error)), error)
        if self._is_streaming:
            await self._send_events([body], ending=b"\n")
        else:
            await self._send_json(body, status)

    async def _read(self, predictor: Predictor, model: LanguageModel, is_chat: bool) -> Asked:
        request = Request(self._scope, self._receive)
        deadline = time.monotonic() + predictor.serving.timeout
        body = await self._service.read_body(predictor, request, deadline)
        return await asyncio.to_thread(read_request, model, body, is_chat)

    async def _generate(self, conversations: Conversations, asked: Asked) -> None:
        reply = _Reply(conversations.model.project.name, asked)
        on_token = self._service.metrics.count_token
        texts = conversations.answer(asked.completion, asked.messages, on_token)
        async with aclosing(texts):
            async for text in texts:
                if asked.streams:
                    chunks = reply.text_chunks(text, is_first=not self._is_streaming)
                    await self._send_events(chunks)
        if asked.streams:
            await self._send_events(reply.last_chunks(), ending=_DONE_EVENT)
        else:
            await self._send_json(reply.whole())

    async def answer(self, predictor: Predictor, is_chat: bool) -> int:
        """Answer the request, and return the status that the metrics count for it."""
        require_task(predictor, task_of_route(paths.COMPLETIONS))
        conversations = predictor.conversations
        assert conversations is not None
        try:
            asked = await self._read(predictor, conversations.model, is_chat)
            conversations.fit(asked.completion)
            await while_connected(self._receive, self._generate(conversations, asked))
        except ClientDisconnect:
            return CLIENT_LEFT
        except GpuxError as error:
            status = _status_of(error)
            await self._send_error(error, status)
            return status
        return 200


class Completions:
    """A route that is an ASGI application, since it must see a client leave before it responds."""

    def __init__(self, service: Service, is_chat: bool) -> None:
        self._service = service
        self._is_chat = is_chat

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._service.request() as counted:
            exchange = _Exchange(self._service, scope, receive, send)
            counted.status = await exchange.answer(counted.predictor, self._is_chat)
