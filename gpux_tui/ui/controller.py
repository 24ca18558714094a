"""Holds the state, sends it down to the panes, and acts on the messages that they send up."""

from __future__ import annotations

import itertools
import os
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text
from textual.app import ComposeResult, SystemCommand

from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.files import Stamps, stamps
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.project.location import Location, known_projects, locate, sample_names
from gpux_tui.ui.advice import in_keys
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.bars import PANES, safe, toned
from gpux_tui.ui.dialogs import Notice, PathPicker
from gpux_tui.ui.messages import LayersRequested, NodeChosen, ProbeRequested, Told, WinnerChosen
from gpux_tui.ui.panes.config import ConfigPane
from gpux_tui.ui.panes.model import ModelPane
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.ui.state import Opening, State
from gpux_tui.ui.tones import tone
from gpux_widgets.frames import Horizontal
from gpux_widgets.lines import Line, TextView
from gpux_widgets.table import LongTable

if TYPE_CHECKING:  # this is on screen before the core is imported
    from gpux_tui.project.project import Project
    from gpux_tui.project.watcher import Snapshot
    from gpux_tui.providers.machine import Machine
    from gpux_tui.ui.actions import Action
    from gpux_tui.ui.reloader import Reloader

_OF_ANY_PROJECT = {"probe", "hardware", "environment", "pull", "server"}  # groups of tasks
_REGISTRY_POLL_SECONDS = 1.0


