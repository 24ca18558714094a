"""8-bit products give the right answer on every processor, whoever quantized the model."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest
from making import make
from onnx.reference import ReferenceEvaluator
from small_models import project_with, run_plainly, write_model
from support import gpux

from gpux_tui import GPUXRuntime
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.model.reading import read_model
from gpux_tui.providers import machine, saturation
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.session.planning import make_plan
from gpux_tui.session.saturation import safe_anywhere
from gpux_tui.variants.unsigned import may_saturate

QUANTIZE = "q = QuantizeLinear(x, s, z)\n"
QDQ = QUANTIZE + "d = DequantizeLinear(q, s, z)\n v = DequantizeLinear(w, ws, wz)\n"
OUT = "\n y = DequantizeLinear(p, ys, yz)"
REQUANTIZE = "\n p = QuantizeLinear(f, ys, yz)" + OUT
BRANCH = "g () => (int32[8,64] o) { o = MatMulInteger(q, w, z, wz) }"
FORMS = {
    "MatMulInteger": QUANTIZE + "p = MatMulInteger(q, w, z, wz)\n y = Cast<to=1>(p)",
    "no zero point": QUANTIZE + "p = MatMulInteger(q, w)\n y = Cast<to=1>(p)",
    "computed": QUANTIZE + "t = Transpose(w)\n p = MatMulInteger(q, t, z, wz)\n y = Cast<to=1>(p)",
    "in a branch": QUANTIZE + f"p = If<then_branch={BRANCH}, else_branch={BRANCH}>(flag)\n"
    "y = Cast<to=1>(p)",
    "ConvInteger": QUANTIZE + "p = ConvInteger(q, w, z, wz)\n y = Cast<to=1>(p)",
    "QLinearMatMul": QUANTIZE + "p = QLinearMatMul(q, s, z, w, ws, wz, ys, yz)" + OUT,
    "QLinearConv": QUANTIZE + "p = QLinearConv(q, s, z, w, ws, wz, ys, yz)" + OUT,
    "QDQ MatMul": QDQ + "y = MatMul(d, v)",
    "QDQ Gemm": QDQ + "y = Gemm(d, v)",
    "QDQ transposed": QDQ + "t = Transpose(v)\n y = MatMul(d, t)",
    "QDQ Conv": QDQ + "f = Conv(d, v)" + REQUANTIZE,
    "QDQ Conv with float weights": QDQ + "f = Conv(d, floats)" + REQUANTIZE,
}


def quantized(form, activations="uint8", weights="int8", largest=127):
    """Writes model.onnx, whose sums are large. Gives an input and ONNX's own answer."""
    random = np.random.default_rng(0)
    x_shape, w_shape = ((1, 64, 3, 3), (8, 64, 1, 1)) if "Conv" in form else ((8, 64), (64, 64))
    values = random.choice([-largest, largest, largest - 20], w_shape)
    zero = {"int8": 0, "uint8": 128}
    rank = ",".join("?" * len(x_shape))
    path = write_model(
        f"(float{list(x_shape)} x) => (float[{rank}] y) {{ {FORMS[form]} }}",
        opset=19,
        w=(values + zero[weights]).astype(weights),
        floats=(values / 100).astype(np.float32),
        s=np.float32(1 / 255),
        ws=np.float32(0.01),
        ys=np.float32(0.4),
        z=np.array(zero[activations] - 128, activations),
        wz=np.array(zero[weights], weights),
        yz=np.array(zero[activations], activations),
        flag=np.array(True),
    )
    feeds = {"x": random.uniform(0.5, 1, x_shape).astype(np.float32)}
    return feeds, ReferenceEvaluator(str(path)).run(None, feeds)[0]


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture
def measured(monkeypatch):
    """Stands in for a processor on which these types of weight saturate."""

    def set_types(*dtypes):
        def probe(*arguments):
            report = real(*arguments)
            for state in report.states:
                state.saturating_weights = list(dtypes)
            return report

        monkeypatch.setattr(machine, "probe_environment", probe)

    real = machine.probe_environment
    return set_types


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_product_is_right_once_it_is_unsigned(form):
    for activations, weights in itertools.product(("uint8", "int8"), repeat=2):
        if form.startswith("QLinear") and (activations, weights) == ("int8", "uint8"):
            continue  # ONNX Runtime has no such kernel
        feeds, expected = quantized(form, activations, weights)
        made = make("unsigned")
        onnx.checker.check_model(made.path)
        assert not may_saturate(made)
        assert error(run_plainly(made.path, feeds)["y"], expected) < 0.005, (activations, weights)
    quantized(form)
    assert may_saturate(read_model("model.onnx"))


@pytest.mark.parametrize("form", ["MatMulInteger", "QLinearConv", "QDQ MatMul"])
def test_weights_of_7_bits_are_left_as_they_are(form):
    feeds, expected = quantized(form, largest=64)
    assert not may_saturate(read_model("model.onnx"))
    assert error(run_plainly("model.onnx", feeds)["y"], expected) < 0.005
    quantized(form, largest=65)
    assert may_saturate(read_model("model.onnx"))


