"""The work that a run needs, the machine's peaks, and the share of the limit."""

import itertools
import time
from collections import Counter

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from runnable_models import BOOL, F32, I64, layers, node, opened, port, save
from support import gpux

from gpux_tui import read_model
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.profile.limit import measuring, peaks, probes
from gpux_tui.profile.limit.counting import count_graph
from gpux_tui.profile.limit.describing import describe_limit, roofline_chart, tuning_advice
from gpux_tui.profile.limit.peaks import Peaks, find_peaks
from gpux_tui.profile.limit.roofline import Limit, judge_step
from gpux_tui.profile.limit.work import Arithmetic, Work
from gpux_tui.providers.targets import parse_target
from gpux_tui.session.planning import make_plan
from gpux_widgets.charts import draw

MB = 2**20
FP32, INT8 = Arithmetic("fp32"), Arithmetic("int8")
PEAKS = Peaks(
    {
        "fp32": {"product": 1e9, "convolution": 2e9},
        "int8": {"product": 4e9, "convolution": 4.2e9},
        "int4": {"product": 5e8},
        "memory": {str(MB): 3e9, str(4 * MB): 4e9, str(64 * MB): 1e9},
    }
)
ANY_Y = [port("y", F32, None)]


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def counted(nodes, inputs=None, **weights):
    path = save("m.onnx", nodes, inputs or [port("x", F32, [2, 4])], ANY_Y, **weights)
    run, _ = count_graph(read_model(path, {}).graph)
    return run


def test_folded_dead_and_repeated_products_are_not_counted():
    nodes = [
        node("MatMul", ["w", "w"], ["folded"]),
        node("MatMul", ["x", "w"], ["unused"]),
        node("MatMul", ["x", "folded"], ["a"]),
        node("MatMul", ["x", "folded"], ["b"]),
        node("Add", ["a", "b"], ["y"]),
    ]
    run = counted(nodes, w=ones(4, 4))
    assert run.total.macs == {FP32: 2 * 4 * 4}
    assert run.needed_bytes(halves_weights=False) == 32 + 64 + 32
    assert run.needed_bytes(halves_weights=True) == 32 + 32 + 32


def test_a_gather_reads_only_its_rows():
    ids = [port("ids", I64, [3])]
    run = counted([node("Gather", ["table", "ids"], ["y"])], ids, table=ones(1000, 8))
    assert run.needed_bytes(halves_weights=False) == 3 * 8 + 2 * 3 * 8 * 4


def test_each_product_has_its_own_precision_and_weights_keep_their_stored_size():
    nodes = [
        node("QuantizeLinear", ["x", "scale"], ["q"]),
        node("DequantizeLinear", ["q", "scale"], ["d"]),
        node("DequantizeLinear", ["narrow", "scale"], ["weight"]),
        node("MatMul", ["d", "weight"], ["p"]),
        node("MatMul", ["p", "wide"], ["y"]),
    ]
    run = counted(nodes, scale=np.float32(1), narrow=ones(4, 100, dtype=np.int8), wide=ones(100, 1))
    assert run.total.macs == {INT8: 800, FP32: 200}
    assert run.needed_bytes(halves_weights=False) == 32 + 4 + (400 + 4) + 400 + 8


@settings(max_examples=25)
@given(*[st.integers(1, 3)] * 3, st.integers(0, 3), st.integers(0, 3), st.integers(7, 10))
def test_products_with_padding_are_not_counted(kernel, stride, dilation, before, after, size):
    settings = {"strides": [stride], "dilations": [dilation], "pads": [before, after]}
    conv = node("Conv", ["x", "w"], ["y"], **settings)
    run = counted([conv], [port("x", F32, [1, 1, size])], w=ones(1, 1, kernel))
    starts = range(-before, size + after - dilation * (kernel - 1), stride)
    taps = [start + tap * dilation for start, tap in itertools.product(starts, range(kernel))]
    assert run.total.total_macs == sum(0 <= tap < size for tap in taps)


def branch(name, count):
    tensors = ["x", *(f"{name}{index}" for index in range(count))]
    nodes = [node("MatMul", [a, "w"], [b]) for a, b in itertools.pairwise(tensors)]
    return helper.make_graph(nodes, name, [], [port(tensors[-1], F32, [2, 4])])


