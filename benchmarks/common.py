"""What the scripts share: real models, a scratch home, and ways to time a process."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

GPUX = [sys.executable, "-m", "gpux_tui"]
MINILM = "Xenova/all-MiniLM-L6-v2"
# A Python that has the packages gpux and polygraphy. Without it, peers are left out.
PEERS = os.environ.get("GPUX_BENCH_PEERS")
_MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def gpux(*arguments: object) -> dict:
    command = [*GPUX, *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def minilm(file: str = "onnx/model.onnx") -> Path:
    return Path(hf_hub_download(MINILM, file))


def kokoro() -> Path:
    return Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))


@contextmanager
def scratch() -> Iterator[Path]:
    """An empty folder, which is also the home, so that nothing is cached."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPUX_HOME"] = str(Path(folder, "home"))
        yield Path(folder)


@contextmanager
def server(folder: Path) -> Iterator[tuple[int, psutil.Process]]:
    command = [*GPUX, "serve", folder, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url = next(filter(None, (json.loads(line)["url"] for line in process.stdout)))
            yield int(url.rpartition(":")[2]), psutil.Process(process.pid)
        finally:
            process.terminate()


def write_chain(path: Path, layers: int, width: int, rows: int = 1) -> Path:
    """Dense layers in a row, so that the work follows their number."""
    random = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(random.normal(0, width**-0.5, (width, width)).astype("f"), f"w{n}")
        for n in range(layers)
    ]
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(layers)]
    return save_graph(path, nodes, weights, [rows, width])


def save_graph(path: Path, nodes: Sequence, weights: Sequence, shape: Sequence[int]) -> Path:
    first, last = nodes[0].input[0], nodes[-1].output[0]
    ends = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, shape)] for n in (first, last)]
    graph = helper.make_graph(nodes, "main", *ends, weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    path.write_bytes(model.SerializeToString())
    return path


def time_and_memory(command: Sequence[object]) -> tuple[float, float]:
    """Seconds and peak megabytes on Linux, from a small parent, whose own peak a child inherits."""
    measured = subprocess.check_output([sys.executable, "-S", "-c", _MEASURE, *map(str, command)])
    seconds, kilobytes = map(float, measured.split())
    return seconds, kilobytes / 1024


def bare_loop_ms(run, seconds: float) -> list[float]:
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        run()
        times.append((time.perf_counter() - start) * 1000)
    return times


def spread(values: Sequence[float], unit: str = "ms") -> str:
    return f"median {statistics.median(values):.3g} {unit}, worst {max(values):.3g} {unit}"


def with_range(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"
