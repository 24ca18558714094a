"""Weights in blocks, static int8 that stays in integers, kept layers, ranking and clamping."""

import numpy as np
import pytest
from making import RANDOM, V, W, X, as_run, assert_close, make, run_unfused
from runnable_models import opened
from small_models import project_with, write_model
from support import gpux

from gpux_tui import read_model
from gpux_tui.base.jobs import Job
from gpux_tui.engine.machine.hardware import Processor
from gpux_tui.providers.targets import Target
from gpux_tui.variants import methods
from gpux_tui.variants.store import Variant

ROWS = [{"x": X}]
IMAGES = [{"x": RANDOM.normal(size=(1, 8, 8, 8)).astype("f")} for _ in range(4)]


def normal(*shape):
    return RANDOM.normal(0, 0.15, shape).astype("f")


def three_layers():
    """The second reads one huge channel, beside which 8 bits leave nothing of the others."""
    nodes = """[a] h = MatMul(x, w) loud = Add(h, spike) [b] k = MatMul(loud, v)
               [c] y = Gemm<transB=1>(k, w, bias)"""
    spike, deaf = np.eye(1, 32, dtype="f")[0] * 3000, V * (np.arange(32) > 0)[:, None]
    text = f"(float[N,32] x) => (float[N,32] y) {{ {nodes} }}"
    return write_model(text, w=W, v=deaf, spike=spike, bias=normal(32))


def residual_block():
    nodes = """[a] a = Conv<pads=[1,1,1,1]>(x, k1) r = Relu(a)
        [b] b = Conv<pads=[1,1,1,1]>(r, k2, bias)
        s = Add(b, r) t = Relu(s) [c] c = Conv(t, k1) u = Relu(c) p = GlobalAveragePool(u)
        f = Flatten(p) [d] y = Gemm(f, w)"""
    kernels = {"k1": normal(8, 8, 3, 3), "k2": normal(8, 8, 3, 3), "bias": normal(8)}
    return write_model(
        f"(float[1,8,8,8] x) => (float[1,4] y) {{ {nodes} }}", w=normal(8, 4), **kernels
    )


@pytest.mark.parametrize("width", [48, 128])
@pytest.mark.parametrize(
    ("step", "share", "error"), [("int8-weights", 0.34, 0.02), ("int4", 0.2, 0.2)]
)
def test_weights_in_blocks_include_tables_and_gemms(width, step, share, error):
    nodes = "e = Gather(table, ids) h = MatMul(e, w) y = Gemm<transB=1>(h, v, bias)"
    weights = {"table": normal(1024, width), "w": normal(width, 40), "v": normal(24, 40)}
    path = write_model(
        f"(int64[N] ids) => (float[N,24] y) {{ {nodes} }}", bias=normal(24), **weights
    )
    variant = make(step)
    assert (variant.ops["GatherBlockQuantized"], variant.ops["MatMulNBits"]) == (1, 2)
    assert variant.size_bytes < share * path.stat().st_size
    assert_close(variant, error, [{"ids": np.array([0, 5, 700, 1023])}])


def test_what_int4_keeps_has_8_bits():
    three_layers()
    nodes = make("int4", keep=["b"]).graph.nodes
    bits = {node.name: node.attributes["bits"] for node in nodes if node.op_type == "MatMulNBits"}
    assert bits == {"a": 4, "b": 8, "c": 4}


def test_pieces_give_the_answers_of_the_whole(monkeypatch):
    three_layers()
    whole = make("int8-narrow")
    monkeypatch.setattr(methods, "_PIECE_ELEMENTS", 1)
    assert_close(make("int8-narrow"), 0, ROWS, original=whole.path)


@pytest.mark.parametrize("step", ["int8-narrow", "int8-minmax", "int8-weights"])
def test_the_layer_that_does_the_damage_is_ranked_first_and_can_be_kept(step):
    three_layers()
    first, *others = make(step, calibration=ROWS, ranks=True, narrow=True).layers
    assert (first.names, len(others)) == (["b"], 2)
    assert first.sensitivity > 10 * others[0].sensitivity > 0
    with pytest.raises(AssertionError):
        assert_close(make(step, calibration=ROWS), 0.3, ROWS)
    assert_close(make(step, calibration=ROWS, keep=["b"]), 0.05, ROWS)


