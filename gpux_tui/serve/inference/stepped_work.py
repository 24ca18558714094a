"""Work on a thread of its own, some of whose steps must run on the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from gpux_tui.base.jobs import Job

T = TypeVar("T")
_Step = Callable[[], Awaitable[Any]]


class SteppedWork:
    """The request's own coroutine runs each step, so whatever ends the request ends the work."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._loop = asyncio.get_running_loop()
        self._steps: asyncio.Queue[tuple[_Step, Future[Any]] | None] = asyncio.Queue()

    def on_loop(self, step: Callable[[], Awaitable[T]]) -> T:
        """Wait on the work's thread until the event loop has run the step."""
        result: Future[T] = Future()

        def abandon() -> None:
            result.cancel()

        with self.job.stopping(abandon):
            self._loop.call_soon_threadsafe(self._steps.put_nowait, (step, result))
            return result.result()

    async def run(self, threads: Executor, work: Callable[[], T]) -> T:
        finished = self._loop.run_in_executor(threads, work)
        finished.add_done_callback(lambda _: self._steps.put_nowait(None))
        try:
            while waiting := await self._steps.get():
                step, result = waiting
                result.set_result(await step())
            return await finished
        finally:
            finished.cancel()
            self.job.cancel()
