"""Parquet, workbooks, JSON arrays and .npz files give the rows that a CSV file would."""

import datetime
import io
import json
import math
import pickle
import subprocess
import sys
import tracemalloc
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from data_files import class_label, write_as, write_parquet, write_workbook
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from refusals import refusal
from small_models import project_with, write_model
from support import gpux
from task_models import TAGS, reviews, sentiment, table_classifier, tagger, write_rows

from gpux_tui.base import limits
from gpux_tui.base.jobs import Job
from gpux_tui.datasets import json_arrays
from gpux_tui.datasets.dataset import names_data, typed_request
from gpux_tui.datasets.label_sets import label_sets
from gpux_tui.datasets.labels import Classes, class_labels, span_labels
from gpux_tui.datasets.opening import open_table
from gpux_tui.project.protection import protect
from gpux_tui.serve.samples import project_sample
from gpux_tui.tasks.fingerprint import values_key
from gpux_tui.tasks.opening import task_of

PLACES = {".parquet": "row 2", ".xlsx": "row 3", ".json": "item 2", ".npz": "row 2"}
ROWS = reviews(20)
COLUMNS = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}
TABLE = [["text", "label"], ["good", "POS"], ["bad", "NEG"]]
CLEAN = [("good", "POS"), ("bad", "NEG")]


def opened(project, name, warnings=None, **flags):
    job = Job() if warnings is None else Job(on_warning=warnings.append)
    return task_of(project).open_data(typed_request(name, **flags), job)


def read(project, name, **flags):
    return list(opened(project, name, **flags).rows())


def pairs(project, name, **flags):
    return [(row.item, row.label) for row in read(project, name, **flags)]


def features_project():
    table_classifier()
    return project_with("task: classify")


def image_project():
    write_model("""(float[N,3,4,4] pixels) => (float[N,3] logits) {
        pooled = GlobalAveragePool(pixels) logits = Flatten(pooled) }""")
    return project_with("task: classify\npreprocessing: {normalize: unit}")


def png(colour):
    buffer = io.BytesIO()
    Image.new("RGB", (6, 6), colour).save(buffer, "PNG")
    return buffer.getvalue()


