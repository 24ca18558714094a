"""The steps around a network that its settings files ask for, worked out by hand."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from small_models import write_model
from support import gpux
from task_models import VECTORS, WORDS, embedder, embedder_model, pair_scorer, write_tokenizer

from gpux_tui import GPUXRuntime

TURNS = "{% for m in messages %}{{ m.role }} {{ m.content }} {% endfor %}odd odd"
WEIGHT = np.random.default_rng(1).normal(size=(4, 8)).astype("f4")
GOOD_FILM = VECTORS[[2, 4, 6, 3]]


def write_json(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps(content))


def sentence_model(*more, pooling=None, encoder=None, **settings):
    embedder_model()
    write_tokenizer()
    kinds = ["Transformer", "Pooling", *more]
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds]
    modules[0]["path"] = ""
    write_json("modules.json", modules)
    write_json("Pooling/config.json", pooling or {"pooling_mode": "mean"})
    write_json("sentence_bert_config.json", encoder or {})
    write_json("config_sentence_transformers.json", settings)


def write_dense(**config):
    write_json("Dense/config.json", {"in_features": 8, **config})
    save_file({"linear.weight": WEIGHT, "linear.bias": np.ones(4, "f4")}, "Dense/model.safetensors")


def embedding(text="good film", *flags, project="model.onnx"):
    done = gpux("predict", project, text, *flags, "--json")
    assert done.status == 0, done.err
    return pytest.approx(done.json["predictions"][0]["embedding"], abs=1e-5)


def ids_of(text):
    shape = "int64[batch,sequence]"
    write_model(f"({shape} input_ids) => ({shape} ids) {{ ids = Identity(input_ids) }}")
    return gpux("run", "model.onnx", "-i", json.dumps({"text": text})).json["ids"]


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ("weighted_mean", np.average(GOOD_FILM, 0, [1, 2, 3, 4])),
        ("mean_sqrt_len", GOOD_FILM.sum(0) / 2),
        ("cls+last", np.concatenate([GOOD_FILM[0], GOOD_FILM[-1]])),
    ],
)
def test_each_pooling_leaves_out_the_padding(pooling, expected):
    embedder(
        f"postprocessing: {{pooling: {pooling}}}\npreprocessing: {{max_length: 9, padding: on}}"
    )
    assert embedding(project=".") == expected


def test_dense_comes_before_normalizing_and_truncation_after():
    sentence_model("Dense", "Normalize", truncate_dim=3)
    write_dense()
    whole = np.tanh(WEIGHT @ GOOD_FILM.mean(0) + 1)
    assert embedding() == (whole / np.linalg.norm(whole))[:3]


def test_a_config_that_leaves_out_a_listed_layer_is_refused():
    sentence_model("Dense")
    write_dense()
    embedder()
    done = gpux("predict", ".", "good")
    assert done.status == 1 and "lists the layers Dense" in done.err


def test_a_cross_encoder_of_pooling_and_dense_scores():
    sentence_model("Dense", model_type="CrossEncoder", activation_fn="torch.nn.Identity")
    write_dense(
        activation_function="torch.nn.Identity", out_features=1, module_output_name="scores"
    )
    save_file({"linear.weight": WEIGHT[:1]}, "Dense/model.safetensors")
    (found,) = gpux("predict", "model.onnx", "good", "--pair", "film", "--json").json["predictions"]
    assert found == {"score": pytest.approx(WEIGHT[0] @ VECTORS[[2, 4, 3, 6, 3]].mean(0), abs=1e-5)}


def test_a_prompt_is_the_default_or_the_one_that_is_named():
    sentence_model(prompts={"query": "very ", "document": ""}, default_prompt_name="query")
    assert embedding() == VECTORS[[2, 7, 4, 6, 3]].mean(0)
    assert embedding("good film", "--prompt", "document") == GOOD_FILM.mean(0)
    with GPUXRuntime("model.onnx") as runtime:
        found = runtime.predict("good film", prompt="document")["embedding"]
    assert found == pytest.approx(GOOD_FILM.mean(0), abs=1e-5)
    assert 'Did you mean "query"' in gpux("predict", "model.onnx", "a", "--prompt", "quer").err


def templated(**more):
    message = {"method": "forward", "method_output_name": "last_hidden_state", "format": "flat"}
    encoder = {"modality_config": {"message": message}, "max_seq_length": 6}
    sentence_model(*more.pop("modules", ()), encoder=encoder, **more)
    Path("chat_template.jinja").write_text(TURNS)
    tokenizer = Path("tokenizer.json")  # the closing tokens are found with digits as the text
    tokenizer.write_text(tokenizer.read_text().replace('"bad"', '"0"'))


def test_a_template_keeps_its_closing_tokens_when_the_text_is_cut():
    templated(prompts={"query": "very"})
    assert embedding("good") == VECTORS[[1, 4, 8, 8]].mean(0)
    assert embedding("good " * 9) == VECTORS[[1, 4, 4, 4, 8, 8]].mean(0)
    assert embedding("good", "--prompt", "query") == VECTORS[[1, 7, 1, 4, 8, 8]].mean(0)


@pytest.mark.slow
def test_an_export_takes_its_template_and_layers_along(monkeypatch):
    Path("source").mkdir()
    monkeypatch.chdir("source")
    templated(modules=["Dense"])
    write_dense()
    assert gpux("init", "model.onnx").status == 0
    assert gpux("export", ".", "-o", "../shipped").status == 0
    monkeypatch.chdir("..")
    shutil.rmtree("source")
    expected = np.tanh(WEIGHT @ VECTORS[[1, 4, 8, 8]].mean(0) + 1)
    assert embedding("good", project="shipped") == expected


@pytest.mark.parametrize(
    ("more", "options", "words"),
    [
        (["SpladePooling"], {}, "SpladePooling"),
        (["Normalize", "Dense"], {}, "order of its modules"),
        ([], {"pooling": {"pooling_mode": "median"}}, '"median"'),
        ([], {"truncate_dim": "8"}, "truncate_dim"),
        ([], {"encoder": {"max_seq_length": "8"}}, "maximum length"),
        ([], {"encoder": {"query_length": 32}}, "query_length"),
        ([], {"encoder": {"processing_kwargs": {"text": {"add_special_tokens": False}}}}, "add_sp"),
    ],
)
def test_any_other_step_is_refused_by_name_each_time(more, options, words):
    sentence_model(*more, **options)
    write_dense()
    assert gpux("init", "model.onnx").status == 0
    assert words in gpux("validate").out
    done = gpux("predict", ".", "good")
    assert done.status == 1 and words in done.err


def cased_tokenizer(**parts):
    write_tokenizer()
    write_json("tokenizer.json", json.loads(Path("tokenizer.json").read_text()) | parts)


def test_sentence_transformers_can_ask_for_lower_case():
    sentence_model(encoder={"do_lower_case": True})
    cased_tokenizer(normalizer=None)
    assert embedding("Good FILM") == GOOD_FILM.mean(0)


@pytest.mark.parametrize(("kind", "expected"), [("BertTokenizer", 4), ("TokenizersBackend", 1)])
def test_the_tokenizers_class_decides_whether_its_settings_count(kind, expected):
    switches = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    cased_tokenizer(normalizer={"type": "BertNormalizer", "lowercase": False, **switches})
    write_json("tokenizer_config.json", {"tokenizer_class": kind, "do_lower_case": True})
    assert ids_of("Góod") == [[2, expected, 3]]


def test_a_text_can_be_cut_from_the_left():
    write_tokenizer()
    write_json("tokenizer_config.json", {"truncation_side": "left", "model_max_length": 4})
    assert ids_of("good bad film very") == [[2, 6, 7, 3]]


def test_padding_is_the_id_that_the_network_looks_for():
    write_tokenizer()
    write_json("config.json", {"pad_token_id": WORDS.index("[SEP]")})
    assert ids_of(["good", "bad film"]) == [[2, 4, 3, 3], [2, 5, 6, 3]]


def test_a_token_that_only_the_settings_list_is_added():
    write_tokenizer()
    write_json("tokenizer_config.json", {"added_tokens_decoder": {"9": {"content": "<new>"}}})
    assert ids_of("good <new>") == [[2, 4, 9, 3]]


def test_a_misspelt_step_is_not_left_out():
    embedder("postprocessing: {poolin: cls}")
    assert gpux("validate").out.count("poolin") == 2  # in one message, with its correction
    done = gpux("predict", ".", "good")
    assert done.status == 1 and 'may stand for "pooling"' in done.err
    assert gpux("run", "-i", "good").status == 0


def test_a_text_of_fixed_length_is_padded_on_its_tokenizers_side():
    write_tokenizer()
    write_json("tokenizer_config.json", {"padding_side": "left"})
    assert ids_of(["good", "bad film"]) == [[2, 4, 3, 0], [2, 5, 6, 3]]
    write_model("(int64[1,5] input_ids) => (int64[1,5] ids) { ids = Identity(input_ids) }")
    assert gpux("run", "model.onnx", "-i", "good").json["ids"] == [[0, 0, 2, 4, 3]]


def test_token_types_are_zeros_where_the_tokenizer_gives_none():
    pair_scorer()
    Path("gpux.yml").unlink()
    write_json("tokenizer_config.json", {"model_input_names": ["input_ids", "attention_mask"]})
    assert gpux("run", "model.onnx", "--text", "good", "--pair", "bad").json["logits"] == [[0]]


def test_tokens_are_added_from_the_older_files_too():
    write_tokenizer()
    write_json("added_tokens.json", {"<new>": 9})
    write_json("tokenizer_config.json", {"additional_special_tokens": ["<more>"]})
    assert ids_of("<more> good <new>") == [[2, 10, 4, 9, 3]]
