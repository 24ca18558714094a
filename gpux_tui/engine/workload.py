"""What is timed, and the timing loop. It runs beside the model, so no pipe is inside a sample."""

import gc
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter_ns
from typing import Any

import numpy as np

from .backends import Backend


@dataclass(frozen=True)
class Workload:
    """One call with these inputs, repeated by one caller or by several at once."""

    feeds: dict[str, Any]
    streams: int = 1
    on_device: bool = False  # whether tensors stay there between calls
    others: list[dict[str, Any]] = field(default_factory=list)  # more inputs, taken in turn

    def _call(self, backend: Backend) -> Callable[[], object]:
        inputs = (self.feeds, *self.others)
        calls = [backend.for_inputs(each).bare_call(each, self.on_device) for each in inputs]
        turns = itertools.cycle(calls)
        return (lambda: next(turns)()) if self.others else calls[0]

    def stage(self, backend: Backend) -> Callable[..., dict[str, Any]]:
        """A function that times one slice, within the bounds of `time_slice`."""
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
