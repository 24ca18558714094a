"""GPUs: live readings from NVIDIA's NVML, and what the system tells of the others."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

_PCI_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel", "0x5143": "Qualcomm"}
_THROTTLE_BITS = {0x4: "power cap", 0x8: "hardware slowdown", 0x60: "heat", 0x80: "power brake"}
DRM = Path("/sys/class/drm")


@dataclass(frozen=True)
class Gpu:
    """Any reading can be missing on its own, and is then None."""

    name: str
    vendor: str
    driver: str | None = None
    memory_bytes: int | None = None
    memory_used_bytes: int | None = None
    load_percent: float | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    energy_j: float | None = None  # since the driver loaded
    throttled_by: tuple[str, ...] = ()
    capability: float | None = None  # an NVIDIA GPU's generation, such as 8.9


@cache
def _nvml() -> Any:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _ask(function: str, *arguments: object, pick: Callable[[Any], Any] = lambda x: x) -> Any:
    nvml = _nvml()
    if nvml is None:
        return None
    try:
        return pick(getattr(nvml, function)(*arguments))
    except nvml.NVMLError:
        return None


def driver_cuda_major() -> int | None:
    """The newest CUDA that the NVIDIA driver supports, or None without a driver."""
    version: int | None = _ask("nvmlSystemGetCudaDriverVersion")
    return version // 1000 if version else None


def _handles() -> list[Any]:
    count = _ask("nvmlDeviceGetCount") or 0
    return [_ask("nvmlDeviceGetHandleByIndex", index) for index in range(count)]


def compute_capabilities(gpus: list[Gpu]) -> list[float]:
    return [gpu.capability for gpu in gpus if gpu.capability]


def _thousandths(value: int) -> float:
    return value / 1000


def _nvidia_gpu(handle: Any) -> Gpu:
    memory = _ask("nvmlDeviceGetMemoryInfo", handle)
    reasons = _ask("nvmlDeviceGetCurrentClocksEventReasons", handle) or 0
    sensor = _nvml().NVML_TEMPERATURE_GPU
    return Gpu(
        name=_ask("nvmlDeviceGetName", handle) or "NVIDIA GPU",
        vendor="NVIDIA",
        driver=_ask("nvmlSystemGetDriverVersion"),
        memory_bytes=memory and memory.total,
        memory_used_bytes=memory and memory.used,
        load_percent=_ask("nvmlDeviceGetUtilizationRates", handle, pick=lambda rates: rates.gpu),
        temperature_c=_ask("nvmlDeviceGetTemperatureV", handle, sensor)
        or _ask("nvmlDeviceGetTemperature", handle, sensor),  # drivers before the V form
        power_w=_ask("nvmlDeviceGetPowerUsage", handle, pick=_thousandths),
        energy_j=_ask("nvmlDeviceGetTotalEnergyConsumption", handle, pick=_thousandths),
        throttled_by=tuple(name for bits, name in _THROTTLE_BITS.items() if reasons & bits),
        capability=_ask(
            "nvmlDeviceGetCudaComputeCapability", handle, pick=lambda v: v[0] + v[1] / 10
        ),
    )


def gpu_of_process(pid: int) -> tuple[Gpu, int | None] | None:
    """The NVIDIA GPU that a process uses, and its memory there.

    It is found by process, since NVML and CUDA number devices differently. A container hides
    process ids from NVML; a lone GPU is then still certain, but the process's memory is not.
    """
    handles = [handle for handle in _handles() if handle]
    for handle in handles:
        for process in _ask("nvmlDeviceGetComputeRunningProcesses", handle) or []:
            if process.pid == pid:
                return _nvidia_gpu(handle), process.usedGpuMemory
    return (_nvidia_gpu(handles[0]), None) if len(handles) == 1 else None


def _linux_gpu(device: Path) -> Gpu | None:
    def read(pattern: str) -> str | None:
        try:
            return next(device.glob(pattern)).read_text(encoding="utf-8").strip()
        except (OSError, StopIteration):
            return None

    def number(pattern: str, unit: int = 1) -> int | None:
        text = read(pattern)
        return int(text) // unit if text and text.isdigit() else None

    vendor = _PCI_VENDORS.get(read("vendor") or "")
    if vendor is None:
        return None
    return Gpu(
        name=read("product_name") or f"{vendor} GPU {read('device')}",
        vendor=vendor,
        driver=(device / "driver").resolve().name if (device / "driver").exists() else None,
        memory_bytes=number("mem_info_vram_total"),
        memory_used_bytes=number("mem_info_vram_used"),
        load_percent=number("gpu_busy_percent"),
        temperature_c=number("hwmon/*/temp1_input", 10**3),
        power_w=number("hwmon/*/power1_average", 10**6),
    )


@cache
def _listed_gpus() -> list[Gpu]:
    """Names from macOS or Windows, which take a second to give them."""
    query = "ConvertTo-Json @(Get-CimInstance Win32_VideoController | select Name,DriverVersion)"
    command = {
        "darwin": ["system_profiler", "-json", "SPDisplaysDataType"],
        "win32": ["powershell", "-NoProfile", "-Command", query],
    }.get(sys.platform)
    if command is None:
        return []
    try:
        # PowerShell would read the keys that are meant for the workbench.
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=15)
        answer = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return []
    gpus = []
    for entry in answer.get("SPDisplaysDataType", []) if isinstance(answer, dict) else answer:
        name = entry.get("sppci_model") or entry.get("Name") or "GPU"
        vendor = next((v for v in (*_PCI_VENDORS.values(), "Apple") if v in name), "unknown")
        gpus.append(Gpu(name, vendor, entry.get("DriverVersion")))
    return gpus


def read_gpus() -> list[Gpu]:
    nvidia = [_nvidia_gpu(handle) for handle in _handles() if handle]
    cards = sorted(card for card in DRM.glob("card*") if card.name[4:].isdigit())
    others = [*filter(None, (_linux_gpu(card / "device") for card in cards)), *_listed_gpus()]
    return nvidia + [gpu for gpu in others if gpu.vendor != "NVIDIA" or not nvidia]
