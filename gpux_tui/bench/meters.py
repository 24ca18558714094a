"""What else is going on while a race runs: on the GPU, and on the rest of the machine."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator

import psutil

from gpux_tui.bench.results import DeviceUse
from gpux_tui.providers.gpus import Gpu, gpu_of_process


class DeviceMeter:
    """NVML's readings around one target's turns."""

    def __init__(self) -> None:
        self._pid: int | None = None
        self._readings: list[tuple[Gpu, int | None]] = []
        self._joules = 0.0
        self._runs = 0

    def follow(self, pid: int) -> None:
        self._pid = pid

    @contextlib.contextmanager
    def measuring(self) -> Iterator[Callable[[int], None]]:
        """The block reports how many inferences it made."""
        before = gpu_of_process(self._pid) if self._pid else None
        counts: list[int] = []
        yield counts.append
        if before and self._pid and (after := gpu_of_process(self._pid)):
            self._readings.append(after)
            if before[0].energy_j is not None and after[0].energy_j is not None:
                self._joules += after[0].energy_j - before[0].energy_j
                self._runs += sum(counts)

    def result(self) -> DeviceUse | None:
        if not self._readings:
            return None
        gpus = [gpu for gpu, _ in self._readings]

        def mean(field: str) -> float | None:
            values = [value for gpu in gpus if (value := getattr(gpu, field)) is not None]
            return statistics.fmean(values) if values else None

        return DeviceUse(
            name=gpus[0].name,
            peak_memory_bytes=max((used for _, used in self._readings if used), default=None),
            load_percent=mean("load_percent"),
            power_w=mean("power_w"),
            energy_mj=1000 * self._joules / self._runs if self._joules > 0 else None,
            throttled_by=sorted({reason for gpu in gpus for reason in gpu.throttled_by}),
        )


def _own_seconds() -> float:
    me = psutil.Process()
    total = 0.0
    for process in (me, *me.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def _machine_seconds() -> float:
    times = psutil.cpu_times()
    return float(sum(getattr(times, kind, 0) for kind in ("user", "nice", "system", "steal")))


class LoadMeter:
    """How many cores other programs, or other guests of the host, used during the turns."""

    def __init__(self) -> None:
        self._others = self._elapsed = 0.0

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        started, before = time.monotonic(), _machine_seconds() - _own_seconds()
        yield
        self._others += _machine_seconds() - _own_seconds() - before
        self._elapsed += time.monotonic() - started

    @property
    def other_cores(self) -> float:
        return max(self._others / self._elapsed, 0) if self._elapsed > 0.5 else 0
