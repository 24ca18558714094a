"""Protobuf's text format, written from dictionaries."""

import json
from collections.abc import Iterator
from typing import Any

# A list is a repeated field, a tuple is a list of numbers, and a field that is None is left out.
ProtoMessage = dict[str, Any]


class EnumValue(str):
    """The name of an enum's value, which is written without quotes."""


def _field_lines(name: str, value: Any) -> Iterator[str]:
    if value is None:
        return
    if isinstance(value, list):
        for item in value:
            yield from _field_lines(name, item)
    elif isinstance(value, dict):
        yield f"{name} {{"
        for line in _message_lines(value):
            yield f"  {line}"
        yield "}"
    elif isinstance(value, EnumValue):
        yield f"{name}: {value}"
    else:
        # Strings, numbers and lists of numbers are written as in JSON.
        yield f"{name}: {json.dumps(value, ensure_ascii=False)}"


def _message_lines(message: ProtoMessage) -> Iterator[str]:
    for name, value in message.items():
        yield from _field_lines(name, value)


def to_text_proto(message: ProtoMessage) -> str:
    return "".join(f"{line}\n" for line in _message_lines(message))
