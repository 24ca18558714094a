"""Each awkward model does what its docstring says in bench, profile, run and serve."""

import contextlib
import json

import awkward_models
import numpy as np
import pytest
from fastapi.testclient import TestClient
from runnable_models import configure, plain_run
from support import gpux

from gpux_tui import read_model
from gpux_tui.project.location import locate
from gpux_tui.serve.routes import make_app
from gpux_tui.serve.service import Overrides, Service

pytestmark = pytest.mark.full

ROW = [[1.0, 2.0, 3.0, 4.0]]
PLAIN = object()  # whatever a plain session gives for these inputs, as float32


def ones(*shape):
    return np.ones(shape).tolist()


# For each model that runs: a request, and its answer.
ANSWERS = {
    "symbolic_dims": ({"left": ones(2, 3, 4), "right": ones(2, 3, 2)}, {"y": ones(2, 3, 6)}),
    "unnamed_dynamic_dims": ({"x": ones(1, 2, 3, 4)}, {"y": ones(1, 2, 3, 4)}),
    "expression_dim": ({"past": [[1]], "step": [[2]], "mask": [[3, 4]]}, {"y": [[1, 2], [3, 4]]}),
    "unknown_rank": ({"x": ones(2, 3, 4)}, PLAIN),
    "scalar_input": ({"x": 2.5}, {"y": -2.5}),
    "zero_length_past": (
        {"past.0.key": [[[], []]], "key": ones(1, 2, 1, 4)},
        {"present.0.key": ones(1, 2, 1, 4), "previous": [[[], []]]},
    ),
    "baked_in_batch": ({"x": ones(1, 2, 4)}, {"y": ones(1, 8)}),
    "image_needs_real_size": ({"image": ones(1, 3, 16, 16)}, PLAIN),
    "bool_input": ({"keep": [[True, False, True, False]], "x": ROW}, {"y": [[1, 0, 3, 0]]}),
    "string_io": ({"text": ["dog", "?"]}, {"label": ["canine", "other"]}),
    "float16_io": ({"x": [[0] * 32]}, {"y": [[0] * 16]}),
    "bfloat16_io": ({"x": ROW}, {"y": [[-1, -2, -3, -4]]}),
    "two_row_gather": ({"input_ids": [[0]], "token_type_ids": [[0]]}, None),
    "shape_as_input": ({"x": ones(2, 6), "target_shape": [3, 4]}, {"y": ones(3, 4)}),
    "ir3_initializer_inputs": ({"x": ROW}, PLAIN),
    "zipmap_output": ({"x": [[0, 999, 0]]}, {"label": [1], "proba": [{"0": 0, "1": 1, "2": 0}]}),
    "sequence_output": ({"x": [[1, 2, 3, 4, 5]]}, {"parts": [[[1, 2]], [[3, 4, 5]]]}),
    "nan_output": ({"x": ROW}, {"nan": [[None] * 4], "minus_inf": [[None] * 4]}),
    "random_output": ({"x": ROW}, None),
    "if_inside_loop": ({"x": ROW, "rising": False}, {"y": [[-0.5, 0.5, 1.5, 2.5]]}),
    "local_function": ({"x": ROW}, PLAIN),
    "empty_node_names": ({"x": ROW}, PLAIN),
    "odd_names": ({"serving_default/入力:0": ROW}, PLAIN),
    "external_data": ({"x": ones(1, 32)}, PLAIN),
}
REFUSALS = {
    "duplicate_node_names": 'both named "layer"',
    "unknown_custom_op": "FancyPool of the domain example.vendor",
    "opset_too_new": "opset 99",
    "ir_too_new": "IR version 99",
    "missing_external_data": "missing_external_data.onnx_data",
    "lfs_pointer": "git lfs pull",
    "truncated_file": "truncated",
    "empty_file": "empty",
}
# What the user is asked for where inputs cannot be generated, and what they then give.
NEEDS = {
    "unknown_rank": ("unknown rank", ("--dim", "x=2x4")),
    "shape_as_input": ("is a shape", ("-i", '{"target_shape": [3, 4]}')),
}
SIZES = {
    "symbolic_dims": {"batch": 1, "seq": 128},
    "expression_dim": {"batch": 1, "past_sequence_length": 16, "past_sequence_length + 1": 17},
    "scalar_input": {},
    "image_needs_real_size": {"batch": 1, "height": 224, "width": 224},
}
BRIEFLY = ("--runs", 2, "--warmup", 0, "--json")


