"""A server's generations: each gets room for its cache, and a conversation keeps its own."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError, Unavailable
from gpux_tui.base.files import cache_key
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_size, parse_size
from gpux_tui.generation.completion import Completion
from gpux_tui.generation.generator import Generator
from gpux_tui.generation.language_model import LanguageModel, Message, PromptTooLong
from gpux_tui.model.signature.decoders import cache_bytes_per_token

_MOST_KEPT = 256  # caches, however small


@dataclass(eq=False)
class _Slot:
    """One cache in a worker."""

    number: int
    runner: Generator
    tokens: int = 0  # that it has room for


def _earlier_turn(messages: Sequence[Message]) -> str | None:
    """The key of the request that the last answer in these messages was given to."""
    answers = [place for place, each in enumerate(messages) if each["role"] == "assistant"]
    return cache_key(messages[: answers[-1]]) if answers else None


class Conversations:
    """Use it on one event loop.

    Only a conversation's own next turn reuses a cache. Sharing other prefixes would change the
    rounding, so that one client's tokens would depend on what others had asked.
    """

    def __init__(self, model: LanguageModel, runners: Sequence[Generator]) -> None:
        self.model, self._runners, self._serving = model, runners, model.project.config.serving
        decoder = runners[0].plan.require_decoder()
        self._token_bytes = cache_bytes_per_token(decoder)
        self._min_tokens = decoder.min_capacity
        self._most_tokens = parse_size(self._serving.cache_memory) // self._token_bytes
        if self._min_tokens > self._most_tokens:
            size = format_size(self._min_tokens * self._token_bytes)
            cause = f"The model's windowed cache takes {size} for each request."
            raise GpuxError(cause, "Raise serving.cache_memory.")
        model.require_rules()
        self._numbers = itertools.count(1)
        self._busy: list[_Slot] = []
        self._kept: dict[str, _Slot] = {}  # the longest unused first
        self._line, self._freed = asyncio.Lock(), asyncio.Event()
        self._threads = ThreadPoolExecutor(limits.GENERATIONS, "gpux-generation")
        self.waiting = 0

    @property
    def running(self) -> int:
        return len(self._busy)

    @property
    def cache_bytes(self) -> int:
        return self._token_bytes * sum(s.tokens for s in (*self._busy, *self._kept.values()))

    def fit(self, completion: Completion) -> None:
        """An answer ends where the cache memory would, as it does where the context would."""
        if (room := self._most_tokens - len(completion.prompt)) < 1:
            size = format_size(self._most_tokens * self._token_bytes)
            raise PromptTooLong(
                f"The prompt has {len(completion.prompt):,} tokens, but the server's {size} of "
                f"cache has room for only {self._most_tokens:,}.",
                "Shorten it, or raise serving.cache_memory.",
            )
        completion.most_tokens = min(completion.most_tokens, room)

    def _drop(self, slot: _Slot) -> None:
        def forget() -> None:
            with contextlib.suppress(GpuxError):  # its worker is gone, and the cache with it
                slot.runner.session.forget(slot.number)

        threading.Thread(target=forget, daemon=True).start()

    def _take(self, tokens: int, key: str | None) -> _Slot | None:
        room = self._most_tokens - sum(slot.tokens for slot in self._busy)
        if tokens > room or self.running >= limits.GENERATIONS:
            return None
        if (slot := self._kept.pop(key or "", None)) and slot.tokens > room:
            self._drop(slot)
            slot = None
        busy = [each.runner for each in self._busy]
        slot = slot or _Slot(next(self._numbers), min(self._runners, key=busy.count))
        slot.tokens = max(slot.tokens, tokens)
        self._busy.append(slot)
        most_bytes = self._most_tokens * self._token_bytes
        while self.cache_bytes > most_bytes or len(self._kept) > _MOST_KEPT:
            self._drop(self._kept.pop(next(iter(self._kept))))
        return slot

    async def _wait_for_room(self, tokens: int, key: str | None) -> _Slot:
        """In the order of arrival, so that small requests do not starve a large one."""
        if self.waiting >= self._serving.max_queue:
            raise Unavailable("The queue is full (serving.max_queue).", "Try again soon.")
        self.waiting += 1
        try:
            async with asyncio.timeout(self._serving.timeout), self._line:
                while not (slot := self._take(tokens, key)):
                    self._freed.clear()
                    await self._freed.wait()
                return slot
        except TimeoutError:
            cause = f"Other requests occupied the cache memory for {self._serving.timeout:g} s."
            raise Unavailable(cause, "Try again, or raise serving.cache_memory.") from None
        finally:
            self.waiting -= 1

    def _release(self, slot: _Slot, key: str | None) -> None:
        self._busy.remove(slot)
        if key and (older := self._kept.pop(key, None)):
            self._drop(older)
        if key:
            self._kept[key] = slot
        else:
            self._drop(slot)
        self._freed.set()

    async def answer(
        self, completion: Completion, messages: Sequence[Message], on_token: Callable[[], object]
    ) -> AsyncGenerator[str]:
        """Its text as it comes, of which a piece may be empty. Closing it stops the generation."""
        tokens = max(completion.capacity, self._min_tokens)
        slot = await self._wait_for_room(tokens, _earlier_turn(messages))
        loop, job, pieces = asyncio.get_running_loop(), Job(), asyncio.Queue[str | None]()

        def on_text(text: str) -> None:
            loop.call_soon_threadsafe(pieces.put_nowait, text)

        def on_done(done: asyncio.Future[None]) -> None:
            is_whole = not done.exception()
            self._release(slot, cache_key(messages) if messages and is_whole else None)
            pieces.put_nowait(None)

        work = partial(completion.run, slot.runner, job, on_text, slot.number)
        (running := loop.run_in_executor(self._threads, work)).add_done_callback(on_done)
        try:
            while (text := await pieces.get()) is not None:
                on_token()
                yield text
            running.result()
        finally:
            job.cancel()
