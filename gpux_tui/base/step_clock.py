"""The time that each step of an answer takes, such as decoding an image."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_seconds: ContextVar[defaultdict[str, float] | None] = ContextVar("seconds", default=None)


@contextmanager
def recording_steps() -> Iterator[dict[str, float]]:
    """Yield the seconds of each step that this thread takes in the block, in their order."""
    seconds: defaultdict[str, float] = defaultdict(float)
    token = _seconds.set(seconds)
    try:
        yield seconds
    finally:
        _seconds.reset(token)


@contextmanager
def timed_step(name: str) -> Iterator[None]:
    """Count the block's time towards a step, if steps are being recorded."""
    seconds = _seconds.get()
    began = time.perf_counter()
    yield
    if seconds is not None:
        seconds[name] += time.perf_counter() - began
