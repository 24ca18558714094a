"""Work off the screen's thread: one task for each group, and no stale results."""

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
MEASURE = "measure"  # whatever times a model shares this group, since two would disturb each other
RELOAD = "reload"
_CLOSING_SECONDS = 0.5


@dataclass
class BackgroundJob:
    label: str  # empty for quiet work, which is neither shown nor cancelled by Escape
    on_cancel: Callable[[], object] | None
    job: Job = field(init=False)
    thread: threading.Thread = field(init=False)
    progress: tuple[str, float | None] = ("", None)
    started: float = field(default_factory=time.monotonic)


class BackgroundJobs:
    """The threads are daemons, since quitting must not wait for a model to be read."""

    def __init__(
        self, app: App[None], on_change: Callable[[], None], on_warning: Callable[[str], None]
    ) -> None:
        self._app, self._on_change, self._on_warning = app, on_change, on_warning
        self.running: dict[str, BackgroundJob] = {}

    @property
    def shown(self) -> dict[str, BackgroundJob]:
        return {group: task for group, task in self.running.items() if task.label}

    def post(self, job: Job, callback: Callable[..., object], *arguments: Any) -> None:
        """From any thread: call back on the screen's, unless the job has been cancelled by then."""

        def deliver() -> None:
            if not job.cancelled:
                callback(*arguments)

        if not job.cancelled:
            with contextlib.suppress(RuntimeError):  # the loop has closed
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
        self.cancel(group)
        task = self.running[group] = BackgroundJob(label, on_cancel)
        job = task.job = Job(
            lambda text, fraction: setattr(task, "progress", (text, fraction)),
            lambda text: self.post(job, self._on_warning, text),
        )

        def finish(callback: Callable[[Any], object], outcome: object) -> None:
            del self.running[group]
            callback(outcome)
            if label:
                self._on_change()

        def run() -> None:
            try:
                self.post(job, finish, done, work(job))
            except Cancelled:
                pass
            except Exception as error:
                self.post(job, finish, failed, error)

        task.thread = threading.Thread(target=run, daemon=True, name=f"gpux-{group}")
        task.thread.start()
        if label:
            self._on_change()

    def cancel(self, *groups: str) -> None:
        for task in filter(None, (self.running.pop(group, None) for group in groups)):
            task.job.stop_event.set()
            threading.Thread(target=task.job.cancel, daemon=True).start()  # killing takes a moment
            if task.on_cancel:
                task.on_cancel()
            if task.label:
                self._on_change()

    def close(self) -> None:
        tasks = list(self.running.values())
        while self.running:
            self.running.popitem()[1].job.cancel()
        # A thread that is still in the file watcher's native code aborts Python as it exits.
        deadline = time.monotonic() + _CLOSING_SECONDS
        for task in tasks:
            task.thread.join(deadline - time.monotonic())
