"""What a plan settles for providers whose hardware is absent, and so is said to be ready."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from runnable_models import F32, I64, configure, layers, node, opened, port, save, scaler
from support import gpux
from tokenizers import Tokenizer, models, pre_tokenizers

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.engine.backends.onnx_runtime import ranges
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.providers import dialects
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import parse_target
from gpux_tui.session import planning, plans
from gpux_tui.session.resolve import typed_target
from gpux_tui.workers.environments import default_environment

ROW = {"x": np.ones((1, 4), np.float32)}
IDS = port("input_ids", I64, ["batch", "length"])
PICTURE = port("x", F32, ["batch", "channels", "height", "width"])


@pytest.fixture(autouse=True)
def every_provider_is_ready(monkeypatch):
    def locate(target, _job):
        state = ProviderState(name=target.provider, env="default", status="ready", reason="")
        return default_environment(), state

    monkeypatch.setattr(planning, "choose_environment", locate)
    monkeypatch.setattr(plans, "compute_capabilities", lambda _: [8.9])
    monkeypatch.delenv(dialects.TF32_SWITCH, raising=False)


def planned(text, folder=None, job=None):
    project = opened(folder or layers("m.onnx"))
    return planning.make_plan(project, parse_target(text), job or Job())


def taking(first, **sections):
    shape = port("y", I64, [None])
    model = save("m.onnx", [node("Shape", [first.name], ["y"])], [first], [shape])
    return configure(model, **sections)


def served(text, folder, max_rows=1):
    return planned(text, folder).with_shape_range(opened(folder), max_rows, Job())


def profiles(plan):
    return [value for name, value in plan.spec.options.items() if "_profile_" in name]


@pytest.mark.parametrize(
    ("text", "arithmetic"),
    [
        ("cpu", None),
        ("webgpu", None),
        ("cuda", "tf32"),
        ("cuda:precision=fp32", None),
        ("cuda:use_tf32=0", None),
        ("cuda:variant=fp16", None),
        ("tensorrt", "tf32"),
        ("tensorrt:precision=fp32", None),
        ("tensorrt:precision=fp16", None),
        ("tensorrt:trt_fp16_enable=True", None),
        ("tensorrt-rtx", "tf32"),
        ("openvino", None),
        ("openvino:device=gpu", "fp16"),
        ("openvino:device=NPU", "fp16"),
        ("openvino:device=GPU,precision=fp32", None),
        ("openvino:device=GPU,opt.precision=FP32", None),
        ("openvino:precision=bf16", None),
        ("coreml", None),
        ("coreml:ModelFormat=NeuralNetwork", "fp16"),
        ("qnn", "fp16"),
        ("qnn:enable_htp_fp16_precision=0", "fp16"),
        ("qnn:backend_type=gpu", None),
        ("qnn:backend_type=gpu,precision=fp32", None),
    ],
)
def test_the_arithmetic_that_nobody_asked_for(text, arithmetic):
    assert planned(text).arithmetic == arithmetic


def test_cpu_runs_without_a_typed_memory_cap_and_says_so():
    done = gpux("bench", scaler("m.onnx"), "-t", "cpu:memory=2GB", "--runs", 2, "--warmup", 0)
    assert (done.status, "CPU has no memory cap" in done.err) == (0, True)


@pytest.mark.parametrize("name", ["webgpu", "directml"])
def test_a_memory_cap_is_refused_when_typed_and_passed_over_when_inherited(name):
    with pytest.raises(GpuxError, match="no memory cap"):
        typed_target(opened(scaler("m.onnx")), f"{name}:memory=2GB")
    project = opened(configure(scaler("m.onnx"), runtime={"gpu": {"memory": "2GB"}}))
    warnings = []
    target = typed_target(project, f"{name}:memory=2GB")
    assert planning.make_plan(project, target, Job(None, warnings.append)).spec.options == {}
    assert len(warnings) == 1


def test_validate_tells_what_a_provider_would_drop():
    targets = ["webgpu:nonsense=1", "directml:memory=1GB", "coreml:device=TPU", "cuda:memory=1GB"]
    gpu = {"backend": "webgpu", "options": {"nonsense": 1}}
    folder = configure(scaler("m.onnx"), runtime={"gpu": gpu}, benchmark={"targets": targets})
    found = gpux("validate", folder, "--json").json["diagnostics"]
    told = [each["message"] for each in found if each["code"] != "not-ready"]
    causes = ['no option "nonsense"'] * 2 + ["no memory cap", 'no device "TPU"']
    assert all(cause in message for cause, message in zip(causes, told, strict=True))


def test_older_cards_have_no_tf32(monkeypatch):
    monkeypatch.setattr(plans, "compute_capabilities", lambda _: [7.5])
    assert planned("cuda").arithmetic is None


@pytest.mark.parametrize("name", ["tensorrt", "tensorrt-rtx"])
def test_engines_with_and_without_tf32_are_kept_apart(monkeypatch, name):
    usual, exact = planned(name), planned(f"{name}:precision=fp32")
    assert (usual.spec.variables, exact.spec.variables) == ({}, {"NVIDIA_TF32_OVERRIDE": "0"})
    assert usual.uncached_options == exact.uncached_options
    assert usual.spec.options != exact.spec.options
    on_cpu = planned("cpu").content_key(Job())
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert (planned(name).spec.options, planned(name).arithmetic) == (exact.spec.options, None)
    assert planned("cpu").content_key(Job()) == on_cpu


@pytest.mark.parametrize(("name", "symmetric"), [("tensorrt", True), ("openvino", False)])
def test_static_int8_is_symmetric_for_tensorrt(name, symmetric):
    Path("real").mkdir()
    Path("real/a.json").write_text(json.dumps({"x": [[0, 1, 2, 3]]}))
    folder = configure(layers("m.onnx"), runtime={"calibration": "real"})
    graph = onnx.load(planned(f"{name}:precision=int8", folder).spec.model).graph
    points = {n.input[2] for n in graph.node if n.op_type == "QuantizeLinear"}
    values = [onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name in points]
    assert values
    assert all(value.dtype == np.int8 and not value.any() for value in values) == symmetric


@pytest.mark.parametrize(
    ("text", "builds"),
    [("cpu", False), ("openvino", False), ("openvino:device=GPU", True), ("tensorrt", True)],
)
def test_a_first_run_that_may_build_gets_longer(text, builds):
    plan = planned(text)
    assert (plan.builds_for_each_shape, plan.first_run_timeout(5) > 5) == (builds, builds)


@pytest.mark.parametrize("name", ["tensorrt", "tensorrt-rtx"])
@pytest.mark.parametrize(
    ("first", "sections", "expected"),
    [
        (port("x", F32, ["batch", 4]), {}, ["x:1x4", "x:16x4", "x:16x4"]),
        (
            IDS,
            {"inputs": {"input_ids": {"max_length": 300}}},
            ["input_ids:1x1", "input_ids:16x128", "input_ids:16x300"],
        ),
        (
            IDS,
            {"runtime": {"fixed_dims": {"length": 9}}},
            ["input_ids:1x9", "input_ids:16x9", "input_ids:16x9"],
        ),
        (
            PICTURE,
            {"preprocessing": {"resize": [64, 32]}},
            ["x:1x3x32x64", "x:16x3x32x64", "x:16x3x32x64"],
        ),
        (
            PICTURE,
            {"inputs": {"x": {"shape": [-1, 1, 8, 8]}}},
            ["x:1x1x8x8", "x:16x1x8x8", "x:16x1x8x8"],
        ),
        (IDS, {"benchmark": {"dims": {"length": 64}}}, []),
        (PICTURE, {}, []),
        (port("x", F32, [1, 4]), {}, []),
        (port("x", F32, None), {}, []),
        (port("x:0", F32, ["batch", 4]), {}, []),
    ],
)
def test_profiles_follow_what_the_server_accepts(name, first, sections, expected):
    assert profiles(served(name, taking(first, **sections), 16)) == expected


@pytest.mark.parametrize(("limit", "longest"), [(40, ["input_ids:8x40"]), (None, [])])
def test_text_is_as_long_as_its_tokenizer_allows(limit, longest):
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    written = json.loads(tokenizer.to_str())
    cut = {"direction": "Right", "max_length": limit, "strategy": "LongestFirst", "stride": 0}
    Path("tokenizer.json").write_text(json.dumps({**written, "truncation": limit and cut}))
    assert profiles(served("tensorrt", taking(IDS)))[2:] == longest


def test_written_profiles_and_other_providers_are_left_alone():
    written = {name: {"x": [2, 4]} for name in ("min_shapes", "opt_shapes", "max_shapes")}
    folder = configure(scaler("m.onnx"), runtime={"tensorrt": written})
    for text in ("tensorrt", "cuda", "cpu"):
        assert served(text, folder).spec == planned(text, folder).spec


def test_each_range_has_its_own_engines():
    folder = configure(scaler("m.onnx"))
    made = [planned("tensorrt", folder), *(served("tensorrt", folder, n) for n in (8, 16, 16))]
    assert len({plan.spec.options["trt_engine_cache_path"] for plan in made}) == 3
    assert made[1].spec.shape_range == {"x": [[1, 4], [8, 4]]}
    assert [made[1].spec.options[name] for name in made[1].spec.range_options] == profiles(made[1])


def ranged(**more):
    limits = {"shape_range": {"x": [[1, 4], [8, 4]]}, "range_options": ["most"]}
    return SessionSpec(str(scaler("m.onnx")), options={"most": "x:8x4"}, **limits, **more)


def test_a_shape_outside_the_range_runs_without_the_profile():
    session = ranges.RangedSession(ranged())
    inside, over, under = (session.for_inputs({"x": np.ones((n, 4))}) for n in (8, 9, 0))
    assert (inside.spec.options, over.spec.options) == ({"most": "x:8x4"}, {})
    assert over is under
    assert over.run({"x": np.ones((9, 4), np.float32)})["y"].sum() == 72


def test_a_profile_that_is_refused_is_left_out(monkeypatch):
    start = ranges.OrtSession.__init__

    def picky(session, spec):
        if spec.options:
            raise RuntimeError("Following input(s) has no associated shape profiles provided")
        start(session, spec)

    monkeypatch.setattr(ranges.OrtSession, "__init__", picky)
    session = ranges.RangedSession(ranged())
    assert session.for_inputs({"x": np.ones((9, 4))}) is session
    assert session.run(ROW)["y"].sum() == 8
