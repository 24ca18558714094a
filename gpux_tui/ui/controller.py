"""Holds the state, sends it down to the panes, and acts on the messages that they send up."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text
from textual.app import ComposeResult, SystemCommand

from gpux_tui.base.advice import Advice
from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.files import Stamps, stamps
from gpux_tui.base.jobs import Job
from gpux_tui.project.location import Location, known_projects, locate, sample_names
from gpux_tui.ui.advice import in_keys
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.dialogs import Notice, PathPicker
from gpux_tui.ui.full_text import full_text
from gpux_tui.ui.messages import LayersRequested, NodeChosen, ProbeRequested, Told, WinnerChosen
from gpux_tui.ui.panes.config import ConfigPane
from gpux_tui.ui.panes.model import ModelPane
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.ui.state import Opening, State
from gpux_tui.ui.status import status_line
from gpux_widgets.frames import Horizontal
from gpux_widgets.lines import Line

if TYPE_CHECKING:  # This module is on screen before the core is imported.
    from gpux_tui.project.watcher import Snapshot
    from gpux_tui.providers.machine import Machine
    from gpux_tui.ui.actions import Action
    from gpux_tui.ui.reloader import Reloader

# Background jobs in these groups carry on when another project is opened.
_GROUPS_KEPT_ON_OPEN = {"probe", "hardware", "environment", "pull", "server"}
_REGISTRY_POLL_SECONDS = 1.0


def _with_relative_paths(message: str, folder: Path) -> str:
    """Take the folder off the paths in a message, and keep the settings that it names."""
    prefix = f"{folder}{os.sep}"
    parts = []
    for part in Advice(message).parts:
        parts.append(part.replace(prefix, "") if isinstance(part, str) else part)
    return Advice(*parts)


class Controller(Horizontal):
    def __init__(self, background: BackgroundJobs, status_bar: Line) -> None:
        super().__init__()
        self._jobs = background
        self._status_bar = status_bar
        self.config = ConfigPane(background)
        self.model = ModelPane(background)
        # The editor comes first, so that it is pinned on the left.
        self.panes: dict[str, Pane] = {"config": self.config, "model": self.model}
        self.reloader: Reloader  # It is set by `mount_others`.
        self.state: State  # It is set by `start`.
        self._registry_stamps: Stamps = {}  # The environments' files, as the last probe saw them.

    def compose(self) -> ComposeResult:
        yield from self.panes.values()

    async def mount_others(self) -> None:
        """Mount the panes that need the core, which another thread should have imported by now."""
        from gpux_tui.ui.panes.bench import BenchPane
        from gpux_tui.ui.panes.hardware import HardwarePane
        from gpux_tui.ui.panes.run import RunPane
        from gpux_tui.ui.panes.serve import ServePane
        from gpux_tui.ui.panes.tune import TunePane

        self.hardware = HardwarePane(self._jobs)
        self.bench = BenchPane(self._jobs)
        self.run = RunPane(self._jobs)
        self.serve = ServePane(self._jobs)
        self.tune = TunePane(self._jobs)
        others = {
            "hardware": self.hardware,
            "bench": self.bench,
            "run": self.run,
            "serve": self.serve,
            "tune": self.tune,
        }
        self.panes |= others
        self.reloader = self._new_reloader()
        await self.mount_all(others.values())

    def start(self, location: Location) -> None:
        self._open(location, None)
        self._status_bar.show(self._status_line)
        self._probe()
        self.set_interval(_REGISTRY_POLL_SECONDS, self._follow_environments)

    def _tell(self, text: str, level: str = "") -> None:
        self.post_message(Told(in_keys(text, {}), level).set_sender(self))

    def _publish(self, state: State, before: State | None) -> None:
        self.state = state
        for pane in self.panes.values():
            pane.take(state, before)
        self._status_bar.update()
        if before and bool(before.project) != bool(state.project):
            self.screen.query_one("#activity").refresh()  # It may be showing `next_step`.

    def update_state(self, **changes: Any) -> None:
        self._publish(replace(self.state, **changes), self.state)

    def _new_reloader(self) -> Reloader:
        from gpux_tui.ui.reloader import Reloader

        def publish_log() -> None:
            self.update_state(reloads=self.reloader.log)

        return Reloader(self._jobs, publish_log, self.config.fail)

    def _open(self, location: Location, before: State | None) -> None:
        from gpux_tui.project.watcher import Watcher

        project_groups = self._jobs.running.keys() - _GROUPS_KEPT_ON_OPEN
        self._jobs.cancel(*project_groups)
        self.app.clear_notifications()
        self._tell("")
        self.reloader.close()

        self.reloader = self._new_reloader()
        watcher = Watcher(location)
        opening = Opening(location, watcher.read_model, self.reloader.runner)
        machine = before.machine if before else None
        self._publish(State(opening, machine), before)

        def watch(job: Job) -> None:
            self._jobs.post(job, self._take_snapshot, watcher.read())
            for snapshot in watcher.snapshots(job.stop_event):
                self._jobs.post(job, self._take_snapshot, snapshot)

        self._jobs.start("watch", watch, lambda _: None, self.config.fail)

    def _take_snapshot(self, snapshot: Snapshot) -> None:
        from gpux_tui.project.trust import following

        old_project = self.state.project
        project = old_project
        problem = None
        try:
            project = following(old_project, snapshot.project(Job()), Job())
        except GpuxError as error:
            problem = _with_relative_paths(str(error), snapshot.location.folder)
        if old_project:
            self._report_reread(snapshot, problem)
        self.update_state(snapshot=snapshot, project=project, problem=problem)
        self.reloader.follow_files(old_project, self.state, snapshot.changed)

    def _report_reread(self, snapshot: Snapshot, problem: str | None) -> None:
        """Say what is wrong with the changed files, since the list of problems may be hidden."""
        if problem:
            if not self.config.is_current:
                self._tell(problem, "error")
            return
        for diagnostic in snapshot.checked.diagnostics:
            if diagnostic.code == "unknown-key":
                self._tell(f"Line {diagnostic.line}: " + diagnostic.message, "warning")
                return
        if self.state.problem:  # The earlier problem has been fixed.
            self._tell("")

    def _probe(self, refresh: bool = False, thorough: bool = False) -> None:
        from gpux_tui.providers.machine import probe_machine
        from gpux_tui.workers.environments import registry_files

        self._registry_stamps = stamps(registry_files())
        work = partial(probe_machine, refresh=refresh, thorough=thorough)
        label = "Probing" if refresh or thorough else ""
        self._jobs.start("probe", work, self._take_machine, self.hardware.fail, label)

    def _follow_environments(self) -> None:
        """Probe again if a command in another terminal has added or removed an environment."""
        has_changed = stamps(self._registry_stamps) != self._registry_stamps
        if has_changed and "probe" not in self._jobs.running:
            self._probe()

    def _take_machine(self, machine: Machine) -> None:
        before = self.state.machine
        self.update_state(machine=machine)
        if before and self.state.project:
            self.reloader.follow_machine(before, machine, self.state.project)

    def on_probe_requested(self, message: ProbeRequested) -> None:
        self._probe(message.refresh, message.thorough)

    def on_node_chosen(self, message: NodeChosen) -> None:
        self.model.go_to_node(message.label, message.part)

    def on_layers_requested(self, message: LayersRequested) -> None:
        self.model.when_open(partial(self.model.rank_layers, message.target, message.adapt))

    def on_winner_chosen(self, message: WinnerChosen) -> None:
        self.config.attempt(partial(self.config.rewrite, message.write), message.target)

    def on_told(self) -> None:
        self._status_bar.update()

    def on_editor_changed(self) -> None:
        self._status_bar.update()

    def on_measuring_toggled(self) -> None:
        self.reloader.measures = not self.reloader.measures
        self._tell(
            f"The benchmark after each reload is {'on' if self.reloader.measures else 'off'}."
        )

    def _status_line(self, width: int) -> Text:
        return status_line(self.state, self.reloader.status, self.config.file_status, width)

    @property
    def next_step(self) -> str:
        """The hint that the activity line shows while it has nothing else to say."""
        if not self.state.project:
            return "Press ctrl+o to open a model, or F7 to pull one from the Hugging Face hub."
        if self.tune.result:
            return "Next: press 6, then s, to serve the model."
        if self.bench.result:
            return "Next: press F6 to search for the fastest config that is still right."
        if self.state.opening.location.is_sample:
            return "Press F5 to race this sample, ctrl+o to open your model, or F7 to pull one."
        return "Next: press F5 to race the providers, or F6 to tune."

    @property
    def _current_pane_name(self) -> str:
        return next(name for name, pane in self.panes.items() if pane.is_current)

    @property
    def current_pane(self) -> Pane:
        return self.panes[self._current_pane_name]

    def show_full_text(self, message: str) -> None:
        lines = full_text(self.current_pane, message)
        self.app.push_screen(Notice("In full", lines or ["Nothing is cut."]))

    def commands(self) -> Iterator[SystemCommand]:
        """Yield a command for the palette from each action of the app and the panes."""
        from gpux_tui.ui.actions import ANYWHERE, all_actions

        async def perform(action: Action) -> None:
            if action.scope != ANYWHERE:
                await self.app.run_action(f"pane({action.scope!r})")
            await self.app.run_action(action.binding.action, self.panes.get(action.scope))

        for action in all_actions(type(self.app)):
            if action.binding.action != "command_palette":
                # The palette would read a bracket as markup.
                hint = f"{action.meaning} ({action.keys})".replace("[", "\\[")
                yield SystemCommand(action.title, hint, partial(perform, action))

    def action_help(self) -> None:
        from gpux_tui.ui.actions import help_lines

        self.app.push_screen(Notice("Keys", help_lines(type(self.app), self._current_pane_name)))

    def action_bench(self) -> None:
        self.bench.when_trusted(self.bench.start)

    def action_tune(self) -> None:
        self.tune.when_trusted(self.tune.start)

    def action_save(self) -> None:
        self.config.save()

    def _open_named(self, name: str | None) -> None:
        if not name:
            return
        try:
            location = locate(name)
        except (GpuxError, OSError) as error:
            self._tell(explain(error), "error")
        else:
            self.config.after_saving(lambda: self._open(location, self.state))

    def action_pull(self) -> None:
        from gpux_tui.ui.pulling import ask_and_pull

        def open_pulled(folder: Path) -> None:
            self._open_named(str(folder))
            self.app.call_later(self.app.run_action, "pane('run')")

        ask_and_pull(self.hardware, open_pulled)

    def action_open(self) -> None:
        project_names = [name for name, _ in known_projects() if "/" not in name]
        names = list(dict.fromkeys([*project_names, *sample_names()]))
        suffixes = (".onnx", ".yml", ".yaml")
        picker = PathPicker("Open a model, a config or a project", suffixes, names)
        self.app.push_screen(picker, self._open_named)
