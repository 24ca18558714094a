"""The messages that panes send up to the controller and the app."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from textual.message import Message

if TYPE_CHECKING:  # The first frame is drawn before these are imported.
    from gpux_tui.base.jobs import Job
    from gpux_tui.project.project import Project


@dataclass
class Told(Message):
    """A pane has a message for the activity line."""

    text: str
    level: str = ""


@dataclass
class NodeChosen(Message):
    label: str
    part: str | None = None


@dataclass
class LayersRequested(Message):
    target: str
    # This adapts the project to the data that the target was tuned on.
    adapt: Callable[["Project", "Job"], "Project"]


@dataclass
class WinnerChosen(Message):
    target: str
    write: Callable[[str], str]  # This returns the config's text with the winner written into it.


@dataclass
class ProbeRequested(Message):
    refresh: bool = False
    thorough: bool = False


class EditorChanged(Message):
    pass


class MeasuringToggled(Message):
    pass
