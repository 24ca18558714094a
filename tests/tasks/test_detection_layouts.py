"""The layouts of detectors' outputs, on the tiny detector with a head for each."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from detector_heads import HEADS, ultralytics_metadata, write_detector
from refusals import refusal
from small_models import project_with, write_model
from support import gpux
from tiny_detector import CLASSES, scene

from gpux_tui.base.jobs import Job
from gpux_tui.batching.trial import why_never_batched
from gpux_tui.config.checks import check_config
from gpux_tui.config.inference import infer_settings
from gpux_tui.inputs.items import Example
from gpux_tui.model.reading import read_model
from gpux_tui.project.project import open_project
from gpux_tui.tasks.catalogue import DETECTION_LAYOUTS
from gpux_tui.tasks.detection.boxes import ious
from gpux_tui.tasks.detection.layouts import LAYOUTS
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.task import TaskError
from gpux_tui.tasks.thresholds import with_thresholds

EMPTY_SCENE = 9
scene = cache(scene)


def config_for(layout, labels=CLASSES, more=""):
    keys = f"layout: {layout}, labels: [{', '.join(labels)}], {more}"
    return f"task: detect\npreprocessing: {{letterbox: true}}\npostprocessing: {{{keys}}}"


def diagnostics(config):
    text = f"name: test\nmodel: {{source: model.onnx}}\n{config}"
    return [
        f"{found.severity}: {found.message}" for found in check_config(text, Path()).diagnostics
    ]


def run(project, seed):
    """Return the example of a scene, and the model's outputs for it."""
    scene(seed).image.save("scene.bmp")
    [example] = open_task(project).preprocess(Path("scene.bmp"), Job())
    session = onnxruntime.InferenceSession(project.model.path, providers=["CPUExecutionProvider"])
    names = [port.name for port in project.model.outputs]
    return example, dict(zip(names, session.run(names, example.feeds), strict=True))


def assert_finds_scene(project, seed=0):
    task = open_task(project)
    found = task.as_json(task.predict([run(project, seed)]))["detections"]
    objects = scene(seed).objects
    assert sorted(one["label"] for one in found) == sorted(CLASSES[label] for label, _ in objects)
    for label, box in objects:
        same_class = np.array([one["box"] for one in found if one["label"] == CLASSES[label]])
        assert ious(np.array([box], float), same_class).max() > 0.8


def test_every_layout_has_a_reader_and_a_head():
    assert set(DETECTION_LAYOUTS) == set(LAYOUTS) == {layout for _, layout in HEADS.values()}


@pytest.mark.parametrize("head", HEADS)
def test_each_layout_gives_the_boxes_of_a_scene_and_none_for_an_empty_one(head):
    write_detector(head)
    labels = ("background", *CLASSES) if head == "tensorflow" else CLASSES
    config = config_for(HEADS[head][1], labels)
    assert diagnostics(config) == []
    project = project_with(config)
    for seed in (1, 2, EMPTY_SCENE):
        assert_finds_scene(project, seed)


@pytest.mark.parametrize("head", HEADS)
def test_another_layout_is_refused(head):
    write_detector(head)
    right = HEADS[head][1]
    labels = ("background", *CLASSES) if head == "tensorflow" else CLASSES
    project = project_with(config_for(right, labels))
    part = run(project, 1)
    for layout in DETECTION_LAYOUTS.keys() - {right}:
        settings = project.config.postprocessing.model_copy(update={"layout": layout})
        reader = LAYOUTS[layout](project.config.model_copy(update={"postprocessing": settings}))
        with pytest.raises(TaskError, match=f"layout {layout}"):
            reader.decode(part[1], part[0].context, 0.1)


@pytest.mark.parametrize(
    ("head", "layout", "reason"),
    [
        ("yolov5", "yolov8", "scores are not from 0 to 1"),
        ("yolov8", "yolov5", "scores are not from 0 to 1"),
        ("yolox", "yolov5", "not in pixels"),
        ("yolov5", "yolox", "grids do not have 1,600 cells"),
        ("yolov5", "rtdetr_scores", "not shares"),
        ("end2end", "yolov5", "a score and a class"),
        ("rtdetr", "rtdetr_scores", "a score and a class"),
    ],
)
def test_values_show_another_layout_where_there_are_no_labels(head, layout, reason):
    write_detector(head)
    project = project_with(config_for(layout, labels=()))
    with refusal(f"{reason}.*postprocessing.layout"):
        open_task(project).predict([run(project, 1)])


