"""How long work reports progress and is cancelled, whichever front started it."""

import copy
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpux_tui.base.errors import Cancelled
from gpux_tui.base.text import shorten

Progress = Callable[[str, float | None], None]
_MAX_OUTPUT_LINES = 100
_MAX_OUTPUT_WIDTH = 300


def first_lines(show: Callable[[str], None]) -> Callable[[str], None]:
    """Return a function that shows a task's output, until there has been too much of it."""
    numbers = itertools.count(1)

    def show_some(line: str) -> None:
        number = next(numbers)
        if number <= _MAX_OUTPUT_LINES:
            show(shorten(line, _MAX_OUTPUT_WIDTH))
        elif number == _MAX_OUTPUT_LINES + 1:
            show(f"The task has printed {_MAX_OUTPUT_LINES} lines, and no more are shown.")

    return show_some


class Job:
    """A handle on one piece of long work.

    The work calls `say`, `warn` and `check`. Whoever started it may call `cancel`, from any thread.
    """

    def __init__(
        self,
        on_progress: Progress | None = None,
        on_warning: Callable[[str], None] | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> None:
        self._on_output = on_output
        self._on_progress = on_progress
        self._on_warning = on_warning
        self._stop_callbacks: list[Callable[[], None]] = []
        self.stop_event = threading.Event()

    def say(self, text: str, fraction: float | None = None) -> None:
        """Report progress, or raise Cancelled if the job was cancelled."""
        self.check()
        if self._on_progress:
            self._on_progress(text, fraction)

    def warn(self, text: str) -> None:
        if self._on_warning:
            self._on_warning(text)

    def output(self, line: str) -> None:
        """Pass on a line that the user's own code has printed."""
        if self._on_output:
            self._on_output(line)

    def with_warnings(self, on_warning: Callable[[str], None] | None) -> "Job":
        """Return a view of this job whose warnings go elsewhere. It is cancelled with this one."""
        view = copy.copy(self)
        view._on_warning = on_warning
        return view

    def with_progress(self, on_progress: Progress) -> "Job":
        view = copy.copy(self)
        view._on_progress = on_progress
        return view

    def with_output(self, on_output: Callable[[str], None] | None) -> "Job":
        view = copy.copy(self)
        view._on_output = on_output
        return view

    def without_warnings(self) -> "Job":
        """Return a view of this job that drops warnings, for work that would repeat them."""
        return self.with_warnings(None).with_output(None)

    @property
    def cancelled(self) -> bool:
        return self.stop_event.is_set()

    def check(self) -> None:
        """Raise Cancelled if the job was cancelled."""
        if self.cancelled:
            raise Cancelled

    def cancel(self) -> None:
        self.stop_event.set()
        for stop in list(self._stop_callbacks):
            stop()

    @contextmanager
    def stopping(self, stop: Callable[[], None]) -> Iterator[None]:
        """Call `stop` if the job is cancelled during the block, which native code cannot notice."""
        self._stop_callbacks.append(stop)
        try:
            self.check()
            yield
        finally:
            self._stop_callbacks.remove(stop)

    @contextmanager
    def part(
        self,
        seconds: float | None,
        on_progress: Progress | None = None,
        on_warning: Callable[[str], None] | None = None,
    ) -> Iterator["Job"]:
        """Make a child job that is cancelled with this one, or after `seconds`."""
        child = Job(on_progress or self._on_progress, on_warning or self._on_warning)
        child._on_output = self._on_output
        timer = threading.Timer(seconds or 0, child.cancel)
        timer.daemon = True
        if seconds is not None:
            timer.start()
        try:
            with self.stopping(child.cancel):
                yield child
        finally:
            timer.cancel()
