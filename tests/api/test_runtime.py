"""GPUXRuntime, as a Python program uses it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from runnable_models import (
    F32,
    I64,
    configure,
    lookup,
    node,
    opened,
    port,
    save,
    scaler,
    waiter,
    workers,
)
from support import gpux

from gpux_tui import ExecutionProvider, GpuxError, GPUXRuntime, read_model
from gpux_tui.config.edits import set_key
from gpux_tui.project.rewriting import rewrite_config

ONES = np.ones((1, 4), np.float32)


def twice(model, given):
    """The first call is checked and later ones may take a short cut; both must agree."""
    with GPUXRuntime(model) as runtime:
        first, second = runtime.infer(given), runtime.infer(given)
    np.testing.assert_equal(first, second)
    return first


def test_a_program_written_for_gpux_runs():
    runtime = GPUXRuntime(provider=ExecutionProvider.CPU, memory_limit="1GB", batch_size=1)
    assert (runtime.get_model_info(), runtime.get_provider_info()) == (None, None)
    runtime.load_model(model_path=scaler("m.onnx"))
    answers = runtime.batch_infer(batch_data=[ONES, {"x": 2 * ONES}, 3 * ONES, [[4, 4, 4, 4]]])
    assert [answer["y"][0, 0] for answer in answers] == [2, 4, 6, 8]
    assert runtime.infer(input_data=ONES.astype(np.float64))["y"].dtype == np.float32
    assert runtime.benchmark(input_data=ONES, num_runs=3, warmup_runs=0)["throughput_fps"] > 0
    assert runtime.get_model_info().inputs[0].name == "x"
    assert runtime.get_provider_info()["name"] in runtime.get_available_providers()
    assert not workers()
    runtime.load_model(scaler("other.onnx", 7))
    assert runtime.infer(ONES)["y"][0, 0] == 7
    runtime.cleanup()
    with pytest.raises(RuntimeError, match="No model loaded"):
        runtime.infer(ONES)


def test_an_input_with_a_default_may_be_given_or_left_out(reported):
    model = reported("input_with_default")
    assert twice(model, {"x": [1, 2], "gain": 3})["y"].tolist() == [3, 6]
    assert twice(model, [1, 2])["y"].tolist() == [1, 2]


def test_an_unnamed_node_is_called_what_inspect_calls_it():
    ports = [port("ids", I64, ["batch"])], [port("y", F32, ["batch"])]
    model = save("m.onnx", [node("Gather", ["table", "ids"], ["y"])], *ports, table=ONES[0])
    label = read_model(model).graph.nodes[0].label
    with GPUXRuntime(model) as runtime, pytest.raises(GpuxError, match=f'node "{label}"'):
        runtime.infer([9])


def test_a_model_that_does_not_load_leaves_the_last_one(awkward):
    with GPUXRuntime(scaler("m.onnx")) as runtime:
        with pytest.raises(FileNotFoundError):
            runtime.load_model("absent.onnx")
        with pytest.raises(RuntimeError, match="FancyPool"):
            runtime.load_model(awkward["unknown_custom_op"])
        assert runtime.infer(ONES)["y"].sum() == 8


def test_bad_inputs_are_refused_also_after_the_first_call():
    with GPUXRuntime(lookup("m.onnx")) as runtime:
        assert runtime.infer([3])["y"] == [30]
        for given in ({"ids": [1.5]}, np.array([1.5]), {"idz": np.array([1])}, np.array([[1]])):
            with pytest.raises(ValueError, match="ids"):
                runtime.infer(given)
        with pytest.raises(GpuxError, match='Gather node "find"'):
            runtime.infer(np.array([100]))
        with pytest.raises(ValueError, match="at least one run"):
            runtime.benchmark([1], num_runs=0)


def test_a_projects_limits_hold_on_every_call():
    folder = configure(lookup("m.onnx"), inputs={"ids": {"max_length": 2}})
    with GPUXRuntime(folder) as runtime:
        assert runtime.infer(np.array([1, 2]))["y"].tolist() == [10, 20]
        with pytest.raises(ValueError, match="max_length"):
            runtime.infer(np.array([1, 2, 3]))


async def test_threads_and_tasks_each_get_their_own_answer():
    with GPUXRuntime(lookup("m.onnx"), timeout=30) as runtime:
        inputs, expected = [np.array([n]) for n in range(100)], list(range(0, 1000, 10))
        with ThreadPoolExecutor(8) as pool:
            assert [each["y"].item() for each in pool.map(runtime.infer, inputs)] == expected
        answers = await asyncio.gather(*map(runtime.infer_async, inputs))
    assert [each["y"].item() for each in answers] == expected


def test_strings_scalars_and_empty_tensors(awkward):
    assert twice(awkward["string_io"], np.array(["cat", "x"]))["label"].tolist() == [
        "feline",
        "other",
    ]
    negated = twice(awkward["scalar_input"], np.array(2, np.float32))["y"]
    assert (negated.shape, negated) == ((), -2)
    assert twice(scaler("m.onnx"), ONES[:0])["y"].shape == (0, 4)


def test_sequences_and_maps_come_out(awkward):
    parts = twice(awkward["sequence_output"], np.arange(5, dtype=np.float32)[None])["parts"]
    assert [part.tolist() for part in parts] == [[[0, 1]], [[2, 3, 4]]]
    (shares,) = twice(awkward["zipmap_output"], np.zeros((1, 3), np.float32))["proba"]
    assert shares == pytest.approx({0: 1 / 3, 1: 1 / 3, 2: 1 / 3})


def test_sequences_maps_and_optionals_go_in():
    parts = helper.make_tensor_sequence_value_info("parts", F32, [None])
    joined = [node("ConcatFromSequence", ["parts"], ["y"], axis=0)]
    model = save("sequence.onnx", joined, [parts], [port("y", F32, [None])])
    assert twice(model, {"parts": [[1], [2, 3]]})["y"].tolist() == [1, 2, 3]

    scalar = helper.make_tensor_type_proto(F32, [])
    counts = helper.make_value_info("counts", helper.make_map_type_proto(I64, scalar))
    spread = node("DictVectorizer", ["counts"], ["y"], domain="ai.onnx.ml", int64_vocabulary=[4, 9])
    model = save("map.onnx", [spread], [counts], [port("y", F32, [1, 2])])
    assert twice(model, {"counts": {9: 2.5}})["y"].tolist() == [[0, 2.5]]

    maybe = helper.make_value_info("maybe", helper.make_optional_type_proto(scalar))
    has = [node("OptionalHasElement", ["maybe"], ["y"])]
    model = save("optional.onnx", has, [maybe], [port("y", TensorProto.BOOL, [])])
    given = ({}, {"maybe": None}, {"maybe": np.array(1, np.float32)})
    assert [bool(twice(model, each)["y"]) for each in given] == [False, False, True]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_bfloat16(awkward, dtype):
    given = np.array([[1, 0.5, -3, 256]], dtype)
    assert twice(awkward["bfloat16_io"], given)["y"].tolist() == [[-1, -0.5, 3, -256]]


def test_a_timeout_stops_a_call_and_the_next_one_works():
    with GPUXRuntime(waiter("m.onnx"), timeout=0.3) as runtime:
        for _ in range(2):
            with pytest.raises(TimeoutError, match=r"0\.3 s"):
                runtime.infer({"x": ONES, "trips": np.array(10**12)})
            assert runtime.infer({"x": ONES, "trips": np.array(1)})["y"].sum() == 4


def test_a_missing_provider_gives_way_to_cpu_aloud_or_not_at_all():
    with pytest.warns(RuntimeWarning, match="not on cuda"):
        runtime = GPUXRuntime(scaler("m.onnx"), "cuda")
    assert runtime.get_provider_info()["name"] == "CPUExecutionProvider"
    with pytest.raises(GpuxError, match="CUDA is"):
        GPUXRuntime("m.onnx", "cuda", fallback=False)


def test_profiling_leaves_a_trace():
    with GPUXRuntime(scaler("m.onnx"), enable_profiling=True) as runtime:
        runtime.infer(ONES)
    (trace,) = Path().glob("onnxruntime_profile_*.json")
    assert "scale_kernel_time" in trace.read_text(encoding="utf-8")


def test_a_target_in_text_is_whole_and_an_execution_provider_keeps_the_configs_keys():
    tuned = {"gpu": {"model": "tuned.onnx", "threads": 1}}
    project = configure(scaler("demo/m.onnx"), runtime=tuned)
    scaler("demo/tuned.onnx", 5)
    for provider, target in (
        ("cpu", "cpu"),
        ("cpu:threads=2", "cpu:threads=2"),
        (ExecutionProvider.CPU, "cpu:model=tuned.onnx,threads=1"),
    ):
        with GPUXRuntime(project, provider) as runtime:
            info = runtime.get_provider_info()
        assert info["target"] == target
        assert info["model"].endswith("tuned.onnx") == ("tuned" in target)


def test_a_target_is_whole_on_the_command_line_too_and_provider_is_not(digits):
    rewrite_config(opened(digits), lambda text: set_key(text, ["runtime", "gpu", "threads"], 1))
    image = digits / "example.png"
    assert gpux("predict", digits, image, "-t", "cpu", "--json").json["target"] == "cpu"
    assert "Ran on cpu:threads=1 " in gpux("run", digits, "-f", image, "--provider", "cpu").err
