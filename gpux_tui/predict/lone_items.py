"""Answering items that share no batch, since the task chooses each run by the one before it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from gpux_tui.base.jobs import Job

Argument = TypeVar("Argument")
Result = TypeVar("Result")
_WAITING_PER_STREAM = 4  # A long item then keeps no other stream idle for long.


def map_in_streams(
    work: Callable[[Argument, Job], Result], arguments: Iterable[Argument], streams: int, job: Job
) -> Iterator[Result]:
    """Yield the results in order. Work that is under way is cancelled when the caller stops."""
    if streams == 1:
        yield from (work(argument, job) for argument in arguments)
        return
    pending: deque[Future[Result]] = deque()
    with job.part(None) as own_job, ThreadPoolExecutor(streams) as pool:
        try:
            for argument in arguments:
                pending.append(pool.submit(work, argument, own_job))
                if len(pending) >= streams * _WAITING_PER_STREAM:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            own_job.cancel()
