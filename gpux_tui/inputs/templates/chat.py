"""Turning a conversation into a prompt. A template comes with a model, so it runs in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.text import shorten
from gpux_tui.inputs.templates.sandbox import Sandbox, render

_MAX_DATE_FORMAT_LENGTH = 256
_REMEDY = Advice("Name another template in generation.chat_template, or use ", Setting.RAW, ".")


class _GenerationTag(Extension):
    """The tag that marks the assistant's part for training. It changes nothing in the text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)  # This skips the tag's name.
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _format_now(pattern: str) -> str:
    if len(pattern) > _MAX_DATE_FORMAT_LENGTH:
        raise SecurityError("its format for the date is too long")
    return datetime.now().strftime(pattern)


def _refuse_conversation(reason: object) -> NoReturn:
    cause = f"The model's chat template refuses the conversation: {shorten(str(reason), 300)}"
    raise InputError(cause.rstrip(".") + ".")


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Write JSON without escaping HTML, which Jinja's own filter would do."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _unusable(error: Exception) -> GpuxError:
    reason = shorten(str(error) or type(error).__name__, 200).rstrip(".")
    return GpuxError(f"The chat template cannot be used: {reason}.", _REMEDY)


class ChatTemplate:
    """A compiled template, with the settings and names that transformers gives it."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        sandbox = Sandbox(
            {"tojson": _to_json},
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[loopcontrols, _GenerationTag],
        )
        sandbox.globals |= special_tokens
        sandbox.globals |= {"raise_exception": _refuse_conversation, "strftime_now": _format_now}
        try:
            self._template, self.variables = sandbox.load(source)
        except (TemplateError, RecursionError, SyntaxError, ValueError) as error:
            raise _unusable(error) from error

    def render(self, messages: Sequence[Mapping[str, Any]], /, **variables: Any) -> str:
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        try:
            return render(self._template, defaults | variables | {"messages": messages})
        except InputError:  # The template has refused the conversation.
            raise
        except Exception as error:
            raise _unusable(error) from error
