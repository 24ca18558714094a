"""Which graphs let a row's answer depend on the other rows of its batch."""

import numpy as np
import onnx
import onnxruntime
import pytest

from gpux_tui.model.analysis.row_mixing import why_rows_mix
from gpux_tui.model.reading import read_model

ONE_SCALE = "the model quantizes its activations with one scale for the whole batch"
ACROSS_ROWS = "the model computes across the rows of a batch"
CONSTANTS = {
    "w": np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32),
    "w8": np.arange(16, dtype=np.int8).reshape(4, 4),
    "ones": np.ones(4, np.float32),
    "step": np.float32(0.05),
    "levels": np.float32(127),
    "zero": np.int64(0),
    "one": np.int64(1),
    "first": np.array([0]),
    "second": np.array([1]),
    "last": np.array([-1]),
    "no_axes": np.array([], np.int64),
    "yes": np.array(True),
}
DYNAMIC = "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)"
BY_HAND = "s = Div(m, levels) d = Div(x, s) r = Round(d) y = Mul(r, s)"

SHARED_SCALES = [
    DYNAMIC,
    "y = com.microsoft.DynamicQuantizeMatMul(x, w8, step)",
    f"a = Abs(x) m = ReduceMax(a) {BY_HAND}",
    f"a = Abs(x) m = ReduceMax(a, first) {BY_HAND}",
    "a = Abs(x) m = ReduceMax<keepdims=0>(a) s = Div(m, levels) "
    "q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)",
]
BATCH_REDUCTIONS = [
    "m = ReduceMean(x) y = Sub(x, m)",
    "m = ReduceMean(x, first) y = Sub(x, m)",
    "m = ReduceSum(x, no_axes) y = Sub(x, m)",
    "t = Transpose(x) m = ReduceMean(t, last) u = Sub(t, m) y = Transpose(u)",
    "f = Reshape(x, last) p = Softmax(f) s = Shape(x) y = Reshape(p, s)",
    "y = Softmax<axis=0>(x)",
    "y = LogSoftmax<axis=-2>(x)",
    "y = LpNormalization<axis=0>(x)",
    "m = CumSum(x, zero) n = CumSum<reverse=1>(x, zero) y = Add(m, n)",
    "v, i = TopK<axis=0>(x, second) y = Sub(x, v)",
    "y, m, v = BatchNormalization<training_mode=1>(x, ones, ones, ones, ones)",
]
INDEPENDENT = [
    "y = MatMul(x, w)",
    "y = Softmax(x)",
    "y = CumSum(x, one)",
    "y = LayerNormalization(x, ones)",
    "y = BatchNormalization(x, ones, ones, ones, ones)",
    "y = ReduceSum<noop_with_empty_axes=1>(x)",
    "m = ReduceMean(x, second) y = Sub(x, m)",
    "m = ReduceMax(w) y = Sub(x, m)",
    "t = Transpose(x) p = Softmax<axis=0>(t) y = Transpose(p)",
    "q = QuantizeLinear(x, step) y = DequantizeLinear(q, step)",
    f"a = Abs(x) m = ReduceMax(a, last) {BY_HAND}",
    f"t = Transpose(x) a = Abs(t) n = ReduceMax(a, first) m = Transpose(n) {BY_HAND}",
    "c = CastLike(w, x) q, s, z = DynamicQuantizeLinear(c) d = DequantizeLinear(q, s, z) "
    "y = MatMul(x, d)",
    "s = Shape<start=1>(x) f = Cast<to=1>(s) m = ReduceProd(f) y = Div(x, m)",
    "unused = ReduceMean(x) y = Relu(x)",
]


def write(folder, body, inputs="float[N,4] x", functions=""):
    opsets = '"": 18, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(
        f"<ir_version: 9, opset_import: [{opsets}]> g ({inputs}) => (float[?,?] y) {{ {body} }}"
        + functions
    )
    for name, value in CONSTANTS.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def why(folder, body, **options):
    return why_rows_mix(read_model(write(folder, body, **options)))


