"""What else is going on while a race runs: on the GPU, and on the rest of the machine."""

from collections.abc import Callable

from gpux_tui.bench.results import DeviceUse
from gpux_tui.engine.machine.gpus import Gpu
from gpux_tui.workers.session import Session

# NVML averages power over the last second, and gives load for its last whole sample period, of up
# to a second. So only after two seconds are both free of whatever ran before.
_METERED_SECONDS = 2.0
# The clocks need this long to settle, and the energy counter moves only about every 0.1 s.
_SETTLING_SECONDS = 0.5


def _higher_peak(first: int | None, second: int | None) -> int | None:
    """Return the higher of two readings of memory, either of which may be missing."""
    return max(first or 0, second or 0) or None


class DeviceMeter:
    """NVML's readings for one target."""

    def __init__(self) -> None:
        self.session: Session | None = None
        self.use: DeviceUse | None = None

    def read(self) -> Gpu | None:
        """Record memory and throttling. They are not averages, so a short turn shows them."""
        if self.session is None:
            return None
        reading = self.session.host.gpu_of(self.session.pid)
        if reading is None:
            return None
        gpu, memory_bytes = reading
        use = self.use or DeviceUse(name=gpu.name)
        peak = _higher_peak(memory_bytes, use.peak_memory_bytes)
        reasons = sorted({*use.throttled_by, *gpu.throttled_by})
        self.use = use.model_copy(update={"peak_memory_bytes": peak, "throttled_by": reasons})
        return gpu

    def measure_power(self, run_for: Callable[[float], int]) -> None:
        """Record load, power and energy.

        `run_for` runs the target alone for some seconds, and returns its number of inferences.
        """
        run_for(_SETTLING_SECONDS)
        before = self.read()
        runs = run_for(_METERED_SECONDS)
        after = self.read()
        if not (before and after and self.use):
            return
        self.use.load_percent = after.load_percent
        self.use.power_w = after.power_w
        if before.energy_j is None or after.energy_j is None:
            return
        joules = after.energy_j - before.energy_j
        if joules > 0:
            self.use.energy_mj = 1000 * joules / runs
