"""Missing values, defaults and long texts, through a real server."""

import asyncio
import contextlib
import json
import math
import time

import numpy as np
import pytest
from runnable_models import F32, I64, X, node, opened, port, save, scaler
from serving import Served

from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import BatchPolicy
from gpux_tui.batching.queue import BatchQueue
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.serve.curl import example_call
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.inference.replica import Replica


def infer(server, **tensors):
    """Each tensor is its shape and its data. Python writes NaN as that word."""
    inputs = [
        {"name": name, "datatype": "FP32", "shape": shape, "data": data}
        for name, (shape, data) in tensors.items()
    ]
    return server.http.post("/v2/models/demo/infer", content=json.dumps({"inputs": inputs})).json()


@pytest.mark.slow
def test_a_missing_value_is_null_or_nan(reported):
    with Served(reported("missing_value")) as server:
        for missing in (None, math.nan):
            answer = server.http.post("/predict", content=json.dumps({"x": [[1, missing, 3]]}))
            assert answer.json() == {"y": [[1, 7, 3]]}
            assert infer(server, x=([1, 3], [1, missing, 3]))["outputs"][0]["data"] == [1, 7, 3]
        assert "declares it as FP32 [1, 3]" in infer(server, x=([1, 3], [1, "two", 3]))["error"]


@pytest.mark.slow
def test_an_input_with_a_default_may_be_given_or_left_out(reported):
    with Served(reported("input_with_default")) as server:
        assert server.predict(x=[1, 2], gain=3).json() == {"y": [3, 6]}
        assert server.predict(x=[1, 2]).json() == {"y": [1, 2]}
        assert infer(server, x=([2], [1, 2]), gain=([], [3]))["outputs"][0]["data"] == [3, 6]
        assert infer(server, x=([2], [1, 2]))["outputs"][0]["data"] == [1, 2]
        post = server.http.get("/openapi.json").json()["paths"]["/predict"]["post"]
        schema = post["requestBody"]["content"]["application/json"]["schema"]
        assert (list(schema["properties"]), schema["required"]) == (["x", "gain"], ["x"])


async def test_a_request_that_replaces_a_default_runs_alone():
    nodes = [node("ReduceSum", ["gains"], ["gain"]), node("Mul", ["x", "gain"], ["y"])]
    model = save("m.onnx", nodes, [X, port("gains", F32, ["n"])], gains=np.ones(1, np.float32))
    with Replica(opened(model), Job(), CPU_TARGET, strict=True) as runner:
        queue = BatchQueue(
            [runner], BatchPolicy(4, optional_inputs={"gains"}), 0.001, lambda rows: None
        )
        row = np.ones((1, 4), np.float32)
        requests = ({"x": row, "gains": np.array([gain], np.float32)} for gain in (2, 3))
        deadline = time.monotonic() + 60
        answers = await asyncio.gather(*(queue.submit(each, deadline) for each in requests))
        queue.close()
    assert [each["y"][0, 0] for each in answers] == [2, 3]


def write_tokenizer(path, a):
    """It gives the word "a" this id."""
    words = {"type": "WordLevel", "vocab": {"?": 0, "a": a}, "unk_token": "?"}
    tokenizer = {"version": "1.0", "model": words, "pre_tokenizer": {"type": "Whitespace"}}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(tokenizer))


def echo():
    ids, same = (port(name, I64, ["batch", "sequence"]) for name in ("input_ids", "y"))
    return save("demo/m.onnx", [node("Identity", ["input_ids"], ["y"])], [ids], [same])


def test_a_server_keeps_the_tokenizer_that_it_loaded_and_tells_of_a_cut_text():
    model = echo()
    write_tokenizer(file := model.with_name("tokenizer.json"), 1)
    sections = {"preprocessing": {"max_length": 8}}
    with Served(model, flags=["--no-watch"], sections=sections) as server:
        for change in (lambda: write_tokenizer(file, 2), lambda: file.write_text("{"), file.unlink):
            change()
            short, long = server.predict(text="a"), server.predict(text="a " * 50)
            assert (short.json(), long.json()) == ({"y": [[1]]}, {"y": [[1] * 8]})
        assert "gpux-warning" not in short.headers
        assert "tokens to 8" in long.headers["gpux-warning"]
        assert server.predict(text=7).status_code == 400


@pytest.mark.slow
def test_a_new_tokenizer_is_swapped_in_and_a_bad_one_is_not():
    model = echo()
    write_tokenizer(file := model.with_name("tokenizer.json"), 1)
    with Served(model) as server:
        for change, line, a in (
            (lambda: write_tokenizer(file, 2), "Reloaded", 2),
            (lambda: file.write_text("{"), "keeps serving. Cannot load the tokenizer", 2),
            (file.unlink, "tokenizer.json no longer exists", 2),
            (lambda: write_tokenizer(file, 3), "Reloaded", 3),
        ):
            change()
            server.wait_for_line(line)
            assert server.predict(text="a").json() == {"y": [[a]]}


@pytest.mark.slow
def test_a_missing_tokenizer_is_told_of_at_start_and_is_not_the_clients_fault():
    model = echo()
    with Served(model, sections={"preprocessing": {"tokenizer": "./words"}}) as server:
        assert "Set preprocessing.tokenizer" in server.lines[0]
        assert server.predict(text="a").status_code == 503
        assert server.predict(input_ids=[[5]]).json() == {"y": [[5]]}
        write_tokenizer(model.parent / "words/tokenizer.json", 1)
        server.wait_for_line("Reloaded")
        assert server.predict(text="a").json() == {"y": [[1]]}


@pytest.mark.slow
def test_a_missing_benchmark_input_stops_neither_start_nor_batching_nor_reload():
    model = scaler("demo/m.onnx")
    with Served(model, sections={"benchmark": {"input": "in.json"}}, batch_size=4) as server:
        assert ["benchmark.input" in line for line in server.lines] == [True]
        assert server.metrics()["batch_size"] == 4
        assert list(json.loads(example_call(opened(server.folder), Job()).body)) == ["x"]
        scaler(model, 3)
        server.wait_for_line("Reloaded")
        assert server.predict(x=[[1, 2, 3, 4]]).json() == {"y": [[3, 6, 9, 12]]}
        model.with_name("in.json").write_text("[[1, 2, 3, 4]]")
        server.wait_for_line("Reloaded")


def test_the_warm_up_finds_sizes_at_which_the_model_runs(reported):
    project = opened(reported("window_longer_than_input"))
    with contextlib.closing(Predictor(project, Job())) as predictor:
        assert predictor.runners[0].proven
