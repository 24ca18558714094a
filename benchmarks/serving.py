"""The server on MiniLM, as ratios to a bare batch-1 loop and to a race, taken in turn with it.

Usage: python benchmarks/serving.py [rates] [sentences] [tuned] [memory]
For sentences, GPUX_BENCH_STSB names a CSV file with the columns text and text_pair.
"""

import asyncio
import base64
import csv
import itertools
import json
import os
import random
import re
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import onnxruntime
from common import (
    MINILM,
    bare_loop_ms,
    gpux,
    minilm,
    scratch,
    server,
    with_range,
    write_chain,
)

from gpux_tui.base.jobs import Job
from gpux_tui.inputs.text.feeds import encode_texts
from gpux_tui.project.project import open_project

ROUNDS, SECONDS = 7, 2.0
TOKENS = {
    "input_ids": [list(range(1000, 1012))],
    "attention_mask": [[1] * 12],
    "token_type_ids": [[0] * 12],
}


def project(folder: Path, model: Path, batch_size: int = 16) -> Path:
    folder.mkdir(exist_ok=True)
    config = {"name": "m", "model": {"source": str(model)}, "serving": {"batch_size": batch_size}}
    (folder / "gpux.yml").write_text(json.dumps(config))
    return folder


def posted(path: str, values: dict) -> bytes:
    body = json.dumps(values).encode()
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    return head.encode() + body


def load(port: int, values: dict, clients: int, seconds: float, most: int = 10**6) -> list[float]:
    return send(port, itertools.repeat(posted("/predict", values), most), clients, seconds)


def send(
    port: int, requests: Iterator[bytes], clients: int, seconds: float, kept: dict | None = None
) -> list[float]:
    """Each answer's milliseconds. The clients are kept light, since they share the cores."""
    times: list[float] = []
    end = time.perf_counter() + seconds

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        while (start := time.perf_counter()) < end and (request := next(requests, None)):
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if kept is not None:
                kept[request] = body
            times.append((time.perf_counter() - start) * 1000)
        writer.close()

    async def together() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(together())
    return times


def rate_of(port: int, values: dict, clients: int) -> float:
    started = time.perf_counter()
    return len(load(port, values, clients, SECONDS)) / (time.perf_counter() - started)


def rates(folder: Path) -> None:
    session = onnxruntime.InferenceSession(minilm())
    feeds = {name: np.array(values) for name, values in TOKENS.items()}
    gains, waits, loops = [], [], []
    with server(project(folder, minilm())) as (port, _):
        load(port, TOKENS, 16, 1)
        for _ in range(ROUNDS):
            lone = load(port, TOKENS, 1, SECONDS / 2)
            bare = bare_loop_ms(lambda: session.run(None, feeds), SECONDS)
            time.sleep(0.2)  # until the loop's threads stop spinning
            rate = rate_of(port, TOKENS, 16)
            loops.append(len(bare) / SECONDS)
            gains.append(rate / loops[-1])
            waits.append(statistics.median(lone) - statistics.median(bare))
    print(f"A bare loop makes {statistics.median(loops):.0f} runs a second")
    print(f"16 clients: {with_range(gains)}×")
    print(f"A lone client waits longer by {with_range(waits)} ms")


def sentences(folder: Path) -> None:
    """32 clients, each with one sentence of stsb.csv at a time, against a loop over the same."""
    if "GPUX_BENCH_STSB" not in os.environ:
        return
    with Path(os.environ["GPUX_BENCH_STSB"]).open(encoding="utf-8") as file:
        texts = [row[name] for row in csv.DictReader(file) for name in ("text", "text_pair")]
    random.Random(0).shuffle(texts)
    gpux("pull", MINILM, "-o", pulled := folder / "pulled")
    session, opened = onnxruntime.InferenceSession(minilm()), open_project(str(pulled), Job())
    feeds = [encode_texts(opened, [text]) for text in texts]
    routes = {
        "/v1/embeddings": [{"input": text, "encoding_format": "base64"} for text in texts],
        "/predict": [{"text": text} for text in texts],
    }
    gains: dict[str, list[float]] = {path: [] for path in routes}
    with server(pulled) as (port, _):
        for _ in range(3):
            started = time.perf_counter()
            states = [session.run(None, each)[0] for each in feeds]
            bare = time.perf_counter() - started
            for path, bodies in routes.items():
                time.sleep(0.2)  # until the loop's threads stop spinning
                requests, answers = [posted(path, body) for body in bodies], {}
                started = time.perf_counter()
                send(port, iter(requests), 32, 600, answers)
                gains[path].append(bare / (time.perf_counter() - started))
                errors = map(error_of, (json.loads(answers[each]) for each in requests), states)
                print(f"{path}: the largest difference from the loop is {max(errors):.1g}")
        sizes = json.load(urlopen(f"http://127.0.0.1:{port}/metrics"))["batch_sizes"]
    mean = sum(int(rows) * runs for rows, runs in sizes.items()) / sum(sizes.values())
    print(f"A bare loop makes {len(texts) / bare:.0f} a second; a mean batch has {mean:.1f}")
    for path, found in gains.items():
        print(f"{path}: {with_range(found)}×")


def error_of(answer: dict, states: np.ndarray) -> float:
    if "data" not in answer:
        return np.abs(np.array(answer["last_hidden_state"]) - states).max()
    vector = np.frombuffer(base64.b64decode(answer["data"][0]["embedding"]), "f4")
    mean = states[0].mean(0)
    return np.abs(vector - mean / np.linalg.norm(mean)).max()


def tuned(folder: Path) -> None:
    """Whether the server reaches what `tune` and `bench` report, at 128 tokens with no batching."""
    plain, best = (project(folder / name, minilm(), 1) for name in ("plain", "best"))
    tokens = {name: [(rows[0] * 11)[:128]] for name, rows in TOKENS.items()}
    options = ("--goal", "throughput", "--input", folder / "tokens.json")
    options[-1].write_text(json.dumps(tokens))
    found = gpux("tune", best, *options, "--min-cosine", "0.9", "--write")["best"]
    gains, shares = [], []
    with server(plain) as (plain_port, _), server(best) as (best_port, _):
        for _ in range(ROUNDS):
            (row,) = gpux("bench", best, "-t", found["target"], *options)["targets"]
            rate = rate_of(best_port, tokens, 4)
            gains.append(rate / rate_of(plain_port, tokens, 4))
            shares.append(rate / row["throughput"])
    print(f"tune: {found['target']}, {found['speedup']:.2f}×. Served: {with_range(gains)}×")
    print(f"The server's rate ÷ bench's: {with_range(shares)}")


def memory(folder: Path) -> None:
    with server(project(folder, write_chain(folder / "small.onnx", 1, 16))) as (port, process):
        answered = 0
        for count in (10_000, 50_000, 50_000):
            answered += len(load(port, {"x0": [[0.5] * 16]}, 16, 120, count))
            held = sum(each.memory_info().rss for each in (process, *process.children()))
            print(f"After {answered:,} requests: {held / 2**20:.1f} MB")


with scratch() as scratch_folder:
    for part in (rates, sentences, tuned, memory):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part(scratch_folder)
