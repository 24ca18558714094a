"""What every provider must do. Answers are held to the CPU's, and nodes to the named provider."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
import tiny_decoder
from onnx import numpy_helper
from runnable_models import configure, layers, opened, plain_run
from serving import Served
from support import gpux

from gpux_tui.base.jobs import Job
from gpux_tui.engine.machine.hardware import read_processor
from gpux_tui.engine.spec import CPU
from gpux_tui.engine.workload import RepeatedRuns
from gpux_tui.generation.completion import Completion, with_settings
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.providers.catalogue import PRECISIONS
from gpux_tui.providers.targets import Target
from gpux_tui.providers.translation import emulated_precision
from gpux_tui.session.planning import make_plan
from gpux_tui.session.runner import Runner

pytestmark = pytest.mark.full

BRIEFLY = ("--runs", 2, "--warmup", 0, "--json")
# The distance from the CPU's output that each kind of arithmetic may have, relative to its norm.
MAX_ERROR = {"fp32": 1e-4, "tf32": 0.01, "fp16": 0.01, "bf16": 0.05, "int8": 0.05, "fp8": 0.2}
LONG_PROMPT = list(range(300, 570))  # more than one run takes


def command(*arguments):
    done = gpux(*arguments)
    assert done.status == 0, done.err
    return done


def images(folder, count):
    """Return real digits, since a quantized model is right only on such inputs."""
    header, *lines = (folder / "digits.csv").read_text(encoding="utf-8").splitlines()
    table = np.array([line.split(",") for line in lines[:count]], np.float32)
    pixels = np.delete(table, header.split(",").index("label"), axis=1)
    return {"image": pixels.reshape(count, 1, 8, 8)}


def padded_tokens(rows, length):
    ids = np.random.default_rng(0).integers(1, 512, (rows, length))
    mask = np.ones_like(ids)
    mask[-1, length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask}


def assert_close(actual, expected, arithmetic):
    assert np.shape(actual) == expected.shape
    error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    assert error <= MAX_ERROR[arithmetic], f"It is {error:.2g} from the CPU's, in {arithmetic}."
    return error


def arithmetic_of(plan):
    return plan.target.precision or plan.arithmetic or "fp32"


def open_runner(folder, target):
    return Runner(opened(folder), Job(), target, strict=True)


@pytest.fixture
def assert_placed(provider, record_property):
    """Asserts that a loaded model runs on the provider, and notes in the report how much of it."""

    def check(runner):
        nodes = runner.session.placement(Job())
        if nodes is None and provider.name == "cpu":  # before 1.24, only other providers tell
            return
        counts = Counter(node.provider for node in nodes)
        record_property("nodes", dict(counts))  # pytest-xdist sends only plain types
        assert counts[provider.runtime_name], f"It took no node: {dict(counts)}"

    return check


@pytest.fixture
def assert_answers(assert_placed, record_property):
    """Asserts that a target gives the answers of a reference model on the CPU."""

    def check(folder, target, all_feeds, reference=None, arithmetic=None):
        errors = []
        with open_runner(folder, target) as runner:
            for feeds in all_feeds:
                (actual,) = runner.run(feeds, Job())[0].values()
                (expected,) = plain_run(reference or folder / "model.onnx", feeds)
                errors.append(
                    assert_close(actual, expected, arithmetic or arithmetic_of(runner.plan))
                )
            assert_placed(runner)
        record_property("error", max(errors))

    return check


def test_load_a_convolutional_model(target, digits, assert_answers):
    assert_answers(digits, target, [images(digits, 1), images(digits, 5)])


def test_load_a_transformer(target, encoder, assert_answers):
    assert_answers(encoder, target, [padded_tokens(1, 8), padded_tokens(3, 21)])


def test_load_and_replay_a_captured_graph(target, provider):
    if not provider.capture_option:
        pytest.skip(f"{provider.title} captures no graphs.")
    switch = "True" if provider.name == "tensorrt" else "1"
    capturing = replace(target, options={**target.options, provider.capture_option: switch})
    model = layers("m.onnx")
    with open_runner(model, capturing) as runner:
        assert runner.plan.spec.captures_graph
        for value in range(1, 5):
            feeds = {"x": np.full((2, 4), value / 4, np.float32)}
            actual = runner.run(feeds, Job())[0]["y"]
            assert_close(actual, plain_run(model, feeds)[0], arithmetic_of(runner.plan))
            runner.session.stage(RepeatedRuns(feeds, on_device=value % 2 == 1), Job())
            runner.session.time(Job(), 60, seconds=0, min_runs=2, max_runs=2)


def write_spoiled(source, path):
    model = onnx.load(source)
    weight = max(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    weight.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(weight), weight.name))
    onnx.save(model, path)


def test_bench_passes_the_model_and_fails_a_spoiled_one(target, provider, digits, record_property):
    configure(digits / "model.onnx")  # without its data, so that tensors are compared
    write_spoiled(digits / "model.onnx", digits / "spoiled.onnx")
    right = replace(target, io="device" if provider.device_memory else "host")
    spoiled = replace(target, model="spoiled.onnx")
    done = gpux("bench", digits, "-t", right, "-t", spoiled, *BRIEFLY)
    rows = done.json["targets"]
    assert [row["error"] or row["parity"]["status"] for row in rows] == ["match", "differ"]
    assert done.json["winner"] != str(spoiled)
    assert rows[0]["provider"] == provider.runtime_name
    assert rows[0]["median_ms"] > 0
    if provider.name != "cpu":
        record_property("node_share", rows[0]["node_share"])
        assert rows[0]["node_share"] > 0.5


def test_profile_times_the_providers_kernels(target, provider, encoder, record_property):
    found = command("profile", encoder, "-t", target, "--dim", "sequence=8", "--json").json
    record_property("nodes", found["placement"])
    assert found["by_provider"][provider.runtime_name] > 0
    if provider.name != "cpu":
        assert len(found["cpu_nodes"]) == found["placement"].get(CPU, 0)
    named = {name for kernel in found["nodes"] for name in kernel["members"]}
    products = {
        node.label for node in opened(encoder).model.graph.nodes if node.op_type == "MatMul"
    }
    assert named & products, "No kernel was traced back to one of the model's products."


@pytest.mark.parametrize("precision", PRECISIONS)
def test_variant_in_a_precision(target, provider, precision, digits, assert_answers):
    if precision not in provider.precisions:
        pytest.skip(f"{provider.title} has no setting for {precision}.")
    if precision == "fp32" and make_plan(opened(digits), target, Job()).arithmetic == "fp16":
        pytest.skip("This device computes in fp16 by default.")
    lowered = replace(target, precision=precision)
    if reason := emulated_precision(lowered, read_processor()):
        pytest.skip(reason)
    assert_answers(digits, lowered, [images(digits, 32)])


def test_variant_with_fused_attention(target, encoder, assert_answers):
    assert_answers(encoder, replace(target, variant="fused"), [padded_tokens(2, 12)])


@pytest.mark.parametrize("variant", ["int8-weights", "int4"])
def test_variant_with_quantized_weights(target, variant, encoder, assert_answers):
    """The reference has the same weights, and multiplies them in int8."""
    same_weights = make_plan(opened(encoder), Target("cpu", variant=variant), Job()).model.path
    quantized = replace(target, variant=variant)
    assert_answers(encoder, quantized, [padded_tokens(2, 12)], same_weights, "int8")


def assert_likeliest(prompt, tokens, arithmetic):
    """Each token must be the reference's choice, or tie with it within the arithmetic's error."""
    assert tokens
    logits = tiny_decoder.logits_of([*prompt, *tokens[:-1]])[len(prompt) - 1 :]
    shortfalls = logits.max(axis=1) - logits[np.arange(len(tokens)), tokens]
    assert shortfalls.max() <= 10 * MAX_ERROR[arithmetic], f"It chose {tokens}."


def complete(runner, prompt):
    model = LanguageModel(runner.project, Job())
    done = Completion(model, prompt, with_settings(model.settings, {"max_tokens": 4}), True)
    done.run(runner, Job(), slot=1)
    return done


@pytest.fixture
def assert_generates(provider, assert_placed, record_property):
    def check(runner, arithmetic):
        # The second prompt cuts the cache back, and the third makes it grow.
        for prompt in ([5, 6, 7, 8], [5, 6, 7, 9, 10], [5, 6, 7, *LONG_PROMPT]):
            done = complete(runner, prompt)
            assert_likeliest(prompt, done.token_ids, arithmetic)
        assert done.cached_tokens == 3
        assert_placed(runner)
        nodes = runner.session.placement(Job()) or []
        left = {node.op for node in nodes if node.provider == CPU != provider.runtime_name}
        is_on_cpu = bool(left & {"GroupQueryAttention", "Softmax"})
        record_property("attention_on_cpu", is_on_cpu)
        assert runner.plan.attention_on_cpu == is_on_cpu
        if provider.name in ("cuda", "tensorrt", "webgpu"):
            assert not is_on_cpu, "Attention ran on the CPU."

    return check


def decoder_for(provider, form):
    if form == "builder" and "do_rotary" in provider.ignored_attention_settings:
        pytest.skip(f"{provider.title} is refused attention that has rotary positions.")
    return tiny_decoder.write("tiny", form).parent


@pytest.mark.parametrize("form", ["builder", "plain"])
def test_generation(target, provider, form, assert_generates):
    with open_runner(decoder_for(provider, form), target) as runner:
        assert_generates(runner, arithmetic_of(runner.plan))


@pytest.mark.parametrize("weights", ["fp16", "int8-weights"])
def test_generation_with_a_half_precision_cache(target, provider, weights, assert_generates):
    if "fp16" not in provider.precisions or not provider.precisions["fp16"].variant:
        pytest.skip(f"{provider.title} does not run fp16 as a variant.")
    half = replace(target, variant=weights, precision="fp16")
    with open_runner(decoder_for(provider, "builder"), half) as runner:
        decoder = runner.plan.require_decoder()
        assert {decoder.dtypes[name] for name in decoder.presents} == {"float16"}
        assert decoder.in_place or provider.compiles
        assert_generates(runner, "fp16" if weights == "fp16" else "int8")


def serve(folder, target, **serving):
    return Served(folder / "model.onnx", flags=["--provider", str(target)], **serving)


def test_serving_a_built_model_to_several_clients(target, provider, digits):
    configure(digits / "model.onnx")
    built = command("build", digits, "--provider", target, "--json").json
    assert built["provider"]["name"] == provider.runtime_name
    arithmetic = arithmetic_of(make_plan(opened(digits), target, Job()))
    feeds = images(digits, 12)
    with serve(digits, target, batch_size=4) as server, ThreadPoolExecutor(4) as clients:
        answers = list(
            clients.map(lambda row: server.predict(image=[row]), feeds["image"].tolist())
        )
        assert server.metrics()["provider"]["name"] == provider.runtime_name
    assert {answer.status_code for answer in answers} == {200}, answers[0].text
    actual = np.concatenate([answer.json()["logits"] for answer in answers])
    assert_close(actual, plain_run(digits / "model.onnx", feeds)[0], arithmetic)


def test_serving_a_language_model(target, provider):
    folder = decoder_for(provider, "builder")
    prompt = "the quick brown fox"
    alone = command("generate", folder, prompt, "--raw", "--max-tokens", 6, "-t", target, "--json")
    project = opened(folder)
    arithmetic = arithmetic_of(make_plan(project, target, Job()))
    tokens = LanguageModel(project, Job()).text_prompt(prompt)
    assert_likeliest(tokens, alone.json["token_ids"], arithmetic)
    request = {"prompt": prompt, "max_tokens": 6}
    served = serve(folder, target, sections={"task": "generate"})
    with served as server, ThreadPoolExecutor(2) as clients:
        posts = [clients.submit(server.http.post, "/v1/completions", json=request) for _ in "ab"]
        answers = [post.result() for post in posts]
        assert server.metrics()["provider"]["name"] == provider.runtime_name
    for answer in answers:
        assert answer.status_code == 200, answer.text
        assert answer.json()["choices"][0]["text"] == alone.json["text"]
