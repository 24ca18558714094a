"""Requests wait in one queue, and each free session takes as many as can run together."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import Batching, Size
from gpux_tui.inputs.casting import Feeds
from gpux_tui.serve.inference.replica import Replica
from gpux_tui.tasks.task import Task
from gpux_tui.workers.session import Outputs

_POLL_SECONDS = 0.02


@dataclass(eq=False)
class _Waiting:
    feeds: Feeds
    size: Size
    task: Task | None
    items: int
    deadline: float
    answer: asyncio.Future[Outputs]


class Batcher:
    def __init__(
        self,
        runners: Sequence[Replica],
        batching: Batching,
        wait_seconds: float,
        on_batch: Callable[[int], None],
        expects_worker: Callable[[], bool] = lambda: False,
    ) -> None:
        """A runner that is listed twice runs two batches at once.

        While `expects_worker()`, a runner that is not ready leaves requests in the queue.
        """
        self._expects_worker = expects_worker
        self._batching, self._wait_seconds, self._on_batch = batching, wait_seconds, on_batch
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

    async def submit(
        self, feeds: Feeds, deadline: float, task: Task | None = None, items: int = 0
    ) -> Outputs:
        """With a task, it gives the answers for its `items`, read for a whole batch at once."""
        answer = asyncio.get_running_loop().create_future()
        waiting = _Waiting(feeds, self._batching.size_of(feeds), task, items, deadline, answer)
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
                while len(self._queue) < min(self._company, self._batching.most_rows):
                    self._arrived.clear()
                    await self._arrived.wait()

    def _take(self) -> list[_Waiting]:
        """The one that has waited longest always goes, so none waits for ever."""
        queued = [each for each in self._queue if each.task is self._queue[0].task]
        batch = [queued[n] for n in self._batching.choose([each.size for each in queued])]
        for waiting in batch:
            self._queue.remove(waiting)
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
            self._on_batch(sum(max(waiting.size.rows, 1) for waiting in batch))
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
        task, sizes = batch[0].task, [each.size for each in batch]

        def run(feeds: Feeds) -> Outputs:
            outputs, rows = (
                runner.run(feeds, self._job, timeout)[0],
                sum(each.items for each in batch),
            )
            return task.answers(outputs, feeds, rows) if task else outputs

        try:
            if len(batch) == 1:
                return [run(batch[0].feeds)]
            requests = [each.feeds for each in batch]
            return list(self._batching.run_together(run, requests, sizes, crops=not task))
        except Exception as error:
            if len(batch) == 1:
                return [error]
        # One bad request must fail alone.
        return [self._run(runner, [waiting])[0] for waiting in batch]
