"""What release 0.1.0 stored opens whole.

That release (commit 10e947f) wrote everything in stored_by_0_1 but the two source models. Only
paths were changed, to <FOLDER> and <PYTHON>. Never write these files again with newer code.

plain   y = relu(2x); after init, record twice, and build
tuned   y = 2x; after init and tune --fixed --goal throughput --dim batch=2 --write
home    after env add side --python PYTHON --var ..., and two runs of bench on plain
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from released import key_paths, read_json, restore, serve, succeed, without_new_keys
from small_models import write_model
from support import gpux

from gpux_tui import GPUXRuntime, ModelInfo

STORED = Path(__file__).with_name("stored_by_0_1")
TYPED = '{"x": [[1, -2, 3, 4]]}'
ANSWER = {"y": [[2, 0, 6, 8]]}
VARIABLES = {"COLOUR": "green", "SETTINGS": "a=1, b=2"}


@pytest.fixture(autouse=True)
def stored(tmp_path, home):
    """Put the projects into the current folder, and the rest into the home."""
    restore(STORED / "plain", tmp_path / "plain")
    restore(STORED / "tuned", tmp_path / "tuned")
    restore(STORED / "home", home)


@pytest.fixture
def old_runs(stored, home):
    """Return the two runs as they are stored, the older first."""
    first, second = map(read_json, sorted(home.glob("history/*.json")))
    return first, second


@pytest.mark.parametrize("project", ["plain", "tuned"])
def test_a_config_is_valid(project):
    diagnostics = succeed("validate", project, "--json").json["diagnostics"]
    assert [item for item in diagnostics if item["severity"] == "error"] == []


def test_a_tuned_config_runs_on_its_target_and_its_shape():
    outcome = succeed("run", "tuned", "-i", '{"x": [[1, 2, 3, 4], [5, 6, 7, 8]]}')
    assert outcome.json == {"y": [[2, 4, 6, 8], [10, 12, 14, 16]]}
    assert "Ran on cpu:variant=fixed,threads=1 " in outcome.err


@pytest.mark.slow
def test_a_tuned_config_is_served_by_its_workers():
    with serve("tuned") as client:
        metrics = client.get("/metrics").json()
    assert metrics["sessions"] == 2
    assert metrics["provider"]["target"].startswith("cpu:variant=fixed,threads=1")


def test_cases_match_until_the_model_changes():
    def replay():
        outcome = gpux("validate", "plain", "--cases", "-p", "cpu", "--json")
        cases = outcome.json["cases"]
        return outcome.status, {name: case["status"] for name, case in cases.items()}

    assert replay() == (0, {"case-1": "match", "typed": "match"})
    graph = "(float[batch,4] x) => (float[batch,4] y) { y = MatMul(x, w) }"
    write_model(graph, "plain/model.onnx", w=3 * np.eye(4, dtype=np.float32))
    assert replay() == (1, {"case-1": "differ", "typed": "differ"})


def test_a_built_project_runs_and_is_built_again():
    records = {path: read_json(path) for path in Path("plain/.gpux").glob("*.json")}
    assert {path.name for path in records} == {"model_info.json", "provider_info.json"}
    assert succeed("run", "plain", "-i", TYPED).json == ANSWER

    built = succeed("build", "plain", "-p", "cpu", "--json").json
    assert built["cases"].keys() == {"case-1", "typed"}
    assert list(Path("plain/.gpux/builds").glob("*/model.onnx")) == [
        Path(built["stored"]).relative_to(Path.cwd())
    ]
    for path, old in records.items():
        assert key_paths(old) - key_paths(read_json(path)) == set(), path.name
    assert succeed("run", "plain", "-i", TYPED).json == ANSWER


def test_an_old_build_is_used(tmp_path):
    # A build's folder is named after the machine, so ask what the name is here.
    here = Path(succeed("build", "plain", "-p", "cpu", "--no-cases", "--json").json["stored"])
    shutil.rmtree(here.parent)
    shutil.copytree(next(STORED.glob("plain/.gpux/builds/*")), here.parent)
    with GPUXRuntime(tmp_path / "plain", "cpu", fallback=False) as runtime:
        assert runtime.infer(json.loads(TYPED))["y"].tolist() == ANSWER["y"]
        assert Path(runtime.get_provider_info()["model"]) == here


def test_the_record_of_a_built_model_loads():
    old = read_json("plain/.gpux/model_info.json")
    del old["format_version"]
    old["path"] = str(Path(old["path"]))
    assert without_new_keys(old, ModelInfo.load("plain/.gpux/model_info.json").to_dict()) == old


def test_history_has_every_figure(old_runs):
    listed = succeed("history", "--json")
    assert listed.err == ""
    for old, new in zip(reversed(old_runs), listed.json["runs"], strict=True):
        assert without_new_keys(old, succeed("history", "--show", old["id"], "--json").json) == old
        for row in old["targets"]:  # the list leaves these out
            del row["processes"], row["log"]
        assert without_new_keys(old, new) == old


def test_history_is_shown_as_text(old_runs):
    listed = succeed("history", "plain").out
    for run in old_runs:
        assert run["id"] in listed
        shown = succeed("history", "--show", run["id"]).out
        assert all(row["target"] in shown for row in run["targets"])
        assert "There is no file" in shown


def medians(run):
    return {row["target"]: row["median_ms"] for row in run["targets"] if row["dims"]["batch"] == 1}


def compared(before, after):
    changes = succeed("compare", before["id"], after["id"], "--json").json["targets"]
    for change in changes:
        assert change["before_ms"] == medians(before)[change["target"]]
        assert change["after_ms"] == medians(after)[change["target"]]
    return {change["target"]: change["verdict"] for change in changes}


def test_old_runs_are_compared(old_runs):
    verdicts = compared(*old_runs)
    assert verdicts.keys() == {"cpu", "cpu:threads=1,streams=2", "cpu:model=gone.onnx"}
    assert verdicts["cpu:model=gone.onnx"] == "still failing"


def test_an_old_run_is_compared_with_a_new_one(old_runs):
    old = old_runs[0]
    flags = [word for target in medians(old) for word in ("-t", target)]
    new = gpux("bench", "plain", *flags, "--runs", 3, "--warmup", 0, "--json").json
    assert [row["status"] for row in new["targets"]] == ["ok", "ok", "ok", "failed"]
    assert compared(old, new).keys() == medians(old).keys()


def test_an_environment_is_listed_and_outlives_adding_another(home):
    def listed():
        environments = succeed("env", "list", "--json").json["environments"]
        return {environment["name"]: environment for environment in environments}

    [old] = read_json(home / "environments.json")["environments"]
    assert old["variables"] == VARIABLES
    assert without_new_keys(old, listed()["side"]) == old
    succeed("env", "add", "another", "--python", sys.executable)
    assert listed().keys() == {"default", "side", "another"}
    assert without_new_keys(old, listed()["side"]) == old


@pytest.mark.slow
def test_an_environment_runs_a_model_with_its_variables():
    with serve("plain", "--provider", "cpu@side") as client:
        assert client.post("/predict", json=json.loads(TYPED)).json() == ANSWER
        assert client.get("/metrics").json()["provider"]["env"] == "side"
        workers = psutil.Process().children(recursive=True)
        assert any(VARIABLES.items() <= worker.environ().items() for worker in workers)
