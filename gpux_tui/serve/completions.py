"""OpenAI's chat and text completions, whole or as server-sent events."""

import asyncio
import secrets
import time
from contextlib import aclosing

from gpux_tui.generation.conversations import Conversations
from gpux_tui.serve import paths
from gpux_tui.serve.disconnects import while_connected
from gpux_tui.serve.exchange import DONE_EVENT, Body, Exchange
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.openai_requests import Asked, read_request
from gpux_tui.serve.task_routes import require_task
from gpux_tui.tasks.catalogue import task_of_route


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
        self._common_fields: Body = {
            "id": f"{id_prefix}-{secrets.token_hex(12)}",
            "object": kind,
            "created": int(time.time()),
            "model": model_name,
        }

    def _usage(self) -> Body:
        prompt_tokens = len(self._completion.prompt)
        new_tokens = len(self._completion.token_ids)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": new_tokens,
            "total_tokens": prompt_tokens + new_tokens,
            "prompt_tokens_details": {"cached_tokens": self._completion.cached_tokens},
        }

    def _body(self, chat_key: str, message: dict[str, str], finish_reason: str | None) -> Body:
        """Return a body with one choice. A chat has the message under `chat_key`."""
        content = {chat_key: message} if self._is_chat else {"text": message.get("content", "")}
        choice = {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
        body = self._common_fields | {"choices": [choice]}
        if self._streams_usage:
            body["usage"] = None
        return body

    def whole(self) -> Body:
        message = {"role": "assistant", "content": self._completion.text}
        body = self._body("message", message, self._completion.finish_reason)
        return body | {"usage": self._usage()}

    def text_chunks(self, text: str, is_first: bool) -> list[Body]:
        chunks = []
        if is_first and self._is_chat:
            chunks.append(self._body("delta", {"role": "assistant", "content": ""}, None))
        if text:
            chunks.append(self._body("delta", {"content": text}, None))
        return chunks

    def last_chunks(self) -> list[Body]:
        chunks = [self._body("delta", {}, self._completion.finish_reason)]
        if self._streams_usage:
            chunks.append(self._common_fields | {"choices": [], "usage": self._usage()})
        return chunks


async def _generate(exchange: Exchange, conversations: Conversations, asked: Asked) -> None:
    reply = _Reply(conversations.model.project.name, asked)
    on_token = exchange.service.metrics.count_token
    texts = conversations.answer(asked.completion, asked.messages, on_token)
    async with aclosing(texts):
        async for text in texts:
            if asked.streams:
                chunks = reply.text_chunks(text, is_first=not exchange.is_streaming)
                await exchange.send_events(chunks)
    if asked.streams:
        await exchange.send_events(reply.last_chunks(), ending=DONE_EVENT)
    else:
        await exchange.send_json(reply.whole())


async def answer_completion(is_chat: bool, exchange: Exchange, predictor: Predictor) -> None:
    require_task(predictor, task_of_route(paths.COMPLETIONS))
    conversations = predictor.conversations
    assert conversations is not None
    deadline = time.monotonic() + predictor.serving.timeout
    body = await exchange.service.read_body(predictor, exchange.request, deadline)
    asked = await asyncio.to_thread(read_request, conversations.model, body, is_chat)
    conversations.fit(asked.completion)
    await while_connected(exchange.request.receive, _generate(exchange, conversations, asked))
