"""The requests of OpenAI's chat and text completions. Each field is honoured, or refused."""

import threading
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from gpux_tui.base import limits
from gpux_tui.base.text import format_size
from gpux_tui.generation.completion import BadSetting, Completion, with_settings
from gpux_tui.generation.language_model import LanguageModel, Message
from gpux_tui.serve.bodies import read_json, refuse_other_fields, validated

# Clients send these fields by habit. Each is accepted with the values that ask for nothing.
_NEUTRAL: dict[str, list[object]] = {
    "n": [1],
    "best_of": [1],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "top_logprobs": [0],
    "echo": [False],
    "suffix": [""],
    "store": [False],
    "service_tier": ["auto", "default"],
    "tools": [[]],
    "functions": [[]],
    "tool_choice": ["none", "auto"],
    "function_call": ["none", "auto"],
    "parallel_tool_calls": [True, False],
    "tool_calls": [[]],
    "annotations": [[]],
    "include_obfuscation": [False],
}
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key")  # no part of an answer
_ESCAPED_BYTES = 6  # of one character in JSON
_LARGE_BYTES = 2**20
_LARGE_BODY = threading.Lock()  # reading one takes several times its size


def _joined_parts(content: object) -> object:
    if not isinstance(content, list):
        return content
    texts = [part.get("text") if isinstance(part, dict) else None for part in content]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("only parts of the type text are supported")
    return "\n".join(map(str, texts))


def _only(prompt: object) -> object:
    return prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, BeforeValidator(_joined_parts)]
    name: str | None = None
    reasoning_content: str | None = None


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _Request(BaseModel):
    """The config's generation section gives whatever is left out."""

    model: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    ignore_eos: bool | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None


class ChatRequest(_Request):
    messages: list[_Message] = Field(min_length=1, max_length=limits.MESSAGES)
    max_completion_tokens: int | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    reasoning_effort: str | None = None


class TextRequest(_Request):
    prompt: Annotated[str, BeforeValidator(_only)]


@dataclass(frozen=True)
class Asked:
    completion: Completion
    messages: list[Message]  # none, for a text to continue
    streams: bool
    streams_usage: bool


def _asks_for_nothing(name: str, value: object) -> bool:
    if name == "logprobs":
        return value is None or value is False  # 0 asks for the chosen token's
    return value is None or name in _LABELS or value in _NEUTRAL.get(name, [])


def _read_fields(given: Any, is_chat: bool) -> ChatRequest | TextRequest:
    kind: type[ChatRequest | TextRequest] = ChatRequest if is_chat else TextRequest
    refuse_other_fields(given, kind, _asks_for_nothing)
    request = validated(kind, given)
    refuse_other_fields(
        given.get("stream_options"), _StreamOptions, _asks_for_nothing, "stream_options."
    )
    for number, message in enumerate(given.get("messages") or []):
        refuse_other_fields(message, _Message, _asks_for_nothing, f"messages.{number}.")
    return request


def _template_variables(model: LanguageModel, request: ChatRequest) -> dict[str, Any]:
    variables = dict(request.chat_template_kwargs or {})
    if "messages" in variables:
        raise BadSetting("chat_template_kwargs", "it cannot replace the messages")
    if request.reasoning_effort is not None:
        if not model.template_reads("reasoning_effort"):
            raise BadSetting("reasoning_effort", "the model's chat template does not use it")
        variables["reasoning_effort"] = request.reasoning_effort
    return variables


def _message(given: _Message) -> Message:
    return given.model_dump(exclude_none=True) | {"role": given.role.replace("developer", "system")}


def _read_request(model: LanguageModel, body: bytes, is_chat: bool) -> Asked:
    request = _read_fields(read_json(body, "Send JSON with messages, or with a prompt."), is_chat)
    chosen = request.model_dump(include=set(type(model.settings).model_fields))
    messages = []
    if isinstance(request, ChatRequest):
        if request.max_completion_tokens is not None:
            chosen["max_tokens"] = request.max_completion_tokens
        messages = [_message(each) for each in request.messages]
        prompt = model.chat_prompt(messages, _template_variables(model, request))
    else:
        prompt = model.text_prompt(request.prompt)
    settings = with_settings(model.settings, chosen)
    completion = Completion(model, prompt, settings, not is_chat, bool(request.ignore_eos))
    options = request.stream_options or _StreamOptions()
    return Asked(completion, messages, bool(request.stream), bool(options.include_usage))


def read_request(model: LanguageModel, body: bytes, is_chat: bool) -> Asked:
    if len(body) > _ESCAPED_BYTES * model.max_characters:
        raise model.too_long(format_size(len(body)))
    with _LARGE_BODY if len(body) > _LARGE_BYTES else nullcontext():
        return _read_request(model, body, is_chat)
