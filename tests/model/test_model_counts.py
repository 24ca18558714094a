"""Parameters wherever they are stored, and shapes where the file's own are stale or in bodies."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from small_models import run_plainly, write_model
from support import gpux

from gpux_tui.model.analysis.cost import measure_cost
from gpux_tui.model.reading import read_model
from gpux_tui.model.signature.random_inputs import generate_inputs

MS = "com.microsoft"


def ints(*values):
    return np.array(values, np.int64)


def u8(*shape):
    return np.ones(shape, np.uint8)


def inspected(*flags):
    return gpux("inspect", "model.onnx", "--json", "--nodes", *flags).json


def parameters(path="model.onnx"):
    """The count, which must be the same from Python and in the table of operators."""
    model = read_model(path)
    cost = measure_cost(model)
    assert model.parameters == cost.total.parameters
    assert model.parameters == sum(each.parameters for each in cost.by_op.values())
    return model.parameters


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("weights_in_constants", {"parameters": 65_536, "parameter_bytes": 4 * 65_536}),
        ("four_bit_weights", {"parameters": 65_536 + 2048, "macs": 65_536}),
        ("computed_pads_in_branch", {"parameters": 32, "macs": 1152, "macs_left_out": 0}),
    ],
)
def test_reported_totals(reported, case, expected):
    reported(case)
    found = inspected()
    assert {key: found[key] for key in expected} == expected


@settings(max_examples=25)
@given(st.sets(st.sampled_from(["w", "bias", "shape", "axes", "first", "scales"])))
def test_a_constant_node_counts_as_the_initializer_would(moved):
    text = """(float[N,4] x) => (float[N,1,12] y) {
        a = MatMul(x, w)  b = Add(a, bias)  s = Shape(b)  n = Gather(s, first)
        t = Concat<axis=0>(n, shape)  c = Reshape(b, t)  d = Unsqueeze(c, axes)
        y = Resize(d, , scales)
    }"""
    shapes = {"shape": ints(-1), "axes": ints(1), "first": ints(0)}
    proto = onnx.load(
        write_model(text, w=(4, 6), bias=(6,), scales=np.float32([1, 1, 2]), **shapes)
    )
    for weight in [each for each in proto.graph.initializer if each.name in moved]:
        proto.graph.node.insert(0, helper.make_node("Constant", [], [weight.name], value=weight))
        proto.graph.initializer.remove(weight)
    onnx.save(proto, "model.onnx")
    assert parameters() == 4 * 6 + 6


BRANCHES = """y = If(flag) <
    then_branch = a () => (float[2] p) { v = Constant<value=float[2]{1,2}>() p = Mul(x, v) },
    else_branch = b () => (float[2] q) <float[2] u = {3, 4}> { h = Mul(x, u) q = Add(h, w) }>"""
STORED = {
    "listed": ("w = Constant<value_floats=[1.0, 2.0]>() y = Mul(x, w)", {}, 2),
    "a literal": ("w = Constant<value=float{0.5}>() y = Mul(x, w)", {}, 0),
    "branches": (BRANCHES, {"w": (2,)}, 6),
    "a table of integers": ("y = Gather(w, x)", {"w": ints(5, 6, 7)}, 3),
    "a slice of a weight": (
        "s = Shape(x) v = Slice(w, zero, s) y = Add(x, v)",
        {"w": (9,), "zero": ints(0)},
        9,
    ),
    "a weight that chooses": (
        "h = MatMul(x, w) i = ArgMax(h) y = Gather(x, i)",
        {"w": (2, 2)},
        4,
    ),
    "an int32 bias": (
        "b = DequantizeLinear(w, s) y = Add(x, b)",
        {"w": np.int32([1, 2]), "s": (1,)},
        3,
    ),
    "2 bits": (
        f"y = {MS}.MatMulNBits<K=32, N=5, bits=2, block_size=16>(x, w, s, z)",
        {"w": u8(5, 2, 4), "s": (10,), "z": u8(5)},
        32 * 5 + 10 + 10,
    ),
    "packed bytes behind an Identity": (
        f"u = Identity(w) y = {MS}.MatMulNBits<K=32, N=5, bits=4, block_size=32>(x, u, s)",
        {"w": u8(5, 1, 16), "s": (5,)},
        32 * 5 + 5,
    ),
    "a causal mask": ("y = Where(m, x, w)", {"m": np.tri(16, dtype=bool), "w": (2,)}, 2),
    "a padded block": (
        f"y = {MS}.MatMulNBits<K=20, N=5, bits=4, block_size=16>(x, w, s)",
        {"w": u8(5, 2, 8), "s": (10,)},
        20 * 5 + 10,
    ),
    "bitsandbytes": (
        f"y = {MS}.MatMulBnb4<K=32, N=4, block_size=16, quant_type=1>(x, w, s)",
        {"w": u8(64), "s": (8,)},
        128 + 8,
    ),
    "a packed table": (
        f"y = {MS}.GatherBlockQuantized<block_size=16>(w, x, s)",
        {"w": u8(10, 16), "s": (10, 2)},
        10 * 32 + 20,
    ),
    "int4": (
        "y = DequantizeLinear(w, s)",
        {"w": np.ones((3, 5), helper.tensor_dtype_to_np_dtype(TensorProto.INT4)), "s": (1,)},
        15 + 1,
    ),
    "experts": (
        f"y = {MS}.QMoE<expert_weight_bits=4>(x, x, w, s, , v, s)",
        {"w": u8(2, 8, 4), "v": u8(2, 8, 4), "s": (2, 8)},
        2 * 128 + 16,
    ),
    "a linear model": (
        "y = ai.onnx.ml.LinearRegressor<coefficients=[1.0, 2.0], intercepts=[3.0]>(x)",
        {},
        3,
    ),
}


@pytest.mark.parametrize("name", STORED)
def test_each_way_to_store_weights(name):
    nodes, weights, expected = STORED[name]
    write_model(f"(float[2] x, bool flag) => (float[2] y) {{ {nodes} }}", **weights)
    assert parameters() == expected


def test_a_functions_weights_count_once_and_its_shape_arguments_never():
    write_model(
        """(float[2] x) => (float[2] y) { h = local.Scale(x, shape) y = local.Scale(h, shape) }
        <domain: "local", opset_import: ["": 21]> Scale (a, s) => (c) {
            w = Constant<value=float[2]{1,2}>()  b = Mul(a, w)  c = Reshape(b, s)
        }""",
        shape=ints(2),
    )
    assert parameters() == 2


def test_a_sparse_constant_counts_its_whole_shape():
    proto = onnx.load(write_model("(float[9] x) => (float[9] y) { y = MatMul(x, w) }"))
    parts = (numpy_helper.from_array(each) for each in (np.float32([5]), ints(3)))
    sparse = helper.make_sparse_tensor(*parts, [9, 9])
    proto.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    onnx.save(proto, "model.onnx")
    assert parameters() == 81


def test_a_stale_output_follows_the_input(reported):
    reported("stale_output_shape")
    found = inspected("--dim", "batch=8")
    real = run_plainly("model.onnx", {"x": np.ones((8, 64), np.float32)})["y"]
    assert found["macs"] == 16_384
    assert found["nodes"][0]["outputs"][0]["shape"] == list(real.shape) == [8, 32]
    shown = gpux("inspect", "model.onnx", "--dim", "batch=8").out
    assert "y is declared as [1, 32], but works out as [8, 32]" in shown
    assert "declared" not in gpux("inspect", "model.onnx").out


def shapes(text, dims, **weights):
    model = read_model(write_model(text, **weights), dims)
    return {value.name: value.shape for node in model.graph.walk() for value in node.outputs}


@pytest.mark.parametrize("declared", ["[1,4]", "[4]", "[1,other]", "[N,4]"])
def test_stale_shapes_inside_the_graph_are_worked_out_again(declared):
    text = f"""(float[N,4] x) => (float{declared} y) <float{declared} a, float{declared} b> {{
        a = Neg(x)  s = Shape(a)  b = Reshape(a, s)  y = Neg(b)
    }}"""
    assert shapes(text, {"N": 3}) == {"a": (3, 4), "s": (2,), "b": (3, 4), "y": (3, 4)}


@pytest.mark.parametrize(("rows", "expected"), [(1, (1, 4)), (3, None)])
def test_a_declared_shape_fills_a_gap_unless_others_are_stale(rows, expected):
    text = """(float[N,4] x) => (float[?,?] y) <float[1,4] a, float[1,4] b> {
        a = Neg(x)  b = local.Mystery(a)  y = Neg(b)
    }"""
    assert shapes(text, {"N": rows})["y"] == expected


BODIES = {
    "branches": """y = If(flag) <
        then_branch = a () => (float[?,5] p) { p = MatMul(x, w) },
        else_branch = b () => (float[?,5] q) { s = Shape(x) r = Reshape(x,s) q = MatMul(r, w) }>""",
    "a known condition": """n = Size(x)  big = Greater(n, trips)  y = If(big) <
        then_branch = a () => (float[?,?] p) { p = MatMul(x, w) },
        else_branch = b () => (float[?] q) { m = MatMul(x, w) q = ReduceSum<keepdims=0>(m) }>""",
    "a loop": """z = Loop(trips, , x) <body = b (int64 i, bool go, float[1,4] h) =>
        (bool on, float[1,4] k) { on = Identity(go) m = MatMul(h, w) k = Neg(h) }>
        y = MatMul(z, w)""",
    "a scan": """z = Scan(x) <num_scan_inputs=1, body = b (float[?] row) => (float[?] k) {
        s = Shape(row)  r = Reshape(row, s)  k = MatMul(r, w) }>  y = Neg(z)""",
}


@pytest.mark.parametrize(("name", "macs"), list(zip(BODIES, (120, 120, 120, 20), strict=True)))
def test_shapes_are_carried_into_bodies_and_out_again(name, macs):
    text = f"(float[N,4] x, bool flag) => (float[?,?] y) {{ {BODIES[name]} }}"
    model = read_model(write_model(text, w=(4, 5), trips=np.int64(2)), {"N": 3})
    total = measure_cost(model).total
    real = run_plainly(model.path, generate_inputs(model, model.dims))["y"]
    assert (total.macs, total.macs_left_out, model.graph.outputs[0].shape) == (macs, 0, real.shape)


def test_what_a_loop_grows_stays_unknown():
    text = """(float[2] x) => (float[?] y) { y = Loop(trips, , x) <body = b
        (int64 i, bool go, float[?] h) => (bool on, float[?] k)
        { on = Identity(go) k = Concat<axis=0>(h, h) }> }"""
    model = read_model(write_model(text, trips=np.int64(3)))
    assert model.graph.outputs[0].type.sizes is None


def test_inspect_names_the_optional_inputs(reported):
    reported("input_with_default")
    assert "Optional inputs, which have defaults: gain" in gpux("inspect", "model.onnx").out
    assert inspected()["optional_inputs"] == [{"name": "gain", "type": "float32", "shape": []}]
