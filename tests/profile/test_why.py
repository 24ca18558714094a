"""Following a target's error to the node that causes it."""

import json
from functools import partial

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper
from runnable_models import F32, I64, configure, layers, node, opened, port, save, scaler
from support import gpux

from gpux_tui import read_model
from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.profile import divergence
from gpux_tui.profile.growth import largest_rise, relative_error
from gpux_tui.profile.observation import observe
from gpux_tui.profile.report import describe_trace
from gpux_tui.session.resolve import typed_target

LOWEST = np.finfo(np.float32).min
WIDE = [[port(name, F32, [8, 64])] for name in "xy"]


def traced(model, target):
    project = opened(model)
    inputs = make_inputs(project, {})
    return divergence.trace(project, typed_target(project, target), inputs, Job())


def why(model, target):
    return json.loads(to_json(traced(model, target).divergence))


def deep(path, noise=0.0, fault=None):
    """Twelve layers. Each weight is off by `noise`, and those of the layer `fault` by far more."""
    random, nodes, weights = np.random.default_rng(0), [], {}
    names = ["x", *(f"h{n}" for n in range(11)), "y"]
    for n in range(12):
        right, wrong = random.normal(size=(2, 64, 64)).astype(np.float32) / 8
        weights[f"w{n}"] = right + np.float32(1 if n == fault else noise) * wrong
        nodes += [
            node("MatMul", [names[n], f"w{n}"], [f"p{n}"], f"/layer{n}/MatMul"),
            node("Tanh", [f"p{n}"], [names[n + 1]], f"/layer{n}/Tanh"),
        ]
    return save(path, nodes, *WIDE, **weights)


@pytest.mark.slow
def test_a_fault_planted_in_one_node_is_traced_to_it(monkeypatch):
    monkeypatch.setattr(divergence, "_BYTES_AT_ONCE", 4 * 16)  # so that it is in the second group
    layers("faulty.onnx", fault=1)
    found = why(layers("m.onnx"), "cpu:model=faulty.onnx")
    assert (found["node"], found["index"], found["error_before"]) == ("/layer1/Add", 4, 0)
    assert found["parity"]["max_abs_error"] == pytest.approx(0.4)


@pytest.mark.slow
def test_rounding_in_the_first_layer_does_not_take_the_blame_for_a_later_fault():
    deep("faulty.onnx", noise=2**-8, fault=7)
    found = why(deep("m.onnx"), "cpu:model=faulty.onnx")
    assert (found["node"], found["is_jump"]) == ("/layer7/MatMul", True)
    assert 0.001 < found["growth"][0]["error"] < found["error_before"] < 0.05 < found["error"]
    shown = gpux("why", "m.onnx", "-t", "cpu:model=faulty.onnx", "--budget", 0.05).out
    assert 'The error jumps at "/layer7/MatMul" (MatMul)' in shown
    assert "/layer11/Tanh" in shown


def test_error_from_every_layer_is_said_to_build_up():
    deep("noisy.onnx", noise=0.01)
    found = traced(deep("m.onnx"), "cpu:model=noisy.onnx")
    assert "builds up over many nodes" in describe_trace(found)[0]


@pytest.mark.slow
def test_a_fault_that_only_a_fusion_has_is_found_though_keeping_tensors_hides_it():
    nodes = [
        node("MatMul", ["x", "w"], ["product"], "project"),
        node("Add", ["product", "bias"], ["wide"], "shift"),
        node("Div", ["wide", "root"], ["scaled"], "/gelu/Div"),
        node("Erf", ["scaled"], ["erf"], "/gelu/Erf"),
        node("Add", ["erf", "one"], ["gate"], "/gelu/Add"),
        node("Mul", ["wide", "gate"], ["gated"], "/gelu/Mul"),
        node("Mul", ["gated", "half"], ["gelu"], "/gelu/Half"),
        node("Neg", ["gelu"], ["y"], "negate"),
    ]
    numbers = {"root": np.sqrt(2), "one": 1, "half": 0.5}
    ports = ([port(name, F32, [1, 8, 64])] for name in "xy")
    weights = {"w": 3 * np.eye(64, dtype="f4"), "bias": np.full(64, 0.1, "f4")}
    model = save(
        "m.onnx", nodes, *ports, **weights, **{k: np.float32(v) for k, v in numbers.items()}
    )
    found = why(
        configure(model, tolerance={"rtol": 0, "atol": 1e-5}),
        "cpu:optimization.enable_gelu_approximation=1",
    )
    assert found["node"].startswith("/gelu/")
    assert found["fused_with"].startswith("/gelu/")
    assert [step["node"] for step in found["growth"]][:2] == ["project", "shift"]


