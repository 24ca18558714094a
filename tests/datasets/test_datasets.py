"""Data files as people save them give the clean file's rows, or a message with the cause."""

import csv
import io
import json
import math
import os
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from refusals import refusal
from small_models import project_with, write_model
from support import gpux
from task_models import sentiment, table_classifier

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.cells import read_number
from gpux_tui.datasets.dataset import sample, typed_request
from gpux_tui.datasets.labels import Classes, class_labels, score_labels
from gpux_tui.datasets.opening import open_table
from gpux_tui.tasks.opening import task_of

CLEAN = [("good, very good", "POS"), ("bad\nfilm", "NEG"), ('an "odd" film', "NEG")]
BODY = '"good, very good"{0}POS\n"bad\nfilm"{0}NEG\n"an ""odd"" film"{0}NEG\n'
COMMAS = "text,label\n" + BODY.format(",")
LINES = [json.dumps({"text": text, "label": label}) for text, label in CLEAN]


def opened(project, content, name="data.csv", **flags):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return task_of(project).open_data(typed_request(name, **flags), Job())


def read(project, content, name="data.csv", **flags):
    return list(opened(project, content, name, **flags).rows())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", COMMAS),
        ("a.CSV", "\ufeff" + COMMAS.replace("\n", "\r\n")),
        ("a.csv", COMMAS.replace("\n", "\r").rstrip()),
        ("a.csv", "text;label\n" + BODY.format(";")),
        ("a.csv", "sep=;\ntext;label\n" + BODY.format(";")),
        ("a.tsv", "text\tlabel\n" + BODY.format("\t")),
        ("a.txt", "text\tlabel\n" + BODY.format("\t")),
        ("a.csv", " Text , LABEL\n" + BODY.format(", ")),
        ("a.csv", "Reviews, May 2024\ntext,\n\n,\n" + COMMAS + ",\n\n"),
        ("a.csv", "text,label,,\n" + BODY.format(",").replace("S\n", "S,,\n")),
        ("a.csv", COMMAS.replace("POS\n", "POS\ntext,label\n")),
        ("a.csv", COMMAS.replace("POS\n", 'POS\n\ufeff"Text",LABEL\n')),
        ("a.jsonl", "\n".join(LINES)),
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(LINES).replace('"text"', '"Text"')),
    ],
)
def test_a_saved_form_gives_the_clean_rows(name, content):
    assert [(row.item, row.label) for row in read(sentiment(), content, name)] == CLEAN


def test_a_text_file_has_an_item_on_each_line_whatever_it_looks_like():
    rows = read(sentiment(), '\ufefftext\r\n\r\n "a, b \r\n{"x": 1}\r\n@a.txt\r\n007', "a.txt")
    assert [row.item for row in rows] == ["text", ' "a, b ', '{"x": 1}', "@a.txt", "007"]
    assert [row.line for row in rows] == [1, 3, 4, 5, 6]


def test_one_column_may_hold_any_delimiter():
    assert [row.item for row in read(sentiment(), 'text\na, b; c\n"d, e"\nText\n')] == [
        "a, b; c",
        "d, e",
        "Text",
    ]


def test_quotes_in_a_plain_tsv_are_text():
    rows = read(sentiment(), 'text\tlabel\n"good" film\tPOS\n"bad\tNEG\n12"\tNEG\n', "a.tsv")
    assert [row.item for row in rows] == ['"good" film', '"bad', '12"']


