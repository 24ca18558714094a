"""A search's time: how much is spent, and work that is stopped when its time is up."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import TypeVar

from gpux_tui.base.errors import Cancelled
from gpux_tui.base.jobs import Job

T = TypeVar("T")
OUT_OF_TIME = "the time budget ran out"
# A first challenger or a confirmation may overrun the budget by this share, with no warning.
_MAX_OVERRUN = 0.1


class TimeBudget:
    def __init__(self, seconds: float, job: Job) -> None:
        self.seconds = seconds
        # The warnings of timed work are collected, since many candidates would repeat them.
        self.warnings: list[str] = []
        self._job = job
        self._start = time.monotonic()
        self._has_warned = False

    @property
    def spent(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    @property
    def left_with_overrun(self) -> float:
        return self.left + _MAX_OVERRUN * self.seconds

    def warn_if_short_of(self, needed_seconds: float) -> None:
        """Warn, once, if work that cannot be left out will not fit in the budget."""
        if needed_seconds <= self.left_with_overrun or self._has_warned:
            return
        self._has_warned = True
        self._job.warn(
            f"The search is not likely to end within its budget of {self.seconds:g} s. "
            "Measuring only the original and your current config takes "
            f"{math.ceil(self.spent + needed_seconds)} s or more."
        )

    def report(self, text: str, _fraction: float | None) -> None:
        """Report progress as the share of the budget that is spent."""
        self._job.say(text, min(self.spent / self.seconds, 1))

    def report_setup(self, text: str, fraction: float | None) -> None:
        # What follows the setup takes at least as long again.
        self.warn_if_short_of(self.spent)
        self.report(text, fraction)

    def run_within(self, seconds: float | None, work: Callable[[Job], T]) -> T | None:
        """Return the work's result, or None if it ran out of time. None seconds set no limit."""
        if seconds is None or seconds > 0:
            with (
                contextlib.suppress(Cancelled),
                self._job.part(seconds, self.report, self.warnings.append) as timed_job,
            ):
                return work(timed_job)
        # The whole search may have been cancelled, and not just this part of it.
        self._job.check()
        return None
