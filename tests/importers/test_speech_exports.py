"""Exporting speech models, which needs GPUX_TEST_TRANSFORMERS_PYTHON."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from small_models import run_plainly
from support import ROOT, gpux

from gpux_tui.base.jobs import Job
from gpux_tui.importers import transcript_checks
from gpux_tui.importers.export_process import ExportProcess
from gpux_tui.importers.project_files import open_draft
from gpux_tui.model.reading import read_model
from gpux_tui.variants.fusing import fuse

pytestmark = pytest.mark.frameworks


@pytest.fixture
def python():
    if "GPUX_TEST_TRANSFORMERS_PYTHON" not in os.environ:
        pytest.skip("GPUX_TEST_TRANSFORMERS_PYTHON names no Python")
    return os.environ["GPUX_TEST_TRANSFORMERS_PYTHON"]


def write_checkpoint(python, name):
    subprocess.run([python, ROOT / "tests/helpers/speech_checkpoints.py", ".", name], check=True)


def convert(python, *flags):
    return gpux("convert", "source", "-o", "project", "--python", python, "--json", *flags)


def project_config():
    return yaml.safe_load(Path("project/gpux.yml").read_bytes())


def edit_json(path, **keys):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_bytes()) | keys))


def decode_in_two_runs(features, tokens):
    """Return the logits of a batch whose tokens follow some padding."""
    encoded = run_plainly(Path("project/encoder.onnx"), {"input_features": features})
    feeds = {name.replace("present", "past_key_values"): encoded[name] for name in encoded}
    for name in list(feeds):
        feeds[name.replace("encoder", "decoder")] = np.zeros((2, 2, 0, 12), np.float32)
    is_token = np.array([[0, 0, *[1] * 9], [*[1] * 4, 0, 0, *[1] * 5]])
    ids = np.zeros_like(is_token)
    ids[is_token == 1] = tokens.ravel()
    positions = np.maximum(is_token.cumsum(axis=1) - 1, 0)
    logits = []
    for start, end in ((0, 7), (7, 11)):
        feeds["input_ids"] = ids[:, start:end]
        feeds["position_ids"] = positions[:, start:end]
        feeds["attention_mask"] = is_token[:, :end]
        outputs = run_plainly(Path("project/decoder.onnx"), feeds)
        logits.append(outputs.pop("logits"))
        feeds |= {name.replace("present", "past_key_values"): outputs[name] for name in outputs}
    return np.concatenate(logits, axis=1)[is_token == 1].reshape(2, 9, -1)


@pytest.mark.parametrize(
    ("name", "flags"),
    [("whisper", []), ("english", ["--opset", 21]), ("turbo", ["--external-data"])],
)
def test_whisper_decodes_a_padded_batch_as_transformers_does(python, name, flags):
    write_checkpoint(python, name)
    done = convert(python, *flags)
    assert done.status == 0 and done.json["task"] == "transcribe", done.err
    assert [check["status"] for check in done.json["checks"]] == ["match"] * 4
    assert Path("project/decoder.onnx.data").exists() == (name == "turbo")
    assert gpux("validate", "project").status == 0
    with np.load("right.npz") as right:
        logits = decode_in_two_runs(right["features"], right["tokens"])
        np.testing.assert_allclose(logits, right["logits"], atol=2e-3)
    fused = fuse(read_model(Path("project/encoder.onnx")))
    assert "Softmax" not in {node.op_type for node in fused.graph.node}


def test_a_tuned_whisper_keeps_its_language_and_lists_its_beams(python):
    write_checkpoint(python, "german")
    done = convert(python)
    assert done.status == 0, done.err
    assert project_config()["transcription"]["language"] == "de"
    [reason] = project_config()["postprocessing"]["unsupported"]
    assert "num_beams" in reason


@pytest.mark.parametrize(
    "name", ["wav2vec2", "masked", "hubert", "wavlm", "data2vec", "unispeech", "conformer", "sew"]
)
def test_a_ctc_model_gives_the_logits_of_transformers(python, name):
    write_checkpoint(python, name)
    done = convert(python)
    assert done.status == 0 and done.json["task"] == "transcribe", done.err
    assert done.json["inputs"] == {"input_values": ["batch", "samples"]}
    assert project_config()["preprocessing"]["audio"]["normalize"] == (name != "hubert")
    with np.load("right.npz") as right:
        outputs = run_plainly(Path("project/model.onnx"), {"input_values": right["samples"]})
        np.testing.assert_allclose(outputs["logits"], right["logits"], atol=1e-3)


def scale_weight(path, name):
    model = onnx.load(path)
    [weight] = [weight for weight in model.graph.initializer if weight.name == name]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 1.1, name))
    onnx.save(model, path)


def swap_tokens(path, first, second):
    text = Path(path).read_text("utf-8")
    for old, new in ((first, "\0"), (second, first), ("\0", second)):
        text = text.replace(f'"{old}"', f'"{new}"')
    Path(path).write_text(text, "utf-8")


def edit_config(old, new):
    path = Path("copy/gpux.yml")
    path.write_text(path.read_text().replace(old, new))


def failed_scopes(check, folder, spoil):
    shutil.rmtree("copy", ignore_errors=True)
    shutil.copytree("project", "copy")
    spoil()
    checks = check(open_draft(Path("copy").absolute(), Job()), folder, Job())
    return {check.scope for check in checks if check.status != "match"}


@pytest.fixture
def samples(monkeypatch, tmp_path):
    """This folder gets the samples of the next conversion, which are otherwise deleted."""
    run = ExportProcess.run

    def run_and_keep(process, *arguments):
        result = run(process, *arguments)
        shutil.copytree(process.folder, tmp_path / "samples")
        listing = tmp_path / "samples/samples.json"
        entries = json.loads(listing.read_bytes())
        for entry in entries:
            entry["item"]["audio"] = str(listing.with_name(Path(entry["item"]["audio"]).name))
        listing.write_text(json.dumps(entries))
        return result

    monkeypatch.setattr(ExportProcess, "run", run_and_keep)
    return tmp_path / "samples"


def test_each_spoiled_piece_of_whisper_fails_its_check(python, samples):
    write_checkpoint(python, "whisper")
    assert convert(python).status == 0
    first_token = json.loads((samples / "samples.json").read_bytes())[0]["answer"]["tokens"][0]
    spoilers = [
        ("features", lambda: edit_config("n_fft: 400", "n_fft: 410")),
        ("probabilities", lambda: scale_weight("copy/encoder.onnx", "encoder.conv1.weight")),
        (
            "probabilities",
            lambda: scale_weight("copy/decoder.onnx", "decoder.layers.1.self_attn.qkv_proj.weight"),
        ),
        (
            "greedy tokens",
            lambda: edit_json("copy/generation_config.json", suppress_tokens=[first_token]),
        ),
        ("text", lambda: swap_tokens("copy/tokenizer.json", "h", "t")),
    ]
    for scope, spoil in spoilers:
        assert f"in its {scope}" in failed_scopes(transcript_checks.check_whisper, samples, spoil)


def test_each_spoiled_piece_of_a_ctc_model_fails_its_check(python, samples):
    write_checkpoint(python, "wav2vec2")
    assert convert(python).status == 0
    spoilers = [
        ("waveform", lambda: edit_config("normalize: true", "normalize: false")),
        ("text", lambda: swap_tokens("copy/vocab.json", "A", "B")),
        ("text", lambda: edit_json("copy/tokenizer_config.json", pad_token="[UNK]")),
    ]
    for scope, spoil in spoilers:
        assert f"in its {scope}" in failed_scopes(transcript_checks.check_ctc, samples, spoil)


def test_a_whisper_that_fails_its_check_is_not_written(python, monkeypatch):
    run = ExportProcess.run

    def run_and_spoil(process, *arguments):
        result = run(process, *arguments)
        scale_weight(process.model, "cross_attention.layers.0.v_proj.weight")
        return result

    monkeypatch.setattr(ExportProcess, "run", run_and_spoil)
    write_checkpoint(python, "whisper")
    done = convert(python)
    assert done.status == 1 and "differs from transformers" in done.err
    assert not Path("project").exists()
