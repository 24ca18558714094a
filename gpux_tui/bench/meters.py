"""What else is going on while a race runs: on the GPU, and on the rest of the machine."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from gpux_tui.bench.results import DeviceUse
from gpux_tui.engine.machine.gpus import Gpu
from gpux_tui.workers.hosts import Host
from gpux_tui.workers.session import Session

# NVML averages power over the last second, and gives load for its last whole sample period, of up
# to a second. So only after two seconds are both free of whatever ran before.
_METERED_SECONDS = 2.0
_SETTLING_SECONDS = 0.5  # for the clocks, and the energy counter, which moves about every 0.1 s


class DeviceMeter:
    """NVML's readings for one target."""

    def __init__(self) -> None:
        self.session: Session | None = None
        self.use: DeviceUse | None = None

    def read(self) -> Gpu | None:
        """Note memory and throttling, which are true of the moment and so suit a short turn."""
        found = self.session.host.gpu_of(self.session.pid) if self.session else None
        if found is None:
            return None
        gpu, memory = found
        use = self.use or DeviceUse(name=gpu.name)
        peak = max(filter(None, (memory, use.peak_memory_bytes)), default=None)
        reasons = sorted({*use.throttled_by, *gpu.throttled_by})
        self.use = use.model_copy(update={"peak_memory_bytes": peak, "throttled_by": reasons})
        return gpu

    def measure_power(self, run_for: Callable[[float], int]) -> None:
        """`run_for` runs the target alone for some seconds, and gives its number of inferences."""
        run_for(_SETTLING_SECONDS)
        before = self.read()
        runs = run_for(_METERED_SECONDS)
        after = self.read()
        if before and after and self.use:
            self.use.load_percent, self.use.power_w = after.load_percent, after.power_w
            if before.energy_j is not None and (after.energy_j or 0) > before.energy_j:
                self.use.energy_mj = 1000 * ((after.energy_j or 0) - before.energy_j) / runs


class LoadMeter:
    """What disturbed one host during the turns: other programs, other guests, or throttling."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._throttles = host.throttle_count()
        self._others = self._elapsed = 0.0

    @contextlib.contextmanager
    def measuring(self, workers: Sequence[int]) -> Iterator[None]:
        """Any process but the race's own workers counts, such as a server that we started."""
        started, before = time.monotonic(), self.host.busy_seconds(workers)
        yield
        self._others += self.host.busy_seconds(workers) - before
        self._elapsed += time.monotonic() - started

    @property
    def other_cores(self) -> float:
        return max(self._others / self._elapsed, 0) if self._elapsed > 0.5 else 0

    @property
    def throttled(self) -> bool:
        return self.host.throttle_count() > self._throttles
