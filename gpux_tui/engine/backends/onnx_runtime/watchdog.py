"""Stopping the runs that pass their deadline."""

import threading
import time
from typing import Any

_TICK_SECONDS = 0.02


class Watchdog:
    """One thread for all runs, since a timer for each would cost more than a small model does.

    It stops a run by setting `terminate` on its RunOptions.
    """

    def __init__(self) -> None:
        self._deadlines: dict[Any, float] = {}
        self._has_runs = threading.Event()
        self._start_lock = threading.Lock()
        self._started = False

    def arm(self, run_options: Any, seconds: float) -> None:
        self._deadlines[run_options] = time.monotonic() + seconds
        if not self._has_runs.is_set():
            self._start_once()
            self._has_runs.set()

    def disarm(self, run_options: Any) -> None:
        del self._deadlines[run_options]

    def _start_once(self) -> None:
        # The thread is made only now, since Python 3.13.3 cannot start one made before a fork.
        with self._start_lock:
            if not self._started:
                threading.Thread(target=self._watch, daemon=True, name="gpux-watchdog").start()
                self._started = True

    def _watch(self) -> None:
        while self._has_runs.wait():
            time.sleep(_TICK_SECONDS)
            # Clear before copying, so that a run which is armed in between is never missed.
            self._has_runs.clear()
            deadlines = self._deadlines.copy()
            if deadlines:
                self._has_runs.set()
            for run_options, deadline in deadlines.items():
                if time.monotonic() > deadline:
                    run_options.terminate = True
