"""A machine's peak arithmetic and bandwidth, which are measured once and then kept."""

import contextlib
import time
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import BaseModel, PositiveFloat

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import cache_key
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import Record, read_record, write_record
from gpux_tui.profile.limit.measuring import (
    CONVOLUTION,
    MEMORY,
    PRODUCT,
    Rates,
    is_quiet,
    measure_rates,
    probe_spec,
)
from gpux_tui.profile.limit.work import FP32, Arithmetic
from gpux_tui.providers.probe import probe_environment
from gpux_tui.session.plans import Plan

_PROBES_VERSION = 1  # Raise this when the probes change.
_MAX_AGE_SECONDS = 30 * 24 * 3600
_MAX_BUSY_AGE_SECONDS = 3600
# Convolutions that beat products by less than this have met the same limit, a little more closely.
_SAME_LIMIT_RATIO = 1.15
# A part of the data stays in a cache that it has outgrown, until it is this many times as large.
_CACHE_REACH = 2


@dataclass(frozen=True)
class Peaks:
    rates: dict[str, Rates]  # These are by precision, and under MEMORY.
    was_busy: bool = False

    def _own_rate(self, arithmetic: Arithmetic) -> float:
        rates = self.rates.get(arithmetic.precision, {})
        product = rates.get(PRODUCT, 0)
        convolution = rates.get(CONVOLUTION, 0)
        if arithmetic.is_convolution or convolution < _SAME_LIMIT_RATIO * product or not product:
            return max(product, convolution)
        return product

    def macs_per_s(self, arithmetic: Arithmetic) -> float:
        """Return a peak. It is never below that of the floats that a provider could convert to."""
        if arithmetic.precision == "fp64":
            return self._own_rate(arithmetic) or self.macs_per_s(Arithmetic(FP32))
        precisions = [arithmetic.precision, FP32]
        if "int" in arithmetic.precision:
            precisions += ["fp16", "bf16"]
        return max(self._own_rate(arithmetic._replace(precision=name)) for name in precisions)

    @property
    def bandwidths(self) -> dict[int, float]:
        """Give the bytes per second by the size of the data, the smallest first."""
        return dict(sorted((int(size), rate) for size, rate in self.rates[MEMORY].items()))

    @property
    def main_memory_bytes_per_s(self) -> float:
        return list(self.bandwidths.values())[-1]

    def bytes_per_s(self, size_bytes: int) -> float:
        """Return the most that data of this size can reach, with the help of the caches."""
        bandwidths = self.bandwidths
        outgrown = [size for size in bandwidths if _CACHE_REACH * size <= size_bytes]
        smallest = max(outgrown, default=0)
        return max(rate for size, rate in bandwidths.items() if size >= smallest)


class _Measurement(BaseModel):
    rates: dict[str, PositiveFloat]
    measured_at: float
    was_busy: bool

    def has_expired(self) -> bool:
        max_age = _MAX_BUSY_AGE_SECONDS if self.was_busy else _MAX_AGE_SECONDS
        return not 0 <= time.time() - self.measured_at < max_age


class _StoredPeaks(Record):
    measurements: dict[str, _Measurement]


def _path(plan: Plan, job: Job) -> Path:
    hardware = plan.hardware
    key = cache_key(
        _PROBES_VERSION,
        asdict(probe_spec(plan)),
        [plan.environment.name, plan.environment.host.machine, plan.environment.variables],
        probe_environment(plan.environment, job).installation.packages,
        asdict(hardware.cpu),
        [(gpu.name, gpu.driver) for gpu in hardware.gpus],
    )
    return cache_path("peaks", f"{key}.json")


def _read_measurements(path: Path) -> dict[str, _Measurement]:
    try:
        stored = read_record(path, _StoredPeaks).measurements
    except GpuxError:  # A missing or damaged file only costs another measurement.
        return {}
    return {subject: each for subject, each in stored.items() if not each.has_expired()}


def find_peaks(
    plan: Plan,
    precisions: Collection[str],
    job: Job,
    refresh: bool = False,
    improve: Collection[str] = (),
) -> Peaks:
    """Return the peaks of a plan's provider and settings, and measure those that are not stored.

    Peaks from a busy machine are measured again once it is quiet. `refresh` replaces all stored
    peaks, and those in `improve` are measured again and kept if they are higher.
    """
    path = _path(plan, job)
    stored = {} if refresh else _read_measurements(path)
    subjects = list(dict.fromkeys([FP32, *precisions, MEMORY]))
    has_calmed = any(each.was_busy for each in stored.values()) and is_quiet(plan)
    due = []
    for subject in subjects:
        if subject in improve or subject not in stored or (has_calmed and stored[subject].was_busy):
            due.append(subject)
    if due:
        measured, was_busy = measure_rates(plan, due, job)
        for subject, rates in measured.items():
            stored[subject] = _merged(stored.get(subject), rates, was_busy)
        if not (stored[FP32].rates and stored[MEMORY].rates):
            raise GpuxError(f"{plan.provider.title} cannot run the models that measure its peaks.")
        with contextlib.suppress(GpuxError):  # A full disk only costs another measurement.
            write_record(path, _StoredPeaks(measurements=stored))
    return Peaks(
        {subject: stored[subject].rates for subject in subjects},
        was_busy=any(stored[subject].was_busy for subject in subjects),
    )


def _merged(earlier: _Measurement | None, rates: Rates, was_busy: bool) -> _Measurement:
    """Keep the higher of two rates, since a disturbance can only lower one."""
    if earlier is None:
        return _Measurement(rates=rates, measured_at=time.time(), was_busy=was_busy)
    best = dict(earlier.rates)
    for name, rate in rates.items():
        best[name] = max(rate, best.get(name, 0))
    return _Measurement(rates=best, measured_at=time.time(), was_busy=was_busy and earlier.was_busy)
