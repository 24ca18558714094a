"""GPUs: live readings from NVIDIA's NVML, and what the system tells of the others."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

_PCI_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel", "0x5143": "Qualcomm"}
_THROTTLE_BITS = {0x4: "power cap", 0x8: "hardware slowdown", 0x60: "heat", 0x80: "power brake"}
DRM = Path("/sys/class/drm")
_WINDOWS_QUERY = (
    "ConvertTo-Json @(Get-CimInstance Win32_VideoController | select Name,DriverVersion)"
)
_LISTING_COMMANDS = {
    "darwin": ["system_profiler", "-json", "SPDisplaysDataType"],
    "win32": ["powershell", "-NoProfile", "-Command", _WINDOWS_QUERY],
}
_LISTING_SECONDS = 15


@dataclass(frozen=True)
class Gpu:
    """One GPU and its readings. Any reading can be missing, and is then None."""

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
    capability: float | None = None  # This is an NVIDIA GPU's generation, such as 8.9.


def read_gpus() -> list[Gpu]:
    nvidia_gpus = [_nvidia_gpu(handle) for handle in _nvml_handles()]
    other_gpus = _linux_gpus() + _listed_gpus()
    if nvidia_gpus:  # The system lists these too, with fewer readings.
        other_gpus = [gpu for gpu in other_gpus if gpu.vendor != "NVIDIA"]
    return nvidia_gpus + other_gpus


def compute_capabilities(gpus: list[Gpu]) -> list[float]:
    return [gpu.capability for gpu in gpus if gpu.capability]


def driver_cuda_major() -> int | None:
    """Return the newest CUDA that the NVIDIA driver supports, or None if there is no driver."""
    version: int | None = _query("nvmlSystemGetCudaDriverVersion")  # 12.4 is 12040.
    return version // 1000 if version else None


def gpu_of_process(pid: int) -> tuple[Gpu, int | None] | None:
    """Return the NVIDIA GPU that a process uses, and the bytes that it has allocated there.

    The GPU is found by process, since NVML and CUDA number devices differently.
    """
    handles = _nvml_handles()
    for handle in handles:
        processes = _query("nvmlDeviceGetComputeRunningProcesses", handle) or []
        for process in processes:
            if process.pid == pid:
                return _nvidia_gpu(handle), process.usedGpuMemory
    # A container hides process ids from NVML. A lone GPU is still certain, but the memory is not.
    if len(handles) == 1:
        return _nvidia_gpu(handles[0]), None
    return None


@cache
def _nvml() -> Any:
    """Return the initialized pynvml module, or None if there is no NVIDIA driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _query(function: str, *arguments: object) -> Any:
    """Call a function of NVML. Return None if there is no driver, or if the call fails."""
    nvml = _nvml()
    if nvml is None:
        return None
    try:
        return getattr(nvml, function)(*arguments)
    except nvml.NVMLError:
        return None


def _nvml_handles() -> list[Any]:
    count = _query("nvmlDeviceGetCount") or 0
    handles = [_query("nvmlDeviceGetHandleByIndex", index) for index in range(count)]
    return [handle for handle in handles if handle]


def _nvidia_gpu(handle: Any) -> Gpu:
    memory = _query("nvmlDeviceGetMemoryInfo", handle)
    utilization = _query("nvmlDeviceGetUtilizationRates", handle)
    milliwatts = _query("nvmlDeviceGetPowerUsage", handle)
    millijoules = _query("nvmlDeviceGetTotalEnergyConsumption", handle)
    reasons = _query("nvmlDeviceGetCurrentClocksEventReasons", handle) or 0
    return Gpu(
        name=_query("nvmlDeviceGetName", handle) or "NVIDIA GPU",
        vendor="NVIDIA",
        driver=_query("nvmlSystemGetDriverVersion"),
        memory_bytes=None if memory is None else memory.total,
        memory_used_bytes=None if memory is None else memory.used,
        load_percent=None if utilization is None else utilization.gpu,
        temperature_c=_nvidia_temperature(handle),
        power_w=None if milliwatts is None else milliwatts / 1000,
        energy_j=None if millijoules is None else millijoules / 1000,
        throttled_by=tuple(name for bits, name in _THROTTLE_BITS.items() if reasons & bits),
        capability=_nvidia_capability(handle),
    )


def _nvidia_temperature(handle: Any) -> Any:
    sensor = _nvml().NVML_TEMPERATURE_GPU
    temperature = _query("nvmlDeviceGetTemperatureV", handle, sensor)
    # Older drivers have only the function without the V.
    return temperature or _query("nvmlDeviceGetTemperature", handle, sensor)


def _nvidia_capability(handle: Any) -> float | None:
    version = _query("nvmlDeviceGetCudaComputeCapability", handle)
    if version is None:
        return None
    major, minor = version
    return float(major + minor / 10)


def _linux_gpus() -> list[Gpu]:
    gpus = []
    for card in sorted(DRM.glob("card*")):
        if not card.name.removeprefix("card").isdigit():  # It is a connector, such as card0-DP-1.
            continue
        if gpu := _linux_gpu(card / "device"):
            gpus.append(gpu)
    return gpus


def _linux_gpu(device: Path) -> Gpu | None:
    """Read a device's folder in /sys. Return None if it is not from a known GPU vendor."""

    def read_text(pattern: str) -> str:
        try:
            path = next(device.glob(pattern))
            return path.read_text(encoding="utf-8").strip()
        except (OSError, StopIteration):
            return ""

    def read_number(pattern: str, divisor: int = 1) -> int | None:
        text = read_text(pattern)
        return int(text) // divisor if text.isdigit() else None

    vendor = _PCI_VENDORS.get(read_text("vendor"))
    if vendor is None:
        return None
    driver_link = device / "driver"
    return Gpu(
        name=read_text("product_name") or f"{vendor} GPU {read_text('device')}",
        vendor=vendor,
        driver=driver_link.resolve().name if driver_link.exists() else None,
        memory_bytes=read_number("mem_info_vram_total"),
        memory_used_bytes=read_number("mem_info_vram_used"),
        load_percent=read_number("gpu_busy_percent"),
        temperature_c=read_number("hwmon/*/temp1_input", divisor=10**3),
        power_w=read_number("hwmon/*/power1_average", divisor=10**6),
    )


@cache
def _listed_gpus() -> list[Gpu]:
    """Return the GPUs that macOS or Windows lists. This is cached, since it takes a second."""
    command = _LISTING_COMMANDS.get(sys.platform)
    if command is None:
        return []
    try:
        # With our stdin, PowerShell would read the keys that are meant for the workbench.
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LISTING_SECONDS
        )
        entries = json.loads(result.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return []
    if isinstance(entries, dict):  # macOS wraps its list in an object.
        entries = entries.get("SPDisplaysDataType", [])
    gpus = []
    for entry in entries:
        name = entry.get("sppci_model") or entry.get("Name") or "GPU"
        gpus.append(Gpu(name, _vendor_in(name), entry.get("DriverVersion")))
    return gpus


def _vendor_in(name: str) -> str:
    for vendor in (*_PCI_VENDORS.values(), "Apple"):
        if vendor in name:
            return vendor
    return "unknown"
