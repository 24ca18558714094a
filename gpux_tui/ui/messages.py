"""What a pane says to those above it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from textual.message import Message

if TYPE_CHECKING:  # the first frame is drawn before these are imported
    from gpux_tui.base.jobs import Job
    from gpux_tui.project.project import Project


@dataclass
class Told(Message):
    """For the activity line."""

    text: str
    level: str = ""


@dataclass
class NodeChosen(Message):
    label: str


@dataclass
class LayersRequested(Message):
    target: str
    adapt: Callable[["Project", "Job"], "Project"]  # to the data that the target was tuned on


@dataclass
class WinnerChosen(Message):
    target: str
    write: Callable[[str], str]  # from the config's text to the text with the winner in it


@dataclass
class ProbeRequested(Message):
    refresh: bool = False
    thorough: bool = False


class EditorChanged(Message):
    pass


class MeasuringToggled(Message):
    pass
