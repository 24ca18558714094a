"""A lock that is given out in the order in which it was asked for."""

import threading
from collections import deque


class FairLock:
    """With a plain lock, the thread that has just let go would mostly take it again."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._line: deque[threading.Lock] = deque()

    def __enter__(self) -> None:
        (turn := threading.Lock()).acquire()
        with self._guard:
            self._line.append(turn)
            if len(self._line) == 1:
                return
        turn.acquire()

    def __exit__(self, *_: object) -> None:
        with self._guard:
            self._line.popleft()
            if self._line:
                self._line[0].release()
