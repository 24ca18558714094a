"""Variants: each is what its name says, and gives about the original's answer."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runnable_models import configure, layers, opened, plain_run, scaler
from support import ROOT, gpux

from gpux_tui import read_model
from gpux_tui.base.errors import Cancelled, GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.engine.machine.hardware import Processor
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.providers.targets import CALIBRATED, Target
from gpux_tui.variants.calibrating import entropy_bins
from gpux_tui.variants.samples import calibration_files
from gpux_tui.variants.store import Variant

VNNI = Processor("any", "x86_64", 2, 2, ("VNNI",))


def variant(project, name, job=None, provider="cpu", cpu=VNNI, **dims):
    target = Target(provider, variant=name)
    return Variant(project, project.model, target, project.dims(dims), cpu).make(job or Job())


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("optimized", lambda ops: "Constant" not in ops),
        ("fused+fp16", lambda ops: "Cast" in ops and any("LayerNorm" in op for op in ops)),
        ("int8", lambda ops: "MatMulInteger" in ops),
        pytest.param("fused+int8", lambda ops: "QAttention" in ops, marks=pytest.mark.full),
    ],
)
@pytest.mark.slow
def test_a_variant_of_the_encoder_keeps_its_answer_and_the_original(encoder, name, sign):
    project = opened(encoder)
    original, files = project.model.path.read_bytes(), set(encoder.iterdir())
    path, feeds = variant(project, name), make_inputs(project, {"batch": 2}).feeds
    assert sign(read_model(path).ops)
    assert read_model(path).ops != project.model.ops
    assert cosine(plain_run(path, feeds), plain_run(project.model.path, feeds)) > 0.98
    assert (project.model.path.read_bytes(), set(encoder.iterdir())) == (original, files)
    if "fp16" in name:
        assert read_model(path).size_bytes < 0.6 * project.model.size_bytes


def test_narrow_int8_of_external_data_uses_seven_bits(awkward):
    path = variant(opened(awkward["external_data"]), "int8-narrow")
    tensors = (value.tensor for value in read_model(path).graph.values.values() if value.tensor)
    (weights,) = (t.numpy() for t in tensors if t.size == 32 * 16)
    assert (weights.dtype, np.abs(weights).max()) == (np.int8, 64)


def test_a_variant_is_cached_by_content_and_shape():
    project = opened(scaler("m.onnx"))
    path = variant(project, "fixed", batch=3)
    assert read_model(path).inputs[0].type.shape == (3, 4)
    job = Job(lambda text, _: (steps.append(text), job.cancel()))
    steps = []
    assert variant(opened(scaler("copy.onnx")), "fixed", job, batch=3) == path
    assert not steps
    for changed, batch in ((project, 4), (opened(scaler("other.onnx", 3)), 3)):
        with pytest.raises(Cancelled):  # it set out to make another
            variant(changed, "fixed", job, batch=batch)
    assert list(path.parent.parent.iterdir()) == [path.parent]


def test_a_variant_that_would_change_nothing_is_refused(home):
    project = opened(scaler("m.onnx"))
    with pytest.raises(GpuxError, match="no operator that this variant quantizes"):
        variant(project, "int8")
    with pytest.raises(GpuxError, match=r"runtime\.calibration"):
        variant(project, "int8-minmax")
    assert not list(home.glob("cache/variants/*"))


@pytest.fixture
def calibrated(digits):
    """The digits sample with inputs to calibrate on, and a model's accuracy on other images."""
    data = np.load(ROOT / "tests/variants/digits.npz")
    calibration, images = (
        data[k][:, None].astype(np.float32) / 16 for k in ("calibration", "images")
    )
    (digits / "seen").mkdir()
    for index, batch in enumerate(np.split(calibration, [1, 50, 120])):  # shapes may differ
        np.save(digits / f"seen/{index}.npy", batch)
    project = opened(configure(digits / "model.onnx", runtime={"calibration": "seen"}))

    def accuracy(path):
        return np.mean(plain_run(path, {"image": images})[0].argmax(1) == data["labels"])

    return project, accuracy


