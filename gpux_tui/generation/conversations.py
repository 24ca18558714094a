"""A server's generations. Each waits for room for its cache, and a conversation keeps its own."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError, Unavailable
from gpux_tui.base.files import cache_key
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_size, parse_size, plural
from gpux_tui.generation.cache_pool import CachePool, CacheSlot
from gpux_tui.generation.completion import Completion
from gpux_tui.generation.generator import Generator
from gpux_tui.generation.language_model import LanguageModel, Message, PromptTooLong
from gpux_tui.model.signature.decoders import cache_bytes_per_token


def _previous_turn_key(messages: Sequence[Message]) -> str | None:
    """Return the key of the request to which the last answer in these messages was given."""
    for index in reversed(range(len(messages))):
        if messages[index]["role"] == "assistant":
            return cache_key(messages[:index])
    return None


class Conversations:
    """Runs completions within `serving.cache_memory`. Use it on one event loop only.

    Only a conversation's own next turn reuses a cache. Sharing other prefixes would change the
    rounding, so that one client's tokens would depend on what others had asked.
    """

    def __init__(self, model: LanguageModel, runners: Sequence[Generator]) -> None:
        self.model = model
        self._runners = runners
        self._serving = model.project.config.serving

        decoder = runners[0].plan.require_decoder()
        self._bytes_per_token = cache_bytes_per_token(decoder)
        self._min_tokens = decoder.min_capacity
        max_tokens = parse_size(self._serving.cache_memory) // self._bytes_per_token
        if self._min_tokens > max_tokens:
            size = format_size(self._min_tokens * self._bytes_per_token)
            cause = f"The model's windowed cache takes {size} for each request."
            raise GpuxError(cause, "Raise serving.cache_memory.")
        model.require_rules()

        self._pool = CachePool(max_tokens, len(runners), self._drop)
        self._first_in_queue = asyncio.Lock()
        self._released = asyncio.Event()
        self._threads = ThreadPoolExecutor(limits.GENERATIONS, "gpux-generation")
        self.waiting = 0

    @property
    def running(self) -> int:
        return self._pool.busy_count

    @property
    def cache_bytes(self) -> int:
        return self._bytes_per_token * self._pool.used_tokens

    def fit(self, completion: Completion) -> None:
        """Limit an answer to the cache memory, as it is limited to the context."""
        max_tokens = self._pool.max_tokens
        room = max_tokens - len(completion.prompt)
        if room < 1:
            size = format_size(max_tokens * self._bytes_per_token)
            raise PromptTooLong(
                f"The prompt has {plural(len(completion.prompt), 'token')}, but the server's "
                f"{size} of cache has room for only {max_tokens:,}.",
                "Shorten it, or raise serving.cache_memory.",
            )
        completion.max_tokens = min(completion.max_tokens, room)

    def _drop(self, slot: CacheSlot) -> None:
        def forget() -> None:
            # If the worker is gone, so is the cache.
            with contextlib.suppress(GpuxError):
                self._runners[slot.worker].session.forget(slot.number)

        threading.Thread(target=forget, daemon=True).start()

    async def _take_when_free(self, tokens: int, key: str | None) -> CacheSlot:
        # Requests go in the order of arrival, so that small ones do not starve a large one.
        async with self._first_in_queue:
            while True:
                if slot := self._pool.take(tokens, key):
                    return slot
                self._released.clear()
                await self._released.wait()

    async def _wait_for_slot(self, tokens: int, key: str | None) -> CacheSlot:
        if self.waiting >= self._serving.max_queue:
            raise Unavailable("The queue is full (serving.max_queue).", "Try again soon.")
        self.waiting += 1
        try:
            async with asyncio.timeout(self._serving.timeout):
                return await self._take_when_free(tokens, key)
        except TimeoutError:
            cause = f"Other requests occupied the cache memory for {self._serving.timeout:g} s."
            raise Unavailable(cause, "Try again, or raise serving.cache_memory.") from None
        finally:
            self.waiting -= 1

    async def answer(
        self, completion: Completion, messages: Sequence[Message], on_token: Callable[[], object]
    ) -> AsyncGenerator[str]:
        """Yield the text of each token, which may be empty. Closing this stops the generation."""
        tokens = max(completion.capacity, self._min_tokens)
        slot = await self._wait_for_slot(tokens, _previous_turn_key(messages))
        loop = asyncio.get_running_loop()
        job = Job()
        texts = asyncio.Queue[str | None]()  # None marks the end.

        def on_text(text: str) -> None:
            loop.call_soon_threadsafe(texts.put_nowait, text)

        def on_done(done: asyncio.Future[None]) -> None:
            has_failed = done.exception() is not None
            key = cache_key(messages) if messages and not has_failed else None
            self._pool.release(slot, key)
            self._released.set()
            texts.put_nowait(None)

        generate = partial(completion.run, self._runners[slot.worker], job, on_text, slot.number)
        generating = loop.run_in_executor(self._threads, generate)
        generating.add_done_callback(on_done)
        try:
            while True:
                text = await texts.get()
                if text is None:
                    break
                on_token()
                yield text
            # This raises the generation's error, if it had one.
            generating.result()
        finally:
            job.cancel()