def neighbour_changes_answers(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    quiet = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    loud = quiet.copy()
    loud[-1] = [9999, -5000, 300, 7000]
    expected, actual = (session.run(None, {"x": rows})[0][:-1] for rows in (quiet, loud))
    return not np.allclose(actual, expected, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize(
    ("body", "cause"),
    [(body, ONE_SCALE) for body in SHARED_SCALES]
    + [(body, ACROSS_ROWS) for body in BATCH_REDUCTIONS],
)
def test_a_graph_that_mixes_rows_is_found(tmp_path, body, cause):
    assert why(tmp_path, body).startswith(cause)
    assert neighbour_changes_answers(tmp_path / "model.onnx")


@pytest.mark.parametrize("body", INDEPENDENT)
def test_a_graph_with_independent_rows_passes(tmp_path, body):
    assert why(tmp_path, body) is None
    assert not neighbour_changes_answers(tmp_path / "model.onnx")


def test_the_reason_names_the_node(tmp_path):
    assert why(tmp_path, f"[quantize] {DYNAMIC}") == (
        f'{ONE_SCALE} (DynamicQuantizeLinear "quantize")'
    )


def test_a_quantized_lstm_is_found(tmp_path):
    body = "y = com.microsoft.DynamicQuantizeLSTM<hidden_size=1>(x, w8, w8)"
    assert why(tmp_path, body, inputs="float[T,N,4] x").startswith(ONE_SCALE)


def test_ids_make_activations_too(tmp_path):
    body = f"x = Gather(w, ids) {DYNAMIC}"
    assert why(tmp_path, body, inputs="int64[N] ids").startswith(ONE_SCALE)


def test_the_batch_needs_no_name_and_the_chosen_sizes_do_not_matter(tmp_path):
    path = write(tmp_path, "y = Softmax<axis=0>(x)", inputs="float[?,4] x")
    assert why_rows_mix(read_model(path, {"x.0": 1})).startswith(ACROSS_ROWS)


@pytest.mark.parametrize(
    "body",
    [
        "f = Cast<to=1>(attention_mask) m = ReduceMin(f) y = Mul(x, m)",
        "b = Equal(x, step) f = Cast<to=1>(b) m = ReduceMin(f) y = Add(x, m)",
        "m = ReduceMax(x) b = IsInf(m) y = Where(b, ones, x)",
    ],
)
def test_a_check_of_a_mask_or_for_overflow_passes(tmp_path, body):
    assert why(tmp_path, body, inputs="float[N,4] x, int64[N,4] attention_mask") is None


@pytest.mark.parametrize(
    ("inner", "cause"),
    [(DYNAMIC, ONE_SCALE), ("y = Softmax<axis=0>(x)", ACROSS_ROWS), ("y = Softmax(x)", None)],
)
@pytest.mark.parametrize("holder", ["If", "Loop", "function"])
def test_bodies_and_functions_are_searched(tmp_path, holder, inner, cause):
    functions = ""
    if holder == "If":
        body = f"""out = If(yes) <then_branch = a () => (float[N,4] y) {{ {inner} }},
            else_branch = b () => (float[N,4] same) {{ same = Identity(x) }}>"""
    elif holder == "Loop":
        body = f"""out = Loop(one, yes, x) <body = a (int64 i, bool go, float[N,4] carried)
            => (bool go, float[N,4] y) {{ {inner.replace("(x)", "(carried)")} }}>"""
    else:
        body = "out = local.f(x)"
        functions = f'<domain: "local", opset_import: ["": 18]> f (x) => (y) {{ {inner} }}'
    reason = why(tmp_path, f"{body} y = Identity(out)", functions=functions)
    assert (reason.partition(" (")[0] if reason else None) == cause


def chain(bodies):
    """Join graphs from x to y end to end, keeping their inner names apart."""
    nodes = []
    for index, body in enumerate(bodies):
        graph = onnx.parser.parse_graph(f"g (float x) => (float y) {{ {body} }}")
        names = {name: name for name in CONSTANTS}
        names["x"] = f"y{index - 1}" if index else "x"
        for node in graph.node:
            node.input[:] = [names.get(name, f"{name}{index}") for name in node.input]
            node.output[:] = [f"{name}{index}" for name in node.output]
            nodes.append(onnx.printer.to_text(node))
    return "\n".join([*nodes, f"y = Identity(y{len(bodies) - 1})"])


@pytest.mark.parametrize("seed", range(60))
def test_a_loud_neighbour_changes_nothing_in_a_graph_that_passes(tmp_path, seed):
    rng = np.random.default_rng(seed)
    bodies = list(rng.choice(INDEPENDENT, 4))
    mixes = rng.random() < 0.5
    if mixes:
        bodies.insert(rng.integers(5), rng.choice(SHARED_SCALES + BATCH_REDUCTIONS))
    reason = why(tmp_path, chain(bodies))
    assert (reason is not None) == mixes
    if reason is None:
        assert not neighbour_changes_answers(tmp_path / "model.onnx")
