"""mAP: its value from either form of labels, its time against libraries, and its intervals.

Usage: python benchmarks/scoring_boxes.py [DATA.yaml ANNOTATIONS.json PROJECT...]
With projects, each is scored on both files, and its boxes by pycocotools too. Without them, the
time and the intervals are measured on made-up images, with faster-coco-eval if it is installed.
"""

import contextlib
import importlib.util
import io
import json
import sys
import time

import numpy as np
from common import gpux, scratch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from gpux_tui.datasets.box_labels import LabelledBoxes
from gpux_tui.inputs.resizing import Size
from gpux_tui.tasks.detection.average_precision import MeanAveragePrecision
from gpux_tui.tasks.detection.boxes import Boxes, Detections
from gpux_tui.tasks.metrics.intervals import bootstrap_interval

MAP = MeanAveragePrecision()
SIZE = Size(640, 640)
CLASSES = 80
IMAGES = 5000
TRIALS = 200
# This costs a made-up detector about a point of mAP.
NOISE = 0.12


def by_library(truth: dict, results: list, reader=COCO, evaluator=COCOeval) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        labels = reader()
        labels.dataset = {"info": {}} | truth
        labels.createIndex()
        evaluation = evaluator(labels, labels.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0]


def score_project(project: str, data_yaml: str, annotations: str) -> None:
    values = [
        gpux("eval", project, "-t", "cpu", "--data", data)["reference"]
        for data in (data_yaml, annotations)
    ]
    with scratch() as folder, open(annotations) as file:  # noqa: PTH123
        output = folder / "results.json"
        gpux("predict", project, "--data", annotations, "--score-threshold", 0.001, "-o", output)
        peer = by_library(json.load(file), json.loads(output.read_text()))
    print(f"{project}: YOLO {values[0]:.4f}, COCO {values[1]:.4f}, pycocotools {peer:.4f}")


def made_up_images(count: int, false_boxes: int) -> list[tuple]:
    """Return each image's label, a detector's boxes, and those of a noisy copy of it."""
    random = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, CLASSES + 1)
    frequencies /= frequencies.sum()
    ease_of_class = random.normal(0, 0.7, CLASSES)
    images = []
    for rank in range(count):
        objects = random.poisson(random.exponential(7))
        total = objects + random.poisson(false_boxes)
        classes = random.choice(CLASSES, total, p=frequencies)
        classes[:objects] = random.choice(random.choice(CLASSES, 3, p=frequencies), objects)
        starts = random.uniform(0, 500, (total, 2))
        sizes = np.tile(random.uniform(20, 140, (total, 2)), 2)
        corners = np.hstack([starts, starts + sizes[:, :2]])
        is_crowd = random.random(objects) < 0.01
        label = LabelledBoxes(corners[:objects], classes[:objects], is_crowd, SIZE, rank)

        logits = random.normal(random.normal(0, 0.6), 1.2, total) + ease_of_class[classes]
        errors = 0.06 * np.exp(-0.4 * logits)[:, np.newaxis] * random.normal(size=(total, 4))
        logits[objects:] -= 4
        found = []
        for noise in (0, NOISE):
            moved = corners + sizes * (errors + random.normal(0, noise / 10, (total, 4)))
            moved[:, 2:] = np.maximum(moved[:, 2:], moved[:, :2] + 1)
            scores = 1 / (1 + np.exp(-logits - random.normal(0, 2 * noise, total)))
            found.append(Detections(Boxes(moved, scores, classes).best_first(), 0.25, SIZE))
        images.append((label, *found))
    return images


def entries(rank: int, corners: np.ndarray, classes: np.ndarray, key: str, values) -> list[dict]:
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).tolist()
    return [
        {"image_id": rank, "category_id": index, "bbox": box, "area": box[2] * box[3], key: value}
        for box, index, value in zip(boxes, classes.tolist(), values.tolist(), strict=True)
    ]


def as_coco(images: list[tuple]) -> tuple[dict, list]:
    objects = []
    results = []
    for label, found, _ in images:
        boxes = found.candidates
        objects += entries(label.rank, label.corners, label.classes, "iscrowd", label.is_crowd)
        results += entries(label.rank, boxes.corners, boxes.classes, "score", boxes.scores)
    truth = {
        "images": [{"id": rank} for rank in range(len(images))],
        "annotations": [entry | {"id": number} for number, entry in enumerate(objects, 1)],
        "categories": [{"id": index} for index in range(CLASSES)],
    }
    return truth, results


def counts_of(images: list[tuple], column: int) -> np.ndarray:
    return MAP.stack([MAP.row(image[column], image[0]) for image in images])


def timed(work, *arguments) -> tuple:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def race() -> None:
    images = made_up_images(IMAGES, false_boxes=100)
    value, seconds = timed(lambda: MAP.value(counts_of(images, 1)))
    _, paired = timed(lambda: MAP.drop_interval(counts_of(images, 1), counts_of(images, 2)))
    print(
        f"{IMAGES:,} images: mAP {value:.6f} in {seconds:.1f} s; a paired interval {paired:.1f} s"
    )
    libraries = {"pycocotools": (COCO, COCOeval)}
    if importlib.util.find_spec("faster_coco_eval"):
        import faster_coco_eval

        libraries["faster-coco-eval"] = (faster_coco_eval.COCO, faster_coco_eval.COCOeval_faster)
    for name, classes in libraries.items():
        value, own = timed(by_library, *as_coco(images), *classes)
        print(f"  {name}: {value:.6f} in {own:.1f} s, {own / seconds:.1f} times as long")


def coverage(trials: int = TRIALS) -> None:
    """Count how often the interval of a sample holds the drop of all the images."""
    images = made_up_images(IMAGES, false_boxes=8)
    reference, noisy = counts_of(images, 1), counts_of(images, 2)
    drop = MAP.value(reference) - MAP.value(noisy)
    print(f"Intervals at 95% that hold the true drop of {100 * drop:.2f} points:")
    random = np.random.default_rng(0)
    for size in (32, 64, 256):
        held = np.zeros(2)
        for _ in range(trials):
            chosen = random.integers(IMAGES, size=size)
            first, second = MAP.statistic(reference[chosen]), MAP.statistic(noisy[chosen])
            intervals = [
                MAP.drop_interval(reference[chosen], noisy[chosen]),
                bootstrap_interval(lambda w, a=first, b=second: a(w) - b(w), size),
            ]
            held += [low <= drop <= high for low, high in intervals]
        ours, bootstrap = held / trials
        print(f"  {size} images: {ours:.0%}; a bootstrap's {bootstrap:.0%}")


if __name__ == "__main__":
    if len(sys.argv) > 3:
        for each in sys.argv[3:]:
            score_project(each, sys.argv[1], sys.argv[2])
    else:
        race()
        coverage()