@pytest.mark.parametrize(
    ("node", "shapes"),
    [
        ("y = com.microsoft.Attention<num_heads=2>(x, w, b)", {"w": (32, 96), "b": (96,)}),
        ("y = LSTM<hidden_size=8>(x, w, r)", {"w": (1, 32, 32), "r": (1, 32, 8)}),
    ],
)
def test_fused_int8_operators_load_and_are_right_once_they_are_unsigned(node, shapes):
    random = np.random.default_rng(0)
    weights = {n: random.choice([-0.05, 0.05], s).astype(np.float32) for n, s in shapes.items()}
    write_model(f"(float[2,4,32] x) => (float[] y) {{ {node} }}", **weights)
    feeds = {"x": random.uniform(0.5, 1, (2, 4, 32)).astype(np.float32)}
    signed = make("int8")
    unsigned = make("unsigned", signed.path)
    assert (may_saturate(signed), may_saturate(unsigned)) == (True, False)
    actual, expected = (run_plainly(path, feeds)["y"] for path in (unsigned.path, "model.onnx"))
    assert error(actual, expected) < 0.03


def test_the_probe_says_what_this_processor_really_does():
    feeds, expected = quantized("MatMulInteger")
    is_wrong = error(run_plainly("model.onnx", feeds)["y"], expected) > 0.005
    state = probe_machine(Job()).state_of("cpu")
    assert state.saturating_weights == (["int8"] if is_wrong else [])
    halved = {"int8_qdq": np.array([32 * 32767.0]), "uint8_qdq": np.array([64 * 255 * 127.0])}
    assert saturation.saturating_types(halved) == ["int8"]


def test_a_users_own_file_is_right_in_python_and_in_a_build(measured):
    measured("int8")
    feeds, expected = quantized("QLinearConv")
    project_with()
    np.save("x.npy", feeds["x"])
    assert gpux("build").status == 0
    with GPUXRuntime(".") as runtime:
        assert error(runtime.infer(feeds)["y"], expected) < 0.005
        info = runtime.get_provider_info()
    assert info["unsigned_weights"] and ".gpux" in Path(info["model"]).parts
    assert "cpu with unsigned weights" in gpux("run", "-f", "x.npy").err


def test_a_processor_that_is_right_runs_the_file_itself(measured):
    measured()
    quantized("MatMulInteger")
    plan = make_plan(project_with(), CPU_TARGET, Job())
    assert (plan.unsigned, plan.artifact) == (False, [Path("model.onnx").absolute()])


def test_a_processor_with_no_right_8_bit_product_is_refused(measured):
    measured("int8", "uint8")
    quantized("MatMulInteger")
    with pytest.raises(GpuxError, match=r"wrong 8-bit products.*int8-narrow"):
        make_plan(project_with(), CPU_TARGET, Job())


def test_tensorrt_keeps_the_signed_weights_that_it_needs():
    quantized("QDQ Conv", "int8")
    model = read_model("model.onnx")
    assert safe_anywhere(model, Target("tensorrt"), Job()) is model


@pytest.mark.slow
def test_bench_and_why_say_that_the_int8_variant_ran_unsigned(measured):
    measured("int8")
    weights = np.random.default_rng(0).choice([-1, 1, 0.9], (64, 64)).astype(np.float32)
    write_model("(float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }", w=weights)
    project_with("tolerance: {min_cosine: 0.9995}")
    target = ("-t", "cpu:variant=int8")
    result = gpux("bench", "-t", "cpu", *target, "--budget", 0.2, "--json").json
    assert result["targets"][1]["parity"]["status"] == "match"
    assert "unsigned" in [each["code"] for each in result["warnings"]]
    assert "int8-narrow" in gpux("why", *target, "--budget", 0.05).err


@pytest.mark.full
@pytest.mark.parametrize("form", ["QLinearConv", "QDQ MatMul", "QDQ Conv"])
def test_openvino_is_right_too(environment, form):
    environment("openvino")
    feeds, expected = quantized(form)
    with GPUXRuntime("model.onnx", "openvino:precision=fp32", fallback=False) as runtime:
        assert error(runtime.infer(feeds)["y"], expected) < 0.01


def test_a_layer_whose_sums_would_overflow_32_bits_stays_in_float():
    write_model(
        "(float[1,100000] x) => (float[1,4] y) { h = MatMul(x, wide)\n y = MatMul(h, small) }",
        wide=np.ones((100_000, 4), np.float32),
        small=(4, 4),
    )
    feeds = {"x": np.ones((1, 100_000), np.float32)}
    made = make("unsigned", make("int8").path)
    actual, expected = (run_plainly(path, feeds)["y"] for path in (made.path, "model.onnx"))
    assert (made.ops["MatMul"], made.ops["MatMulInteger"]) == (1, 1)
    assert error(actual, expected) < 0.01