def test_tensors_that_cure_the_fault_or_break_the_load_are_left_out():
    values = [each.outputs[0] for each in read_model(layers("m.onnx")).graph.nodes]
    made_by = {value.name: value.producer.op_type for value in values}
    inner = {op for op in made_by.values() if op != made_by[values[-1].name]}

    def measure(kept, breaks):
        ops = {made_by[value.name] for value in kept if value is not values[-1]}
        if ops & breaks:
            raise RunError("It does not compile.")
        return None if "MatMul" in ops else {value.name: 0.5 for value in kept}

    found = observe(values, values[-1], partial(measure, breaks={"Add"}), Job())
    assert {"MatMul", "Add"} <= inner
    assert set(found.errors) == {
        name for name, op in made_by.items() if op not in {"MatMul", "Add"}
    }
    assert {made_by[value.name] for value in found.cures} == {"MatMul"}
    with pytest.raises(RunError, match="does not compile"):
        observe(values[:-1], values[-1], partial(measure, breaks=set(made_by.values())), Job())


def test_a_target_that_matches_has_no_divergence():
    deep("close.onnx", noise=1e-7)
    assert why(deep("m.onnx"), "cpu:model=close.onnx") is None


def test_values_that_are_not_finite_on_both_sides_are_no_divergence(awkward):
    assert "No node diverges" in describe_trace(traced(awkward["nan_output"], "cpu:threads=1"))[0]


def test_models_with_no_tensor_in_common_cannot_be_traced(awkward):
    with pytest.raises(GpuxError, match="no tensor names in common"):
        traced(scaler("m.onnx"), f"cpu:model={awkward['zipmap_output']}")


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3.3, 4.4, -np.inf], [3, 4, LOWEST], 0.1),
        ([np.nan, 1], [np.nan, 1], 0),
        ([np.nan, 1], [1, 1], 1),
        ([-1e36, -1e36], [0, 0], 1),
        ([1e-9, 0], [0, 0], 0),
    ],
)
def test_the_error_of_a_tensor(actual, expected, error):
    assert relative_error(np.float32(actual), np.float32(expected)) == pytest.approx(
        error, abs=1e-5
    )


@given(st.data(), st.integers(2, 60))
def test_a_lasting_jump_is_named_and_a_passing_spike_is_not(data, length):
    place, spike = data.draw(st.integers(0, length - 1)), data.draw(st.integers(0, length - 1))
    small, large = st.floats(0, 0.01), st.floats(0.5, 1)
    errors = [data.draw(small if n < place else large) for n in range(length)]
    if spike < place - 1:
        errors[spike] = 1
    rise = largest_rise(errors)
    assert (rise.index, rise.is_jump) == (place, True)


@pytest.mark.full
def test_minilms_mask_is_blamed_when_half_precision_spoils_it(minilm):
    """(1 - mask) * lowest is computed as lowest - mask * lowest, with one factor rounded."""
    model = onnx.load(minilm / "onnx/model.onnx")
    nodes = list(model.graph.node)
    made_by = {name: each for each in nodes for name in each.output}
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 2 and tensor.data_type == F32:  # with bfloat16's digits
            rounded = numpy_helper.to_array(tensor).view(np.uint32) & 0xFFFF0000
            tensor.raw_data = rounded.tobytes()
    masking = next(n for n in nodes if n.op_type == "Mul" and made_by[n.input[0]].op_type == "Sub")
    mask, lowest = made_by[masking.input[0]].input[1], masking.input[1]
    model.graph.initializer.append(numpy_helper.from_array(np.float32(3.3895e38), "rounded"))
    place = nodes.index(masking)
    masking.CopyFrom(node("Add", ["product", lowest], masking.output, masking.name))
    model.graph.node.insert(place, node("Mul", [mask, "rounded"], ["product"]))
    onnx.save(model, "half.onnx")
    found = why(minilm / "onnx/model.onnx", "cpu:model=half.onnx")
    assert (found["node"], found["is_jump"], found["constant"]) == (masking.name, True, LOWEST)


def test_a_flipped_label_is_blamed_on_the_scores():
    def classifier(path, noise):
        right, wrong = np.random.default_rng(0).normal(size=(2, 64, 64)).astype("f4")
        nodes = [node("MatMul", ["x", "w"], ["s"], "score"), node("ArgMax", ["s"], ["y"], axis=1)]
        return save(path, nodes, WIDE[0], [port("y", I64, [8, 1])], w=right + noise * wrong)

    classifier("noisy.onnx", np.float32(0.3))
    assert why(classifier("m.onnx", 0), "cpu:model=noisy.onnx")["node"] == "score"
