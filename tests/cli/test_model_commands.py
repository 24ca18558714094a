"""inspect, init, extract, operators and optimize."""

import subprocess
import sys
from pathlib import Path

import awkward_models
import numpy as np
import onnx
import pytest
from onnxruntime.tools.reduced_build_config_parser import parse_config
from small_models import passing, run_plainly, write_model
from support import gpux

from gpux_tui.base.jobs import Job
from gpux_tui.model import extracting
from gpux_tui.model.reading import read_model
from gpux_tui.model.signature.random_inputs import generate_inputs
from gpux_tui.project.info import ModelInfo, model_info
from gpux_tui.project.project import open_project

NO_MODELS = {
    "lfs_pointer": "git lfs pull",
    "truncated_file": "truncated",
    "empty_file": "is empty",
}
SHOWN = {
    "unknown_rank": "rank unknown",
    "scalar_input": "scalar",
    "unnamed_dynamic_dims": "?",
    "zipmap_output": "sequence of map",
    "empty_node_names": "Sin_1",
    "odd_names": "[bold]not bold[/bold]",
    "unknown_custom_op": "Needs a custom-operator library",
    "external_data": "External data: external_data.onnx.data, 2 KB",
    "missing_external_data": "is missing from",
}
CODES = {"unknown_custom_op": ["custom-ops"], "missing_external_data": ["external-data"]}
NO_WEIGHTS = ("traced_shape", "sizes", "trips")
CHAIN = """(float[N,32] x, float[N,32] skip) => (float[N,32] y) {
    a = MatMul(x, v)  b = MatMul(a, w)  c = Add(b, skip)  y = Neg(c)
}"""


def count_nodes(graph):
    bodies = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return len(graph.node) + sum(map(count_nodes, bodies))


@pytest.mark.parametrize(
    "name", [name for name in awkward_models.GENERATORS if name not in NO_MODELS]
)
@pytest.mark.slow
def test_awkward_models_are_inspected_and_get_a_config(awkward, name):
    path = awkward[name]
    graph = onnx.load(path, load_external_data=False).graph
    weights = {weight.name: int(np.prod(weight.dims)) for weight in graph.initializer}
    found = gpux("inspect", path, "--json", "--nodes").json
    assert found["node_count"] == len(found["nodes"]) == count_nodes(graph)
    assert found["parameters"] == sum(n for w, n in weights.items() if w not in NO_WEIGHTS)
    inputs = [port.name for port in graph.input if port.name not in weights]
    assert [port["name"] for port in found["inputs"]] == inputs
    assert SHOWN.get(name, "multiply-accumulates") in gpux("inspect", path, "--nodes").out

    assert gpux("init", path).status == 0
    for project in (path, "."):
        diagnostics = gpux("validate", project, "--json").json["diagnostics"]
        assert [each["code"] for each in diagnostics] == CODES.get(name, [])


@pytest.mark.parametrize("name", NO_MODELS)
@pytest.mark.parametrize("command", ["inspect", "validate", "init"])
def test_a_file_that_is_no_model_gets_one_sentence(awkward, command, name):
    outcome = gpux(command, awkward[name])
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert NO_MODELS[name] in outcome.err
    assert not Path("gpux.yml").exists()


def test_inspect_has_gpuxs_keys(digits):
    found = gpux("inspect", "digits", "--json-output", "--dim", "batch=2").json
    assert found["macs"] == 2 * gpux("inspect", "-m", digits / "model.onnx", "--json").json["macs"]
    assert found["size_bytes"] == (digits / "model.onnx").stat().st_size
    assert found["inputs"][0]["shape"] == ["batch", 1, 8, 8]
    assert found["outputs"][0]["labels"] == list("0123456789")
    assert found.keys() >= {"name", "version", "format", "path", "size_mb", "metadata", "opset"}
    assert "No node matches" in gpux("inspect", digits, "--find", "nothing").out


@pytest.mark.parametrize("flags", [["--dim", "batch=8"], ["--nodes"], ["--find", "Conv"]])
def test_a_flag_for_models_inspects_the_project_here(digits, monkeypatch, flags):
    assert "There is no gpux.yml" in gpux("inspect", *flags).err
    monkeypatch.chdir(digits)
    assert gpux("inspect", *flags, "--json").json == gpux("inspect", ".", *flags, "--json").json


