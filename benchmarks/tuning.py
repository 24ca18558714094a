"""`tune` against recipes made by hand, each raced with its winner in the same run.

    tuning.py DATA PYTHON [CASE…]

DATA holds sst2.csv, stsb.csv and imagenet/. PYTHON has transformers, for the exports. For the
case `openvino`, GPUX_BENCH_NNCF names a Python that has nncf, openvino and onnx.
"""

import contextlib
import json
import logging
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from common import GPUX, gpux, minilm, scratch, with_range
from onnxruntime import quantization
from tuning_models import write_large, write_ruined

import gpux_tui
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.sources import from_file
from gpux_tui.project.project import open_project
from gpux_tui.providers.targets import parse_target
from gpux_tui.session.planning import make_plan

DATA, PYTHON = Path(sys.argv[1]).resolve(), sys.argv[2]
BUDGET = 240
IMAGES = DATA / "imagenet/labels.csv"
NNCF = """
import sys, time, nncf, numpy, openvino
core, images = openvino.Core(), numpy.load(sys.argv[2])
model = nncf.quantize(core.read_model(sys.argv[1]), nncf.Dataset(list(images)))
request = core.compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
print("ready", flush=True)
for _ in sys.stdin:
    times = []
    for _ in range(100):
        start = time.perf_counter()
        request.infer(images[0])
        times.append(time.perf_counter() - start)
    print("took", numpy.median(times), flush=True)
"""


def pull(repository: str, folder: Path) -> Path:
    project = folder / repository.partition("/")[2]
    if not project.exists():
        gpux("pull", repository, "-o", project, "--python", PYTHON)
    return project


def tune(project: Path, data: Path, budget: int = BUDGET) -> dict:
    began = time.monotonic()
    found = gpux("tune", project, "--data", data, "--max-drop", "1%", "--budget", budget)
    best, took = found["best"], time.monotonic() - began
    print(f"{project.name}: {best['target'].replace(str(DATA), 'DATA')}")
    print(f"  {best['speedup']:.2f}× the original, in {took / budget:.2f} of the budget")
    if held := best["confirmation"]:
        low, high = (100 * end for end in held["drop_interval"])
        drop = f"{100 * held['drop']:.2f} points ({low:.2f} to {high:.2f})"
        print(f"  drop {drop} on {held['count']} held-out rows")
    return found


def race(project: Path, data: Path, found: dict, rivals: dict[str, Path]) -> None:
    """The winner's speed over each rival's, and everyone's drop on all of the data."""
    names = {f"cpu:model={path}": name for name, path in rivals.items()}
    best = found["best"]["target"]
    for target, name in names.items():
        targets = ("-t", target, "-t", best, "--budget", 8)
        row = gpux("bench", project, "--data", data, *targets)["targets"][1]
        span = "{:.2f} to {:.2f}".format(*row["interval"])
        print(f"  {row['speedup']:.2f}× ({span}) {name}: {row['verdict']}")
    targets = [part for target in (best, *names) for part in ("-t", target)]
    command = [*GPUX, "eval", project, "--data", data, *targets, "--budget", "0.01", "--json"]
    graded = json.loads(subprocess.run(command, capture_output=True).stdout)  # 1 if any fails
    for row in graded["targets"]:
        drop, same = 100 * row["drop"], row["agreement"]
        print(
            f"  all rows, {names.get(row['target'], 'ours')}: drop {drop:.3f}, agreement {same:.1%}"
        )


def calibration_images(project: Path) -> list[dict[str, np.ndarray]]:
    opened = open_project(str(project), Job())
    return [from_file(opened, file, Job()) for file in sorted(DATA.glob("imagenet/calibration/*"))]


def by_hand(project: Path, quantize, **options) -> dict[str, Path]:
    """With 8-bit weights, and with the 7 bits that a processor without VNNI needs."""
    made = {}
    for name, narrow in (("the hand recipe", False), ("the hand recipe at 7 bits", True)):
        made[name] = project / f"hand-{narrow}.onnx"
        extra = {key: make() for key, make in options.items()}
        quantize(project / "model.onnx", made[name], per_channel=True, reduce_range=narrow, **extra)
    return made


def distilbert(folder: Path) -> None:
    project = pull("distilbert/distilbert-base-uncased-finetuned-sst-2-english", folder)
    found = tune(project, DATA / "sst2.csv")
    race(project, DATA / "sst2.csv", found, by_hand(project, quantization.quantize_dynamic))
    again = tune(project, DATA / "sst2.csv")
    reused = sum(each["reused"] for each in again["candidates"])
    print(f"  the second search reused {reused} of its {len(again['candidates'])} candidates")


