"""Converted language models against transformers. They need GPUX_TEST_TRANSFORMERS_PYTHON."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from serving import Served
from support import gpux

pytestmark = pytest.mark.frameworks
HELPERS = Path(__file__).parents[1] / "helpers"
HEAD = {"head_dim": 16}
WINDOW = {"sliding_window": 280}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
GEMMA = HEAD | WINDOW | {"query_pre_attn_scalar": 16}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"]}


def wanted(model_type, config=None, lengths=(330,), **generation):
    settings = {"config": config or {}, "generation": generation}
    return {"model_type": model_type, "lengths": lengths, **settings}


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4, **settings}}


def long_rope(switch):
    length = {"original_max_position_embeddings": switch}
    factors = {"short_factor": [1.0] * 8, "long_factor": [1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0, 10.0]}
    return rope("longrope", **length, **factors) | length


LLAMA_3 = rope(
    "llama3",
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=1200,
)
ARCHITECTURES = {
    "bloom": wanted("bloom"),
    "cohere": wanted("cohere"),
    "cohere2": wanted("cohere2", WINDOW | ALTERNATING),
    "falcon": wanted("falcon"),
    "gemma": wanted("gemma", HEAD),
    "gemma2": wanted("gemma2", GEMMA),
    "gemma3": wanted("gemma3_text", GEMMA | ALTERNATING),
    "gpt2": wanted("gpt2"),
    "gpt_bigcode": wanted("gpt_bigcode"),
    "gpt_neo": wanted("gpt_neo", {"attention_types": [[["global", "local"], 1]]}),
    "gpt_neox": wanted("gpt_neox"),
    "gpt_oss": wanted("gpt_oss", HEAD | WINDOW | {"num_local_experts": 4}),
    "gptj": wanted("gptj", {"rotary_dim": 8}),
    "granite": wanted("granite", {"attention_multiplier": 0.2, "logits_scaling": 2.0}),
    "llama": wanted("llama"),
    "mistral": wanted("mistral", WINDOW),
    "mixtral": wanted("mixtral", {"num_local_experts": 4}),
    "olmo2": wanted("olmo2"),
    "opt": wanted("opt", {"ffn_dim": 64, "word_embed_proj_dim": 64, "init_std": 0.3}),
    "phi": wanted("phi"),
    "phi3": wanted("phi3", WINDOW),
    "qwen2": wanted("qwen2", WINDOW | {"use_sliding_window": True, "max_window_layers": 1}),
    "qwen3": wanted("qwen3", HEAD),
    "qwen3_moe": wanted("qwen3_moe", EXPERTS | {"num_experts": 4}),
    "smollm3": wanted("smollm3", {"no_rope_layer_interval": 2}),
    "stablelm": wanted("stablelm"),
    "starcoder2": wanted("starcoder2", WINDOW),
}
# Lengths above 1,100 tokens are checked on a shrunken copy.
TRAITS = {
    "far_window": wanted("mistral", {"sliding_window": 1200}, [1300]),
    "far_window_in_some_layers": wanted("gemma2", GEMMA | {"sliding_window": 1200}, [1300]),
    "far_long_rope": wanted("phi3", long_rope(1200), [1195, 1300]),
    "llama3_rope": wanted("llama", LLAMA_3, [1300]),
    "long_rope_by_pytorch": wanted("llama", long_rope(400), [395, 700]),
    "dynamic_rope": wanted("llama", rope("dynamic", factor=2.0)),
    "linear_rope": wanted("llama", rope("linear", factor=2.0)),
    "penalties": wanted("llama", repetition_penalty=1.5, no_repeat_ngram_size=2),
    "bans": wanted(
        "llama",
        eos_token_id=list(range(100, 200)),
        min_new_tokens=5,
        suppress_tokens=list(range(3, 60)),
        begin_suppress_tokens=list(range(200, 330)),
        bad_words_ids=[[first, second] for first in range(60, 100) for second in range(200, 300)],
    ),
}
REFUSED = {"lfm2": wanted("lfm2", {"layer_types": ["conv", "full_attention"]}, [])}
REPORTED = (
    "window_in_every_layer",
    "window_in_some_layers",
    "long_rope",
    "scaled_rope",
    "leftover_auto_map",
)


@pytest.fixture(scope="module")
def python():
    if "GPUX_TEST_TRANSFORMERS_PYTHON" not in os.environ:
        pytest.skip("GPUX_TEST_TRANSFORMERS_PYTHON names no Python")
    return os.environ["GPUX_TEST_TRANSFORMERS_PYTHON"]


@pytest.fixture(scope="module")
def checkpoints(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoders")
    (folder / "wanted.json").write_text(json.dumps(ARCHITECTURES | TRAITS | REFUSED))
    subprocess.run([python, HELPERS / "decoder_checkpoints.py", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def reported(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported")
    cases = [*REPORTED, "bytes_after_bytes", "template_and_sampling_parameters"]
    subprocess.run([python, HELPERS / "reported_checkpoints.py", folder, *cases], check=True)
    return folder


def convert(python, source):
    done = gpux("convert", source, "-o", "project", "--python", python, "--json")
    assert done.status == 0, done.err
    return done


def generate(prompt, *options):
    done = gpux("generate", "project", prompt, "--json", "--max-tokens", 12, *options)
    assert done.status == 0, done.err
    return done.json


def update_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.mark.parametrize("name", [*ARCHITECTURES, *TRAITS])
def test_a_converted_model_generates_what_transformers_does(python, checkpoints, name):
    checks = convert(python, checkpoints / name / "source").json["checks"]
    scopes = {check["scope"] for check in checks if check["status"] == "match"}
    assert "in its prompts" in scopes
    if name.startswith("far_"):
        assert "in a shrunken copy" in scopes
    for right in json.loads((checkpoints / name / "right.json").read_text()):
        options = ["--raw"] if right["raw"] else []
        assert generate(right["prompt"], *options)["token_ids"] == right["token_ids"]


@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_checkpoint_generates_what_transformers_does(python, reported, name):
    convert(python, reported / name / "source")
    right = json.loads((reported / name / "right.json").read_text())
    prompt = (reported / name / "prompt.txt").read_text()
    assert generate(prompt, "--raw")["token_ids"] == right["token_ids"]


def test_a_character_in_bytes_follows_a_prompt_in_bytes(python, reported):
    convert(python, reported / "bytes_after_bytes/source")
    assert generate("東京", "--raw")["text"] == "は o."


def test_a_server_honours_template_and_sampling_parameters(python, reported):
    convert(python, reported / "template_and_sampling_parameters/source")
    with Served(Path("project/model.onnx").absolute(), sections={"task": "generate"}) as served:

        def post(route, **body):
            return served.http.post(f"/v1/{route}", json=body).json()

        messages = [{"role": "user", "content": "hi"}]
        plain = {"enable_thinking": False}
        chat = post("chat/completions", messages=messages, chat_template_kwargs=plain)
        assert chat["choices"][0]["message"]["content"] == "p"
        penalized = post("completions", prompt="z", max_tokens=6, repetition_penalty=50)
        assert penalized["choices"][0]["text"] == ""
        endless = post("completions", prompt="think", max_tokens=8, ignore_eos=True)
        assert endless["usage"]["completion_tokens"] == 8


def test_no_code_of_a_checkpoint_runs(python, checkpoints, tmp_path):
    source = Path(shutil.copytree(checkpoints / "llama/source", "source"))
    (source / "custom_generate").mkdir()
    for file in ("own.py", "custom_generate/generate.py"):
        (source / file).write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    update_json(source / "config.json", auto_map=classes)
    update_json(source / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "own.Fast"]})
    convert(python, source)
    assert Path("project/genai_config.json").exists()
    for changes in ({"architectures": ["OwnForCausalLM"]}, {"model_type": "own"}):
        update_json(source / "config.json", **changes)
        done = gpux("convert", source, "-o", "other", "--python", python)
        assert done.status == 1
        assert "its own code" in done.err
    assert not (tmp_path / "ran").exists()


def test_a_prompt_that_differs_fails_the_check(python, checkpoints):
    source = Path(shutil.copytree(checkpoints / "llama/source", "source"))
    update_json(source / "tokenizer_config.json", split_special_tokens=True)
    done = gpux("convert", source, "-o", "project", "--python", python)
    assert done.status == 1
    assert "in its prompts" in done.err
    assert not Path("project").exists()


def test_a_recurrent_state_is_refused(python, checkpoints):
    done = gpux("convert", checkpoints / "lfm2/source", "-o", "project", "--python", python)
    assert done.status == 1
    assert "recurrent state" in done.err
