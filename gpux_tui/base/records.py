"""Stored JSON files. Each carries a `format_version`, and a newer one is never guessed at."""

from pathlib import Path
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import read_bounded, write_atomically


class Record(BaseModel):
    format_version: int = 1


class OtherKind(GpuxError):
    """A file is whole, but is not the kind of record that was asked for."""


R = TypeVar("R", bound=Record)


def to_json(value: Any, indent: bool = True) -> bytes:
    """Strict JSON: NaN and Inf become null."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    if indent:
        options |= orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    return orjson.dumps(value, default=_plain, option=options)


def _plain(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, Path):
        return str(value)
    raise TypeError(f"{type(value).__name__} cannot be converted to JSON")


def write_record(path: Path, record: Record, indent: bool = True) -> None:
    write_atomically(path, to_json(record, indent))


def read_record(path: Path, kind: type[R]) -> R:
    remedy = "It was left as it is; repair it or move it away."
    try:
        content = orjson.loads(read_bounded(path, limits.JSON_BYTES))
    except orjson.JSONDecodeError as error:
        raise GpuxError(f"{path} is damaged, or is not JSON.", remedy) from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int | float):
        raise OtherKind(f"{path} is another kind of JSON file: it has no format_version.", remedy)
    if version > kind.model_fields["format_version"].default:
        raise GpuxError(
            f"{path} has format version {version}, from a newer gpux-tui.",
            "Upgrade gpux-tui to open it.",
        )
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        problems = error.errors()
        lacking = (p["loc"][0] for p in problems if p["type"] == "missing" and len(p["loc"]) == 1)
        if key := next(lacking, None):
            cause = f'{path} is another kind of JSON file: it has no "{key}".'
            raise OtherKind(cause, remedy) from error
        place = ".".join(map(str, problems[0]["loc"]))
        raise GpuxError(f'{path} is damaged: "{place}" is not valid.', remedy) from error
