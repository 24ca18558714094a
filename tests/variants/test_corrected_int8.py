"""Static int8 of convolutional nets: the float tail, and each correction of int8-gptq."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import tiny_detector
from detector_heads import HEADS
from judging_in_process import evaluate_file, evaluator_of
from making import as_run, make, run_unfused
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from runnable_models import opened
from small_models import run_plainly, write_model
from support import gpux

from gpux_tui import read_model
from gpux_tui.base.jobs import Job
from gpux_tui.providers.targets import Target
from gpux_tui.tasks.opening import task_of
from gpux_tui.variants import corrected, patches, streaming
from gpux_tui.variants.clipping import Histogram
from gpux_tui.variants.filters import Filters, round_filters
from gpux_tui.variants.preparing import typed_skeleton
from gpux_tui.variants.samples import Samples, data_to_calibrate_on
from gpux_tui.variants.unsigned import may_saturate


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype("f")


def kernel(seed, *shape):
    return normal(seed, *shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def images(first_seed, count=4):
    """Like those of photos, the channels have a mean and move together."""
    seeds = range(first_seed, first_seed + count)
    return [{"x": 1 + normal(s, 1, 1, 12, 12) + 0.2 * normal(s + 100, 1, 8, 12, 12)} for s in seeds]


CALIBRATION = images(0)
UNSEEN = images(50)


def write_net(nodes, opset=17, **weights):
    text = f"(float[1,8,12,12] x) => (float[1,C,H,W] y) {{ {nodes} }}"
    return write_model(text, opset=opset, **weights)


def error_of(path):
    """Return the error on unseen inputs with the real integer kernels, relative to the norm."""
    expected = np.array([run_plainly("model.onnx", feeds)["y"] for feeds in UNSEEN])
    actual = np.array([run_plainly(path, feeds)["y"] for feeds in UNSEEN])
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def made(step="int8-gptq", **recipe):
    return make(step, calibration=CALIBRATION, **{"narrow": True, **recipe})


def quantized_layers(model):
    layers = [node for node in model.graph.nodes if node.op_type in ("Conv", "MatMul")]
    return {node.name: node.inputs[1].producer for node in layers if node.inputs[1].producer}


# The tail


def pictures(seeds):
    side = tiny_detector.SIZE
    scenes = (tiny_detector.scene(seed).image.resize((side, side)) for seed in seeds)
    return [{"images": np.asarray(image, "f").transpose(2, 0, 1)[None] / 255} for image in scenes]


def test_careless_int8_ruins_the_tiny_detector_and_ours_does_not(shapes):
    calibration = pictures(range(200, 208))

    class Reader(quantization.CalibrationDataReader):
        feeds = iter(calibration)

        def get_next(self):
            return next(self.feeds, None)

    original = shapes / "model.onnx"
    options = {"reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(original, "careless.onnx", Reader(), per_channel=True, **options)
    evaluator = evaluator_of(opened(shapes), limit=16)
    assert evaluate_file(evaluator, "careless.onnx").drop > 0.1
    for step in ("int8-minmax", "int8-gptq"):
        variant = make(step, original, calibration, narrow=True)
        assert quantized_layers(variant)
        assert evaluate_file(evaluator, variant.path).drop < 0.02


@pytest.mark.parametrize("layout", ["yolov5", "yolov7", "yolox", "end2end", "rtdetr", "detr"])
def test_no_layout_has_a_quantized_value_in_its_tail(layout):
    head, _ = HEADS[layout]
    onnx.save(tiny_detector.detector(head), "model.onnx")
    variant = make("int8-minmax", calibration=pictures([0]))
    quantizers = [node for node in variant.graph.nodes if node.op_type == "QuantizeLinear"]
    scopes = {node.inputs[0].name.strip("/").partition("/")[0] for node in quantizers}
    assert scopes == {"images", "colours", "extent", "head"}


@pytest.mark.parametrize(
    "tail",
    [
        "r = Reshape(h, by_bin) p = Softmax<axis=1>(r) [fixed] y = Conv(p, bins)",
        "r = Reshape(h, by_box) s = Mul(r, stride) [fixed] y = MatMul(s, corners)",
    ],
)
def test_a_fixed_layer_that_decodes_boxes_stays_in_float(tail):
    write_net(
        f"[head] h = Conv(x, k) {tail}",
        k=kernel(0, 16, 8, 1, 1),
        by_bin=np.array([1, 16, 4, 36]),
        by_box=np.array([1, 4, 144, 4]),
        bins=np.arange(16, dtype="f").reshape(1, 16, 1, 1),
        stride=np.float32(32),
        corners=np.array([[2, 0, 2, 0], [0, 2, 0, 2], [-1, 0, 1, 0], [0, -1, 0, 1]], "f") / 2,
    )
    variant = made("int8-minmax")
    assert list(quantized_layers(variant)) == ["head"]
    assert variant.ops["QuantizeLinear"] == 2
    softmaxes = [node for node in variant.graph.nodes if node.op_type == "Softmax"]
    assert all(node.attributes["axis"] == -1 for node in softmaxes)
    assert error_of(variant.path) < 0.03


# Every static step


def test_an_old_opset_gets_a_scale_for_each_channel():
    k = kernel(0, 4, 8, 1, 1) * np.array([1, 1, 1, 100], "f").reshape(4, 1, 1, 1)
    write_net("[a] y = Conv(x, k)", opset=11, k=k)
    assert quantized_layers(made("int8-minmax"))["a"].inputs[1].type.shape == (4,)


@pytest.mark.parametrize(
    ("activation", "is_narrowed"),
    [
        ("s = Sigmoid(a) r = Mul(a, s)", True),
        ("s = HardSigmoid(a) r = Mul(s, a)", True),
        ("r = HardSwish(a)", True),
        ("s = Sigmoid(a) m = Mul(a, s) r = Add(m, a)", False),
        ("s = Sigmoid(a) r = Add(a, s)", False),
    ],
)
def test_a_range_leaves_out_what_a_gate_turns_into_zero(activation, is_narrowed):
    bias = np.array([-200, 0, 0, 0], "f")
    nodes = f"a = Conv(x, k, bias) {activation} y = Conv(r, v)"
    write_net(nodes, k=kernel(0, 4, 8, 1, 1), bias=bias, v=kernel(1, 4, 4, 1, 1))
    variant = made("int8-minmax")
    [step] = [
        node.inputs[1].tensor.numpy()
        for node in variant.graph.nodes
        if node.op_type == "QuantizeLinear" and node.inputs[0].name == "a"
    ]
    assert (step < 0.1) == is_narrowed
    assert error_of(variant.path) < 0.04


def test_an_output_is_not_cut_off_by_the_relu_that_also_reads_it():
    nodes = "y = Conv(x, k) r = Relu(y) z = Conv(r, k)"
    text = f"(float[1,8,12,12] x) => (float[1,8,12,12] y, float[1,8,12,12] z) {{ {nodes} }}"
    write_model(text, k=kernel(0, 8, 8, 1, 1))
    assert error_of(made("int8-minmax").path) < 0.03


def test_values_that_are_streamed_in_pieces_are_those_of_one_run(monkeypatch):
    monkeypatch.setattr(streaming, "_VALUES_PER_PIECE", 1)
    nodes = """a = Relu(x) list = SplitToSequence<axis=1>(a) b = Neg(a) c = Add(b, x)
        d = ConcatFromSequence<axis=1>(list) y = Mul(c, d)"""
    model = read_model(write_net(nodes))
    x = normal(0, 1, 8, 12, 12)
    np.savez("0.npz", x)
    names = {"x", "a", "b", "c", "y"}
    found = streaming.stream_values(typed_skeleton(model), model.source, names, [Path("0.npz")] * 2)
    a = x.clip(0)
    expected = [("x", x), ("a", a), ("b", -a), ("c", x - a), ("y", (x - a) * a)]
    np.testing.assert_equal(list(found), expected * 2)


# The corrections


@pytest.mark.parametrize(
    ("attributes", "weight_shape", "input_shape"),
    [
        ({"pads": [1, 0, 2, 1], "strides": [2, 3]}, (4, 3, 3, 2), (2, 3, 7, 8)),
        ({"group": 3, "dilations": [2, 1], "auto_pad": "SAME_UPPER"}, (6, 1, 3, 2), (1, 3, 7, 6)),
        ({"group": 2, "strides": [2]}, (4, 2, 3), (2, 4, 9)),
        ({"auto_pad": "VALID"}, (2, 2, 2, 1, 3), (1, 2, 3, 4, 5)),
    ],
)
def test_patches_times_weights_are_the_convolution(attributes, weight_shape, input_shape):
    x = normal(0, *input_shape)
    weight = normal(1, *weight_shape)
    node = onnx.helper.make_node("Conv", ["x", "w"], ["y"], **attributes)
    [expected] = ReferenceEvaluator(node).run(None, {"x": x, "w": weight})
    found = patches.sample_patches(node, weight_shape[2:], x, 10**6, np.random.default_rng(0))
    products = found @ weight.reshape(len(found), -1, found.shape[2]).swapaxes(1, 2)
    by_channel = products.swapaxes(1, 2).reshape(len(weight), -1)
    expected = expected.swapaxes(0, 1).reshape(len(weight), -1)
    np.testing.assert_allclose(by_channel, expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_rounded_filters_lie_on_their_grid_and_lose_less_than_the_nearest(seed):
    rows = 1000 + normal(seed, 1500, 3) @ normal(seed + 10, 3, 24) + 0.1 * normal(9, 1500, 24)
    moments = patches.PatchMoments(1, 24)
    for part in np.split(rows[np.argsort(rows[:, 0])], [600, 700, 1300]):
        moments.add(part[None])
    np.testing.assert_allclose(moments.covariance(0), np.cov(rows.T, ddof=0), atol=1e-3)

    weight = normal(seed + 20, 16, 24)
    rounded = round_filters(Filters(weight, np.zeros(16)), moments, 64)
    steps = np.abs(weight).max(axis=1, keepdims=True) / 64
    levels = rounded.weight / steps
    np.testing.assert_allclose(levels, np.rint(levels), atol=1e-3)
    np.testing.assert_allclose(np.abs(levels).max(axis=1), 64, atol=1e-3)
    rows = rows.astype(float)
    errors = rows @ (rounded.weight - weight).T + rounded.bias
    nearest_errors = rows @ (np.rint(weight / steps) * steps - weight).T
    assert np.abs(errors.mean(axis=0)).max() < 1e-3
    assert errors.std() < 0.6 * nearest_errors.std(axis=0).mean()


def test_a_range_gives_up_a_rare_outlier_but_not_a_common_value():
    def best_high(outliers):
        histogram = Histogram()
        for seed in range(8):
            histogram.add(np.append(normal(seed, 250_000), [np.nan, -np.inf]))
        histogram.add(np.full(outliers, 30, "f"))
        return histogram.best_range(None, is_symmetric=False)[1]

    assert best_high(1) < 29 < best_high(1000)


def silu_net():
    nodes = """[a] a = Conv<pads=[1,1,1,1]>(x, k1) s = Sigmoid(a) m = Mul(a, s)
        [b] b = Conv<group=16, pads=[1,1,1,1]>(m, k2, bias) r = Relu(b) [c] y = Conv(r, k3)"""
    k1 = kernel(0, 16, 8, 3, 3)
    k1[0] = 0
    weights = {"k2": kernel(1, 16, 1, 3, 3), "bias": kernel(2, 16), "k3": kernel(3, 16, 16, 3, 3)}
    return write_net(nodes, k1=k1, **weights)


def test_corrections_lose_less_with_the_same_integer_kernels(monkeypatch):
    monkeypatch.setattr(patches, "_MAX_MOMENT_ELEMENTS", 1)
    silu_net()
    plain = made("int8-minmax")
    variant = made()
    assert as_run(variant).ops == as_run(plain).ops
    assert not may_saturate(variant)
    assert error_of(variant.path) < 0.85 * error_of(plain.path)


@pytest.mark.parametrize("step", ["int8-gptq", "int8-gptq-symmetric"])
def test_weights_have_all_8_bits_where_they_cannot_saturate(step):
    silu_net()
    variant = made(step, narrow=False)
    for dequantizer in quantized_layers(variant).values():
        assert np.abs(dequantizer.inputs[0].tensor.numpy()).max() == 127
    [actual], [expected] = (run_unfused(path, UNSEEN[0]) for path in (variant.path, "model.onnx"))
    assert np.linalg.norm(actual - expected) < 0.04 * np.linalg.norm(expected)


def write_joining_net(attributes=""):
    """The small values count as much as the large ones, beside which they would vanish."""
    nodes = f"""[a] a = Conv(x, small) [b] b = Conv(x, large) r = Relu(b)
        p = MaxPool<kernel_shape=[1,1]>(r) j = Concat<axis=1>(a, p, a)
        [c] y = Conv{attributes}(j, k)"""
    k = kernel(2, 8, 24, 3, 3)
    k[:, 8:16] /= 300
    write_net(nodes, small=kernel(0, 8, 8, 1, 1), large=300 * kernel(1, 8, 8, 1, 1), k=k)


@pytest.fixture
def all_in_int8(monkeypatch):
    monkeypatch.setattr(corrected, "choose_first_layers", lambda *_: [])


def test_a_concat_copies_bytes_of_different_scales(all_in_int8):
    write_joining_net()
    assert error_of(made("int8-minmax").path) > 0.3
    variant = made()
    assert error_of(variant.path) < 0.04
    assert as_run(variant).ops["QuantizeLinear"] == 1
    for keep in (["a"], ["b"], ["c"]):
        assert error_of(made(keep=keep).path) < 0.04


def test_a_concat_input_in_an_unexpected_scale_is_converted(all_in_int8, monkeypatch):
    choose = corrected.CorrectedInt8._choose_ranges

    def with_wider_pool(*arguments):
        ranges = choose(*arguments)
        return ranges | {"p": (0, 2 * ranges["p"][1])}

    monkeypatch.setattr(corrected.CorrectedInt8, "_choose_ranges", with_wider_pool)
    write_joining_net()
    assert error_of(made().path) < 0.04


def test_a_concat_that_is_padded_or_whose_inputs_are_all_kept_has_true_values(all_in_int8):
    def copies_bytes(variant):
        return any("apparent" in node.name for node in variant.graph.nodes)

    write_joining_net()
    assert copies_bytes(made()) and not copies_bytes(made(keep=["a", "b"]))
    write_joining_net("<pads=[1,1,1,1]>")
    assert not copies_bytes(made())


@pytest.mark.parametrize(("loud", "quantized"), [("k1", {"b"}), ("k3", {"first", "a", "b"})])
def test_a_first_layer_stays_in_float_if_it_does_the_harm_and_a_small_last_one_always(
    loud, quantized
):
    """One layer has a loud channel that the next ignores, and 8 bits leave little of the others."""
    weights = {"k1": kernel(0, 8, 8, 3, 3), "k2": kernel(1, 8, 8, 1, 1)}
    weights |= {"k3": kernel(2, 8, 8, 5, 5), "k4": kernel(3, 4, 8, 1, 1)}
    weights[loud][0] = 500 * np.abs(weights[loud][0])
    weights["k2"][:, 0] = 0
    weights["k4"][:, 0] = 0
    nodes = """[first] f = Conv(x, k1) [a] a = Conv(f, k2) r = Relu(a)
        [b] b = Conv<pads=[4,4,4,4]>(r, k3) t = Relu(b) [last] y = Conv(t, k4)"""
    write_net(nodes, **weights)
    variant = made()
    assert set(quantized_layers(variant)) == quantized
    assert as_run(variant).ops["QLinearConv"] == len(quantized_layers(variant))
    ranked = made(ranks=True).layers
    assert {layer.names[0] for layer in ranked} == set(quantized_layers(variant))


def test_shared_weights_and_branches_are_quantized_too():
    nodes = """a = Conv(x, k) b = Conv(a, k) total = ReduceSum<keepdims=0>(x) c = Cast<to=9>(total)
        y = If(c)<then_branch = t() => (float[1,8,12,12] z) { z = Conv(b, v) },
                  else_branch = e() => (float[1,8,12,12] w) { w = Identity(b) }>"""
    write_net(nodes, k=kernel(0, 8, 8, 1, 1), v=kernel(1, 8, 8, 1, 1))
    variant = made()
    layers = [node for node in variant.graph.walk() if node.op_type == "Conv"]
    assert [node.inputs[1].producer.op_type for node in layers] == ["DequantizeLinear"] * 3
    assert error_of(variant.path) < 0.06


def test_float16_is_corrected_in_its_own_type():
    text = "(float16[1,8,12,12] x) => (float16[1,8,12,12] y) { a = Conv(x, k) y = Conv(a, v) }"
    write_model(text, k=kernel(0, 8, 8, 1, 1).astype("e"), v=kernel(1, 8, 8, 1, 1).astype("e"))
    halves = [{"x": feeds["x"].astype("e")} for feeds in CALIBRATION]
    variant = make("int8-gptq", calibration=halves)
    [actual], [expected] = (run_unfused(path, halves[0]) for path in (variant.path, "model.onnx"))
    assert actual.dtype == np.float16
    assert np.abs(actual - expected).max() < 0.05 * np.abs(expected).max()


# Calibration and the search


def add_training_split(shapes, count):
    (shapes / "train").mkdir()
    for file in sorted((shapes / "images").iterdir())[:count]:
        shutil.move(file, shapes / "train")
    with (shapes / "data.yaml").open("a") as settings:
        settings.write("train: train\n")


def test_training_images_calibrate_if_there_are_enough_and_none_is_judged(shapes):
    project = opened(shapes)
    task = task_of(project)
    assert data_to_calibrate_on(task, "data.yaml") == "data.yaml"
    (shapes / "same.yaml").write_text("train: images\nval: images\n")
    (shapes / "absent.yaml").write_text("train: elsewhere\nval: images\n")
    for name in ("same.yaml", "absent.yaml"):
        assert data_to_calibrate_on(task, name) == name

    add_training_split(shapes, 20)
    data = data_to_calibrate_on(task, "data.yaml")
    assert data == "data.yaml#train"
    assert len(list(Samples(project, Target("cpu", data=data)).feeds(Job()))) == 20


@pytest.mark.slow
def test_tune_tries_only_the_corrected_form_of_a_detector(shapes, short_races):
    add_training_split(shapes, 16)
    result = gpux("tune", shapes, "--data", shapes / "data.yaml", "--max-drop", "3%", "--json").json
    [candidate] = [each for each in result["candidates"] if each["target"].endswith("#train")]
    assert candidate["target"] == "cpu:variant=int8-gptq,data=./data.yaml#train"
    assert candidate["grade"]["passes"]
    assert not any("minmax" in each["target"] for each in result["candidates"])


@pytest.mark.parametrize(("mixing", "count"), [("MatMul(r, r)", 1), ("Mul(r, r)", 2)])
def test_matrices_stay_in_float_where_attention_follows_convolutions(mixing, count):
    nodes = f"c = Conv(x, w) r = Relu(c) a = {mixing} y = MatMul(a, m)"
    write_net(nodes, w=kernel(0, 8, 8, 1, 1), m=kernel(1, 12, 12))
    producers = quantized_layers(made()).values()
    weights = [node for node in producers if node.inputs[0].tensor is not None]
    assert len(weights) == count
