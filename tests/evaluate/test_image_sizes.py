"""Targets that see images at a size of their own, and the time around the model."""

import numpy as np
import onnx
import pytest
import tiny_detector
from support import gpux

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.config.checks import check_config
from gpux_tui.config.edits import set_dotted_keys
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.predict.sampling import sample_inputs
from gpux_tui.predict.sized_inputs import inputs_at_size
from gpux_tui.project.project import open_project
from gpux_tui.providers.targets import Target
from gpux_tui.tasks.opening import task_of
from gpux_tui.variants.samples import Samples

STEPS = ["decode image", "resize", "normalize", "decode boxes", "NMS"]


def edited(folder, **keys):
    config = folder / "gpux.yml"
    changes = {name.replace("__", "."): value for name, value in keys.items()}
    config.write_text(set_dotted_keys(config.read_text(), changes))
    return open_project(str(folder), Job())


def test_every_length_is_scaled_with_the_size(shapes):
    custom = {"shortest_edge": 256, "crop": [224, 224]}
    project = edited(shapes, preprocessing={"custom": custom}, inputs=None)
    assert project.dims() == {"batch": 1, "height": 224, "width": 224}
    smaller = project.at_size(112)
    assert smaller.config.preprocessing.custom.crop == [112, 112]
    assert smaller.config.preprocessing.custom.shortest_edge == 128
    assert smaller.dims() == {"batch": 1, "height": 112, "width": 112}
    assert smaller.at_size(112) is smaller and project.at_size(None) is project
    oblong = edited(shapes, preprocessing={"resize": [640, 480]})
    assert oblong.at_size(416).config.preprocessing.resize == [416, 320]


def test_a_size_that_cannot_work_is_refused_with_the_reason(shapes):
    project = edited(shapes, preprocessing__custom={"letterbox_stride": 32})
    with pytest.raises(GpuxError, match=r"multiple of the stride, 32.*Try 96"):
        project.at_size(100)
    with pytest.raises(GpuxError, match="does not resize"):
        edited(shapes, preprocessing=None).at_size(96)
    onnx.save(tiny_detector.detector(), shapes / "model.onnx")
    text = set_dotted_keys((shapes / "gpux.yml").read_text(), {"runtime.gpu.size": 96})
    causes = [error.cause for error in check_config(text, shapes).errors]
    assert "The model takes only images of 160×160, not of size 96." in causes


def test_a_target_is_timed_and_calibrated_at_its_own_size(shapes):
    project = edited(shapes, preprocessing__custom={"letterbox_stride": 32}, benchmark=None)
    generated = inputs_at_size(project, make_inputs(project, {}), 96, Job())
    assert generated.feeds["images"].shape == (1, 3, 96, 96) and generated.dims["width"] == 96

    task = task_of(project)
    sample = sample_inputs(task, task.open_data(DataRequest(limit=8), Job()).rows(), Job())
    sized = inputs_at_size(project, sample, 128, Job())
    assert len(sized.judged) == len(sample.judged) > 1
    assert {max(feeds["images"].shape) for feeds in sized.judged} == {128}

    samples = Samples(project, Target("cpu", size=128))
    assert max(next(samples.feeds(Job()))["images"].shape) == 128
    assert samples.key() != Samples(project, Target("cpu")).key()


def test_eval_judges_each_size_and_times_the_steps(shapes, short_races):
    targets = ["-t", "cpu", "-t", "cpu:size=32"]
    result = gpux("eval", shapes, *targets, "--limit", 24, "--budget", 0.05, "--json").json
    usual, tiny = result["targets"]
    assert usual["passes"] and not tiny["passes"] and tiny["value"] < usual["value"] - 0.2
    assert list(usual["steps_ms"]) == STEPS and min(usual["steps_ms"].values()) > 0
    assert any("around it: decode image" in note for note in result["notes"])


def test_predict_gives_the_originals_pixels_at_any_size_on_every_stream(shapes, monkeypatch):
    monkeypatch.setattr("gpux_tui.predict.answering._MAX_WINDOW_ROWS", 3)
    target = "cpu:size=224,threads=1,streams=2"
    result = gpux("predict", shapes, "--data", shapes / "images", "-t", target, "--json").json
    assert list(result["steps_ms"]) == STEPS and result["model_ms"] > 0
    errors = []
    for seed, prediction in enumerate(result["predictions"]):
        found = np.array([each["box"] for each in prediction["detections"]]).reshape(-1, 4)
        for _, box in tiny_detector.scene(seed).objects:
            errors.append(np.abs(found - box).max(axis=1).min(initial=np.inf))
    assert len(errors) > 100 and np.percentile(errors, 75) < 2


@pytest.mark.slow
def test_without_data_another_size_is_timed_but_cannot_win(shapes, short_races):
    edited(shapes, evaluation=None)
    result = gpux("bench", shapes, "-t", "cpu", "-t", "cpu:size=64", "--budget", 0.1, "--json").json
    _, small = result["targets"]
    assert small["median_ms"] and "only evaluation.data" in small["parity"]["reason"]
    assert result["winner"] != "cpu:size=64"
    assert "Only data can show" in gpux("tune", shapes, "--size", 64).err


@pytest.mark.slow
def test_an_export_at_another_size_asks_for_data_and_gives_clients_that_size(shapes, short_races):
    edited(shapes, evaluation=None, runtime__gpu={"backend": "cpu", "size": 96})
    refused = gpux("export", shapes, "-o", "shipped", "--to", "triton")
    assert "remove runtime.gpu.size" in refused.err and "min_cosine" not in refused.err
    exported = gpux("export", shapes, "-o", "shipped", "--to", "triton", "--no-check", "--json")
    assert '"resize": [96, 96]' in " ".join(exported.json["not_carried"])


@pytest.mark.slow
def test_tune_judges_the_sizes_that_are_named(shapes, short_races):
    result = gpux("tune", shapes, "--size", 32, "--limit", 24, "--budget", 10, "--json").json
    [tiny] = [each for each in result["candidates"] if each["target"] == "cpu:size=32"]
    assert tiny["status"] == "rejected" and "map drops" in tiny["reason"]
