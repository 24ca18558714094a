"""What every pane has: the state from above, background work and a way to fail."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from rich.text import Text
from textual import events
from textual.message import Message
from textual.screen import ModalScreen
from textual.widget import Widget

from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.ui.advice import SettingWords, in_keys
from gpux_tui.ui.background import MEASURE, RELOAD, BackgroundJobs
from gpux_tui.ui.bars import toned
from gpux_tui.ui.messages import Told
from gpux_tui.ui.state import State
from gpux_widgets.frames import Vertical

if TYPE_CHECKING:  # This module is on screen before the core is imported.
    from gpux_tui.project.project import Project

T = TypeVar("T")
_MIN_TALL_HEIGHT = 30


class Pane(Vertical):
    WIDE_FROM = 100  # From this width on, the pane has the CSS class -wide.
    SETTING_WORDS: SettingWords = {}  # These name the settings that the pane's own keys set.
    first: Widget  # This widget gets the focus when the pane is entered.
    state: State

    def __init__(self, background: BackgroundJobs) -> None:
        super().__init__()
        self.tasks = background
        self.is_current = False
        self._deferred: Callable[[Project], object] | None = None

    def enter(self) -> None:
        self.screen.set_focus(self.first, scroll_visible=False)

    def is_wide(self, width: int) -> bool:
        return width >= self.WIDE_FROM

    @property
    def is_tall(self) -> bool:
        return self.has_class("-tall")

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(self.is_wide(event.size.width), "-wide")
        self.set_class(event.size.height >= _MIN_TALL_HEIGHT, "-tall")

    def send(self, message: Message) -> None:
        # Textual stops a message at its sender, which by default is whoever is calling the pane.
        self.post_message(message.set_sender(self))

    def tell(self, text: str, level: str = "") -> None:
        """Put a message on the activity line."""
        self.send(Told(self.advice(text).strip(), level))

    def advice(self, text: str) -> str:
        """Reword a message's advice in terms of this pane's keys."""
        return in_keys(text, self.SETTING_WORDS)

    def advised(self, message: object, level: str = "") -> Text:
        """Reword a message's advice for this pane, and give it the colour of its level."""
        return toned(self.advice(str(message)), level)

    def take(self, state: State, before: State | None) -> None:
        """Store the new state, and call the hook that suits what has changed."""
        self.state = state
        if before is None or state.opening is not before.opening:
            self._deferred = None
            self.reset()
        elif state.machine is not before.machine:
            self.on_machine()
        elif state.snapshot is not before.snapshot:
            keeps_old_project = bool(before.project and state.problem)
            if not keeps_old_project:
                self.on_project()

    def reset(self) -> None:
        """Forget the old project, since another is being opened."""

    def on_machine(self) -> None:
        """React to a probe that has finished."""

    def on_project(self) -> None:
        """React to the project's files having been read.

        This is not called for files with an error, if there is an earlier project to keep using.
        """
        deferred = self._deferred
        self._deferred = None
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

    def when_trusted(self, act: Callable[[Project], object]) -> None:
        """Do as `when_open` does, but ask first if the project has a task file that may not run."""
        self.when_open(partial(self._ask_for_consent, act))

    def _ask_for_consent(self, act: Callable[[Project], object], project: Project) -> None:
        from gpux_tui.project.trust import is_trusted, trusting
        from gpux_tui.ui.consent import TRUST, consent_dialog

        if project.task_code is None or is_trusted(project):
            act(project)
            return

        def go_on(answer: str) -> None:
            # Without consent the work still starts, since not all of it needs the file.
            job = Job(on_warning=partial(self.tell, level="warning"))
            act(trusting(project, job) if answer == TRUST else project)

        self.ask(consent_dialog(project.task_code), go_on)

    def fail(self, error: Exception) -> None:
        self.tell(explain(error), "error")

    def attempt(self, act: Callable[[T], object], argument: T) -> None:
        """Call `act`, and show any expected error in the pane."""
        try:
            act(argument)
        except (GpuxError, OSError) as error:
            self.fail(error)

    def ask(self, dialog: ModalScreen[T | None], then: Callable[[T], object]) -> None:
        """Open a dialog, and pass its answer to `then` unless it is cancelled."""

        def on_closed(answer: T | None) -> None:
            if answer is not None:
                self.attempt(then, answer)

        self.app.push_screen(dialog, on_closed)

    def ask_targets(
        self, chosen: Sequence[str], then: Callable[[list[str]], object], title: str = "Targets"
    ) -> None:
        from gpux_tui.providers.targets import parse_target
        from gpux_tui.ui.target_picker import TargetPicker, usable_providers

        def choose(targets: list[str]) -> None:
            for text in targets:
                parse_target(text)  # This raises for a mistyped target.
            then(targets)

        project = self.state.project
        providers = list(usable_providers(self.state.machine, project)) or ["cpu"]
        offered = []
        if project and (project.target.settings or project.target.part_settings):
            offered.append(str(project.target))
        model = project.model if project else None
        self.ask(TargetPicker(providers, chosen, offered, title, model), choose)

    def work(
        self, group: str, work: Callable[[Job], T], done: Callable[[T], object], label: str = ""
    ) -> None:
        """Start work in the background, in place of any work in its group."""
        self.tasks.start(group, work, done, self.fail, label)

    def measure(
        self,
        label: str,
        work: Callable[[Job], T],
        done: Callable[[T], object],
        on_cancel: Callable[[], object] | None = None,
    ) -> bool:
        """Start work that needs the machine to itself. Return False if the machine is busy."""
        if busy := self.tasks.running.get(MEASURE):
            self.tell(f"{busy.label} is still running. Press Escape to cancel it.", "warning")
            return False
        self.tasks.cancel(RELOAD)
        self.tell("")
        self.tasks.start(MEASURE, work, done, self.fail, label, on_cancel)
        return True
