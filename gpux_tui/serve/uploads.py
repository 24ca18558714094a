"""Holding request bodies in bounded memory, from their arrival until their answer.

A body is first an upload, which arrives into memory or into a temporary file. A large one then
waits for a share of the working memory, and keeps that share until its request has ended.
"""

import asyncio
import gc
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from typing import IO

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from gpux_tui.base.errors import InputError, Unavailable
from gpux_tui.base.spool import Spool, temporary_file
from gpux_tui.base.text import format_size

MAX_UPLOADS = 512  # The limit is the queue's capacity, if that is larger.
MAX_STORED_BODIES = 32  # Uploads together hold at most this many times serving.max_body.
MAX_WAITING_BYTES = 32 * 2**20  # Beyond this, uploads are kept in temporary files.
MAX_WORKING_BYTES = 64 * 2**20  # This is shared by the requests that are being answered.
# The largest body, which may take minutes to answer, still leaves room for ordinary ones.
_MAX_SHARE_OF_ONE_BODY = 0.75
_SMALL_BYTES = 2**16  # A body below this size never waits, and never goes to a file.
_BYTES_PER_VALUE = 16  # A parsed value takes several times the memory of its text.
_HUGE_BYTES = 4 * 2**20
_HUGE_FACTOR = 3  # One emoji makes a parsed text four times as large as its body.
_INFLATED_CHUNK = 2**18
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS  # With this, zlib detects which header the data has.
_EXIT_STACK_KEY = "gpux.exit_stack"  # A request's scope keeps its clean-up under this key.


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(
            413, f"The body is over the limit of {format_size(limit)} (serving.max_body)."
        )


async def _chunks(request: Request, limit: int) -> AsyncGenerator[bytes, None]:
    """Yield the body, decompressed a little at a time."""
    inflater = None
    if request.headers.get("content-encoding") in ("gzip", "deflate"):
        inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    received = 0
    async for chunk in request.stream():
        received += len(chunk)
        _check_size(received, limit)
        if inflater is None:
            yield chunk
            continue
        try:
            plain = inflater.decompress(chunk, _INFLATED_CHUNK)
            while plain:
                yield plain
                await asyncio.sleep(0)  # Other requests go on meanwhile.
                plain = inflater.decompress(inflater.unconsumed_tail, _INFLATED_CHUNK)
        except zlib.error as error:
            raise InputError(f"The body cannot be decompressed: {error}.") from error
    if inflater is not None and not inflater.eof:
        raise InputError("The body cannot be decompressed: it ends too soon.")


def _cannot_store(error: OSError) -> Unavailable:
    cause = f"The body cannot be stored until its turn: {error.strerror}."
    return Unavailable(cause, "Try again soon.")


def _working_size(size: int, values: int) -> int:
    """Estimate the memory that it takes to parse a body of this many bytes and JSON values."""
    if size >= _HUGE_BYTES:
        size *= _HUGE_FACTOR
    return size + _BYTES_PER_VALUE * values


class _WorkingMemory:
    """Makes large bodies take turns, since each is copied several times while it is parsed."""

    def __init__(self) -> None:
        self._used = 0
        self._released = asyncio.Event()

    @asynccontextmanager
    async def reserved(self, size: int) -> AsyncIterator[None]:
        size = min(size, int(MAX_WORKING_BYTES * _MAX_SHARE_OF_ONE_BODY))
        while self._used + size > MAX_WORKING_BYTES:
            self._released.clear()
            await self._released.wait()
        self._used += size
        try:
            yield
        finally:
            if size >= _HUGE_BYTES * _HUGE_FACTOR:
                # A refusal's traceback holds the body in a cycle.
                asyncio.get_running_loop().call_soon(gc.collect)
            self._used -= size
            self._released.set()


