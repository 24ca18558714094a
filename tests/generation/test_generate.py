"""Generating: every form of decoder gives the tokens of the same model in NumPy."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import onnx
import pytest
import tiny_decoder
from runnable_models import configure
from support import GPUX, gpux
from tiny_decoder import CONTEXT, END, FORMS, START, greedy

from gpux_tui.base.errors import Cancelled
from gpux_tui.base.jobs import Job
from gpux_tui.engine.backends.onnx_runtime.session import OrtSession
from gpux_tui.engine.cache import Cache
from gpux_tui.engine.generation import Generation
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.engine.worker import Operations
from gpux_tui.generation.completion import Completion, with_settings
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.model.reading import read_model
from gpux_tui.model.signature.decoders import read_decoder
from gpux_tui.project.project import open_project
from gpux_tui.session.resolve import typed_target
from gpux_tui.session.runner import Runner

HELLO = [{"role": "user", "content": "Hello there"}]
LONG = "the quick brown fox jumps over the lazy dog " * 13  # more than one run of the prompt


def model_of(folder):
    return LanguageModel(open_project(str(folder), Job()), Job())


def generate(folder, prompt, *options):
    done = gpux("generate", folder, prompt, "--json", *options)
    assert done.status == 0, done.err
    return done.json


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_greedy_tokens_are_those_of_the_model_without_a_cache(tmp_path, form):
    model = model_of(tiny_decoder.write(tmp_path / "m", form).parent)
    chat = generate("m", "Hello there", "--max-tokens", 20)
    assert chat["token_ids"] == greedy(model.chat_prompt(HELLO), 20)
    assert chat["text"] == model.decode(chat["token_ids"])
    assert chat["ttft_ms"] > 0 < chat["tokens_per_second"]
    raw = generate("m", LONG, "--max-tokens", 12, "--raw")
    assert raw["prompt_tokens"] > 256
    assert raw["token_ids"] == greedy(model.text_prompt(LONG), 12)


@pytest.mark.parametrize("form", [*FORMS, "host"])
@pytest.mark.slow
def test_a_cache_is_cut_back_and_grown_without_changing_the_tokens(tmp_path, form):
    path = tiny_decoder.write_model(tmp_path / "m.onnx", form.replace("host", "plain"))
    session = OrtSession(SessionSpec(str(path)))
    session.decoder = read_decoder(read_model(path))
    cache = Cache(session.decoder, session.run) if form == "host" else session.open_cache()
    assert session.decoder.in_place == session.decoder.pads_mask == (form == "builder")
    random, prompt = np.random.default_rng(0), [5, 6, 7]
    for _ in range(12):
        kept = cache.shared_with(prompt)
        assert cache.tokens[:kept] == prompt[:kept]
        found = [token for token in Generation(prompt, 4, [END]).steps(cache) if token is not None]
        assert found == greedy(prompt, 4)
        whole = prompt + found
        start = whole[: max(len(whole) - int(random.integers(8)), 1)]
        prompt = start + random.integers(START, size=random.integers(12)).tolist()
    assert kept > 3


@pytest.mark.slow
def test_the_text_is_streamed_and_its_figures_go_beside_it(tiny):
    done = gpux("generate", tiny, "Hello there", "--max-tokens", 9)
    assert done.out == generate(tiny, "Hello there", "--max-tokens", 9)["text"] + "\n"
    assert "9 tokens on cpu" in done.err
    assert "Raise --max-tokens" in done.err
    command = [*GPUX, "generate", tiny, "-", "--max-tokens", "9"]
    piped = subprocess.run(command, input=b"\xef\xbb\xbfHello there\r\n", capture_output=True)
    assert piped.stdout.decode() == done.out


@pytest.mark.slow
def test_a_seed_repeats_a_sample(tiny):
    def sample(*options):
        return generate(tiny, "Hi", "--max-tokens", 24, "--temperature", 1, *options)

    first = sample()
    assert sample("--seed", first["seed"])["token_ids"] == first["token_ids"]
    assert sample("--seed", first["seed"] + 1)["token_ids"] != first["token_ids"]
    plain = generate(tiny, "Hi", "--max-tokens", 24)["token_ids"]
    assert sample("--top-k", 1)["token_ids"] == sample("--top-p", 0)["token_ids"] == plain


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({"temperature": 1}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        ({"temperature": 1, "top_k": 2}, [0, 4 / 7, 0, 3 / 7]),
        ({"temperature": 1, "top_p": 0.75}, [0, 4 / 9, 2 / 9, 3 / 9]),
        ({"temperature": 1, "top_p": 0.5, "top_k": 2}, [0, 1, 0, 0]),
        ({"temperature": 1, "min_p": 0.6}, [0, 4 / 7, 0, 3 / 7]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
    ],
)
def test_sampling_follows_the_distribution(settings, wanted):
    logits = np.array([*np.log([0.1, 0.4, 0.2, 0.3]), -np.inf], np.float32)
    draws = [Generation([], 1, **settings).choose(logits, place) for place in range(3000)]
    shares = np.bincount(draws, minlength=5) / len(draws)
    np.testing.assert_allclose(shares, [*wanted, 0], atol=0.03)
    assert not shares[np.array([*wanted, 0]) == 0].any()


def test_a_stop_text_and_an_end_token_end_the_answer(tiny):
    whole = generate(tiny, "Hello there", "--max-tokens", 20)
    stop = whole["text"][7:10]  # from inside one token into the next
    cut = generate(tiny, "Hello there", "--max-tokens", 20, "--stop", "none", "--stop", stop)
    assert (cut["text"], cut["finish_reason"]) == (whole["text"].partition(stop)[0], "stop")
    configure(
        tiny / "model.onnx", task="generate", generation={"end_tokens": whole["token_ids"][2:3]}
    )
    ended = generate(tiny, "Hello there")
    assert (ended["token_ids"], ended["finish_reason"]) == (whole["token_ids"][:3], "stop")
    assert ended["text"] == model_of(tiny).decode(whole["token_ids"][:2])


def test_the_context_bounds_the_prompt_and_the_answer(tiny):
    refused = gpux("generate", tiny, "7" * 600, "--raw")
    assert refused.status == 1
    assert "600 tokens" in refused.err
    assert f"{CONTEXT} tokens" in refused.err
    full = generate(tiny, "7" * (CONTEXT - 2), "--raw")
    assert (len(full["token_ids"]), full["finish_reason"]) == (2, "length")
    assert "characters" in gpux("generate", tiny, "7" * 3_000_000).err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([""], "prompt is empty"),
        (["a", "--max-tokens", 0], "max_tokens"),
        (["a", "--temperature", "nan"], "temperature"),
        (["a", "--top-p", 2], "top_p"),
        (["a", "--stop", ""], "stop"),
        (["a", "--raw", "--system", "b"], "--system needs a chat template"),
        (["a\udcff"], "UTF-8"),
    ],
)
def test_bad_requests_are_refused(tiny, arguments, words):
    done = gpux("generate", tiny, *arguments)
    assert (done.status, done.out) == (1, "")
    assert words in done.err


def test_cancelling_keeps_the_model_loaded(tiny):
    model, job = model_of(tiny), Job()
    settings = with_settings(model.settings, {"max_tokens": 400})
    with Runner(model.project, Job()) as runner:
        pid = runner.session.pid
        stopped = Completion(model, [5], settings, continues=True)
        with pytest.raises(Cancelled):
            stopped.run(runner, job, lambda _: job.cancel())
        assert len(stopped.token_ids) == 1
        resumed = Completion(model, [5], settings, continues=True)
        for _ in range(3):
            resumed.run(runner, Job(), slot=1, pause_after=4)
        assert (resumed.token_ids, runner.session.pid) == (greedy([5], 12), pid)
        with pytest.raises(ZeroDivisionError):
            resumed.run(runner, Job(), lambda _: 1 / 0)
        assert runner.usable


def test_generations_take_turns_token_by_token(tiny, monkeypatch):
    operations, order, path = Operations(), [], tiny / "model.onnx"
    operations.load(asdict(SessionSpec(str(path), decoder=read_decoder(read_model(path)))))
    choose = Generation.choose

    def noting(self, *arguments):
        order.append(self.seed)
        return choose(self, *arguments)

    def run(seed):
        return list(operations.generate(0, 0, prompt=[5], new_tokens=400, seed=seed))

    monkeypatch.setattr(Generation, "choose", noting)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))
    all_began = max(map(order.index, range(3)))
    overlap = order[all_began:][:300]
    assert len(overlap) == 300
    assert np.mean(np.array(overlap[3:]) == overlap[:-3]) > 0.8


def test_a_long_answer_keeps_to_the_model(tiny):
    configure(tiny / "model.onnx", task="generate", generation={"end_tokens": []})
    prompt, new = model_of(tiny).text_prompt("Hi"), generate(tiny, "Hi", "--raw")["token_ids"]
    logits = tiny_decoder.logits_of(prompt + new[:-1])[len(prompt) - 1 :]
    assert len(prompt + new) == CONTEXT
    assert (logits.max(1) - logits[np.arange(len(new)), new]).max() < 1e-3


def test_logits_that_are_not_numbers_are_an_error(tiny):
    broken = tiny_decoder.WEIGHTS | {"0.up": tiny_decoder.WEIGHTS["0.up"] * np.nan}
    tiny_decoder.write_model(tiny.parent / "nan.onnx", weights=broken)
    done = gpux("generate", tiny, "Hi", "-t", "cpu:model=nan.onnx")
    assert done.status == 1
    assert "NaN" in done.err


@pytest.mark.parametrize("form", FORMS)
def test_inspect_counts_a_decoder(tmp_path, form):
    tiny_decoder.write(tmp_path / "m", form)
    found = gpux("inspect", "m", "--json", "--dim", "sequence_length=8").json
    width, layers, new, past = tiny_decoder.WIDTH, tiny_decoder.LAYERS, 8, 16
    assert found["cache_bytes_per_token"] == 2 * layers * width * 4
    assert f"{found['cache_bytes_per_token']:,} bytes for each token" in gpux("inspect", "m").out
    if form != "merged":  # both of whose branches count
        products = new * (tiny_decoder.PARAMETERS - width)
        assert found["macs"] == products + layers * 2 * new * (new + past) * width
    if form == "builder":
        assert 0 <= found["parameters"] - tiny_decoder.PARAMETERS < 4
        assert found["macs_left_out"] == found["activations_left_out"] == 0


@pytest.mark.slow
def test_a_decoder_still_runs_on_tensors(tiny):
    logits = np.array(gpux("run", tiny, "-i", '{"text": "Hi"}').json["logits"])[0]
    wanted = tiny_decoder.logits_of(model_of(tiny).text_prompt("Hi"))
    np.testing.assert_allclose(logits, wanted, atol=1e-4)
    for command in (["build"], ["profile"], ["record"], ["validate"]):
        assert gpux(*command, tiny).status == 0
    assert "gpux generate" in gpux("predict", tiny, "Hi").err


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("encoder_hidden_states", "An encoder-decoder model"),
        ("input_features", "A speech model"),
        ("pixel_values", "A vision-language model"),
        ("past_conv.0", "A model with a recurrent state (past_conv.0)"),
        ("conv_state", "A model with the inputs conv_state"),
    ],
)
def test_other_kinds_of_model_are_told_so(tiny, name, kind):
    proto = onnx.load(tiny / "model.onnx")
    proto.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, [1]))
    onnx.save(proto, tiny / "model.onnx")
    words = f"{kind} is not supported for generation"
    assert words in gpux("generate", tiny, "Hi").err
    configure(tiny / "model.onnx", task="generate")
    assert words in gpux("validate", tiny).out


def test_a_model_with_no_cache_or_no_task_says_what_it_lacks(tiny, encoder):
    assert "key-value cache" in gpux("generate", encoder, "Hi").err
    configure(tiny / "model.onnx")
    assert "Set task: generate" in gpux("generate", tiny, "Hi").err


def test_the_config_and_the_models_files_give_the_settings(tiny):
    (tiny / "generation_config.json").write_text(json.dumps({"eos_token_id": [3, 4]}))
    assert model_of(tiny).end_tokens == [3, 4, END]
    (tiny / "own.jinja").write_bytes(
        b"\xef\xbb\xbf{% for m in messages %}\r\n{{ m.content }}{% endfor %}"
    )
    section = {"chat_template": "own.jinja", "system": "Be brief.", "context": 40, "stop": "x"}
    model = model_of(configure(tiny / "model.onnx", task="generate", generation=section))
    assert model.decode(model.chat_prompt(HELLO)) == "Be brief.Hello there"
    assert (model.context, model.settings.stop) == (40, ["x"])


@pytest.mark.full
@pytest.mark.parametrize("form", ["builder", "plain"])
def test_the_oldest_runtime_generates_the_same_tokens(environment, form):
    environment("old", "onnxruntime==1.20.1")
    target = "cpu@old"
    model = model_of(tiny_decoder.write("m", form).parent)
    found = generate("m", LONG, "--raw", "--max-tokens", 8, "-t", target)
    assert found["token_ids"] == greedy(model.text_prompt(LONG), 8)
    project = model.project
    with Runner(project, Job(), typed_target(project, target), strict=True) as runner:
        for prompt in ([5, 6, 7, 8], [5, 6, 7, *range(20, 60)]):  # the second cuts and grows it
            done = Completion(model, prompt, with_settings(model.settings, {"max_tokens": 4}), True)
            done.run(runner, Job(), slot=1)
            assert done.token_ids == greedy(prompt, 4)
    assert done.cached_tokens == 3
