"""A machine's hardware in words."""

import psutil

from gpux_tui.base.text import format_size, plural
from gpux_tui.engine.machine.gpus import Gpu
from gpux_tui.engine.machine.hardware import Hardware


def _describe_gpu(gpu: Gpu, system: str) -> str:
    readings = {"% load": gpu.load_percent, " °C": gpu.temperature_c, " W": gpu.power_w}
    parts = [gpu.name]
    if gpu.driver:
        parts.append(f"driver {gpu.driver}")
    elif not system.startswith("Darwin"):  # which has its drivers built in, and names none
        parts.append("no driver")
    if gpu.memory_bytes:
        parts.append(
            f"{format_size(gpu.memory_used_bytes)} of {format_size(gpu.memory_bytes)} used"
        )
    parts += [f"{value:.0f}{unit}" for unit, value in readings.items() if value is not None]
    return ", ".join([*parts, *(f"slowed by {reason}" for reason in gpu.throttled_by)])


def describe_hardware(hardware: Hardware) -> list[tuple[str, str]]:
    cpu = hardware.cpu
    features = " ".join(cpu.features) or "no wide vector instructions"
    free, total = format_size(hardware.memory_available_bytes), format_size(hardware.memory_bytes)
    gpus = [_describe_gpu(gpu, hardware.system) for gpu in hardware.gpus] or ["none found"]
    return [
        ("CPU", f"{cpu.model}, {cpu.usable_cores} of {cpu.host_cores} cores usable, {features}"),
        ("Memory", f"{free} free of {total}"),
        *(("GPU", text) for text in gpus),
    ]


def core_loads(seconds: float) -> list[float]:
    """Of this machine, in percent, over the next seconds."""
    return psutil.cpu_percent(seconds, percpu=True)


def summarise_hardware(hardware: Hardware) -> str:
    """In one line, without what changes from moment to moment."""
    cpu = hardware.cpu
    parts = (cpu.model, plural(cpu.usable_cores, "core"), *(gpu.name for gpu in hardware.gpus))
    return ", ".join(parts)
