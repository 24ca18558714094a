"""Attention is fused in each way that exporters spell it, and left alone where it differs."""

import os
import subprocess

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from making import assert_close, make
from small_models import project_with, write_model
from support import gpux

from gpux_tui import read_model
from gpux_tui.model.signature.random_inputs import generate_inputs
from gpux_tui.variants import fusing

PADDING = "m4 = Unsqueeze(mask, one_two) shown = Cast<to=9>(m4)"
SQUARE = """sizes = Shape(mask) length = Gather(sizes, unit) places = Range(nil, length, unit)
            rows = Unsqueeze(places, one)"""
MASKS = {
    "padding": f"{PADDING} bias = Where(shown, zero, lowest)",
    "subtracted": f"{PADDING} f = Cast<to=1>(m4) g = Sub(whole, f) bias = Mul(g, lowest)",
    "causal": f"{SQUARE} shown = LessOrEqual(places, rows) bias = Where(shown, zero, lowest)",
    # It hides nothing at the usual length of 128.
    "window": f"""{SQUARE} apart = Sub(rows, places) far = Abs(apart) shown = Less(far, reach)
                  bias = Where(shown, zero, lowest)""",
}
SPLIT = """{0}1 = MatMul(x, w{0}) {0}2 = Add(b{0}, {0}1) {0}3 = Reshape({0}2, heads)
           {0} = Transpose<perm=[{1}]>({0}3)"""
APART = " ".join(map(SPLIT.format, "qkv", ("0,2,1,3", "0,2,3,1", "0,2,1,3")))
PACKED = """all = MatMul(x, packed) q1, k1, v1 = Split<axis=2, num_outputs=3>(all)
    q3 = Reshape(q1, heads) k3 = Reshape(k1, heads) v3 = Reshape(v1, heads)
    q = Transpose<perm=[0,2,1,3]>(q3) k = Transpose<perm=[0,2,3,1]>(k3)
    v = Transpose<perm=[0,2,1,3]>(v3)"""
EAGER = "s = MatMul(q, k) t = Mul(s, scale) u = Add(t, bias) p = Softmax(u) o = MatMul(p, v)"
GUARDED = """qs = Mul(q, scale) ks = Div(k, scale2) s = MatMul(qs, ks) u = Add(s, bias)
             r = Softmax(u) nan = IsNaN(r) p = Where(nan, zero, r) o = MatMul(p, v)"""
FILLED = """hidden = Less(bias, zero) s = MatMul(q, k) u = Where(hidden, lowest, s) p = Softmax(u)
            o = MatMul(p, v)"""
JOIN = "j = Transpose<perm=[0,2,1,3]>(o) y = Reshape(j, flat)"


def write(
    projections=APART, mask=MASKS["padding"], core=EAGER, join=JOIN, heads=2, size=4, opset=21
):
    width, random = heads * size, np.random.default_rng(1)
    tokens = f"float[batch,sequence,{width}]"
    nodes = f"{projections} {mask} {core} {join}"
    shapes = {f"w{n}": (width, width) for n in "qkv"} | {f"b{n}": (width,) for n in "qkv"}
    shapes["packed"] = (width, 3 * width)
    weights = {name: random.normal(0, 0.5, shape).astype("f") for name, shape in shapes.items()}
    numbers = {"zero": 0, "whole": 1, "lowest": -3.4e38, "scale": 0.4, "scale2": 3}
    whole = {"one_two": [1, 2], "one": [1], "nil": 0, "unit": 1, "reach": 130}
    whole |= {"heads": [0, 0, heads, size], "flat": [0, 0, width]}
    write_model(
        f"({tokens} x, int64[batch,sequence] mask) => ({tokens} y) {{ {nodes} }}",
        opset=opset,
        **weights,
        **{name: np.float32(number) for name, number in numbers.items()},
        **{name: np.array(number, np.int64) for name, number in whole.items()},
    )
    return [
        {
            "x": random.normal(size=(3, length, width)).astype("f"),
            "mask": (np.arange(length) < [[length], [1], [(length + 1) // 2]]).astype(np.int64),
        }
        for length in (1, 5, 200)
    ]


def assert_fused(feeds):
    variant = make("fused")
    assert (variant.ops["Attention"], variant.ops.get("MatMul")) == (1, None)
    assert_close(variant, 1e-4, feeds)
    return variant


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([APART, PACKED]),
    st.sampled_from(list(MASKS.values())),
    st.sampled_from([EAGER, GUARDED, FILLED]),
    st.integers(1, 3),
    st.integers(2, 5),
)
def test_any_spelling_is_fused_and_keeps_its_answers(projections, mask, core, heads, size):
    assert_fused(write(projections, mask, core, heads=heads, size=size))


@pytest.mark.parametrize(
    ("mask", "is_plain"),
    [("padding", True), ("subtracted", True), ("causal", False), ("window", False)],
)
def test_only_a_mask_of_padding_is_taken_straight_from_the_input(mask, is_plain):
    assert ("Expand" not in assert_fused(write(mask=MASKS[mask])).ops) == is_plain


@pytest.mark.parametrize("call", ["Attention(q, k, v, square)", "Attention<is_causal=1>(q, k, v)"])
def test_the_standard_operator_becomes_the_one_that_has_an_int8_form(call):
    mask = f"""{PADDING} across = Transpose<perm=[0,1,3,2]>(shown)
               any = Equal(across, across) square = And(shown, any)"""
    assert_fused(write(APART.replace("0,2,3,1", "0,2,1,3"), mask, f"o = {call}", opset=23))


@pytest.mark.parametrize(
    "change",
    [
        {"mask": "m4 = Unsqueeze(mask, one_two) bias = Cast<to=1>(m4)"},  # which is a bias
        {"core": EAGER.replace("Softmax", "Softmax<axis=2>")},
        {"core": EAGER.replace("s = MatMul(q, k)", "r = Sin(q) s = MatMul(r, k)")},
        {"join": "j = Transpose<perm=[0,2,3,1]>(o) y = Reshape(j, flat)"},
    ],
)
def test_what_only_looks_like_attention_is_left(change):
    write(**change)
    with pytest.raises(ValueError, match="no transformer patterns"):
        make("fused")


def test_a_fused_layer_is_kept_by_the_name_of_any_of_its_parts():
    feeds = write(join=JOIN.replace("y =", "h =") + " y = MatMul(h, wq)")
    fused = make("fused")
    key = next(
        f"MatMul_{n}"
        for n, node in enumerate(onnx.load("model.onnx").graph.node)
        if "wk" in node.input
    )
    assert "QAttention" in make("int8-narrow", fused.path).ops
    kept = make("int8-narrow", fused.path, keep=[key])
    assert ("QAttention" in kept.ops, kept.ops["MatMulInteger"]) == (False, 1)
    assert_close(kept, 0.05, feeds)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "operator"),
    [
        ("Attention(q, k, v)", "MultiHeadAttention"),
        ("Attention<is_causal=1, scale=0.1>(q, k, v)", "MultiHeadAttention"),
        ("Attention(q, k, v, square)", "QAttention"),
    ],
)
def test_row_scales_split_the_attention_that_has_no_mask(call, operator):
    mask = f"""{PADDING} across = Transpose<perm=[0,1,3,2]>(shown)
               any = Equal(across, across) square = And(shown, any)"""
    feeds = write(APART.replace("0,2,3,1", "0,2,1,3"), mask, f"o = {call}", opset=23)
    variant = make("int8-rows", make("fused").path, narrow=True)
    assert operator in variant.ops
    assert_close(variant, 0.04, feeds)


