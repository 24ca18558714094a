"""The workbench's frame. It draws first, then the first panes, and then the core is imported."""

from __future__ import annotations

import asyncio
import itertools
import os
from collections.abc import Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding
from textual.screen import Screen

from gpux_tui.base.errors import Cancelled, GpuxError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.bars import PANES, activity_line, hint_line, key_line, tab_line, toned
from gpux_tui.ui.keyboard import Keyboard
from gpux_tui.ui.keys import keys
from gpux_tui.ui.messages import Told
from gpux_tui.ui.tones import ansi_colours
from gpux_widgets.frames import Backdrop, Horizontal
from gpux_widgets.lines import Line

if TYPE_CHECKING:
    from gpux_tui.project.location import Location
    from gpux_tui.ui.controller import Controller

_PIN_FROM_COLUMNS = 140
_ALL_KEYS_FROM = 120  # columns
# Between them, they import all that the panes call.
_CORE = [f"gpux_tui.ui.{name}" for name in ("actions", "reloader", "panes.explorer.details")]
_TICK_SECONDS = 0.25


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
        ("f9", "whole", "Read in full", "Show the whole of any text that this pane cuts short"),
        ("f4", "pin", "Pin editor", "Keep gpux.yml beside any pane, from 140 columns"),
        priority=True,
        show=False,
    )
    BINDINGS += (
        Binding(str(number), f"pane('{name}')", f"{name.title()} pane", show=False)
        for number, name in enumerate(PANES, 1)
    )

    def __init__(self, location: Location, pane: str = "model", job: Job | None = None) -> None:
        """Cancelling `job`, from any thread, closes the workbench."""
        super().__init__()
        self._job = job or Job()
        self._first_location = location
        self.pane_name = pane
        self.pinned = True
        self.controller: Controller | None = None
        self.tasks = BackgroundJobs(self, self._on_tasks_changed, self._warn)
        self.status, self._tabs, self.activity, self.keys = map(
            Line, ("status", "tabs", "activity", "keys")
        )
        self._body = Horizontal(id="body")
        self._message = Text()
        self.keyboard = Keyboard(self, super().on_event)
        self.watch_theme()

    def watch_theme(self) -> None:
        self.ansi_theme_dark = self.ansi_theme_light = ansi_colours(self.current_theme)

    def get_default_screen(self) -> Screen[None]:
        return Backdrop(id="_default")

    def compose(self) -> ComposeResult:
        yield from (self.status, self._tabs, self._body, self.activity, self.keys)

    def on_mount(self) -> None:
        self._ticker = self.set_interval(_TICK_SECONDS, self._show_activity, pause=True)
        self.status.show(Text(" gpux", "bold"))
        self._tabs.show(lambda _: tab_line(self.pane_name))
        self.keys.show(self._key_line)
        self.tell("Opening…")
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.keys.update())

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.keyboard.put(event)
        else:
            await super().on_event(event)

    def on_ready(self) -> None:
        self.run_worker(self._start())

    async def _start(self) -> None:
        """Keys wait for the panes. So does the job, since Textual fails to exit during a mount."""
        try:
            await self._mount_panes()
            with self._job.stopping(self.exit):
                await self.keyboard.run()
        except Cancelled:
            self.exit()

    async def _mount_panes(self) -> None:
        """The editor and the Model pane appear first."""
        from gpux_tui.ui.controller import Controller

        controller = Controller(self.tasks, self.status)
        controller.config.preview(self._first_location)
        self._arrange(controller, self.size.width)
        await self._body.mount(controller)
        drawn = asyncio.Event()
        self.call_after_refresh(drawn.set)
        await drawn.wait()
        self._job.check()
        await asyncio.to_thread(list, map(import_module, _CORE))
        self._job.check()
        await controller.mount_others()
        self.controller = controller
        controller.start(self._first_location)
        self.action_pane(self.pane_name)

    def on_unmount(self) -> None:
        self.tasks.close()
        if self.controller:
            self.controller.reloader.close()

    def on_resize(self, event: events.Resize) -> None:
        self._arrange(self.controller, event.size.width)

    def tell(self, text: str, level: str = "") -> None:
        """Put a message on the activity line. A warning or an error is shown whole, too."""
        self._message = Text(" ").append_text(toned(text, level))
        if level in ("warning", "error") and (
            self.tasks.shown or self._message.cell_len > self.size.width
        ):
            self.notify(self._message.plain.strip(), severity=level, timeout=10, markup=False)  # type: ignore[arg-type]
        self._show_activity()

    def _warn(self, text: str) -> None:
        self.tell(self.controller.shown.advice(text) if self.controller else text, "warning")

    def action_whole(self) -> None:
        if self.controller:
            self.controller.show_whole(self._message.plain.strip())

    def on_editor_changed(self) -> None:
        if self.size.width < _ALL_KEYS_FROM:  # Save may have to come into the footer
            self.keys.update()

    def on_told(self, message: Told) -> None:
        self.tell(message.text, message.level)

    def on_node_chosen(self) -> None:
        self.action_pane("model")

    on_layers_requested = on_node_chosen

    def _on_tasks_changed(self) -> None:
        self._ticker.resume() if self.tasks.shown else self._ticker.pause()
        self._show_activity()
        self.keys.update()

    def _show_activity(self) -> None:
        tasks = list(self.tasks.shown.values())
        self.activity.show(activity_line(tasks[-1]) if tasks else self._message_line)

    def _message_line(self, width: int) -> Text:
        if self.controller and not self._message.plain.strip():
            return hint_line(self.controller.next_step)
        if self._message.cell_len <= width:
            return self._message
        return Text.assemble(self._message[: max(width - 9, 0)], "… ", hint_line("F9 more")[1:])

    def _key_line(self, width: int) -> Text:
        active = {
            a.binding.action: a
            for a in self.screen_stack[0].active_bindings.values()
            if a.binding.show
        }
        local = [a.binding for a in active.values() if a.node is not self]
        local.sort(key=lambda binding: binding.key != "enter")  # a text field puts ctrl+e first
        general = [
            b
            for b in self.BINDINGS
            if isinstance(b, Binding) and b.show and (b.key != "escape" or self.tasks.shown)
        ]
        is_editing = self.controller is not None and self.controller.config.unsaved
        if width < _ALL_KEYS_FROM:
            own = (
                "ctrl+s"
                if is_editing or self.pane_name == "config"
                else "f5" * (self.pane_name in ("hardware", "bench"))
            )
            general = [b for b in general if b.key in ("escape", own, "f1", "ctrl+q")]
        return key_line(self, local, general, width)

    def _arrange(self, controller: Controller | None, width: int) -> None:
        for name, pane in controller.panes.items() if controller else ():
            is_pinned = (
                name == "config" != self.pane_name and self.pinned and width >= _PIN_FROM_COLUMNS
            )
            if controller and pane is controller.config:
                controller.config.pin(is_pinned)
            # Not by a class, which would have every style in the pane worked out again.
            pane.is_current = name == self.pane_name
            pane.display = pane.is_current or is_pinned

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        in_dialog = len(self.screen_stack) > 1
        if action == "cancel":
            is_completing = self.controller is not None and bool(
                self.controller.config.editor.choices
            )
            return bool(self.tasks.shown) and not in_dialog and not is_completing
        return not in_dialog or action not in ("controller", "step", "pin", "pane", "whole")

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        yield from self.controller.commands() if self.controller else ()
        yield from (c for c in super().get_system_commands(screen) if c.title == "Theme")
        yield SystemCommand(
            "Screenshot",
            "Save the screen as an SVG file in the current folder",
            partial(self.call_after_refresh, self._save_screenshot),  # once the palette has closed
        )

    def _save_screenshot(self) -> None:
        """Textual's own command needs a Downloads folder, and does not say why it fails."""
        from gpux_tui.base.files import write_atomically

        paths = (Path(f"gpux-screenshot-{number}.svg") for number in itertools.count(1))
        try:
            path = next(each for each in paths if not os.path.lexists(each)).absolute()
            write_atomically(path, self.export_screenshot().encode())
        except (GpuxError, OSError) as error:
            self.tell(explain(error), "error")
        else:
            self.tell(f"Wrote {path}.", "success")

    def action_pane(self, name: str) -> None:
        if name != self.pane_name:
            self.tell("")
        self.pane_name = name
        self._arrange(self.controller, self.size.width)
        self._tabs.update()
        if self.controller:
            self.controller.panes[name].enter()

    def action_step(self, by: int) -> None:
        self.action_pane(PANES[(PANES.index(self.pane_name) + by) % len(PANES)])

    def action_pin(self) -> None:
        self.pinned = not self.pinned
        self.action_pane(self.pane_name)
        if self.size.width < _PIN_FROM_COLUMNS:
            self.tell(f"The editor can be pinned from {_PIN_FROM_COLUMNS} columns.")

    def action_cancel(self) -> None:
        for group, task in list(self.tasks.shown.items())[-1:]:
            self.tasks.cancel(group)
            self.tell(f"{task.label}: cancelled.")

    def action_controller(self, name: str) -> None:
        if self.controller:
            if name in PANES:
                self.action_pane(name)
            getattr(self.controller, f"action_{name}")()

    async def action_quit(self) -> None:
        self.controller.config.after_saving(self.exit) if self.controller else self.exit()
