"""Power, energy and load, from a stand-in for NVML that averages as the real one does."""

import math
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
from runnable_models import opened, scaler

from gpux_tui.base.jobs import Job
from gpux_tui.bench.benchmark import BenchOptions, benchmark
from gpux_tui.bench.report import row_details
from gpux_tui.engine.machine import gpus
from gpux_tui.providers import catalogue
from gpux_tui.workers.session import Session, Timings

# By the target's threads: watts, percent of load, and seconds for one run.
DRAWS = {0: (300, 95, 0.002), 1: (100, 30, 0.01)}


class FakeGpu:
    """Its clock moves only while a worker runs, by as long as the runs would take on it."""

    NVML_TEMPERATURE_GPU = 0
    NVMLError = LookupError

    def __init__(self):
        self.now = 0.0
        self._spans = []
        self._readings = {
            "Count": lambda: 1,
            "HandleByIndex": lambda: "handle",
            "Name": lambda: "Test GPU",
            "PowerUsage": lambda: 1000 * self._sum(0, self.now - 1, self.now),
            "UtilizationRates": lambda: SimpleNamespace(
                gpu=self._sum(1, math.floor(self.now) - 1, math.floor(self.now))
            ),
            "TotalEnergyConsumption": lambda: 1000 * self._sum(0, 0, self.now // 0.1 * 0.1),
            "CurrentClocksEventReasons": lambda: 0x4,
            "ComputeRunningProcesses": lambda: [
                SimpleNamespace(pid=child.pid, usedGpuMemory=2**30)
                for child in psutil.Process().children(recursive=True)
            ],
        }

    def __getattr__(self, name):
        return lambda *_: self._readings[name.removeprefix("nvmlDeviceGet")]()

    def _sum(self, figure, since, until):
        return sum(
            draw[figure] * max(min(end, until) - max(start, since), 0)
            for start, end, draw in self._spans
        )

    def time(self, session, seconds, min_runs, max_runs):
        draw = DRAWS[session.spec.threads]
        runs = min(max(math.ceil(seconds / draw[2]), min_runs), max_runs)
        self._spans.append((self.now, self.now + runs * draw[2], draw))
        self.now += runs * draw[2]
        return Timings([int(draw[2] * 1e9)] * runs, int(runs * draw[2] * 1e9), 0, [])


@pytest.fixture
def race(monkeypatch):
    gpu, project = FakeGpu(), opened(scaler("m.onnx"))

    def time(session, job, patience, seconds, min_runs, max_runs, lead_in=False):
        return gpu.time(session, seconds, min_runs, max_runs)

    monkeypatch.setattr(gpus, "_nvml", lambda: gpu)
    monkeypatch.setattr(Session, "time", time)
    as_nvidia = replace(catalogue.PROVIDERS["cpu"], vendor="NVIDIA")
    monkeypatch.setitem(catalogue.PROVIDERS, "cpu", as_nvidia)

    def run(**pace):
        request = BenchOptions(["cpu", "cpu:threads=1"], warmup=0, **pace)
        return benchmark(project, request, Job()), gpu.now

    return run


@pytest.mark.slow
def test_each_target_gets_its_own_power_at_the_stated_cost(race):
    result, gpu_seconds = race(runs=12)
    for row, (watts, load, seconds) in zip(result.targets, DRAWS.values(), strict=True):
        assert (row.device.power_w, row.device.load_percent) == pytest.approx((watts, load))
        assert row.device.energy_mj == pytest.approx(1000 * watts * seconds, rel=0.051)
        assert row.runs == 12
    timed = sum(row.samples_ms().sum() for row in result.targets) / 1000
    assert gpu_seconds - timed == pytest.approx(2 * 2.5, abs=0.05)
    assert "Test GPU  peak 1 GB  95% load  300 W" in row_details(result.targets[0])[-1]


def test_a_quick_race_gives_memory_and_throttling_but_no_blended_figure(race):
    result, gpu_seconds = race(budget=0.1, runs=2)
    assert [row_details(row)[-1] for row in result.targets] == ["Test GPU  peak 1 GB"] * 2
    assert any("power cap" in notice.message for notice in result.warnings)
    assert gpu_seconds < 1
