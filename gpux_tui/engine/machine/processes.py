"""Pausing a worker, and what it and the other processes use."""

import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .hardware import kilobytes_in, system_words


@contextmanager
def _psutil() -> Iterator[Any]:
    """A process that is gone ends the block. That shows at its next request."""
    import psutil

    with suppress(psutil.Error):
        yield psutil


def pause(pid: int, paused: bool) -> None:
    if sys.platform == "win32":
        with _psutil() as psutil:
            psutil.Process(pid).suspend() if paused else psutil.Process(pid).resume()
    else:
        with suppress(OSError):
            os.kill(pid, signal.SIGSTOP if paused else signal.SIGCONT)


def peak_memory(pid: int) -> int | None:
    if sys.platform == "linux":
        status = Path(f"/proc/{pid}/status")
        return kilobytes_in(status, "VmHWM") or kilobytes_in(status, "VmRSS")
    with _psutil() as psutil:
        memory = psutil.Process(pid).memory_info()
        return int(getattr(memory, "peak_wset", memory.rss))
    return None


def _linux_busy_ticks(pids: Iterable[int]) -> int:
    _, user, nice, system, _, _, _, _, steal, *_ = system_words(Path("/proc/stat"))
    ticks = sum(map(int, (user, nice, system, steal)))
    for pid in pids:
        with suppress(OSError):  # fields 14 to 17, counted past the name, which may have spaces
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            ticks -= sum(map(int, fields[11:15]))
    return ticks


def busy_seconds(besides: Iterable[int]) -> float:
    """A clock of the processor time that is spent neither by us nor by these workers."""
    pids = [os.getpid(), *besides]  # ours includes the time of workers that have ended
    if sys.platform == "linux":
        return _linux_busy_ticks(pids) / os.sysconf("SC_CLK_TCK")
    with _psutil() as psutil:
        times = psutil.cpu_times()
    seconds = sum(getattr(times, kind, 0.0) for kind in ("user", "nice", "system"))
    for pid in pids:
        with _psutil() as psutil:
            seconds -= sum(psutil.Process(pid).cpu_times()[:4])
    return float(seconds)