def test_bare_inspect_shows_the_providers_also_in_a_project(digits, monkeypatch):
    monkeypatch.chdir(digits)
    assert "providers" in gpux("inspect", "--json").json


def test_model_info_is_saved_and_loaded(digits):
    info = model_info(open_project("digits", Job()))
    info.save("info.json")
    assert ModelInfo.load("info.json") == info


def test_init_replaces_a_config_only_when_forced():
    Path("gpux.yaml").write_text("mine")
    assert gpux("init", passing("float[1]")).status == 1
    assert Path("gpux.yaml").read_text() == "mine"
    assert gpux("init", "model.onnx", "--force").status == gpux("validate").status == 0
    assert not Path("gpux.yml").exists()


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "gpux_tui", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "onnx", "onnxruntime", "textual", "fastapi", "pydantic"}


@pytest.mark.parametrize("one_file_bytes", [2**30, 0])
def test_the_two_halves_of_a_model_give_its_answer(monkeypatch, one_file_bytes):
    monkeypatch.setattr(extracting, "_ONE_FILE_BYTES", one_file_bytes)
    path = write_model(CHAIN, v=(32, 32), w=(32, 32))
    assert gpux("extract", path, "--to", "a", "-o", "head.onnx", "--json").json["inputs"] == ["x"]
    assert (
        "3 nodes, with the inputs a, skip"
        in gpux("extract", "--from", "a", path, "-o", "tail.onnx").out
    )
    assert read_model("tail.onnx").parameters == 32 * 32
    assert Path("tail.onnx.data").exists() == (not one_file_bytes)
    feeds = generate_inputs(read_model(path), {"N": 3})
    middle = run_plainly("head.onnx", {"x": feeds["x"]})
    found = run_plainly("tail.onnx", {**middle, "skip": feeds["skip"]})
    np.testing.assert_allclose(found["y"], run_plainly(path, feeds)["y"], rtol=1e-5)


@pytest.mark.parametrize("name", ["if_inside_loop", "local_function", "external_data"])
def test_a_part_takes_along_what_it_needs(awkward, name):
    model = read_model(awkward[name], {})
    feeds = generate_inputs(model, model.dims)
    part = extracting.extract(model, [], [], Path("part.onnx"))
    np.testing.assert_equal(run_plainly(part.path, feeds), run_plainly(model.path, feeds))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--to skipp -o part.onnx", 'Did you mean "skip"'),
        ("--from c --to a -o part.onnx", "does not separate"),
        ("--to a -o model.onnx", "the model itself"),
    ],
)
def test_cuts_that_are_refused(arguments, message):
    path = write_model(CHAIN, v=(32, 32), w=(32, 32))
    before = path.read_bytes()
    assert message in gpux("extract", path, *arguments.split()).err
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_onnx_runtimes_own_parser_reads_the_operators():
    text = """(int32[2] x) => (float[2] y) {
        g = Gather(w, x)  c = Cast<to=1>(g)  e = com.microsoft.Gelu(c)  y = local.Twice(e)
    }
    <domain: "local", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }"""
    path = write_model(text, w=np.ones(4, np.float64))
    Path("ops.config").write_text(gpux("operators", path).out)
    required, types = parse_config("ops.config", enable_type_reduction=True)
    assert required == {"ai.onnx": {21: {"Gather", "Cast", "Add"}}, "com.microsoft": {1: {"Gelu"}}}
    lines = "\n".join(types.get_cpp_entries())
    assert "Gather, Input, 0, double" in lines
    assert "Gather, Input, 1, int32_t" in lines
    assert "Cast, Output, 0, float" in lines
    assert types.is_typed_registration_needed("ai.onnx", "Add", "float")
    assert "{" not in gpux("operators", path, "--no-types").out


def test_optimize_counts_the_nodes_beside_the_originals():
    path = write_model("(float[1] x) => (float[1] y) { a = Identity(x) y = Neg(a) }")
    found = gpux("optimize", path, "-o", "small.onnx", "--json").json
    assert (found["original_ops"], found["ops"]) == ({"Identity": 1, "Neg": 1}, {"Neg": 1})
    assert run_plainly("small.onnx", {"x": np.ones(1, np.float32)})["y"] == -1