def loop(source):
    body = helper.make_graph(
        [node("Identity", ["on"], ["still_on"]), node("MatMul", ["held", "w"], ["next"], "step")],
        "body",
        [port("i", I64, []), port("on", BOOL, []), port("held", F32, [2, 4])],
        [port("still_on", BOOL, []), port("next", F32, [2, 4])],
    )
    return node("Loop", ["trips", "", source], ["y"], body=body)


def test_work_that_depends_on_the_data_is_left_out_and_said_to_be():
    x = port("x", F32, [2, 4])
    choice = node("If", ["go"], ["y"], then_branch=branch("a", 3), else_branch=branch("b", 1))
    cases = [
        counted([choice], [x, port("go", BOOL, [])], w=ones(4, 4)),
        counted([loop("x")], trips=np.int64(5), w=ones(4, 4)),
        counted([loop("x")], [x, port("trips", I64, [])], w=ones(4, 4)),
        counted([node("Unique", ["x"], ["u"]), node("MatMul", ["u", "u"], ["y"])]),
    ]
    found = [(run.total.total_macs, run.total.left_out) for run in cases]
    assert found == [(32, 1), (5 * 32, 0), (0, 1), (0, 1)]


def test_a_profile_counts_the_branch_and_the_passes_that_ran():
    choice = node("If", ["go"], ["z"], then_branch=branch("a", 3), else_branch=branch("b", 1))
    inputs = [port("x", F32, [2, 4]), port("go", BOOL, [])]
    model = save("m.onnx", [choice, loop("z")], inputs, ANY_Y, w=ones(4, 4), trips=np.int64(5))
    given_input = '{"x": [[1, 1, 1, 1], [1, 1, 1, 1]], "go": true}'
    found = gpux("profile", model, "-i", given_input, "--json").json
    limit = found["limit"]
    assert (limit["macs"], limit["nodes_left_out"]) == ((3 + 5) * 32, 0)
    assert limit["share"] == pytest.approx(limit["limit_ms"] / limit["time_ms"])
    assert (limit["peak_macs_per_s"], limit["peak_bytes_per_s"]) == pytest.approx((1e13, 1e12))
    assert {kernel["bound"] for kernel in found["nodes"]} == {"overhead"}


def test_a_peak_is_the_best_that_the_provider_can_do_with_that_work():
    assert PEAKS.macs_per_s(FP32) == 1e9  # The convolutions have a shortcut of their own.
    assert PEAKS.macs_per_s(Arithmetic("fp32", is_convolution=True)) == 2e9
    assert PEAKS.macs_per_s(INT8) == 4.2e9
    assert PEAKS.macs_per_s(Arithmetic("int4")) == 1e9
    assert [PEAKS.bytes_per_s(size * MB) for size in (0, 100, 128)] == [4e9, 4e9, 1e9]


@pytest.mark.parametrize(
    ("work", "time_ms", "bound"),
    [
        (Work(Counter({FP32: 10**6}), 10**6), 2, "compute"),
        (Work(Counter({INT8: 10**6}), 10**6), 2, "memory"),
        (Work(Counter({FP32: 10**6}), 10**6), 50, "overhead"),
        (Work(moved_bytes=100), 0.0001, "overhead"),
        (Work(moved_bytes=100, left_out=1), 2, "compute"),
    ],
)
def test_a_step_is_bound_by_what_takes_longest(work, time_ms, bound):
    assert judge_step("step", time_ms, work, PEAKS, 0).bound == bound


def test_the_share_adds_up_precisions_and_is_never_clamped():
    work = Work(Counter({FP32: 10**6, INT8: 4_200_000}), 10**5, 10)
    steps = (
        judge_step("product", 1, work, PEAKS, 0),
        judge_step("relu", 3, Work(moved_bytes=MB, elements=1000), PEAKS, 0),
    )
    far, near, beyond = (Limit(PEAKS, work, 1000, ms, steps=steps) for ms in (8, 2.5, 1))
    assert [far.share, near.share, beyond.share] == pytest.approx([0.25, 0.8, 2])
    assert far.peak_macs_per_s == pytest.approx(2.6e9)
    assert far.time_shares == {"compute": 0.25, "memory": 0.75, "overhead": 0}
    assert "moving tensors" in tuning_advice(far)
    assert "at most 20%" in tuning_advice(near)
    assert "more threads" in tuning_advice(Limit(PEAKS, work, 1000, 2.5, threads=1))
    assert "beat the probes" in describe_limit(beyond)[-1]
    assert "Other programs" in tuning_advice(Limit(PEAKS, work, 1000, 8, was_busy=True))
    assert "⠤ limit  ▲ memory  ● compute  ◆ model" in draw(roofline_chart(far), 60, 10)[-1].plain


