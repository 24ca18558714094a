"""A server's peak memory while it answers six texts of 20 MB at once, beside its idle memory."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
from common import MINILM, gpux, scratch, server

CLIENTS = 6
PIECES = {  # each has 20 bytes
    "words": "the quick brown fox ",
    "words with emoji": "the quick brown 🙂",
    "one word": "a" * 20,
}


def megabytes(process: psutil.Process) -> float:
    """The server and its worker together."""
    return sum(each.memory_info().rss for each in [process, *process.children(True)]) / 2**20


def measure(
    client: httpx.Client, process: psutil.Process, text: str
) -> tuple[list[int], float, float]:
    """Return the statuses, the peak memory, and the seconds of the slowest health check."""
    body = json.dumps({"input": text}, ensure_ascii=False).encode()
    peak = 0.0
    slowest = 0.0
    with ThreadPoolExecutor(CLIENTS) as pool:
        sent = [pool.submit(client.post, "/v1/embeddings", content=body) for _ in range(CLIENTS)]
        while not all(request.done() for request in sent):
            peak = max(peak, megabytes(process))
            began = time.perf_counter()
            client.get("/health").raise_for_status()
            slowest = max(slowest, time.perf_counter() - began)
            time.sleep(0.01)
    return [request.result().status_code for request in sent], peak, slowest


def main() -> None:
    with scratch() as folder:
        gpux("pull", MINILM, "-o", folder / "minilm")
        with server(folder / "minilm") as (port, process):
            client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
            idle = megabytes(process)
            print(f"idle: {idle:.0f} MB")
            for name, piece in PIECES.items():
                statuses, peak, slowest = measure(client, process, piece * 2**20)
                memory = f"{peak:.0f} MB, {peak / idle:.2f}× idle"
                print(f"{name}: {statuses}, {memory}, /health within {slowest:.2f} s")


if __name__ == "__main__":
    main()
