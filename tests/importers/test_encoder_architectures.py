"""Tiny checkpoints are converted, and `predict` must give what their own library gives."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from serving import Served
from support import ROOT, gpux

pytestmark = pytest.mark.frameworks
ARCHITECTURES = """Albert Bart Bert Camembert ConvBert Deberta DebertaV2 DistilBert Electra GPT2
    Llama MobileBert ModernBert Roberta XLMRoberta Gemma3Text Mistral MPNet NomicBert Qwen3
    T5Encoder CLIPText SiglipText PoolFormer
    Beit CLIPVision ConvNext ConvNextV2 DeiT Dinov2 MobileNetV2 RegNet ResNet
    SiglipVision Swin ViT"""
TRAITS = """padded_image prompts poolings_and_layers left_truncation template_with_prompts
    pooled_reranker yes_or_no_reranker multi_label_reranker"""
PAIRS = ["rain", "--pair", "the river is blue", "--pair", "bread and milk"]
TEXTS = ["--data", "texts.jsonl"]


@pytest.fixture
def write(monkeypatch, tmp_path):
    """Writes a case of a script, and goes to its folder. Gives the content of its right.json."""
    if "GPUX_TEST_TRANSFORMERS_PYTHON" not in os.environ:
        pytest.skip("GPUX_TEST_TRANSFORMERS_PYTHON names no Python")

    def write_case(script, name):
        python = os.environ["GPUX_TEST_TRANSFORMERS_PYTHON"]
        subprocess.run([python, ROOT / "tests/helpers" / script, tmp_path, name], check=True)
        monkeypatch.chdir(tmp_path / name)
        return json.loads(Path("right.json").read_text())

    return write_case


def convert(*flags):
    python = os.environ["GPUX_TEST_TRANSFORMERS_PYTHON"]
    return gpux("convert", "source", "-o", "project", "--python", python, *flags)


def assert_converts():
    done = convert()
    assert done.status == 0 and "warning" not in done.err, done.err


def assert_predicts(expected, *arguments):
    done = gpux("predict", "project", *arguments, "-o", "actual.npy")
    assert done.status == 0, done.err
    np.testing.assert_allclose(np.load("actual.npy"), expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("name", [*ARCHITECTURES.split(), *TRAITS.split()])
def test_a_converted_encoder_answers_as_its_library_does(write, name):
    right = write("encoder_checkpoints.py", name)
    assert_converts()
    for prompt, expected in right.items():
        assert np.ptp(expected, axis=0).max() > 2e-4  # else any input would pass
        flags = ["--prompt", prompt] if prompt else []
        assert_predicts(expected, "--data", "items.jsonl", *flags)


def test_pixels_that_differ_from_the_originals_are_refused(write):
    write("encoder_checkpoints.py", "unknown_processor")
    done = convert()
    assert done.status == 1 and "pixel_values" in done.err and "do_thumbnail" in done.err
    assert not Path("project").exists()
    assert convert("--keep").status == 1
    assert "failed the check of its conversion" in gpux("predict", "project", "0.png").err


@pytest.mark.parametrize(
    ("name", "key", "arguments"),
    [
        ("embedder_with_template", "embeddings", TEXTS),
        ("reranker_with_template", "scores", PAIRS),
        ("outer_spaces", "probabilities", TEXTS),
        ("image_regression", "score", ["picture.png"]),
        ("lower_case_twice", "embeddings", TEXTS),
        ("length_in_processing_kwargs", "embeddings", TEXTS),
        ("dense_layer", "embeddings", TEXTS),
        ("classifier_without_padding", "probabilities", TEXTS),
        ("t5_encoder", "embeddings", TEXTS),
        ("positions_after_padding", "probabilities", TEXTS),
        ("high_padding_id", "probabilities", TEXTS),
    ],
)
def test_a_reported_checkpoint_gives_its_right_answer(write, name, key, arguments):
    right = write("reported_checkpoints.py", name)
    assert_converts()
    assert_predicts(right[key], *arguments)


@pytest.mark.parametrize("name", ["end_token_as_padding", "classifier_without_padding"])
def test_a_decoders_classifier_is_right_in_a_padded_batch(write, name):
    right = write("reported_checkpoints.py", name)
    assert_converts()
    done = gpux("run", "project", "-i", json.dumps({"text": ["rain", "the cat sat on the mat"]}))
    np.testing.assert_allclose(done.json["logits"], right["logits"], atol=1e-4)


def test_a_stale_tokenizer_file_gives_the_ids_of_transformers(write):
    right = write("reported_checkpoints.py", "stale_tokenizer_file")
    assert gpux("run", "model.onnx", "--text", "Red Bread").json == right


def test_a_saturated_reranker_keeps_the_order_of_its_logits(write):
    right = write("reported_checkpoints.py", "saturated_reranker")
    assert_converts()
    sections = {"task": "score", "postprocessing": {"activation": "sigmoid"}}
    with Served(Path("project/model.onnx").absolute(), sections=sections) as server:
        answer = server.http.post("/rerank", json=json.loads(Path("request.json").read_text()))
    assert [each["index"] for each in answer.json()["results"]] == right["order"]


def test_a_sentence_model_that_lacks_weights_is_refused(write):
    write("reported_checkpoints.py", "dense_layer")
    config = json.loads(Path("source/config.json").read_text())
    config["num_hidden_layers"] += 1
    Path("source/config.json").write_text(json.dumps(config))
    assert "lacks weights that its model needs" in convert().err


def test_an_architecture_that_only_its_own_code_has_is_refused(write):
    write("reported_checkpoints.py", "high_padding_id")
    config = json.loads(Path("source/config.json").read_text())
    config["architectures"] = ["OwnForSequenceClassification"]
    config["auto_map"] = {"AutoModelForSequenceClassification": "own.OwnForSequenceClassification"}
    Path("source/config.json").write_text(json.dumps(config))
    Path("source/own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    assert "needs its own code" in convert().err and not Path("ran").exists()
