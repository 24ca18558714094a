"""Messages that name a setting, which each front words for itself.

The core writes `Advice("Use fewer rows with ", Setting.LIMIT, ".")`. The command line shows the
setting as a flag, and a pane as one of its keys. Anywhere else the message is an ordinary string
that names the key in gpux.yml, which is true on every front.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Self


class Setting(Enum):
    """Something that a user can set. Its value is the wording that suits any front."""

    BUDGET = "the time budget"
    CALIBRATION = "runtime.calibration in gpux.yml"
    COLUMN = "evaluation.columns in gpux.yml"
    DATA = "evaluation.data in gpux.yml"
    DIM = "benchmark.dims in gpux.yml"
    FILE = "the file to pull"
    HOST = "serving.host in gpux.yml"
    INPUT = "benchmark.input in gpux.yml"
    INPUTS = "tuning.inputs in gpux.yml"
    INSTALL = "the option to install it"
    LABEL = "evaluation.labels in gpux.yml"
    LABELS_ARE = "evaluation.labels_are in gpux.yml"
    LIMIT = "evaluation.limit in gpux.yml"
    MAX_DROP = "evaluation.max_drop in gpux.yml"
    MAX_KL = "evaluation.max_kl in gpux.yml"
    METRIC = "evaluation.metric in gpux.yml"
    MIN_AGREEMENT = "evaluation.min_agreement in gpux.yml"
    OUTPUT = "the output folder"
    PACKAGE = "the packages"
    PAIR = "a second text"
    PART = "the option for a part"
    PORT = "serving.port in gpux.yml"
    PYTHON = "the path of a Python"
    RAW = "a raw prompt"
    RUNS = "benchmark.runs in gpux.yml"
    TARGET = "benchmark.targets in gpux.yml"
    TASK = "task in gpux.yml"
    TRUST = "your consent (trust=True in Python)"
    WARMUP = "benchmark.warmup in gpux.yml"

    def set_to(self, value: str) -> "Assignment":
        return Assignment(self, value)


@dataclass(frozen=True)
class Assignment:
    """A setting with the value to give it, such as the column `text=sentence`."""

    setting: Setting
    value: str


class Command(Enum):
    """A command that has a counterpart in the workbench."""

    LIST_PROVIDERS = "gpux providers"
    PROBE_PROVIDERS = "gpux providers --refresh"


@dataclass(frozen=True)
class CommandLineHint:
    """Words that only the command line shows, since no other front has the flag that they name."""

    value: str


Reference = Setting | Assignment | Command | CommandLineHint
Wording = Callable[[Reference], str]


def general_wording(reference: Reference) -> str:
    if isinstance(reference, CommandLineHint):
        return ""
    if isinstance(reference, Assignment):
        return f"{reference.setting.value} as {reference.value}"
    return str(reference.value)


class Advice(str):
    """A string that remembers the settings in it. `+` keeps them, but an f-string does not."""

    parts: tuple[str | Reference, ...]

    def __new__(cls, *parts: str | Reference) -> Self:
        flat: list[str | Reference] = []
        for part in parts:
            if isinstance(part, Advice):
                flat.extend(part.parts)
            else:
                flat.append(part)
        advice = super().__new__(cls, _spell(flat, general_wording))
        advice.parts = tuple(flat)
        return advice

    def __str__(self) -> str:
        return self

    def __add__(self, other: str) -> "Advice":
        return Advice(self, other)

    def __radd__(self, other: str) -> "Advice":
        return Advice(other, self)


def _spell(parts: Iterable[str | Reference], wording: Wording) -> str:
    return "".join(part if isinstance(part, str) else wording(part) for part in parts)


def join_advice(texts: Iterable[str], separator: str = " ") -> Advice:
    """Join the texts that are not empty, and keep the settings in them."""
    parts: list[str] = []
    for text in filter(None, texts):
        if parts:
            parts.append(separator)
        parts.append(text)
    return Advice(*parts)


def worded(text: str, wording: Wording) -> str:
    """Return the text with its settings in a front's own words."""
    if isinstance(text, Advice):
        return _spell(text.parts, wording)
    return text
