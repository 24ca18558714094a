"""A chat with a language model, in which every target answers each message."""

from functools import partial

from textual.app import ComposeResult

from gpux_tui.base.errors import explain
from gpux_tui.base.jobs import Job
from gpux_tui.project.project import Project
from gpux_tui.ui.panes.answers.conversation import ChatAnswer, Turn, answer_question
from gpux_tui.ui.panes.answers.input_fields import InputFields
from gpux_tui.ui.panes.answers.targets import ChosenTargets
from gpux_tui.ui.panes.answers.transcript import Transcript
from gpux_tui.ui.panes.answers.view import RUN, AnswerView
from gpux_tui.ui.panes.pane import Pane

_HINT = (
    "Type a message below. With two targets (ctrl+t), both answer side by side, and ≠ marks where "
    "their answers begin to differ. Escape stops an answer."
)


class ChatView(AnswerView):
    DEFAULT_CSS = "ChatView Transcript { height: 1fr; }"
    INPUT_TITLE = "Message"
    INPUT_HINT = "Type, and press Enter"
    HAS_INPUT_BELOW = True
    HIDDEN_ACTIONS = ("record", "pick")

    def __init__(self, pane: Pane, fields: InputFields, targets: ChosenTargets) -> None:
        super().__init__(pane, fields, targets)
        self.transcript = Transcript()

    def compose(self) -> ComposeResult:
        yield self.transcript

    def reset(self) -> None:
        self.transcript.clear(_HINT)

    def open(self, project: Project) -> None:
        self._pane.send(self.Updated())

    def start_again(self) -> None:
        self._pane.tasks.cancel(RUN)
        self.reset()
        self._pane.send(self.Updated())

    def submit(self, project: Project) -> None:
        self._pane.send(self.Updated())
        question = self._fields.text.value.strip()
        if question and RUN in self._pane.tasks.shown:
            self._pane.tell("It is still answering. Press Escape to stop it.")
            return
        self._pane.tell("")
        if question:
            self._fields.fill("")
            self._ask(project, question)

    def _ask(self, project: Project, question: str) -> None:
        jobs = self._pane.tasks
        targets = self._targets_for(project)
        earlier_turns = list(self.transcript.turns)
        show_turn = partial(self.transcript.put, len(earlier_turns))

        def work(job: Job) -> Turn:
            on_update = partial(jobs.post, job, show_turn)
            return answer_question(targets, earlier_turns, question, on_update, job)

        def failed(error: Exception) -> None:
            # The question goes back into its field, unless the user has begun another.
            if not self._fields.text.value:
                self._fields.fill(question)
            failure = ChatAnswer("", note=explain(error), failed=True)
            show_turn(Turn(question, [failure]))

        show_turn(Turn(question))
        jobs.start(RUN, work, show_turn, failed, "Answering")

    def step(self, rows: int) -> None:
        self.transcript.scroll_relative(y=rows, animate=False)

    def show_error(self, message: str) -> None:
        self._pane.tell(message, "error")