@pytest.mark.parametrize(
    ("name", "bad", "words"),
    [
        ("a.csv", b'"never closed,POS', "quotes do not pair up"),
        ("a.csv", b"good, and more,POS", "3 cells, and the header has 2"),
        ("a.csv", b"caf\xe9,POS", "not UTF-8"),
        ("a.csv", b" ,POS", '"text" is empty'),
        ("a.jsonl", b'{"text": "cut', "Not valid JSON at column"),
        ("a.jsonl", b'{"text": "caf\xe9"}', "not UTF-8"),
        ("a.jsonl", b"[1]", "not a JSON object"),
        ("a.jsonl", b'{"text": ["a"]}', "is not text"),
    ],
)
def test_a_bad_row_has_its_line_and_loses_no_other(name, bad, words):
    good = b"good,POS" if name == "a.csv" else b'{"text": "good"}'
    head = b"text,label" if name == "a.csv" else b""
    rows = read(sentiment(), b"\n".join([head, good, bad, good, good]), name)
    assert [(row.line, row.item) for row in rows] == [
        (2, "good"),
        (3, None),
        (4, "good"),
        (5, "good"),
    ]
    assert words in rows[1].problem


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "id;sentence;label\n1;good;POS\n", "--column text=sentence"),
        ("a.csv", "Title\nid,my review\n1,good\n2,bad\n", '"id", "my review"'),
        ("a.csv", "text,Text\na,b\n", "2 columns that could be text.*--column text=Text"),
        ("a.csv", "sentence,kind\na,image\nb,text\nc,image\n", "--column text=sentence"),
        ("a.csv", "sentence1,sentence2\na,b\n", "text=sentence1 --column text_pair=sentence2"),
        ("a.csv", "good,POS\nbad,NEG\n", "add a header"),
        ("a.csv", COMMAS.encode("utf-16"), "not UTF-8"),
        ("a.csv", "", "has no rows"),
        ("a.csv", "text,label\n,\n", "has no rows"),
        ("a.jsonl", '{\n  "text":\n  1\n}', "line 1.*one object on each line"),
        ("a.xls", "PK", "Save it as .csv"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(name, content, words):
    with refusal(words):
        read(sentiment(), content, name)


def test_a_flag_settles_a_column_and_the_configs_name_yields_to_another_file():
    project = sentiment("evaluation: {data: own.csv, columns: {text: sentence}}")
    assert read(project, "text,text\na,b\n", columns=["text=text#2"])[0].item == "b"
    assert read(project, "text,SENTENCE\na,b\n")[0].item == "b"
    assert read(project, "text\na\n")[0].item == "a"
    with pytest.raises(GpuxError, match='no column "sentence"'):
        read(project, "text\na\n", "own.csv")
    with pytest.raises(GpuxError, match='Did you mean "text"'):
        read(project, "text\na\n", columns=["txt=text"])


def test_a_row_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "ROW_BYTES", 100)
    with pytest.raises(GpuxError, match="line 2: it is over the limit"):
        read(sentiment(), "text\n" + "a" * 200)


def test_the_other_columns_are_the_features_of_a_table_model():
    table_classifier()
    project = project_with("task: classify")
    (row,) = read(project, ";a;b;label;c\n0;1,5;;3;-2e1\n")
    assert row.item["X"][::2] == [1.5, -20] and math.isnan(row.item["X"][1])
    assert read(project, "a,b,c,d\n1,2,3,4\n", columns=["X=d,a,b"])[0].item == {"X": [4, 1, 2]}
    assert read(project, '{"X": [1, 2, 3]}', "a.jsonl")[0].item == {"X": [1, 2, 3]}
    assert 'In "b": "two" is not a number' in read(project, "a,b,c\n1,two,3\n")[0].problem
    with refusal(r"takes 3 values.*4 columns.*--column label=species"):
        read(project, "a,species,b,c\n1,x,2,3\n")
    assert 'It has no "c"' in read(project, "a,b,c\n1,2\n")[0].problem
    with pytest.raises(GpuxError, match="has no header"):
        read(project, "1.5,2,3\n4,5,6\n")


def test_each_input_may_have_a_column_and_text_stays_text():
    write_model("(float[N,1] age, string[N,1] zip) => (float[N,1] y) { y = Identity(age) }")
    (row,) = read(project_with("task: score"), "ZIP,other,Age\n007,x,41\n")
    assert row.item == {"age": 41, "zip": "007"}


@pytest.mark.parametrize(
    ("cell", "delimiter", "number"),
    [
        ("4,75", ",", 4.75),
        ("2,333", ";", 2.333),
        (" 1E3 ", ",", 1000),
        ("TRUE", ",", 1),
        ("1,065.5", ",", 1065.5),
        ("1.065,5", ";", 1065.5),
        ("1\xa0065", ";", 1065),
        ("1,065,000", ",", 1065000),
        ("1.065", ",", 1.065),
    ],
)
def test_numbers_as_they_are_written(cell, delimiter, number):
    assert read_number(cell, delimiter) == number


def test_a_comma_before_three_digits_is_not_guessed_at():
    with pytest.raises(GpuxError, match=r"could be 2333 or 2\.333"):
        read_number("2,333", "\t")