class Controller(Horizontal):
    def __init__(self, tasks: BackgroundJobs, status: Line) -> None:
        super().__init__()
        self._tasks, self._status = tasks, status
        self.config, self.model = ConfigPane(tasks), ModelPane(tasks)
        # The editor comes first, so that it is pinned on the left.
        self.panes: dict[str, Pane] = {"config": self.config, "model": self.model}
        self.reloader: Reloader
        self.state: State
        self._probed_registry: Stamps = {}

    def compose(self) -> ComposeResult:
        yield from self.panes.values()

    async def mount_others(self) -> None:
        """These need the whole core, which should have been imported on another thread by now."""
        from gpux_tui.ui.panes.bench import BenchPane
        from gpux_tui.ui.panes.hardware import HardwarePane
        from gpux_tui.ui.panes.run import RunPane
        from gpux_tui.ui.panes.serve import ServePane
        from gpux_tui.ui.panes.tune import TunePane

        tasks = self._tasks
        self.hardware, self.bench = HardwarePane(tasks), BenchPane(tasks)
        self.run, self.serve, self.tune = RunPane(tasks), ServePane(tasks), TunePane(tasks)
        others = {name: getattr(self, name) for name in PANES if name not in self.panes}
        self.panes |= others
        self.reloader = self._new_reloader()
        await self.mount_all(others.values())

    def start(self, location: Location) -> None:
        self._open(location, None)
        self._status.show(self._status_line)
        self.on_probe_requested(ProbeRequested())
        self.set_interval(_REGISTRY_POLL_SECONDS, self._follow_environments)

    def _tell(self, text: str, level: str = "") -> None:
        self.post_message(Told(in_keys(text, {}), level).set_sender(self))

    def _publish(self, state: State, before: State | None) -> None:
        self.state = state
        for pane in self.panes.values():
            pane.take(state, before)
        self._status.update()
        if before and bool(before.project) != bool(state.project):
            self.screen.query_one("#activity").refresh()  # which has the next step

    def update_state(self, **changes: Any) -> None:
        self._publish(replace(self.state, **changes), self.state)

    def _new_reloader(self) -> Reloader:
        from gpux_tui.ui.reloader import Reloader

        return Reloader(
            self._tasks, lambda: self.update_state(reloads=self.reloader.log), self.config.fail
        )

    def _open(self, location: Location, before: State | None) -> None:
        from gpux_tui.project.watcher import Watcher

        self._tasks.cancel(*(self._tasks.running.keys() - _OF_ANY_PROJECT))
        self.app.clear_notifications()
        self._tell("")
        self.reloader.close()
        self.reloader, watcher = self._new_reloader(), Watcher(location)
        opening = Opening(location, watcher.read_model, self.reloader.runner)
        self._publish(State(opening, before.machine if before else None), before)

        def watch(job: Job) -> None:
            for snapshot in itertools.chain([watcher.read()], watcher.snapshots(job.stop_event)):
                self._tasks.post(job, self._take_snapshot, snapshot)

        self._tasks.start("watch", watch, lambda _: None, self.config.fail)

    def _take_snapshot(self, snapshot: Snapshot) -> None:
        before, problem = self.state, None
        try:
            project: Project | None = snapshot.project(Job())
        except GpuxError as error:
            project = before.project
            problem = str(error).replace(f"{snapshot.location.folder}{os.sep}", "")
        if before.project and problem and not self.config.is_current:
            self._tell(problem, "error")
        elif before.project and not problem:  # the Problems list may not be on screen
            found = (each for each in snapshot.checked.diagnostics if each.code == "unknown-key")
            if unknown := next(found, None):
                self._tell(f"Line {unknown.line}: {unknown.message}", "warning")
            elif before.problem:
                self._tell("")
        self.update_state(snapshot=snapshot, project=project, problem=problem)
        self.reloader.note(before.project, self.state, snapshot.changed)

    def on_probe_requested(self, message: ProbeRequested) -> None:
        from gpux_tui.providers.machine import probe_machine
        from gpux_tui.workers.environments import registry_files

        self._probed_registry = stamps(registry_files())
        self._tasks.start(
            "probe",
            partial(probe_machine, refresh=message.refresh, thorough=message.thorough),
            self._take_machine,
            self.hardware.fail,
            "Probing" * (message.refresh or message.thorough),
        )

    def _follow_environments(self) -> None:
        """A command in another terminal may add or remove one."""
        has_changed = stamps(self._probed_registry) != self._probed_registry
        if has_changed and "probe" not in self._tasks.running:
            self.on_probe_requested(ProbeRequested())

    def _take_machine(self, machine: Machine) -> None:
        before = self.state.machine
        self.update_state(machine=machine)
        if before and self.state.project:
            self.reloader.note_machine(before, machine, self.state.project)

    def on_node_chosen(self, message: NodeChosen) -> None:
        self.model.go_to_label(message.label)

    def on_layers_requested(self, message: LayersRequested) -> None:
        self.model.when_open(partial(self.model.rank, message.target, message.adapt))

    def on_winner_chosen(self, message: WinnerChosen) -> None:
        self.config.attempt(partial(self.config.rewrite, message.write), message.target)

    def on_told(self) -> None:
        self._status.update()

    def on_editor_changed(self) -> None:
        self._status.update()

    def on_measuring_toggled(self) -> None:
        measures = self.reloader.measures = not self.reloader.measures
        self._tell(f"The benchmark after each reload is {'on' if measures else 'off'}.")

    def _watching(self) -> str:
        state = self.state
        if state.problem:
            return "using the old config" if state.project else "nothing loaded"
        has_changed = state.snapshot and state.snapshot.changed and state.reloads
        return f"reloaded {state.reloads[0].time}" if has_changed else "watching"

    def _status_line(self, width: int) -> Text:
        location, project = self.state.opening.location, self.state.project
        file_name = shorten(location.config_path.name, 20 if width > 100 else 10)
        states = [
            self.reloader.status,
            (f"{file_name} {self.config.file_state[0]}", self.config.file_state[1]),
        ]
        middle = Text("  ").join(toned(text, level) for text, level in states if text)
        right = safe(self._watching(), tone("warning") if self.state.problem else "dim")
        # The name gives way first, since the states are what changes.
        room = max(width - middle.cell_len - right.cell_len - 12, 4)
        name = (
            f"{project.name} {project.config.version}"
            if project
            else (location.bare_model or location.folder).name
        )
        brand = (" gpux  ", f"bold {tone('primary')}")
        left = Text.assemble(brand, safe(shorten(name, room), "bold"), "  ", middle)
        return Text.assemble(left, " " * max(width - left.cell_len - right.cell_len - 1, 1), right)

    @property
    def next_step(self) -> str:
        """For the activity line, while it has nothing else to say."""
        if not (hasattr(self, "state") and self.state.project):
            return "Press ctrl+o to open a model, or F7 to pull one from the Hugging Face hub."
        if self.tune.result:
            return "Next: press 6, then s, to serve the model."
        if self.bench.result:
            return "Next: press F6 to search for the fastest config that is still right."
        if self.state.opening.location.is_sample:
            return "Press F5 to race this sample, ctrl+o to open your model, or F7 to pull one."
        return "Next: press F5 to race the providers, or F6 to tune."

    @property
    def shown(self) -> Pane:
        return next(pane for pane in self.panes.values() if pane.is_current)

    def show_whole(self, message: str) -> None:
        """All that the pane may have cut: lines, the selected rows, and boxes that scroll."""
        lines: list[Text | str] = [message, ""] * bool(message)
        for part in self.shown.query("Line, LongTable, TextView"):
            if not all(each.display for each in part.ancestors_with_self):
                continue
            if isinstance(part, LongTable):
                cells = part.selected_cells()
                found: list[Text | str] = [
                    Text.assemble((f"{name} ".lstrip(), "dim"), safe(cell)) for name, cell in cells
                ]
            else:
                found = (
                    [text]
                    if isinstance(part, Line | TextView) and (text := str(part.text).strip())
                    else []
                )
            lines += [*found, ""] * bool(found)
        self.app.push_screen(Notice("In full", lines[:-1] or ["Nothing is cut."]))

    def commands(self) -> Iterator[SystemCommand]:
        from gpux_tui.ui.actions import ANYWHERE, all_actions

        async def perform(action: Action) -> None:
            if action.place != ANYWHERE:
                await self.app.run_action(f"pane({action.place!r})")
            await self.app.run_action(action.binding.action, self.panes.get(action.place))

        for action in all_actions(type(self.app)):
            where = "" if action.place == ANYWHERE else f"{action.place.title()}: "
            if action.binding.action != "command_palette":
                hint = f"{action.meaning} ({action.keys})".replace("[", "\\[")
                yield SystemCommand(
                    where + action.binding.description, hint, partial(perform, action)
                )

    def action_help(self) -> None:
        from gpux_tui.ui.actions import MOVING, all_actions

        lines: list[Text | str] = []
        shown = next(name for name, pane in self.panes.items() if pane is self.shown)
        here_first = sorted(all_actions(type(self.app)), key=lambda action: action.place != shown)
        for place, actions in itertools.groupby(here_first, lambda action: action.place):
            lines.append(Text(place.title(), f"bold {tone('primary')}"))
            for action in actions:
                meaning = textwrap.fill(action.meaning, 50).replace("\n", "\n" + " " * 21)
                lines.append(Text.assemble((f"  {action.keys:19}", "bold"), meaning))
        self.app.push_screen(Notice("Keys", [*lines, "", MOVING]))

    def action_bench(self) -> None:
        self.bench.when_open(self.bench.start)

    def action_tune(self) -> None:
        self.tune.when_open(self.tune.start)

    def action_save(self) -> None:
        self.config.save()

    def _open_named(self, name: str | None) -> None:
        try:
            location = locate(name) if name else None
        except (GpuxError, OSError) as error:
            self._tell(explain(error), "error")
        else:
            if location:
                self.config.after_saving(lambda: self._open(location, self.state))

    def action_pull(self) -> None:
        from gpux_tui.ui.pulling import ask_and_pull

        def pulled(folder: Path) -> None:
            self._open_named(str(folder))
            self.app.call_later(self.app.run_action, "pane('run')")

        ask_and_pull(self.hardware, pulled)

    def action_open(self) -> None:
        names = list(
            dict.fromkeys(
                [*(name for name, _ in known_projects() if "/" not in name), *sample_names()]
            )
        )
        picker = PathPicker(
            "Open a model, a config or a project", (".onnx", ".yml", ".yaml"), names
        )
        self.app.push_screen(picker, self._open_named)
