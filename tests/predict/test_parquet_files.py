"""Predictions as Parquet keep the input's columns in their types."""

import datetime
import io
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_files import class_label, write_parquet
from hypothesis import given, settings
from hypothesis import strategies as st
from support import gpux
from task_models import embedder, sentiment

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import Row, sample, typed_request
from gpux_tui.predict import parquet_files
from gpux_tui.predict.answering import Answered
from gpux_tui.predict.prediction_files import PredictionFile
from gpux_tui.tasks.classify import Classification
from gpux_tui.tasks.opening import task_of

POSITIVE = Classification(1, np.float32([0.25, 0.75]))


def typed_columns(count):
    return {
        "text": pa.array(["good"] * count).dictionary_encode(),
        "label": pa.array([1] * count, pa.int8()),
        "at": pa.array(range(1, count + 1), pa.timestamp("ns")),
        "price": [Decimal("1.50")] * count,
        "image": [{"bytes": b"\xff\x00", "path": "a.png"}] * count,
    }


def write(source, output, limit=None, results=None):
    task = task_of(sentiment())
    dataset = task.open_data(typed_request(source, limit=limit), Job())
    results = results or (Answered(row, POSITIVE) for row in dataset.rows())
    PredictionFile(Path(output), task, dataset, 0, Job()).write(results)


def written(cells, predicted):
    file = io.BytesIO()
    rows = [(Row("", None, row), fields) for row, fields in zip(cells, predicted, strict=True)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet_files, "_GROUP_ROWS", 2)
        parquet_files.write_parquet(file, rows, None)
    return pq.read_table(file)


@pytest.mark.parametrize("limit", [None, 7])
def test_the_columns_of_parquet_are_copied_exactly(limit, monkeypatch):
    monkeypatch.setattr(parquet_files, "_GROUP_ROWS", 4)
    features = {"label": class_label("NEG", "POS")}
    name = write_parquet(typed_columns(30), features=features, row_group_size=9)
    write(name, "out.parquet", limit)
    source = pq.read_table(name).take(sample(30, limit or 30))
    result = pq.read_table("out.parquet")
    assert result.column_names[5:] == ["predicted_label", "score", "error"]
    assert result.select(source.column_names).equals(source)
    assert result.schema.metadata == source.schema.metadata
    assert set(result["predicted_label"].to_pylist()) == {"POS"}


def test_text_formats_spell_the_cells_that_they_lack():
    name = write_parquet(typed_columns(1))
    write(name, "out.jsonl")
    write(name, "out.csv")
    row = json.loads(Path("out.jsonl").read_text())
    assert (row["at"], row["price"]) == ("1970-01-01T00:00:00", "1.50")
    assert row["image"] == {"bytes": "<2 bytes>", "path": "a.png"}
    assert "good,1,1970-01-01T00:00:00,1.50," in Path("out.csv").read_text()


def test_a_failure_leaves_the_old_file():
    def results():
        yield Answered(Row("", "good", line=1), POSITIVE)
        raise GpuxError("The worker died.")

    Path("out.parquet").write_text("old")
    with pytest.raises(GpuxError):
        write(write_parquet(typed_columns(2)), "out.parquet", results=results())
    assert Path("out.parquet").read_text() == "old"


def test_a_type_may_show_only_in_a_late_row():
    day = datetime.datetime(2024, 2, 1)
    cells = [{"n": 1, "id": 2**60 + 1, "mix": 1}] * 2 + [
        {"n": 0.5, "id": 0.5, "mix": "a", "day": day}
    ]
    predicted = [{"entities": []}, {"error": "bad"}, {"entities": [{"start": 1}]}]
    assert written(cells, predicted).to_pydict() == {
        "n": [1, 1, 0.5],
        "id": [str(2**60 + 1)] * 2 + ["0.5"],
        "mix": ["1", "1", "a"],
        "day": [None, None, day],
        "entities": [[], None, [{"start": 1}]],
        "error": [None, "bad", None],
    }


SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-9, 9) | st.text()
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)


@settings(max_examples=60)
@given(st.lists(VALUES, min_size=1, max_size=5))
def test_any_json_is_written_and_no_plain_value_changes(values):
    result = written([{"x": value} for value in values], [{"y": 1}] * len(values))
    for actual, value in zip(result["x"].to_pylist(), values, strict=True):
        if not isinstance(value, list | dict):
            assert actual == value or json.loads(actual) == value


@pytest.mark.slow
def test_embeddings_are_lists_and_a_bad_row_keeps_its_place():
    embedder()
    np.savez("data.npz", text=["good", "", "bad"], id=np.int16([1, 2, 3]), grid=np.ones((3, 2, 2)))
    for output in ("out.parquet", "out.npy"):
        assert gpux("predict", ".", "--data", "data.npz", "-o", output).status == 1
    result = pq.read_table("out.parquet")
    assert result["id"].type == pa.int16()
    assert result["grid"][0].as_py() == [[1, 1], [1, 1]]
    assert result["embedding"].type.value_type == pa.float32()
    first, bad, last = result["embedding"].to_pylist()
    np.testing.assert_array_equal([first, last], np.load("out.npy")[::2])
    assert bad is None
    assert result["error"].to_pylist() == [None, 'Its "text" is empty.', None]
