"""Work off the screen's thread. Each group runs one job at a time, and drops stale results."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from textual.app import App

from gpux_tui.base.errors import Cancelled
from gpux_tui.base.jobs import Job

T = TypeVar("T")
MEASURE = "measure"  # Whatever times a model is in this group, since two would disturb each other.
RELOAD = "reload"
_CLOSING_SECONDS = 0.5


@dataclass
class BackgroundJob:
    label: str  # A job without a label is not shown, and Escape does not cancel it.
    on_cancel: Callable[[], object] | None
    job: Job = field(init=False)
    thread: threading.Thread = field(init=False)
    progress: tuple[str, float | None] = ("", None)
    started: float = field(default_factory=time.monotonic)

    def set_progress(self, text: str, fraction: float | None) -> None:
        self.progress = (text, fraction)


class BackgroundJobs:
    """Runs each job on a daemon thread, since quitting must not wait for a model to be read."""

    def __init__(
        self, app: App[None], on_change: Callable[[], None], on_warning: Callable[[str], None]
    ) -> None:
        self._app = app
        self._on_change = on_change
        self._on_warning = on_warning
        self.running: dict[str, BackgroundJob] = {}  # By group, in the order of their starts.

    @property
    def shown(self) -> dict[str, BackgroundJob]:
        """The running jobs that have a label, by group."""
        return {group: running for group, running in self.running.items() if running.label}

    def post(self, job: Job, callback: Callable[..., object], *arguments: Any) -> None:
        """Call back on the screen's thread, unless the job is cancelled or the app closes first.

        This may be called from any thread.
        """

        def deliver() -> None:
            # Textual still delivers messages while it shuts down, when the panes are gone.
            if self._app.is_running and not job.cancelled:
                callback(*arguments)

        if not job.cancelled:
            with contextlib.suppress(RuntimeError):  # The event loop has closed.
                self._app.call_later(deliver)

    def start(
        self,
        group: str,
        work: Callable[[Job], T],
        done: Callable[[T], object],
        failed: Callable[[Exception], object],
        label: str = "",
        on_cancel: Callable[[], object] | None = None,
    ) -> None:
        """Start work in place of any in its group. The callbacks run on the screen's thread."""

        def warn(text: str) -> None:
            self.post(job, self._on_warning, text)

        def finish(callback: Callable[[Any], object], outcome: object) -> None:
            del self.running[group]
            callback(outcome)
            if label:
                self._on_change()

        def run() -> None:
            try:
                result = work(job)
            except Cancelled:
                pass
            except Exception as error:
                self.post(job, finish, failed, error)
            else:
                self.post(job, finish, done, result)

        self.cancel(group)
        running = BackgroundJob(label, on_cancel)
        job = Job(running.set_progress, warn)
        running.job = job
        running.thread = threading.Thread(target=run, daemon=True, name=f"gpux-{group}")
        self.running[group] = running
        running.thread.start()
        if label:
            self._on_change()

    def cancel(self, *groups: str) -> None:
        for group in groups:
            running = self.running.pop(group, None)
            if running is None:
                continue
            running.job.stop_event.set()
            # Killing a worker takes a moment, for which the screen must not wait.
            threading.Thread(target=running.job.cancel, daemon=True).start()
            if running.on_cancel:
                running.on_cancel()
            if running.label:
                self._on_change()

    def close(self) -> None:
        jobs = list(self.running.values())
        self.running.clear()
        for running in reversed(jobs):
            running.job.cancel()
        # A thread that is still in the file watcher's native code aborts Python as it exits.
        deadline = time.monotonic() + _CLOSING_SECONDS
        for running in jobs:
            running.thread.join(deadline - time.monotonic())
