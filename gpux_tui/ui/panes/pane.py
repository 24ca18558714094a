"""What every pane has: the state from above, background work and a way to fail."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from rich.text import Text
from textual import events
from textual.message import Message
from textual.screen import ModalScreen
from textual.widget import Widget

from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.ui.advice import in_keys
from gpux_tui.ui.background import MEASURE, RELOAD, BackgroundJobs
from gpux_tui.ui.bars import toned
from gpux_tui.ui.messages import Told
from gpux_tui.ui.state import State
from gpux_widgets.frames import Vertical

if TYPE_CHECKING:  # this is on screen before the core is imported
    from gpux_tui.project.project import Project

T = TypeVar("T")
_TALL_FROM = 30  # rows


class Pane(Vertical):
    WIDE_FROM = 100  # columns
    FLAGS: Mapping[str, str] = {}  # its own words for the command line's flags
    first: Widget  # what has the focus when the pane is entered
    state: State

    def __init__(self, tasks: BackgroundJobs) -> None:
        super().__init__()
        self.tasks = tasks
        self.is_current = False
        self._deferred: Callable[[Project], object] | None = None

    def enter(self) -> None:
        self.screen.set_focus(self.first, scroll_visible=False)

    def is_wide(self, width: int) -> bool:
        return width >= self.WIDE_FROM

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(self.is_wide(event.size.width), "-wide")
        self.set_class(event.size.height >= _TALL_FROM, "-tall")

    def send(self, message: Message) -> None:
        # Textual stops a message at its sender, which by default is whoever is calling the pane.
        self.post_message(message.set_sender(self))

    def tell(self, text: str, level: str = "") -> None:
        self.send(Told(self.advice(text).strip(), level))

    def advice(self, text: str) -> str:
        return in_keys(text, self.FLAGS)

    def take(self, state: State, before: State | None) -> None:
        self.state = state
        if before is None or state.opening is not before.opening:
            self._deferred = None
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

    def ask_targets(
        self, chosen: Sequence[str], then: Callable[[list[str]], object], title: str = "Targets"
    ) -> None:
        from gpux_tui.providers.targets import parse_target
        from gpux_tui.ui.target_picker import TargetPicker, usable_providers

        def choose(targets: list[str]) -> None:
            for text in targets:
                parse_target(text)
            then(targets)

        providers = usable_providers(self.state.machine, self.state.project)
        own = self.state.project and self.state.project.target
        offered = [str(own)] if own and own.settings else []
        self.ask(TargetPicker(list(providers) or ["cpu"], chosen, offered, title), choose)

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
            self.tell(f"{busy.label} is still running. Press Escape to cancel it.", "warning")
            return False
        self.tasks.cancel(RELOAD)
        self.tell("")
        self.tasks.start(MEASURE, work, done, self.fail, label, on_cancel)
        return True

    def advised(self, message: object, level: str = "") -> Text:
        """One of the product's own messages, with its advice in terms of this pane's keys."""
        return toned(self.advice(str(message)), level)
