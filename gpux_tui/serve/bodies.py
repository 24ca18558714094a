"""JSON bodies, and the errors that go back for bad ones."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from gpux_tui.base.errors import InputError
from gpux_tui.data.casting import NotUtf8, parse_json
from gpux_tui.running.completion import BadSetting
from gpux_tui.tasks.generate import PromptTooLong

M = TypeVar("M", bound=BaseModel)


def read_json(body: bytes, remedy: str) -> Any:
    """The body is parsed as bytes, since one emoji makes its text four times as large."""
    try:
        return parse_json(body)
    except NotUtf8:
        raise InputError("The body is not JSON in UTF-8.", remedy) from None


def validated(kind: type[M], given: Any, unsupported: Mapping[str, object] | None = None) -> M:
    """`unsupported` keys would change the answer. Each may have the value that asks for nothing."""
    try:
        request = kind.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(map(str, first["loc"])) or "The body"
        raise BadSetting(name, first["msg"].removeprefix("Value error, ")) from None
    for name, neutral in (unsupported or {}).items():
        if given.get(name) and given[name] != neutral:
            raise BadSetting(name, "this server does not support it")
    return request


def openai_error(status: int, message: str, error: BaseException | None = None) -> dict[str, Any]:
    code = "context_length_exceeded" if isinstance(error, PromptTooLong) else None
    details = {
        "message": message,
        "type": "server_error" if status >= 500 else "invalid_request_error",
        "param": error.name if isinstance(error, BadSetting) else None,
        "code": "invalid_api_key" if status == 401 else code,
    }
    return {"error": details}