def test_a_class_past_the_labels_is_refused():
    write_detector("tensorflow")
    project = project_with(config_for("tensorflow"))
    with refusal("gives the class 3, but postprocessing.labels has only 3 names"):
        open_task(project).predict([run(project, 1)])


@pytest.mark.parametrize(
    ("head", "config", "expected"),
    [
        ("yolov8", config_for("detr"), "error: The layout detr needs boxes as"),
        ("yolov8", config_for("yolov8", "ab"), "has 3 classes, but postprocessing.labels has 2"),
        ("detr", config_for("detr_sigmoid"), "has 4 classes"),
        ("end2end", config_for("end2end", more="iou_threshold: 0.6"), "no effect from 0.5 up"),
        ("end2end", config_for("end2end", more="score_threshold: 0.05"), "no effect below 0.1"),
        ("end2end", config_for("end2end", more="class_agnostic: true"), "no effect without NMS"),
        ("yolov8", "task: detect", "how its outputs hold boxes or how to prepare an image"),
    ],
)
def test_validate_reports_what_the_shapes_and_the_graph_show(head, config, expected):
    write_detector(head)
    [message] = diagnostics(config)
    assert expected in message


def test_a_lower_iou_threshold_acts_after_the_models_own_nms():
    write_detector("end2end")
    rows = np.array([[[0, 0, 10, 10, 0.9, 0], [0, 0, 10, 30, 0.8, 0]]], "f4")
    part = Example({"images": np.zeros((1, 3, 160, 160))}), {"output0": rows}
    for more, count in (("", 2), ("iou_threshold: 0.3", 1)):
        assert diagnostics(config_for("end2end", more=more)) == []
        task = open_task(project_with(config_for("end2end", more=more)))
        assert len(task.predict([part]).found) == count
    with refusal("own NMS applies an IoU threshold of 0.5"):
        with_thresholds(task.project, {"iou_threshold": 0.6})


def test_a_layout_alone_is_not_enough_to_predict():
    write_detector("yolov8")
    with refusal("how to prepare an image.*init MODEL --task detect --data DATA"):
        open_task(project_with("task: detect\npostprocessing: {layout: yolov8}"))


def test_a_model_with_nms_is_never_batched():
    assert "NMS" in why_never_batched(read_model(write_detector("yolov7", size=None)))
    assert why_never_batched(read_model(write_detector("yolov8", size=None))) is None


@pytest.mark.parametrize(
    ("head", "changes", "size"),
    [
        ("yolov8", {}, 160),
        ("yolov8", {}, None),
        ("end2end", {}, 160),
        ("end2end", {"head": None, "end2end": None}, 160),
        ("rtdetr", {"head": "RTDETRDecoder"}, 160),
        ("rtdetr_scores", {"head": "RTDETRDecoder"}, None),
        ("yolov5", dict.fromkeys(["task", "head", "imgsz"]) | {"names": list(CLASSES)}, 160),
    ],
)
def test_an_ultralytics_export_needs_no_config(head, changes, size):
    write_detector(head, ultralytics_metadata(**changes), size=size)
    project = open_project("model.onnx", Job())
    assert project.config.postprocessing.layout == head
    assert_finds_scene(project)


def inferred(outputs, body="", pixels="1,3,64,64", **changes):
    names = [output.split()[-1] for output in outputs.split(", ")]
    body = body or " ".join(f"{name} = Identity(x)" for name in names)
    model = onnx.load(write_model(f"(float[{pixels}] x) => ({outputs}) {{ {body} }}"))
    onnx.helper.set_model_props(model, ultralytics_metadata(**changes))
    onnx.save(model, "model.onnx")
    return infer_settings(read_model(Path("model.onnx")), Path(), Job())


