"""The requests of OpenAI's chat and text completions. Each field is honoured, or refused."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from gpux_tui.base import limits
from gpux_tui.base.errors import BadSetting
from gpux_tui.base.text import format_size
from gpux_tui.generation.completion import Completion, with_settings
from gpux_tui.generation.language_model import LanguageModel, Message
from gpux_tui.serve.bodies import read_json, refuse_other_fields, validated

# Clients send these fields by habit. Each is accepted with the values that ask for nothing.
_NEUTRAL_VALUES: dict[str, list[object]] = {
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
# These fields only label a request, and have no effect on its answer.
_LABEL_FIELDS = ("user", "metadata", "safety_identifier", "prompt_cache_key")
_BYTES_PER_ESCAPE = 6  # JSON may write a character like \u00e9.


def _join_text_parts(content: object) -> object:
    """Join the content of a message into one text, if it is a list of parts."""
    if not isinstance(content, list):
        return content
    texts = []
    for part in content:
        if not isinstance(part, dict) or not isinstance(part.get("text"), str):
            raise ValueError("only parts of the type text are supported")
        texts.append(part["text"])
    return "\n".join(texts)


def _unwrap_single_prompt(prompt: object) -> object:
    if isinstance(prompt, list) and len(prompt) == 1:
        return prompt[0]
    return prompt


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, BeforeValidator(_join_text_parts)]
    name: str | None = None
    reasoning_content: str | None = None


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _Request(BaseModel):
    """The fields that both routes take. The config's generation section has their defaults."""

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
    prompt: Annotated[str, BeforeValidator(_unwrap_single_prompt)]


@dataclass(frozen=True)
class Asked:
    """A request that has been checked and tokenized."""

    completion: Completion
    messages: list[Message]  # This is empty for a text completion.
    streams: bool
    streams_usage: bool


def _asks_for_nothing(name: str, value: object) -> bool:
    if value is None or name in _LABEL_FIELDS:
        return True
    if name == "logprobs":
        # 0 equals False, but it asks for the log probability of the chosen token.
        return value is False
    return value in _NEUTRAL_VALUES.get(name, [])


def _validate(fields: Any, is_chat: bool) -> ChatRequest | TextRequest:
    schema: type[ChatRequest | TextRequest] = ChatRequest if is_chat else TextRequest
    refuse_other_fields(fields, schema, _asks_for_nothing)
    request = validated(schema, fields)
    refuse_other_fields(
        fields.get("stream_options"), _StreamOptions, _asks_for_nothing, "stream_options."
    )
    for index, message in enumerate(fields.get("messages") or []):
        refuse_other_fields(message, _Message, _asks_for_nothing, f"messages.{index}.")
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


def _template_message(message: _Message) -> Message:
    """Return a message as chat templates expect it. They know "developer" as "system"."""
    fields = message.model_dump(exclude_none=True)
    if message.role == "developer":
        fields["role"] = "system"
    return fields


def _requested_settings(model: LanguageModel, request: _Request) -> dict[str, Any]:
    names = set(type(model.settings).model_fields)
    settings = request.model_dump(include=names)
    if isinstance(request, ChatRequest) and request.max_completion_tokens is not None:
        settings["max_tokens"] = request.max_completion_tokens
    return settings


def read_request(model: LanguageModel, body: bytes, is_chat: bool) -> Asked:
    """Parse, check and tokenize a request. A body that cannot fit the context is not parsed."""
    if len(body) > _BYTES_PER_ESCAPE * model.max_characters:
        raise model.too_long(format_size(len(body)))
    request = _validate(read_json(body, "Send JSON with messages, or with a prompt."), is_chat)
    if isinstance(request, ChatRequest):
        messages = [_template_message(message) for message in request.messages]
        prompt = model.chat_prompt(messages, _template_variables(model, request))
    else:
        messages = []
        prompt = model.text_prompt(request.prompt)
    settings = with_settings(model.settings, _requested_settings(model, request))
    completion = Completion(model, prompt, settings, not is_chat, bool(request.ignore_eos))
    options = request.stream_options or _StreamOptions()
    return Asked(
        completion,
        messages,
        streams=bool(request.stream),
        streams_usage=bool(options.include_usage),
    )
