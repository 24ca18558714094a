"""mAP against pycocotools, and both directions of the verdict on detectors."""

import contextlib
import io
from dataclasses import replace

import numpy as np
import pytest
import tiny_detector
from detector_heads import write_detector
from hypothesis import given, settings
from hypothesis import strategies as st
from judging_in_process import evaluate_file, evaluator_of
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from small_models import project_with

from gpux_tui.accuracy.classes import class_results
from gpux_tui.accuracy.limits import Limits
from gpux_tui.accuracy.reference_answers import ReferenceAnswers
from gpux_tui.accuracy.tally import TallyBuilder
from gpux_tui.accuracy.tensors import compare_runs
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.box_labels import LabelledBoxes
from gpux_tui.datasets.dataset import Row
from gpux_tui.inputs.resizing import Size
from gpux_tui.project.project import open_project
from gpux_tui.tasks.detection.average_precision import MeanAveragePrecision
from gpux_tui.tasks.detection.boxes import Boxes, Detections, areas
from gpux_tui.tasks.opening import task_of

SIZE = Size(640, 640)
MAP = MeanAveragePrecision()
SEEDS = st.integers(0, 2**32 - 1)


@pytest.fixture(scope="module")
def task(probed_home):
    return task_of(open_project(str(tiny_detector.SAMPLE), Job()))


def detections(corners, scores, classes):
    corners = np.array(corners, np.float32).reshape(-1, 4)
    boxes = Boxes(corners, np.array(scores, np.float32), np.array(classes, np.intp))
    return Detections(boxes.best_first(), 0.25, SIZE)


def coarse_boxes(random, count):
    """Boxes on a coarse grid overlap equally, and by exactly a threshold."""
    starts = random.integers(0, 3, (count, 2))
    return np.hstack([starts, starts + random.integers(3, 7, (count, 2))]).astype(float)


def coarse_images(random):
    images = []
    for rank in random.permutation(random.integers(2, 7)):
        count = random.integers(0, 6) + (not images)
        is_crowd = random.random(count) < 0.2
        is_crowd[: not images] = False
        classes = random.integers(3, size=count)
        label = LabelledBoxes(coarse_boxes(random, count), classes, is_crowd, SIZE, rank)
        count = random.choice([0, 3, 12, 160], p=[0.1, 0.4, 0.4, 0.1]) + (not images)
        classes = random.choice(4, count, p=[0.75, 0.1, 0.1, 0.05])
        scores = random.integers(1, 6, count) / 8
        images.append((detections(coarse_boxes(random, count), scores, classes), label))
    return images


def entries(image_id, corners, classes, **columns):
    for index, (x1, y1, x2, y2) in enumerate(corners.tolist()):
        entry = {name: values[index].item() for name, values in columns.items()}
        entry |= {"image_id": image_id, "category_id": int(classes[index]), "area": 1}
        yield entry | {"bbox": [x1, y1, x2 - x1, y2 - y1]}


def by_pycocotools(images):
    objects = []
    results = []
    for found, label in images:
        boxes = found.candidates
        objects += entries(int(label.rank), label.corners, label.classes, iscrowd=label.is_crowd)
        results += entries(int(label.rank), boxes.corners, boxes.classes, score=boxes.scores)
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": int(label.rank)} for _, label in images],
        "annotations": [entry | {"id": number} for number, entry in enumerate(objects, 1)],
        "categories": [{"id": index} for index in range(4)],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0]


def counts_of(images):
    return MAP.stack([MAP.row(*image) for image in images])


@settings(max_examples=25)
@given(SEEDS)
def test_map_equals_that_of_pycocotools(seed):
    images = coarse_images(np.random.default_rng(seed))
    counts = counts_of(images)
    assert MAP.value(counts) == pytest.approx(by_pycocotools(images), abs=1e-9)
    by_class = [precision for _, precision in MAP.by_class(counts).values()]
    assert np.mean(by_class) == pytest.approx(MAP.value(counts))


@settings(max_examples=10)
@given(SEEDS)
def test_a_weight_of_zero_leaves_an_image_out(seed):
    random = np.random.default_rng(seed)
    counts = counts_of(coarse_images(random))
    weights = np.r_[1, random.integers(2, size=len(counts) - 1)]
    assert MAP.total(counts, weights) == pytest.approx(MAP.value(counts[weights == 1]))


def sizes_of(corners):
    return np.tile(corners[:, 2:] - corners[:, :2], 2)


