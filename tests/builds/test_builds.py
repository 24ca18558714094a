"""Stored builds through failures and damage, and projects that share a folder."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from runnable_models import configure, node, opened, save, scaler
from support import GPUX, gpux

from gpux_tui.base.jobs import Job
from gpux_tui.build.case_files import case_files
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.session.build_store import use_build
from gpux_tui.session.planning import make_plan

ROW = "[[1, 2, 3, 4]]"


def heavy(path):
    """y = x, through 512 KB of weights that a build keeps in a second file."""
    wide = np.eye(4, 2**14, dtype=np.float32)
    nodes = [node("MatMul", ["x", "up"], ["wide"]), node("MatMul", ["wide", "down"], ["y"])]
    return save(path, nodes, up=wide, down=wide.T)


def build(*arguments):
    done = gpux("build", *arguments, "--json")
    assert done.status == 0, done.err
    return Path(done.json["stored"])


def record(project, name):
    return Path(gpux("record", project, "-i", ROW, "--name", name, "--json").json["path"])


def loaded(name="."):
    project = opened(name)
    return Path(use_build(project, make_plan(project, CPU_TARGET, Job()), Job()).spec.model)


def case_names(name):
    return [path.stem for path in case_files(opened(name))]


def stored_files():
    return {path: path.read_bytes() for path in Path(".gpux").rglob("*") if path.is_file()}


def other_config(source):
    Path("other.yml").write_text(f"name: other\nmodel: {{source: {source}}}")
    return "other.yml"


def as_first_released():
    """Release 0.1.0 kept everything at the top of both folders, and marked nothing."""
    for path in list(Path("gpux-cases").rglob("*.json")):
        case = json.loads(path.read_bytes())
        del case["config"]
        path.unlink()
        Path("gpux-cases", path.name).write_text(json.dumps(case))
    for folder in list(Path(".gpux").glob("*.yml")):
        shutil.copytree(folder, ".gpux", dirs_exist_ok=True)
        shutil.rmtree(folder)
    for manifest in list(Path(".gpux").rglob("build.json")):
        manifest.unlink()


@pytest.mark.parametrize("arguments", [(), ("-p", "cpu:optimize=basic")])
@pytest.mark.slow
def test_a_failed_build_leaves_the_last_good_one(arguments):
    configure(scaler("model.onnx"))
    stored, case = build(), record(".", "one")
    before = stored_files()
    case.write_text("{")
    assert gpux("build", *arguments).status == 1
    assert (stored_files(), loaded()) == (before, stored)


def test_only_a_stored_build_replaces_another():
    configure(scaler("model.onnx"))
    first = build()
    assert gpux("build", "--no-optimize").status == 0
    assert loaded() == first
    second = build("-p", "cpu:optimize=basic")
    assert list(first.parent.parent.iterdir()) == [second.parent]


def test_a_build_cannot_be_used_while_it_is_checked(monkeypatch):
    model, seen = scaler("model.onnx"), []
    monkeypatch.setattr(
        "gpux_tui.build.building.replay_cases", lambda *_: seen.append(loaded()) or {}
    )
    assert build(model) == loaded()
    assert seen == [model]


def test_hidden_files_and_folders_are_not_cases():
    configure(scaler("model.onnx"))
    record(".", "a").with_name("._a.json").write_bytes(b"\0\5\26\7")
    Path("gpux-cases/old.json").mkdir()
    assert list(gpux("build", "--json").json["cases"]) == ["a"]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on file size")
def test_a_write_that_finds_no_room_is_reported_as_such():
    configure(heavy("model.onnx"))
    stored = build()
    before = stored_files()
    limited = ["sh", "-c", 'ulimit -f 100 && exec "$@"', "sh", *GPUX, "build"]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert (done.returncode, "free space" in done.stderr) == (1, True), done.stderr
    assert (stored_files(), loaded()) == (before, stored)


@pytest.mark.slow
def test_a_damaged_build_is_passed_over_with_a_warning():
    model = heavy("model.onnx")
    stored = build(model)
    weights = stored.with_name("model.onnx.data")

    def assert_passed_over(file, content):
        whole = file.read_bytes()
        file.unlink() if content is None else file.write_bytes(content)
        done = gpux("run", model, "-i", ROW)
        assert (done.json, "is damaged" in done.err) == ({"y": [[1, 2, 3, 4]]}, True)
        file.write_bytes(whole)
        assert loaded() == stored

    assert_passed_over(weights, bytes(weights.stat().st_size))
    assert_passed_over(stored, None)
    as_first_released()
    assert_passed_over(stored, stored.read_bytes()[:100])
    assert_passed_over(stored, b"")
    assert_passed_over(weights, b"short")


@pytest.mark.parametrize("pair", [(".", "other.yml"), (".", "b.onnx"), ("a.onnx", "b.onnx")])
@pytest.mark.slow
def test_projects_in_one_folder_keep_their_own_cases_and_builds(pair):
    first, second = pair
    a = scaler("a.onnx", 2)
    if first == ".":
        configure(a)
    cases, stored = [record(first, "one")], [build(first)]  # while it is alone
    scaler("b.onnx", 3)
    if second == "other.yml":
        other_config("b.onnx")
    cases.append(record(second, "one"))
    stored.append(build(second))
    assert [case_files(opened(name)) for name in pair] == [[case] for case in cases]
    assert [loaded(name) for name in pair] == stored
    scaler("a.onnx", 5)
    assert [gpux("build", name).status for name in pair] == [1, 0]


def test_two_configs_of_one_model_do_not_take_each_others_build():
    model = scaler("a.onnx")
    other = other_config("a.onnx")
    record(other, "theirs")
    build(other)
    configure(model)
    assert (case_names("."), loaded()) == ([], model)
    assert len({build(), loaded(other), model}) == 3


def test_a_config_takes_over_the_cases_of_its_bare_model():
    scaler("a.onnx"), scaler("b.onnx", 3)
    record("a.onnx", "a"), record("b.onnx", "b")
    assert gpux("init", "a.onnx").status == 0
    scaler("a.onnx", 4)
    record(".", "a")
    assert (list(gpux("build", "--json").json["cases"]), case_names("b.onnx")) == (["a"], ["b"])


@pytest.mark.parametrize("second", ["other.yml", "b.onnx"])
@pytest.mark.slow
def test_what_the_first_release_stored_goes_to_its_project(second):
    configure(scaler("a.onnx", 2))
    scaler("b.onnx", 3)
    if second == "other.yml":
        other_config("b.onnx")
    record(".", "a"), record(second, "b"), build(second)
    as_first_released()
    assert (case_names("."), case_names(second)) == (["a"], ["b"])
    (theirs,) = Path.cwd().glob(".gpux/builds/*/model.onnx")
    record(".", "b"), build(), build()
    assert (loaded(second), case_names(second)) == (theirs, ["b"])
    assert loaded(second) != build(second)
    assert not theirs.exists()


def test_unmarked_cases_still_check_a_model_that_took_anothers_place():
    configure(scaler("v1.onnx", 2))
    record(".", "one")
    as_first_released()
    configure(scaler("v2.onnx", 3))
    assert "have changed" in gpux("build").err


def test_another_configs_build_is_described_where_gpux_scripts_look_and_says_it_had_no_cases():
    configure(scaler("a.onnx"))
    scaler("b.onnx", 3)
    record(".", "a"), build()
    done = gpux("build", other_config("b.onnx"))
    assert (done.status, "1 case from another project" in done.err) == (0, True)
    assert json.loads(Path(".gpux/model_info.json").read_bytes())["path"].endswith("b.onnx")
