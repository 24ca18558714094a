"""JSON bodies, and the errors that go back for bad ones."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import shorten
from gpux_tui.generation.completion import BadSetting
from gpux_tui.generation.language_model import PromptTooLong
from gpux_tui.inputs.casting import NotUtf8, parse_json

M = TypeVar("M", bound=BaseModel)


def read_json(body: bytes, remedy: str) -> Any:
    """The body is parsed as bytes, since one emoji makes its text four times as large."""
    try:
        return parse_json(body)
    except NotUtf8:
        raise InputError("The body is not JSON in UTF-8.", remedy) from None


def validated(kind: type[M], given: Any) -> M:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(map(str, first["loc"])) or "The body"
        raise BadSetting(name, first["msg"].removeprefix("Value error, ")) from None


def _is_unset(_name: str, value: object) -> bool:
    return value is None or value == []


def refuse_other_fields(
    given: object,
    kind: type[BaseModel],
    asks_for_nothing: Callable[[str, object], bool] = _is_unset,
    prefix: str = "",
) -> None:
    """Refuse the first field that `kind` does not have. Validation reports any other fault."""
    if not isinstance(given, Mapping):
        return
    for name, value in given.items():
        if name not in kind.model_fields and not asks_for_nothing(name, value):
            raise BadSetting(prefix + shorten(name), "this server does not support it")


def openai_error(status: int, message: str, error: BaseException | None = None) -> dict[str, Any]:
    code = "context_length_exceeded" if isinstance(error, PromptTooLong) else None
    details = {
        "message": message,
        "type": "server_error" if status >= 500 else "invalid_request_error",
        "param": error.name if isinstance(error, BadSetting) else None,
        "code": "invalid_api_key" if status == 401 else code,
    }
    return {"error": details}
