"""Real exports against Ultralytics' own predictor. They need GPUX_TEST_ULTRALYTICS_PYTHON."""

import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from refusals import refusal
from small_models import run_plainly
from support import ROOT
from ultralytics_exports import DETECTORS, OTHERS, PICTURE_SIZES

from gpux_tui.base.jobs import Job
from gpux_tui.project.project import open_project
from gpux_tui.tasks.opening import open_task

pytestmark = pytest.mark.frameworks


def exported(case, folder):
    if "GPUX_TEST_ULTRALYTICS_PYTHON" not in os.environ:
        pytest.skip("GPUX_TEST_ULTRALYTICS_PYTHON names no Python")
    script = ROOT / "tests" / "helpers" / "ultralytics_exports.py"
    command = [os.environ["GPUX_TEST_ULTRALYTICS_PYTHON"], script, folder, case]
    offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "False", "YOLO_CONFIG_DIR": str(folder)}
    subprocess.run(command, check=True, env=os.environ | offline)
    return folder / case


def assert_same_boxes(folder):
    task = open_task(open_project(str(folder / "model.onnx"), Job()))
    box_count = 0
    for index in range(len(PICTURE_SIZES)):
        record = np.load(folder / f"{index}.npz")
        [example] = task.preprocess(folder / f"{index}.png", Job())
        pixels = example.feeds["images"]
        assert pixels.shape[1:] == record["input"].shape[1:]
        assert np.abs(pixels - record["input"]).max() < 3 / 255
        # Random weights magnify the rounding of a resize, so the model gets the predictor's pixels.
        feeds = {"images": np.broadcast_to(record["input"], pixels.shape).astype(pixels.dtype)}
        outputs = run_plainly(folder / "model.onnx", feeds)
        found = task.predict([(replace(example, feeds=feeds), outputs)]).found
        actual = np.column_stack([found.corners, found.scores, found.classes])
        expected = record["boxes"]
        if task.settings.layout != "rtdetr":
            # Ultralytics keeps a box that lies wholly in the padding, with no area.
            expected = expected[(expected[:, 2:4] > expected[:, :2]).all(axis=1)]
        assert len(actual) == len(expected)
        for box in expected:
            assert np.isclose(actual, box, atol=[0.05] * 4 + [1e-3, 0]).all(axis=1).any()
        box_count += len(expected)
    assert box_count > 0


@pytest.mark.parametrize("case", DETECTORS)
def test_a_bare_export_gives_the_boxes_of_its_predictor(case, tmp_path):
    assert_same_boxes(exported(case, tmp_path))


@pytest.mark.parametrize("case", OTHERS)
def test_other_tasks_are_refused(case, tmp_path):
    with refusal("not a plain detector"):
        open_task(open_project(str(exported(case, tmp_path) / "model.onnx"), Job()))
