"""From a conversation to a prompt. A template comes with its model, so it runs in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.text import shorten
from gpux_tui.inputs.templates.sandbox import Sandbox, render

_LONGEST_DATE_FORMAT = 256
_REMEDY = "Name another template in generation.chat_template, or use the model without one (--raw)."


class _Generation(Extension):
    """Templates mark the assistant's part for training, which changes nothing in the text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _format_now(pattern: str) -> str:
    if len(pattern) > _LONGEST_DATE_FORMAT:
        raise SecurityError("its format for the date is too long")
    return datetime.now().strftime(pattern)


def _refuse(reason: object) -> NoReturn:
    cause = f"The model's chat template refuses the conversation: {shorten(str(reason), 300)}"
    raise InputError(cause.rstrip(".") + ".")


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _unusable(error: Exception) -> GpuxError:
    reason = shorten(str(error) or type(error).__name__, 200).rstrip(".")
    return GpuxError(f"The chat template cannot be used: {reason}.", _REMEDY)


class ChatTemplate:
    """With the settings and names that transformers gives a template."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        sandbox = Sandbox(
            {"tojson": _to_json},
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[loopcontrols, _Generation],
        )
        sandbox.globals |= special_tokens
        sandbox.globals |= {"raise_exception": _refuse, "strftime_now": _format_now}
        try:
            self._template, self.variables = sandbox.load(source)
        except (TemplateError, RecursionError, SyntaxError, ValueError) as error:
            raise _unusable(error) from error

    def render(self, messages: Sequence[Mapping[str, Any]], /, **variables: Any) -> str:
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        try:
            return render(self._template, {**defaults, **variables, "messages": messages})
        except InputError:
            raise
        except Exception as error:
            raise _unusable(error) from error
