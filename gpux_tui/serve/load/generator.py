"""The process that sends a load test's requests, so that nothing else delays its clock.

It reads the requests from stdin, then one schedule after another. For each schedule it writes when
each request was sent and answered. `generator_process.py` is the parent's side.
"""

import asyncio
import contextlib
import gc
import itertools
import logging
import math
import selectors
import ssl
import sys
import time
from collections import deque
from typing import Any, cast

import httptools
import numpy as np

from gpux_tui.engine import wire

MAX_CONNECTIONS = 500  # On Windows, `select` takes at most 512 sockets.
# These two stand in for the status of a request that got no HTTP response.
UNANSWERED = 0
BROKEN = 1
_MAX_ERROR_BYTES = 400  # Only this much of a response's body is kept.
_YIELD_EVERY = 16  # A generator that is behind still reads answers after this many requests.


def _is_success(status: int) -> bool:
    return 200 <= status < 300


class _Schedule:
    """When each request is due, and what became of it.

    Times are in seconds from the start of the schedule. NaN means that it has not happened.
    """

    def __init__(self, due: list[float]) -> None:
        self._started = time.perf_counter()
        self.due = due
        self.woke = [math.nan] * len(due)
        self.sent = [math.nan] * len(due)
        self.done = [math.nan] * len(due)
        self.status = [UNANSWERED] * len(due)
        self.backlog: deque[int] = deque()  # These requests are waiting for a connection.
        self.unfinished = 0
        self.all_finished = asyncio.Event()
        self.first_error: str | None = None

    def now(self) -> float:
        return time.perf_counter() - self._started

    def finish(self, index: int, status: int, error: str) -> None:
        self.done[index] = self.now()
        self.status[index] = status
        if not _is_success(status) and not self.first_error:
            self.first_error = error
        self.unfinished -= 1
        if self.unfinished == 0:
            self.all_finished.set()

    def succeeded_within(self, index: int, seconds: float) -> bool:
        return _is_success(self.status[index]) and self.done[index] - self.due[index] <= seconds


class _Connection(asyncio.Protocol):
    """One HTTP connection, which carries one request at a time.

    The parser calls the methods whose names begin with `on_`.
    """

    def __init__(self, client: "_Client") -> None:
        self._client = client
        self._parser = httptools.HttpResponseParser(self)
        self._request: tuple[_Schedule, int] | None = None
        self._is_reused = False
        self._response_began = False
        self._response_has_length = False
        self._body = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, schedule: _Schedule, index: int, content: bytes) -> None:
        self._request = (schedule, index)
        self._response_began = False
        self._response_has_length = False
        self._body = b""
        self.transport.write(content)

    def abandon(self) -> None:
        """Close the connection, and leave its request unanswered."""
        self._request = None
        self.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._response_began = True
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._finish(BROKEN, "its answer is not HTTP")
            self.transport.abort()

    def on_header(self, name: bytes, _value: bytes) -> None:
        if name.lower() in (b"content-length", b"transfer-encoding"):
            self._response_has_length = True

    def on_body(self, part: bytes) -> None:
        self._body += part[: _MAX_ERROR_BYTES - len(self._body)]

    def on_message_complete(self) -> None:
        is_interim = self._parser.get_status_code() < 200
        if is_interim or self._request is None:
            return
        self._finish_with_response()
        self._is_reused = True
        if self._parser.should_keep_alive():
            self._client.release(self)
        else:
            self.transport.close()

    def _finish_with_response(self) -> None:
        status = self._parser.get_status_code()
        error = "" if status < 300 else f"{status} {self._body.decode(errors='replace')}"
        self._finish(status, error)

    def _finish(self, status: int, error: str) -> None:
        if self._request is None:
            return
        schedule, index = self._request
        self._request = None
        schedule.finish(index, status, error)

    def connection_lost(self, error: Exception | None) -> None:
        has_status = self._response_began and self._parser.get_status_code() != 0
        if self._request and self._is_reused and not self._response_began:
            # The server closed the connection while it was idle, so the request is sent again.
            schedule, index = self._request
            schedule.backlog.appendleft(index)
        elif has_status and not self._response_has_length and error is None:
            # A response with no stated length ends when its connection does.
            self._finish_with_response()
        else:
            self._finish(BROKEN, "it closed the connection without an answer")
        self._client.forget(self)


