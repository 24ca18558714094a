"""The requests of OpenAI's chat and text completions."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from gpux_tui.base import limits
from gpux_tui.running.completion import Completion, with_settings
from gpux_tui.serve.bodies import read_json, validated
from gpux_tui.tasks.generate import LanguageModel, Message

_UNSUPPORTED: dict[str, object] = {
    "n": 1,
    "best_of": 1,
    "response_format": {"type": "text"},
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "logit_bias", "logprobs")),
    **dict.fromkeys(("top_logprobs", "tools", "functions", "echo", "suffix", "audio")),
}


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


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _Request(BaseModel):
    """The config's generation section gives whatever is left out."""

    model: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None


class ChatRequest(_Request):
    messages: list[_Message] = Field(min_length=1, max_length=limits.MESSAGES)
    max_completion_tokens: int | None = None


class TextRequest(_Request):
    prompt: Annotated[str, BeforeValidator(_only)]


@dataclass(frozen=True)
class Asked:
    completion: Completion
    messages: list[Message]  # none, for a text to continue
    streams: bool
    streams_usage: bool


def read_request(model: LanguageModel, body: bytes, is_chat: bool) -> Asked:
    given = read_json(body, "Send JSON with messages, or with a prompt.")
    kind: type[ChatRequest | TextRequest] = ChatRequest if is_chat else TextRequest
    request = validated(kind, given, _UNSUPPORTED)
    chosen = request.model_dump(include=set(type(model.settings).model_fields))
    messages = []
    if isinstance(request, ChatRequest):
        if request.max_completion_tokens is not None:
            chosen["max_tokens"] = request.max_completion_tokens
        messages = [
            {"role": each.role.replace("developer", "system"), "content": each.content}
            for each in request.messages
        ]
        prompt = model.chat_prompt(messages)
    else:
        prompt = model.text_prompt(request.prompt)
    completion = Completion(model, prompt, with_settings(model.settings, chosen), not is_chat)
    options = request.stream_options or _StreamOptions()
    return Asked(completion, messages, bool(request.stream), bool(options.include_usage))
