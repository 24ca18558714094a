"""The workbench's frame. It draws first, then the first panes, and then the core is imported."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding
from textual.screen import Screen

from gpux_tui.base.errors import Cancelled, GpuxError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.bars import (
    PANES,
    activity_line,
    hint_line,
    key_line,
    message_line,
    tab_line,
    toned,
)
from gpux_tui.ui.keyboard import Keyboard
from gpux_tui.ui.keys import keys
from gpux_tui.ui.messages import Told
from gpux_tui.ui.tones import ansi_colours
from gpux_widgets.frames import Backdrop, Horizontal
from gpux_widgets.lines import Line

if TYPE_CHECKING:
    from gpux_tui.project.location import Location
    from gpux_tui.ui.controller import Controller

_MIN_WIDTH_TO_PIN = 140
_MIN_WIDTH_FOR_ALL_KEYS = 120
_TICK_SECONDS = 0.25
_TOAST_SECONDS = 10
_ACTIONS_BLOCKED_BY_DIALOGS = ("controller", "step", "pin", "pane", "read_in_full")


def _import_core() -> None:
    """Import the modules that, between them, import all that the panes call."""
    for name in ("actions", "reloader", "panes.explorer.details"):
        import_module(f"gpux_tui.ui.{name}")


class Workbench(App[None]):
    TITLE = "gpux"
    CSS_PATH = "workbench.tcss"
    AUTO_FOCUS = None
    BINDINGS = keys(
        ("escape", "cancel", "Cancel", "Stop the work that is running"),
        ("f5", "controller('bench')", "Bench", "Race the chosen targets"),
        ("ctrl+s", "controller('save')", "Save", "Save gpux.yml"),
        ("ctrl+o", "controller('open')", "Open", "Open another model or project"),
        ("ctrl+p", "command_palette", "Commands", "Search all actions and themes"),
        ("f1", "controller('help')", "Help", "List every key"),
        ("ctrl+q", "quit", "Quit", "Quit, asking first about unsaved edits"),
        priority=True,
    )
    BINDINGS += keys(
        ("f6", "controller('tune')", "Tune", "Search for the fastest config that is still right"),
        ("f7", "controller('pull')", "Pull", "Pull a model from the Hugging Face hub, and open it"),
        ("f2,ctrl+pageup", "step(-1)", "Previous pane", ""),
        ("f3,ctrl+pagedown", "step(1)", "Next pane", ""),
        (
            "f9",
            "read_in_full",
            "Read in full",
            "Show the whole of any text that this pane cuts short",
        ),
        ("f4", "pin", "Pin editor", "Keep gpux.yml beside any pane, from 140 columns"),
        priority=True,
        show=False,
    )
    BINDINGS += (
        Binding(str(number), f"pane('{name}')", f"{name.title()} pane", show=False)
        for number, name in enumerate(PANES, 1)
    )

    def __init__(self, location: Location, pane: str = "model", job: Job | None = None) -> None:
        """Open a project on one of the panes. Cancelling `job`, from any thread, closes it."""
        super().__init__()
        self._job = job or Job()
        self._first_location = location
        self.pane_name = pane
        self._wants_pinned_editor = True
        self.controller: Controller | None = None
        self.tasks = BackgroundJobs(self, self._on_jobs_changed, self._warn)
        self._status_bar = Line("status")
        self._tab_bar = Line("tabs")
        self._body = Horizontal(id="body")
        self._activity_bar = Line("activity")
        self._key_bar = Line("keys")
        self._message = Text()
        self.keyboard = Keyboard(self, super().on_event)
        self.watch_theme()

    def watch_theme(self) -> None:
        colours = ansi_colours(self.current_theme)
        self.ansi_theme_dark = colours
        self.ansi_theme_light = colours

    def get_default_screen(self) -> Screen[None]:
        return Backdrop(id="_default")

    def compose(self) -> ComposeResult:
        yield self._status_bar
        yield self._tab_bar
        yield self._body
        yield self._activity_bar
        yield self._key_bar

    def on_mount(self) -> None:
        self._ticker = self.set_interval(_TICK_SECONDS, self._show_activity, pause=True)
        self._status_bar.show(Text(" gpux", "bold"))
        self._tab_bar.show(lambda _: tab_line(self.pane_name))
        self._key_bar.show(self._key_line)
        self.tell("Opening…")
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self._key_bar.update())

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.keyboard.put(event)
        else:
            await super().on_event(event)

    def on_ready(self) -> None:
        self.run_worker(self._start())

    async def _start(self) -> None:
        """Mount the panes, and only then handle keys.

        Cancelling the job also waits for the panes, since Textual fails to exit during a mount.
        """
        try:
            await self._mount_panes()
            with self._job.stopping(self.exit):
                await self.keyboard.run()
        except Cancelled:
            self.exit()

    async def _mount_panes(self) -> None:
        """Draw the editor and the Model pane, then import the core, then mount the other panes."""
        from gpux_tui.ui.controller import Controller

        controller = Controller(self.tasks, self._status_bar)
        controller.config.preview(self._first_location)
        self._arrange(controller, self.size.width)
        await self._body.mount(controller)
        await self._wait_for_frame()
        self._job.check()
        await asyncio.to_thread(_import_core)
        self._job.check()
        await controller.mount_others()
        self.controller = controller
        controller.start(self._first_location)
        self.action_pane(self.pane_name)

    async def _wait_for_frame(self) -> None:
        drawn = asyncio.Event()
        self.call_after_refresh(drawn.set)
        await drawn.wait()

    def on_unmount(self) -> None:
        self.tasks.close()
        if self.controller:
            self.controller.reloader.close()

    def on_resize(self, event: events.Resize) -> None:
        if self.controller:
            self._arrange(self.controller, event.size.width)

    def _arrange(self, controller: Controller, width: int) -> None:
        """Show the current pane, with the editor beside it if that is wanted and there is room."""
        can_pin = width >= _MIN_WIDTH_TO_PIN and self.pane_name != "config"
        is_pinned = can_pin and self._wants_pinned_editor
        controller.config.pin(is_pinned)
        for name, pane in controller.panes.items():
            pane.is_current = name == self.pane_name
            # A CSS class would have every style in the pane worked out again.
            pane.display = pane.is_current or (name == "config" and is_pinned)

    def tell(self, text: str, level: str = "") -> None:
        """Put a message on the activity line.

        A warning or an error is shown in a toast too, if the line is busy or too short for it.
        """
        self._message = Text(" ").append_text(toned(text, level))
        is_hidden = bool(self.tasks.shown) or self._message.cell_len > self.size.width
        if is_hidden and level in ("warning", "error"):
            self.notify(
                self._message_text,
                severity="error" if level == "error" else "warning",
                timeout=_TOAST_SECONDS,
                markup=False,
            )
        self._show_activity()

    @property
    def _message_text(self) -> str:
        return self._message.plain.strip()

    def _warn(self, text: str) -> None:
        if self.controller:
            text = self.controller.current_pane.advice(text)
        self.tell(text, "warning")

    def on_told(self, message: Told) -> None:
        self.tell(message.text, message.level)

    def on_editor_changed(self) -> None:
        if self.size.width < _MIN_WIDTH_FOR_ALL_KEYS:  # Save may have to come into the footer.
            self._key_bar.update()

    def on_node_chosen(self) -> None:
        self.action_pane("model")

    def on_layers_requested(self) -> None:
        self.action_pane("model")

    def _on_jobs_changed(self) -> None:
        if self.tasks.shown:
            self._ticker.resume()
        else:
            self._ticker.pause()
        self._show_activity()
        self._key_bar.update()

    def _show_activity(self) -> None:
        if jobs := list(self.tasks.shown.values()):
            self._activity_bar.show(activity_line(jobs[-1]))
        else:
            self._activity_bar.show(self._idle_line)

    def _idle_line(self, width: int) -> Text:
        if self.controller and not self._message_text:
            return hint_line(self.controller.next_step)
        return message_line(self._message, width)

    def _key_line(self, width: int) -> Text:
        return key_line(self, self._pane_keys(), self._global_keys(width), width)

    def _pane_keys(self) -> list[Binding]:
        """Return one key for each action of the focused widget and its pane, under any dialog."""
        main_screen = self.screen_stack[0]
        by_action = {
            active.binding.action: active
            for active in main_screen.active_bindings.values()
            if active.binding.show
        }
        bindings = [active.binding for active in by_action.values() if active.node is not self]
        # Enter goes first, where a text field would otherwise put ctrl+e.
        return sorted(bindings, key=lambda binding: binding.key != "enter")

    def _global_keys(self, width: int) -> list[Binding]:
        bindings = [
            binding for binding in self.BINDINGS if isinstance(binding, Binding) and binding.show
        ]
        if not self.tasks.shown:
            bindings = [binding for binding in bindings if binding.key != "escape"]
        if width < _MIN_WIDTH_FOR_ALL_KEYS:
            essential = ("escape", self._most_useful_key(), "f1", "ctrl+q")
            bindings = [binding for binding in bindings if binding.key in essential]
        return bindings

    def _most_useful_key(self) -> str | None:
        has_edits = self.controller is not None and self.controller.config.unsaved
        if has_edits or self.pane_name == "config":
            return "ctrl+s"
        if self.pane_name in ("hardware", "bench"):
            return "f5"
        return None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_in_dialog = len(self.screen_stack) > 1
        if action == "cancel":
            # Escape must first close a dialog or the editor's list of completions.
            if is_in_dialog or (self.controller and self.controller.config.editor.choices):
                return False
            return bool(self.tasks.shown)
        if is_in_dialog:
            return action not in _ACTIONS_BLOCKED_BY_DIALOGS
        return True

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        if self.controller:
            yield from self.controller.commands()
        for command in super().get_system_commands(screen):
            if command.title == "Theme":
                yield command
        # The screenshot waits for the next frame, in which the palette has closed.
        yield SystemCommand(
            "Screenshot",
            "Save the screen as an SVG file in the current folder",
            partial(self.call_after_refresh, self._save_screenshot),
        )

    def _save_screenshot(self) -> None:
        from gpux_tui.ui.screenshots import save_screenshot

        try:
            path = save_screenshot(self)
        except (GpuxError, OSError) as error:
            self.tell(explain(error), "error")
        else:
            self.tell(f"Wrote {path}.", "success")

    def action_pane(self, name: str) -> None:
        if name != self.pane_name:
            self.tell("")
        self.pane_name = name
        self._tab_bar.update()
        if self.controller:
            self._arrange(self.controller, self.size.width)
            self.controller.panes[name].enter()

    def action_step(self, step: int) -> None:
        index = (PANES.index(self.pane_name) + step) % len(PANES)
        self.action_pane(PANES[index])

    def action_pin(self) -> None:
        self._wants_pinned_editor = not self._wants_pinned_editor
        self.action_pane(self.pane_name)
        if self.size.width < _MIN_WIDTH_TO_PIN:
            self.tell(f"The editor can be pinned from {_MIN_WIDTH_TO_PIN} columns.")

    def action_read_in_full(self) -> None:
        if self.controller:
            self.controller.show_full_text(self._message_text)

    def action_cancel(self) -> None:
        """Cancel the newest job, which is the one on the activity line."""
        if shown := list(self.tasks.shown.items()):
            group, job = shown[-1]
            self.tasks.cancel(group)
            self.tell(f"{job.label}: cancelled.")

    def action_controller(self, name: str) -> None:
        """Run one of the controller's actions. If a pane has the same name, show that pane."""
        if self.controller is None:
            return
        if name in PANES:
            self.action_pane(name)
        action = getattr(self.controller, f"action_{name}")
        action()

    async def action_quit(self) -> None:
        if self.controller:
            self.controller.config.after_saving(self.exit)
        else:
            self.exit()