def rewrite(path, part, old, new):
    """Change a part of a workbook, as another program would have written it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts[part]
    parts[part] = parts[part].replace(old, new)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


# Every format


@pytest.mark.parametrize("suffix", PLACES)
def test_each_format_gives_the_rows_and_the_sample_of_a_csv_file(suffix):
    project = sentiment()
    name = write_as(suffix, COLUMNS)
    assert pairs(project, name) == ROWS
    assert pairs(project, name, limit=3) == pairs(project, write_rows(ROWS), limit=3)
    assert names_data(project, name)
    assert len(project_sample(project, typed_request(name), Job()).calls) == len(ROWS)


@pytest.mark.parametrize("suffix", PLACES)
def test_a_bad_row_is_named_in_the_formats_own_terms(suffix):
    rows = read(sentiment(), write_as(suffix, {"text": ["a", " ", "b"], "label": [0, 1, 0]}))
    assert [row.problem for row in rows] == [None, 'Its "text" is empty.', None]
    assert rows[1].place == f"data{suffix}, {PLACES[suffix]}"


@pytest.mark.parametrize("suffix", PLACES)
def test_a_file_that_is_cut_short_or_changes_is_refused(suffix):
    project = sentiment()
    path = Path(write_as(suffix, COLUMNS))
    dataset = opened(project, path.name)
    path.write_bytes(path.read_bytes()[:-40])
    with refusal("changed while it was being read"):
        list(dataset.rows())
    with refusal(rf"Cannot read data\{suffix} as |data.json, line \d+: it is not valid JSON"):
        read(project, path.name)


@pytest.mark.slow
def test_the_libraries_are_imported_only_for_their_formats():
    code = (
        "import sys, gpux_tui.predict.prediction_files, gpux_tui.datasets.labels\n"
        "assert not {'pyarrow', 'openpyxl'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.slow
def test_eval_gives_one_result_for_every_format():
    sentiment()
    labels = ["NEG", *COLUMNS["label"][1:-1], "POS"]
    expected = np.mean(np.array(labels) == COLUMNS["label"])
    assert expected < 1
    quick = ["-t", "cpu", "--budget", "0.05"]
    for suffix in PLACES:
        name = write_as(suffix, COLUMNS | {"label": labels})
        [target] = gpux("eval", ".", "--data", name, *quick, "--json").json["targets"]
        assert target["value"] == expected


# Parquet


def test_images_inside_give_the_tensors_of_their_files():
    project = image_project()
    task = task_of(project)
    Path("red.png").write_bytes(png("red"))
    images = [
        {"bytes": png("red"), "path": "gone.png"},
        {"bytes": None, "path": "red.png"},
        {"bytes": b"no image", "path": None},
        None,
    ]
    name = write_parquet({"img": images}, features={"img": {"_type": "Image"}})
    inside, beside, damaged, empty = opened(project, name).kept_rows(Job())
    [actual], [expected] = (task.preprocess(row.item, Job()) for row in (inside, beside))
    np.testing.assert_array_equal(actual.feeds["pixels"], expected.feeds["pixels"])
    assert values_key([inside.item]) == values_key([beside.item]) != values_key([damaged.item])
    with refusal('Cannot read the image in "img"'):
        task.preprocess(damaged.item, Job())
    assert empty.problem == 'Its "img" is empty.'
    calls = project_sample(project, typed_request(name), Job()).calls
    assert [call.body for call in calls] == [png("red")] * 2


def test_the_rows_that_eval_keeps_do_not_hold_their_images():
    random = np.random.default_rng(0)
    images = [random.bytes(2**19) for _ in range(128)]
    dataset = opened(image_project(), write_parquet({"image": images}))
    tracemalloc.start()
    rows = dataset.kept_rows(Job())
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2**22
    assert [row.item.read() for row in rows] == images


def test_cells_keep_their_types_and_one_that_python_lacks_spoils_only_its_column():
    columns = {
        "text": pa.array([b"good", b"caf\xe9"]).view(pa.string()),
        "price": [Decimal("1.234"), None],
        "at": pa.array([1_000_000_001, None], pa.timestamp("ns")),
        "never": pa.array([2**31 - 1, 0], pa.date32()),
    }
    good, bad = read(sentiment(), write_parquet(columns))
    assert good.item == "good"
    assert good.cells["price"] == Decimal("1.234")
    assert good.cells["at"].replace(tzinfo=None) == datetime.datetime(1970, 1, 1, 0, 0, 1)
    assert bad.problem == 'Its "text" is not a valid string.'


def test_numbers_of_any_type_are_features_and_the_index_of_pandas_is_none():
    columns = {"a": [Decimal("1.234")], "b": [True], "c": pa.nulls(1), "__index_level_0__": [7]}
    [row] = read(features_project(), write_parquet(columns))
    np.testing.assert_array_equal(row.item["X"], [1.234, 1, math.nan])


def test_the_only_list_that_fits_the_input_is_its_tensor():
    project = features_project()
    columns = {"id": [1], "tags": [["a", "b", "c"]], "vector": [[1.0, 2.0, 3.0]]}
    assert pairs(project, write_parquet(columns)) == [({"X": [1, 2, 3]}, None)]
    with refusal("could be .X.: vector, other.*--column X=vector"):
        read(project, write_parquet(columns | {"other": [[4, 5, 6]]}))


def test_rows_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "JSON_VALUES", 999)
    with refusal("over the limit"):
        read(features_project(), write_parquet({"X": [[0] * 1000]}))


def test_damage_to_a_files_footer_never_ends_the_process():
    project = sentiment()
    path = Path(write_parquet({"text": ["a"]}, store_schema=False, write_statistics=True))
    content = path.read_bytes()
    # This makes the column required in the schema, against what its statistics count.
    optional = b"\x25\x02\x18\x04text"
    assert optional in content
    path.write_bytes(content.replace(optional, b"\x25\x00\x18\x04text"))
    with refusal("Cannot read data.parquet as Parquet"):
        read(project, path.name)


def test_a_folder_of_shards_is_one_split():
    project = sentiment()
    for number in (1, 0):
        write_parquet(
            {"text": [f"{number}a", f"{number}b"]}, f"set/data/test-0000{number}-of-00003.parquet"
        )
    Path("set/dataset_infos.json").write_text("{}")
    warnings = []
    rows = list(opened(project, "set", warnings).rows())
    assert [(row.line, row.item) for row in rows] == [(1, "0a"), (2, "0b"), (3, "1a"), (4, "1b")]
    assert rows[2].place == "set/data/test-00001-of-00003.parquet, row 1"
    assert warnings == ["The folder has only 2 of the split's 3 files."]

    train = write_parquet({"text": ["x"]}, "set/data/train-00000-of-00001-9f.parquet")
    with refusal("several splits: data/test, data/train. .*set#data/test"):
        read(project, "set")
    with refusal('no split "dev"'):
        read(project, "set#dev")
    assert pairs(project, "set#train") == pairs(project, "set/#data/train") == [("x", None)]
    with refusal("train"):
        protect(Path(train), project, inputs=["set#train"])
    write_parquet({"text": [1]}, "set/data/test-00002-of-00003.parquet")
    with refusal("differ in their columns"):
        read(project, "set#test")


def test_a_table_among_images_leaves_them_the_data():
    write_parquet({"file": ["red.png"]}, "photos/predictions.parquet")
    Path("photos/red.png").write_bytes(png("red"))
    assert [row.item.name for row in read(image_project(), "photos")] == ["red.png"]


def declared_labels(declared, names, warnings, numbers=None, **flags):
    columns = {"text": ["a"] * (len(declared) + 1), "label": [*range(len(declared)), -1]}
    name = write_parquet(columns, features={"label": class_label(*declared)})
    dataset = opened(sentiment(), name, **flags)
    classes = Classes(names, numbers or range(len(names)))
    *labels, hidden = class_labels(
        dataset, list(dataset.rows()), classes, Job(on_warning=warnings.append)
    )
    assert hidden is None
    return labels


@pytest.mark.parametrize(
    ("declared", "names", "options", "expected"),
    [
        ("positive negative", "NEGATIVE POSITIVE", {}, [1, 0]),
        ("neg pos", "NEGATIVE POSITIVE", {}, [0, 1]),
        ("pos neg", "LABEL_0 LABEL_1", {}, [0, 1]),
        ("1 2", "NEGATIVE POSITIVE", {"labels": ["1=NEGATIVE", "2=POSITIVE"]}, [0, 1]),
        ("1 2 3", "0 1 2", {}, [0, 1, 2]),
        ("0 2 1", "LABEL_0 LABEL_1 LABEL_2", {}, [0, 2, 1]),
        ("5 8", "3 5 8", {"numbers": [3, 5, 8]}, [1, 2]),
        ("dog", "cat dog", {}, [1]),
        ("crane owl crane2", "crane owl,hooter crane", {}, [0, 1, 2]),
        ("pos neg", "NEGATIVE POSITIVE", {"labels": ["pos=POSITIVE", "1=NEGATIVE"]}, [1, 0]),
        ("pos neg", "NEGATIVE POSITIVE", {"labels_are": "numbers"}, [0, 1]),
    ],
)
def test_declared_names_decide_the_class_where_they_tell(declared, names, options, expected):
    warnings = []
    assert declared_labels(declared.split(), names.split(), warnings, **options) == expected
    assert not warnings


def test_numbers_are_never_used_silently_against_or_without_their_names():
    warnings = []
    with refusal('row 1: the label "pos" .* --label pos=POSITIVE'):
        declared_labels(["pos", "neg"], ["NEGATIVE", "POSITIVE"], warnings)
    with refusal('the label "n01" is not one of the classes'):
        declared_labels(["n01", "n02"], ["cat", "dog", "owl"], warnings)
    assert declared_labels(["bad", "good"], ["NEGATIVE", "POSITIVE"], warnings) == [0, 1]
    assert '"bad" is taken for "NEGATIVE"' in warnings[0]


def test_lists_of_classes_are_read_by_their_declared_names():
    columns = {"text": list("abcd"), "labels": [[0, 1], [], [2], [-1]]}
    features = {"labels": {"feature": class_label("spam", "rude", "odd"), "_type": "Sequence"}}
    dataset = opened(sentiment(), write_parquet(columns, features=features))
    classes = Classes(["odd", "rude", "spam"], range(3))
    assert label_sets(dataset, list(dataset.rows()), classes, Job()) == [{2, 1}, set(), {0}, None]


@pytest.mark.parametrize("wrap", [lambda tag: [tag], lambda tag: {"feature": tag, "_type": "List"}])
def test_tags_are_read_by_their_declared_names(wrap):
    columns = {"tokens": [["Ada", "in", "London"], ["Hi"]], "ner_tags": [[2, 0, 1], [-1]]}
    features = {"ner_tags": wrap(class_label("O", "B-LOC", "B-PER"))}
    dataset = opened(tagger(), write_parquet(columns, features=features))
    marked, hidden = span_labels(dataset, list(dataset.rows()), TAGS, Job())
    assert marked.spans == [(0, 3, "PER"), (7, 13, "LOC")]
    assert hidden is None


# Workbooks

SHEET = "xl/worksheets/sheet1.xml"


@pytest.mark.parametrize(
    "sheets",
    [
        {"A": [["Reviews", None, 2024], [], *TABLE[:2], [], [" "], TABLE[0], TABLE[2]]},
        {"A": [*TABLE, {"XFD": "a note"}]},
        {"A": [[None, *row] for row in [[], *TABLE]]},
        {"Empty": [], "Notes": [["Read me"], ["first"]], "A": TABLE, "Hidden": TABLE[:2]},
    ],
)
def test_a_saved_workbook_gives_the_clean_rows(sheets):
    assert pairs(sentiment(), write_workbook(**sheets)) == CLEAN


def test_a_sheet_is_read_past_the_size_that_it_states():
    rewrite(write_workbook(A=TABLE), SHEET, b'ref="A1:B3"', b'ref="A1"')
    assert pairs(sentiment(), "data.xlsx") == CLEAN


def test_one_of_several_sheets_must_be_named():
    project = sentiment("evaluation: {data: data.xlsx#Test}")
    write_workbook(Train=TABLE[:2], Test=TABLE)
    with refusal('could be the data: Train, Test. .*"data.xlsx#Train"'):
        read(project, "data.xlsx")
    with refusal('no sheet "Dev"'):
        read(project, "data.xlsx#Dev")
    assert names_data(project, "data.xlsx#test")
    assert read(project, None)[1].place == 'data.xlsx, sheet "Test", row 3'
    assert "does not exist" not in gpux("validate", ".").out


def test_a_sheets_numbers_may_be_text_and_its_dates_stay_dates():
    day = datetime.datetime(2024, 2, 1)
    name = write_workbook(A=[["a", "b", "c", "day"], [" 1,5", "#N/A", True, day], ["#REF!", 1, 1]])
    good, bad = read(features_project(), name, columns=["X=a,b,c"])
    np.testing.assert_array_equal(good.item["X"], [1.5, math.nan, 1])
    assert good.cells["day"] == day
    assert bad.problem.startswith('Its "a" is the error #REF!')


@pytest.mark.parametrize(
    ("result", "is_calculated", "value"),
    [(b"", False, None), (b"0", False, None), (b"0", True, 0), (b"7", False, 7)],
)
def test_a_formula_gives_its_result_and_never_a_placeholder(result, is_calculated, value):
    name = write_workbook(A=[["a", "b", "c"], [1, 2, 3], [], [4, 5, "=A4+B4"]])
    rewrite(name, SHEET, b"</f><v", b"</f><v>" + result + b"</v><x")
    if is_calculated:
        rewrite(name, "xl/workbook.xml", b' fullCalcOnLoad="1"', b"")
    _, row = read(features_project(), name)
    if value is None:
        assert "formula whose result was never saved" in row.problem
    else:
        assert row.item == {"X": [4, 5, value]}


def test_a_zip_bomb_is_refused_unread():
    rewrite(write_workbook(A=TABLE), SHEET, b"<sheetData>", b"<sheetData>" + b" " * 2**21)
    with refusal("unpacks to more than the limit"):
        read(sentiment(), "data.xlsx")


# JSON

SCALARS = (
    st.none() | st.booleans() | st.integers(-99, 2**60) | st.floats(allow_nan=False) | st.text()
)
OBJECTS = st.dictionaries(st.text(max_size=3), SCALARS | st.lists(SCALARS, max_size=3), max_size=3)


@settings(max_examples=25)
@given(st.lists(OBJECTS, max_size=4), st.sampled_from([None, 2]), st.booleans(), st.integers(1, 30))
def test_an_array_is_read_the_same_wherever_its_chunks_end(objects, indent, is_ascii, chunk):
    path = Path("data.json")
    path.write_text(json.dumps(objects, indent=indent, ensure_ascii=is_ascii), encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_arrays, "_CHUNK_CHARACTERS", chunk)
        assert [record.cells for record in open_table(path, (), "text").records()] == objects


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('[{"text": "a"},\n{"text": "b"}', "line 2: it ends before its array is closed"),
        ('[{"text": "a"} {"text": "b"}]', "a comma or a ] must follow item 1"),
        ('[{"text": "a"},\n\n{"text": b}]', "line 3: it is not valid JSON"),
        ('[{"text": "a"}][{"text": "b"}]', "more after the end of its array"),
        ('{"text": {"0": "a"}}', 'one JSON value.*orient="records"'),
        ("[[1, 2]]", "item 1: It is not a JSON object"),
        ("[]", "has no rows"),
        pytest.param("[" * 5000, "nests deeper", id="deep"),
        pytest.param('["' + "a" * 2**18, "over the limit", id="long"),
    ],
)
def test_json_that_is_no_array_of_rows_is_refused(content, words, monkeypatch):
    monkeypatch.setattr(limits, "ROW_BYTES", 2**16)
    Path("data.json").write_text(content)
    with refusal(words):
        read(sentiment(), "data.json")


@pytest.mark.parametrize(
    "content", ['\ufeff ["a", {"text": "b"}]', '{"text": "a"}\n{"text": "b"}\n']
)
def test_a_json_file_may_hold_texts_or_lines(content):
    Path("data.json").write_text(content, encoding="utf-8")
    assert [row.item for row in read(sentiment(), "data.json")] == ["a", "b"]


def test_a_file_that_is_one_input_stays_one():
    project = features_project()
    Path("named.json").write_text('{"X": [[1, 2, 3]]}')
    Path("bare.json").write_text("[[1, 2, 3], [4, 5, 6]]")
    np.savez("one.npz", X=np.ones((1, 3)))
    for name in ("named.json", "bare.json", "one.npz"):
        assert not names_data(project, name)
        assert len(project_sample(project, typed_request(name), Job()).calls) == 1


# NumPy


@pytest.mark.parametrize(("order", "dtype"), [("C", "<f4"), ("F", "<f8"), ("C", ">i2"), ("C", "g")])
def test_arrays_are_read_by_row_however_they_are_stored(order, dtype):
    values = np.arange(5000 * 3).reshape(-1, 3)
    labels = np.arange(5000).reshape(-1, 1)
    np.savez("data.npz", X=values.astype(dtype, order), label=labels, classes=["a", "b"], seed=1)
    rows = read(features_project(), "data.npz")
    np.testing.assert_array_equal([row.item["X"] for row in rows], values)
    assert [row.label for row in rows] == list(range(5000))


def test_an_array_of_pixels_needs_no_name_and_nan_is_no_label():
    np.savez("data.npz", np.ones((2, 3, 4, 4)), label=[1, math.nan])
    dataset = opened(image_project(), "data.npz")
    rows = dataset.kept_rows(Job())
    np.testing.assert_array_equal(rows[1].item["pixels"], np.ones((3, 4, 4)))
    assert class_labels(dataset, rows, Classes("abc", range(3)), Job()) == [1, None]


def test_the_named_arrays_decide_the_rows():
    project = features_project()
    np.savez("data.npz", x_train=np.ones((5, 3)), x_test=np.ones((2, 3)), y_test=[3, 5])
    with refusal('"x_train" has 5 rows, "x_test" has 2 rows'):
        read(project, "data.npz")
    assert [row.label for row in read(project, "data.npz", columns=["label=y_test"])] == [3, 5]
    np.savez("data.npz", X=np.ones((5, 3)), label=[3, 5])
    with refusal("differ in length"):
        read(project, "data.npz")


def test_pickles_and_large_arrays_are_refused(monkeypatch):
    project = features_project()
    np.savez("data.npz", X=np.ones((100, 3)), label=np.full(100, None))
    monkeypatch.setattr(pickle, "load", pytest.fail)
    with refusal('"label" in data.npz holds pickled objects'):
        read(project, "data.npz")
    monkeypatch.setattr(limits, "GENERATED_BYTES", 1000)
    with refusal("over the limit"):
        read(project, "data.npz")
