"""The process that sends a load test's requests, so that nothing else delays its clock.

It reads the requests from stdin, then one schedule after another, and writes what became of each.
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

MOST_CONNECTIONS = 500  # select takes 512 on Windows
UNANSWERED, BROKEN = 0, 1  # in place of a status
_KEPT_BYTES = 400  # of an error's body


class _Run:
    """One schedule. Times are in seconds from its start, and NaN is never."""

    def __init__(self, due: list[float]) -> None:
        self.due, self.began, self.open = due, time.perf_counter(), 0
        self.woke, self.sent, self.done = ([math.nan] * len(due) for _ in range(3))
        self.status = [UNANSWERED] * len(due)
        self.backlog: deque[int] = deque()  # of requests that wait for a connection
        self.error: str | None = None  # the first
        self.settled = asyncio.Event()

    def now(self) -> float:
        return time.perf_counter() - self.began

    def finish(self, index: int, status: int, words: str) -> None:
        self.done[index], self.status[index] = self.now(), status
        if not 200 <= status < 300:
            self.error = self.error or words
        self.open -= 1
        if not self.open:
            self.settled.set()

    def missed(self, index: int, limit: float) -> bool:
        return not (200 <= self.status[index] < 300 and self.done[index] - self.due[index] <= limit)


class _Connection(asyncio.Protocol):
    def __init__(self, client: "_Client") -> None:
        self._client, self._parser = client, httptools.HttpResponseParser(self)
        self.request: tuple[_Run, int] | None = None
        self._answered, self._heard, self._has_length = 0, False, False
        self._body = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, run: _Run, index: int, content: bytes) -> None:
        self.request, self._heard, self._has_length, self._body = (run, index), False, False, b""
        self.transport.write(content)

    def data_received(self, data: bytes) -> None:
        self._heard = True
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._finish(BROKEN, "its answer is not HTTP")
            self.transport.abort()

    def on_header(self, name: bytes, _: bytes) -> None:
        self._has_length |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_body(self, part: bytes) -> None:
        self._body += part[: _KEPT_BYTES - len(self._body)]

    def on_message_complete(self) -> None:
        if self._parser.get_status_code() < 200 or not self.request:
            return
        self._finish_answer()
        self._answered += 1
        if self._parser.should_keep_alive():
            self._client.release(self)
        else:
            self.transport.close()

    def _finish_answer(self) -> None:
        status = self._parser.get_status_code()
        self._finish(
            status, "" if status < 300 else f"{status} {self._body.decode(errors='replace')}"
        )

    def _finish(self, status: int, words: str) -> None:
        if request := self.request:
            self.request = None
            request[0].finish(request[1], status, words)

    def connection_lost(self, error: Exception | None) -> None:
        if self.request and self._answered and not self._heard:
            self.request[0].backlog.appendleft(self.request[1])  # it was closed while idle
        elif self._heard and not (error or self._has_length) and self._parser.get_status_code():
            self._finish_answer()  # whose end is the connection's
        else:
            self._finish(BROKEN, "it closed the connection without an answer")
        self._client.forget(self)


class _Client:
    def __init__(self, host: str, port: int, is_secure: bool, requests: list[np.ndarray]) -> None:
        self._host, self._port = host, port
        self._tls = ssl.create_default_context() if is_secure else None
        self._requests = itertools.cycle([request.tobytes() for request in requests])
        self._idle: dict[_Connection, None] = {}
        self._connections: set[_Connection] = set()
        self._connecting: set[asyncio.Task[None]] = set()
        self._run = _Run([])

    def release(self, connection: _Connection) -> None:
        self._idle[connection] = None
        self._dispatch()

    def forget(self, connection: _Connection) -> None:
        self._idle.pop(connection, None)
        self._connections.discard(connection)
        self._dispatch()

    def _connected(self, task: asyncio.Task[None]) -> None:
        self._connecting.discard(task)
        self._dispatch()

    async def _connect(self, run: _Run, index: int) -> None:
        opening = asyncio.get_running_loop().create_connection
        try:
            _, made = await opening(
                lambda: _Connection(self), self._host, self._port, ssl=self._tls
            )
        except OSError as error:
            refused = isinstance(error, ConnectionRefusedError)
            run.finish(
                index, BROKEN, "nothing is listening at that address" if refused else str(error)
            )
            return
        if made.transport.is_closing():
            run.finish(index, BROKEN, "it closed the connection at once")
        else:
            self._connections.add(made)
            made.send(run, index, next(self._requests))

    def _dispatch(self) -> None:
        run = self._run
        while run.backlog:
            if (
                not self._idle
                and len(self._connections) + len(self._connecting) >= MOST_CONNECTIONS
            ):
                return
            run.sent[index := run.backlog.popleft()] = run.now()
            if self._idle:
                self._idle.popitem()[0].send(run, index, next(self._requests))
            else:
                self._connecting.add(task := asyncio.create_task(self._connect(run, index)))
                task.add_done_callback(self._connected)

    async def _arrive(self, run: _Run, limit: float | None, most_missed: int) -> int:
        """Gives how many requests arrived, which is fewer once too many have missed the limit."""
        missed = checked = 0
        for index, due in enumerate(run.due):
            if (wait := due - run.now()) > 0 or index % 16 == 0:
                await asyncio.sleep(wait)
            run.woke[index] = now = run.now()
            run.open += 1
            run.backlog.append(index)
            self._dispatch()
            while limit is not None and checked <= index and run.due[checked] + limit < now:
                missed, checked = missed + run.missed(checked, limit), checked + 1
            if missed > most_missed:
                return index + 1
        return len(run.due)

    async def run(
        self, due: np.ndarray, patience: float, limit: float | None, most_missed: int
    ) -> dict[str, Any]:
        """After the last arrival, it waits `patience` seconds for the answers."""
        await asyncio.sleep(0)  # to notice the connections that were closed meanwhile
        run, spent = _Run(due.tolist()), time.process_time()
        self._run = run
        count = await self._arrive(run, limit, most_missed)
        busy = (time.process_time() - spent) / run.now()
        run.settled.clear()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(run.settled.wait(), patience if run.open else 0)
        run.backlog.clear()
        for task in self._connecting:
            task.cancel()
        for connection in self._connections - self._idle.keys():
            connection.request = None
            connection.transport.abort()
        lists: dict[str, list[Any]] = {
            "woke": run.woke,
            "sent": run.sent,
            "done": run.done,
            "status": run.status,
        }
        arrays = {name: np.array(values[:count]) for name, values in lists.items()}
        return arrays | {"ended": run.now(), "busy": busy, "error": run.error}


def _allow_connections() -> None:
    """macOS starts with 256 open files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * MOST_CONNECTIONS), hard))


def main() -> None:
    logging.disable()  # nobody reads stderr, and a full pipe would stop the clock
    _allow_connections()
    # epoll rounds each wait up to a millisecond, which would count as the server's.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    with contextlib.suppress(EOFError):
        client = _Client(**wire.receive(sys.stdin.buffer))
        gc.freeze()
        sys.stdout.buffer.write(b"\n" + wire.GREETING)
        while True:
            sys.stdout.buffer.flush()
            outcome = loop.run_until_complete(client.run(**wire.receive(sys.stdin.buffer)))
            wire.send(sys.stdout.buffer, outcome)


if __name__ == "__main__":
    main()