YOLOV5 = dict.fromkeys(["author", "task", "head", "imgsz", "end2end"])
RTDETR = {"head": "RTDETRDecoder", "names": ["a", "b"]}


@pytest.mark.parametrize(
    ("outputs", "body", "changes", "layout"),
    [
        ("float[1,6,84] y", "", {"names": ["a", "b"]}, "yolov8"),
        ("float[1,252,6] y", "", YOLOV5 | {"names": ["a"]}, "yolov5"),
        ("float[1,3,8,8,8] raw, float[1,252,8] y", "", YOLOV5, "yolov5"),
        ("float[1,7,84] y", "", YOLOV5, "yolov8"),
        ("float[1,300,6] y", "y = Concat<axis=2>(x, x)", RTDETR, "rtdetr_scores"),
        ("float[1,300,6] y", "y = Concat<axis=2>(x, x, x)", RTDETR, "rtdetr"),
        ("float[1,300,6] y", "", RTDETR, None),
        ("float[1,7,84] y, float[1,7,84] z", "", YOLOV5, None),
        ("float[1,252,40] y, float[1,32,16,16] z", "", YOLOV5, None),
        ("float[1,3] y", "", YOLOV5, None),
        ("float[1,9,84] y", "", {}, None),
    ],
)
def test_metadata_gives_a_layout_only_where_there_is_no_doubt(outputs, body, changes, layout):
    settings = inferred(outputs, body, **changes)
    assert settings.postprocessing.get("layout") == layout
    assert settings.task == ("detect" if layout else None)


@pytest.mark.parametrize("task", ["segment", "pose", "obb", "classify"])
def test_other_ultralytics_tasks_are_never_read_as_detectors(task):
    assert inferred("float[1,7,84] y", task=task).task is None
    with refusal(f'for "{task}", and not a plain detector'):
        open_task(open_project("model.onnx", Job()))
    assert "not a plain detector" in diagnostics(config_for("yolov8"))[0]


def test_a_dynamic_export_is_resized_and_timed_at_its_own_size():
    inferred("float[N,7,A] y", pixels="N,3,H,W", imgsz=[96, 128])
    project = open_project("model.onnx", Job())
    assert project.dims() == {"N": 1, "H": 96, "W": 128}
    assert project.config.preprocessing.resize == [128, 96]
    assert project.config.preprocessing.custom.letterbox_stride == 32
    inferred("float[N,A,8] y", pixels="N,3,H,W", **YOLOV5)
    assert open_project("model.onnx", Job()).dims() == {"N": 1, "H": 640, "W": 640}


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (r"{1: 'no', 0: 'a: [b], #c\n', 2: '\ud800\d'}", ["a: [b], #c\n", "no", "?\\d"]),
        ("[1, 2, 3]", ["1", "2", "3"]),
        ("__import__('pathlib').Path('ran').touch()", []),
        ("{0: 'a', 1: 'b', 5: 'c'}", []),
        ("{[]: 1}", []),
        ("[" * 5000, []),
        ("-" * 200_000 + "1", []),
        (str(["a"] * 100_000), []),
    ],
    ids=range(8),
)
def test_class_names_in_metadata_are_only_ever_text(names, labels):
    inferred("float[1,7,84] y", names=names)
    assert open_project("model.onnx", Job()).config.postprocessing.labels == labels
    assert not Path("ran").exists()


def test_a_bare_export_with_a_fixed_batch_predicts_single_images():
    model = onnx.load(write_detector("yolov8", ultralytics_metadata()))
    for port in (model.graph.input[0], model.graph.output[0]):
        port.type.tensor_type.shape.dim[0].dim_value = 3
    onnx.save(model, "model.onnx")
    Path("scenes").mkdir()
    for seed in (1, EMPTY_SCENE):
        scene(seed).image.save(f"scenes/{seed}.png")
    assert gpux("predict", "model.onnx", "--data", "scenes", "-o", "found.jsonl").status == 0
    lines = Path("found.jsonl").read_text().splitlines()
    assert [len(json.loads(line)["detections"]) for line in lines] == [len(scene(1).objects), 0]
