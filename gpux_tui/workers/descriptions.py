"""A machine's hardware in words."""

import psutil

from gpux_tui.base.text import format_size, plural
from gpux_tui.engine.machine.gpus import Gpu
from gpux_tui.engine.machine.hardware import Hardware


def _describe_gpu(gpu: Gpu, system: str) -> str:
    parts = [gpu.name]
    if gpu.driver:
        parts.append(f"driver {gpu.driver}")
    elif not system.startswith("Darwin"):  # macOS has its drivers built in, and names none.
        parts.append("no driver")
    if gpu.memory_bytes:
        used = format_size(gpu.memory_used_bytes)
        parts.append(f"{used} of {format_size(gpu.memory_bytes)} used")
    if gpu.load_percent is not None:
        parts.append(f"{gpu.load_percent:.0f}% load")
    if gpu.temperature_c is not None:
        parts.append(f"{gpu.temperature_c:.0f} °C")
    if gpu.power_w is not None:
        parts.append(f"{gpu.power_w:.0f} W")
    parts.extend(f"slowed by {reason}" for reason in gpu.throttled_by)
    return ", ".join(parts)


def describe_hardware(hardware: Hardware) -> list[tuple[str, str]]:
    """Return a label and a description for the processor, the memory and each GPU."""
    cpu = hardware.cpu
    features = " ".join(cpu.features) or "no wide vector instructions"
    free = format_size(hardware.memory_available_bytes)
    rows = [
        ("CPU", f"{cpu.model}, {cpu.usable_cores} of {cpu.host_cores} cores usable, {features}"),
        ("Memory", f"{free} free of {format_size(hardware.memory_bytes)}"),
    ]
    for gpu in hardware.gpus:
        rows.append(("GPU", _describe_gpu(gpu, hardware.system)))
    if not hardware.gpus:
        rows.append(("GPU", "none found"))
    return rows


def summarise_hardware(hardware: Hardware) -> str:
    """Describe the hardware in one line, leaving out what changes from moment to moment."""
    parts = [hardware.cpu.model, plural(hardware.cpu.usable_cores, "core")]
    parts.extend(gpu.name for gpu in hardware.gpus)
    return ", ".join(parts)


def core_loads(seconds: float) -> list[float]:
    """Watch this machine for some seconds, and return the load of each core in percent."""
    return psutil.cpu_percent(seconds, percpu=True)