@contextlib.contextmanager
def served(project):
    service = Service(locate(str(project), None), Overrides(), lambda _: None, watch=False)
    service.load()
    with TestClient(make_app(service)) as client:
        yield client


def test_no_model_is_left_out():
    assert {*ANSWERS, *REFUSALS, "slow_loop"} == set(awkward_models.GENERATORS)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_that_runs_is_run_and_served(awkward, name):
    request, expected = ANSWERS[name]
    printed = gpux("run", awkward[name], "-i", json.dumps(request)).json
    with served(awkward[name]) as client:
        answer = client.post("/predict", json=request).json()
        for path in ("/info", "/openapi.json", f"/v2/models/{name}"):
            assert client.get(path).status_code == 200
    assert list(printed) == [port.name for port in read_model(awkward[name]).outputs]
    assert (answer == printed) == (name != "random_output")
    if expected is PLAIN:
        feeds = {key: np.array(value, np.float32) for key, value in request.items()}
        np.testing.assert_allclose([*answer.values()], plain_run(awkward[name], feeds), atol=1e-3)
    elif expected:
        assert answer == expected


@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_that_runs_is_benchmarked_and_profiled(awkward, name):
    words, given = NEEDS.get(name, (None, ()))
    if words:
        assert words in gpux("bench", awkward[name]).err
    odd = {"nan_output": ["reference", "differ"], "random_output": ["nondeterministic"] * 2}
    compared = name in (*odd, "string_io", "float16_io", "zipmap_output", "sequence_output")
    targets = ("-t", "cpu") * (1 + compared)
    rows = gpux("bench", awkward[name], *targets, *given, *BRIEFLY).json["targets"]
    statuses = odd.get(name, ["reference", "match"])[: len(rows)]
    assert [row["error"] or row["parity"]["status"] for row in rows] == statuses
    assert rows[0]["dims"] == SIZES.get(name, rows[0]["dims"])
    assert 0 not in rows[0]["dims"].values()

    kernels = gpux("profile", awkward[name], "-t", "cpu", *given, "--json").json["nodes"]
    assert {kernel["provider"] for kernel in kernels} == {"CPUExecutionProvider"}
    if name in ("odd_names", "empty_node_names"):
        labels = [node.label for node in read_model(awkward[name]).graph.nodes]
        assert sorted(kernel["members"] for kernel in kernels) == sorted([each] for each in labels)


@pytest.mark.parametrize("name", REFUSALS)
def test_a_model_that_cannot_run_is_explained_by_every_command(awkward, name):
    commands = [("bench", "-t", "cpu"), ("profile",), ("run", "-i", ROW), ("serve", "-p", 0)]
    for command, *options in commands:
        done = gpux(command, awkward[name], *options)
        assert done.status == 1
        assert REFUSALS[name] in done.err


def test_sizes_that_do_not_work_are_explained_and_an_empty_past_does(awkward):
    small = gpux("profile", awkward["image_needs_real_size"], "--dim", "height=1")
    assert "raise height with --dim" in small.err
    empty = ("--dim", "past_sequence_length=0", "-t", "cpu", "-t", "cpu")
    rows = gpux("bench", awkward["zero_length_past"], *empty, *BRIEFLY).json["targets"]
    assert rows[1]["parity"]["status"] == "match"


def test_an_endless_model_is_stopped_by_the_timeout(awkward, tmp_path):
    model = tmp_path / "slow.onnx"
    model.write_bytes(awkward["slow_loop"].read_bytes())
    folder = configure(model, runtime={"timeout": 0.2})
    for command, *options in [("bench", "-t", "cpu"), ("profile",), ("run", "-i", ROW)]:
        assert "timeout of 0.2 s" in gpux(command, folder, *options).err
    with served(folder) as client:
        assert client.post("/predict", json=ROW).status_code == 504
