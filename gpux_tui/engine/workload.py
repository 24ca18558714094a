"""What is timed, and the timing loop. It runs beside the model, so no pipe is inside a sample."""

import gc
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter_ns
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

    def stage(self, backend: Backend) -> SliceTimer: ...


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

    def _call(self, backend: Backend) -> Callable[[], object]:
        all_feeds = (self.feeds, *self.others)
        calls = [backend.for_inputs(feeds).bare_call(feeds, self.on_device) for feeds in all_feeds]
        if len(calls) == 1:
            return calls[0]
        in_turn = itertools.cycle(calls)
        return lambda: next(in_turn)()

    def stage(self, backend: Backend) -> SliceTimer:
        chosen = backend.for_inputs(self.feeds)
        calls = [self._call(backend) for _ in range(self.streams)]
        timed = partial(time_slice, calls, rotation=1 + len(self.others))
        return lambda **bounds: chosen.on_its_thread(lambda: timed(**bounds))


def _loop(
    call: Callable[[], object], deadline: int, least: int, most: int, rotation: int
) -> list[int]:
    samples: list[int] = []
    clock = perf_counter_ns
    for count in range(1, most + 1):
        started = clock()
        call()
        ended = clock()
        samples.append(ended - started)
        if ended >= deadline and count >= least and count % rotation == 0:
            break
    return samples


def time_slice(
    streams: Sequence[Callable[[], object]],
    seconds: float,
    least: int,
    most: int,
    lead_in: bool = False,
    rotation: int = 1,
) -> dict[str, Any]:
    """Run for `seconds`, but `least` to `most` times. Each stream has a thread of its own.

    It stops only at a multiple of `rotation` runs, so that every slice has the same inputs.
    The lead-in run is not timed: it wakes the threads and fills the caches after a pause.
    """
    if lead_in:
        streams[0]()
    collecting = gc.isenabled()
    gc.disable()
    try:
        started = perf_counter_ns()
        deadline = started + int(seconds * 1e9)
        if len(streams) == 1:
            samples = _loop(streams[0], deadline, least, most, rotation)
        else:
            with ThreadPoolExecutor(len(streams)) as pool:
                bounds = deadline, least, most, rotation
                loops = [pool.submit(_loop, call, *bounds) for call in streams]
                samples = [sample for loop in loops for sample in loop.result()]
        elapsed = perf_counter_ns() - started
    finally:
        if collecting:
            gc.enable()
    return {"samples_ns": np.array(samples, dtype=np.int64), "elapsed_ns": elapsed}
