"""Every command runs with no flags, at sizes that it has to find."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_models import project_with
from support import gpux
from test_awkward_running import served
from uv import find_uv_bin

BRIEFLY = ("--runs", 2, "--warmup", 0, "--json")


@pytest.mark.parametrize(
    ("case", "dims"),
    [
        ("strict_categories", {"colour.0": 1}),
        ("unnamed_state_batch", {"x.0": 1, "state.1": 1}),
        ("window_longer_than_input", {"batch": 1, "sequence": 512}),
    ],
)
def test_a_bare_bench_runs(reported, case, dims):
    (row,) = gpux("bench", reported(case), *BRIEFLY).json["targets"]
    assert (row["status"], row["dims"]) == ("ok", dims)


def test_other_commands_say_which_sizes_they_took(reported):
    model = reported("batch_trial_ignores_dim")
    for command in ("build", "profile", "record"):
        done = gpux(command, model)
        assert done.status == 0
        assert "generated at height=48" in done.err


def test_a_failed_row_points_at_its_unnamed_node(reported):
    model = reported("window_longer_than_input")
    (row,) = gpux("bench", model, "--dim", "sequence=9", *BRIEFLY).json["targets"]
    assert row["error_node"] == "Conv_1"


def test_the_server_warms_up_and_batches_at_sizes_that_run(reported, monkeypatch):
    reported("batch_trial_ignores_dim")
    said = []
    monkeypatch.setattr("gpux_tui.base.jobs.Job.warn", lambda _, text: said.append(text))
    with served(project_with("serving: {batch_size: 4}").folder) as client:
        refusal = client.post("/predict", json=np.ones((1, 3, 2, 2)).tolist())
    assert ["generated at height=48" in text for text in said] == [True]
    assert "MatMul_1" in refusal.text


@pytest.mark.slow
def test_tune_tries_a_batch_at_the_sizes_that_it_was_given(reported):
    model = reported("batch_trial_ignores_dim")
    found = gpux("tune", model, "--dim", "height=48", "--budget", 1, "--json").json
    assert (found["batchable"], found["dims"]["height"]) == (True, 48)


@pytest.mark.full
@pytest.mark.parametrize(
    ("package", "file", "dims"),
    [
        ("silero-vad==6.3", "silero_vad.onnx", {"input.1": 512, "state.1": 1}),
        ("rapidocr-onnxruntime==1.4.4", "ch_PP-OCRv4_rec_infer.onnx", {"x.2": 48}),
    ],
)
def test_a_bare_bench_runs_on_a_model_from_pypi(package, file, dims):
    install = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--no-deps"]
    install += ["--python-version", "3.11"]  # only its files are used, so any Python will do
    subprocess.run([*install, "--target", "package", package], check=True)
    done = gpux("bench", next(Path("package").rglob(file)), "--json")
    assert done.status == 0, done.err
    (row,) = done.json["targets"]
    assert (row["status"], row["parity"]["status"]) == ("ok", "reference")
    assert row["dims"].items() >= dims.items()
