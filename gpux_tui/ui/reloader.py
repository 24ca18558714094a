"""The model that the workbench keeps loaded, and the log of what each change did to it."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_ms, listing, shorten
from gpux_tui.config.resolve import describe_changes
from gpux_tui.inputs.task_file import close_task_pool
from gpux_tui.project.project import Project
from gpux_tui.project.watcher import task_files
from gpux_tui.providers.machine import Machine
from gpux_tui.session.runner import Runner
from gpux_tui.ui.background import MEASURE, RELOAD, BackgroundJobs
from gpux_tui.ui.provider_changes import describe_provider_change
from gpux_tui.ui.reload_timing import median_ms, race_old_and_new
from gpux_tui.ui.state import Reload, State
from gpux_tui.workers.environments import list_environments

_MAX_LOG_ENTRIES = 100
_MAX_LISTED_CHANGES = 4
_MAX_CHANGE_WIDTH = 70

_Status = tuple[str, str]  # This is a text for the status line, and its level.
_NO_STATUS = ("", "primary")
_LOADING = ("loading…", "primary")
_DOES_NOT_LOAD = ("✗ does not load", "error")


def _session_settings(project: Project) -> dict[str, Any]:
    settings = project.config.runtime.model_dump(exclude={"timeout", "batch_size"})
    # A model that generates is loaded as a decoder, with a key-value cache.
    settings["as_decoder"] = project.task_entry.generates
    if project.model.parts:  # The worker's loop is loaded with the tokenizer's special tokens.
        settings["transcription"] = project.config.transcription.model_dump(exclude={"normalizer"})
    return settings


def _can_share_session(old: Project, new: Project) -> bool:
    return old.model is new.model and _session_settings(old) == _session_settings(new)


def _task_files(project: Project | None) -> list[Path]:
    """Return the files whose change needs a new worker for the task, but not for the model."""
    if project is None:
        return []
    return task_files(project.location, project.config, project.task_code)


@dataclass
class _Progress:
    """How far one reload has got."""

    entry: Reload  # This is its entry in the log.
    stage: str = "Loading"


class Reloader:
    def __init__(
        self,
        background: BackgroundJobs,
        on_change: Callable[[], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._jobs = background
        self._on_change = on_change
        self._on_error = on_error
        self._runner: Runner | None = None
        self._loading = threading.Lock()
        # These two say what has changed since the model was loaded.
        self._files_changed = False
        self._provider_changed = False
        self._unloaded_status: _Status | None = _NO_STATUS  # It is None once the model is loaded.
        self.log: tuple[Reload, ...] = ()  # The newest entry is first.
        self.measures = True

    @property
    def status(self) -> _Status:
        if self._unloaded_status:
            return self._unloaded_status
        if self._runner is None:
            return _NO_STATUS
        # The runner is asked each time, since its first run may still fall back.
        if fallback := self._runner.fallback:
            return f"! {fallback}", "warning"
        return f"✓ {self._runner.plan.summary}", "success"

    def close(self) -> None:
        self._jobs.cancel(RELOAD)
        if self._runner:
            self._runner.close()

    def runner(self, project: Project, job: Job) -> Runner:
        """Return the loaded model, loading it if need be. This may be called from any thread."""
        with self._loading:
            runner = self._runner
            if runner is None or not self._is_current(runner, project):
                runner = self._replace_runner(project, job)
            self._jobs.post(job, self._set_status, None)
            return runner

    def _is_current(self, runner: Runner, project: Project) -> bool:
        if self._files_changed or self._provider_changed:
            return False
        return _can_share_session(runner.project, project)

    def _replace_runner(self, project: Project, job: Job) -> Runner:
        """Load the model. The old one is closed only afterwards, so that it survives a failure."""
        old = self._runner
        new = Runner(project, job, hold=True)
        self._runner = new
        self._files_changed = False
        self._provider_changed = False
        if old:
            old.close()
        return new

    def _set_status(self, status: _Status | None) -> None:
        self._unloaded_status = status
        self._on_change()

    def _add_entry(self, entry: Reload) -> None:
        self.log = (entry, *self.log[: _MAX_LOG_ENTRIES - 1])
        self._on_change()

    def _set_effect(self, progress: _Progress, effect: str, level: str = "") -> None:
        old_entry = progress.entry
        progress.entry = replace(old_entry, effect=effect, level=level)
        self.log = tuple(progress.entry if entry is old_entry else entry for entry in self.log)
        self._on_change()

    def follow_files(self, before: Project | None, state: State, changed: Sequence[Path]) -> None:
        """Log a change on disk, and load the model again if the change calls for it."""
        after = state.project
        if state.problem or after is None:
            effect = "The last good model keeps running." if before else ""
            self._add_entry(Reload(state.problem or "", effect, "error"))
            return
        config_path = after.location.config_path
        file_changes = [f"{file.name} changed" for file in changed if file != config_path]
        if set(changed) - {config_path, *_task_files(before), *_task_files(after)}:
            self._files_changed = True
        if before:
            close_task_pool(before)
        key_changes = describe_changes(before.config, after.config) if before else ["opened"]
        changes = [shorten(change, _MAX_CHANGE_WIDTH) for change in (*key_changes, *file_changes)]
        summary = listing(changes, _MAX_LISTED_CHANGES) or "read again, with the same settings"
        if before is None or self._files_changed or not _can_share_session(before, after):
            self._reload(after, summary, is_first_load=before is None)
        else:
            effect = "The model stays loaded." if changes else ""
            self._add_entry(Reload(summary, effect))

    def follow_machine(self, before: Machine, after: Machine, project: Project) -> None:
        """Load the model again if its provider has changed, so that no later edit is blamed."""
        if change := describe_provider_change(project.target, before, after):
            self._provider_changed = True
            self._reload(project, change, is_first_load=False)

    def _reload(self, project: Project, change: str, is_first_load: bool) -> None:
        """Log a change, and load the model in the background."""
        if MEASURE in self._jobs.running:
            effect = "It loads when it is next needed, since a measurement is running."
            self._add_entry(Reload(change, effect))
            return
        progress = _Progress(Reload(change, "Loading…"))
        self._add_entry(progress.entry)

        def failed(error: Exception) -> None:
            self._set_effect(progress, explain(error), "error")
            self._set_status(_DOES_NOT_LOAD)
            if not is_first_load:
                self._on_error(error)

        def cancelled() -> None:
            self._set_effect(progress, f"{progress.stage}; stopped for newer work")

        if self.measures and project.config.benchmark.on_reload and not is_first_load:
            work = partial(self._load_and_measure, project, progress)
        else:
            work = partial(self._load_only, project, progress)
        done = partial(self._set_effect, progress)
        self._jobs.start(RELOAD, work, done, failed, on_cancel=cancelled)
        self._set_status(_LOADING)

    def _load(self, project: Project, progress: _Progress, job: Job) -> Runner:
        runner = self.runner(project, job)
        load_time = format_ms(runner.session.load_ms)
        progress.stage = f"{runner.plan.target.provider}, loaded in {load_time}"
        return runner

    def _load_only(self, project: Project, progress: _Progress, job: Job) -> str:
        self._load(project, progress, job)
        return progress.stage

    def _why_no_race(self, old: Runner | None, project: Project) -> str | None:
        """A race loads the old model again, which it cannot do if that is gone."""
        if old and self._provider_changed and old.plan.environment not in list_environments():
            return "the environment changed"
        if old is None or old.project.model is not project.model:
            return "the model file changed"
        if self._files_changed:
            return "a file of the model changed"
        return None

    def _load_and_measure(self, project: Project, progress: _Progress, job: Job) -> str:
        old = self._runner
        why_no_race = self._why_no_race(old, project)
        before_ms = None
        if old and why_no_race:
            before_ms = median_ms(old, job)
        new = self._load(project, progress, job)
        self._jobs.post(job, self._set_effect, progress, f"{progress.stage}; measuring…")
        if old and not why_no_race:
            return f"{progress.stage}; " + race_old_and_new(old, new, job)
        times = f"{format_ms(before_ms)} → {format_ms(median_ms(new, job))}"
        return f"{progress.stage}; {times} (no verdict, since {why_no_race})"
