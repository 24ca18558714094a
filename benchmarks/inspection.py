"""`inspect` beside onnx.load and Polygraphy, and node times beside a benchmark."""

import statistics
import sys
from pathlib import Path

from common import GPUX, PEERS, kokoro, minilm, scratch, time_and_memory, write_chain

from gpux_tui.base.jobs import Job
from gpux_tui.bench.benchmark import BenchOptions, benchmark
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.profile.profiler import profile
from gpux_tui.project.project import open_project
from gpux_tui.providers.targets import CPU_TARGET

LOAD = "import onnx, sys; onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1]))"

with scratch() as folder:
    model = kokoro()
    commands = {
        "gpux inspect": [*GPUX, "inspect", model],
        "onnx.load and inference": [sys.executable, "-c", LOAD, model],
    }
    if PEERS:
        polygraphy = [Path(PEERS).with_name("polygraphy"), "inspect", "model", model]
        commands["Polygraphy, with shapes"] = [*polygraphy, "--shape-inference"]
        commands["Polygraphy, without"] = polygraphy
    rounds = [
        {name: time_and_memory(command) for name, command in commands.items()} for _ in range(5)
    ]
    for name in commands:
        seconds, megabytes = (statistics.median(each[name][i] for each in rounds) for i in (0, 1))
        share = statistics.median(each["gpux inspect"][0] / each[name][0] for each in rounds)
        print(f"{name:25} {seconds:5.2f} s {megabytes:5.0f} MB; ours takes {share:.2f} of its time")

    for width in (512, 1620):
        path = write_chain(folder / "model.onnx", 50, width)
        peak = time_and_memory([*GPUX, "inspect", path])[1]
        print(f"{path.stat().st_size / 2**20:.0f} MB of weights: {peak:.0f} MB")

    project = open_project(str(minilm()), Job())
    ratios = [
        profile(project, CPU_TARGET, make_inputs(project, {}), Job()).total_ms
        / benchmark(project, BenchOptions(["cpu"], budget=1), Job()).targets[0].median_ms
        for _ in range(3)
    ]
    print("MiniLM's node times ÷ its benchmark:", ", ".join(f"{ratio:.2f}" for ratio in ratios))