def plan_for(target):
    return make_plan(opened(layers("m.onnx")), parse_target(target), Job())


def test_peaks_are_measured_once_for_all_that_decides_them(made_up_peaks):
    plan = plan_for("cpu")
    find_peaks(plan, [], Job())
    find_peaks(plan_for("cpu:optimize=none,spin=false"), ["fp32", "int8"], Job())
    find_peaks(plan, ["int8"], Job())
    assert made_up_peaks == [["fp32", "memory"], ["int8"]]

    made_up_peaks.clear()
    find_peaks(plan, [], Job(), refresh=True)
    (stored,) = cache_path("peaks").iterdir()
    stored.write_text("{")
    find_peaks(plan, [], Job())
    find_peaks(plan_for("cpu:threads=7"), [], Job())
    assert made_up_peaks == [["fp32", "memory"]] * 3


def test_a_peak_from_a_busy_machine_does_not_stay(monkeypatch):
    readings = iter([(1, True), (3, False), (2, False), (2.5, False)])

    def measure_rates(plan, subjects, job):
        rate, was_busy = next(readings)
        return {subject: {"product": rate} for subject in subjects}, was_busy

    def peak(**options):
        found = find_peaks(plan, [], Job(), **options)
        return found.macs_per_s(FP32), found.was_busy

    plan = plan_for("cpu")
    monkeypatch.setattr(peaks, "measure_rates", measure_rates)
    monkeypatch.setattr(peaks, "is_quiet", lambda _: False)
    assert [peak(), peak()] == [(1, True)] * 2
    monkeypatch.setattr(peaks, "is_quiet", lambda _: True)
    assert [peak(), peak(), peak(improve=["fp32"])] == [(3, False)] * 3
    next_year = time.time() + 365 * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: next_year)
    assert peak() == (2.5, False)


@pytest.mark.slow
def test_a_model_that_beats_the_peaks_has_them_measured_again(monkeypatch):
    rates = iter([1.0, 1e12])

    def measure_rates(plan, subjects, job):
        measured = {"fp32": {"product": next(rates)}, "memory": {str(MB): 1e12}}
        return {subject: measured[subject] for subject in subjects}, False

    monkeypatch.setattr(peaks, "measure_rates", measure_rates)
    assert gpux("profile", layers("m.onnx"), "--json").json["limit"]["peak_macs_per_s"] == 1e12


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8", "uint8", "int4", "int8-weights"])
def test_each_probe_runs_and_does_the_work_that_it_claims(precision, tmp_path):
    for probe in probes.arithmetic_probes(precision, 1, signed_data=False):
        path = tmp_path / "probe.onnx"
        path.write_bytes(probe.model.SerializeToString())
        run, _ = count_graph(read_model(path, {}).graph)
        assert run.total.macs == {Arithmetic(precision, probe.is_convolution): probe.amount}
        (output,) = onnxruntime.InferenceSession(path).run(None, {"x": ones(*probe.shape)})
        assert 1e-3 < np.abs(output).max() < np.inf


@pytest.mark.slow
def test_real_peaks_are_measured_in_a_worker(monkeypatch):
    monkeypatch.setattr(measuring, "_ROUNDS", 1)
    monkeypatch.setattr(measuring, "_ARITHMETIC_SECONDS", 0)
    monkeypatch.setattr(measuring, "_MEMORY_SIZES", (MB,))
    monkeypatch.setattr(measuring, "_SCALES", (1,))
    rates, _ = measuring.measure_rates(plan_for("cpu"), ["fp32", "bf16", "memory"], Job())
    names = {subject: set(found) for subject, found in rates.items()}
    # The CPU provider has no product in bfloat16, which must not stop the others.
    assert names == {"fp32": {"product", "convolution"}, "bf16": set(), "memory": {str(MB)}}
