"""The TARGET grammar, and what each provider is told."""

import json
from pathlib import Path

import pytest
from any_target import TARGETS
from hypothesis import given
from hypothesis import strategies as st

from gpux_tui.base.errors import GpuxError
from gpux_tui.providers.catalogue import CATALOGUE
from gpux_tui.providers.targets import parse_target, split_targets
from gpux_tui.providers.translation import session_spec, variant_of
from gpux_tui.workers.environments import default_environment

UNCAPPED = ("coreml", "directml", "qnn", "webgpu", "openvino")


def spec_of(text, **engine):
    return session_spec(parse_target(text), default_environment(), [Path("m.onnx")], engine)


@given(st.lists(TARGETS, max_size=3))
def test_targets_survive_being_written_on_one_line(targets):
    line = " ".join(map(str, targets))
    assert [parse_target(text) for text in split_targets(line)] == targets


@given(st.text("ab ,=:@'\"", max_size=12))
def test_any_settings_are_refused_or_keep_their_meaning(settings):
    try:
        target = parse_target(f"cuda:{settings}")
    except GpuxError:
        return
    assert parse_target(str(target)) == target


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        ("CUDAExecutionProvider", "cuda"),
        ("DmlExecutionProvider", "directml"),
        ("metal", "coreml"),
        ("vulkan", "webgpu"),
        ("AUTO", "auto"),
        (" cpu @ old : threads = 01 , spin=OFF, ", "cpu@old:threads=1,spin=false"),
        ("cpu:variant=int8+fused,precision=Float16", "cpu:variant=fused+int8,precision=fp16"),
        (r"cpu:model=C:\models\a.onnx", r"cpu:model=C:\models\a.onnx"),
        (
            "openvino:opt.precision=FP32,precision=bf16",
            "openvino:precision=bf16,opt.precision=FP32",
        ),
    ],
)
def test_spellings(typed, written):
    assert str(parse_target(typed)) == written


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cdua", 'Did you mean "cuda"'),
        ("cpu:threads", "Write key=value"),
        ("cpu:threads=", "Write key=value"),
        ("cpu:model='a", "Write key=value"),
        ("cpu:threads=-1", "from 0 to 1024"),
        ("cpu:threads=1,threads=2", "twice"),
        ("cuda:a=1,opt.a=2", "twice"),
        ("cpu:variant=fp16+int8", "one precision"),
        ("cpu:treads=1", 'Did you mean "threads"'),
        ("cpu:precision=bf16", "no bf16 precision"),
        ("cpu:variant=fp16,precision=int8", "conflicts with"),
        ("cpu:device=1", 'no device "1"'),
        ("cpu:cuda_graph=on", "no CUDA graphs"),
        ("coreml:io=device", "no device memory"),
        ("webgpu:device=1,streams=2", "concurrent streams"),
        ("openvino:precision=bf16,load_config=[]", "not a JSON object"),
        ("webgpu:nonsense=1", 'WebGPU has no option "nonsense".*Its options are'),
        ("webgpu:preferedLayout=NCHW", 'Did you mean "preferredLayout"'),
        ("directml:gpu_mem_limit=1", "DirectML has no option"),
        ("qnn:htp_performance=burst", 'Did you mean "htp_performance_mode"'),
        *((f"{name}:memory=1GB", "no memory cap") for name in UNCAPPED),
        ("coreml:device=1", 'no device "1".*CPUAndGPU'),
        ("cuda:device=GPU", "Give the device's number"),
        ("qnn:precision=fp32", "cannot give fp32"),
        ("coreml:precision=fp32,ModelFormat=NeuralNetwork", "cannot give fp32"),
        ("qnn:device=NPU", "backend_type"),
        ("cuda:enable_cuda_graph=1,streams=2", "concurrent streams"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(GpuxError, match=message):
        spec_of(text)


TRANSLATIONS = {
    "tensorrt:device=1,memory=1KB,precision=fp16,cuda_graph=on": {
        "device_id": "1",
        "trt_max_workspace_size": "1024",
        "trt_fp16_enable": "True",  # it refuses 1
        "trt_cuda_graph_enable": "True",
    },
    "tensorrt-rtx:memory=1KB,device=1": {"nv_max_workspace_size": "1024", "enable_cuda_graph": "0"},
    "cuda:memory=2GB,precision=fp32,cuda_graph=off,prefer_nhwc=1": {
        "gpu_mem_limit": "2147483648",
        "use_tf32": "0",
        "prefer_nhwc": "1",
    },
    "rocm:precision=fp16,memory=1KB": {"migraphx_fp16_enable": "1", "migraphx_mem_limit": "1024"},
    "coreml:device=CPUOnly": {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUOnly"},
    "directml:device=1": {"device_id": "1"},
    "qnn:precision=fp16": {"enable_htp_fp16_precision": "1"},
    "webgpu:preferredLayout=NCHW": {"preferredLayout": "NCHW"},
    "openvino:device=1,threads=2": {"device_type": "GPU.1"},
    "cpu:threads=1,session.x=1": {},
}


@pytest.mark.parametrize("text", TRANSLATIONS)
def test_our_keys_become_the_providers_options(text):
    assert spec_of(text).options == TRANSLATIONS[text]


def test_every_provider_has_a_translation_above():
    assert [text.partition(":")[0] for text in TRANSLATIONS] == [
        p.name for p in CATALOGUE if p.runs_onnx
    ]


def test_openvinos_precision_joins_the_users_load_config():
    options = spec_of("""openvino:precision=bf16,threads=2,load_config={"CPU":{"A":"1"}}""").options
    assert "precision" not in options  # that one falls back to CPU
    assert json.loads(options["load_config"]) == {
        "CPU": {"A": "1", "INFERENCE_PRECISION_HINT": "bf16", "INFERENCE_NUM_THREADS": "2"}
    }


def test_openvinos_precision_reaches_each_of_several_devices():
    config = spec_of('openvino:device="HETERO:GPU.1,CPU",precision=fp32').options["load_config"]
    hint = {"INFERENCE_PRECISION_HINT": "f32"}
    assert json.loads(config) == {"GPU": hint, "CPU": hint}


def test_tensorrt_leaves_the_rest_to_cuda_on_the_same_device():
    spec = spec_of("tensorrt:device=1", cache="folder", min_shapes="x:1x3")
    assert spec.helpers == {"CUDAExecutionProvider": {"device_id": "1"}}
    assert spec.options["trt_engine_cache_path"] == "folder"
    assert spec.options["trt_profile_min_shapes"] == "x:1x3"


@pytest.mark.parametrize(
    ("device", "units"),
    [
        ("GPU", "CPUAndGPU"),
        ("npu", "CPUAndNeuralEngine"),
        ("CPU", "CPUOnly"),
        ("cpuandgpu", "CPUAndGPU"),
        ("0", "ALL"),
    ],
)
def test_coreml_gets_its_own_names_for_devices(device, units):
    assert spec_of(f"coreml:device={device}").options["MLComputeUnits"] == units


@pytest.mark.parametrize(
    ("text", "sent", "captures"),
    [
        ("tensorrt-rtx", "0", False),
        ("tensorrt-rtx:cuda_graph=false", "0", False),
        ("tensorrt-rtx:cuda_graph=true", "1", True),
        ("cuda:enable_cuda_graph=1", "1", True),
        ("cuda:cuda_graph=true,enable_cuda_graph=0", "0", False),
        ("tensorrt:trt_cuda_graph_enable=True", None, True),
        ("webgpu:enableGraphCapture=1", None, True),
        ("directml:ep.dml.enable_graph_capture=1", None, True),
    ],
)
def test_a_graph_is_captured_only_with_bound_tensors(text, sent, captures):
    spec = spec_of(text)
    assert (spec.options.get("enable_cuda_graph"), spec.captures_graph) == (sent, captures)


def test_fp32_turns_tf32_off_in_tensorrt_and_in_its_helper():
    spec = spec_of("tensorrt:precision=fp32")
    assert spec.variables == {"NVIDIA_TF32_OVERRIDE": "0"}
    assert spec.helpers == {"CUDAExecutionProvider": {"use_tf32": "0"}}


def test_session_settings():
    spec = spec_of("cpu:threads=3,spin=no,optimize=basic,session.x=1")
    assert (spec.threads, spec.optimize) == (3, "basic")
    assert spec.entries == {"session.x": "1", "session.intra_op.allow_spinning": "0"}


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("cuda:precision=fp16,variant=fused", "fused+fp16"),
        ("tensorrt:precision=fp16", None),
        ("tensorrt:precision=int8", "int8-minmax"),
        ("cpu:precision=int8,variant=int8-entropy", "int8-entropy"),
    ],
)
def test_a_precision_brings_the_variant_that_it_needs(text, variant):
    assert variant_of(parse_target(text)) == variant
