"""What Windows and macOS do in their own way. All but the fakes also run on those systems."""

import ctypes
import os
import platform
import struct
import sys
from types import SimpleNamespace

import psutil
import pytest
from archspec.cpu import detect
from support import is_gone, wait_until

from gpux_tui.base import guardian
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.processes import Child
from gpux_tui.engine.machine import hardware, processes

SLEEPER = "import time; print('ready', flush=True); time.sleep(999)"
PARENT = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {SLEEPER!r}])"
MEGABYTE = 2**20


@pytest.mark.parametrize("paused", [False, True])
def test_a_family_is_killed_without_process_groups(monkeypatch, paused):
    monkeypatch.setattr(guardian, "sys", SimpleNamespace(platform="win32"))
    child = Child([sys.executable, "-c", PARENT], merge_output=True)
    with child.stdout:
        assert child.stdout.readline().strip() == b"ready"
        descendants = psutil.Process(child.process.pid).children(recursive=True)
        assert descendants
        processes.pause(descendants[-1].pid, paused)
        child.kill()
    wait_until(lambda: all(is_gone(process.pid) for process in descendants))


def test_a_child_ends_even_if_its_family_cannot_be_killed(monkeypatch):
    monkeypatch.setattr(guardian, "kill_tree", lambda pid: None)
    child = Child([sys.executable, "-c", SLEEPER], merge_output=True)
    with child.stdout:
        child.kill()
    assert child.process.returncode not in (None, 0)


def test_a_child_that_cannot_be_killed_is_named(monkeypatch):
    def refuse():
        raise PermissionError

    child = Child([sys.executable, "-c", SLEEPER], merge_output=True)
    with monkeypatch.context() as patch, child.stdout:
        patch.setattr(guardian, "kill_tree", lambda pid: None)
        patch.setattr(child.process, "kill", refuse)
        patch.setattr("gpux_tui.base.processes._ENDING_SECONDS", 0.01)
        with pytest.raises(GpuxError, match=f"process {child.process.pid} to be stopped"):
            child.kill()
    child.kill()


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform != "linux", reason="needs both")
def test_cpuid_tells_what_linux_does():
    name, flags = hardware.identify_by_cpuid()
    linux_name, linux_flags = hardware._identify()
    assert name.split() == linux_name.split()
    assert linux_flags & set().union(*hardware._FEATURES.values()) <= flags


# The bits of CPUID's leaf 7, by subleaf and register, are from Intel's manual.
@pytest.mark.parametrize(
    ("bits", "features"),
    [
        ({(0, "ebx"): [5]}, ("AVX2",)),
        ({(0, "ebx"): [5], (1, "eax"): [4]}, ("AVX2", "VNNI")),
        ({(0, "ebx"): [16], (0, "ecx"): [11], (1, "eax"): [5]}, ("AVX-512", "VNNI", "BF16")),
        ({(0, "edx"): [22, 23, 24]}, ("BF16", "FP16", "AMX")),
    ],
)
def test_windows_detects_vnni_bf16_and_amx(monkeypatch, bits, features):
    def registers_for(eax, ecx=0):
        values = dict.fromkeys(("eax", "ebx", "ecx", "edx"), 0)
        if eax == 0:
            values["eax"] = 7  # the highest leaf
        if eax == 7:
            for name in values:
                values[name] = sum(1 << bit for bit in bits.get((ecx, name), []))
        return SimpleNamespace(**values)

    monkeypatch.setattr(detect, "CPUID", lambda: SimpleNamespace(registers_for=registers_for))
    monkeypatch.setattr(hardware, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(hardware, "sysconfig", SimpleNamespace(get_platform=lambda: "win-amd64"))
    assert hardware.read_processor.__wrapped__().features == features


def test_the_peak_counts_memory_that_was_freed():
    script = f"held = b'x' * {200 * MEGABYTE}; del held; import os; print(os.getpid()); {SLEEPER}"
    child = Child([sys.executable, "-c", script], merge_output=True)
    with child.stdout:
        pid = int(child.stdout.readline())
        now = psutil.Process(pid).memory_info().rss
        peak = processes.peak_memory(pid)
        child.kill()
    assert now < 100 * MEGABYTE
    assert 200 * MEGABYTE <= peak < 300 * MEGABYTE


@pytest.mark.parametrize(("footprint", "resident", "peak"), [(900, 50, 900), (30, 50, 50)])
def test_macos_gives_its_lifetime_peak(monkeypatch, footprint, resident, peak):
    def proc_pid_rusage(pid, flavor, buffer):
        # In sys/resource.h, version 4 is a UUID and 35 counters, of which these are two.
        counters = [1] * 35
        counters[6] = resident
        counters[28] = footprint
        filled = struct.pack("16x35Q", *counters)
        assert (flavor, ctypes.sizeof(buffer._obj)) == (4, len(filled))
        ctypes.memmove(buffer, filled, len(filled))
        return 0 if pid == os.getpid() else -1

    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(proc_pid_rusage=proc_pid_rusage))
    assert processes.peak_memory(os.getpid()) == peak
    assert processes.peak_memory(0) is None
