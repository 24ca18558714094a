"""Requests wait in one queue, and each free session takes as many as can run together."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from gpux_tui.base.jobs import Job
from gpux_tui.data.casting import Feeds
from gpux_tui.data.items import join
from gpux_tui.running.batching import Likeness, likeness, split
from gpux_tui.running.replica import Replica
from gpux_tui.workers.session import Outputs

_POLL_SECONDS = 0.02


@dataclass(eq=False)
class _Waiting:
    feeds: Feeds
    rows: int
    likeness: Likeness | None  # None for one that must run alone
    deadline: float
    answer: asyncio.Future[Outputs]


class Batcher:
    def __init__(
        self,
        runners: Sequence[Replica],
        most_rows: int,
        wait_seconds: float,
        on_batch: Callable[[int], None],
        expects_worker: Callable[[], bool] = lambda: False,
    ) -> None:
        """A runner that is listed twice runs two batches at once.

        While `expects_worker()`, a runner that is not ready leaves requests in the queue.
        """
        self._expects_worker = expects_worker
        self._most_rows, self._wait_seconds, self._on_batch = most_rows, wait_seconds, on_batch
        self._defaults = {port.name for port in runners[0].project.model.optional_inputs}
        self._queue: deque[_Waiting] = deque()
        self._arrived = asyncio.Event()
        self._company = 1  # how many requests were about at the last run
        self._threads = ThreadPoolExecutor(len(runners), "gpux-session")
        self._job = Job()
        self._loops = [asyncio.create_task(self._work(runner)) for runner in runners]

    @property
    def depth(self) -> int:
        return len(self._queue)

    def close(self) -> None:
        for loop in self._loops:
            loop.cancel()
        self._threads.shutdown(wait=False)

    async def submit(self, feeds: Feeds, deadline: float) -> Outputs:
        rows, like = likeness(feeds, self._defaults)
        can_share = 0 < rows < self._most_rows
        answer = asyncio.get_running_loop().create_future()
        waiting = _Waiting(feeds, rows, like if can_share else None, deadline, answer)
        self._queue.append(waiting)
        self._arrived.set()
        try:
            return await waiting.answer
        except asyncio.CancelledError:
            if waiting in self._queue:
                self._queue.remove(waiting)
            raise

    async def _gather(self) -> None:
        """Wait for a request. Wait a moment for more only if there were more last time."""
        while not self._queue:
            self._arrived.clear()
            await self._arrived.wait()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._wait_seconds):
                while len(self._queue) < min(self._company, self._most_rows):
                    self._arrived.clear()
                    await self._arrived.wait()

    def _take(self) -> list[_Waiting]:
        batch = [self._queue.popleft()]
        rows = batch[0].rows
        for waiting in list(self._queue) if batch[0].likeness else ():
            if waiting.likeness == batch[0].likeness and rows + waiting.rows <= self._most_rows:
                self._queue.remove(waiting)
                batch.append(waiting)
                rows += waiting.rows
        return batch

    async def _work(self, runner: Replica) -> None:
        while True:
            await self._gather()
            if not self._queue:  # another session took it
                continue
            if not runner.ready and self._expects_worker():
                await asyncio.sleep(_POLL_SECONDS)
                continue
            batch = self._take()
            self._on_batch(sum(max(waiting.rows, 1) for waiting in batch))
            answers = await asyncio.get_running_loop().run_in_executor(
                self._threads, self._run, runner, batch
            )
            self._company = len(batch) + len(self._queue)
            for waiting, answer in zip(batch, answers, strict=True):
                if waiting.answer.done():  # its time ran out
                    continue
                if isinstance(answer, Exception):
                    waiting.answer.set_exception(answer)
                else:
                    waiting.answer.set_result(answer)

    def _run(self, runner: Replica, batch: list[_Waiting]) -> list[Outputs | Exception]:
        left = max(waiting.deadline for waiting in batch) - time.monotonic()
        if left <= 0:
            return [TimeoutError() for _ in batch]
        config = runner.project.config
        # A compiled run is stopped only by killing its worker, so it always gets the whole time.
        allowed = config.serving.timeout if runner.plan.provider.compiles else left
        timeout = min(config.runtime.timeout, allowed)
        try:
            if len(batch) == 1:
                return [runner.run(batch[0].feeds, self._job, timeout)[0]]
            outputs, _ = runner.run(join([waiting.feeds for waiting in batch]), self._job, timeout)
            return list(split(outputs, [waiting.rows for waiting in batch]))
        except Exception as error:
            if len(batch) == 1:
                return [error]
        # One bad request must fail alone.
        return [self._run(runner, [waiting])[0] for waiting in batch]
