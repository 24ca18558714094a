"""Sorting differences between kernels, on times that are given."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runnable_models import layers

from gpux_tui import read_model
from gpux_tui.bench.results import RaceRow
from gpux_tui.causes.changes import Change
from gpux_tui.causes.cutting import cut_by_work, signature, work_name
from gpux_tui.causes.differences import CALL, KernelTimes, find_differences, total_ms
from gpux_tui.causes.explanation import Explanation, Timing
from gpux_tui.causes.recording import merge_runs, overhead_per_call
from gpux_tui.causes.report import closing_lines
from gpux_tui.causes.splitting import Split
from gpux_tui.causes.step_causes import causes_of
from gpux_tui.causes.steps import Stage, Step
from gpux_tui.engine.spec import CPU
from gpux_tui.profile.attribution import Kernel
from gpux_tui.profile.events import read_timings
from gpux_tui.providers.targets import parse_target

GPU = "WebGpuExecutionProvider"


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return read_model(layers(tmp_path_factory.mktemp("causes") / "m.onnx")).with_dims({}).graph


def kernel(op, time_ms, *members, provider=CPU):
    return Kernel(op, op, provider, time_ms, list(members))


def unfused(graph, provider=CPU):
    return [kernel(node.op_type, 1, node, provider=provider) for node in graph.nodes]


def causes(graph, before, after, kind="model", target="cpu", delta_ms=None, **traits):
    times = KernelTimes(CPU, before), KernelTimes(traits.pop("provider", CPU), after, **traits)
    counterparts = {node: [node] for node in graph.nodes}
    split = Split(*times, counterparts, find_differences(*times, counterparts))
    stages = [Stage(parse_target(text), RaceRow(target=text)) for text in ("cpu", target)]
    after_ms = total_ms(before) + delta_ms if delta_ms else total_ms(after)
    change = Change(kind, "x=1", stages[1].target)
    return causes_of(Step(*stages, [change], total_ms(before), after_ms, "slower"), [split])


def summary(found):
    return [(cause.kind, cause.name, round(cause.delta_ms, 6)) for cause in found]


def test_added_kernels_and_conversions_are_told_apart(graph):
    added = [kernel("Sin", 2), kernel("QuantizeLinear", 2), kernel("DequantizeLinear", 1)]
    assert summary(causes(graph, unfused(graph), unfused(graph) + added)) == [
        ("conversion", "QuantizeLinear", 3),
        ("extra", "Sin", 2),
    ]


def test_a_slower_kernel_is_named_with_its_node_and_noise_is_not(graph):
    after = unfused(graph)
    after[3].time_ms = 3
    for each in after[1::3]:
        each.time_ms = 1.04
    (cause,) = causes(graph, unfused(graph), after)
    assert summary([cause]) == [("kernel", "MatMul", 2)]
    assert '"/layer1/MatMul"' in cause.message


@pytest.mark.parametrize(
    ("change", "kind"), [("model", "fusion"), ("option", "fusion"), ("optimization",) * 2]
)
def test_a_lost_fusion(graph, change, kind):
    fused = [kernel("FusedGemm", 2, *graph.nodes[start : start + 3]) for start in (0, 3, 6)]
    (cause,) = causes(graph, fused, unfused(graph), change)
    assert (cause.kind, cause.delta_ms) == (kind, 3)
    assert "A fusion was lost: FusedGemm ×3 became " in cause.message


def test_a_quantized_product_is_no_fusion(graph):
    after = [kernel("DynamicQuantizeMatMul", 5, *graph.nodes[:2]), *unfused(graph)[2:]]
    found = causes(graph, unfused(graph), after, "variant")
    assert summary(found) == [("replaced", "DynamicQuantizeMatMul", 3)]


def test_a_fallback_has_its_copies_but_not_the_time_that_its_nodes_took_before(graph):
    after = unfused(graph, GPU)
    after[2] = kernel("Tanh", 2, graph.nodes[2])
    after += [kernel(op, 1.5, provider=GPU) for op in ("MemcpyToHost", "MemcpyFromHost")]
    (cause,) = causes(graph, unfused(graph), after, "provider", "webgpu", provider=GPU)
    assert summary([cause]) == [("fallback", "Tanh", 4)]
    assert "WebGPU leaves Tanh ×1 to the CPU, with 2 copies (3 ms)" in cause.message


@pytest.mark.parametrize(("float_ms", "gains_nothing"), [(6, True), (12, False)])
def test_integer_products_are_held_against_their_float_form(graph, float_ms, gains_nothing):
    before = [kernel("MatMulIntegerToFloat", 1, graph.nodes[0])]
    after = [
        kernel("MatMulInteger", 6, graph.nodes[0], provider=GPU),
        kernel(CALL, 1, provider=GPU),
    ]
    traits = {"provider": GPU, "in_pieces": True, "float_ms": {"MatMulInteger": float_ms}}
    found = causes(graph, before, after, "provider", "openvino", **traits)
    assert summary(found) == [("kernel", "MatMulInteger", 5), ("overhead", "each call", 1)]
    assert ("gains nothing from 8 bits" in found[0].message) == gains_nothing


def test_causes_are_not_stretched_to_the_raced_difference(graph):
    found = causes(graph, unfused(graph), [*unfused(graph), kernel("Sin", 2)], delta_ms=5)
    explanation = Explanation("b", "a", {}, Timing(9, 14, "slower"), found)
    assert explanation.unexplained_ms == 3
    assert "+3 ms (60%) is unexplained" in closing_lines(explanation)[0]


@given(st.data())
def test_every_kernel_is_in_one_difference(graph, data):
    def side():
        ops = st.sampled_from(["MatMul", "QGemm", "Add", "Cast", "Transpose", "MemcpyToHost"])
        providers = st.sampled_from([CPU, GPU])
        drawn = data.draw(st.lists(st.tuples(ops, providers), min_size=1, max_size=8))
        kernels = [kernel(op, 1, provider=provider) for op, provider in drawn]
        for node in data.draw(st.lists(st.sampled_from(graph.nodes), unique=True)):
            kernels[data.draw(st.integers(0, len(kernels) - 1))].members.append(node)
        return KernelTimes(data.draw(providers), kernels, data.draw(st.booleans()))

    before, after = side(), side()
    found = find_differences(before, after, {node: [node] for node in graph.nodes})
    for name, times in (("before", before), ("after", after)):
        listed = [id(each) for difference in found for each in getattr(difference, name)]
        assert sorted(listed) == sorted(map(id, times.kernels))


@pytest.mark.parametrize(("plain_ms", "overhead_ms"), [(11.96, 0.01), (13, 0), (2, 0.02)])
def test_the_profilers_overhead_is_shared_by_calls_within_bounds(plain_ms, overhead_ms):
    kernels = [(kernel("MatMul", 11), 2), (kernel("Reshape", 1), 2)]
    assert overhead_per_call(kernels, plain_ms) == pytest.approx(overhead_ms)


def test_a_generations_calls_count_as_one_run():
    events = []
    for start in range(0, 12_000, 2000):
        events.append({"name": "model_run", "ts": start, "dur": 1500})
        details = {"op_name": "Add", "provider": CPU}
        call = {"cat": "Node", "name": "a_kernel_time", "args": details}
        events.append({**call, "ts": start + 1, "dur": 1000})
    timings = read_timings(merge_runs(events, 2))
    assert (timings.kernels[0].time_ms, timings.run_times_ms) == (3, [5.5, 5.5])


def test_like_layers_are_cut_into_like_pieces(graph):
    cut = cut_by_work(graph, left_out=[graph.nodes[-1]], unmatched=[])
    assert [work_name(members) for _, members in cut] == ["MatMul", "Tanh"] * 2 + ["MatMul"]
    assert [len(members) for _, members in cut] == [2, 1, 2, 1, 2]
    assert [piece.outputs[0].name for piece, _ in cut] == ["s0", "h0", "s1", "h1", "s2"]
    assert len({signature(piece, graph) for piece, _ in cut}) == 2
