"""Bodies that are still arriving. They have bounds of their own, and no place in the queue."""

import asyncio
import zlib

from starlette.exceptions import HTTPException
from starlette.requests import Request

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_size

MOST_UPLOADS = 512  # or as many as the queue takes, if that is more


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(
            413, f"The body is over the limit of {format_size(limit)} (serving.max_body)."
        )


class Uploads:
    """Past a bound, the upload that has been silent longest gives way, so none blocks the rest."""

    def __init__(self) -> None:
        self._sizes: dict[asyncio.Timeout, int] = {}  # the longest silent first
        self._bytes = 0

    def _note(self, upload: asyncio.Timeout, size: int, limit: int, capacity: int) -> None:
        self._bytes += size - self._sizes.pop(upload, 0)
        self._sizes[upload] = size
        while len(self._sizes) > max(capacity, MOST_UPLOADS) or self._bytes > capacity * limit:
            silent = next(iter(self._sizes))
            self._bytes -= self._sizes.pop(silent)
            if not silent.expired():
                silent.reschedule(0)

    async def read(self, request: Request, limit: int, capacity: int) -> bytes:
        """All uploads together hold no more than `capacity` bodies of `limit` bytes."""
        _check_size(int(request.headers.get("content-length", 0)), limit)
        body = bytearray()
        upload = asyncio.timeout(None)
        try:
            async with upload:
                self._note(upload, 0, limit, capacity)
                async for chunk in request.stream():
                    body += chunk
                    _check_size(len(body), limit)
                    self._note(upload, len(body), limit, capacity)
        except TimeoutError:
            raise HTTPException(
                503,
                "Too many uploads are in progress, and this one had been idle the longest.",
                {"retry-after": "1", "connection": "close"},
            ) from None
        finally:
            self._bytes -= self._sizes.pop(upload, 0)
        return bytes(body)


async def decompressed(request: Request, body: bytes, limit: int) -> bytes:
    if request.headers.get("content-encoding") not in ("gzip", "deflate"):
        return body
    try:
        unpacked = await asyncio.to_thread(
            zlib.decompressobj(32 + zlib.MAX_WBITS).decompress, body, limit + 1
        )
    except zlib.error as error:
        raise InputError(f"The body cannot be decompressed: {error}.") from error
    _check_size(len(unpacked), limit)
    return unpacked
