"""The type of a record's field that may hold advice."""

from typing import Annotated, Any

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from gpux_tui.base.advice import Advice


def _keep_advice(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, Advice) else validate(value)


# In a field of the type `str`, pydantic would copy advice to a plain string.
AdviceText = Annotated[str, WrapValidator(_keep_advice)]
