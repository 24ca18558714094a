"""Tagged words and spans, in the files in which people keep them."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from refusals import refusal
from task_models import sentiment, tagger

from gpux_tui.base import limits
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import typed_request
from gpux_tui.datasets.spans import Span, tagged_runs
from gpux_tui.tasks.opening import task_of

WORDS = [["Ada", "Lovelace", "met", "Alan"], ["#", "1", "in", "London"]]
TAGS = [["B-PER", "I-PER", "O", "B-PER"], ["O", "O", "O", "B-LOC"]]
TEXTS = [" ".join(words) for words in WORDS]
SPANS = [[(0, 12, "PER"), (17, 21, "PER")], [(7, 13, "LOC")]]
EXPECTED = list(zip(TEXTS, SPANS, strict=True))


def conll(line="{word} {tag}", before="", tags=TAGS):
    sentences = [
        before
        + "".join(
            line.format(word=word, tag=tag, number=number) + "\n"
            for number, (word, tag) in enumerate(zip(*sentence, strict=True), 1)
        )
        for sentence in zip(WORDS, tags, strict=True)
    ]
    return "\n".join(sentences)


def json_lines(**columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join(json.dumps(dict(zip(columns, row, strict=True))) for row in rows)


def rows_and_labels(name, content, **flags):
    Path(name).write_bytes(content.encode())
    task = task_of(tagger())
    dataset = task.open_data(typed_request(name, **flags), Job())
    rows = list(dataset.rows())
    return rows, task.read_labels(dataset, rows, [], Job())


def read(name, content, **flags):
    rows, labels = rows_and_labels(name, content, **flags)
    return [(row.item, label and label.spans) for row, label in zip(rows, labels, strict=True)]


OBJECTS = [[dict(zip(Span._fields, span, strict=True)) for span in row] for row in SPANS]
FILES = {
    "plain.conll": conll(),
    "test.txt": "-DOCSTART- -X- -X- O\n\n" + conll("{word} NNP B-NP {tag}"),
    "eng.testb": conll("{word} NNP I-NP {tag}", tags=[["I-PER", "I-PER", "O", "I-PER"], TAGS[1]]),
    "windows.txt": "\ufeff" + conll("{word}  {tag} \r", before=" \r\n"),
    "headed.tsv": "Word\tTag\n" + conll("{word}\t{tag}").replace("\n\n", "\n\t\n"),
    "numbered.iob2": conll("{number}\t{word}\t{tag}\tO\t-", before="# text = a sentence\n"),
    "bioes.bio": conll(tags=[["b-per", "E-per", "o", "S-per"], ["O", "O", "O", "U-LOC"]]),
    "hub.jsonl": json_lines(id=[0, 1], tokens=WORDS, ner_tags=TAGS),
    "both.jsonl": json_lines(text=TEXTS, words=WORDS, tags=TAGS),
    "doccano.jsonl": json_lines(text=TEXTS, label=SPANS),
    "objects.jsonl": json_lines(text=TEXTS, entities=OBJECTS),
    "whole.tsv": "text\ttags\n"
    + "\n".join(f"{text}\t{' '.join(tags)}" for text, tags in zip(TEXTS, TAGS, strict=True)),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_texts_and_spans(name):
    assert read(name, FILES[name]) == EXPECTED


def test_a_file_of_texts_or_of_bare_words_has_no_labels():
    unlabelled = [(text, None) for text in TEXTS]
    assert read("texts.txt", "\n".join(TEXTS)) == unlabelled
    assert read("words.conll", conll("{word}")) == unlabelled


def test_tags_with_no_hyphen_are_found_in_a_text_file_too():
    assert read("a.txt", conll().replace("B-", "").replace("I-", "")) == EXPECTED
    assert read("a.txt", conll().replace("-", "_") + "\n") == EXPECTED
    numbered = conll(tags=[[1, 2, 0, 1], [0, 0, 0, 3]])
    assert read("a.txt", numbered, labels_are="numbers") == EXPECTED


def test_only_a_tagger_takes_a_text_file_for_conlls_columns():
    Path("a.txt").write_text("Vitamin B-12\nPlane B-52\n")
    rows = task_of(sentiment()).open_data(typed_request("a.txt"), Job()).rows()
    assert [row.item for row in rows] == ["Vitamin B-12", "Plane B-52"]


def test_an_empty_list_is_a_label_and_a_missing_one_is_not():
    assert read("a.jsonl", '{"text": "a", "spans": []}\n{"text": "b"}') == [("a", []), ("b", None)]


def test_the_column_of_tags_can_be_chosen_by_its_number():
    assert read("a.conll", conll("{word} {tag} O"), columns=["label=2"]) == EXPECTED


def test_numbered_tags_are_read_only_once_the_user_says_what_they_mean():
    in_models_order = json_lines(tokens=WORDS, ner_tags=[[1, 2, 0, 1], [0, 0, 0, 3]])
    with refusal("line 1: The tag 1 is a number.*1 is B-PER.*--labels-are numbers"):
        read("a.jsonl", in_models_order)
    assert read("a.jsonl", in_models_order, labels_are="numbers") == EXPECTED
    other_order = json_lines(tokens=WORDS, ner_tags=[[3, 4, 0, 3], [0, 0, 0, 1]])
    assert read("a.jsonl", other_order, labels=["0=O", "3=B-PER", "4=I-PER", "1=B-LOC"]) == EXPECTED


def test_a_label_that_the_model_lacks_is_mapped_or_left_out_but_never_ignored():
    content = conll().replace("PER", "PERSON")
    with refusal('"PERSON" is not one of the model.*--label PERSON=PER'):
        read("a.conll", content)
    assert read("a.conll", content, labels=["PERSON=PER"]) == EXPECTED
    assert read("a.conll", content, labels=["PERSON="]) == [(TEXTS[0], []), EXPECTED[1]]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"tokens": ["a", "b"], "tags": ["O"]}, "2 words and 1 tag"),
        ({"text": "a b", "tokens": ["b"], "tags": ["O"]}, '"b" is not next in the text'),
        ({"text": "Ada", "label": [[0, 4, "PER"]]}, "not in its text of 3 characters"),
        ({"text": "Ada", "label": [{"start": 0, "end": 2, "label": "PER", "text": "Ada"}]}, '"Ad"'),
        ({"text": "Ada", "label": [{"from": 0}]}, "Cannot read the span"),
        ({"text": "Ada", "label": "['B-PER']"}, "not a list in JSON"),
    ],
)
def test_a_label_that_does_not_fit_its_text_is_refused_with_its_line(row, words):
    with refusal(f"a.jsonl, line 1: .*{words}"):
        read("a.jsonl", json.dumps(row))


def test_offsets_that_cut_through_words_get_a_warning():
    texts = ["Ada", " Ada", "東京都"]
    Path("a.jsonl").write_text(json_lines(text=texts, label=[[[0.0, "3", "PER"]]] * 3))
    task = task_of(tagger())
    dataset = task.open_data(typed_request("a.jsonl"), Job())
    task.read_labels(dataset, list(dataset.rows()), [], Job(on_warning=(warnings := []).append))
    assert 'cut by 1 labelled span, such as "Ad" in a.jsonl, line 2' in warnings[0]


def test_a_line_without_its_tag_spoils_only_its_sentence():
    rows, _ = rows_and_labels("a.txt", conll().replace("met O", "met"))
    assert rows[0].problem.startswith("Line 3 has 1 column")
    assert (rows[1].item, rows[1].line) == (TEXTS[1], 6)


def test_a_file_with_no_empty_lines_is_refused_before_it_fills_the_memory(monkeypatch):
    monkeypatch.setattr(limits, "SENTENCE_BYTES", 100)
    with refusal("Put an empty line after each sentence"):
        read("a.conll", "Ada B-PER\n" * 20)


@given(st.lists(st.tuples(st.sampled_from(["PER", "A-B", None]), st.integers(1, 3))))
def test_spans_survive_each_scheme_of_tags(parts):
    spans = []
    schemes = {"BIII": [], "BIES": [], "BILU": [], "IIEE": []}
    for label, length in parts:
        start = len(schemes["BIII"])
        if label:
            spans.append(Span(start, start + length, label))
        for (first, inside, last, single), tags in schemes.items():
            single = "B" if single == "I" else single
            prefixes = [single] if length == 1 else [first, *[inside] * (length - 2), last]
            tags += [f"{prefix}-{label}" if label else "O" for prefix in prefixes]
    assert all(tagged_runs(tags) == spans for tags in schemes.values())
