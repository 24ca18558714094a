"""A problem in a config, with its position and its remedy."""

from dataclasses import dataclass
from typing import Literal

from gpux_tui.base.advice import Advice, join_advice
from gpux_tui.base.text import printable

Severity = Literal["error", "warning", "info"]
KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Fix:
    """A quick fix, which puts `replacement` where the diagnostic points.

    A fix with no replacement fills in the inputs and outputs from the model.
    """

    title: str
    replacement: str | None = None


FILL_PORTS = Fix("Fill inputs and outputs from the model")


@dataclass(frozen=True)
class Diagnostic:
    severity: Severity
    code: str
    cause: str
    remedy: str
    line: int  # Lines and columns count from 1.
    column: int
    start: int  # The start and the end are offsets in the text.
    end: int
    fix: Fix | None = None

    @property
    def message(self) -> Advice:
        return join_advice([self.cause, self.remedy])

    def format(self, file: object) -> Advice:
        """Return one line in the form that compilers use, with control characters spelled out."""
        line = Advice(f"{file}:{self.line}:{self.column}: {self.severity}: ", self.message)
        parts = [printable(part) if isinstance(part, str) else part for part in line.parts]
        return Advice(*parts)

    def to_json(self) -> dict[str, object]:
        return {
            "severity": self.severity,
            "line": self.line,
            "column": self.column,
            "code": self.code,
            "message": self.message,
            "remedy": self.remedy,
        }
