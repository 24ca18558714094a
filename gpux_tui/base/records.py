"""Stored JSON files. Each carries a `format_version`, and a newer one is never guessed at."""

from pathlib import Path
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import read_bounded, write_atomically

_REMEDY = "It was left as it is; repair it or move it away."


class Record(BaseModel):
    format_version: int = 1


class OtherKind(GpuxError):
    """A file is whole, but is not the kind of record that was asked for."""


R = TypeVar("R", bound=Record)


def to_json(value: Any, indent: bool = True) -> bytes:
    """Serialize a value as strict JSON, in which NaN and Inf become null."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    if indent:
        options |= orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    return orjson.dumps(value, default=_to_serializable, option=options)


def _to_serializable(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, Path):
        return str(value)
    raise TypeError(f"{type(value).__name__} cannot be converted to JSON")


def write_record(path: Path, record: Record, indent: bool = True) -> None:
    write_atomically(path, to_json(record, indent))


def read_record(path: Path, kind: type[R]) -> R:
    """Read a stored record. Raise if it is damaged, of another kind, or from a newer release."""
    try:
        content = orjson.loads(read_bounded(path, limits.JSON_BYTES))
    except orjson.JSONDecodeError as error:
        raise GpuxError(f"{path} is damaged, or is not JSON.", _REMEDY) from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int | float):
        raise OtherKind(f"{path} is another kind of JSON file: it has no format_version.", _REMEDY)
    newest_known_version = kind.model_fields["format_version"].default
    if version > newest_known_version:
        raise GpuxError(
            f"{path} has format version {version}, from a newer gpux-tui.",
            "Upgrade gpux-tui to open it.",
        )
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        raise _explain_invalid(path, error) from error


def _explain_invalid(path: Path, error: ValidationError) -> GpuxError:
    """Tell another kind of record, which lacks a top-level key, from a damaged one."""
    problems = error.errors()
    for problem in problems:
        if problem["type"] == "missing" and len(problem["loc"]) == 1:
            key = problem["loc"][0]
            return OtherKind(f'{path} is another kind of JSON file: it has no "{key}".', _REMEDY)
    key_path = ".".join(str(key) for key in problems[0]["loc"])
    return GpuxError(f'{path} is damaged: "{key_path}" is not valid.', _REMEDY)
