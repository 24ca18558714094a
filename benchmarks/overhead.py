"""Reported latency of a microsecond model, as a ratio to a bare `session.run` loop beside it."""

import json
import statistics
import subprocess
import sys

from common import GPUX, PEERS, scratch, with_range, write_chain

ROUNDS = 15
PRELUDE = """
import statistics, sys, time, numpy as np, onnxruntime
path, feeds = sys.argv[1], {"x0": np.ones((1, 64), "f")}
def loop(run, *arguments):
    times = []
    for _ in range(20000):
        start = time.perf_counter(); run(*arguments); times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
"""
BARE = "s = onnxruntime.InferenceSession(path); print(loop(s.run, None, feeds))"
OURS = "import gpux_tui; r = gpux_tui.GPUXRuntime(path); print(loop(r.infer, feeds))"
THEIRS = {
    "GPUX": "import gpux; print(gpux.GPUXRuntime(path).benchmark(feeds, 20000)['median_time_ms'])",
    "Polygraphy": """
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
with OnnxrtRunner(SessionFromOnnx(path)) as r:
    times = [(r.infer(feeds), r.last_inference_time())[1] for _ in range(20000)]
print(1000 * statistics.median(times))
""",
}

with scratch() as folder:
    model = write_chain(folder / "model.onnx", 2, 64)

    def script(python: str, body: str) -> float:
        command = [python, "-c", PRELUDE + body, model]
        return float(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1])

    def bench() -> float:
        command = [*GPUX, "bench", model, "-t", "cpu", "--budget", "0.3", "--json"]
        answer = subprocess.check_output(command, stderr=subprocess.DEVNULL)
        return json.loads(answer)["targets"][0]["median_ms"]

    tools = {
        "a bare loop": lambda: script(sys.executable, BARE),
        "gpux bench": bench,
        "GPUXRuntime.infer": lambda: script(sys.executable, OURS),
    }
    if PEERS:
        tools |= {name: lambda body=body: script(PEERS, body) for name, body in THEIRS.items()}
    rounds = [{name: measure() for name, measure in tools.items()} for _ in range(ROUNDS)]

for name in tools:
    ratios = [each[name] / each["a bare loop"] for each in rounds]
    microseconds = 1000 * statistics.median(each[name] for each in rounds)
    print(f"{name:18} {microseconds:5.1f} µs  {with_range(ratios)}×")
