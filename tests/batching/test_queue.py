"""The queue alone, with a function in the model's place."""

import asyncio
import contextlib
import threading
import time

import numpy as np
import pytest

from gpux_tui.base.errors import RunError
from gpux_tui.batching.policy import BatchPolicy
from gpux_tui.batching.queue import BatchQueue


class Doubler:
    """It refuses negative values, and waits for its gate before each run."""

    def __init__(self):
        self.ready = True
        self.batches = []
        self.gate = threading.Event()
        self.gate.set()

    def run_within(self, seconds, feeds):
        self.batches.append(feeds["x"][:, 0].tolist())
        assert self.gate.wait(seconds)
        if (feeds["x"] < 0).any():
            raise RunError("A value is negative.")
        return {"y": 2 * feeds["x"]}


@contextlib.contextmanager
def queue_of(*lanes, max_rows=3, max_wait_seconds=0, expects_worker=lambda: False):
    queue = BatchQueue(
        lanes, BatchPolicy(max_rows), max_wait_seconds, lambda _: None, expects_worker
    )
    with contextlib.closing(queue):
        yield queue


def submit(queue, value, width=1, seconds=60):
    async def doubled():
        outputs = await queue.submit({"x": np.full((1, width), value)}, time.monotonic() + seconds)
        return outputs["y"][0, 0]

    return asyncio.create_task(doubled())


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


async def test_requests_are_batched_in_the_order_of_arrival():
    with queue_of(lane := Doubler()) as queue:
        assert await asyncio.gather(*(submit(queue, n) for n in range(7))) == list(range(0, 14, 2))
    assert lane.batches == [[0, 1, 2], [3, 4, 5], [6]]


async def test_a_request_of_a_rare_shape_is_not_starved():
    with queue_of(lane := Doubler()) as queue:
        await asyncio.gather(*(submit(queue, n, width=2 if n == 1 else 1) for n in range(7)))
    assert lane.batches == [[0, 2, 3], [1], [4, 5, 6]]


async def test_a_bad_request_fails_alone():
    with queue_of(lane := Doubler()) as queue:
        requests = (submit(queue, value) for value in (1, -1, 2))
        first, bad, last = await asyncio.gather(*requests, return_exceptions=True)
    assert (first, type(bad), last) == (2, RunError, 4)
    assert lane.batches == [[1, -1, 2], [1], [-1], [2]]


async def test_a_request_that_is_cancelled_or_late_is_never_run():
    lane = Doubler()
    lane.gate.clear()
    with queue_of(lane, max_rows=1) as queue:
        running = submit(queue, 1)
        cancelled = submit(queue, 2)
        late = submit(queue, 3, seconds=0)
        await until(lambda: lane.batches)
        cancelled.cancel()
        await until(lambda: queue.depth == 1)
        lane.gate.set()
        assert await running == 2
        with pytest.raises(TimeoutError):
            await late
    assert lane.batches == [[1]]


async def test_a_lone_client_never_waits_for_company():
    with queue_of(Doubler(), max_wait_seconds=3600) as queue:
        async with asyncio.timeout(60):
            assert [await submit(queue, value) for value in (1, 2)] == [2, 4]


async def test_after_a_busy_moment_the_first_request_waits_for_a_second():
    with queue_of(lane := Doubler(), max_wait_seconds=3600) as queue:
        await asyncio.gather(submit(queue, 1), submit(queue, 2))
        first = submit(queue, 3)
        await until(lambda: queue.depth == 1)
        await asyncio.gather(first, submit(queue, 4))
    assert lane.batches == [[1, 2], [3, 4]]


async def test_a_lane_whose_worker_is_starting_leaves_requests_to_the_others():
    starting = Doubler()
    starting.ready = False
    with queue_of(starting, ready := Doubler(), expects_worker=lambda: True) as queue:
        assert await submit(queue, 5) == 10
    assert (starting.batches, ready.batches) == ([], [[5]])
