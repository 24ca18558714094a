"""What is timed, and the timing loop. It runs beside the model, so no pipe is inside a sample."""

import gc
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter_ns, process_time_ns
from typing import Any, Protocol

import numpy as np

from .backends import Backend

Feeds = dict[str, Any]
# This times one slice. It takes the keywords of `time_slice`, and gives at least what that gives.
SliceTimer = Callable[..., dict[str, Any]]


class Workload(Protocol):
    """Work that a worker can time. Its attributes travel there, with its class's name."""

    def with_feeds(self, convert: Callable[[Feeds], Feeds]) -> "Workload":
        """Return the same work, with each set of input tensors converted."""

    def stage(self, backend: Backend) -> SliceTimer:
        """Prepare the work on a loaded model, and return the function that times it."""


@dataclass(frozen=True)
class RepeatedRuns:
    """One call with these inputs, repeated by one caller or by several at once."""

    feeds: Feeds
    streams: int = 1
    on_device: bool = False  # If this is true, the tensors stay on the device between calls.
    others: list[Feeds] = field(default_factory=list)  # These inputs are taken in turn.

    def with_feeds(self, convert: Callable[[Feeds], Feeds]) -> Workload:
        others = [convert(feeds) for feeds in self.others]
        return replace(self, feeds=convert(self.feeds), others=others)

    def _make_call(self, backend: Backend) -> Callable[[], object]:
        """Return a function that makes one run, on each of the inputs in turn."""
        all_feeds = (self.feeds, *self.others)
        calls = [backend.for_inputs(feeds).bare_call(feeds, self.on_device) for feeds in all_feeds]
        if len(calls) == 1:
            return calls[0]
        in_turn = itertools.cycle(calls)
        return lambda: next(in_turn)()

    def stage(self, backend: Backend) -> SliceTimer:
        session = backend.for_inputs(self.feeds)
        calls = [self._make_call(backend) for _ in range(self.streams)]
        input_count = 1 + len(self.others)

        def time_runs(**bounds: Any) -> dict[str, Any]:
            measure = partial(time_slice, calls, input_count=input_count, **bounds)
            return session.on_its_thread(measure)

        return time_runs


def _time_calls(
    call: Callable[[], object], deadline_ns: int, min_runs: int, max_runs: int, input_count: int
) -> list[int]:
    samples: list[int] = []
    clock = perf_counter_ns  # A local name is quicker to look up inside a sample.
    for count in range(1, max_runs + 1):
        started = clock()
        call()
        ended = clock()
        samples.append(ended - started)
        if ended >= deadline_ns and count >= min_runs and count % input_count == 0:
            break
    return samples


def time_slice(
    streams: Sequence[Callable[[], object]],
    seconds: float,
    min_runs: int,
    max_runs: int,
    lead_in: bool = False,
    input_count: int = 1,
) -> dict[str, Any]:
    """Run for `seconds`, within the bounds on the runs. Each stream has a thread of its own.

    It stops only at a multiple of `input_count` runs, so that every slice has the same inputs.
    The lead-in run is not timed: it wakes the threads and fills the caches after a pause.
    """
    if lead_in:
        streams[0]()
    gc_was_enabled = gc.isenabled()
    gc.disable()
    try:
        cpu_started = process_time_ns()
        started = perf_counter_ns()
        deadline_ns = started + int(seconds * 1e9)
        bounds = (deadline_ns, min_runs, max_runs, input_count)
        if len(streams) == 1:
            samples = _time_calls(streams[0], *bounds)
        else:
            with ThreadPoolExecutor(len(streams)) as pool:
                futures = [pool.submit(_time_calls, call, *bounds) for call in streams]
                samples = [sample for future in futures for sample in future.result()]
        elapsed = perf_counter_ns() - started
        cpu = process_time_ns() - cpu_started
    finally:
        if gc_was_enabled:
            gc.enable()
    return {"samples_ns": np.array(samples, dtype=np.int64), "elapsed_ns": elapsed, "cpu_ns": cpu}
