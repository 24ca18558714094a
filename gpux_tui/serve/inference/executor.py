"""Short pieces of work off the event loop, where waking a thread for each would cost more."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_Call = tuple[Callable[[], Any], asyncio.Future[Any]]


def _outcome(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return work(), None
    except Exception as error:
        return None, error


class CoalescingExecutor:
    """All that came in while a thread was busy go to it together. Use it on one event loop."""

    def __init__(self) -> None:
        self._waiting: list[_Call] = []
        self._running: asyncio.Task[None] | None = None

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        self._waiting.append((work, done := asyncio.get_running_loop().create_future()))
        if not self._running or self._running.done():
            self._running = asyncio.create_task(self._run_all())
        return done

    async def _run_all(self) -> None:
        while taken := self._waiting:
            self._waiting = []
            outcomes = await asyncio.to_thread(list, (_outcome(work) for work, _ in taken))
            for (_, done), (result, error) in zip(taken, outcomes, strict=True):
                if not done.cancelled():
                    done.set_exception(error) if error else done.set_result(result)
