"""Variants of models whose weights are no plain initializers, or whose work is in bodies."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from making import BOTH, RANDOM, V, W, X, assert_close, make
from onnx import TensorProto, helper
from small_models import write_model
from support import gpux

from gpux_tui.model.reading import read_model
from gpux_tui.model.signature.random_inputs import generate_inputs
from gpux_tui.variants import preparing


def branches(first, second, output="y"):
    return f"""{output} = If(flag) <then_branch = a () => (float[N,32] r) {{ {first} }},
                                    else_branch = b () => (float[N,32] r) {{ {second} }}>"""


def loop(step):
    return f"""y = Loop(trips, , x) <body = b (int64 i, bool go, float[N,32] h) =>
               (bool on, float[N,32] k) {{ on = Identity(go) {step} }}>"""


INNER = """r = If(flag) <then_branch = c () => (float[N,32] s) { s = MatMul(x, w) },
                         else_branch = d () => (float[N,32] s) { s = Neg(x) }>"""
FUNCTION = """<domain: "local", opset_import: ["": 21]> Dense (a, b) => (c) {
    half = Constant<value_float=0.5>()  m = MatMul(a, b)  c = Mul(m, half) }"""
# The nodes, and how many products they have.
FORMS = {
    "transposed": ("t = Transpose(w) u = Identity(t) y = MatMul(x, u)", 1),
    "function": ("y = local.Dense(x, w)", 1),
    "branches": (branches("r = MatMul(x, w)", "m = MatMul(x, w) r = Max(m, x)"), 2),
    "around": ("h = MatMul(x, w) " + branches("r = MatMul(h, w)", "r = Gemm<transB=1>(x, w)"), 3),
    "nested": (branches(INNER, "r = MatMul(x, v)"), 2),
    "loop": (loop("m = MatMul(h, w) k = Min(m, h)"), 1),
}


def write(nodes, constants=False):
    """With `constants`, each weight is a Constant node."""
    text = f"(float[N,32] x, bool flag) => (float[N,32] y) {{ {nodes} }}"
    text += FUNCTION if "Dense" in nodes else ""
    proto = onnx.load(write_model(text, w=W, v=V, trips=np.int64(2)))
    if constants:
        as_constants(proto.graph)
    onnx.save(proto, "model.onnx")
    return Path("model.onnx")


def as_constants(graph):
    for weight in graph.initializer:
        graph.node.insert(0, helper.make_node("Constant", [], [weight.name], value=weight))
    del graph.initializer[:]


def matrices(model):
    """The type of each stored matrix."""
    values = {v for node in model.graph.walk() for v in node.inputs if v and v.tensor}
    return sorted(value.dtype for value in values if value.tensor.size == W.size)


@pytest.mark.parametrize("case", ["weights_in_constants", "matmul_in_branches"])
@pytest.mark.slow
def test_reported_models_are_quantized(reported, case):
    reported(case)
    targets = ("-t", "cpu", "-t", "cpu:variant=int8")
    row = gpux("bench", "model.onnx", *targets, "--runs", 3, "--json").json["targets"][1]
    assert (row["status"], row["error"]) == ("ok", None)
    variant = make("int8")
    assert "MatMul" not in variant.ops
    assert variant.size_bytes < 0.3 * read_model("model.onnx").size_bytes


@pytest.mark.parametrize("constants", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_dynamic_int8_reaches_every_product(form, constants):
    nodes, products = FORMS[form]
    write(nodes, constants)
    variant = make("int8-narrow")
    onnx.checker.check_model(variant.path, full_check=True)
    assert (variant.ops["MatMulInteger"], set(matrices(variant))) == (products, {"int8"})
    assert_close(variant, 0.04)


@pytest.mark.parametrize(
    "step", ["int8-minmax", "int8-entropy-symmetric", "int8-percentile", "int8-gptq"]
)
@pytest.mark.parametrize("form", [form for form in FORMS if form != "loop"])
def test_static_int8_reaches_every_product(form, step):
    write(FORMS[form][0], constants=True)
    variant = make(step)
    onnx.checker.check_model(variant.path, full_check=True)
    products = [node for node in variant.graph.walk() if node.op_type in ("MatMul", "Gemm")]
    sources = [value.producer.op_type for node in products for value in node.inputs]
    assert sources == ["DequantizeLinear"] * 2 * FORMS[form][1]
    assert_close(variant, 0.06)


@pytest.mark.parametrize("constants", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_fp16_reaches_every_weight(form, constants):
    write(FORMS[form][0], constants)
    variant = make("fp16")
    onnx.checker.check_model(variant.path, full_check=True)
    assert set(matrices(variant)) == {"float16"}
    assert_close(variant, 0.005)


def test_branches_share_one_quantized_weight():
    write(FORMS["branches"][0])
    assert matrices(make("int8")) == matrices(make("int8-minmax")) == ["int8"]


def test_static_int8_leaves_what_calibration_cannot_see():
    write(branches("r = MatMul(x, w)", "r = MatMul(x, v)"))
    variant = make("int8-minmax", calibration=BOTH[:1])
    assert matrices(variant) == ["float32", "int8"]
    assert_close(variant, 0, BOTH[1:])
    write(FORMS["loop"][0])
    with pytest.raises(ValueError, match="except in loops"):
        make("int8-minmax")


def made_twice(first, second, opset):
    text = "(float[N,32] x, bool flag) => (float[N,32] y) { h = MatMul(x, w) y = MatMul(h, v) }"
    write_model(text, opset=opset, w=W, v=V)
    return make(second, make(first).path)


@pytest.mark.parametrize(
    ("first", "second", "opset", "already"),
    [
        ("int8", "int8", 21, "quantized"),
        ("int8", "fp16", 21, "quantized"),
        ("int8-minmax", "fp16", 18, "quantized"),
        ("int8-minmax", "int8-minmax", 21, "quantized"),
        ("fp16", "int8", 21, "float16"),
        ("fp16", "int8-minmax", 18, "float16"),
    ],
)
def test_a_second_precision_that_would_be_invalid_is_refused(first, second, opset, already):
    with pytest.raises(ValueError, match=f"is already {already}, so start from its float32"):
        made_twice(first, second, opset)


@pytest.mark.parametrize(
    ("first", "second"), [("fp16", "fp16"), ("fp16", "int8-minmax"), ("int8-minmax", "fp16")]
)
def test_a_second_precision_that_onnx_allows_is_made(first, second):
    assert_close(made_twice(first, second, opset=19), 0.06)


def test_dynamic_int8_points_convolutions_to_static_int8():
    write_model("(float[1,2,8] x) => (float[1,2,6] y) { y = Conv(x, k) }", k=(2, 2, 3))
    with pytest.raises(ValueError, match=r"convolutions need static int8.*int8-minmax"):
        make("int8")


def test_weights_that_ir_3_lists_as_inputs_become_fp16():
    proto = onnx.load(
        write_model(
            "(float[N,32] x, float[32,32] w) => (float[N,32] y) { y = MatMul(x, w) }", opset=8, w=W
        )
    )
    proto.ir_version = 3
    onnx.save(proto, "model.onnx")
    variant = make("fp16")
    assert matrices(variant) == ["float16"]
    assert_close(variant, 0.005, [{"x": X}])


def test_a_fixed_variant_corrects_a_stale_output(reported):
    reported("stale_output_shape")
    assert make("fixed").outputs[0].type.shape == (8, 32)


def test_an_encoder_is_fused_when_its_weights_are_constants(encoder):
    proto = onnx.load(encoder / "model.onnx")
    as_constants(proto.graph)
    onnx.save(proto, "model.onnx")
    variant, model = make("fused"), read_model("model.onnx", {})
    assert variant.ops["Attention"] == 2
    assert_close(variant, 1e-4, [generate_inputs(model, model.dims)])


def test_an_encoder_is_fused_inside_a_branch(encoder):
    proto = onnx.load(encoder / "model.onnx")
    graph = proto.graph
    body = helper.make_graph(graph.node, "body", [], graph.output, value_info=graph.value_info)
    for info in graph.output:
        info.name += "_chosen"
    chosen = [info.name for info in graph.output]
    del graph.node[:], graph.value_info[:]
    graph.node.append(helper.make_node("If", ["flag"], chosen, then_branch=body, else_branch=body))
    graph.input.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
    onnx.save(proto, "model.onnx")
    variant, model = make("fused"), read_model("model.onnx", {})
    assert variant.ops["Attention"] == 4
    assert variant.size_bytes < 1.1 * model.size_bytes
    feeds = generate_inputs(model, model.dims)
    assert_close(variant, 1e-4, [feeds | {"flag": np.array(flag)} for flag in (True, False)])


@pytest.mark.parametrize("step", ["fp16", "int8-narrow", "int8-entropy"])
def test_no_step_needs_the_weights_to_fit_one_protobuf(monkeypatch, step):
    """Protobuf's limit of 2 GB is scaled down to less than one weight."""
    write_model("(float[N,256] x) => (float[N,128] y) { y = MatMul(x, w) }", w=(256, 128))
    feeds = [{"x": RANDOM.random((8, 256), np.float32)}]
    serialize = onnx.ModelProto.SerializeToString

    def limited(proto, **options):
        assert proto.ByteSize() < 50_000
        return serialize(proto, **options)

    with monkeypatch.context() as patch:
        patch.setattr(onnx.ModelProto, "SerializeToString", limited)
        patch.setattr(preparing, "_ONE_FILE_BYTES", 20_000)
        variant = make(step, calibration=feeds)
    assert len(variant.files) == 2
    assert_close(variant, 0.03, feeds)
