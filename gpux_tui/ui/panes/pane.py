"""What every pane has: the state from above, background work and a way to fail."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from rich.text import Text
from textual import events
from textual.containers import Vertical
from textual.message import Message
from textual.screen import ModalScreen
from textual.widget import Widget

from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.targets import parse_target
from gpux_tui.ui.bars import safe, tone
from gpux_tui.ui.dialogs import TargetForm
from gpux_tui.ui.messages import Told
from gpux_tui.ui.state import State
from gpux_tui.ui.tasks import MEASURE, RELOAD, Tasks

T = TypeVar("T")


class Pane(Vertical):
    WIDE_FROM = 100  # columns
    first: Widget  # what has the focus when the pane is entered
    state: State

    def __init__(self, tasks: Tasks) -> None:
        super().__init__()
        self.tasks = tasks
        self._deferred: Callable[[Project], object] | None = None

    def enter(self) -> None:
        self.screen.set_focus(self.first, scroll_visible=False)

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width >= self.WIDE_FROM, "-wide")

    def send(self, message: Message) -> None:
        # Textual stops a message at its sender, which by default is whoever is calling the pane.
        self.post_message(message.set_sender(self))

    def tell(self, text: str, level: str = "") -> None:
        self.send(Told(text, level))

    def take(self, state: State, before: State | None) -> None:
        self.state = state
        if before is None or state.opening is not before.opening:
            self.reset()
        elif state.machine is not before.machine:
            self.on_machine()
        elif state.snapshot is not before.snapshot and not (before.project and state.problem):
            self.on_project()

    def reset(self) -> None:
        """Another project is being opened."""

    def on_machine(self) -> None:
        """A probe has finished."""

    def on_project(self) -> None:
        """The project was read: for the first time, well or not, or again and well."""
        deferred, self._deferred = self._deferred, None
        if deferred:
            self.when_open(deferred)

    def when_open(self, act: Callable[[Project], object]) -> None:
        """Act on the last good project: now, or as soon as it has been read."""
        if self.state.project:
            self.attempt(act, self.state.project)
        elif self.state.problem:
            self.fail(GpuxError(self.state.problem))
        else:
            self._deferred = act

    def fail(self, error: Exception) -> None:
        self.tell(explain(error), "error")

    def attempt(self, act: Callable[[T], object], argument: T) -> None:
        try:
            act(argument)
        except (GpuxError, OSError) as error:
            self.fail(error)

    def ask(self, dialog: ModalScreen[T | None], then: Callable[[T], object]) -> None:
        self.app.push_screen(
            dialog, lambda answer: None if answer is None else self.attempt(then, answer)
        )

    def ask_targets(self, chosen: Sequence[str], then: Callable[[list[str]], object]) -> None:
        def choose(targets: list[str]) -> None:
            for text in targets:
                parse_target(text)
            then(targets)

        known: list[str] = []
        if machine := self.state.machine:
            others = (
                s for s in machine.states if s.status == "broken" or s != machine.state_of(s.name)
            )
            known += map(str, machine.ready_targets())
            known += (f"{s.name}@{s.env}" for s in others if s.runtime)
            for state in machine.states:  # the other runtimes, where the model has a file for one
                suffix, project = PROVIDERS[state.name].suffix, self.state.project
                is_usual = state.status == "ready" and state == machine.state_of(state.name)
                is_other = is_usual and project and not PROVIDERS[state.name].runs_onnx
                if is_other and project and project.model.path.with_suffix(suffix).exists():
                    known.append(state.name)
        self.ask(TargetForm(known, chosen), choose)

    def work(
        self, group: str, work: Callable[[Job], T], done: Callable[[T], object], label: str = ""
    ) -> None:
        """Start work in the background, in place of any of its group."""
        self.tasks.start(group, work, done, self.fail, label)

    def measure(
        self,
        label: str,
        work: Callable[[Job], T],
        done: Callable[[T], object],
        on_cancel: Callable[[], object] | None = None,
    ) -> bool:
        """Start work that needs the machine to itself, unless some is running."""
        if busy := self.tasks.running.get(MEASURE):
            self.tell(f"{busy.label} is still running; Escape cancels it.", "warning")
            return False
        self.tasks.cancel(RELOAD)
        self.tell("")
        self.tasks.start(MEASURE, work, done, self.fail, label, on_cancel)
        return True

    def toned(self, text: object, level: str) -> Text:
        return safe(text, tone(self.app, level) if level else "")
