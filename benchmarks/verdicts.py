"""How often a race calls a thing different from itself, and how soon it finds a real difference.

Its arguments are the numbers of races against the same model, against 2% more work and against
twice the work.
"""

import statistics
import sys
import time
from collections import Counter

from common import gpux, scratch, write_chain

LAYERS = 50
RIVALS = {"the same model": LAYERS, "2% more work": LAYERS + 1, "twice the work": 2 * LAYERS}
COUNTS = [int(word) for word in sys.argv[1:]] or [100, 20, 10]

with scratch() as folder:
    model = write_chain(folder / "model.onnx", LAYERS, 128, rows=192)
    gpux("providers")  # The machine is probed once, before any race is timed.
    for (name, layers), count in zip(RIVALS.items(), COUNTS, strict=True):
        rival = write_chain(folder / "rival.onnx", layers, 128, rows=192)
        rows = []
        seconds = []
        for _ in range(count):
            started = time.perf_counter()
            result = gpux("bench", model, "-t", "cpu", "-t", f"cpu:model={rival}")
            seconds.append(time.perf_counter() - started)
            rows.append(result["targets"][1])
        if not rows:
            continue
        speedups = [row["speedup"] for row in rows]
        rounds = statistics.median(len(row["process_medians_ms"]) for row in rows)
        print(
            f"{name} ({rows[0]['median_ms']:.1f} ms): {dict(Counter(r['verdict'] for r in rows))}, "
            f"speed-ups {min(speedups):.3f} to {max(speedups):.3f}, {rounds:g} rounds, "
            f"median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s",
            flush=True,
        )