def photos(count):
    """Return a fair detector's boxes with their labels. Class 2 is rare."""
    random = np.random.default_rng(0)
    images = []
    for rank in range(count):
        objects = 0 if rank % 12 == 11 else 6
        starts = np.stack([np.arange(objects) * 100.0, random.uniform(0, 500, objects)], axis=1)
        corners = np.hstack([starts, starts + random.uniform(15, 95, (objects, 1))])
        classes = random.choice(3, objects, p=[0.6, 0.36, 0.04])
        label = LabelledBoxes(
            corners, classes, np.zeros(objects, bool), SIZE, rank, frozenset({0, 1, 2})
        )
        found = corners + random.normal(0, 0.05, corners.shape) * sizes_of(corners)
        images.append((detections(found, random.uniform(0.1, 0.95, objects), classes), label))
    return images


PHOTOS = photos(64)


@pytest.fixture(scope="module")
def references(task):
    rows = [Row(f"image {index}", str(index)) for index in range(len(PHOTOS))]
    expected, labels = zip(*PHOTOS, strict=True)
    return [
        ReferenceAnswers.of(task, task.metrics[0], rows, each, expected)
        for each in (labels, [None] * len(labels))
    ]


def tally_of(task, reference, change):
    builder = TallyBuilder(task, task.metrics[0], None)
    for (expected, _), label in zip(PHOTOS, reference.labels, strict=True):
        actual = replace(expected, candidates=change(expected.candidates).best_first())
        builder.add(actual, expected, label)
    return builder.tally()


def verdicts(task, references, change):
    limits = [Limits(max_drop=0.01), Limits(min_agreement=0.98)]
    for reference, limit in zip(references, limits, strict=True):
        yield limit.judge(reference.score(tally_of(task, reference, change), range(len(PHOTOS))))


def joined(first, second):
    parts = ("corners", "scores", "classes")
    return Boxes(*(np.concatenate([getattr(first, p), getattr(second, p)]) for p in parts))


def moved(boxes, shares):
    return replace(boxes, corners=boxes.corners + sizes_of(boxes.corners) * shares)


GHOST = detections([0, 550, 60, 610], [0.3], [0]).candidates
SPOILED = {
    "shifted": (lambda boxes: moved(boxes, 0.03), "map drops"),
    "grown": (lambda boxes: moved(boxes, [-0.04, -0.04, 0.04, 0.04]), "map drops"),
    "a class lost": (lambda boxes: boxes.select(boxes.classes != 2), 'loses "blue"'),
    "small": (lambda boxes: boxes.select(areas(boxes.corners) > 900), 'loses "small objects"'),
    "faint": (lambda boxes: replace(boxes, scores=boxes.scores * 0.2), "finds 0 objects"),
    "fainter": (lambda boxes: replace(boxes, scores=boxes.scores * 0.55), "objects where the"),
    "twice": (lambda boxes: joined(boxes, boxes), "map drops"),
    "ghosts": (lambda boxes: boxes or GHOST, 'loses "images with no objects" in 5 of 5'),
}


@pytest.mark.parametrize("name", SPOILED)
def test_a_spoiled_detector_fails_with_labels_and_without(task, references, name):
    change, reason = SPOILED[name]
    labelled, unlabelled = verdicts(task, references, change)
    assert reason in labelled.reason
    assert not unlabelled.passes


def test_noise_like_that_of_int8_passes(task, references):
    random = np.random.default_rng(1)

    def noisy(boxes):
        scores = boxes.scores + random.normal(0, 0.04, len(boxes))
        return replace(moved(boxes, random.normal(0, 0.005, (len(boxes), 4))), scores=scores)

    labelled, unlabelled = verdicts(task, references, noisy)
    assert labelled.passes, labelled.reason
    assert unlabelled.passes, unlabelled.reason
    low, high = labelled.drop_interval
    assert low < 0 < high < 0.03


def test_results_by_class(task, references):
    for reference in references:
        tally = tally_of(task, reference, SPOILED["a class lost"][0])
        lost, *others = class_results(tally, reference.tally)
        assert (lost.label, lost.value) == ("blue", 0)
        assert lost.reference > 0.4
        assert [(other.label, other.reference - other.value) for other in others] == [
            ("green", 0),
            ("red", 0),
        ]