class Uploads:
    """The bodies that are arriving, or are waiting for working memory.

    When there are too many, the one that has been idle longest is evicted, so that no slow client
    blocks the rest. Each upload runs under a timeout with no deadline. That timeout identifies the
    upload, and to evict the upload is to make its timeout expire.
    """

    def __init__(self) -> None:
        self._sizes: dict[asyncio.Timeout, int] = {}  # The longest idle upload comes first.
        self._total_bytes = 0
        self._stored_bytes = 0
        self._working_memory = _WorkingMemory()

    @staticmethod
    def around(app: ASGIApp) -> ASGIApp:
        """Return the middleware that releases a body's memory when its request has ended."""

        async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
            async with AsyncExitStack() as stack:
                await app({**scope, _EXIT_STACK_KEY: stack}, receive, send)

        return middleware

    def _forget(self, upload: asyncio.Timeout) -> None:
        self._total_bytes -= self._sizes.pop(upload, 0)

    def _record_progress(
        self, upload: asyncio.Timeout, size: int, limit: int, capacity: int
    ) -> None:
        """Record an upload's new size, and evict idle uploads until the rest are within bounds."""
        if upload.expired():
            return
        self._forget(upload)  # Adding it again moves it to the end of the order.
        self._sizes[upload] = size
        self._total_bytes += size

        max_uploads = max(capacity, MAX_UPLOADS)
        max_bytes = min(capacity, MAX_STORED_BODIES) * limit
        while len(self._sizes) > max_uploads or self._total_bytes > max_bytes:
            longest_idle = next(iter(self._sizes))
            self._forget(longest_idle)
            if not longest_idle.expired():
                longest_idle.reschedule(0)

    @contextmanager
    def _spool(self, upload: asyncio.Timeout) -> Iterator[Spool]:
        """Provide the storage for an upload, and explain its eviction or a failure to store it."""
        try:
            with Spool() as spool:
                yield spool
        except TimeoutError:
            raise HTTPException(
                503,
                "Too many uploads are in progress, and this one had been idle the longest.",
                {"retry-after": "1", "connection": "close"},
            ) from None
        except OSError as error:
            raise _cannot_store(error) from error
        finally:
            self._forget(upload)

    async def read(self, request: Request, limit: int, capacity: int) -> bytes:
        """Return the decompressed body, once there is memory to work on it.

        `limit` is the maximum size of one body, and `capacity` is the size of the request queue.
        """
        _check_size(int(request.headers.get("content-length", 0)), limit)
        upload = asyncio.timeout(None)
        values = 0
        with self._spool(upload) as body:
            async with upload, aclosing(_chunks(request, limit)) as chunks:
                self._record_progress(upload, 0, limit, capacity)
                async for chunk in chunks:
                    size = body.size + len(chunk)
                    _check_size(size, limit)
                    self._record_progress(upload, size, limit, capacity)
                    if size >= _SMALL_BYTES and self._total_bytes > MAX_WAITING_BYTES:
                        body.move_to_disk()
                    body.append(chunk)
                    values += chunk.count(b",")
                if body.size >= _SMALL_BYTES:
                    reservation = self._working_memory.reserved(_working_size(body.size, values))
                    await request.scope[_EXIT_STACK_KEY].enter_async_context(reservation)
            return body.read(0, body.size)

    @contextmanager
    def _stored_file(self, size: int, limit: int) -> Iterator[IO[bytes]]:
        if self._stored_bytes + size > MAX_STORED_BODIES * limit:
            raise Unavailable("Too many long recordings are in progress.", "Try again soon.")
        file = temporary_file()
        self._stored_bytes += size
        try:
            yield file
        finally:
            self._stored_bytes -= size
            with suppress(OSError):  # On a full disk, it fails to flush what nobody will read.
                file.close()

    async def store(self, request: Request, content: bytes, limit: int) -> IO[bytes]:
        """Keep a part of a body in a file until its request ends, and free its working memory."""
        stack: AsyncExitStack = request.scope[_EXIT_STACK_KEY]
        async with stack.pop_all():
            try:
                file = stack.enter_context(self._stored_file(len(content), limit))
                await asyncio.to_thread(file.write, content)
                file.seek(0)
            except OSError as error:
                raise _cannot_store(error) from error
        return file
