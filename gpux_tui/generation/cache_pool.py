"""Which key-value caches a server has, within its memory limit.

This is plain state, with no model, thread or lock. The caches themselves are in the workers.
"""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from gpux_tui.base import limits

_MAX_IDLE_SLOTS = 256  # No more are kept, however small they are.


@dataclass(eq=False)
class CacheSlot:
    """One cache in a worker."""

    number: int
    worker: int  # This is the worker's index.
    tokens: int = 0  # The cache has room for this many.


class CachePool:
    """A slot is busy while it generates, and then idle until its conversation's next turn.

    Idle slots are dropped when their room is needed, starting with the least recently used.
    """

    def __init__(
        self,
        max_tokens: int,
        worker_count: int,
        on_drop: Callable[[CacheSlot], object],
        max_busy: int = limits.GENERATIONS,
        max_idle: int = _MAX_IDLE_SLOTS,
    ) -> None:
        self.max_tokens = max_tokens
        self._worker_count = worker_count
        self._on_drop = on_drop
        self._max_busy = max_busy
        self._max_idle = max_idle
        self._numbers = itertools.count(1)
        self._busy: list[CacheSlot] = []
        self._idle: dict[str, CacheSlot] = {}  # The least recently used comes first.

    @property
    def busy_count(self) -> int:
        return len(self._busy)

    @property
    def used_tokens(self) -> int:
        return sum(slot.tokens for slot in (*self._busy, *self._idle.values()))

    def take(self, tokens: int, key: str | None) -> CacheSlot | None:
        """Return a slot with room for the tokens, or None if the busy slots leave no room.

        The slot that was released with this key is reused, if it is still there and fits.
        """
        room = self.max_tokens - sum(slot.tokens for slot in self._busy)
        if tokens > room or self.busy_count >= self._max_busy:
            return None
        slot = self._take_idle(key, room) or self._new_slot()
        slot.tokens = max(slot.tokens, tokens)
        self._busy.append(slot)
        self._evict()
        return slot

    def release(self, slot: CacheSlot, key: str | None) -> None:
        """Keep a busy slot under the key, or drop it if there is no key."""
        self._busy.remove(slot)
        if key is None:
            self._on_drop(slot)
            return
        if key in self._idle:
            self._on_drop(self._idle.pop(key))
        self._idle[key] = slot

    def _take_idle(self, key: str | None, room: int) -> CacheSlot | None:
        if key is None or key not in self._idle:
            return None
        slot = self._idle.pop(key)
        if slot.tokens > room:
            # A cache never shrinks, so a new and smaller one has to replace it.
            self._on_drop(slot)
            return None
        return slot

    def _new_slot(self) -> CacheSlot:
        busy_counts = Counter(slot.worker for slot in self._busy)
        worker = min(range(self._worker_count), key=lambda index: busy_counts[index])
        return CacheSlot(next(self._numbers), worker)

    def _evict(self) -> None:
        while self.used_tokens > self.max_tokens or len(self._idle) > self._max_idle:
            oldest_key = next(iter(self._idle))
            self._on_drop(self._idle.pop(oldest_key))
