"""An export stands alone, and gives the answers of the project that it was made of."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from runnable_models import configure, scaler
from support import GPUX, gpux
from task_models import reviews, sentiment, sentiment_model, write_rows
from uv import find_uv_bin

from gpux_tui.config.edits import set_key
from gpux_tui.providers.installer import python_in


def config_of(folder):
    return yaml.safe_load(Path(folder, "gpux.yml").read_text(encoding="utf-8"))


def edit(folder, **keys):
    path = Path(folder, "gpux.yml")
    for key, value in keys.items():
        path.write_text(set_key(path.read_text(encoding="utf-8"), key.split("__"), value))


def exported(*arguments):
    done = gpux("export", *arguments, "-o", "out", "--json")
    assert done.status == 0, done.err
    return done.json


@pytest.mark.slow
def test_static_int8_needs_neither_the_original_nor_its_data_nor_a_cache(digits, monkeypatch):
    edit(digits, runtime__gpu={"variant": "int8-minmax", "data": "./digits.csv"})
    edit(digits, benchmark={"input": "example.json", "runs": 5}, evaluation__max_drop="3%")
    shutil.copy(digits / "digits.csv", "rows.csv")
    assert gpux("record", digits, "--name", "seven").status == 0
    before = gpux("predict", digits, "--data", "rows.csv", "--json").json["predictions"]
    assert "gpux-cases/seven.json" in exported(digits)["files"]
    shutil.rmtree(digits)
    monkeypatch.setenv("GPUX_HOME", str(Path("empty").absolute()))
    moved = Path("out").rename("elsewhere")
    assert gpux("predict", moved, "--data", "rows.csv", "--json").json["predictions"] == before
    checked = gpux("validate", moved, "--cases", "--json").json
    assert (checked["diagnostics"], checked["cases"]["seven"]["status"]) == ([], "match")
    assert "QuantizeLinear" in gpux("inspect", moved, "--json").json["ops"]
    assert not Path("empty/cache/variants").exists()
    report = (moved / "REPORT.md").read_text(encoding="utf-8")
    assert "the variant int8-minmax" in report and "judged on digits.csv: accuracy" in report
    assert str(Path.cwd()) not in report + (moved / "gpux.yml").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_precision_becomes_the_model_even_for_a_provider_that_is_not_here(encoder):
    edit(encoder, runtime__gpu={"backend": "cuda", "precision": "fp16"})
    notes = exported(encoder, "--no-check")["not_carried"]
    assert config_of("out")["runtime"]["gpu"] == {"backend": "cuda"}
    assert Path("out/model.onnx").stat().st_size < 0.6 * (encoder / "model.onnx").stat().st_size
    assert "not on cuda" in notes[0]
    dockerfile = Path("out/Dockerfile").read_text()
    assert "--gpus all" in dockerfile and "onnxruntime-gpu[cuda,cudnn]" in dockerfile


def test_a_projects_name_still_means_the_original(monkeypatch):
    exported("digits", "--no-check")
    assert Path(gpux("inspect", "digits", "--json").json["path"]).parent.name == "digits"
    monkeypatch.chdir("out")
    assert Path(gpux("inspect", "digits", "--json").json["path"]).parent.name == "out"


def test_a_bare_model_keeps_its_external_data(awkward):
    files = exported(awkward["external_data"], "--no-check")["files"]
    assert any(name.endswith("data") for name in files)
    assert gpux("validate", "out", "--cases").status == 0


@pytest.mark.slow
def test_a_language_model_keeps_its_tokenizer_and_template(tiny):
    ask = ("hello", "--max-tokens", 8, "--json")
    before = gpux("generate", tiny, *ask).json["token_ids"]
    exported(tiny, "--no-check")
    shutil.rmtree(tiny)
    assert gpux("generate", "out", *ask).json["token_ids"] == before
    assert gpux("validate", "out", "--cases").status == 0


@pytest.mark.slow
def test_data_does_not_allow_batches_of_a_model_that_mixes_its_rows():
    sentiment("serving: {batch_size: 8}\nevaluation: {data: data.csv}", mixes=0.001)
    write_rows(reviews(200))
    [note] = exported(".")["not_carried"]
    assert note.startswith("Batching is off: the model computes across the rows")
    assert "- Batching: off" in Path("out/REPORT.md").read_text(encoding="utf-8")
    assert config_of("out")["serving"] == {"batch_size": 8}
    assert "evaluation" not in config_of("out")


@pytest.mark.slow
def test_a_project_that_fails_its_own_checks_is_not_exported():
    sentiment("evaluation: {data: data.csv}\nruntime: {gpu: {model: odd.onnx}}")
    sentiment_model("odd.onnx", odd=5)
    write_rows([("odd bad", "NEG")] * 40)
    done = gpux("export", "-o", "out")
    assert done.status == 1 and "fails on the evaluation data" in done.err
    assert not Path("out").exists() and not list(Path().glob(".part-*"))
    exported(".", "--no-check")
    assert Path("out/model.onnx").read_bytes() == Path("odd.onnx").read_bytes()


@pytest.mark.slow
def test_a_plain_server_refuses_an_export_that_gives_other_answers():
    exported(configure(scaler("demo/m.onnx")), "--no-check")
    scaler("out/model.onnx", 5)
    done = subprocess.run([*GPUX, "serve", "out", "-p", "0"], capture_output=True, timeout=120)
    assert done.returncode == 1 and b"have changed" in done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-o", "digits"], "never overwrites"),
        (["-o", "digits/model.onnx"], "never overwrites"),
        (["-o", "out", "--to", "trition"], 'Did you mean "triton"'),
        (["-o", "out", "--replicas", 2], "--to ray"),
        (["-o", "out", "--source", "gpux-tui"], "neither a wheel"),
        (["-o", "out", "--source", "git+https://h/r\nRUN x"], "neither a wheel"),
        (["-o", "out", "--to", "ray", "--replicas", 3, "--max-replicas", 2], "less than"),
    ],
)
def test_bad_options_are_refused_before_any_work(digits, flags, words):
    done = gpux("export", digits, *flags)
    assert (done.status, words in done.err, Path("out").exists()) == (1, True, False)


def installed_by(folder):
    lines = Path(folder, "Dockerfile").read_text().splitlines()
    return next(json.loads(line[4:]) for line in lines if line.startswith("RUN ["))[3:]


def test_the_dockerfile_installs_a_wheel_or_a_git_url(digits):
    Path("out").mkdir()
    exported(digits, "--no-check")
    wheel, runtime = installed_by("out")
    assert runtime.startswith("onnxruntime==")
    with zipfile.ZipFile(Path("out", Path(wheel).name)) as packed:
        assert {"gpux_tui/ui/workbench.tcss", "gpux_widgets/plot.py"} < set(packed.namelist())
    shutil.rmtree("out")
    exported(digits, "--no-check", "--source", url := "git+https://example.com/gpux-tui@v1")
    assert installed_by("out")[0] == url and not list(Path("out").glob("*.whl"))


@pytest.mark.full
def test_the_wheel_installs_and_runs_the_export(digits):
    exported(digits, "--no-check")
    uv, python = find_uv_bin(), python_in(Path("venv").absolute())
    wheel, runtime = installed_by("out")
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, "venv"], check=True)
    subprocess.run(
        [uv, "pip", "install", "-q", "-p", python, f"out/{Path(wheel).name}", runtime], check=True
    )
    subprocess.run([python.with_name("gpux"), "validate", "out", "--cases"], check=True)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {"num_replicas": 2}),
        (["--max-replicas", 4], {"autoscaling_config": {"min_replicas": 1, "max_replicas": 4}}),
    ],
)
def test_serve_yaml_has_the_replicas_and_the_folder(digits, flags, expected):
    edit(digits, name="a: b #c")
    exported(digits, "--to", "ray", "--no-check", "--gpus-per-replica", 0.5, *flags)
    (application,) = yaml.safe_load(Path("out/serve.yaml").read_text())["applications"]
    assert application["args"] == {"name": "a: b #c", "folder": str(Path("out").resolve())}
    (deployment,) = application["deployments"]
    deployment.get("autoscaling_config", {}).pop("target_ongoing_requests", None)
    assert expected.items() <= deployment.items()
    assert deployment["ray_actor_options"]["num_gpus"] == 0.5
