"""Large bodies take turns, so that many of them need no more memory than a few."""

import asyncio
import gzip
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from runnable_models import scaler
from serving import Served
from starlette.requests import Request

from gpux_tui.base.errors import InputError, Unavailable
from gpux_tui.base.home import cache_path
from gpux_tui.serve import uploads

MB = 2**20


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


async def send(reader, body, work, *headers):
    """Give `work` the body, as a route would get it."""
    chunks = [body[start : start + 50_000] for start in range(0, len(body), 50_000)]

    async def receive():
        await asyncio.sleep(0)
        return {"type": "http.request", "body": chunks.pop(0), "more_body": bool(chunks)}

    async def route(scope, receive, _):
        await work(await reader.read(Request(scope, receive), 2 * MB, 256))

    await reader.around(route)({"type": "http", "headers": headers}, receive, None)


async def test_bodies_wait_on_disk_for_their_turn_and_come_back_whole(monkeypatch):
    monkeypatch.setattr(uploads, "MAX_WORKING_BYTES", 2 * MB)
    monkeypatch.setattr(uploads, "MAX_WAITING_BYTES", MB)
    reader = uploads.Uploads()
    bodies = [bytes([letter]) * MB for letter in b"abcde"]
    received = []
    may_end = asyncio.Event()

    async def work(body):
        received.append(body)
        await may_end.wait()

    sending = [send(reader, body, work) for body in bodies[1:]]
    sending.append(send(reader, gzip.compress(bodies[0]), work, (b"content-encoding", b"gzip")))
    everything = asyncio.gather(*sending, send(reader, b"small", work))
    for _ in range(200):
        await asyncio.sleep(0)
    assert sorted(map(len, received)) == [5, MB, MB]
    may_end.set()
    await everything
    assert sorted(received) == [*bodies, b"small"]


async def test_a_body_that_is_cut_or_cannot_be_stored_is_refused(monkeypatch):
    cut = gzip.compress(b"[1, 2]")[:-4]
    with pytest.raises(InputError, match="ends too soon"):
        await send(uploads.Uploads(), cut, None, (b"content-encoding", b"gzip"))
    monkeypatch.setattr(uploads, "MAX_WAITING_BYTES", 0)
    monkeypatch.setenv("GPUX_HOME", str(Path.cwd()))
    cache_path().write_text("This file is in the folder's place.")
    with pytest.raises(Unavailable, match="cannot be stored"):
        await send(uploads.Uploads(), b" " * MB, None)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.usefixtures("cold_starts")  # A fork leaves out of its size what it has not touched.
def test_thirty_large_bodies_at_once_leave_the_server_small_and_healthy():
    plain = json.dumps({"x": "word " * 4 * MB}).encode()
    packed = gzip.compress(plain, 1)

    def post(number):
        if number % 2:
            return server.http.post("/predict", content=plain)
        return server.http.post("/predict", content=packed, headers={"content-encoding": "gzip"})

    with Served(scaler("m.onnx")) as server, ThreadPoolExecutor(30) as pool:
        answers = list(pool.map(post, range(30)))
        assert all("not numbers" in answer.text for answer in answers)
        assert server.predict(x=[[1, 2, 3, 4]]).status_code == 200
        assert peak_memory(server.process) < 450 * MB
