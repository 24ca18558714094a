"""Windows and long RoPE: a text past them is answered as the original does, or refused."""

import json

import numpy as np
import onnx
import pytest
import tiny_decoder
from serving import Served
from support import gpux
from tiny_decoder import CONTEXT, END, START, greedy

from gpux_tui.base.jobs import Job
from gpux_tui.engine.backends.onnx_runtime.session import OrtSession
from gpux_tui.engine.cache import Cache
from gpux_tui.engine.generation import Generation
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.model.reading import read_model
from gpux_tui.model.signature.decoders import read_decoder
from gpux_tui.project.project import open_project

TEXT = np.random.default_rng(0).integers(START, size=400).tolist()
LONG_ROPE = {"type": "longrope", "original_max_position_embeddings": 40}
SOME_LAYERS = {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"]}


def session_of(path):
    session = OrtSession(SessionSpec(str(path), threads=1))
    session.decoder = read_decoder(read_model(path))
    return session


def generated(cache, prompt, count=6):
    return [token for token in Generation(prompt, count, [END]).steps(cache) if token is not None]


def model_with(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return LanguageModel(open_project(str(folder), Job()), Job())


@pytest.mark.parametrize("on_host", [False, True])
def test_long_rope_is_right_on_both_sides_of_its_switch_with_a_kept_cache(tmp_path, on_host):
    session = session_of(tiny_decoder.write_model(tmp_path / "m.onnx", rope_switch=40))
    cache = Cache(session.decoder, session.run) if on_host else session.open_cache()
    for length, reused in ((20, 0), (37, 20), (60, 0), (70, 60), (41, 0), (30, 0), (90, 0)):
        prompt = TEXT[:length]
        assert cache.shared_with(prompt) == reused
        assert generated(cache, prompt) == greedy(prompt, 6, rope_switch=40)
    assert greedy(prompt, 6, rope_switch=40) != greedy(prompt, 6)


def test_long_rope_applies_to_every_piece_of_a_prompt(tmp_path):
    cache = session_of(tiny_decoder.write_model(tmp_path / "m.onnx", rope_switch=270)).open_cache()
    assert generated(cache, TEXT[:280], 3) == greedy(TEXT[:280], 3, rope_switch=270)


def test_a_windowed_cache_runs_on_texts_shorter_and_longer_than_its_window(tmp_path):
    path = tmp_path / "m.onnx"
    tiny_decoder.write_model(path, local_window_size=40, sliding_window_cache=1)
    cache = session_of(path).open_cache()
    for length in (5, 37, 90, 20, 60):
        assert generated(cache, TEXT[:length]) == greedy(TEXT[:length], 6, window=40)


@pytest.mark.slow
def test_a_server_counts_the_whole_buffer_of_a_windowed_cache(tiny):
    path = tiny_decoder.write_model(
        tiny / "model.onnx", local_window_size=400, sliding_window_cache=1
    )
    with Served(path, sections={"task": "generate"}) as served:
        body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
        assert served.http.post("/v1/chat/completions", json=body).status_code == 200
        assert served.metrics()["cache_bytes"] == 400 * 2 * tiny_decoder.LAYERS * 64 * 4


@pytest.mark.parametrize(
    ("config", "graph", "context"),
    [
        ({"sliding_window": 40}, {}, 40),
        ({"sliding_window": 40}, {"form": "plain"}, 40),
        ({"sliding_window": 40}, {"local_window_size": 50}, 40),
        ({"sliding_window": 40}, {"local_window_size": 40}, CONTEXT),
        ({"sliding_window": 40, "use_sliding_window": False}, {}, CONTEXT),
        ({"sliding_window": 9999}, {}, CONTEXT),
        ({"sliding_window": None, "model_type": "mistral"}, {}, CONTEXT),
        ({"sliding_window": 40, "layer_types": ["full_attention"] * 2}, {}, CONTEXT),
        ({"text_config": SOME_LAYERS}, {}, 40),
        ({"attention_chunk_size": 40}, {"form": "plain"}, 40),
        ({"rope_scaling": LONG_ROPE}, {"form": "plain"}, 40),
        ({"rope_scaling": LONG_ROPE}, {"rope_switch": 40}, CONTEXT),
        ({"rope_scaling": {"type": "dynamic"}, "max_position_embeddings": 40}, {}, 40),
    ],
)
def test_the_context_ends_where_the_graph_lacks_what_the_config_sets(tiny, config, graph, context):
    tiny_decoder.write_model(tiny / "model.onnx", **graph)
    assert model_with(tiny, config).context == context


def test_a_builders_folder_tells_of_the_window_that_it_lost(tiny):
    noted = {"sliding_window": {"window_size": 40, "layers": []}}
    settings = {"model": {"type": "mistral", "context_length": CONTEXT, "decoder": noted}}
    (tiny / "genai_config.json").write_text(json.dumps(settings))
    assert LanguageModel(open_project(str(tiny), Job()), Job()).context == 40


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "target"), [("openvino", "openvino:precision=fp32"), ("webgpu", "webgpu")]
)
def test_other_providers_keep_a_window_and_long_rope(environment, tiny, name, target):
    environment(name)
    tiny_decoder.write_model(tiny / "model.onnx", rope_switch=60, local_window_size=40)
    done = gpux("generate", tiny, "7" * 57, "--raw", "--json", "--max-tokens", 8, "-t", target)
    prompt = model_with(tiny, {}).text_prompt("7" * 57)
    assert done.status == 0, done.err
    assert done.json["token_ids"] == greedy(prompt, 8, window=40, rope_switch=60)


def test_a_window_in_a_mask_counts(tiny):
    proto = onnx.load(tiny_decoder.write_model(tiny / "model.onnx", "plain"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array(40), "window"))
    proto.graph.node.append(onnx.helper.make_node("Sub", ["position_ids", "window"], ["oldest"]))
    onnx.save(proto, tiny / "model.onnx")
    assert model_with(tiny, {"sliding_window": 40}).context == CONTEXT


def test_a_missing_window_is_named_when_it_ends_an_answer_or_refuses_a_prompt(tiny):
    model_with(tiny, {"sliding_window": 40})
    refused = gpux("generate", tiny, "7" * 50, "--raw")
    ended = gpux("generate", tiny, "7" * 37, "--raw")
    assert (refused.status, refused.out, ended.status) == (1, "", 0)
    assert "3 tokens" in ended.err
    for done in (refused, ended):
        assert "lacks the sliding window of 40 tokens" in " ".join(done.err.split())


def test_a_targets_own_file_needs_the_window_too(tiny):
    tiny_decoder.write_model(tiny / "model.onnx", local_window_size=40)
    tiny_decoder.write_model(tiny.parent / "other.onnx")
    model_with(tiny, {"sliding_window": 40})
    done = gpux("generate", tiny, "7" * 50, "--raw", "-t", "cpu:model=other.onnx")
    assert "other.onnx lacks the sliding window" in " ".join(done.err.split())


@pytest.mark.parametrize(
    "config",
    [{"layer_types": ["conv", "full_attention"]}, {"conv_L_cache": 3}, {"state_size": 16}],
)
def test_a_recurrent_state_is_refused_before_any_export(tmp_path, config):
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/model.safetensors").touch()
    names = {"model_type": "any", "architectures": ["AnyForCausalLM"]}
    (tmp_path / "saved/config.json").write_text(json.dumps(names | config))
    assert "keeps a recurrent state" in gpux("convert", tmp_path / "saved", "-o", "out").err