def test_an_encoder_of_one_length_that_reshapes_its_probabilities_is_fused():
    there_and_back = "whole_shape = Shape(p) f = Reshape(p, minus) r = Reshape(f, whole_shape)"
    core = EAGER.replace("o = MatMul(p, v)", f"minus = Neg(one) {there_and_back} o = MatMul(r, v)")
    write("placed = Add(x, wq) " + APART.replace("(x,", "(placed,"), core=core)
    assert "Attention" in make("fused", shapes={"x": (1, 8, 8), "mask": (1, 8)}).ops


def test_attention_whose_weights_are_an_output_is_fused_only_if_nobody_reads_them():
    feeds = write()
    proto = onnx.load("model.onnx")
    proto.graph.output.append(onnx.helper.make_tensor_value_info("p", onnx.TensorProto.FLOAT, None))
    onnx.save(proto, "with_weights.onnx")
    assert_close(make("fused", "with_weights.onnx", unread=["p"]), 1e-4, feeds)
    with pytest.raises(ValueError, match="no transformer patterns"):
        make("fused", "with_weights.onnx")


def test_a_variant_that_fused_no_attention_says_so():
    text = "(float[1,4,8] x) => (float[1,4,8] y) { s = Add(x, x) y = LayerNormalization(s, g, g) }"
    write_model(text, g=(8,))
    project_with()
    done = gpux("bench", "-t", "cpu:variant=fused", "--runs", 1, "--warmup", 0)
    assert (done.status, "found no attention" in done.err) == (0, True)


def test_a_large_model_is_fused_without_its_matrices(encoder, monkeypatch):
    monkeypatch.setattr(fusing, "_LARGE_BYTES", 0)
    monkeypatch.setattr(fusing, "find_attention", lambda _: [])
    model = read_model(encoder / "model.onnx", {})
    variant = make("fused", model.path)
    assert "SkipLayerNormalization" in variant.ops
    assert_close(variant, 1e-4, [generate_inputs(model, model.dims)], model.path)


EXPORT = """
import sys, torch, transformers as T
kind, opset, dynamo = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
sizes = dict(vocab_size=50, hidden_size=32, num_hidden_layers=2, num_attention_heads=4)

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(50, 32)
        layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
        self.own = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        if kind != "torch":
            self.bert = T.BertModel(T.BertConfig(**sizes, attn_implementation=kind))

    def forward(self, ids, mask):
        if kind == "torch":
            return self.own(self.table(ids), src_key_padding_mask=mask == 0)
        return self.bert(ids, mask).last_hidden_state

ids, mask = torch.randint(50, (3, 9)), torch.ones(3, 9, dtype=torch.long)
mask[0, 5:] = 0
axes = dict.fromkeys(("ids", "mask"), {0: "batch", 1: "sequence"})
shapes = {"dynamic_shapes" if dynamo else "dynamic_axes": axes}
torch.onnx.export(Net().eval(), (ids, mask), "model.onnx", input_names=list(axes),
                  opset_version=opset, dynamo=dynamo, **shapes)
"""


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "export",
    [
        ("eager", 20, True),
        ("sdpa", 20, True),
        ("sdpa", 23, True),
        ("sdpa", 14, False),
        ("torch", 20, True),
    ],
)
def test_what_pytorch_exports_is_fused(export):
    if not (python := os.environ.get("GPUX_TEST_TRANSFORMERS_PYTHON")):
        pytest.skip("GPUX_TEST_TRANSFORMERS_PYTHON names no Python")
    subprocess.run([python, "-c", EXPORT, *map(str, export)], check=True)
    variant = make("fused")
    assert [node.domain for node in variant.graph.nodes if "Attention" in node.op_type] == 2 * [
        "com.microsoft"
    ]
    ids = np.random.default_rng(0).integers(50, size=(2, 7))
    assert_close(variant, 1e-4, [{"ids": ids, "mask": (np.arange(7) < [[7], [3]]).astype(int)}])
