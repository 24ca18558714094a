"""What a server says of itself: as a line of its log, or as JSON for the program that ran it."""

from typing import Literal

from pydantic import BaseModel

TOKEN_VARIABLE = "GPUX_TOKEN"


class ServerEvent(BaseModel):
    event: Literal["ready", "reloaded", "warning", "error", "output"]
    message: str
    url: str | None = None  # when it is ready

    def __str__(self) -> str:
        is_trouble = self.event in ("warning", "error")
        return f"{self.event}: {self.message}" if is_trouble else self.message
