"""task: tag, through each command, on a model whose entities are known."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from serving import Served
from support import gpux
from task_models import TAGS, tagger, tagger_model
from tokenizers import Tokenizer, models, pre_tokenizers

from gpux_tui import GPUXRuntime
from gpux_tui.base import limits
from gpux_tui.datasets.spans import MarkedText, Span
from gpux_tui.inputs.text.windows import WindowMaker
from gpux_tui.tasks.metrics.f1 import SpanF1

SENTENCE = "Ada Lovelace met Alan Turing in New York."
ENTITIES = [("PER", "Ada Lovelace"), ("PER", "Alan Turing"), ("LOC", "New York")]
CONLL = "Ada B-PER\nLovelace I-PER\nin O\nLondon B-LOC\n\nAlan B-PER\nmet O\nAda B-PER\n\n"


def entities(text):
    done = gpux("predict", ".", text, "--json")
    assert done.status == 0, done.err
    return done.json["predictions"][0]["entities"]


def labelled(found):
    return [(entity["label"], entity["text"]) for entity in found]


def test_a_word_has_the_tag_of_its_first_piece_and_offsets_count_the_users_characters():
    tagger()
    text = "🙂  ADA\tLovelace,\nZu\u0308rich London"
    found = entities(text)
    expected = [("PER", "ADA\tLovelace"), ("LOC", "Zu\u0308rich"), ("LOC", "London")]
    assert labelled(found) == expected
    assert all(text[each["start"] : each["end"]] == each["text"] for each in found)
    assert found[0]["score"] == pytest.approx(0.9738, abs=1e-3)
    assert entities("was born") == []


@pytest.mark.parametrize(
    "config",
    [
        "",
        "preprocessing: {padding: true, padding_side: left}",
        "preprocessing: {prompts: {a: 'London: '}, default_prompt: a}",
        "preprocessing: {max_length: 3}",
    ],
)
def test_a_long_text_loses_and_doubles_no_entity_at_the_edges_of_its_windows(config):
    tagger(config)
    text = " ".join(f"{SENTENCE}{' in' * (number % 4)}" for number in range(40))
    done = gpux("predict", ".", text, "--json")
    found = done.json["predictions"][0]["entities"]
    assert labelled(found) == ENTITIES * 40
    assert all(text[each["start"] : each["end"]] == each["text"] for each in found)
    assert done.json["cut"] == 0


@pytest.fixture(scope="module")
def window_maker(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("tagger"))
        return WindowMaker(tagger())


@given(words=st.lists(st.sampled_from(["ada", "lovelace", "ada" + "s" * 30, ".", "東", "unknown"])))
def test_each_word_is_in_one_window_at_its_first_token_with_context(window_maker, words):
    text = " ".join(words)
    windows = window_maker.windows(text)
    found = [(window, word) for window in windows for word in window.words]
    assert [text[word.start : word.end] for _, word in found] == words
    for window, word in found:
        alone = window_maker.windows(text[word.start : word.end])[0].tokens.ids
        assert window.tokens.ids[word.first_token] == alone[1]
        assert window is windows[0] or word.first_token > 1
    assert all(len(window.tokens.ids) <= 16 for window in windows)
    assert all((window.tokens.ids[0], window.tokens.ids[-1]) == (2, 3) for window in windows)


def test_a_text_keeps_its_offsets_in_a_json_file_and_as_bytes():
    tagger()
    text = f"Zürich,  {SENTENCE * 5}"
    expected = entities(text)
    Path("one.json").write_text(json.dumps({"text": text}))
    assert entities("one.json") == expected
    with GPUXRuntime(".", "cpu") as runtime:
        for given_as in (Path("one.json"), text.encode(), Path("one.json").read_bytes()):
            assert runtime.predict(given_as)["entities"] == expected


def test_a_first_letter_of_several_tokens_starts_one_word():
    project = tagger()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save("tokenizer.json")
    text = "Žižek\n東京 a"
    [window] = WindowMaker(project).windows(text)
    words = [text[word.start : word.end] for word in window.words]
    assert [word for word in words if word.strip()] == ["Žižek", "東京", "a"]


def test_what_cannot_be_tagged_is_refused_with_the_cause(monkeypatch):
    tagger()
    assert "not a pair" in gpux("predict", ".", "a", "--pair", "b").err
    tensors = json.dumps({"input_ids": [[2, -1, 3]], "attention_mask": [[1, 1, 1]]})
    assert "not in the tokenizer's vocabulary" in gpux("predict", ".", tensors).err
    monkeypatch.setattr(limits, "WINDOWED_CHARACTERS", 10)
    assert "over the limit of 10" in gpux("predict", ".", SENTENCE).err
    Path("gpux.yml").write_text("name: a\nmodel: {source: model.onnx}\ntask: tag\n")
    assert "outputs.logits.labels" in gpux("predict", ".", "Ada").err


def test_f1_counts_all_spans_together_and_on_the_words_of_the_data():
    metric = SpanF1(list)
    text = "U.S.-born Ada"
    predicted = [Span(0, 1, "LOC"), Span(2, 3, "LOC"), Span(10, 13, "ORG")]
    spans = [Span(0, 9, "LOC"), Span(10, 13, "PER")]
    assert metric.row(predicted, MarkedText(text, spans)) == (0, 3, 2)
    assert metric.row(predicted, MarkedText(text, spans, [(0, 9), (10, 13)])) == (1, 2, 2)


@pytest.mark.slow
def test_eval_fails_a_model_that_lost_a_label_and_shows_what_it_lacks():
    tagger()
    tagger_model("rival.onnx", london="O")
    Path("test.txt").write_text(CONLL * 30)
    arguments = ("eval", "--data", "test.txt", "-t", "cpu", "-t", "cpu:model=rival.onnx")
    done = gpux(*arguments, "--budget", 0.05, "--json")
    reference, rival = done.json["targets"]
    assert (done.status, done.json["metric"], reference["value"]) == (1, "f1", 1)
    assert rival["value"] == pytest.approx(2 * 3 / (3 + 4))
    assert (rival["agreement"], rival["passes"]) == (pytest.approx(5 / 6), False)
    assert "lacks London (LOC)" in done.out


@pytest.mark.slow
def test_what_predict_writes_is_data_that_eval_reads():
    tagger()
    Path("texts.txt").write_text(f"{SENTENCE}\nwas born\n")
    for name in ("out.jsonl", "out.csv"):
        gpux("predict", "--data", "texts.txt", "-o", name)
        found = gpux("eval", "--data", name, "--budget", 0.05, "--json").json
        assert (found["labelled"], found["targets"][0]["value"]) == (2, 1)


def test_the_python_api_gives_the_same_entities():
    tagger()
    with GPUXRuntime(".", "cpu") as runtime:
        assert runtime.predict(SENTENCE)["entities"] == entities(SENTENCE)


@pytest.mark.slow
def test_the_server_tags_texts_of_any_length_and_takes_a_load():
    tagger()
    texts = [SENTENCE, "was born", SENTENCE * 30]
    expected = [{"entities": entities(text)} for text in texts]
    sections = {"task": "tag", "outputs": {"logits": {"labels": TAGS}}}
    with Served(Path("model.onnx").absolute(), sections=sections, batch_size=8) as server:
        assert server.http.post("/tag", json={"text": texts}).json()["predictions"] == expected
        assert server.http.post("/tag", json={"text": "a", "text_pair": "b"}).status_code == 400
        assert "/tag" in server.http.get("/openapi.json").json()["paths"]
        Path("test.txt").write_text(CONLL)
        Path("words.jsonl").write_text('{"tokens": ["Ada"], "ner_tags": [1]}')
        for data in ("test.txt", "words.jsonl"):
            done = gpux("load", server.child.url, "--data", data, "--rate", 20, "--budget", 1)
            assert done.status == 0 and "/tag" in done.out + done.err


@pytest.mark.slow
@pytest.mark.usefixtures("short_races")
def test_a_tuned_tagger_is_exported_and_keeps_its_entities():
    tagger()
    rows = [f"{SENTENCE}{' in' * number}" for number in range(60)]
    spans = [[0, 12, "PER"], [17, 28, "PER"], [32, 40, "LOC"]]
    lines = [json.dumps({"text": text, "label": spans}) for text in rows]
    Path("data.jsonl").write_text("\n".join(lines))
    tuned = gpux("tune", "--data", "data.jsonl", "--goal", "size", "--budget", 20, "--write")
    assert tuned.status == 0 and "f1" in tuned.out
    assert "variant" in Path("gpux.yml").read_text()
    assert gpux("export", "-o", "shipped").status == 0
    assert gpux("validate", "shipped", "--cases").status == 0
    shipped = gpux("predict", "shipped", SENTENCE, "--json").json["predictions"][0]
    assert labelled(shipped["entities"]) == ENTITIES
