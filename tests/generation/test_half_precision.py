"""A language model in float16, and attention that a provider leaves to the CPU."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import tiny_decoder
from making import make
from runnable_models import F32, I64, configure, node, opened, plain_run, port, save
from serving import Served
from support import gpux

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.engine.backends.onnx_runtime.session import OrtSession
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.model.reading import read_model
from gpux_tui.model.signature.decoders import cache_bytes_per_token, read_decoder
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import choose_environment
from gpux_tui.providers.targets import Target, parse_target
from gpux_tui.session import planning
from gpux_tui.session.runner import Runner

TOKENS = list(range(300, 320))


def logits_through_cache(model):
    """Read some tokens at once, and the others one by one."""
    session = OrtSession(SessionSpec(str(model.path)))
    session.decoder = read_decoder(model)
    cache = session.open_cache()
    cache.rewind(0, len(TOKENS))
    parts = [TOKENS[:12], *([token] for token in TOKENS[12:])]
    return np.concatenate([logits.copy() for part in parts for logits in cache.read(part)])


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def cache_dtypes(decoder):
    return {decoder.dtypes[name] for name in decoder.presents}


@pytest.mark.parametrize("form", tiny_decoder.FORMS)
def test_fp16_halves_the_cache_and_keeps_its_buffer(form):
    original = read_model(tiny_decoder.write_model("model.onnx", form))
    half = make("fp16")
    decoder = read_decoder(half)
    assert cache_dtypes(decoder) == {"float16"}
    assert 2 * cache_bytes_per_token(decoder) == cache_bytes_per_token(read_decoder(original))
    assert decoder.in_place == (form == "builder")
    logits = logits_through_cache(half)
    assert logits.dtype == np.float32
    assert distance(logits, tiny_decoder.logits_of(TOKENS)) < 0.01


def test_fp16_keeps_a_window_and_a_switch_of_rotary_factors():
    tiny_decoder.write_model("model.onnx", rope_switch=8, local_window_size=5)
    expected = tiny_decoder.logits_of(TOKENS, window=5, rope_switch=8)
    assert distance(logits_through_cache(make("fp16")), expected) < 0.01


@pytest.mark.parametrize("step", ["int8-weights", "int4"])
def test_quantized_weights_take_a_half_precision_cache(step):
    tiny_decoder.write_model("model.onnx")
    quantized = make(step)
    half = make("fp16", quantized.path)
    assert half.ops["MatMulNBits"] == quantized.ops["MatMulNBits"]
    assert cache_dtypes(read_decoder(half)) == {"float16"}
    assert read_decoder(half).in_place
    assert distance(logits_through_cache(half), logits_through_cache(quantized)) < 0.05
    assert make("fp16", half.path).ops == half.ops


@pytest.mark.parametrize("weight", ["0.down", "0.v"])
def test_values_too_large_for_float16_stay_in_float32(weight):
    weights = tiny_decoder.WEIGHTS | {weight: tiny_decoder.WEIGHTS[weight] * np.float32(1e5)}
    tiny_decoder.write_model("model.onnx", weights=weights)
    half = make("fp16")
    assert distance(logits_through_cache(half), tiny_decoder.logits_of(TOKENS, weights)) < 0.01
    # The CPU widens many float16 operators by itself, so its answers alone would not tell.
    products = (each for each in half.graph.nodes if each.op_type == "MatMul")
    dtypes = {each.name: each.inputs[1].dtype for each in products}
    assert dtypes["layer" + weight.replace(".", "/")] == "float32"
    assert dtypes["layer1/q"] == "float16"
    assert read_decoder(half).dtypes["past_key_values.1.key"] == "float16"


def test_rotary_angles_stay_in_float32():
    nodes = [
        node("Cast", ["position_ids"], ["positions"], to=F32),
        node("Unsqueeze", ["positions", "last"], ["column"]),
        node("MatMul", ["column", "frequencies"], ["angles"]),
        node("Sin", ["angles"], ["sines"]),
        node("Gather", ["table", "input_ids"], ["rows"]),
        node("Mul", ["rows", "sines"], ["logits"]),
        node("Concat", ["past_key_values.0.key", "logits"], ["present.0.key"], axis=1),
    ]
    inputs = [port(name, I64, ["batch", "sequence"]) for name in ("input_ids", "position_ids")]
    inputs.append(port("past_key_values.0.key", F32, ["batch", "past_length", 2]))
    outputs = [port("logits", F32, ["batch", "sequence", 2]), port("present.0.key", F32, None)]
    weights = {"frequencies": np.float32([[1, 0.3]]), "table": np.ones((2, 2), np.float32)}
    save("model.onnx", nodes, inputs, outputs, last=np.array([2]), **weights)
    feeds = {"input_ids": np.array([[1]]), "position_ids": np.array([[5001]])}
    feeds["past_key_values.0.key"] = np.zeros((1, 0, 2), np.float16)
    logits, _ = plain_run(make("fp16").path, feeds)
    np.testing.assert_allclose(logits[0, 0], np.sin([5001, 1500.3]), atol=2e-3)


@pytest.fixture
def plan_for(tiny, monkeypatch):
    """Plans a target as if its provider were ready."""
    here = choose_environment(Target("cpu"), Job())
    monkeypatch.setattr(planning, "choose_environment", lambda target, job: here)
    return lambda text, folder=tiny: planning.make_plan(opened(folder), parse_target(text), Job())


@pytest.mark.slow
def test_nvidias_providers_get_a_half_precision_cache_unless_told_otherwise(plan_for):
    expected = {
        "cuda": "float16",
        "cuda:precision=fp16": "float16",
        "cuda:variant=int4": "float16",
        "tensorrt": "float16",
        "tensorrt:precision=fp16": "float16",
        "webgpu:variant=int4,precision=fp16": "float16",
        "cuda:precision=fp32": "float32",
        "cuda:variant=int8": "float32",  # which has no float16 form
        "webgpu": "float32",
        "cpu": "float32",
    }
    for text, dtype in expected.items():
        assert cache_dtypes(plan_for(text).spec.decoder) == {dtype}, text
    plan = plan_for("cuda")
    assert (plan.summary, plan.description) == ("cuda fp16", "cuda in fp16")
    assert plan.spec.decoder.in_place
    assert not plan_for("cuda", tiny_decoder.write("plain", "plain").parent).halved


def test_directml_is_refused_attention_that_it_would_get_wrong(plan_for):
    with pytest.raises(GpuxError, match="DirectML ignores do_rotary"):
        plan_for("directml")
    assert plan_for("directml", tiny_decoder.write("plain", "plain").parent).spec.decoder


@pytest.mark.slow
def test_single_runs_still_take_and_give_a_float32_cache(tiny, monkeypatch):
    monkeypatch.setitem(PROVIDERS, "cpu", replace(PROVIDERS["cpu"], needs_half_attention=True))
    shape = (1, tiny_decoder.HEADS, 3, tiny_decoder.HEAD)
    past = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    feeds = {f"past_key_values.{name}": past for name in tiny_decoder.CACHES}
    feeds |= {"input_ids": np.array([[7]]), "attention_mask": np.ones((1, 4), np.int64)}
    with Runner(opened(tiny), Job(), Target("cpu"), strict=True) as runner:
        assert runner.plan.halved
        outputs, _ = runner.run(feeds, Job())
        assert len(runner.time(feeds, Job(), seconds=0, min_runs=2, max_runs=2)) == 2
    expected = plain_run(tiny / "model.onnx", feeds)
    for actual, wanted in zip(outputs.values(), expected, strict=True):
        assert actual.dtype == np.float32
        assert distance(actual, wanted) < 0.01


@pytest.mark.full
def test_a_row_and_a_server_say_that_attention_ran_on_the_cpu(environment, tiny):
    environment("webgpu")
    nodes = onnx.load(tiny / "model.onnx").graph.node
    name = next(each.name for each in nodes if each.op_type == "GroupQueryAttention")
    target = f"webgpu:forceCpuNodeNames={name}"
    configure(tiny / "model.onnx", task="generate", evaluation={"limit": 1})
    lengths = ("--prompt-tokens", 4, "--new-tokens", 2, "--runs", 1, "--warmup", 0)
    done = gpux("bench", tiny, "-t", target, *lengths, "--json")
    (row,) = done.json["targets"]
    assert (row["attention_on_cpu"], row["parity"]["status"]) == (True, "match")
    assert "attention-on-cpu" in [warning["code"] for warning in done.json["warnings"]]

    sections = {"task": "generate"}
    with Served(tiny / "model.onnx", flags=["--provider", target], sections=sections) as server:
        assert "(attention on CPU)" in server.child.banner
        assert server.metrics()["provider"]["attention_on_cpu"]
        server.wait_for_line("attention runs on the CPU")
