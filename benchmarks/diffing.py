"""The time to compare two graphs against their size, as a ratio to reading both files."""

import copy
import random
import sys
import time
from pathlib import Path

from common import scratch

from gpux_tui.base.jobs import Job
from gpux_tui.model.reading import read_model
from gpux_tui.profile.graph_comparison import compare_sources
from gpux_tui.profile.graph_sources import GraphSource

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))
import edited_graphs as graphs

SIZES = [int(size) for size in sys.argv[1:]] or [5_000, 50_000]
EDITS = 3
CASES = (
    (graphs.chain, "kept"),
    (graphs.chain, "none"),
    (graphs.chain, "shifted"),
    (graphs.layers, "none"),
    (graphs.wide, "none"),
    (graphs.tangle, "none"),
)


def measure(paths: list[Path]) -> tuple[float, float, int]:
    """Return the seconds to read both graphs and to compare them, and the differences found."""
    start = time.process_time()
    models = [read_model(path) for path in paths]
    assert all(model.graph.nodes for model in models)
    read = time.process_time()
    a, b = (GraphSource(model.path.name, model) for model in models)
    comparison = compare_sources(a, b, {}, Job())
    comparison.to_json()
    return read - start, time.process_time() - read, len(comparison.diff.differences)


with scratch() as folder:
    print(f"{EDITS} nodes are inserted, and B's nodes are in another order.")
    for shape, naming in CASES:
        for size in SIZES:
            generator = random.Random(0)
            before = shape(generator, size)
            after = copy.deepcopy(before)
            for edit in range(1, EDITS + 1):
                graphs.plant(after, "insert", edit * size // (EDITS + 1), generator)
            paths = [folder / "a.onnx", folder / "b.onnx"]
            for path, steps in zip(
                paths, (before, graphs.reordered(after, generator)), strict=True
            ):
                path.write_bytes(graphs.to_proto(steps, naming).SerializeToString())
            reading, comparing, found = measure(paths)
            print(
                f"{shape.__name__:7} names {naming:8} {size:7,} nodes: {found} differences in "
                f"{comparing:5.2f} s, {1e6 * comparing / size:4.0f} µs a node, "
                f"{comparing / reading:4.1f} times reading"
            )