def test_fp16_keeps_a_node_in_float32():
    three_layers()
    nodes = make("fp16", keep=["b"]).graph.nodes
    types = {node.name: node.outputs[0].dtype for node in nodes if node.name in "abc"}
    assert types == {"a": "float16", "b": "float32", "c": "float16"}


@pytest.mark.parametrize(
    ("keep", "words"), [(["bb"], 'no node "bb" to keep. Did you mean'), ([*"abc"], "every layer")]
)
def test_a_list_to_keep_that_cannot_be_meant_is_refused(keep, words):
    three_layers()
    with pytest.raises(ValueError, match=words):
        make("int8", keep=keep)


def test_static_int8_stays_in_integers_from_the_first_layer_to_the_last():
    residual_block()
    variant = make("int8-minmax", calibration=IMAGES)
    ops = as_run(variant).ops
    assert (ops["QLinearConv"], ops["QLinearAdd"], ops["QuantizeLinear"]) == (3, 1, 1)
    assert not ops.keys() & {"Conv", "FusedConv", "Add", "Relu", "Gemm", "DequantizeLinear"}
    assert_close(variant, 0.05, IMAGES)


def test_a_session_leaves_a_kept_convolution_in_float():
    residual_block()
    ops = as_run(make("int8-minmax", calibration=IMAGES, keep=["b", "d"])).ops
    assert (ops["QLinearConv"], ops["Conv"], ops["Gemm"]) == (2, 1, 1)


def test_an_old_opset_is_raised_for_int8():
    write_model("(float[N,32] x) => (float[N,32] y) { y = MatMul(x, w) }", opset=8, w=W)
    for step in ("int8-narrow", "int8-minmax"):
        assert_close(make(step, calibration=ROWS), 0.05, ROWS)


@pytest.mark.parametrize(
    ("provider", "cpu", "most"),
    [
        ("cpu", ("x86_64", ()), 64),
        ("cpu", ("x86_64", ("VNNI",)), 127),
        ("cpu", ("aarch64", ()), 127),
        ("qnn", ("x86_64", ()), 127),
    ],
)
@pytest.mark.slow
def test_static_weights_have_7_bits_only_where_sums_would_overflow(provider, cpu, most, digits):
    project, processor = opened(digits), Processor("any", cpu[0], 2, 2, cpu[1])
    target = Target(provider, variant="int8-minmax", data="digits.csv")
    made = read_model(Variant(project, project.model, target, {}, processor).make(Job()))
    stored = (each for each in made.graph.initializers.values() if each.dtype == "int8")
    assert max(np.abs(each.numpy()).max() for each in stored) == most


def test_clamping_mends_a_mask_in_half_precision_and_changes_nothing_else():
    nodes = """hidden = Floor(x) bias = Mul(hidden, lowest) small = Div(x, large)
               held = Max(small, floor)
               scores = Add(held, bias) y = Softmax(scores)"""
    numbers = {"lowest": -3.4e38, "large": 1e10, "floor": -1e30}
    text = f"(float[N,32] x) => (float[N,32] y) {{ {nodes} }}"
    write_model(text, **{name: np.float32(number) for name, number in numbers.items()})
    variant, feeds = make("clamped"), {"x": 2 * X}
    stored = {name: float(each.numpy()) for name, each in variant.graph.initializers.items()}
    assert stored == {"lowest": -1e4, "large": 1e10, "floor": -65504}
    assert np.array_equal(run_unfused(variant.path, feeds), run_unfused("model.onnx", feeds))
    with pytest.raises(ValueError, match="no constant that overflows"):
        make("clamped", variant.path)


@pytest.mark.slow
def test_profile_ranks_layers_and_says_which_are_kept():
    three_layers()
    project_with()
    found = gpux("profile", "--sensitivity", "-t", "cpu:variant=int8-narrow,keep=b", "--json").json
    assert found["layers"][0]["names"] == ["b"]
    assert [each["precision"] for each in found["layers"]] == ["float32", "int8", "int8"]
    assert "on 1 generated input" in " ".join(gpux("profile", "--sensitivity").out.split())
    assert "lowers the precision" in gpux("profile", "--sensitivity", "-t", "cpu").err
    assert "keep needs a variant" in gpux("run", "-p", "cpu:keep=b", "-i", X[:1].tolist()).err
