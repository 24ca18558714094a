"""The events that a server reports: as lines of its log, or as JSON for a parent process."""

from typing import Literal

from pydantic import BaseModel

TOKEN_VARIABLE = "GPUX_TOKEN"


class ServerEvent(BaseModel):
    event: Literal["ready", "reloaded", "warning", "error", "output"]
    message: str
    url: str | None = None  # Only the event "ready" has one.

    def __str__(self) -> str:
        if self.event in ("warning", "error"):
            return f"{self.event}: {self.message}"
        return self.message
