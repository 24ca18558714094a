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
from .system_files import read_memory_field, read_words

_CGROUP = Path("/sys/fs/cgroup")
_MEMINFO = Path("/proc/meminfo")
_THERMAL_THROTTLES = Path("/sys/devices/system/cpu/cpu0/thermal_throttle/core_throttle_count")
# A processor has a feature if it has any one of its flags.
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


def read_hardware() -> Hardware:
    memory_bytes = total_memory()
    _, available_bytes = _system_memory()
    return Hardware(
        system=f"{platform.system()} {platform.release()}",
        cpu=read_processor(),
        memory_bytes=memory_bytes,
        memory_available_bytes=min(available_bytes, memory_bytes),
        gpus=read_gpus(),
    )


@cache
def read_processor() -> Processor:
    model, flags = _identify()
    architecture = platform.machine()
    return Processor(
        model=model or architecture,
        architecture=architecture,
        usable_cores=usable_cores(),
        host_cores=host_cores(),
        features=tuple(name for name, known_flags in _FEATURES.items() if known_flags & flags),
    )


def _identify() -> tuple[str, set[str]]:
    """Return the processor's name and its flags."""
    if sys.platform == "linux":  # py-cpuinfo would take a second to tell the same.
        return _identify_by_proc()
    if sysconfig.get_platform() == "win-amd64":
        return identify_by_cpuid()
    import cpuinfo

    info = cpuinfo.get_cpu_info()
    flags = set(info.get("flags", []))
    if platform.machine().lower() == "arm64":
        flags.add("neon")  # Every 64-bit ARM processor has it.
    return info.get("brand_raw", ""), flags


def _identify_by_proc() -> tuple[str, set[str]]:
    fields = {}
    for line in Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines():
        key, _, value = line.partition(":")
        fields[key.strip()] = value
    flags = fields.get("flags") or fields.get("Features", "")  # x86 has one, and ARM the other.
    return fields.get("model name", "").strip(), set(flags.split())


def identify_by_cpuid() -> tuple[str, set[str]]:
    """Ask an x86-64 processor itself for its name and its flags, as Linux spells them."""
    from archspec.cpu.detect import CpuidInfoCollector

    collector = CpuidInfoCollector()
    name = collector.brand_string() or ""
    return name.strip(), set(collector.features)


def host_cores() -> int:
    return os.cpu_count() or 1


def usable_cores() -> int:
    """Count the host's cores, less those that affinity or a container's quota takes away."""
    cores = _affinity_cores() or host_cores()
    quota_cores = _quota_cores()
    if quota_cores is None:
        return cores
    return min(cores, quota_cores)


def _affinity_cores() -> int | None:
    """Count the cores that this process may run on. Return None if the system cannot tell."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    import psutil

    process = psutil.Process()
    if not hasattr(process, "cpu_affinity"):
        return None
    return len(process.cpu_affinity() or [])


def _quota_cores() -> int | None:
    """Return a container's quota in cores, rounded up, or None if there is no quota."""
    words = read_words(_CGROUP / "cpu.max")
    if not words:  # Version 1 of cgroups has the same two numbers in two files.
        words += read_words(_CGROUP / "cpu/cpu.cfs_quota_us")
        words += read_words(_CGROUP / "cpu/cpu.cfs_period_us")
    if len(words) != 2:
        return None
    quota, period = words
    if not quota.isdigit():  # It is "max" or "-1".
        return None
    return math.ceil(int(quota) / int(period))


def total_memory() -> int:
    """Return the system's memory in bytes, or a container's limit if that is lower."""
    total, _ = _system_memory()
    for limit_file in ("memory.max", "memory/memory.limit_in_bytes"):
        for word in read_words(_CGROUP / limit_file):
            if word.isdigit():
                total = min(total, int(word))
    return total


def _system_memory() -> tuple[int, int]:
    """Return the total and the available memory, in bytes."""
    if sys.platform == "linux":
        total = read_memory_field(_MEMINFO, "MemTotal") or 0
        available = read_memory_field(_MEMINFO, "MemAvailable") or 0
        return total, available
    import psutil

    memory = psutil.virtual_memory()
    return memory.total, memory.available


def throttle_count() -> int:
    """Count the times that Linux has slowed the processor, for heat or for a container's quota."""
    for_heat = sum(int(word) for word in read_words(_THERMAL_THROTTLES))
    words = read_words(_CGROUP / "cpu.stat")  # Each line has a name and a value.
    statistics = dict(zip(words[::2], words[1::2], strict=False))
    for_quota = int(statistics.get("nr_throttled", 0))
    return for_heat + for_quota
