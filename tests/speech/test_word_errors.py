"""WER, and the judging of speech models by it."""

import json

import pytest
import tiny_speech
from hypothesis import given, settings
from hypothesis import strategies as st
from judging_in_process import evaluate_file, evaluator_of
from tiny_speech import sentences, write_clips

from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.project.project import open_project
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.transcript import Segment, Transcript
from gpux_tui.tasks.words import edit_distance, marked_words, normal_words

SENTENCES = st.lists(st.sampled_from("abc"), max_size=8)


@pytest.fixture
def project(tmp_path):
    return open_project(str(tiny_speech.write_ctc(tmp_path / "ctc")), Job())


def fewest_edits(first, second):
    if not first or not second:
        return len(first) + len(second)
    if first[0] == second[0]:
        return fewest_edits(first[1:], second[1:])
    rests = [(first[1:], second), (first, second[1:]), (first[1:], second[1:])]
    return 1 + min(fewest_edits(*rest) for rest in rests)


@settings(derandomize=True, max_examples=60)
@given(SENTENCES, SENTENCES)
def test_the_marks_are_the_fewest_edits(actual, expected):
    marked = marked_words(" ".join(actual), " ".join(expected))
    assert [word.text.strip() for word in marked if word.kind != "lost"] == actual
    changes = sum(word.kind != "same" for word in marked)
    assert changes == edit_distance(actual, expected) == fewest_edits(actual, expected)


@pytest.mark.parametrize(
    ("normalizer", "text", "words"),
    [
        ("english", "Mr. Hale’s got twenty-one colours!", "mister hale has got 21 colors"),
        ("basic", "It’s ÜBER-all, ok?", "its über all ok"),
        ("basic", "नमस्ते दुनिया।", "नमस्ते दुनिया"),
        ("basic", "你好，世界 GPU", "你 好 世 界 gpu"),
        ("none", "It's, OK", "It's, OK"),
    ],
)
def test_each_normalizer(normalizer, text, words):
    assert normal_words(text, normalizer) == words.split()


def test_a_long_row_counts_for_more_and_english_is_normalized_as_whisper_does(project):
    wer, cer = open_task(project).metrics
    said = [("Mr. Fish has 2 cats.", "mister fish has two cats"), ("dog", "fog")]

    def value(metric, language):
        rows = [(Transcript([Segment(0, 1, text)], 1, language), label) for text, label in said]
        return metric.value(metric.stack([metric.row(*row) for row in rows]))

    assert value(wer, "en") == 1 / 6
    assert value(wer, None) == 3 / 6
    assert value(cer, "en") == 1 / len("mister fish has 2 catsfog")


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_model_that_loses_one_word_does_not_pass(project, tmp_path, monkeypatch, has_labels):
    texts = sentences(12)
    table = write_clips(project.folder, texts)
    evaluator = evaluator_of(project, str(table if has_labels else table.with_name("clips")))
    assert evaluate_file(evaluator, project.model.path).passes
    monkeypatch.setitem(tiny_speech.HERTZ, "cat", 7000)
    scores = evaluate_file(evaluator, tiny_speech.write_ctc(tmp_path / "deaf") / "model.onnx")
    words = " ".join(texts).split()
    assert scores.value == pytest.approx(words.count("cat") / len(words))
    low, high = scores.loss_interval
    assert 0 < low < scores.loss < high
    assert "its wer rises by" in scores.reason
    assert any("against the reference's" in note for note in evaluator.notes()) != has_labels


@pytest.mark.parametrize(
    ("files", "data"),
    [
        ({"clips/7-8-0.txt": "\ufeffCat dog\r\n"}, "clips"),
        ({"clips/7-8.trans.txt": "7-8-1 FISH\n7-8-0 Cat dog\n"}, "clips"),
        ({"clips/metadata.csv": "file_name,transcription\n7-8-0.wav,Cat dog\n"}, "clips"),
        ({"test.tsv": "client_id\tpath\tsentence\nx\t7-8-0.wav\tCat dog\n"}, "test.tsv"),
        (
            {
                "m.jsonl": json.dumps({"audio_filepath": "clips/7-8-0.wav", "text": "Cat dog"})
                + "\n"
            },
            "m.jsonl",
        ),
    ],
    ids=["beside", "librispeech", "hub", "common voice", "nemo"],
)
def test_each_layout_of_speech_data(project, tmp_path, files, data):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips" / "7-8-0.wav").touch()
    for name, content in files.items():
        (tmp_path / name).write_bytes(content.encode())
    [row] = open_task(project).open_data(DataRequest(str(tmp_path / data)), Job()).rows()
    assert (row.item, row.label) == (tmp_path / "clips" / "7-8-0.wav", "Cat dog")
