"""The processor and memory, as this process may use them."""

import math
import os
import platform
import sys
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .gpus import Gpu, read_gpus

_CGROUP = Path("/sys/fs/cgroup")
_FEATURES = {
    "AVX2": {"avx2"},
    "AVX-512": {"avx512f"},
    "VNNI": {"avx512_vnni", "avx512vnni", "avx_vnni"},
    "BF16": {"avx512_bf16", "amx_bf16", "bf16"},
    "FP16": {"avx512_fp16", "asimdhp"},
    "AMX": {"amx_tile"},
    "NEON": {"neon", "asimd"},
    "SVE": {"sve"},
}


@dataclass(frozen=True)
class Processor:
    model: str
    architecture: str
    usable_cores: int
    host_cores: int
    features: tuple[str, ...]


@dataclass(frozen=True)
class Hardware:
    system: str
    cpu: Processor
    memory_bytes: int
    memory_available_bytes: int
    gpus: list[Gpu]


def system_words(path: Path) -> list[str]:
    """The words of a file in /sys or /proc, or none where the system has no such file."""
    try:
        return path.read_text(encoding="utf-8").split()
    except OSError:
        return []


def host_cores() -> int:
    return os.cpu_count() or 1


def _allowed_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    import psutil

    process = psutil.Process()
    return len(process.cpu_affinity() or []) if hasattr(process, "cpu_affinity") else 0


def usable_cores() -> int:
    """The host's cores, less what affinity or a container's quota takes away."""
    cores = _allowed_cores() or host_cores()
    quota = system_words(_CGROUP / "cpu.max") or [
        *system_words(_CGROUP / "cpu/cpu.cfs_quota_us"),
        *system_words(_CGROUP / "cpu/cpu.cfs_period_us"),
    ]
    if len(quota) == 2 and quota[0].isdigit():
        cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return cores


def kilobytes_in(path: Path, field: str) -> int | None:
    """A line such as `MemTotal: 8 kB` of a file in /proc, in bytes."""
    words = system_words(path)
    return int(words[words.index(f"{field}:") + 1]) * 1024 if f"{field}:" in words else None


def _system_memory() -> tuple[int, int]:
    """In all, and available."""
    if sys.platform == "linux":
        total, free = (kilobytes_in(Path("/proc/meminfo"), n) for n in ("MemTotal", "MemAvailable"))
        return total or 0, free or 0
    import psutil

    return psutil.virtual_memory()[:2]


def total_memory() -> int:
    files = (_CGROUP / "memory.max", _CGROUP / "memory/memory.limit_in_bytes")
    caps = [int(word) for file in files for word in system_words(file) if word.isdigit()]
    return min([_system_memory()[0], *caps])


def identify_by_cpuid() -> tuple[str, set[str]]:
    """Ask an x86-64 processor itself for its name and its flags, as Linux spells them."""
    from archspec.cpu.detect import CpuidInfoCollector

    collector = CpuidInfoCollector()
    return (collector.brand_string() or "").strip(), set(collector.features)


def _identify() -> tuple[str, set[str]]:
    if sys.platform == "linux":  # py-cpuinfo takes a second to tell the same
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines()
        fields = {key.strip(): value for key, _, value in (line.partition(":") for line in lines)}
        flags = fields.get("flags") or fields.get("Features", "")
        return fields.get("model name", "").strip(), set(flags.split())
    if sysconfig.get_platform() == "win-amd64":
        return identify_by_cpuid()
    import cpuinfo

    found = cpuinfo.get_cpu_info()
    always = {"neon"} if platform.machine().lower() == "arm64" else set()
    return found.get("brand_raw", ""), always.union(found.get("flags", []))


@cache
def read_processor() -> Processor:
    model, flags = _identify()
    features = tuple(name for name, signs in _FEATURES.items() if signs & flags)
    machine = platform.machine()
    return Processor(model or machine, machine, usable_cores(), host_cores(), features)


def read_hardware() -> Hardware:
    total = total_memory()
    available = min(total, _system_memory()[1])
    system = f"{platform.system()} {platform.release()}"
    return Hardware(system, read_processor(), total, available, read_gpus())


def throttle_count() -> int:
    """How often Linux has slowed the processor, for heat or for a container's quota."""
    heat = system_words(Path("/sys/devices/system/cpu/cpu0/thermal_throttle/core_throttle_count"))
    words = system_words(_CGROUP / "cpu.stat")
    quota = dict(zip(words[::2], words[1::2], strict=False)).get("nr_throttled", "0")
    return sum(map(int, [*heat, quota]))
