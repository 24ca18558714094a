"""A search's budget: how much is spent, and work that is stopped when its time is up."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import TypeVar

from gpux_tui.base.errors import Cancelled
from gpux_tui.base.jobs import Job

T = TypeVar("T")
OUT_OF_TIME = "the time budget ran out"
_OVERRUN = 0.1  # of the budget, which a first rival or a confirmation may take without a word


class Clock:
    def __init__(self, budget: float, job: Job) -> None:
        self.budget, self._job, self._began = budget, job, time.monotonic()
        self.warnings: list[str] = []  # of timed work, which many candidates would repeat
        self._has_warned = False

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        return self.budget - self.spent

    @property
    def left_at_most(self) -> float:
        return self.left + _OVERRUN * self.budget

    def expect(self, seconds: float) -> None:
        """Say so as soon as it is known that the least which must still be done will not fit."""
        if seconds > self.left_at_most and not self._has_warned:
            self._has_warned = True
            self._job.warn(
                f"The search is not likely to end within its budget of {self.budget:g} s. "
                "Measuring only the original and your current config takes "
                f"{math.ceil(self.spent + seconds)} s or more."
            )

    def report(self, text: str, _: float | None) -> None:
        self._job.say(text, min(self.spent / self.budget, 1))

    def report_setting_up(self, text: str, _: float | None) -> None:
        """What follows the setting up takes at least as long again."""
        self.expect(self.spent)
        self.report(text, None)

    def within(self, seconds: float | None, work: Callable[[Job], T]) -> T | None:
        """None if `seconds` were not enough."""
        if seconds is None or seconds > 0:
            timed = self._job.part(seconds, self.report, self.warnings.append)
            with contextlib.suppress(Cancelled), timed as part:
                return work(part)
        self._job.check()
        return None
