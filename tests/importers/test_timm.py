"""Models of timm. The real exports need GPUX_TEST_TIMM_PYTHON."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from small_models import project_with, write_model
from support import ROOT, gpux

from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import Checkpoint
from gpux_tui.checkpoints.timm_config import TimmConfig
from gpux_tui.importers.formats import format_of
from gpux_tui.inputs.images import encode_image
from gpux_tui.project.project import open_project

RESNET = {"architecture": "resnet18", "num_classes": 3, "pretrained_cfg": {}}
CASES = "resnet vit squash border non_square one_channel same_padding swin headless one_output"


def checkpoint_of(config):
    Path("config.json").write_text(json.dumps(config))
    return Checkpoint(Path(), Job())


def identity_model(name="pixel_values"):
    return write_model(f"(float[N,3,H,W] {name}) => (float[N,3,H,W] y) {{ y = Identity({name}) }}")


@pytest.mark.parametrize(
    ("changes", "task", "labels"),
    [
        ({}, "classify", []),
        ({"label_names": ["a", "b", "c"]}, "classify", ["a", "b", "c"]),
        ({"label_names": {"2": "c", "0": "a"}}, "classify", ["a", "1", "c"]),
        ({"num_classes": 1}, "score", []),
        ({"num_classes": 0, "label_names": ["a", "b"]}, "embed", []),
        ({"architecture": "vit_base_patch16_clip_224", "num_classes": 512}, "embed", []),
        ({"architecture": "vit_base_patch16_clip_224", "num_classes": 1000}, "classify", []),
        ({"num_classes": 512}, "classify", []),
        ({"model_type": "timm_wrapper", "architectures": ["TimmWrapperModel"]}, "embed", []),
    ],
)
def test_the_head_decides_the_task(changes, task, labels):
    checkpoint = checkpoint_of(RESNET | changes)
    assert (checkpoint.task, checkpoint.labels) == (task, labels)


@pytest.mark.parametrize(
    ("pretrained", "expected"),
    [
        ({"crop_pct": 0.95}, {"shortest_edge": 235, "crop": [224, 224]}),
        ({"input_size": [3, 96, 64]}, {"cover": [73, 109], "crop": [64, 96]}),
        ({"crop_mode": "squash"}, {"resize": [256, 256]}),
        ({"crop_mode": "border"}, {"contain": [256, 256], "crop_fill": [124, 116, 104]}),
    ],
)
def test_each_crop_mode_has_its_settings(pretrained, expected):
    keys = TimmConfig(RESNET | {"pretrained_cfg": pretrained}).image_settings()
    assert (keys | keys["custom"]).items() >= expected.items()


@pytest.mark.parametrize(
    ("config", "needs_timm", "needs_transformers"),
    [
        (RESNET, True, False),
        ({"model_type": "detr", "backbone": "resnet50"}, True, True),
        ({"model_type": "detr", "backbone_config": {"model_type": "timm_backbone"}}, True, True),
        ({"model_type": "detr", "backbone_config": {"model_type": "resnet"}}, False, True),
        ({"model_type": "resnet"}, False, True),
    ],
)
def test_only_the_libraries_that_a_model_needs_are_installed(
    config, needs_timm, needs_transformers
):
    packages = " ".join(format_of(checkpoint_of(config)).framework.packages)
    assert ("timm" in packages, "transformers" in packages) == (needs_timm, needs_transformers)


@pytest.mark.parametrize(
    ("pretrained", "words"),
    [
        ({"input_size": [13, 64, 64]}, "13 channels"),
        ({"input_size": [1, 64, 64]}, "mean has 3 values"),
        ({"interpolation": "random"}, "cannot be used"),
        ({"input_size": "large"}, "cannot be used"),
    ],
)
def test_image_settings_that_cannot_be_followed_are_refused_at_once(pretrained, words):
    checkpoint_of(RESNET | {"pretrained_cfg": pretrained})
    Path("model.safetensors").touch()
    done = gpux("convert", ".", "-o", "out", "--python", "absent")
    assert done.status == 1 and words in done.err


def test_timms_settings_are_not_taken_for_another_exporters_file():
    checkpoint_of(RESNET)
    assert open_project(identity_model(), Job()).config.preprocessing.custom.crop == [224, 224]
    config = open_project(identity_model("input"), Job()).config
    assert config.task is None and config.preprocessing.unsupported


def pixels_of(picture, custom):
    identity_model()
    project = project_with(f"preprocessing: {json.dumps({'normalize': 'none', 'custom': custom})}")
    picture.save("a.png")
    return encode_image(project, Path("a.png"), Job()).feeds["pixel_values"][0].round()


@pytest.mark.parametrize(
    ("width", "rounding", "columns"),
    [
        (5, "down", [2, 3]),
        (5, "nearest", [3, 4]),
        (7, "nearest", [3, 4]),
        (1, "down", [9, 1]),
        (1, "nearest", [1, 9]),
    ],
)
def test_an_odd_pixel_goes_where_the_library_puts_it(width, rounding, columns):
    picture = Image.fromarray(np.arange(1, width + 1, dtype=np.uint8)[None])
    custom = {"crop": [2, 1], "crop_rounding": rounding, "crop_fill": 9}
    assert pixels_of(picture, custom)[0, 0].tolist() == columns


@pytest.mark.parametrize("seed", range(8))
def test_cover_and_contain_touch_their_box_and_keep_the_ratio(seed):
    width, height, *box = np.random.default_rng(seed).integers(20, 200, 4).tolist()
    for key, choose in (("cover", min), ("contain", max)):
        _, new_height, new_width = pixels_of(Image.new("RGB", (width, height)), {key: box}).shape
        assert choose(new_width - box[0], new_height - box[1]) == 0
        assert abs(new_width * height - new_height * width) <= max(width, height) / 2


@pytest.fixture
def python():
    if "GPUX_TEST_TIMM_PYTHON" not in os.environ:
        pytest.skip("GPUX_TEST_TIMM_PYTHON names no Python")
    return os.environ["GPUX_TEST_TIMM_PYTHON"]


def write(python, name):
    subprocess.run([python, ROOT / "tests/helpers/timm_checkpoints.py", ".", name], check=True)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", CASES.split())
def test_a_converted_model_has_timms_pixels_and_answers(python, name):
    write(python, name)
    done = gpux("convert", "source", "-o", "project", "--python", python)
    assert done.status == 0 and "warning" not in done.err, done.err
    pictures = sorted(Path().glob("*.png"))
    project = open_project(Path("project"), Job())
    pixels = [
        encode_image(project, picture, Job()).feeds["pixel_values"][0] for picture in pictures
    ]
    assert gpux("predict", "project", *pictures, "-o", "actual.npy").status == 0
    with np.load("right.npz") as right:
        assert np.ptp(right["answers"], axis=0).max() > 2e-4  # else any input would pass
        np.testing.assert_allclose(pixels, right["pixels"], atol=1e-5)
        np.testing.assert_allclose(np.load("actual.npy"), right["answers"], rtol=1e-3, atol=2e-5)


@pytest.mark.frameworks
def test_a_head_that_timm_leaves_random_is_refused(python):
    write(python, "resnet")
    config = json.loads(Path("source/config.json").read_text())
    config["model_args"]["num_classes"] = 7
    Path("source/config.json").write_text(json.dumps(config))
    done = gpux("convert", "source", "-o", "project", "--python", python)
    assert done.status == 1 and "lacks weights" in done.err


@pytest.mark.frameworks
def test_a_pulled_model_has_the_names_of_imagenet(python):
    done = gpux("pull", "timm/resnet18.a1_in1k", "-o", "mine", "--python", python, "--json")
    assert done.json["task"] == "classify"
    labels = open_project(Path("mine"), Job()).config.outputs["logits"].labels
    assert (len(labels), labels[0]) == (1000, "tench, Tinca tinca")
