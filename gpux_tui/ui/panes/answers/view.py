"""What the Run pane asks of the view that shows a model's answers."""

from textual.message import Message

from gpux_tui.project.project import Project
from gpux_tui.ui.panes.answers.input_fields import InputFields
from gpux_tui.ui.panes.answers.targets import ChosenTargets, ProjectTargets
from gpux_tui.ui.panes.pane import Pane
from gpux_widgets.frames import Vertical

RUN = "run"  # The background job that makes the answers is in this group.


class AnswerView(Vertical):
    """Sends what is in the fields to each target, and shows the answers side by side."""

    DEFAULT_CSS = "AnswerView { height: 1fr; display: none; }"
    INPUT_TITLE: str
    INPUT_HINT: str
    HAS_INPUT_BELOW = False
    HIDDEN_ACTIONS: tuple[str, ...]  # These actions of the pane do not apply to the view.

    class Updated(Message):
        """The view has something new, so it should be on screen in place of an evaluation."""

    def __init__(self, pane: Pane, fields: InputFields, targets: ChosenTargets) -> None:
        super().__init__()
        self._pane = pane
        self._fields = fields
        self._targets = targets

    def _targets_for(self, project: Project) -> ProjectTargets:
        return self._targets.for_project(project, self._pane.state.opening)

    def reset(self) -> None:
        """Forget the old project, since another is being opened."""
        raise NotImplementedError

    def open(self, project: Project) -> None:
        """React to the project's files having been read, for the first time or after a change."""
        raise NotImplementedError

    def takes_pairs(self, project: Project) -> bool:
        return False

    def submit(self, project: Project) -> None:
        """Start to answer what is in the fields."""
        raise NotImplementedError

    def follow_targets(self) -> None:
        """React to a new choice of targets."""

    def step(self, rows: int) -> None:
        """Move down through the answers, or up for a negative number."""
        raise NotImplementedError

    def show_error(self, message: str) -> None:
        raise NotImplementedError
