"""Measuring a machine's peaks, by running probes through a provider in a worker."""

import tempfile
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from gpux_tui.base import limits
from gpux_tui.base.errors import RunError
from gpux_tui.base.jobs import Job
from gpux_tui.engine.filled_runs import FilledRuns
from gpux_tui.engine.spec import STOP_SPINNING, SessionSpec
from gpux_tui.profile.limit.probes import Probe, arithmetic_probes, memory_probes, product_probe
from gpux_tui.session.plans import Plan
from gpux_tui.workers.client import Worker
from gpux_tui.workers.load_meter import LoadMeter
from gpux_tui.workers.session import Session

MEMORY = "memory"
PRODUCT = "product"
CONVOLUTION = "convolution"
# The rates of a precision are under PRODUCT and CONVOLUTION, and those of memory under their sizes.
Rates = dict[str, float]

_MEMORY_SIZES = tuple(megabytes * 2**20 for megabytes in (1, 4, 16, 64, 256))
_MEMORY_HEADROOM = 8  # The machine has at least this many times the memory of the largest probe.
_SCALES = (1, 2, 4, 8)
_MIN_RUN_SECONDS = 0.002  # A probe that is over sooner cannot keep a large device busy.
# The probes take turns, so that each is likely to meet a moment when nothing disturbs it.
_ROUNDS = 5
_ARITHMETIC_SECONDS = 0.15
_MEMORY_SECONDS = 0.05
_MAX_RUNS = 10_000
# Threads that spin after a run slow the next probe, but the quickest probes need them awake.
_MAX_SPINNING_AMOUNT = 4 * 2**20
_WATCHED_SECONDS = 0.6
_DECIDING_SETTINGS = (
    "provider",
    "options",
    "helpers",
    "plugin",
    "preload",
    "device",
    "device_kinds",
    "device_memory",
    "threads",
    "one_run_at_a_time",
    "variables",
)


def probe_spec(plan: Plan) -> SessionSpec:
    """Return the settings that decide a peak, without those that can only slow a model down."""
    spec = plan.spec_for([Path("probe")])
    # Replaying a graph saves only overhead, of which the probes have next to none.
    options = dict(spec.options)
    options.pop(plan.provider.capture_option or "", None)
    spec = replace(spec, options={**plan.provider.defaults, **options})
    return SessionSpec("", **{name: getattr(spec, name) for name in _DECIDING_SETTINGS})


@dataclass(frozen=True)
class _LoadedProbe:
    subject: str  # This is a precision, or MEMORY.
    name: str
    amount: int
    session: Session

    def best_rate(self, job: Job) -> float:
        seconds = _MEMORY_SECONDS if self.subject == MEMORY else _ARITHMETIC_SECONDS
        timings = self.session.time(job, limits.LOAD_SECONDS, seconds, 2, _MAX_RUNS)
        return 1e9 * self.amount / min(timings.samples_ns)


class _ProbeLoader:
    def __init__(self, plan: Plan, worker: Worker, folder: Path, job: Job) -> None:
        self._plan = plan
        self._worker = worker
        self._folder = folder
        self._job = job
        self._file_count = 0

    def _load(self, subject: str, name: str, probe: Probe) -> _LoadedProbe | None:
        """Load a probe and run it, or return None if the provider cannot."""
        self._file_count += 1
        path = self._folder / f"probe{self._file_count}.onnx"
        path.write_bytes(probe.model.SerializeToString())
        spec = replace(probe_spec(self._plan), model=str(path))
        if probe.amount > _MAX_SPINNING_AMOUNT:
            spec = replace(spec, entries=STOP_SPINNING)
        workload = FilledRuns("x", list(probe.shape), on_device=spec.device_memory != "cpu")
        try:
            session = Session(self._plan.environment, spec, self._job, channel=self._worker)
            session.stage(workload, self._job)
            session.time(self._job, limits.LOAD_SECONDS, 0, 3, 3)
        except RunError:
            if not self._worker.alive:
                raise
            return None
        return _LoadedProbe(subject, name, probe.amount, session)

    def find_scale(self) -> int:
        for scale in _SCALES[:-1]:
            loaded = self._load("", PRODUCT, product_probe(scale))
            if loaded is None or loaded.amount / loaded.best_rate(self._job) > _MIN_RUN_SECONDS:
                return scale
        return _SCALES[-1]

    def load_all(self, subject: str, scale: int) -> list[_LoadedProbe]:
        plan = self._plan
        loaded = []
        if subject == MEMORY:
            copies_inputs = plan.builds_for_each_shape and plan.spec.device_memory == "cpu"
            for size in _MEMORY_SIZES:
                if size * _MEMORY_HEADROOM <= plan.hardware.memory_bytes:
                    probes = memory_probes(size, from_weights=copies_inputs)
                    loaded += [self._load(subject, str(size), probe) for probe in probes]
        else:
            for probe in arithmetic_probes(subject, scale, plan.provider.symmetric_int8):
                name = CONVOLUTION if probe.is_convolution else PRODUCT
                loaded.append(self._load(subject, name, probe))
        return [probe for probe in loaded if probe]


def measure_rates(plan: Plan, subjects: Collection[str], job: Job) -> tuple[dict[str, Rates], bool]:
    """Return the best rates of each precision or of MEMORY, and whether the machine was busy."""
    message = f"Measuring this machine's peaks on {plan.provider.title}"
    job.say(message)
    rates: dict[str, Rates] = {subject: {} for subject in subjects}
    with tempfile.TemporaryDirectory(prefix="gpux-") as folder, Worker(plan.environment) as worker:
        loader = _ProbeLoader(plan, worker, Path(folder), job)
        scale = loader.find_scale()
        probes = [probe for subject in subjects for probe in loader.load_all(subject, scale)]
        meter = LoadMeter(plan.environment.host)
        with meter.measuring([probe.session.pid for probe in probes[:1]]):
            for index in range(_ROUNDS):
                job.say(message, index / _ROUNDS)
                for probe in probes:
                    best = rates[probe.subject]
                    best[probe.name] = max(probe.best_rate(job), best.get(probe.name, 0))
    return rates, meter.was_busy(plan.hardware.cpu.usable_cores)


def is_quiet(plan: Plan) -> bool:
    """Watch the machine for a moment, and tell whether other programs left it alone."""
    meter = LoadMeter(plan.environment.host)
    with meter.measuring([]):
        time.sleep(_WATCHED_SECONDS)
    return not meter.was_busy(plan.hardware.cpu.usable_cores)
