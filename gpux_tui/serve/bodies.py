"""JSON bodies, and the errors that go back for bad ones."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from gpux_tui.base.errors import BadSetting, InputError
from gpux_tui.base.text import shorten
from gpux_tui.generation.language_model import PromptTooLong
from gpux_tui.inputs.casting import NotUtf8, parse_json

M = TypeVar("M", bound=BaseModel)


def read_json(body: bytes, remedy: str) -> Any:
    """Parse a JSON body. The error gives `remedy` if the body is not text at all."""
    try:
        # The body is not decoded first, since one emoji would make its text four times as large.
        return parse_json(body)
    except NotUtf8:
        raise InputError("The body is not JSON in UTF-8.", remedy) from None


def validated(schema: type[M], fields: Any) -> M:
    """Return the fields as an instance of the schema, or refuse the first one that is wrong."""
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        name = ".".join(str(part) for part in first_error["loc"])
        reason = first_error["msg"].removeprefix("Value error, ")
        raise BadSetting(name or "The body", reason) from None


def _is_unset(_name: str, value: object) -> bool:
    return value is None or value == []


def refuse_other_fields(
    fields: object,
    schema: type[BaseModel],
    is_ignorable: Callable[[str, object], bool] = _is_unset,
    prefix: str = "",
) -> None:
    """Refuse the first field that the schema does not have. Validation reports any other fault."""
    if not isinstance(fields, Mapping):
        return
    for name, value in fields.items():
        if name not in schema.model_fields and not is_ignorable(name, value):
            raise BadSetting(prefix + shorten(name), "this server does not support it")


def _openai_error_code(status: int, error: BaseException | None) -> str | None:
    if status == 401:
        return "invalid_api_key"
    if isinstance(error, PromptTooLong):
        return "context_length_exceeded"
    return None


def openai_error(status: int, message: str, error: BaseException | None = None) -> dict[str, Any]:
    """Return the body of an error response, in the form that OpenAI's clients expect."""
    details = {
        "message": message,
        "type": "server_error" if status >= 500 else "invalid_request_error",
        "param": error.name if isinstance(error, BadSetting) else None,
        "code": _openai_error_code(status, error),
    }
    return {"error": details}
