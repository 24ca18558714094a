"""How often a race calls a thing different from itself, and how often it finds a real 15%."""

import statistics
import sys
import time
from collections import Counter

from common import scratch, write_chain

from gpux_tui.base.jobs import Job
from gpux_tui.bench.benchmark import BenchOptions, benchmark
from gpux_tui.project.project import open_project

TRIALS = int(sys.argv[1]) if len(sys.argv) > 1 else 20

with scratch() as folder:
    project = open_project(str(write_chain(folder / "model.onnx", 20, 128, rows=192)), Job())
    write_chain(folder / "longer.onnx", 23, 128, rows=192)
    verdicts, seconds, speedups = {"same": Counter(), "15% more": Counter()}, [], []
    for _ in range(TRIALS):
        for name, other in (("same", "cpu"), ("15% more", "cpu:model=longer.onnx")):
            started = time.perf_counter()
            row = benchmark(project, BenchOptions(["cpu", other]), Job()).targets[1]
            seconds.append(time.perf_counter() - started)
            verdicts[name][row.verdict] += 1
            speedups.append(row.speedup)

print(f"A model of {row.median_ms:.2f} ms; {statistics.median(seconds):.1f} s a race")
for (name, counts), ratios in zip(verdicts.items(), (speedups[::2], speedups[1::2]), strict=True):
    print(f"{name}: {dict(counts)}, speed-ups {min(ratios):.2f} to {max(ratios):.2f}")