def labels_of(cells, names, **flags):
    dataset = opened(sentiment(), "text,label\n" + "".join(f"a,{c}\n" for c in cells), **flags)
    classes = Classes(names, range(len(names)))
    return class_labels(dataset, list(dataset.rows()), classes, Job())


def test_labels_are_names_in_any_case_or_numbers():
    names = ["tench, Tinca tinca", "great white shark"]
    assert labels_of([" TENCH", "great_white_shark", "1", "0.0"], names) == [0, 1, 1, 0]
    assert labels_of(["fish", "1"], names, labels=["Fish=tench"]) == [0, 1]
    assert labels_of(["-1"], names, labels=["-1="]) == [None]


def test_numerals_that_could_be_names_or_numbers_are_settled_by_the_data_or_a_flag():
    stars = ["1", "2", "3"]
    assert labels_of([1, 3], stars) == [0, 2]
    assert labels_of([0, 2], stars) == [0, 2]
    assert labels_of([1, 2], stars, labels_are="numbers") == [1, 2]
    with refusal("--labels-are names"):
        labels_of([1, 2], stars)
    with pytest.raises(GpuxError, match="not one of the classes"):
        labels_of([0, 1, 3], stars)


@pytest.mark.parametrize(
    ("cells", "names", "words"),
    [
        (["pos"], ["NEGATIVE", "POSITIVE"], "line 2.*--label pos=POSITIVE"),
        ([1, 2], ["NEGATIVE", "POSITIVE"], 'line 3: the label "2".*numbers 0 to 1'),
        (["crane"], ["crane", "hen", "crane"], "class 0 or 2.*--label crane=0"),
    ],
)
def test_a_label_that_fits_no_one_class_shows_its_flag(cells, names, words):
    with refusal(words):
        labels_of(cells, names)


@given(st.integers(0, 500), st.integers(1, 500))
def test_a_sample_is_evenly_spread(count, most):
    places, size = sample(count, most), min(count, most)
    assert len(set(places)) == size and places == sample(count, most)
    assert all(n * count // size <= at < (n + 1) * count // size for n, at in enumerate(places))


def test_a_sample_does_not_follow_labels_that_alternate():
    rows = read(sentiment(), "text,label\n" + "a,POS\nb,NEG\n" * 200, limit=100)
    assert 35 < sum(row.label == "POS" for row in rows) < 65


def test_labels_that_begin_late_in_jsonl_are_read():
    rows = read(sentiment(), '{"text": "a"}\n' * 150 + '{"text": "b", "Label": "POS"}', "a.jsonl")
    assert rows[-1].label == "POS"


CELL = st.text('ab ,;\t"\n|é=', min_size=1, max_size=8).filter(str.strip)


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_saves_is_read_back(rows, delimiter):
    # A cell with both a delimiter and a line break may look like two rows.
    assume(not any({delimiter, "\n"} <= {*cell} for row in rows for cell in row))
    assume(delimiter != "\t" or not any({*"\t\n"} <= {*"".join(row)} for row in rows))
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter).writerows([("text", "label"), *rows])
    Path("any.csv").write_text(saved.getvalue(), encoding="utf-8", newline="")
    records = open_table(Path("any.csv"), ["text", "label"], "text").records()
    assert [tuple(record.cells.values()) for record in records] == rows


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('text,label\n"so good,POS\nbad,NEG\n\na 12",NEG\nodd,NEG\n', ["bad", 'a 12"', "odd"]),
        ('id;text\n1;"so good\n2;a 12"\n3;odd\n', ['a 12"', "odd"]),
        ('id,text,label\n"1,2","so good,POS\n3,bad,NEG\n4,odd,NEG"\n', ["bad", "odd"]),
        ('text, label\n"so good, POS\nbad", NEG\n', ['bad"']),
    ],
)
def test_two_stray_quotes_do_not_join_the_rows_between_them(content, texts):
    first, *others = read(sentiment(), content)
    assert (first.line, first.item) == (2, None)
    assert "look like separate rows" in first.problem
    assert [row.item for row in others] == texts


@pytest.mark.parametrize("text", ["good, very\ngood", "Hello,\nit is good, very\nbye", "a,b,c\nd"])
def test_prose_of_several_lines_is_one_cell_though_it_has_commas(text):
    assert [row.item for row in read(sentiment(), f'text,label\n"{text}",POS\n')] == [text]


