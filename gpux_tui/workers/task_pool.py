"""The workers that run the user's own task file."""

import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import RunTimeout, WorkerDied
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import Child
from gpux_tui.engine import boot
from gpux_tui.workers.client import Worker
from gpux_tui.workers.environments import Environment
from gpux_tui.workers.task_failures import TaskSource, TimeLimit

_MAX_WORKERS = 4
# A call that has waited this long gets another worker, so that a hang holds up no other call.
_WAIT_SECONDS = 0.25
_MIN_LOAD_SECONDS = 30.0  # Importing a large library takes a while.
_GRACE_SECONDS = 5.0  # A worker ends itself when its time is up. After this much more, we end it.


@dataclass(frozen=True)
class Defined:
    """What a task file turned out to define."""

    functions: list[str]
    higher_is_better: bool


class TaskWorker:
    """One process that has imported the task. It takes one call at a time."""

    def __init__(self, environment: Environment, source: TaskSource) -> None:
        self._source = source
        command = [environment.python, boot.__file__, "task_worker"]
        self._worker = Worker(environment, Child(command, environment.process_variables()))

    @property
    def alive(self) -> bool:
        return self._worker.alive

    def close(self) -> None:
        self._worker.close()

    def call(
        self, operation: str, job: Job, folder: Path, limit: TimeLimit, **arguments: Any
    ) -> Any:
        """Run a function with `folder` as the current one. What it prints goes to the job."""
        arguments |= {"folder": str(folder), "seconds": limit.seconds}
        try:
            reply = self._worker.call(operation, job, limit.seconds + _GRACE_SECONDS, **arguments)
        except (WorkerDied, RunTimeout) as error:
            raise self._source.stopped(operation, error, limit) from None
        except BaseException:
            self.close()  # It may still be busy.
            raise
        for line in self._worker.take_log():
            job.output(f"{self._source.file.name}: {line}")
        if "failure" in reply:
            raise self._source.raised(operation, reply["failure"])
        return reply["value"]


def _close_all(workers: list[TaskWorker]) -> None:
    for worker in list(workers):
        worker.close()


class TaskPool:
    """It starts workers when they are needed, and replaces those that have ended."""

    def __init__(
        self,
        environment: Environment,
        source: TaskSource,
        texts: Mapping[Path, bytes],
        timeout: float,
    ) -> None:
        self.source = source
        self.timeout = timeout
        self._environment = environment
        self._texts = {str(file): text for file, text in texts.items()}
        self._defined: Defined | None = None
        self._workers: list[TaskWorker] = []
        self._busy: set[TaskWorker] = set()
        self._changed = threading.Condition()
        weakref.finalize(self, _close_all, self._workers)

    def close(self) -> None:
        """End the workers that are idle. A later call starts another."""
        with self._changed:
            _close_all([worker for worker in self._workers if worker not in self._busy])

    def _take(self, job: Job) -> tuple[TaskWorker, bool]:
        """Return a worker for the caller alone, and whether it is new."""
        patience_ends = time.monotonic() + _WAIT_SECONDS
        with self._changed:
            while True:
                job.check()
                self._workers[:] = [worker for worker in self._workers if worker.alive]
                for worker in self._workers:
                    if worker not in self._busy:
                        self._busy.add(worker)
                        return worker, False
                has_waited = time.monotonic() >= patience_ends
                if not self._workers or (has_waited and len(self._workers) < _MAX_WORKERS):
                    worker = TaskWorker(self._environment, self.source)
                    self._workers.append(worker)
                    self._busy.add(worker)
                    return worker, True
                self._changed.wait(_WAIT_SECONDS)

    def _load(self, worker: TaskWorker, job: Job) -> None:
        file = self.source.file
        limit = TimeLimit(max(self.timeout, _MIN_LOAD_SECONDS))
        try:
            defined = worker.call(
                "load", job, file.parent, limit, file=str(file), sources=self._texts
            )
        except BaseException:
            worker.close()
            raise
        self._defined = Defined(**defined)

    @contextmanager
    def worker(self, job: Job) -> Iterator[TaskWorker]:
        """Lend a worker for the block."""
        worker, is_new = self._take(job)
        try:
            if is_new:
                self._load(worker, job)
            yield worker
        finally:
            with self._changed:
                self._busy.discard(worker)
                self._changed.notify()

    def call(
        self, operation: str, job: Job, folder: Path, limit: TimeLimit, **arguments: Any
    ) -> Any:
        with self.worker(job) as worker:
            return worker.call(operation, job, folder, limit, **arguments)

    def defined(self, job: Job) -> Defined:
        """Return what the file defines, running it first if it has not run yet."""
        if self._defined is None:
            with self.worker(job):
                pass
        assert self._defined is not None
        return self._defined
