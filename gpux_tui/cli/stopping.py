"""Ending a command on SIGTERM or SIGHUP, with its half-written files cleared away.

An exception from a signal handler lands anywhere. Python drops one that lands in a finalizer, and
one that lands in a clean-up cuts it short. So a running job is cancelled instead, and stops at a
point of its own choosing. The exception is for work that has no job, or does not notice.
"""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from types import FrameType

from gpux_tui.base.jobs import Job

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_GRACE_SECONDS = 3.0  # Each way of stopping gets this long before the next is tried.
_TERMINAL_CHECK_SECONDS = 1.0
_STDOUT = 1


class Stopper:
    """Stops the command in up to three steps: it cancels jobs, raises SystemExit, then exits."""

    def __init__(self) -> None:
        self.status = 0  # This becomes the exit status when a signal arrives.
        self._jobs: list[Job] = []
        self._is_overdue = False
        self._received: SimpleQueue[int] = SimpleQueue()  # Its `put` is safe in a signal handler.

    def install(self) -> None:
        threading.Thread(target=self._escalate, daemon=True, name="gpux-stopper").start()
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup has SIGHUP ignored.
                signal.signal(number, self._handle)

    @contextmanager
    def cancelling(self, job: Job) -> Iterator[Job]:
        """Let a signal cancel the job during the block. The command then ends with the block."""
        self._jobs.append(job)
        try:
            yield job
        finally:
            self._jobs.remove(job)
            if self.status:
                raise SystemExit(self.status)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        on_terminate = signal.getsignal(signal.SIGTERM)
        if callable(on_terminate) and on_terminate != self._handle:
            # The server has installed its own handler, which lets its requests finish.
            on_terminate(signal.SIGTERM, frame)
        elif not self.status:
            self.status = 128 + number
            self._received.put(number)
            if not self._jobs:
                raise SystemExit(self.status)
        elif self._is_overdue:  # Any other repeated signal would only disturb the clean-up.
            self._is_overdue = False
            raise SystemExit(self.status)

    def _escalate(self) -> None:
        """Wait for a signal, then stop the command by ever harder means."""
        number = self._received.get()
        for job in list(self._jobs):
            threading.Thread(target=job.cancel, daemon=True).start()
        time.sleep(_GRACE_SECONDS)
        self._is_overdue = True
        os.kill(os.getpid(), number)  # The handler now raises SystemExit in the main thread.
        time.sleep(_GRACE_SECONDS)
        # The guardian process ends the children, and a later run deletes the drafts.
        os._exit(self.status)


stopper = Stopper()


def stop_when_terminal_closes() -> None:
    """No SIGHUP comes to a disowned program, and Textual would read its dead terminal for ever."""

    def watch() -> None:
        while os.isatty(_STDOUT):
            time.sleep(_TERMINAL_CHECK_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True, name="gpux-terminal").start()
