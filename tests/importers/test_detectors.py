"""DETR and its relatives. The real exports need GPUX_TEST_TRANSFORMERS_PYTHON."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from detector_heads import write_detector
from small_models import project_with, write_model
from support import ROOT, gpux
from tiny_detector import CLASSES, scene

from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import Checkpoint
from gpux_tui.importers.answer_check import _compare_json, _Differs
from gpux_tui.importers.case_checks import _queries_in_order
from gpux_tui.inputs.images import encode_image
from gpux_tui.project.project import open_project

FAMILIES = "detr padded table yolos conditional dab deformable rt_detr rt_detr_v2 d_fine"


def write_settings(family, model_type, processor=None, **config):
    config |= {"architectures": [f"{family}ForObjectDetection"], "model_type": model_type}
    config["id2label"] = dict(enumerate(CLASSES))
    Path("config.json").write_text(json.dumps(config))
    Path("preprocessor_config.json").write_text(json.dumps(processor or {"do_resize": True}))


@pytest.mark.parametrize(
    ("family", "model_type", "layout", "max_detections", "width"),
    [
        ("Detr", "detr", "detr", 300, 1066),
        ("TableTransformer", "table-transformer", "detr", 300, 1066),
        ("Yolos", "yolos", "detr", 300, 1056),
        ("DeformableDetr", "deformable_detr", "detr_sigmoid", 100, 1066),
        ("DFine", "d_fine", "detr_sigmoid", 30, 640),
    ],
)
def test_the_files_beside_an_export_give_its_settings(
    family, model_type, layout, max_detections, width
):
    write_detector(layout, size=None)
    write_settings(family, model_type, num_queries=30)
    project = open_project("model.onnx", Job())
    settings = project.config.postprocessing
    assert (settings.layout, settings.max_detections) == (layout, max_detections)
    assert (settings.score_threshold, settings.labels) == (0.5, list(CLASSES))
    assert project.dims()["width"] == width
    assert not project.config.preprocessing.unsupported


@pytest.mark.parametrize("family", ["OwlViT", "GroundingDino", "PPOCRV5MobileDet"])
def test_a_detector_whose_boxes_cannot_be_followed_has_no_task(family):
    write_settings(family, "other")
    assert Checkpoint(Path(), Job()).task is None


def test_an_export_without_its_head_has_no_task():
    write_model("(float[N,3,H,W] pixel_values) => (float[N,3,H,W] y) { y = Relu(pixel_values) }")
    write_settings("Detr", "detr")
    assert open_project("model.onnx", Job()).config.task is None


@pytest.mark.parametrize(
    ("mask_shape", "pad", "shape", "ones"),
    [
        (["batch", "height", "width"], "", (1, 60, 80), 60 * 80),
        (["batch", 64, 64], "", (1, 64, 64), 64 * 64),
        (["batch", "height", "width"], "pad: [100, 120]", (1, 120, 100), 60 * 80),
        (["batch", 10, 10], "pad: [100, 120]", (1, 10, 10), 5 * 8),
    ],
)
def test_a_pixel_mask_hides_only_the_padding(mask_shape, pad, shape, ones):
    model = onnx.load(write_detector("detr", size=None))
    mask = onnx.helper.make_tensor_value_info("pixel_mask", onnx.TensorProto.INT64, mask_shape)
    model.graph.input.append(mask)
    onnx.save(model, "model.onnx")
    scene(0).image.save("scene.bmp")
    project = project_with(f"preprocessing: {{custom: {{shortest_edge: 60, {pad}}}}}")
    mask = encode_image(project, Path("scene.bmp"), Job()).feeds["pixel_mask"]
    assert (mask.shape, mask.sum(), mask[0, 0, 0]) == (shape, ones, 1)


def test_a_check_lets_queries_and_boxes_swap_places_but_not_change():
    random = np.random.default_rng(0)
    expected = {"logits": random.random((2, 9, 3)), "pred_boxes": random.random((2, 9, 4))}
    shuffled = {name: value[:, ::-1].copy() for name, value in expected.items()}
    np.testing.assert_equal(_queries_in_order(shuffled, expected), expected)
    for value in shuffled.values():
        value[0, 0] = value[0, 1]
    assert not np.allclose(_queries_in_order(shuffled, expected)["logits"], expected["logits"])

    boxes = [{"label": "a", "box": [1.0, 2.0]}, {"label": "a", "box": [5.0, 6.0]}]
    rounded = [boxes[1], {"label": "a", "box": [1.125, 2.0]}]
    assert _compare_json({"detections": rounded}, {"detections": boxes}, {"box": 0.25}) == 0.125
    with pytest.raises(_Differs):
        _compare_json({"detections": [boxes[0], boxes[0]]}, {"detections": boxes}, {"box": 0.25})


@pytest.mark.frameworks
@pytest.mark.parametrize("name", FAMILIES.split())
def test_a_converted_detector_gives_the_boxes_of_the_pipeline(name):
    if "GPUX_TEST_TRANSFORMERS_PYTHON" not in os.environ:
        pytest.skip("GPUX_TEST_TRANSFORMERS_PYTHON names no Python")
    python = os.environ["GPUX_TEST_TRANSFORMERS_PYTHON"]
    subprocess.run([python, ROOT / "tests/helpers/detector_checkpoints.py", ".", name], check=True)
    done = gpux("convert", "source", "-o", "project", "--python", python, "--json")
    assert done.status == 0 and done.json["task"] == "detect", done.err

    [prediction] = gpux("predict", "project", "photo.png", "--json").json["predictions"]
    found = prediction["detections"]
    right = json.loads(Path("right.json").read_text())
    assert len(found) == len(right) > 0
    for expected in right:
        # The pipeline drops the fractions of pixels.
        box = pytest.approx(list(expected["box"].values()), abs=1.05)
        score = pytest.approx(expected["score"], abs=1e-3)
        assert {"label": expected["label"], "score": score, "box": box} in found
    assert gpux("bench", "project", "-t", "cpu", "--runs", 2).status == 0
