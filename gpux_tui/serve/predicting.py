"""One prediction, from its body to its answer, within the server's limits."""

import asyncio
import time
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from gpux_tui.base.errors import GpuxError, InputError, WorkerDied
from gpux_tui.base.records import to_json
from gpux_tui.base.text import format_size
from gpux_tui.data.casting import Feeds, parse_json
from gpux_tui.data.outputs import json_ready
from gpux_tui.data.sources import complete, from_values
from gpux_tui.project.opening import Project
from gpux_tui.providers.failures import OutOfMemory
from gpux_tui.running.runner import Outputs
from gpux_tui.serve import protocol
from gpux_tui.serve.service import Service

T = TypeVar("T")
Writer = Callable[[Outputs], tuple[bytes, dict[str, str]]]
Reader = Callable[[Project, bytes, Request], tuple[Feeds, Writer]]
_SMALL_BYTES = 2**16  # less than this is quicker done here than handed to a thread
_RETRY = {"retry-after": "1"}


def _write_plain(outputs: Outputs) -> tuple[bytes, dict[str, str]]:
    return to_json(json_ready(outputs), indent=False), {"content-type": "application/json"}


def read_plain(project: Project, body: bytes, _: Request) -> tuple[Feeds, Writer]:
    """Values only: nothing in a request is ever taken for the name of a file."""
    return complete(project, from_values(project, parse_json(body))), _write_plain


def read_protocol(project: Project, body: bytes, request: Request) -> tuple[Feeds, Writer]:
    message = protocol.read_request(project, body, request.headers.get(protocol.HEADER))
    return message.feeds, partial(protocol.write_response, project, message)


async def _read_body(request: Request, limit: int) -> bytes:
    def check(size: int) -> None:
        if size > limit:
            raise HTTPException(
                413, f"The body is over the limit of {format_size(limit)} (serving.max_body)."
            )

    check(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        check(len(body))
    if request.headers.get("content-encoding") in ("gzip", "deflate"):
        try:
            unpacked = await asyncio.to_thread(
                zlib.decompressobj(32 + zlib.MAX_WBITS).decompress, body, limit + 1
            )
        except zlib.error as error:
            raise InputError(f"The body cannot be decompressed: {error}.") from error
        check(len(unpacked))
        return unpacked
    return bytes(body)


async def _call(is_quick: bool, work: Callable[..., T], *arguments: Any) -> T:
    return work(*arguments) if is_quick else await asyncio.to_thread(work, *arguments)


def _is_small(outputs: Outputs) -> bool:
    sizes = (getattr(value, "nbytes", _SMALL_BYTES) for value in outputs.values())
    return sum(sizes) < _SMALL_BYTES


def _refusal(error: Exception, timeout: float) -> HTTPException:
    if isinstance(error, TimeoutError):
        return HTTPException(
            504, str(error) or f"No answer within {timeout:g} s (serving.timeout)."
        )
    if isinstance(error, WorkerDied | OutOfMemory):
        return HTTPException(503, str(error), _RETRY)
    # The model ran at warm-up, so a run that fails now does so on these values.
    return HTTPException(400, str(error))


async def predict(service: Service, request: Request, read: Reader) -> Response:
    deployment, started, status = service.current, time.monotonic(), 500
    serving = deployment.serving
    deployment.users += 1
    service.in_flight += 1
    try:
        if service.in_flight > serving.max_queue + len(deployment.runners) * deployment.most_rows:
            raise HTTPException(
                503, "The queue is full (serving.max_queue). Try again soon.", _RETRY
            )
        try:
            async with asyncio.timeout(serving.timeout):
                body = await _read_body(request, deployment.max_body)
                # The first text loads the tokenizer, which may have to be downloaded.
                is_quick = len(body) < _SMALL_BYTES and b'"text"' not in body
                feeds, write = await _call(is_quick, read, deployment.project, body, request)
                outputs = await deployment.batcher.submit(feeds, started + serving.timeout)
        except (GpuxError, TimeoutError, ClientDisconnect) as error:
            raise _refusal(error, serving.timeout) from None
        content, headers = await _call(_is_small(outputs), write, outputs)
        status = 200
        return Response(content, headers=headers)
    except HTTPException as refusal:
        status = refusal.status_code
        raise
    finally:
        deployment.users -= 1
        service.in_flight -= 1
        service.metrics.count_request(status, time.monotonic() - started)
