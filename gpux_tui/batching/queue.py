"""A server's requests wait in one queue, and each free lane takes as many as can run together."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from gpux_tui.batching.policy import BatchPolicy, RequestSize
from gpux_tui.inputs.casting import Feeds
from gpux_tui.workers.session import Outputs

_POLL_SECONDS = 0.02


class Lane(Protocol):
    """A loaded model, which runs one batch at a time for the queue."""

    @property
    def ready(self) -> bool: ...

    def run_within(self, seconds: float, feeds: Feeds) -> Outputs: ...


@dataclass(eq=False)
class _Request:
    feeds: Feeds
    size: RequestSize
    deadline: float
    outputs: asyncio.Future[Outputs]


class BatchQueue:
    """Make it and use it on one event loop."""

    def __init__(
        self,
        lanes: Sequence[Lane],
        policy: BatchPolicy,
        max_wait_seconds: float,
        on_batch: Callable[[int], None],
        expects_worker: Callable[[], bool] = lambda: False,
    ) -> None:
        """A lane that is listed twice runs two batches at once.

        While `expects_worker()` is true, a lane that is not ready leaves requests in the queue.
        """
        self._policy = policy
        self._max_wait_seconds = max_wait_seconds
        self._on_batch = on_batch
        self._expects_worker = expects_worker
        self._waiting: deque[_Request] = deque()
        self._arrived = asyncio.Event()
        self._last_concurrency = 1  # This many requests were running or waiting at the last run.
        self._threads = ThreadPoolExecutor(len(lanes), "gpux-session")
        self._loops = [asyncio.create_task(self._serve(lane)) for lane in lanes]

    @property
    def depth(self) -> int:
        return len(self._waiting)

    def close(self) -> None:
        for loop in self._loops:
            loop.cancel()
        self._threads.shutdown(wait=False)

    async def submit(self, feeds: Feeds, deadline: float) -> Outputs:
        outputs = asyncio.get_running_loop().create_future()
        request = _Request(feeds, self._policy.size_of(feeds), deadline, outputs)
        self._waiting.append(request)
        self._arrived.set()
        try:
            return await request.outputs
        except asyncio.CancelledError:
            if request in self._waiting:
                self._waiting.remove(request)
            raise

    async def _wait_for(self, count: int) -> None:
        while len(self._waiting) < count:
            self._arrived.clear()
            await self._arrived.wait()

    async def _wait_for_batch(self) -> None:
        """Wait a moment for more than one request only if there were more last time."""
        await self._wait_for(1)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._max_wait_seconds):
                await self._wait_for(min(self._last_concurrency, self._policy.max_rows))

    def _take_batch(self) -> list[_Request]:
        """The request that has waited longest always goes, so that none waits for ever."""
        waiting = list(self._waiting)
        indices = self._policy.next_batch([request.size for request in waiting])
        batch = [waiting[index] for index in indices]
        for request in batch:
            self._waiting.remove(request)
        return batch

    async def _serve(self, lane: Lane) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await self._wait_for_batch()
            if not self._waiting:
                # Another lane has taken the requests.
                continue
            if not lane.ready and self._expects_worker():
                await asyncio.sleep(_POLL_SECONDS)
                continue
            batch = self._take_batch()
            self._on_batch(sum(max(request.size.rows, 1) for request in batch))
            results = await loop.run_in_executor(self._threads, self._run, lane, batch)
            self._last_concurrency = len(batch) + len(self._waiting)
            for request, result in zip(batch, results, strict=True):
                if request.outputs.done():
                    # Its time ran out, or its client left.
                    continue
                if isinstance(result, Exception):
                    request.outputs.set_exception(result)
                else:
                    request.outputs.set_result(result)

    def _run(self, lane: Lane, batch: list[_Request]) -> Sequence[Outputs | Exception]:
        seconds_left = max(request.deadline for request in batch) - time.monotonic()
        if seconds_left <= 0:
            return [TimeoutError() for _ in batch]
        run = partial(lane.run_within, seconds_left)
        feeds = [request.feeds for request in batch]
        try:
            return self._policy.run_together(run, feeds, [request.size for request in batch])
        except Exception as error:
            if len(batch) == 1:
                return [error]
        # One bad request must fail alone.
        return [self._run(lane, [request])[0] for request in batch]
