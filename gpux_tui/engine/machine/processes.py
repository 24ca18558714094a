"""Pausing a worker, and what it and the other processes use."""

import ctypes
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .hardware import kilobytes_in, system_words

_RUSAGE_INFO_V4 = 4


class _MacUsage(ctypes.Structure):
    """This is macOS's `rusage_info_v4`, with names for the fields that are read."""

    _fields_ = (
        ("uuid", ctypes.c_uint8 * 16),
        ("times_and_counts", ctypes.c_uint64 * 6),
        ("resident_size", ctypes.c_uint64),
        ("earlier_fields", ctypes.c_uint64 * 21),
        ("lifetime_max_phys_footprint", ctypes.c_uint64),
        ("later_fields", ctypes.c_uint64 * 6),
    )


@contextmanager
def _psutil() -> Iterator[Any]:
    """A process that is gone ends the block. That shows at its next request."""
    import psutil

    with suppress(psutil.Error):
        yield psutil


def pause(pid: int, paused: bool) -> None:
    if sys.platform == "win32":
        with _psutil() as psutil:
            if paused:
                psutil.Process(pid).suspend()
            else:
                psutil.Process(pid).resume()
    else:
        with suppress(OSError):
            os.kill(pid, signal.SIGSTOP if paused else signal.SIGCONT)


def _mac_peak_memory(pid: int) -> int | None:
    usage = _MacUsage()
    system = ctypes.CDLL("/usr/lib/libSystem.B.dylib")
    if system.proc_pid_rusage(pid, _RUSAGE_INFO_V4, ctypes.byref(usage)) != 0:
        return None
    # The footprint leaves out weights that are mapped from a file, which the resident size counts.
    return int(max(usage.lifetime_max_phys_footprint, usage.resident_size))


def peak_memory(pid: int) -> int | None:
    if sys.platform == "linux":
        status = Path(f"/proc/{pid}/status")
        return kilobytes_in(status, "VmHWM") or kilobytes_in(status, "VmRSS")
    if sys.platform == "darwin":
        return _mac_peak_memory(pid)
    with _psutil() as psutil:
        return int(psutil.Process(pid).memory_info().peak_wset)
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
