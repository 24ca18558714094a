"""From a conversation to a prompt. A template comes with its model, so it runs in a sandbox."""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.text import shorten

_LONGEST_REPEAT = 100_000
_REMEDY = "Name another template in generation.chat_template, or use the model without one (--raw)."


class _Generation(Extension):
    """Templates mark the assistant's part for training, which changes nothing in the text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(x) if hasattr(x, "__len__") else abs(x) for x in (left, right)]
        if operator == "**" or sizes[0] * sizes[1] > _LONGEST_REPEAT:
            raise SecurityError(f"its result of {operator} may be too large")
        return super().call_binop(context, operator, left, right)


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
        extensions = [loopcontrols, _Generation]
        sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        sandbox.filters["tojson"] = _to_json
        sandbox.globals |= {**special_tokens, "raise_exception": _refuse}
        sandbox.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
        try:
            self._template = sandbox.from_string(source)
        except (TemplateError, RecursionError, SyntaxError) as error:
            raise _unusable(error) from error

    def render(self, messages: Sequence[Mapping[str, Any]], /, **variables: Any) -> str:
        variables = {"add_generation_prompt": True, "tools": None, "documents": None} | variables
        deadline, tracer = time.monotonic() + limits.TEMPLATE_SECONDS, sys.gettrace()

        def watch(*_: object) -> Any:
            """The sandbox has no limit on time, and loops can be nested."""
            if time.monotonic() > deadline:
                raise TimeoutError(f"it takes over {limits.TEMPLATE_SECONDS:g} s")
            return watch

        sys.settrace(watch)
        try:
            return self._template.render(variables, messages=messages)
        except InputError:
            raise
        except Exception as error:
            raise _unusable(error) from error
        finally:
            sys.settrace(tracer)
