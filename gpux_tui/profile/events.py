"""Reading the time of each kernel from the events that ONNX Runtime's profiler records."""

import bisect
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.profile.attribution import Kernel

# An event has its start in "ts" and its duration in "dur", both in microseconds.
ProfilerEvent = dict[str, Any]

_KERNEL_SUFFIX = "_kernel_time"
_CONTROL_FLOW = ("If", "Loop", "Scan")
_MICROSECONDS_PER_MS = 1000


@dataclass(frozen=True)
class KernelTimings:
    kernels: list[Kernel]  # Each has its median time, without that of its bodies.
    run_times_ms: list[float]
    last_run: list[ProfilerEvent]  # The run's own event comes first, and then its calls.

    @property
    def last_calls(self) -> list[ProfilerEvent]:
        return self.last_run[1:]


class KernelKey(NamedTuple):
    name: str
    op: str
    provider: str


def kernel_key(call: ProfilerEvent) -> KernelKey:
    name = call["name"].removesuffix(_KERNEL_SUFFIX)
    return KernelKey(name, call["args"]["op_name"], call["args"]["provider"])


class _EnclosingCall(NamedTuple):
    """A control flow node that is still running, so that later calls belong to its body."""

    end: int
    time_by_run: np.ndarray


def _timed_runs(events: list[ProfilerEvent]) -> list[ProfilerEvent]:
    runs = [event for event in events if event.get("name") == "model_run"]
    if not runs:
        raise GpuxError("One run has more kernel calls than the profiler can record.", "Use bench.")
    runs.sort(key=lambda run: run["ts"])
    warmup_runs = len(runs) // 3
    return runs[warmup_runs:]


def _kernel_calls(events: list[ProfilerEvent], since: int) -> list[ProfilerEvent]:
    """Return the calls in the order of their start, with each before those that it encloses."""
    calls = []
    for event in events:
        is_call = event.get("cat") == "Node" and event["name"].endswith(_KERNEL_SUFFIX)
        if is_call and event["ts"] >= since:
            calls.append(event)
    return sorted(calls, key=lambda call: (call["ts"], -call["dur"]))


def _kernels(calls: list[ProfilerEvent], run_starts: list[int]) -> list[Kernel]:
    times: dict[KernelKey, np.ndarray] = defaultdict(lambda: np.zeros(len(run_starts)))
    enclosing: list[_EnclosingCall] = []
    for call in calls:
        start = call["ts"]
        duration = call["dur"]
        key = kernel_key(call)
        run = bisect.bisect_right(run_starts, start) - 1
        time_by_run = times[key]
        time_by_run[run] += duration

        while enclosing and enclosing[-1].end <= start:
            enclosing.pop()
        if enclosing:
            enclosing[-1].time_by_run[run] -= duration
        if key.op in _CONTROL_FLOW:
            enclosing.append(_EnclosingCall(start + duration, time_by_run))

    kernels = []
    for (name, op, provider), time_by_run in times.items():
        median = max(float(np.median(time_by_run)), 0)
        kernels.append(Kernel(name, op, provider, time_ms=median / _MICROSECONDS_PER_MS))
    return kernels


def read_timings(events: list[ProfilerEvent]) -> KernelTimings:
    """Work out the time of each kernel and each run, leaving out the first runs as warm-up."""
    runs = _timed_runs(events)
    run_starts = [run["ts"] for run in runs]
    calls = _kernel_calls(events, since=run_starts[0])
    last_calls = [call for call in calls if call["ts"] >= run_starts[-1]]
    return KernelTimings(
        kernels=_kernels(calls, run_starts),
        run_times_ms=[run["dur"] / _MICROSECONDS_PER_MS for run in runs],
        last_run=[runs[-1], *last_calls],
    )
