"""A problem in a config, with its place and its remedy."""

from dataclasses import dataclass
from typing import Literal

from gpux_tui.base.text import printable

Severity = Literal["error", "warning", "info"]
KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Fix:
    """Put `replacement` where the diagnostic points. None fills in the inputs and outputs."""

    title: str
    replacement: str | None = None


FILL_PORTS = Fix("Fill inputs and outputs from the model")


@dataclass(frozen=True)
class Diagnostic:
    severity: Severity
    code: str
    cause: str
    remedy: str
    line: int  # from 1, as is the column
    column: int
    start: int  # offsets in the text
    end: int
    fix: Fix | None = None

    @property
    def message(self) -> str:
        return f"{self.cause} {self.remedy}".strip()

    def format(self, file: object) -> str:
        return printable(f"{file}:{self.line}:{self.column}: {self.severity}: {self.message}")

    def to_json(self) -> dict[str, object]:
        shown = ("severity", "line", "column", "code", "message", "remedy")
        return {name: getattr(self, name) for name in shown}
