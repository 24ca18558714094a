"""What single providers do in their own way. tests/conformance has what all of them must do."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runnable_models import F32, X, configure, node, port, save, workers
from small_models import passing
from support import gpux

from gpux_tui import GPUXRuntime
from gpux_tui.base.jobs import Job
from gpux_tui.engine.machine.hardware import read_processor
from gpux_tui.workers.client import Worker

pytestmark = pytest.mark.full

BRIEFLY = ("--runs", 2, "--warmup", 0, "--json")
SHORT = ("--dim", "sequence_length=8")


def test_cuda_that_would_fall_back_fails_its_row_and_openvino_matches(environment, digits):
    if shutil.which("nvidia-smi"):
        pytest.skip("CUDA may well work here")
    environment("openvino")
    environment("cuda", "onnxruntime-gpu")
    done = gpux("bench", digits, "-t", "cpu", "-t", "cuda@cuda", "-t", "openvino", *BRIEFLY)
    _, cuda, openvino = done.json["targets"]
    assert (done.status, cuda["status"], cuda["median_ms"]) == (1, "failed", None)
    assert (openvino["provider"], openvino["env"]) == ("OpenVINOExecutionProvider", "openvino")
    assert openvino["parity"]["status"] == "match"


def test_a_plain_race_takes_every_ready_provider(environment, digits):
    environment("openvino")
    environment("webgpu")
    done = gpux("bench", digits / "model.onnx", *BRIEFLY)
    rows = {row["target"]: row for row in done.json["targets"]}
    statuses = {name: row["error"] or row["parity"]["status"] for name, row in rows.items()}
    assert statuses == {"cpu": "reference", "openvino": "match", "webgpu": "match"}
    assert "software adapter" in done.err


def test_openvinos_partition_lists_its_nodes_and_each_layer_has_a_time(environment, minilm):
    environment("openvino")
    found = gpux("profile", minilm / "onnx/model.onnx", "-t", "openvino", *SHORT, "--json").json
    partition = found["nodes"][0]
    assert partition["partition"]
    assert len(partition["members"]) > 100
    assert found["scope_timing"]["method"] == "pieces"
    assert {f"encoder/layer.{n}" for n in range(6)} <= {scope["name"] for scope in found["scopes"]}


def test_the_first_sessions_of_a_plugin_may_load_at_once(environment):
    spec = {
        "model": str(passing("float[4]")),
        "provider": "WebGpuExecutionProvider",
        "plugin": "onnxruntime_ep_webgpu",
    }
    with Worker(environment("webgpu")) as worker, ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(worker.call, "load", Job(), 60, spec=spec) for _ in range(4)]
        assert {load.result()["session"] for load in loads} == {0, 1, 2, 3}


def test_bf16_differs_and_cannot_win(environment, minilm):
    if "BF16" not in read_processor().features:
        pytest.skip("this processor has no bf16")
    environment("openvino")
    targets = ("-t", "cpu", "-t", "openvino:precision=bf16")
    found = gpux("bench", minilm / "onnx/model.onnx", *targets, *SHORT, *BRIEFLY).json
    assert found["targets"][1]["parity"]["status"] == "differ"
    assert found["targets"][1]["median_ms"] > 0
    assert found["winner"] is None


def test_why_blames_the_mask_constant_for_bf16(environment, minilm):
    if "BF16" not in read_processor().features:
        pytest.skip("this processor has no bf16")
    environment("openvino")
    options = ("-t", "openvino:precision=bf16", "--budget", 0.1, "--json")
    done = gpux("why", minilm / "onnx/model.onnx", *options)
    found = done.json["divergence"]
    assert (found["node"], found["constant"]) == ("/Mul", np.finfo(np.float32).min)
    assert found["seen_at"].startswith("/encoder/layer.0/attention/")
    assert 0 < found["error_before"] < 0.01 < 0.3 < found["error"]


@pytest.mark.parametrize("provider", ["openvino", "webgpu"])
def test_a_value_that_replaces_a_default_is_never_ignored(environment, reported, provider):
    environment(provider)
    model = reported("input_with_default")
    configure(model, runtime={"gpu": {"backend": provider}})
    given = ("-i", '{"x": [1, 2], "gain": 3}')
    assert gpux("run", model.parent, *given).json == {"y": [3, 6]}
    assert f"Ran on {provider}" in gpux("run", model.parent, "-i", '{"x": [1, 2]}').err
    if provider == "openvino":
        named = gpux("run", model.parent, "-p", provider, *given)
        assert (named.status, '"gain", which has a default' in named.err) == (1, True)


def test_a_timeout_stops_a_provider_that_ignores_it(environment):
    environment("openvino")
    # The work grows with the cube of the batch: nothing at 1, minutes at 3,000.
    nodes = [node("Transpose", ["x"], ["t"]), node("MatMul", ["x", "t"], ["m0"])]
    for n in range(1000):
        nodes.append(node("MatMul", [f"m{n}", "m0"], [f"m{n + 1}"]))
    model = save("m.onnx", nodes, [X], [port("m1000", F32, ["batch", "batch"])])
    with GPUXRuntime(model, "openvino", fallback=False, timeout=1) as runtime:
        with pytest.raises(TimeoutError, match="timeout of 1 s"):
            runtime.infer(np.zeros((3000, 4), np.float32))
        assert not workers()
        assert runtime.infer(np.float32([[1, 0, 0, 0]]))["m1000"] == 1
