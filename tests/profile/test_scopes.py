"""Dividing a model into scopes, and timing those as pieces."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from runnable_models import F32, layers, node, opened, plain_run, port, save
from support import gpux

from gpux_tui import read_model
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.model.extracting import save_nodes
from gpux_tui.profile.pieces import cut_into_pieces, declare_input
from gpux_tui.profile.profiler import profile
from gpux_tui.profile.report import describe_scope_timing
from gpux_tui.profile.scope_times import ScopeTimes
from gpux_tui.profile.scoping import Scoping
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.ui.panes.explorer.survey import Survey


def chain(names, op="Sin"):
    tensors = ["x", *(f"t{index}" for index in range(len(names) - 1)), "y"]
    return [node(op, [tensors[i]], [tensors[i + 1]], name) for i, name in enumerate(names)]


def scopes_of(nodes, **weights):
    graph = read_model(save("m.onnx", nodes, **weights)).declared_graph
    scopes = Scoping(graph).assign(graph)
    return [scopes[each] for each in graph.nodes]


def test_a_transformer_is_divided_at_its_layers_however_deep_they_are():
    names = ["/0/net/embed/norm/a", "/0/net/mask"]
    for layer in range(2):
        names += [f"/0/net/stack/layer.{layer}/fc{n}/{part}" for n in (1, 2) for part in "abc"]
    found = scopes_of(chain([*names, "/1/pool", "/last"]))
    layer_scopes = ["0/net/stack/layer.0"] * 6 + ["0/net/stack/layer.1"] * 6
    assert found == ["0/net/embed", "0/net", *layer_scopes, "1", "(top)"]


def test_a_node_with_no_scope_joins_its_user_and_a_lone_activation_its_producer():
    nodes = chain(["/a/one", "/relu/Relu", "made_by_a_tool", "/b/one", "/b/two"])
    nodes[1].op_type = "Relu"
    assert scopes_of(nodes) == ["a", "a", "b", "b", "b"]


def test_a_graph_without_scopes_is_cut_before_its_products():
    nodes = chain([""] * 12)
    for index in (0, 2, 7):
        nodes[index].op_type = "MatMul"
        nodes[index].input.append("w")
    runs = dict.fromkeys(scopes_of(nodes, w=np.eye(4, dtype=np.float32)))
    assert list(runs)[:2] == ["MatMul_0 to Sin_1", "MatMul_2 to Sin_6"]


@settings(max_examples=15)
@given(st.data())
def test_pieces_that_run_in_turn_give_the_models_answer(data):
    tensors = ["x", "w"]
    nodes = []
    for index in range(data.draw(st.integers(1, 8))):
        inputs = [data.draw(st.sampled_from(tensors)) for _ in range(2)]
        name = f"/{data.draw(st.sampled_from('abc'))}/n{index}"
        nodes.append(node(data.draw(st.sampled_from(["Add", "Sub"])), inputs, [f"t{index}"], name))
        tensors.append(f"t{index}")
    nodes.append(node("Sum", ["x", *tensors[-3:]], ["y"], "/a/last"))
    path = save("m.onnx", data.draw(st.permutations(nodes)), w=np.arange(4, dtype=np.float32))
    model = read_model(path)
    values = {"x": np.full((2, 4), 10, np.float32)}
    (expected,) = plain_run(path, values)

    graph = model.declared_graph
    for piece in cut_into_pieces(model, Scoping(graph).assign(graph)):
        feeds = {value.name: values[value.name] for value in piece.inputs}
        inputs = [declare_input(value, feeds[value.name]) for value in piece.inputs]
        save_nodes(model, piece.nodes, inputs, piece.outputs, path.with_name("piece.onnx"))
        names = [value.name for value in piece.outputs]
        values.update(zip(names, plain_run("piece.onnx", feeds), strict=True))
    np.testing.assert_array_equal(values["y"], expected)


def test_a_quantized_tensor_is_dequantized_in_the_piece_that_uses_it():
    nodes = [
        node("QuantizeLinear", ["x", "scale"], ["q"], "/a/quantize"),
        node("DequantizeLinear", ["q", "scale"], ["d"], "/a/dequantize"),
        node("Sin", ["d"], ["y"], "/b/sin"),
    ]
    model = read_model(save("m.onnx", nodes, scale=np.float32(1)))
    graph = model.declared_graph
    pieces = cut_into_pieces(model, Scoping(graph).assign(graph))
    operators = [[each.op_type for each in piece.nodes] for piece in pieces]
    assert operators == [["QuantizeLinear"], ["DequantizeLinear", "Sin"]]


@pytest.fixture
def compiling_cpu(monkeypatch):
    monkeypatch.setitem(PROVIDERS, "cpu", replace(PROVIDERS["cpu"], compiles=True))


def test_a_compiling_provider_is_timed_in_pieces_which_the_tree_shows(compiling_cpu):
    project = opened(layers("m.onnx"))
    survey = Survey(project.model)
    found = profile(project, CPU_TARGET, make_inputs(project, {}), Job(), survey.model.graph)
    assert found.to_json()["scope_timing"]["method"] == "pieces"
    assert list(found.scopes.times_ms) == ["layer0", "layer1", "layer2"]
    assert {step.name: step.work.total_macs for step in found.limit.steps} == {
        f"layer{n}": 16 for n in range(3)
    }
    survey.set_profiles([found])
    in_tree = [survey.time_of(scope, 0) for scope in survey.timed_scopes()]
    assert in_tree == list(found.scopes.times_ms.values())
    assert survey.time_of(survey.root, 0) == pytest.approx(sum(in_tree))


@pytest.mark.slow
def test_a_model_that_cannot_be_cut_still_gets_its_profile(compiling_cpu):
    nodes = [
        node("SequenceConstruct", ["x", "x"], ["both"], "/a/pack"),
        node("ConcatFromSequence", ["both"], ["y"], "/b/join", axis=0),
    ]
    found = gpux("profile", save("m.onnx", nodes, outputs=[port("y", F32, None)]), "--json").json
    assert [scope["name"] for scope in found["scopes"]] == ["(whole model)"]
    assert '"both" passes between scopes' in found["scope_timing"]["problem"]


def test_the_layers_inside_a_branch_are_scopes():
    body = chain([f"/layer.{layer}/{part}" for layer in range(2) for part in "abc"])
    body[-1].output[0] = "out"
    branch = helper.make_graph(body, "branch", [], [port("out", F32, None)])
    choice = node("If", ["go"], ["y"], then_branch=branch, else_branch=branch)
    graph = read_model(save("m.onnx", [choice], go=True)).declared_graph
    assert set(Scoping(graph).assign(graph).values()) == {"(top)", "layer.0", "layer.1"}


@pytest.mark.parametrize(("whole_ms", "words"), [(4, "100%"), (2, "too high"), (8, "too low")])
def test_the_pieces_are_compared_with_the_whole(whole_ms, words):
    (text,) = describe_scope_timing(ScopeTimes("pieces", {"a": 1, "b": 3}, whole_ms))
    assert words in text
    assert ("too" in text) == (whole_ms != 4)
