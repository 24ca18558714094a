"""Request bodies, from their arrival until their answer, in bounded memory."""

import asyncio
import gc
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from gpux_tui.base.errors import InputError, Unavailable
from gpux_tui.base.spool import Spool
from gpux_tui.base.text import format_size

MOST_UPLOADS = 512  # or as many as the queue takes, if that is more
MAX_STORED_BODIES = 32  # Uploads together hold at most this many times serving.max_body.
MAX_WAITING_BYTES = 32 * 2**20  # Beyond this, uploads are kept in temporary files.
MAX_WORKING_BYTES = 64 * 2**20  # This is shared by the requests that are being answered.
_SMALL_BYTES = 2**16  # A body below this size never waits, and never goes to a file.
_BYTES_PER_VALUE = 16  # A parsed value takes several times the memory of its text.
_HUGE_BYTES = 4 * 2**20
_HUGE_FACTOR = 3  # One emoji makes a parsed text four times as large as its body.
_INFLATED_CHUNK = 2**18
_UNTIL_ANSWERED = "gpux.until_answered"


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(
            413, f"The body is over the limit of {format_size(limit)} (serving.max_body)."
        )


async def _chunks(request: Request, limit: int) -> AsyncGenerator[bytes, None]:
    """Yield the body, decompressed a little at a time."""
    inflater = None
    if request.headers.get("content-encoding") in ("gzip", "deflate"):
        inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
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


def _working_size(size: int, values: int) -> int:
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
        # The largest body, which may take minutes to answer, still leaves room for ordinary ones.
        size = min(size, MAX_WORKING_BYTES * 3 // 4)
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
    """Past a bound, the upload that has been silent longest gives way, so none blocks the rest."""

    def __init__(self) -> None:
        self._sizes: dict[asyncio.Timeout, int] = {}  # the longest silent first
        self._bytes = 0
        self._working = _WorkingMemory()

    @staticmethod
    def around(app: ASGIApp) -> ASGIApp:
        """Return the middleware that releases a body's memory when its request has ended."""

        async def releasing(scope: Scope, receive: Receive, send: Send) -> None:
            async with AsyncExitStack() as stack:
                await app({**scope, _UNTIL_ANSWERED: stack}, receive, send)

        return releasing

    def _note(self, upload: asyncio.Timeout, size: int, limit: int, capacity: int) -> None:
        if upload.expired():
            return
        self._bytes += size - self._sizes.pop(upload, 0)
        self._sizes[upload] = size
        max_bytes = min(capacity, MAX_STORED_BODIES) * limit
        while len(self._sizes) > max(capacity, MOST_UPLOADS) or self._bytes > max_bytes:
            silent = next(iter(self._sizes))
            self._bytes -= self._sizes.pop(silent)
            if not silent.expired():
                silent.reschedule(0)

    @contextmanager
    def _spool(self, upload: asyncio.Timeout) -> Iterator[Spool]:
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
            cause = f"The body cannot be stored until its turn: {error.strerror}."
            raise Unavailable(cause, "Try again soon.") from error
        finally:
            self._bytes -= self._sizes.pop(upload, 0)

    async def read(self, request: Request, limit: int, capacity: int) -> bytes:
        """Return the decompressed body, once there is memory to work on it."""
        _check_size(int(request.headers.get("content-length", 0)), limit)
        upload = asyncio.timeout(None)
        values = 0
        with self._spool(upload) as body:
            async with upload, aclosing(_chunks(request, limit)) as chunks:
                self._note(upload, 0, limit, capacity)
                async for chunk in chunks:
                    size = body.size + len(chunk)
                    _check_size(size, limit)
                    self._note(upload, size, limit, capacity)
                    if size >= _SMALL_BYTES and self._bytes > MAX_WAITING_BYTES:
                        body.move_to_disk()
                    body.append(chunk)
                    values += chunk.count(b",")
                if body.size >= _SMALL_BYTES:
                    memory = self._working.reserved(_working_size(body.size, values))
                    await request.scope[_UNTIL_ANSWERED].enter_async_context(memory)
            return body.read(0, body.size)
