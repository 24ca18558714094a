"""The latency in a race's row, as a ratio to a bare loop on the same runtime.

    python benchmarks/other_rows.py runtimes PYTHON   # one that has executorch and transformers
    python benchmarks/other_rows.py ssh DESTINATION   # this machine itself, through sshd

The bare loops run between the race's turns, so that both meet the same noise.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from common import gpux, scratch, with_range, write_chain

from gpux_tui.base.jobs import Job
from gpux_tui.bench.benchmark import BenchOptions, benchmark
from gpux_tui.project.project import open_project

RACES = 5
SETUP = {
    ".onnx": """
import onnxruntime
session = onnxruntime.InferenceSession(path)
run = lambda: session.run(None, feeds)""",
    ".pt2": """
import torch
torch.set_grad_enabled(False)
module, tensors = torch.export.load(path).module(), [*map(torch.tensor, feeds.values())]
run = lambda: module(*tensors)""",
    ".pte": """
import torch
from executorch.runtime import Runtime
program, tensors = Runtime.get().load_program(path), [*map(torch.tensor, feeds.values())]
method = program.load_method("forward")
run = lambda: method.execute(tensors)""",
}
LOOP = """
import sys, time, numpy
path, feeds = sys.argv[1], dict(numpy.load(sys.argv[2]))
{setup}
while True:
    run()
    times, end = [], time.perf_counter() + {seconds}
    while (start := time.perf_counter()) < end:
        run()
        times.append(1000 * (time.perf_counter() - start))
    print(times, flush=True)
    sys.stdin.readline()
"""


class BareLoop:
    def __init__(self, python: str, model: Path, inputs: Path, seconds: float) -> None:
        code = LOOP.format(setup=SETUP[model.suffix], seconds=seconds)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(
            [python, "-Wignore", "-c", code, model, inputs], text=True, **pipes
        )
        self.times: list[float] = []
        self._rest()

    def _rest(self) -> list[float]:
        times = json.loads(self.process.stdout.readline())
        os.kill(self.process.pid, signal.SIGSTOP)
        return times

    def turn(self) -> None:
        os.kill(self.process.pid, signal.SIGCONT)
        print(file=self.process.stdin, flush=True)
        self.times += self._rest()


def race(project: Path, inputs: Path, rivals: dict[str, tuple], seconds: float) -> dict[str, tuple]:
    loops = {target: BareLoop(*rival, inputs, seconds) for target, rival in rivals.items()}

    def between_turns(text: str, _done: float | None) -> None:
        for loop in loops.values() if text == "Measuring" else ():
            loop.turn()

    try:
        job = Job(between_turns)
        options = BenchOptions(list(rivals), input=str(inputs))
        rows = benchmark(open_project(str(project), job), options, job).targets
    finally:
        for loop in loops.values():
            loop.process.kill()
    assert not any(row.error or row.differs for row in rows), rows
    return {row.target: (row.median_ms, statistics.median(loops[row.target].times)) for row in rows}


with scratch() as folder:
    mode, given = sys.argv[1:]
    inputs = folder / "inputs.npz"
    if mode == "ssh":
        project, seconds = write_chain(folder / "model.onnx", 2, 64), 0.005
        np.savez(inputs, x0=np.ones((1, 64), "f"))
        gpux("env", "add", "box", "--ssh", given, "--python", sys.executable)
        rivals = dict.fromkeys(("cpu", "cpu@box"), (sys.executable, project))
    else:
        project, seconds = folder / "minilm", 0.1
        ids = np.random.default_rng(0).integers(1000, 20000, (1, 128))
        np.savez(inputs, input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
        gpux("env", "add", "others", "--python", given)
        gpux("pull", "sentence-transformers/all-MiniLM-L6-v2", "-o", project, "--keep-pt2")
        onnx, pt2, pte = (project / f"model{suffix}" for suffix in SETUP)
        gpux("convert", pt2, "-o", pte, "--dim", "batch=1", "--dim", "sequence=128")
        rivals = {"cpu": (sys.executable, onnx), "torch": (given, pt2), "executorch": (given, pte)}
    races = [race(project, inputs, rivals, seconds) for _ in range(RACES)]
    gpux("env", "remove", "box" if mode == "ssh" else "others")

for target in rivals:
    ours = statistics.median(each[target][0] for each in races)
    ratios = [reported / bare for reported, bare in (each[target] for each in races)]
    print(f"{target:12} {ours:8.4f} ms  {with_range(ratios)}× a bare loop")
