"""The order of stored runs, and listing them without their samples."""

import json
import shlex
import shutil
from pathlib import Path

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runnable_models import configure, scaler
from support import gpux

from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.bench.history import find_result, past_results, store
from gpux_tui.bench.results import ProcessTimings, RaceRow, Result, Slice

NOON = "2026-01-01T12:00:00.000+00:00"


def stored(name, created=NOON, project="demo", samples=10, texts=("", "")):
    piece = Slice(turn=0, at_s=0, elapsed_ns=samples, samples_ns=[12345] * samples)
    process = ProcessTimings(round=0, load_ms=1, first_run_ms=1, slices=[piece])
    rows = [
        RaceRow(target=text, error=text, dims={text: 1}, median_ms=1, processes=[process] * index)
        for index, text in enumerate(texts)
    ]
    result = Result(id=name, created=created, project=project, model="m", targets=rows)
    store(result, Job())
    return result


def listed(*arguments):
    return [run["id"][-1] for run in gpux("history", *arguments, "--json").json["runs"]]


@pytest.fixture
def folder(home):
    """After a flight west, the later run has the earlier local time."""
    stored("20260101-120000-a")
    stored("20260101-080000-b", "2026-01-01T08:00:00.000-05:00")
    return home / "history"


def test_runs_are_in_the_order_in_which_they_were_made(folder):
    assert listed() == ["b", "a"]
    assert [find_result(name).id[-1] for name in ("last", "last~1")] == ["b", "a"]


def test_a_baseline_copied_in_takes_its_place_by_its_own_time(folder):
    old = stored("20250101-120000-z", "2025-01-01T12:00:00.000+00:00")
    (folder / f"{old.id}.json").unlink()
    (folder / "baseline.json").write_bytes(to_json(old))
    assert listed() == ["b", "a", "z"]
    assert find_result("last").id[-1] == "b"
    assert find_result("baseline") == find_result(old.id) == old


def test_a_copy_of_a_stored_run_is_not_another_run(folder):
    shutil.copy(folder / "20260101-080000-b.json", folder / "baseline.json")
    assert listed() == ["b", "a"]
    assert find_result("last~1").id[-1] == "a"


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-20]),
        lambda path: path.write_bytes(path.read_bytes()[:40]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"[1, 2]"),
        lambda path: path.write_bytes(path.read_bytes().replace(b'version":1', b'version":2')),
        lambda path: (path.unlink(), path.symlink_to("nowhere")),
        lambda path: (path.unlink(), path.symlink_to(path.name)),
        lambda path: (path.unlink(), path.mkdir()),
    ],
)
def test_a_damaged_newest_file_is_passed_over_with_a_warning(folder, damage):
    newest = stored("20270101-120000-c", "2027-01-01T12:00:00.000+00:00")
    damage(folder / f"{newest.id}.json")
    assert listed() == ["b", "a"]
    done = gpux("history", "--show", "last", "--json")
    assert (done.status, done.json["id"][-1], newest.id in done.err) == (0, "b", True)
    assert gpux("history", "--show", newest.id).status == 1


def test_a_file_laid_out_by_another_tool_is_listed_alike(folder):
    before = gpux("history", "demo", "--json").json
    for path in folder.iterdir():
        path.write_text(json.dumps(json.loads(path.read_bytes()), sort_keys=True, indent=1))
    assert gpux("history", "demo", "--json").json == before


MARKS = st.sampled_from([',"processes":[', '},{"target":', "}]}", ',"model":', "processes", "\\"])
TEXTS = st.lists(MARKS | st.text(max_size=3), max_size=3).map("".join)


@settings(max_examples=40)
@given(TEXTS, st.lists(TEXTS, max_size=3))
def test_a_listed_run_is_the_whole_one_without_samples(project, texts):
    whole = stored("20260101-120000-a", project=project, texts=texts)
    (summary,) = past_results(Job(), project)
    assert summary.without_samples() == whole.without_samples()
    assert not any(row.processes for row in summary.targets)


def test_listing_parses_no_samples_and_writes_nothing(home, monkeypatch):
    for index in range(10):
        stored(f"20260101-12000{index}-a", project=f"p{index % 2}", samples=20_000)
    files = {path: path.read_bytes() for path in (home / "history").iterdir()}
    loads, parsed = orjson.loads, []
    monkeypatch.setattr(orjson, "loads", lambda text: parsed.append(len(text)) or loads(text))
    assert len(listed("p1")) == 5
    assert 0 < sum(parsed) < min(map(len, files.values())) / 4
    assert {path: path.read_bytes() for path in (home / "history").iterdir()} == files


def test_a_project_is_known_by_its_folder_or_model_even_if_that_is_broken():
    stored("20260101-120000-a")
    stored("20260101-120001-b", project="bare")
    model = scaler("mine/m.onnx")
    configure(model)
    model.write_bytes(b"")
    assert listed("mine") == listed(model) == ["a"]
    assert listed(scaler("bare.onnx")) == ["b"]


def test_a_long_list_stays_text_in_columns():
    for index in range(201):
        stored(f"20260101-120000-{index:03}", project="[b]\x1b" * (index % 2) + "p", texts=["cpu"])
    _, *lines = gpux("history", "--limit", 1000).out.splitlines()
    assert (len(lines), len({line.index("cpu 1 ms") for line in lines})) == (201, 1)
    assert r"[b]\x1bp" in lines[1]


@pytest.mark.slow
def test_comparing_two_models_gives_the_command_that_races_them():
    done = gpux("compare", scaler("a.onnx"), scaler("b, new.onnx"))
    assert done.status == 0
    command = shlex.split(done.out.partition("run: gpux")[2])
    race = gpux(*command, "--runs", "3", "--warmup", "1", "--json").json
    assert [row["parity"]["status"] for row in race["targets"]] == ["reference", "match"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.onnx", b"\x08\x08"),
        ("result.csv", b"target,median_ms\ncpu,1\n"),
        ("predictions.jsonl", b'{"label": 1}\n{"label": 2}\n'),
        ("config.json", b'{"hidden_size": 8}'),
        ("case.json", b'{"format_version": 1, "inputs": {}}'),
    ],
)
def test_a_whole_file_of_another_kind_is_not_called_damaged(folder, name, content):
    Path(name).write_bytes(content)
    for done in (gpux("compare", name, "last"), gpux("history", "--show", name)):
        assert f"{name} is not a benchmark result" in done.err
        assert "gpux bench -o FILE.json" in done.err
