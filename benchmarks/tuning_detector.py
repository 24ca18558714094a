"""`tune` on a detector, raced in one run with the float model and the best recipe made by hand.

    tuning_detector.py PROJECT DATA

PROJECT is a detector, such as an export of YOLOv8n. DATA is a data.yaml with the splits val and
train. The hand recipe is ONNX Runtime's quantize_static: by channel, with 7-bit weights where
8 would saturate, and with the decoding tail left out. Both calibrate on the same training images.
"""

import json
import logging
import subprocess
import sys
import time
from pathlib import Path

import onnx
from common import GPUX, gpux, scratch
from onnxruntime import quantization

from gpux_tui.base.jobs import Job
from gpux_tui.engine.machine.hardware import read_processor
from gpux_tui.project.project import open_project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.providers.translation import saturates_int8
from gpux_tui.variants.ends import last_layers
from gpux_tui.variants.rewiring import name_nodes, values_following
from gpux_tui.variants.samples import Samples
from gpux_tui.variants.tails import decoding_layers

RACE_SECONDS = 20


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: Samples) -> None:
        self._feeds = samples.feeds(Job())

    def get_next(self) -> dict | None:
        return next(self._feeds, None)


def tail_of(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the nodes that come after the last real convolutions."""
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    decoding = decoding_layers(graph, convolutions)
    heads = last_layers(graph, [node for node in convolutions if node not in decoding])
    tail = values_following(graph, [node.output[0] for node in heads])
    return [node.name for node in graph.node if not tail.isdisjoint(node.input)]


def quantize_by_hand(project_path: str, data: Path, result: Path) -> None:
    project = open_project(project_path, Job())
    model = onnx.load(project.model.path)
    if project.model.opset < 13:  # Scales by channel need it.
        model = onnx.version_converter.convert_version(model, 13)
    name_nodes(model.graph)
    quantization.quantize_static(
        model,
        result,
        Reader(Samples(project, Target("cpu", data=f"{data}#train"))),
        per_channel=True,
        reduce_range=saturates_int8(CPU_TARGET, read_processor()),
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=tail_of(model.graph),
    )


def tune(project: str, data: Path) -> str:
    began = time.monotonic()
    best = gpux("tune", project, "--data", data, "--max-drop", "1%")["best"]
    print(f"tune chose {best['target']} in {time.monotonic() - began:.0f} s")
    if held := best["confirmation"]:
        low, high = (100 * end for end in held["drop_interval"] or (0, 0))
        drop = f"{100 * held['drop']:.2f} points ({low:.2f} to {high:.2f})"
        print(f"  drop {drop} on {held['count']} held-out images")
    return best["target"]


def race(project: str, data: Path, names: dict[str, str]) -> None:
    targets = [part for target in names for part in ("-t", target)]

    def rows_of(command: str, seconds: float) -> list[dict]:
        arguments = [command, project, "--data", data, *targets, "--budget", str(seconds), "--json"]
        # It exits with 1 where a target is outside the limit, as the hand recipe may be.
        done = subprocess.run([*GPUX, *arguments], capture_output=True)
        return json.loads(done.stdout)["targets"]

    scores = {row["target"]: row for row in rows_of("eval", 0.01)}
    for timed in rows_of("bench", RACE_SECONDS):
        scored = scores[timed["target"]]
        low, high = timed["interval"] or (1, 1)
        speed = f"{timed['speedup'] or 1:.2f}× ({low:.2f} to {high:.2f})"
        accuracy = f"mAP {scored['value']:.4f}, agreement {scored['agreement']:.1%}"
        print(f"{names[timed['target']]}: {speed}, {accuracy}")


def main() -> None:
    project = sys.argv[1]
    data = Path(sys.argv[2]).resolve()
    logging.disable(logging.WARNING)  # The quantizer gives advice about the hand recipe.
    with scratch() as folder:
        by_hand = folder / "by_hand.onnx"
        quantize_by_hand(project, data, by_hand)
        names = {"cpu": "float32", f"cpu:model={by_hand}": "the hand recipe"}
        names.setdefault(tune(project, data), "tune's result")
        race(project, data, names)


if __name__ == "__main__":
    main()
