"""The time that each step of an answer takes, such as decoding an image."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class StepClock:
    def __init__(self) -> None:
        self.milliseconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Add up the steps that this thread takes in the block."""
        token = _running_clock.set(self)
        try:
            yield
        finally:
            _running_clock.reset(token)


_running_clock: ContextVar[StepClock | None] = ContextVar("running_clock", default=None)


@contextmanager
def timed_step(name: str) -> Iterator[None]:
    """Count the block's time towards a step, if a clock is running."""
    began = time.perf_counter()
    yield
    if clock := _running_clock.get():
        clock.milliseconds[name] += (time.perf_counter() - began) * 1000
