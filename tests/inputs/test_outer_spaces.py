"""Spaces and line breaks at a text's ends reach the model, as they do through the server."""

import io
import json
from pathlib import Path

import pytest
from support import gpux
from task_models import sentiment

TEXT = "  good\n"


@pytest.fixture
def spaces_are_bad():
    """Each space and line break is the token "bad", so "good" is positive only when it is bare."""
    sentiment()
    tokenizer = json.loads(Path("tokenizer.json").read_text())
    tokenizer["normalizer"] = {"type": "Replace", "pattern": {"Regex": r"\s"}, "content": " bad "}
    Path("tokenizer.json").write_text(json.dumps(tokenizer))


def pipe(monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))


@pytest.mark.usefixtures("spaces_are_bad")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", f'{json.dumps({"text": TEXT})}\n{{"text": "good"}}\n'),
        ("a.csv", 'text,id\n"good\n",1\ngood,2\n'),
        ("a.csv", "id,text\n1, good\n2,good\n"),
        ("a.txt", "good \r\ngood\r\n"),
    ],
)
def test_a_data_file_keeps_them(name, content):
    Path(name).write_bytes(content.encode())
    predictions = gpux("predict", ".", "--data", name, "--json").json["predictions"]
    assert [each["label"] for each in predictions] == ["NEG", "POS"]


@pytest.mark.usefixtures("spaces_are_bad")
def test_one_input_keeps_them_all_but_the_last_line_end_of_a_file(monkeypatch):
    Path("one.txt").write_text(TEXT + "\n")
    pipe(monkeypatch, f"{TEXT}\n".encode())
    for given in (["-i", TEXT], ["-f", "one.txt"], ["-f", "-"]):
        assert gpux("run", *given).json["logits"][0] == pytest.approx([3.1, 1])
    predictions = gpux("predict", ".", "good ", "good", "--json").json["predictions"]
    assert [each["label"] for each in predictions] == ["NEG", "POS"]
