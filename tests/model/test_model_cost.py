"""Shapes against real runs, arithmetic against counts made by hand, and generated inputs."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import passing, run_plainly, write_model
from support import gpux

from gpux_tui.base.errors import InputError
from gpux_tui.model.analysis.cost import measure_cost
from gpux_tui.model.analysis.describing import describe_ports, macs_text
from gpux_tui.model.reading import read_model
from gpux_tui.model.shapes.dimensions import (
    free_dims,
    parse_dims,
    parse_single_dims,
    resolve_dims,
    sweep,
)
from gpux_tui.model.signature.random_inputs import generate_inputs
from gpux_tui.model.types import Port, ValueType

RESNET = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
SCALES = {"s": np.float32(1), "z": np.uint8(0)}


def u8(*shape):
    return np.ones(shape, np.uint8)


def ints(*values):
    return np.array(values, np.int64)


def one_graph(inputs, nodes, opset=21, **weights):
    """A model whose output y has no declared type, so that only inference can tell it."""
    proto = onnx.load(write_model(f"({inputs}) => (float y) {{ {nodes} }}", opset=opset, **weights))
    proto.graph.output[0].ClearField("type")
    onnx.save(proto, "model.onnx")
    return Path("model.onnx")


def check_shapes(path, **dims):
    """Every value has the shape and type that it has in a real run."""
    model = read_model(path, dims)
    values = {value.name: value for node in model.graph.nodes for value in node.outputs}
    proto = onnx.load(path)
    del proto.graph.output[:]
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, values))
    real = run_plainly(proto, generate_inputs(model, model.dims))
    assert {name: (value.dtype, value.shape) for name, value in values.items()} == {
        name: (tensor.dtype.name, tensor.shape) for name, tensor in real.items()
    }
    return model


def test_shapes_of_the_samples(digits, encoder):
    check_shapes(digits / "model.onnx", batch=3)
    check_shapes(encoder / "model.onnx", batch=2, sequence=7)


@pytest.mark.parametrize(
    "computed",
    [
        "t = Div(s, two)",
        "n = Neg(s) q = Div(n, two) t = Abs(q)",  # towards zero
        "m = Mod(s, two) t = Add(m, two)",
        "t = Slice(s, last, far, zero, last)",
        "g = Gather(s, last) t = Concat<axis=0>(g, s)",
        "t = ReduceProd(s)",
        "n = Size(x) t = Unsqueeze(n, zero)",
        "f = Cast<to=1>(s) r = Sqrt(f) c = Ceil(r) t = Cast<to=7>(c)",
        "k = Shape(s) o = ConstantOfShape<value=int64[1]{4}>(k) e = Less(s, o) t = Where(e, o, s)",
        "k = Shape(s) e = Expand(two, k) t = Max(e, s, two)",
        "a = Constant<value_int=1>() b = Shape<start=1>(x) c = Squeeze(b) t = Range(a, c, a)",
    ],
)
def test_shapes_that_the_graph_computes(computed):
    constants = {"two": ints(2), "last": ints(-1), "far": ints(-99), "zero": ints(0)}
    nodes = f"s = Shape(x) {computed} y = ConstantOfShape(t)"
    check_shapes(one_graph("float[A,B] x", nodes, **constants), A=3, B=5)


MS = "com.microsoft"
QKV = "float[2,5,16] q, float[2,7,16] k, float[2,7,16] v"
# The inputs, the node, its weights, and the multiply-accumulates.
FAMILIES = [
    ("float[2,3,4] x", "MatMul(x, w)", {"w": (4, 5)}, 2 * 3 * 4 * 5),
    ("float[4] x", "MatMul(x, w)", {"w": (2, 4, 5)}, 2 * 4 * 5),
    ("float[4,3] x", "Gemm<transA=1, transB=1>(x, w)", {"w": (5, 4)}, 3 * 4 * 5),
    ("uint8[3,4] x", "MatMulInteger(x, w)", {"w": u8(4, 5)}, 60),
    ("uint8[3,4] x", "QLinearMatMul(x,s,z,w,s,z,s,z)", {"w": u8(4, 5), **SCALES}, 60),
    ("float[2,4,3] x", f"{MS}.FusedMatMul<transA=1>(x, w)", {"w": (4, 5)}, 120),
    ("float[3,4] x", f'{MS}.FusedGemm<activation="Relu">(x, w)', {"w": (4, 5)}, 60),
    ("float[3,4] x", f"{MS}.DynamicQuantizeMatMul(x,w,s,z)", {"w": u8(4, 5), **SCALES}, 60),
    ("uint8[3,4] x", f"{MS}.MatMulIntegerToFloat(x,w,s,s)", {"w": u8(4, 5), **SCALES}, 60),
    ("uint8[3,4] x", f"{MS}.QGemm(x,s,z,w,s,z)", {"w": u8(4, 5), **SCALES}, 60),
    (
        "float[3,32] x",
        f"{MS}.MatMulNBits<K=32, N=5, bits=4, block_size=32>(x, w, scales)",
        {"w": u8(5, 1, 16), "scales": (5,)},
        3 * 32 * 5,
    ),
    ("float[1,4,9,9] x", "Conv<group=2, strides=[2,2]>(x, w)", {"w": (6, 2, 3, 3)}, 6 * 16 * 18),
    ("float[1,2,5,5] x", f'{MS}.FusedConv<activation="Relu">(x, w)', {"w": (6, 2, 3, 3)}, 54 * 18),
    ("uint8[1,2,5,5] x", "ConvInteger(x, w)", {"w": u8(6, 2, 3, 3)}, 54 * 18),
    ("uint8[1,2,5,5] x", "QLinearConv(x,s,z,w,s,z,s,z)", {"w": u8(6, 2, 3, 3), **SCALES}, 54 * 18),
    ("float[1,2,5] x", "ConvTranspose<strides=[2]>(x, w)", {"w": (2, 6, 3)}, 2 * 5 * 6 * 3),
    ("float[2,3,4] x", 'Einsum<equation="...ij, jk -> ...ik">(x, w)', {"w": (4, 5)}, 120),
    ("float[3,4] x", 'Einsum<equation="ij->ji">(x)', {}, 0),
    ("float[7,2,3] x", "RNN<hidden_size=4>(x, w, r)", {"w": (1, 4, 3), "r": (1, 4, 4)}, 14 * 4 * 7),
    ("float[7,2,3] x", "GRU<hidden_size=4>(x,w,r)", {"w": (1, 12, 3), "r": (1, 12, 4)}, 14 * 84),
    (
        "float[7,2,3] x",
        'LSTM<hidden_size=4, direction="bidirectional">(x, w, r)',
        {"w": (2, 16, 3), "r": (2, 16, 4)},
        14 * 2 * 16 * 7,
    ),
    (QKV, "Attention<q_num_heads=2, kv_num_heads=2>(q, k, v)", {}, 2 * (2 * 5 * 7 * 16)),
    (QKV, f"{MS}.MultiHeadAttention<num_heads=2>(q, k, v)", {}, 2 * (2 * 5 * 7 * 16)),
    (
        "float[2,5,16] x",
        f"{MS}.Attention<num_heads=2>(x, w, b)",
        {"w": (16, 48), "b": (48,)},
        10 * 16 * 48 + 2 * (2 * 5 * 5 * 16),
    ),
    (
        "float[7,2,3] x",
        f"{MS}.DynamicQuantizeLSTM<hidden_size=4>(x, w, r, , , , , , s, z, s, z)",
        {"w": u8(1, 3, 16), "r": u8(1, 4, 16), "s": (1,), "z": u8(1)},
        14 * 16 * 7,
    ),
    (
        "int64[2,3] x",
        f"{MS}.GatherBlockQuantized<block_size=16>(w, x, s)",
        {"w": u8(200, 16), "s": (200, 2)},
        0,
    ),
    ("float[2,5,4] x", f"{MS}.SkipLayerNormalization(x, x, w)", {"w": (4,)}, 0),
]


@pytest.mark.parametrize(
    ("inputs", "node", "weights", "macs"), FAMILIES, ids=[f[1] for f in FAMILIES]
)
def test_arithmetic_of_each_family(inputs, node, weights, macs):
    opset = 23 if node.startswith("Attention") else 21
    total = measure_cost(check_shapes(one_graph(inputs, f"y = {node}", opset, **weights))).total
    assert (total.macs, total.macs_left_out) == (macs, 0)


def test_grouped_attention_counts_every_query_head():
    node = f"y = {MS}.GroupQueryAttention<num_heads=4, kv_num_heads=2>(q, k, k)"
    model = read_model(one_graph("float[1,5,32] q, float[1,5,16] k", node))
    assert measure_cost(model).total.macs == 2 * (4 * 5 * 5 * 8)


def test_a_function_counts_at_the_shapes_of_each_call():
    text = """(float[3,4] x) => (float[3,6] y) { h = local.Dense(x, v) y = local.Dense(h, w) }
    <domain: "local", opset_import: ["": 21]> Dense (a, b) => (c) { c = MatMul(a, b) }"""
    cost = measure_cost(check_shapes(write_model(text, v=(4, 5), w=(5, 6))))
    assert [each.macs for each in cost.by_node.values()] == [60, 90]


def test_an_unknown_shape_is_left_out_and_said_so():
    nodes = "a = MatMul(x, w) b = local.Mystery(a) y = MatMul(b, w)"
    path = one_graph("float[3,4] x", nodes, w=(4, 4))
    total = measure_cost(read_model(path)).total
    assert (macs_text(total), total.parameters) == ("≥48", 16)  # the shared weight counts once
    assert "48 multiply-accumulates (without 1 node of unknown shape)" in gpux("inspect", path).out


def test_the_peak_holds_a_residual_until_its_last_use():
    nodes = "a = Neg(x) [wide] b = Concat<axis=0>(a, a, a) c = ReduceSum(b) y = Add(x, c)"
    cost = measure_cost(read_model(one_graph("float[10] x", nodes)))
    assert (cost.peak_bytes, cost.peak_node.name) == (4 * (10 + 10 + 30), "wide")


def test_resnet_50():
    found = gpux("inspect", RESNET, "--json").json
    assert (found["macs"], found["macs_left_out"]) == (4_089_184_256, 0)


@pytest.mark.full
@pytest.mark.parametrize(("file", "nodes"), [("model.onnx", 637), ("model_quantized.onnx", 772)])
def test_minilm(minilm, file, nodes):
    path = minilm / "onnx" / file
    found = gpux("inspect", path, "--dim", "sequence_length=128", "--json").json
    assert (found["node_count"], found["macs"], found["macs_left_out"]) == (nodes, 1_434_451_968, 0)
    assert file != "model.onnx" or found["parameters"] == 22_565_888
    check_shapes(path, batch_size=2, sequence_length=9)


def ports(**shapes):
    return [Port(name, ValueType("float32", shape)) for name, shape in shapes.items()]


def test_usual_sizes():
    inputs = ports(image=(None, None, None, None), text=("batch_size", "sequence_length"))
    assert list(resolve_dims(inputs, {"text.1": 9}, batch=4).values()) == [4, 3, 224, 224, 4, 9]


def test_a_decoders_dimensions_follow_from_each_other():
    inputs = ports(ids=("sequence_length",), past=("past_sequence_length",))
    total = [*inputs, *ports(mask=("total_sequence_length",))]
    assert free_dims(total) == ["sequence_length", "past_sequence_length"]
    assert list(resolve_dims(total, {"past_sequence_length": 0}).values()) == [128, 0, 128]
    stepwise = [*inputs, *ports(mask=("past_sequence_length + 1",))]
    assert list(resolve_dims(stepwise, {}).values()) == [1, 16, 17]


def test_typed_dimensions():
    assert sweep(parse_dims(["a = 1,2,1", "x=3x4"])) == [
        {"a": size, "x.0": 3, "x.1": 4} for size in (1, 2)
    ]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("bach=1", 'Did you mean "batch"'),
        ("x=2x5", "fixed at 4"),
        ("x.2=1", "no dynamic dimension"),
        ("batch=1,2", "one size"),
        *((bad, "Cannot read") for bad in ("batch", "batch=-1", "batch=1.5", "x=1x2,3")),
    ],
)
def test_dimensions_that_are_refused(typed, message):
    with pytest.raises(InputError, match=message):
        resolve_dims(ports(x=("batch", 4)), parse_single_dims([typed]))


def generated(path, seed=0, **dims):
    model = read_model(path, dims)
    return generate_inputs(model, model.dims, seed)


def test_ids_fill_their_tables_and_follow_the_seed(awkward):
    first, again, other = (generated(awkward["two_row_gather"], s, seq=999) for s in (0, 0, 1))
    assert [set(ids.flat) for ids in first.values()] == [set(range(50)), {0, 1}]
    assert (first["input_ids"] == again["input_ids"]).all()
    assert (first["input_ids"] != other["input_ids"]).any()


def test_a_table_is_found_behind_casts():
    nodes = "t = Cast<to=1>(w) i = Cast<to=7>(x) y = Gather<axis=1>(t, i)"
    assert set(generated(one_graph("int32[99] x", nodes, w=u8(9, 3)))["x"]) == {0, 1, 2}


def test_names_tell_what_an_input_holds():
    inputs = "int64[3] attention_mask, int64[3] position_ids, int64 sr, float speed, int32[2] x"
    feeds = generated(one_graph(inputs, "y = Neg(x)"))
    assert [each.tolist() for each in feeds.values()] == [[1, 1, 1], [0, 1, 2], 16000, 1, [0, 0]]


def test_what_cannot_be_generated_is_asked_for(awkward):
    for path, message in [
        (awkward["shape_as_input"], "is a shape"),
        (awkward["unknown_rank"], "unknown rank"),
        (passing("map(int64, float)"), "cannot be generated"),
    ]:
        with pytest.raises(InputError, match=message):
            generated(path)
    assert generated(awkward["unknown_rank"], **{"x.0": 2, "x.1": 3})["x"].shape == (2, 3)


def test_a_decoders_cache_is_listed_as_one_row():
    inputs = ", ".join(f"float[N] past_{layer}" for layer in range(12))
    rows = describe_ports(read_model(one_graph(inputs, "y = Neg(past_0)")))
    assert next(rows) == ("in", "past_# ×12", "float32", "[N]")
