"""An export is refused if it is wrong, and its test cases tell a right model from a wrong one."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from runnable_models import configure, opened, scaler
from small_models import project_with, write_model
from support import gpux

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.build.margins import is_within, measure_margins
from gpux_tui.export import docker
from gpux_tui.model.reading import read_model
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.probe import Installation
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.variants.unsigned import may_saturate

SECRET = "s3cr3t"


def wrong_project():
    scaler("demo/wrong.onnx", 5)
    return configure(scaler("demo/m.onnx"), runtime={"gpu": {"model": "wrong.onnx"}})


@pytest.mark.slow
def test_a_model_outside_the_tolerance_is_not_exported():
    done = gpux("export", wrong_project(), "-o", "out")
    assert done.status == 1 and "differ from the original's" in done.err
    assert not Path("out").exists() and not list(Path().glob(".part-*"))


def test_the_cases_of_an_unchecked_export_do_not_vouch_for_it():
    done = gpux("export", wrong_project(), "-o", "out", "--no-check")
    assert "gpux serve will refuse it" in " ".join(done.out.split())
    assert gpux("validate", "out", "--cases").status == 1
    shutil.copy("demo/m.onnx", "out/model.onnx")
    assert gpux("validate", "out", "--cases").status == 0


@pytest.mark.slow
def test_a_variant_that_passed_on_data_passes_its_cases_and_a_worse_one_fails(digits):
    config = digits / "gpux.yml"
    text = config.read_text(encoding="utf-8")
    config.write_text(text.replace("backend: auto", "backend: cpu\n    variant: int4"), "utf-8")
    done = gpux("export", digits, "-o", "out")
    assert done.status == 0, done.err
    (case,) = gpux("validate", "out", "--cases", "--json").json["cases"].values()
    assert (case["status"], "as when it was exported" in case["reason"]) == ("match", True)
    (file,) = Path("out/gpux-cases").iterdir()
    stored = json.loads(file.read_text())
    stored["margins"] = {name: margin / 8 for name, margin in stored["margins"].items()}
    file.write_text(json.dumps(stored))
    assert gpux("validate", "out", "--cases").status == 1


def test_a_margin_allows_the_error_that_was_measured_and_not_much_more():
    random = np.random.default_rng(0)
    expected = {"y": random.normal(size=(1, 64)), "ids": np.arange(4)}

    def noisy(size):
        return expected | {"y": expected["y"] + random.normal(0, size, (1, 64))}

    margins = measure_margins([noisy(0.01)], [expected])
    assert all(is_within(margins, ["y"], noisy(0.01), expected) for _ in range(200))
    assert not any(is_within(margins, ["y"], noisy(0.04), expected) for _ in range(200))
    for broken in (np.full((1, 64), np.nan), np.zeros((2, 64))):
        assert not is_within(margins, ["y"], {"y": broken}, expected)
    assert not is_within(margins, ["ids"], {"ids": np.arange(1, 5)}, expected)


def test_triton_gets_no_weights_that_can_saturate():
    write_model("(float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }", w=(32, 32))
    project_with("runtime: {gpu: {backend: cpu, variant: int8}}\ntolerance: {min_cosine: 0.999}")
    assert gpux("export", "--to", "triton", "-o", "out", "--no-check").status == 0
    model = read_model("out/test/1/model.onnx")
    assert "MatMulInteger" in model.ops and not may_saturate(model)


def test_a_ray_export_for_a_gpu_names_its_runtime_and_does_not_serve_on_cpu():
    project = configure(scaler("demo/m.onnx"), runtime={"gpu": {"backend": "cuda"}})
    done = gpux("export", project, "--to", "ray", "-o", "out", "--no-check", "--json")
    assert done.json["commands"] == ["gpux env add cuda", "serve run serve.yaml"]
    assert "num_gpus: 1" in Path("out/serve.yaml").read_text()
    with contextlib.closing(Predictor(opened("out"), Job(), "cpu")) as predictor:
        with pytest.raises(GpuxError, match=r"GPU is reserved.*gpux env add cuda"):
            predictor.require_gpu()
        assert not predictor.ready


def test_a_gpu_is_not_reserved_for_a_config_that_runs_on_cpu():
    project = configure(scaler("demo/m.onnx"), runtime={"gpu": {"backend": "cpu"}})
    flags = ("--to", "ray", "--gpus-per-replica", 1, "--no-check")
    done = gpux("export", project, "-o", "out", *flags)
    assert (done.status, "would not use the GPU" in done.err) == (1, True)
    assert not Path("out").exists()


def dockerfile(provider, python=None, **packages):
    packages = {name.replace("_", "-"): version for name, version in packages.items()}
    measured = Installation(python=python, packages=packages)
    docker.write_dockerfile(Path(), "m", PROVIDERS[provider], measured, "git+https://h/r@v1")
    return Path("Dockerfile").read_text()


@pytest.mark.parametrize(
    ("python", "packages", "expected"),
    [
        ("3.13.2", {"onnxruntime_openvino": "1.24.1"}, "3.13"),
        ("3.10.9", {"onnxruntime_openvino": "1.23.0"}, "3.12"),
        ("3.14.0", {"onnxruntime_ep_openvino": "1.0"}, "3.12"),
        (None, {}, "3.12"),
    ],
)
def test_the_image_has_a_python_with_the_providers_wheel(python, packages, expected):
    assert f"FROM python:{expected}-slim" in dockerfile("openvino", python, **packages)


def test_an_image_for_cuda_12_has_the_cudnn_of_older_cards(monkeypatch):
    pin = '"nvidia-cudnn-cu12<9.11"'
    text = dockerfile("cuda", "3.12.1", onnxruntime_gpu="1.26.0")
    assert pin in text and '"onnxruntime-gpu[cuda,cudnn]==1.26.0"' in text
    assert pin not in dockerfile("cuda", "3.12.1", onnxruntime_gpu="1.32.0")
    monkeypatch.setattr(docker, "has_gpu_before_turing", lambda: True)
    assert pin in (text := dockerfile("cuda")) and "<1.27" in text


@pytest.mark.parametrize(
    "source",
    [
        f"git+https://{SECRET}@example.com/r@v1",
        f"git+https://me:{SECRET}@example.com/r",
        f"git+https://me:a/{SECRET}@example.com/r",
        f"git+ssh://git:{SECRET}@example.com/r",
        f"git+https://example.com/r?token={SECRET}",
        f"git+https://example.com/r#{SECRET}",
        f"https://{SECRET}@example.com/gpux_tui-1-py3-none-any.whl",
        f"me:{SECRET}@example.com/gpux_tui-1-py3-none-any.whl",
    ],
)
def test_a_secret_in_the_source_reaches_no_file_and_no_message(source):
    done = gpux("export", "digits", "-o", "out", "--source", source)
    assert (done.status, SECRET in done.out + done.err, Path("out").exists()) == (1, False, False)


def test_a_git_url_without_a_secret_is_accepted():
    for url in ("ssh://git@example.com:22/a/b.git@feature/x", "https://h/r@v1#subdirectory=a"):
        assert docker.check_source(f"git+{url}") is None
