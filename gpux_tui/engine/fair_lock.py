"""A lock that is given out in the order in which it was asked for."""

import threading
from collections import deque


class FairLock:
    """A first-come, first-served lock.

    With a plain lock, the thread that has just released it would usually take it again.
    """

    def __init__(self) -> None:
        self._guard = threading.Lock()
        # Each thread has a lock here. The first is that of the holder, and the others are waiting.
        self._queue: deque[threading.Lock] = deque()

    def __enter__(self) -> None:
        turn = threading.Lock()
        turn.acquire()
        with self._guard:
            self._queue.append(turn)
            if len(self._queue) == 1:
                return
        turn.acquire()  # This blocks until the thread before ours releases it.

    def __exit__(self, *_: object) -> None:
        with self._guard:
            self._queue.popleft()
            if self._queue:
                self._queue[0].release()