def resnet(folder: Path) -> None:
    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self._images = iter(calibration_images(project))

        def get_next(self) -> dict | None:
            return next(self._images, None)

    project = pull("microsoft/resnet-50", folder)
    rivals = by_hand(
        project,
        quantization.quantize_static,
        calibration_data_reader=Reader,
        activation_type=lambda: quantization.QuantType.QUInt8,
    )
    race(project, IMAGES, tune(project, IMAGES), rivals)


def embeddings(folder: Path) -> None:
    project, data = pull("sentence-transformers/all-MiniLM-L6-v2", folder), DATA / "stsb.csv"
    race(
        project, data, tune(project, data), {"the hub's file": minilm("onnx/model_quantized.onnx")}
    )


def openvino(folder: Path) -> None:
    """Both sides are timed around their own call, in turns."""
    gpux("env", "add", "openvino")
    project = pull("microsoft/resnet-50", folder)
    best, images = tune(project, IMAGES)["best"]["target"], calibration_images(project)
    np.save(folder / "images.npy", [next(iter(feeds.values())) for feeds in images])
    command = [
        os.environ["GPUX_BENCH_NNCF"],
        "-c",
        NNCF,
        project / "model.onnx",
        folder / "images.npy",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        make_plan(open_project(str(project), Job()), parse_target(best), Job()).load(Job()) as ours,
        subprocess.Popen(command, text=True, bufsize=1, **pipes) as theirs,
    ):
        next(line for line in theirs.stdout if line.startswith("ready"))
        ratios = []
        for _ in range(16):
            theirs.stdin.write("\n")
            seconds = float(theirs.stdout.readline().split()[1])
            time.sleep(0.1)  # until the other side's threads stop spinning
            own = statistics.median(ours.run(images[0], 60, Job())[1] for _ in range(100))
            ratios.append(1000 * seconds / own)
            time.sleep(0.1)
    print(f"  {with_range(ratios[1:])} times the speed of NNCF's model on OpenVINO itself")
    gpux("env", "remove", "openvino")


def ruined(folder: Path) -> None:
    found = tune(*write_ruined(folder / "ruined"))
    best = found["best"]
    whole = re.sub(",keep=[^,]*", "", best["target"]).partition(",threads")[0]
    speeds = {each["target"]: each["speedup"] for each in found["candidates"]}
    print(f"  {best['speedup'] / speeds[whole]:.2f} of the speed of {whole}")


def budgets(folder: Path) -> None:
    project = pull("distilbert/distilbert-base-uncased-finetuned-sst-2-english", folder)
    for budget in (5, 30, 60, 120):
        subprocess.run([*GPUX, "clean"], capture_output=True, check=True)
        command = [*GPUX, "tune", project, "--data", DATA / "sst2.csv", "--budget", str(budget)]
        began = time.monotonic()
        done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=True)
        told = ", which it said beforehand" * ("not likely to end within" in done.stderr)
        speedup = json.loads(done.stdout)["best"]["speedup"]
        print(f"{budget} s: {(time.monotonic() - began) / budget:.2f} of it{told}; {speedup:.2f}×")


def memory(folder: Path) -> None:
    """The resident memory of the command and all its children, 20 times a second."""
    project, data = write_large(folder / "large")
    command = [*GPUX, "tune", project, "--data", data, "--max-drop", "1%", "--budget", str(BUDGET)]
    peak, began = 0, time.monotonic()
    with (folder / "found.json").open("w+") as out:
        process = psutil.Popen([*command, "--json"], stdout=out, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.05)
    found = json.loads((folder / "found.json").read_text())
    size = gpux_tui.read_model(project / "model.onnx").size_bytes
    ran = sum(each["speedup"] is not None for each in found["candidates"])
    print(f"A model of {size / 2**30:.2f} GB: a peak of {peak / size:.2f} times its size")
    print(f"  {ran} candidates ran in {(time.monotonic() - began) / BUDGET:.2f} of the budget")
    print(f"  {found['best']['target']}, {found['best']['speedup']:.2f}×")


CASES = (distilbert, resnet, embeddings, ruined, budgets, memory, openvino)
logging.disable(logging.WARNING)  # the quantizer's advice about the hand recipes
with scratch() as scratch_folder:
    for case in CASES:
        if case.__name__ in (sys.argv[3:] or [case.__name__]):
            case(scratch_folder)
