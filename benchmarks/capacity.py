"""gpux load against a server whose capacity is known, and the most that its generator can send."""

import asyncio
import sys
import threading
from pathlib import Path

from common import gpux, scratch, with_range

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from known_server import known_server

ROUNDS = 3


def capacity() -> None:
    for service_ms, flags in ((5, ["--p99", 200]), (20, ["--p99", 800]), (10, [])):
        shares = []
        for _ in range(ROUNDS):
            with known_server(seconds=service_ms / 1000) as server:
                found = gpux("load", server.url, *flags, "--budget", 20)
            shares.append(found["max_rate"] * service_ms / 1000)
        print(f"{service_ms} ms a request, {flags}: max_rate ÷ capacity {with_range(shares)}")


def stall() -> None:
    for stalls in ({}, {200: 1}):
        with known_server(seconds=0.005, stalls=stalls) as server:
            (step,) = gpux("load", server.url, "--rate", 50)["steps"]
        print(f"Stalls {stalls}: p50 {step['p50_ms']:.1f} ms, p99 {step['p99_ms']:.1f} ms")


class Instant(asyncio.Protocol):
    def connection_made(self, transport) -> None:
        self.transport = transport

    def data_received(self, _: bytes) -> None:
        self.transport.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")


def generator() -> None:
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(loop.create_server(Instant, "127.0.0.1", 0, backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    found = gpux("load", url, "--p99", 50, "--budget", 20)
    print(
        f"An instant server: {found['max_rate']:.0f} a second, limited by the {found['limited_by']}"
    )


with scratch():
    for part in (capacity, stall, generator):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
