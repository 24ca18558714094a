"""Running short pieces of work off the event loop, without waking a thread for each one."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_Work = Callable[[], Any]
_Outcome = tuple[Any, Exception | None]  # It holds a result, or an error.


def _run_in_order(works: list[_Work]) -> list[_Outcome]:
    outcomes: list[_Outcome] = []
    for work in works:
        try:
            outcomes.append((work(), None))
        except Exception as error:
            outcomes.append((None, error))
    return outcomes


class CoalescingExecutor:
    """Runs work in a thread. All the work that arrives while it is busy is handed over together.

    Use it on one event loop only.
    """

    def __init__(self) -> None:
        self._waiting: list[tuple[_Work, asyncio.Future[Any]]] = []
        self._drainer: asyncio.Task[None] | None = None

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((work, future))
        if self._drainer is None or self._drainer.done():
            self._drainer = asyncio.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        while self._waiting:
            batch = self._waiting
            self._waiting = []
            outcomes = await asyncio.to_thread(_run_in_order, [work for work, _ in batch])
            for (_, future), (result, error) in zip(batch, outcomes, strict=True):
                if future.cancelled():
                    continue
                if error is None:
                    future.set_result(result)
                else:
                    future.set_exception(error)
