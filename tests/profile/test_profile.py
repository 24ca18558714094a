"""Time by node, and the node at which an answer goes wrong."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from runnable_models import layers, node, opened, plain_run, save
from support import gpux

from gpux_tui import read_model
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.profile.alignment import align_groups, align_kernels
from gpux_tui.profile.attribution import Kernel, attribute
from gpux_tui.profile.events import read_timings
from gpux_tui.profile.profiler import profile, save_optimized
from gpux_tui.profile.report import group_rows
from gpux_tui.providers.targets import CPU_TARGET, parse_target
from gpux_tui.ui.panes.explorer.survey import Survey
from gpux_tui.ui.panes.explorer.views import hot_view, operator_view
from gpux_tui.workers.session import PlacedNode


def test_every_node_is_charged_to_one_kernel_and_a_fusion_is_marked_as_a_guess():
    model = layers("m.onnx")
    targets = ("-t", "cpu:optimize=none", "-t", "cpu")
    exact = gpux("profile", model, *targets, "--json", "--trace", "trace.json").json
    (fused,) = exact["others"]
    names = sorted(each.name for each in read_model(model).graph.nodes)
    assert exact["placement"] == {"CPUExecutionProvider": 9}
    assert all(each["members"] == [each["name"]] and not each["guess"] for each in exact["nodes"])
    assert sum(exact["by_op"].values()) == pytest.approx(exact["total_ms"])
    assert set(exact["by_scope"]) == {"layer0", "layer1", "layer2"}

    for found in (exact, fused):
        assert [scope["name"] for scope in found["scopes"]] == ["layer0", "layer1", "layer2"]
        assert sum(each["time_ms"] for each in found["scopes"]) == pytest.approx(found["total_ms"])
        assert found["limit"]["macs"] == 3 * 16

    assert len(fused["nodes"]) < 9
    assert sorted(name for each in fused["nodes"] for name in each["members"]) == names
    for kernel in fused["nodes"]:
        assert len({name.split("/")[1] for name in kernel["members"]}) == 1
        assert kernel["guess"] == (len(kernel["members"]) > 1)
    events = json.loads(Path("trace.json").read_bytes())["traceEvents"]
    assert len(events) == 1 + 9


def test_the_sample_is_profiled_where_its_config_runs_it(digits):
    done = gpux("profile", digits, "--dim", "batch=2")
    assert done.status == 0
    assert "batch=2" in done.out
    assert "Node times add up to" in done.out
    assert "Conv" in done.out
    assert "of this machine's limit" in done.out


def test_a_loop_is_not_charged_with_the_time_of_its_body():
    def call(name, op, start, duration):
        details = {"op_name": op, "provider": "CPU"}
        head = {"cat": "Node", "name": f"{name}_kernel_time", "args": details}
        return {**head, "ts": start, "dur": duration}

    events = []
    for start, scale in ((0, 9), (10_000, 1), (20_000, 1)):  # the first is warm-up
        events += [
            {"name": "model_run", "ts": start, "dur": 1000 * scale},
            call("work", "Cos", start + 10, 300),
            call("work", "Cos", start + 400, 300),
            call("repeat", "Loop", start + 1, 800 * scale),
            call("after", "Relu", start + 900 * scale, 50),
        ]
    timings = read_timings(events)
    times = {kernel.name: kernel.time_ms for kernel in timings.kernels}
    assert times == {"repeat": 0.2, "work": 0.6, "after": 0.05}
    assert timings.run_times_ms == [1, 1]
    with pytest.raises(GpuxError, match="more kernel calls"):
        read_timings([])


def test_a_compiled_partition_has_one_time_for_its_members():
    graph = read_model(layers("m.onnx")).declared_graph
    *taken, last = graph.nodes
    placed = [PlacedNode("TRT", each.name, each.op_type) for each in taken]
    whole, copy, rest = kernels = [
        Kernel("TRT_0", "TRT_0", "TRT"),
        Kernel("Memcpy", "MemcpyToHost", "TRT"),
        Kernel(last.name, "Tanh", "CPU"),
    ]
    attribute(kernels, graph, None, placed, "TRT")
    assert (whole.members, whole.owner, whole.label) == (taken, None, "a partition of 8 nodes")
    assert (copy.members, copy.label) == ([], "Memcpy")
    assert (rest.owner, rest.label) == (last, "/layer2/Tanh")


def test_a_partition_counts_the_nodes_that_the_runtime_made():
    graph = read_model(layers("m.onnx")).declared_graph
    names = [graph.nodes[2].name, "/layer1/MatMul/MatMulAddFusion", ""]
    kernel = Kernel("TRT_0", "TRT_0", "TRT")
    attribute([kernel], graph, None, [PlacedNode("TRT", name, "Op") for name in names], "TRT")
    assert (kernel.members, kernel.label) == ([graph.nodes[2]], "a partition of 3 nodes")


def test_the_weights_of_an_optimized_graph_never_replace_the_models_own():
    model = onnx.load(layers("m.onnx"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="o.onnx.data", size_threshold=0)
    weights = Path("o.onnx.data").read_bytes()
    with pytest.raises(GpuxError, match="external weights"):
        save_optimized(opened("m.onnx"), CPU_TARGET, Path("o.onnx"), Job())
    assert Path("o.onnx.data").read_bytes() == weights


def test_the_optimized_graph_is_saved_and_gives_the_same_answer():
    model, feeds = layers("m.onnx"), {"x": np.ones((2, 4), np.float32)}
    save_optimized(opened(model), CPU_TARGET, Path("fast.onnx"), Job())
    assert read_model("fast.onnx").node_count < 9
    np.testing.assert_allclose(plain_run("fast.onnx", feeds), plain_run(model, feeds), atol=1e-6)
    with pytest.raises(GpuxError):
        save_optimized(opened(model), CPU_TARGET, model, Job())


def test_an_unnamed_node_after_a_constant_keeps_its_place():
    constant = node("Constant", [], ["c"], value_float=2.0)
    nodes = [constant, node("Sin", ["x"], ["s"]), node("Pow", ["s", "c"], ["y"])]
    model = save("m.onnx", nodes)
    found = gpux("profile", model, "-t", "cpu:optimize=none", "--json").json
    labels = {each.op_type: [each.label] for each in read_model(model).graph.nodes[1:]}
    assert {each["op"]: each["members"] for each in found["nodes"]} == labels
    assert not any(each["guess"] for each in found["nodes"])


@pytest.mark.slow
def test_each_target_keeps_all_of_its_time_beside_another():
    project = opened(layers("m.onnx"))
    inputs = make_inputs(project, {})
    targets = ("cpu", "cpu:optimize=none", "cpu:variant=int8-narrow,optimize=none")
    survey = Survey(project.model)
    profiles = [
        profile(project, parse_target(text), inputs, Job(), survey.model.graph) for text in targets
    ]
    survey.set_profiles(profiles)
    totals = pytest.approx([each.total_ms for each in profiles])
    by_operator = align_groups(profiles, "operator")
    for rows in (by_operator.values(), [row.times for row in align_kernels(profiles)]):
        assert [sum(filter(None, column)) for column in zip(*rows, strict=True)] == totals
    root = survey.layout(survey.model.graph).root
    assert [survey.time_of(root, which) for which in range(3)] == totals

    for view, column in ((operator_view(survey), 0), (hot_view(survey), 1)):
        listed = {str(view.row(index)[column]) for index in range(len(view.items))}
        assert "DynamicQuantizeLinear" in listed
    assert by_operator["MatMulInteger"][:2] == [None, None]
    assert "MatMulInteger" in operator_view(survey).items
    assert group_rows(profiles, "operator", 1)[-1][0] == f"{len(by_operator) - 1} more"
