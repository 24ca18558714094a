"""The settings that a model and the files beside it give to a new project."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Keys = dict[str, Any]


@dataclass
class Inferred:
    task: str | None = None
    labels: dict[str, list[str]] = field(default_factory=dict)  # The keys are names of outputs.
    preprocessing: Keys = field(default_factory=dict)
    postprocessing: Keys = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)  # The model is timed at these sizes.
    decoder: Path | None = None
    transcription: Keys = field(default_factory=dict)

    @property
    def unsupported(self) -> list[str]:
        return [
            *self.preprocessing.get("unsupported", ()),
            *self.postprocessing.get("unsupported", ()),
        ]


def add_unsupported(keys: Keys, reasons: Iterable[str]) -> None:
    for reason in reasons:
        keys.setdefault("unsupported", []).append(reason)
