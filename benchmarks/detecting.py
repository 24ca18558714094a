"""predict on a folder of JPEGs against Ultralytics' own, on the same ONNX file.

Usage: python benchmarks/detecting.py MODEL.onnx FOLDER PYTHON
PYTHON has ultralytics and onnxruntime. The two take turns, five times. Each also runs on the same
photos enlarged to 1920 pixels, where decoding and resizing count for more.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from common import gpux, scratch, with_range
from PIL import Image

from gpux_tui.tasks.detection.boxes import ious

ROUNDS = 5
LARGE_SIDE = 1920
LARGE_PHOTOS = 48
# Its clock starts once the model is loaded and has run.
PEER = """
import json, os, sys, time
from ultralytics import YOLO

model = YOLO(sys.argv[1], task="detect")
folder = sys.argv[2]
model.predict(os.path.join(folder, os.listdir(folder)[0]), verbose=False)
start = time.perf_counter()
results = model.predict(folder, stream=True, verbose=False)
boxes = {os.path.basename(result.path): result.boxes.data.tolist() for result in results}
print(json.dumps({"seconds": time.perf_counter() - start, "boxes": boxes, "names": model.names}))
"""


def run_peer(python: str, model: Path, folder: Path) -> dict:
    variables = {**os.environ, "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "False"}
    output = subprocess.check_output([python, "-c", PEER, model, folder], env=variables)
    return json.loads(output.splitlines()[-1])


def timed(work, *arguments) -> dict:
    start = time.perf_counter()
    result = work(*arguments)
    return result | {"whole": time.perf_counter() - start}


def compare_boxes(ours: dict, peer: dict) -> str:
    best_ious = []
    count = 0
    for prediction in ours["predictions"]:
        found = prediction["detections"]
        count += len(found)
        for *box, _, number in peer["boxes"][prediction["input"]["file"]]:
            name = peer["names"][str(int(number))]
            same_class = np.array([each["box"] for each in found if each["label"] == name])
            best_ious.append(ious(np.array([box]), same_class.reshape(-1, 4)).max(initial=0))
    same = sum(iou > 0.95 for iou in best_ious)
    return f"{same} of its {len(best_ious)} boxes are among our {count}, at an IoU over 0.95"


def race(model: Path, folder: Path, python: str) -> None:
    ratios = {"seconds": [], "whole": []}
    for _ in range(ROUNDS):
        ours = timed(gpux, "predict", model, "--data", folder)
        peer = timed(run_peer, python, model, folder)
        for key, values in ratios.items():
            values.append(peer[key] / ours[key])
    print(
        f"{ours['count']} photos in {folder.name}: {ours['count'] / ours['seconds']:.1f} a second"
    )
    print(f"  times as fast as Ultralytics: {with_range(ratios['seconds'])}")
    print(f"  with start-up and loading: {with_range(ratios['whole'])}")
    print(f"  {compare_boxes(ours, peer)}", flush=True)


def enlarge(photos: Path, folder: Path) -> Path:
    folder.mkdir()
    for file in sorted(photos.glob("*.jpg"))[:LARGE_PHOTOS]:
        image = Image.open(file)
        size = [round(side * LARGE_SIDE / max(image.size)) for side in image.size]
        image.resize(size, Image.Resampling.LANCZOS).save(folder / file.name, quality=90)
    return folder


def main(model: Path, photos: Path, python: str) -> None:
    with scratch() as folder:
        gpux("providers")
        race(model, photos, python)
        race(model, enlarge(photos, folder / "enlarged"), python)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