def test_a_model_that_cuts_its_own_scores_gets_a_caveat():
    metric = MeanAveragePrecision()
    label = LabelledBoxes(np.array([[0, 0, 9, 9]]), np.zeros(1, int), np.zeros(1, bool), None)

    def caveat(lowest):
        found = detections([[0, 0, 9, 9]] * 2, [0.9, lowest], [0, 0])
        return metric.caveat(metric.stack([metric.row(found, label)] * 10))

    assert "no box that scores under 0.25" in caveat(0.25)
    assert caveat(0.002) is None


def test_labels_that_look_wrong(task):
    def doubt(change):
        metric = task.metrics[0]
        counts = [metric.row(found, change(label)) for found, label in PHOTOS]
        return metric.doubt_about_labels(metric.stack(counts))

    assert doubt(lambda label: label) is None
    assert "shifted or swapped" in doubt(lambda it: replace(it, classes=(it.classes + 1) % 3))
    assert "nearly 0" in doubt(lambda it: replace(it, corners=it.corners[:, [1, 0, 3, 2]]))


BOX = [100, 100, 200, 200]
NEIGHBOUR = [104, 104, 206, 204]
# It overlaps BOX by just under the threshold of NMS.
SURVIVOR = [119, 100, 219, 200]


@pytest.mark.parametrize(
    ("actual", "expected", "contrast"),
    [
        (([BOX], [0.22], [0]), ([BOX], [0.28], [0]), None),
        (([NEIGHBOUR], [0.8], [0]), ([BOX], [0.81], [0]), None),
        (([BOX], [0.42], [1]), ([BOX], [0.44], [0]), None),
        (([BOX, SURVIVOR], [0.9, 0.5], [0, 0]), ([BOX], [0.9], [0]), None),
        (([[5, 5, 7, 7]], [0.9], [0]), ([[6, 6, 8, 8]], [0.9], [0]), None),
        (([BOX], [0.2], [0]), ([BOX], [0.8], [0]), "lacks red 0.80 at 100,100"),
        (([BOX], [0.9], [1]), ([BOX], [0.9], [0]), "lacks red 0.90 at 100,100; adds green"),
        (([BOX, BOX], [0.9, 0.8], [0, 0]), ([BOX], [0.9], [0]), "adds red 0.80"),
        (([[115, 100, 215, 200]], [0.9], [0]), ([BOX], [0.9], [0]), "overlap by 0.74"),
    ],
)
def test_near_ties_agree_and_changes_are_named(task, actual, expected, contrast):
    actual, expected = detections(*actual), detections(*expected)
    assert task.agrees_alone(actual, expected) == (contrast is None)
    assert task.agrees_alone(expected, actual) == (contrast is None)
    assert (contrast or "") in task.contrast(actual, expected)


@settings(max_examples=5)
@given(SEEDS)
def test_a_prediction_agrees_with_itself_however_its_boxes_pile_up(task, seed):
    random = np.random.default_rng(seed)
    corners = coarse_boxes(random, 300) * random.integers(0, 50, (300, 1))
    piled = detections(corners, random.integers(1, 9, 300) / 8, random.integers(2, size=300))
    agreement = task.start_agreement(None)
    agreement.add(piled, piled)
    assert agreement.shares() == [1]


def test_rows_in_another_order_are_the_same_output():
    write_detector("end2end")
    project = project_with(
        "task: detect\npreprocessing: {letterbox: true}\npostprocessing: {layout: end2end}"
    )
    rows = np.array([[x, 10, x + 30, 50, 0.01, 0] for x in range(0, 500, 50)], np.float32)
    rows[:2, 4] = 0.9

    def status(table):
        runs = ([{"output0": each[np.newaxis]}] for each in (table, rows[:9]))
        return compare_runs(project, *runs, (), None).status

    assert status(rows[[1, 0, 3, 2, 4, 5, 6, 7, 9]]) == "match"
    assert status(rows[[1, 9, 3, 2, 4, 5, 6, 7, 8]]) == "differ"
    assert status(rows[[1, 0, 3, 2, 4, 5, 6, 7, 8]] + np.float32([2, 0, 2, 0, 0, 0])) == "differ"


def test_the_sample_is_judged_on_its_own_data(task):
    evaluator = evaluator_of(task.project, limit=16)
    scores = evaluate_file(evaluator, task.project.model.path)
    assert (scores.metric, scores.drop, scores.agreement, scores.passes) == ("map", 0, 1, True)
    assert scores.value > 0.8
    assert not evaluator.warnings()
