"""Whether anything else used a machine while it was being timed."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from gpux_tui.workers.hosts import Host

MAX_BUSY_SHARE = 0.2  # Other programs may use this share of the cores without a warning.
_MIN_SECONDS_FOR_LOAD = 0.5


class LoadMeter:
    """What disturbed one host during the turns: other programs, other guests, or throttling."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._initial_throttle_count = host.throttle_count()
        self._busy_seconds = 0.0
        self._elapsed_seconds = 0.0

    @contextlib.contextmanager
    def measuring(self, worker_pids: Sequence[int]) -> Iterator[None]:
        """Count the processor time of every process but these, even a server that we started."""
        started = time.monotonic()
        busy_before = self.host.busy_seconds(worker_pids)
        yield
        self._busy_seconds += self.host.busy_seconds(worker_pids) - busy_before
        self._elapsed_seconds += time.monotonic() - started

    @property
    def other_cores(self) -> float:
        """Return how many cores other processes used on average, or 0 if it is too soon to tell."""
        if self._elapsed_seconds <= _MIN_SECONDS_FOR_LOAD:
            return 0
        return max(self._busy_seconds / self._elapsed_seconds, 0)

    @property
    def throttled(self) -> bool:
        return self.host.throttle_count() > self._initial_throttle_count

    def was_busy(self, usable_cores: int) -> bool:
        return self.throttled or self.other_cores > MAX_BUSY_SHARE * usable_cores