@pytest.mark.parametrize(
    ("delimiter", "cell", "below", "beside", "number"),
    [
        (";", "1.234", "1.234,5", "1", 1234),
        (";", "1.234", "2,5", "0.5", 1234),
        (";", "1.234", "0.25", "0,5", 1.234),
        (";", "1.234", "7", "0,5", 1234),
        (";", "1.234", "7", "0.5", 1.234),
        (";", "1.234", "7", "1", None),
        (";", "1,234", "1,234.5", "1", 1234),
        (";", "1,234", "7", "1", 1.234),
        (";", "1,234", "7", "0.5", None),
        ("\t", "-1.234", "1.000.000", "1", -1234),
        ("\t", "1.234", "7", "0,5", None),
        ("\t", "1,234", "1 234,567", "1", 1.234),
        (",", "1.234", "7", "1", 1.234),
    ],
)
def test_the_rest_of_a_column_says_what_its_mark_means(delimiter, cell, below, beside, number):
    table_classifier()
    rows = [["a", "b", "c"], [cell, beside, "1"], *[["1"] * 3] * 200, [below, "1", "1"]]
    first = read(project_with("task: classify"), "\n".join(map(delimiter.join, rows)))[0]
    if number is None:
        assert "is ambiguous" in first.problem
    else:
        assert first.item["X"][0] == number


def test_scores_are_read_by_their_column_which_must_have_one_notation():
    content = "text;label\na;1.234\nb;1.234,5\n"
    dataset = opened(sentiment(), content)
    assert score_labels(dataset, list(dataset.rows())) == [1234, 1234.5]
    dataset = opened(sentiment(), content + "c;0.5\n")
    with pytest.raises(GpuxError, match=r"line 2.*could be 1234 or 1\.234"):
        score_labels(dataset, list(dataset.rows()))


def test_a_byte_that_is_not_utf_8_in_an_unused_column_is_copied_to_the_output():
    sentiment()
    Path("a.csv").write_bytes(b"pr\xe9nom,text\nRen\xe9,good\nAnna,caf\xe9\n")
    assert gpux("predict", ".", "--data", "a.csv", "-o", "out.csv").status == 1
    header, good, bad = Path("out.csv").read_bytes().splitlines()
    assert header.startswith(b"pr\xe9nom,text,")
    assert good.startswith(b"Ren\xe9,good,POS,")
    assert bad.startswith(b"Anna,caf\xe9,,,")
    Path("a.jsonl").write_bytes(b'{"pr\xe9nom": "Ren\xe9", "text": "good"}')
    for name in ("a.csv", "a.jsonl"):
        first = gpux("predict", ".", "--data", name, "--json").json["predictions"][0]
        assert first["input"] == {r"pr\xe9nom": r"Ren\xe9", "text": "good"}
        assert first["label"] == "POS"


@pytest.mark.parametrize("saved", ["bad\n" * 10, "bad!\n" * 50_000, "good\n" * 60_000], ids=len)
def test_a_file_that_is_saved_again_is_never_read_on(saved):
    Path("a.txt").write_text("good\n" * 50_000)
    os.utime("a.txt", (0, 0))
    rows = task_of(sentiment()).open_data(typed_request("a.txt"), Job()).rows()
    seen = {next(rows).item}
    Path("a.txt").write_text(saved)
    with pytest.raises(GpuxError, match=r"a\.txt changed while it was being read"):
        seen.update(row.item for row in rows)
    assert seen == {"good"}


def test_rows_are_never_read_under_the_header_of_an_older_version():
    dataset = opened(sentiment(), "text,label\ngood,POS\n")
    Path("data.csv").write_text("label,text\nPOS,good film\n")
    with pytest.raises(GpuxError, match="changed while"):
        next(dataset.rows())


def test_a_key_that_begins_late_in_jsonl_gets_its_column_in_the_output():
    sentiment()
    Path("a.jsonl").write_text('{"text": "bad"}\n' * 150 + '{"text": "good", "note": "kept"}')
    assert gpux("predict", ".", "--data", "a.jsonl", "-o", "out.csv").status == 0
    header, *_, last = Path("out.csv").read_text().splitlines()
    assert header.startswith("text,note,label")
    assert last.startswith("good,kept,POS")
