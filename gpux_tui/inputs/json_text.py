"""Parsing JSON that a user gives, within limits and with errors that say what to do."""

import codecs
import json
from typing import Any

import orjson

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError

# Strict JSON lacks these words, but Python's json module writes and reads them.
_NOT_FINITE_WORDS = ("NaN", "Infinity")


class NotUtf8(InputError):
    """What was given as JSON is not even text."""


def parse_json(content: bytes | str) -> Any:
    if isinstance(content, bytes):
        content = content.removeprefix(codecs.BOM_UTF8)
    _require_few_values(content)
    try:
        return _loads(content)
    except RecursionError:
        raise _too_deep() from None
    except json.JSONDecodeError as error:
        raise _explain(error) from None


def _count(content: bytes | str, sign: str) -> int:
    if isinstance(content, str):
        return content.count(sign)
    return content.count(sign.encode())


def _require_few_values(content: bytes | str) -> None:
    """Count the brackets and commas first, since parsing can take thirty times a text's memory."""
    if len(content) <= limits.JSON_LISTS:
        return
    list_count = _count(content, "[") + _count(content, "{")
    if list_count > limits.JSON_LISTS or _count(content, ",") > limits.JSON_VALUES:
        raise InputError(
            f"The JSON is over the limit of {limits.JSON_VALUES:,} values or "
            f"{limits.JSON_LISTS:,} lists.",
            "Give a large tensor as a .npy file, or to a server as a binary tensor.",
        )


def _loads(content: bytes | str) -> Any:
    """Parse strict JSON, in which NaN and Infinity are allowed too."""
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError as error:
        at_error = error.doc[error.pos : error.pos + len("-Infinity")]
        if not at_error.lstrip("-").startswith(_NOT_FINITE_WORDS):
            raise
        text = error.doc
    # The rest must still be strict. Each word becomes a zero of its width, so errors keep their
    # columns.
    strict_text = text
    for word in _NOT_FINITE_WORDS:
        strict_text = strict_text.replace(word, "0".ljust(len(word)))
    orjson.loads(strict_text)
    del strict_text  # It may be large.
    return json.loads(text)


def _too_deep() -> InputError:
    cause = f"The JSON nests deeper than the limit of {limits.JSON_DEPTH}."
    return InputError(cause, "Give each input as a nested list of values.")


def _explain(error: json.JSONDecodeError) -> InputError:
    if "depth" in error.msg or "recursion" in error.msg:
        return _too_deep()
    remedy = 'Write it like {"x": [[1, 2]]}.'
    if "UTF-8" in error.msg:
        return NotUtf8("Not valid JSON: it is not UTF-8 text.", remedy)
    cause = f"Not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}."
    return InputError(cause, remedy)
