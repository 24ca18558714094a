"""What a comparison of two graphs says, on models of a few nodes."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from making import as_run, make
from small_models import write_model

from gpux_tui.base.jobs import Job
from gpux_tui.model.diff.comparing import compare_graphs
from gpux_tui.model.reading import read_model

PORTS = "(float[8,32] x) => (float[8,32] y)"
DENSE = "{ [first] a = MatMul(x, w)\n [act] b = Relu(a)\n [second] y = MatMul(b, v) }"
WEIGHTS = {"w": (32, 32), "v": (32, 32)}


def compare(a, b):
    return compare_graphs(read_model(a), read_model(b), Job())


def lines(diff):
    return [f"{found.kind} {found.name}: {found.summary}" for found in diff.differences]


def between(text_a, text_b, ports=PORTS, **weights):
    a = write_model(f"{ports} {text_a}", "a.onnx", **weights)
    return compare(a, write_model(f"{ports} {text_b}", "b.onnx", **weights))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("y = Softmax<axis=-1>(x)", "y = Softmax(x)", None),
        ("y = Softmax(x)", "y = Softmax<axis=-2>(x)", "attribute axis: -1 → -2"),
        ("y = Add(x, two)", "y = Add(two, x)", None),
        ("y = Add(x, two)", "y = Add(three, x)", "weights two: 2.0 → 3.0"),
        ("y = Add(x, two)", "y = Add(x, c)", None),
        ("y = Add(x, two)", "y = Add(x, row)", "shape two: scalar → [32]"),
        ("y = Sub(x, two)", "y = Sub(two, x)", "input 0: x → two; input 1: two → x"),
        ("y = Clip(x, two)", "y = Clip(x, two, three)", "input 2: none → three"),
        ("y = Relu(x)", "y = Gelu(x)", "operator: Relu → Gelu"),
    ],
)
def test_details_of_one_node(before, after, expected):
    constant = "c = Constant<value = float {2}>()\n" if "c)" in after else ""
    weights = {"two": np.float32(2), "three": np.float32(3), "row": (32,)}
    diff = between(f"{{ [n] {before} }}", f"{{ {constant} [n] {after} }}", **weights)
    assert lines(diff) == ([f"changed n: {expected}"] if expected else [])


def test_ports_and_opsets_differ_without_changing_the_nodes_between():
    a = write_model("(float[8,32] x) => (float[8,32] y) { y = Relu(x) }", "a.onnx", opset=17)
    b = write_model("(float[N,32] x, int64 k) => (float[N,32] z) { z = Relu(x) }", "b.onnx")
    diff = compare(a, b)
    assert not diff.differences and not diff.is_same
    assert [str(detail) for detail in diff.model_details] == [
        "input x: float32 [8, 32] → float32 [N, 32]",
        "input k: none → int64 scalar",
        "output name: y → z",
        "output y: float32 [8, 32] → float32 [N, 32]",
        "opset ai.onnx: 17 → 21",
    ]


def test_another_optional_output_is_a_difference():
    weights = {"w": (1, 4, 32), "r": (1, 4, 4)}
    rnn = "{{ [n] {} = RNN<hidden_size=4>(x, w, r) }}"
    diff = between(
        rnn.format("y"), rnn.format('"", y'), "(float[8,1,32] x) => (float y)", **weights
    )
    assert diff.differences[0].summary.startswith("outputs: [0] → [1]")


def test_another_default_of_a_function_is_a_difference():
    text = """{{ y = local.F(x) }} <domain: "local", opset_import: ["": 21]>
        F <slope: float = {}> (p) => (q) {{ q = LeakyRelu<alpha: float = @slope>(p) }}"""
    assert not between(text.format(0.5), text.format(0.25)).is_same


def test_outputs_that_trade_places_are_a_difference():
    ports = "(float[2] x) => (float[2] y, float[2] z)"
    assert not between("{y = Relu(x) z = Tanh(x)}", "{z = Relu(x) y = Tanh(x)}", ports).is_same


def test_weights_are_compared_wherever_they_are_stored():
    inside = write_model(f"{PORTS} {DENSE}", "a.onnx", **WEIGHTS)
    model = onnx.load(inside)
    onnx.save(model, "b.onnx", save_as_external_data=True, location="b.data", size_threshold=0)
    assert compare(inside, "b.onnx").is_same
    values = np.fromfile("b.data", np.float32)
    values[-1] += 0.5
    values.tofile("b.data")
    assert lines(compare(inside, "b.onnx")) == [
        "changed second: weights v: values differ by up to 0.5"
    ]
    Path("b.data").unlink()
    diff = compare(inside, "b.onnx")
    assert "what could be compared" in diff.verdict and "b.data" in diff.notes[1]


def test_nameless_layers_that_trade_weights_are_not_rewired():
    text = "{{ a = MatMul(x, {}) b = Relu(a) c = MatMul(b, {}) y = Relu(c) }}"
    diff = between(text.format("w", "v"), text.format("v", "w").replace("b", "other"), **WEIGHTS)
    assert [[detail.kind for detail in found.details] for found in diff.differences] == [
        ["weights"]
    ] * 2


def test_an_edit_inside_a_body_is_that_node_alone():
    text = """{{ [loop] y = Loop(n, go, x) <body =
      b (int64 i, bool c, float[8,32] s) => (bool d, float[8,32] t) {{
        d = Identity(c)
        [choose] t = If(c) <then_branch = yes () => (float[8,32] p) {{ [up] p = Add(s, x) }},
            else_branch = no () => (float[8,32] q) {{ {} }}>
    }}> }}"""
    plain = text.format("[down] q = Sub(s, x)")
    weights = {"n": np.int64(2), "go": np.bool_(True)}
    diff = between(plain, text.format("[down] r = Sub(s, x) [new] q = Neg(r)"), **weights)
    assert lines(diff) == ["added new: "]
    assert diff.differences[0].scope == ("loop", "body", "choose", "else_branch")
    [rewired] = lines(between(plain, text.format("[down] q = Sub(s, s)"), **weights))
    assert rewired == "changed down: input 1: x → s"


def test_a_function_is_compared_once_and_equals_its_nodes():
    calls = """{{ a = local.F(x) y = local.F(a) }}
        <domain: "local", opset_import: ["": 21]>
        F (p) => (q) {{ r = Relu(p) [inner] q = {}(r) }}"""
    diff = between(calls.format("Neg"), calls.format("Abs"))
    assert lines(diff) == ["changed inner: operator: Neg → Abs"]
    assert not between(calls.format("Neg"), "{a=Relu(x) b=Neg(a) c=Relu(b) y=Neg(c)}").differences


@pytest.mark.parametrize(
    ("step", "precision"),
    [("int8", "int8"), ("int8-minmax", "int8"), ("fp16", "float16"), ("int4", "int4 weights")],
)
def test_a_quantized_product_has_changed_in_precision(step, precision):
    original = write_model(f"{PORTS} {DENSE}", **WEIGHTS)
    variant = make(step, calibration=[{"x": np.ones((8, 32), np.float32)}])
    for node in variant.skeleton.graph.node:
        node.name = ""
    diff = compare_graphs(read_model(original), variant, Job())
    products = [found for found in diff.differences if found.op == "MatMul"]
    assert [(found.name, found.details[0].b) for found in products] == [
        ("first", precision),
        ("second", precision),
    ]
    assert all(found.role or found.changes_precision for found in diff.differences), lines(diff)


def test_the_fusions_of_onnx_runtime_are_found_in_both_directions():
    text = """{ p = MatMul(x, w) a = Add(p, bias) r = Relu(a)
        mean = ReduceMean<axes=[-1]>(r) d = Sub(r, mean) s = Pow(d, two)
        var = ReduceMean<axes=[-1]>(s)
        e = Add(var, eps) root = Sqrt(e) n = Div(d, root) g = Mul(n, gamma) y = Add(g, beta) }"""
    weights = {"two": np.float32(2), "eps": np.float32(1e-5), "w": (32, 32)}
    vectors = dict.fromkeys(["bias", "gamma", "beta"], (32,))
    original = read_model(write_model(f"{PORTS} {text}", opset=17, **weights, **vectors))
    optimized = as_run(original)
    fused = compare_graphs(original, optimized, Job()).differences
    assert [(found.kind, found.summary) for found in fused] == [
        ("fused", "MatMul + Add + Relu → FusedGemm"),
        ("fused", "9 nodes → LayerNormalization"),
    ]
    split = compare_graphs(optimized, original, Job()).differences
    assert [(found.kind, len(found.b)) for found in split] == [("split", 3), ("split", 9)]


def test_convolutions_are_found_again_when_all_their_weights_are_folded():
    block = "c{0} = Conv(r{1}, w{0}) m{0} = Mul(c{0}, k) a{0} = Add(m{0}, k) r{0} = Relu(a{0})"
    nodes = " ".join(block.format(index, index - 1) for index in range(1, 5))
    weights = {f"w{index}": (4, 4, 1, 1) for index in range(1, 5)}
    text = f"(float[1,4,2,2] r0) => (float[1,4,2,2] r4) {{ {nodes} }}"
    original = read_model(write_model(text, k=(4, 1, 1), **weights))
    diff = compare_graphs(original, as_run(original), Job())
    summaries = [found.summary for found in diff.differences]
    assert summaries == ["Conv + Mul + Add + Relu → FusedConv"] * 4


def test_nodes_that_only_vanish_are_not_called_fused():
    diff = between(DENSE, "{ [first] b = MatMul(x, w)\n [second] y = MatMul(b, v) }", **WEIGHTS)
    assert lines(diff) == ["removed act: "]
    diff = between("{ a = Relu(x) y = Neg(a) }", "{ y = Gelu(x) }")
    assert [found.kind for found in diff.differences] == ["added", "removed", "removed"]
