"""config.pbtxt, read with Triton's own schema."""

import runpy
from pathlib import Path

import pytest
import tritonclient
from google.protobuf import text_format
from runnable_models import configure, lookup, scaler
from support import gpux
from task_models import sentiment

# By its path, since its package needs gRPC.
SCHEMA = runpy.run_path(str(Path(tritonclient.__file__).parent / "grpc/model_config_pb2.py"))


def exported(project):
    done = gpux("export", project, "--to", "triton", "-o", "out", "--no-check", "--json")
    assert done.status == 0, done.err
    (file,) = Path("out").glob("*/config.pbtxt")
    assert (file.parent / "1/model.onnx").is_file()
    assert [entry for entry in Path("out").iterdir() if entry.is_dir()] == [file.parent]
    config = text_format.Parse(file.read_text(encoding="utf-8"), SCHEMA["ModelConfig"]())
    assert config.name == file.parent.name
    return config, " ".join(done.json["not_carried"])


def parameters(config):
    return {name: value.string_value for name, value in config.parameters.items()}


def test_batching_instances_threads_and_labels_carry_over():
    sentiment(
        "serving: {batch_size: 8, max_wait_ms: 3, max_workers: 2}\n"
        "runtime: {gpu: {threads: 1, streams: 2, optimize: basic, spin: false}}"
    )
    config, notes = exported(".")
    assert (config.max_batch_size, config.dynamic_batching.max_queue_delay_microseconds) == (
        8,
        3000,
    )
    assert [list(port.dims) for port in (*config.input, *config.output)] == [[-1], [-1], [2]]
    assert (config.instance_group[0].count, config.optimization.graph.level) == (4, -1)
    assert parameters(config) == {"intra_op_thread_count": "1"}
    assert Path("out/test", config.output[0].label_filename).read_text() == "NEG\nPOS\n"
    assert all(words in notes for words in ("must tokenize", "equal shape", "allow_spinning"))


def test_a_model_that_must_not_be_batched_is_not():
    sentiment("serving: {batch_size: 8}", mixes=True)
    config, notes = exported(".")
    assert (config.max_batch_size, list(config.input[0].dims)) == (0, [-1, -1])
    assert "Batching is off" in notes


def test_a_row_of_one_value_is_reshaped():
    config, _ = exported(configure(lookup("p/m.onnx"), name='../a "b"', serving={"batch_size": 4}))
    assert (config.name, list(config.input[0].dims)) == ("a-b", [1])
    assert config.input[0].HasField("reshape")


def test_tensorrt_settings_get_tritons_names():
    gpu = {"backend": "tensorrt", "precision": "fp16", "memory": "1GB", "device": 1}
    gpu["options"] = {"trt_sparsity_enable": "1", "trt_op_types_to_exclude": "Mul"}
    config, notes = exported(configure(scaler("p/m.onnx"), runtime={"gpu": gpu}))
    tensorrt, cuda = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (tensorrt.name, cuda.name, list(config.instance_group[0].gpus)) == (
        "tensorrt",
        "cuda",
        [1],
    )
    assert dict(tensorrt.parameters) == {
        "precision_mode": "FP16",
        "max_workspace_size_bytes": str(2**30),
        "trt_sparsity_enable": "1",
    }
    assert parameters(config) == {"gpu_mem_limit": str(2**30)}
    assert "trt_op_types_to_exclude" in notes


def test_cuda_options_go_where_the_backend_reads_them():
    gpu = {
        "backend": "cuda",
        "precision": "fp32",
        "options": {"cudnn_conv_algo_search": "HEURISTIC"},
    }
    config, _ = exported(configure(scaler("p/m.onnx"), runtime={"gpu": gpu}))
    (cuda,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (dict(cuda.parameters), parameters(config)) == (
        {"use_tf32": "0"},
        {"cudnn_conv_algo_search": "1"},
    )


def test_odd_names_stay_text(awkward):
    names = [
        port["name"] for port in gpux("inspect", awkward["odd_names"], "--json").json["inputs"]
    ]
    assert [port.name for port in exported(awkward["odd_names"])[0].input] == names


@pytest.mark.parametrize(
    ("name", "words"), [("zipmap_output", "only tensors"), ("unknown_rank", "rank")]
)
def test_what_triton_cannot_take_is_refused(awkward, name, words):
    done = gpux("export", awkward[name], "--to", "triton", "-o", "out")
    assert (done.status, words in done.err, Path("out").exists()) == (1, True, False)