class _Client:
    """Sends the requests in a cycle, over a pool of connections that grows as needed."""

    def __init__(self, host: str, port: int, is_secure: bool, requests: list[np.ndarray]) -> None:
        self._host = host
        self._port = port
        self._tls = ssl.create_default_context() if is_secure else None
        self._requests = itertools.cycle([request.tobytes() for request in requests])
        self._idle: dict[_Connection, None] = {}  # This is an ordered set.
        self._connections: set[_Connection] = set()
        self._connecting: set[asyncio.Task[None]] = set()
        self._schedule = _Schedule([])

    def release(self, connection: _Connection) -> None:
        self._idle[connection] = None
        self._send_backlog()

    def forget(self, connection: _Connection) -> None:
        self._idle.pop(connection, None)
        self._connections.discard(connection)
        self._send_backlog()

    def _on_connect_done(self, task: asyncio.Task[None]) -> None:
        self._connecting.discard(task)
        self._send_backlog()

    async def _connect_and_send(self, schedule: _Schedule, index: int) -> None:
        loop = asyncio.get_running_loop()
        try:
            _, connection = await loop.create_connection(
                lambda: _Connection(self), self._host, self._port, ssl=self._tls
            )
        except ConnectionRefusedError:
            schedule.finish(index, BROKEN, "nothing is listening at that address")
            return
        except OSError as error:
            schedule.finish(index, BROKEN, str(error))
            return
        if connection.transport.is_closing():
            schedule.finish(index, BROKEN, "it closed the connection at once")
            return
        self._connections.add(connection)
        connection.send(schedule, index, next(self._requests))

    def _can_connect(self) -> bool:
        return len(self._connections) + len(self._connecting) < MAX_CONNECTIONS

    def _send_backlog(self) -> None:
        schedule = self._schedule
        while schedule.backlog and (self._idle or self._can_connect()):
            index = schedule.backlog.popleft()
            schedule.sent[index] = schedule.now()
            if self._idle:
                connection, _ = self._idle.popitem()
                connection.send(schedule, index, next(self._requests))
            else:
                task = asyncio.create_task(self._connect_and_send(schedule, index))
                self._connecting.add(task)
                task.add_done_callback(self._on_connect_done)

    async def _follow(self, schedule: _Schedule, max_latency: float | None, max_missed: int) -> int:
        """Start each request when it is due, and return how many were started.

        It stops early once more than `max_missed` have failed or taken over `max_latency` seconds.
        """
        missed = 0
        checked = 0
        for index, due in enumerate(schedule.due):
            wait = due - schedule.now()
            if wait > 0 or index % _YIELD_EVERY == 0:
                await asyncio.sleep(wait)
            now = schedule.now()
            schedule.woke[index] = now
            schedule.unfinished += 1
            schedule.backlog.append(index)
            self._send_backlog()

            if max_latency is None:
                continue
            while checked <= index and schedule.due[checked] + max_latency < now:
                if not schedule.succeeded_within(checked, max_latency):
                    missed += 1
                checked += 1
            if missed > max_missed:
                return index + 1
        return len(schedule.due)

    async def _wait_for_answers(self, schedule: _Schedule, timeout: float) -> None:
        schedule.all_finished.clear()  # It was set whenever the server caught up.
        if schedule.unfinished:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(schedule.all_finished.wait(), timeout)

    def _abandon_unanswered(self, schedule: _Schedule) -> None:
        schedule.backlog.clear()
        for task in self._connecting:
            task.cancel()
        for connection in self._connections - self._idle.keys():
            connection.abandon()

    async def run(
        self, due: np.ndarray, timeout: float, max_latency: float | None, max_missed: int
    ) -> dict[str, Any]:
        """Send requests at the due times, and return the fields of their `RequestTimes`.

        After the last request, it waits up to `timeout` seconds for the answers.
        """
        await asyncio.sleep(0)  # This notices the connections that were closed meanwhile.
        schedule = _Schedule(due.tolist())
        self._schedule = schedule
        cpu_before = time.process_time()
        count = await self._follow(schedule, max_latency, max_missed)
        cpu_share = (time.process_time() - cpu_before) / schedule.now()
        await self._wait_for_answers(schedule, timeout)
        self._abandon_unanswered(schedule)
        return {
            "woke": np.array(schedule.woke[:count]),
            "sent": np.array(schedule.sent[:count]),
            "done": np.array(schedule.done[:count]),
            "status": np.array(schedule.status[:count]),
            "ended": schedule.now(),
            "cpu_share": cpu_share,
            "first_error": schedule.first_error,
        }


def _raise_open_file_limit() -> None:
    """Make room for the connections, since macOS allows only 256 open files at first."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * MAX_CONNECTIONS), hard))


def main() -> None:
    logging.disable()  # Nobody reads stderr, and a full pipe would stop the clock.
    _raise_open_file_limit()
    # epoll rounds each wait up to a millisecond, which would count as the server's latency.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    with contextlib.suppress(EOFError):  # The parent has closed stdin.
        client = _Client(**wire.receive(sys.stdin.buffer))
        gc.freeze()
        sys.stdout.buffer.write(b"\n" + wire.GREETING)
        while True:
            sys.stdout.buffer.flush()
            arguments = wire.receive(sys.stdin.buffer)
            times = loop.run_until_complete(client.run(**arguments))
            wire.send(sys.stdout.buffer, times)


if __name__ == "__main__":
    main()