@pytest.mark.slow
def test_static_int8_of_digits_keeps_its_accuracy_with_each_calibrator(calibrated):
    project, accuracy = calibrated
    scales = {}
    for name in CALIBRATED:
        path = variant(project, name)
        assert accuracy(path) >= accuracy(project.model.path) - 0.01 > 0.9
        quantizers = [n for n in read_model(path).graph.nodes if n.op_type == "QuantizeLinear"]
        scales[name] = np.array([n.inputs[1].tensor.numpy() for n in quantizers])
    for name in ("int8-entropy", "int8-percentile"):
        assert (scales[name] / scales["int8-minmax"]).min() < 0.99


def _zero_points_and_types(path):
    nodes = [node for node in read_model(path).graph.walk() if node.op_type == "DequantizeLinear"]
    points = [node.inputs[2].tensor.numpy() for node in nodes]
    return {int(each) for point in points for each in point.flat}, {p.dtype.name for p in points}


@pytest.mark.parametrize("name", CALIBRATED)
@pytest.mark.slow
def test_symmetric_int8_has_the_form_that_tensorrt_takes(calibrated, name):
    project, accuracy = calibrated
    path = variant(project, name, provider="tensorrt")
    assert _zero_points_and_types(path) == ({0}, {"int8"})
    convolutions = [node for node in read_model(path).graph.nodes if node.op_type == "Conv"]
    assert {node.inputs[2].tensor.dtype for node in convolutions} == {"float32"}
    assert accuracy(path) >= accuracy(project.model.path) - 0.01


def test_symmetric_int8_is_cached_apart_but_shares_the_other_steps(calibrated):
    project, _ = calibrated

    def made(name, symmetric=False):
        return variant(project, name, provider="rocm" if symmetric else "cpu")

    assert made("fp16", symmetric=True) == made("fp16")
    symmetric, usual = made("int8-minmax", symmetric=True), made("int8-minmax")
    assert (symmetric != usual, _zero_points_and_types(usual)[1]) == (
        True,
        {"uint8", "int8", "int32"},
    )


def test_entropy_clips_a_stray_value_but_not_a_flat_distribution():
    magnitudes = np.append(np.abs(np.random.default_rng(0).normal(size=200_000)), 40)
    kept = entropy_bins(np.histogram(magnitudes, 2048, (0, 40))[0])
    assert 3 < kept / 2048 * 40 < 8
    assert entropy_bins(np.full(2048, 50)) == 2048


@settings(max_examples=20)
@given(st.dictionaries(st.integers(0, 299), st.integers(1, 10**6), max_size=8))
def test_entropy_never_clips_more_than_a_thousandth(spikes):
    counts = np.zeros(300, int)
    counts[list(spikes)] = list(spikes.values())
    assert counts[entropy_bins(counts) :].sum() <= 0.002 * counts.sum()


def test_many_calibration_files_are_sampled_from_end_to_end():
    Path("seen").mkdir()
    for index in range(600):
        Path(f"seen/{index:03}.json").write_text(json.dumps([[index] * 4]))
    files = calibration_files(opened(configure(layers("m.onnx"), runtime={"calibration": "seen"})))
    assert (len(files), files[0].stem, files[-1].stem) == (200, "000", "597")


@pytest.mark.slow
def test_a_variant_whose_weights_were_overwritten_is_made_again_for_bench(home):
    model, target = layers("m.onnx"), ("-t", "cpu:variant=optimized", "--runs", 2, "--warmup", 0)
    assert gpux("bench", model, *target).status == 0
    (stored,) = home.glob("cache/variants/*/model.onnx")
    stored.write_bytes(stored.read_bytes().replace(np.float32(0.1).tobytes(), bytes(4)))
    done = gpux("bench", model, *target, "--json")
    assert (done.json["targets"][0]["parity"]["status"], "being rebuilt" in done.err) == (
        "match",
        True,
    )
