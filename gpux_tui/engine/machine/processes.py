"""Pausing a worker, and measuring the memory and processor time of processes."""

import ctypes
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .system_files import read_memory_field, read_words

_RUSAGE_INFO_V4 = 4
# Of the fields that follow the name in /proc/PID/stat, these are utime, stime, cutime and cstime.
_TIME_FIELDS = slice(11, 15)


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
    """Import psutil, and leave the block quietly if a process in it is gone.

    A worker's death is reported by its next request.
    """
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


def _mac_usage(pid: int) -> _MacUsage | None:
    usage = _MacUsage()
    system = ctypes.CDLL("/usr/lib/libSystem.B.dylib")
    if system.proc_pid_rusage(pid, _RUSAGE_INFO_V4, ctypes.byref(usage)) != 0:
        return None
    return usage


def _mac_peak_memory(pid: int) -> int | None:
    usage = _mac_usage(pid)
    if usage is None:
        return None
    # The footprint leaves out weights that are mapped from a file, which the resident size counts.
    return int(max(usage.lifetime_max_phys_footprint, usage.resident_size))


def peak_memory(pid: int) -> int | None:
    """Return the largest number of bytes that a process has held, or None if it is gone."""
    if sys.platform == "linux":
        status = Path(f"/proc/{pid}/status")
        return read_memory_field(status, "VmHWM") or read_memory_field(status, "VmRSS")
    if sys.platform == "darwin":
        return _mac_peak_memory(pid)
    with _psutil() as psutil:
        return int(psutil.Process(pid).memory_info().peak_wset)
    return None


def resident_memory(pid: int) -> int | None:
    """Return the number of bytes that a process holds now, or None if it is gone."""
    if sys.platform == "linux":
        return read_memory_field(Path(f"/proc/{pid}/status"), "VmRSS")
    if sys.platform == "darwin":
        usage = _mac_usage(pid)
        return int(usage.resident_size) if usage else None
    with _psutil() as psutil:
        return int(psutil.Process(pid).memory_info().rss)
    return None


def busy_seconds(besides: Iterable[int]) -> float:
    """Return the processor time used so far by all processes but this one and these workers.

    Only the difference between two readings has a meaning.
    """
    excluded_pids = [os.getpid(), *besides]  # Our own time includes that of workers that ended.
    if sys.platform == "linux":
        return _linux_busy_seconds(excluded_pids)
    return _psutil_busy_seconds(excluded_pids)


def _linux_busy_seconds(excluded_pids: list[int]) -> float:
    words = read_words(Path("/proc/stat"))
    user, nice, system, _idle, _iowait, _irq, _softirq, steal = words[1:9]
    ticks = int(user) + int(nice) + int(system) + int(steal)
    for pid in excluded_pids:
        with suppress(OSError):
            line = Path(f"/proc/{pid}/stat").read_bytes()
            _, _, after_name = line.rpartition(b")")  # The name may contain spaces.
            ticks -= sum(int(field) for field in after_name.split()[_TIME_FIELDS])
    return ticks / os.sysconf("SC_CLK_TCK")


def _psutil_busy_seconds(excluded_pids: list[int]) -> float:
    with _psutil() as psutil:
        system_times = psutil.cpu_times()
    seconds = sum(getattr(system_times, kind, 0.0) for kind in ("user", "nice", "system"))
    for pid in excluded_pids:
        with _psutil() as psutil:
            times = psutil.Process(pid).cpu_times()
            seconds -= times.user + times.system + times.children_user + times.children_system
    return float(seconds)
