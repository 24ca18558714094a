"""Requests as a client would send them, in the form of each route."""

import mimetypes
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpux_tui.base import limits
from gpux_tui.base.files import read_bounded
from gpux_tui.base.records import to_json
from gpux_tui.inputs.items import EmbeddedFile
from gpux_tui.inputs.text.tokenizing import Text
from gpux_tui.outputs.summaries import json_ready
from gpux_tui.serve import paths

_NEW_TOKENS = 32  # A request for a completion asks for this many.


@dataclass(frozen=True)
class Call:
    path: str
    body: bytes
    content_type: str = "application/json"
    file: Path | None = None  # The body is this file's content, or a form with it.


def json_call(path: str, values: Any) -> Call:
    return Call(path, to_json(json_ready(values), indent=False))


def file_call(path: str, file: Path) -> Call:
    content_type = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
    return Call(path, read_bounded(file, limits.JSON_BYTES), content_type, file)


def image_call(path: str, image: EmbeddedFile) -> Call:
    content_type = mimetypes.guess_type(image.name)[0] or "application/octet-stream"
    return Call(path, image.read(), content_type)


def text_bodies(path: str, text: Text, model: str | None = None) -> list[dict[str, Any]]:
    """Return the bodies that send a text or a pair, in the form of the route that `path` ends in.

    A pair is embedded in two requests.
    """
    texts = [text] if isinstance(text, str) else list(text)
    common: dict[str, Any] = {"model": model} if model else {}
    if path.endswith("/embeddings"):
        # OpenAI's clients ask for base64.
        return [common | {"input": each, "encoding_format": "base64"} for each in texts]
    if path.endswith(paths.RERANK):
        # A lone text is its own document.
        return [common | {"query": texts[0], "documents": [texts[-1]]}]
    if path.endswith("/chat/completions"):
        messages = [{"role": "user", "content": texts[0]}]
        return [common | {"messages": messages, "max_tokens": _NEW_TOKENS}]
    if path.endswith("/completions"):
        return [common | {"prompt": texts[0], "max_tokens": _NEW_TOKENS}]
    if len(texts) == 1:
        return [{"text": texts[0]}]
    return [{"text": texts[0], "text_pair": texts[1]}]


def text_calls(path: str, text: Text, model: str | None = None) -> list[Call]:
    return [json_call(path, body) for body in text_bodies(path, text, model)]
