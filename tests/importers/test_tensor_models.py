"""Heads that have no task. The real exports need GPUX_TEST_TRANSFORMERS_PYTHON."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from small_models import run_plainly
from support import ROOT, gpux

from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import Checkpoint
from gpux_tui.importers import checkpoints, tensor_models
from gpux_tui.importers.attempts import ExportAttempt
from gpux_tui.importers.conversion import Check, Conversion, ConvertRequest
from gpux_tui.importers.exporters.dynamic_axes import varying_axes

TOWERS = {"text_config": {}, "vision_config": {}}
# This gives the shape of the first input of each case.
SHAPES = {
    "questions": ["batch", "sequence"],
    "bart_questions": ["batch", "sequence"],
    "choices": ["batch", "choices", "sequence"],
    "masked_words": ["batch", "sequence"],
    "layout": ["batch", "sequence"],
    "segmentation": ["batch", 3, 64, 64],
    "depth": ["batch", 3, "height", "width"],
    "video": ["batch", 4, 3, 32, 32],
    "two_towers": ["batch", "sequence"],
    "text_queries": ["batch", "sequence"],
    "points": ["batch", 3, 32, 32],
    "long_series": [1, 32],  # TimesFM loops over its rows, so the batch has to be fixed.
    "ctc": ["batch", "samples"],
    "sound_encoder": ["batch", "samples"],
    "sound_classes": ["batch", "samples"],
    "spectrogram": ["batch", 64, 128],
    "whisper_classes": ["batch", 80, 3000],
    "forecast": ["batch", 32, 3],
}


def checkpoint_of(architecture, **config):
    Path("config.json").write_text(json.dumps(config | {"architectures": [architecture]}))
    return Checkpoint(Path(), Job())


@pytest.mark.parametrize(
    ("architecture", "config", "task"),
    [
        ("BertForQuestionAnswering", {}, None),
        ("Wav2Vec2ForSequenceClassification", {"conv_stride": [5]}, None),
        ("HubertModel", {"conv_stride": [5]}, None),
        ("PatchTSTModel", {"num_input_channels": 1}, None),
        ("VideoMAEModel", {"num_frames": 16}, None),
        ("LayoutLMForTokenClassification", {"max_2d_position_embeddings": 1024}, None),
        ("SamModel", {"prompt_encoder_config": {}}, None),
        ("CLIPModel", TOWERS, None),
        ("CLIPForImageClassification", TOWERS, "classify"),
        ("BertForMaskedLM", {}, "embed"),
    ],
)
def test_a_head_gets_a_task_only_if_the_task_reads_its_input(architecture, config, task):
    request = ConvertRequest(Path(), Path("out"))
    assert checkpoints._exported_task(checkpoint_of(architecture, **config), request) == task


@pytest.mark.parametrize(("config", "count"), [({}, 2), ({"num_labels": 3}, 3)])
def test_unnamed_tags_get_the_names_that_transformers_gives(config, count):
    labels = checkpoint_of("BertForTokenClassification", **config).labels
    assert labels == ["LABEL_0", "LABEL_1", "LABEL_2"][:count]


def test_axes_share_a_name_only_if_they_vary_together():
    def batch(texts, length, images):
        tokens = np.empty((texts, length))
        return {"input_ids": tokens, "mask": tokens, "pixel_values": np.empty((images, 3, 8, 8))}

    tokens = {0: "batch", 1: "sequence"}
    paired = [batch(2, 9, 2), batch(1, 4, 1)]
    assert varying_axes(paired) == {
        "input_ids": tokens,
        "mask": tokens,
        "pixel_values": {0: "batch"},
    }
    assert varying_axes([*paired, batch(4, 9, 2)])["pixel_values"] == {0: "image_batch"}


@pytest.mark.parametrize(
    ("right", "kept"), [("all", "all"), ("batch", "batch"), ("none", "none"), ("", "all")]
)
def test_sizes_are_fixed_only_as_far_as_a_right_export_needs(right, kept, monkeypatch):
    def export(_request, _python, folder, options, _job):
        status = "match" if options["dynamic"] == right else "differ"
        checks = [Check(dims={"batch": 2, "height": 8}, status=status)]
        conversion = Conversion.model_construct(checks=checks, inputs={"x": [1]}, framework="torch")
        return ExportAttempt(conversion, folder, folder, None)

    monkeypatch.setattr(tensor_models, "export_network", export)
    warnings = []
    job = Job(on_warning=warnings.append)
    attempt = tensor_models._export_most_dynamic(checkpoint_of("X"), None, None, Path(), job)
    assert attempt.folder.name == kept
    assert bool(warnings) == (kept != "all")


@pytest.fixture
def convert():
    if "GPUX_TEST_TRANSFORMERS_PYTHON" not in os.environ:
        pytest.skip("GPUX_TEST_TRANSFORMERS_PYTHON names no Python")
    python = os.environ["GPUX_TEST_TRANSFORMERS_PYTHON"]

    def write_and_convert(name, *flags):
        script = ROOT / "tests/helpers/tensor_checkpoints.py"
        subprocess.run([python, script, ".", name], check=True)
        return gpux("convert", "source", "-o", "project", "--python", python, "--json", *flags)

    return write_and_convert


@pytest.mark.frameworks
@pytest.mark.parametrize("name", SHAPES)
def test_a_head_with_no_task_gives_the_tensors_of_transformers(convert, name):
    done = convert(name, *(["--keep-head"] if name == "masked_words" else []))
    assert done.status == 0 and "--task ./task.py" in done.err, done.err
    assert next(iter(done.json["inputs"].values())) == SHAPES[name]
    config = yaml.safe_load(Path("project/gpux.yml").read_bytes())
    assert "task" not in config and done.json["task"] is None
    for file in Path("source").glob("*.json"):
        assert Path("project", file.name).exists()

    outputs = run_plainly(Path("project/model.onnx"), dict(np.load("inputs.npz")))
    with np.load("right.npz") as right:
        assert next(iter(right)) == next(iter(config["outputs"]))
        for output, actual in outputs.items():
            scale = np.abs(right[output]).max()
            np.testing.assert_allclose(actual, right[output], atol=1e-3 * scale)
    assert gpux("validate", "project").status == 0
    assert gpux("bench", "project", "-t", "cpu", "--runs", 2).status == 0


@pytest.mark.frameworks
@pytest.mark.parametrize(("dynamic", "shape"), [("batch", ["batch", 64]), ("none", [1, 64])])
def test_an_export_with_fixed_sizes_takes_the_longest_text(convert, monkeypatch, dynamic, shape):
    options = tensor_models.encoder_options
    monkeypatch.setattr(
        tensor_models, "encoder_options", lambda given: options(given) | {"dynamic": dynamic}
    )
    done = convert("questions")
    assert done.status == 0 and done.json["inputs"]["input_ids"] == shape, done.err


@pytest.mark.frameworks
def test_a_head_that_is_left_out_is_named(convert):
    done = convert("masked_words")
    assert done.json["task"] == "embed" and "--keep-head" in done.err


@pytest.mark.frameworks
def test_a_model_that_draws_random_numbers_is_refused(convert):
    done = convert("random_masks", "--keep-head")
    assert done.status == 1 and "changes from run to run" in done.err


@pytest.mark.frameworks
def test_a_tagger_whose_config_has_no_labels_is_converted(convert):
    done = convert("unnamed_tags")
    assert "id2label" not in json.loads(Path("source/config.json").read_text())
    assert done.status == 0 and done.json["task"] == "tag", done.err
