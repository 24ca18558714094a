"""What release 0.2.0 stored opens whole.

That release (commit 5d751e8) wrote stored_by_0_2, except the source models, their data and the
first lines of each gpux.yml. Paths were changed to <FOLDER> and <PYTHON>, and the wheels and the
kernel's version were removed. Never write these files again with newer code.

projects/
  classify, embed, score, image, generate   after record; classify also after build
  tuned        after record, tune --data --goal size --write, and build
  shrunk       the language model, after tune --data --max-kl --goal size --write
  calibrated   a variant with block, keep and data
  shared       gpux.yml (y = 2x), small.yml (3x) and b.onnx (4x), each after record and build
home/          after env add side, env add box --ssh, and bench on four of the projects
exports/       plain (with --source), docker, ray, triton and language
answers.json   what the release printed for some commands on these projects
"""

import ast
import base64
import importlib.util
import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from released import key_paths, read_json, restore, serve, succeed, without_new_keys
from support import gpux

from gpux_tui import GPUXRuntime, ModelInfo
from gpux_tui.base.jobs import Job
from gpux_tui.project.project import open_project

STORED = Path(__file__).with_name("stored_by_0_2")
ANSWERS = read_json(STORED / "answers.json")
ROW = '{"x": [[1, -2, 3, 4]]}'
# Each project that has test cases, with their names.
CASES = {
    "classify": ["case-1", "liked"],
    "embed": ["case-1"],
    "score": ["case-1"],
    "image": ["case-1"],
    "generate": ["greeting"],
    "tuned": ["clear"],
    "shared": ["main"],
    "shared/small.yml": ["small"],
    "shared/b.onnx": ["bare"],
    "exports/plain": ["clear"],
    "exports/docker": ["case-1", "liked"],
    "exports/ray": ["case-1"],
    "exports/language": ["example-1"],
}
CONFIGS = [*CASES.keys() - {"shared/b.onnx"}, "shrunk", "calibrated"]
# Each project that was built, with the folder of its records.
BUILDS = {
    "classify": "classify/.gpux",
    "tuned": "tuned/.gpux",
    "shared/small.yml": "shared/.gpux/small.yml",
    "shared/b.onnx": "shared/.gpux/b.gpux.yml",
}
# Each race that was judged on data, by its project, with the metric.
METRICS = {
    "tuned": "accuracy",
    "classify": "accuracy",
    "score": "spearman",
    "generate": "perplexity",
}


@pytest.fixture(autouse=True)
def stored(tmp_path):
    restore(STORED / "projects", tmp_path)
    restore(STORED / "exports", tmp_path / "exports")


def approximately(value):
    """Return a JSON value whose floats allow for the rounding of another processor."""
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item) for item in value]
    if isinstance(value, float):
        return pytest.approx(value, rel=1e-4)
    return value


# gpux.yml


def normalize(section):
    """Return a section of a config in one form, where a setting can be written in several."""
    settings = {}
    for key, value in section.items():
        if isinstance(value, dict):
            settings[key] = normalize(value)
        elif key == "keep" and isinstance(value, list):
            settings[key] = "+".join(value)
        elif isinstance(value, str) and value.endswith("%"):
            settings[key] = float(value.removesuffix("%")) / 100
        elif value is not None:
            settings[key] = value
    return settings


@pytest.mark.parametrize("project", sorted(CONFIGS))
def test_a_config_is_valid_and_keeps_every_value(project):
    diagnostics = succeed("validate", project, "--json").json["diagnostics"]
    assert [item for item in diagnostics if item["severity"] != "info"] == []

    path = Path(project) if project.endswith(".yml") else Path(project, "gpux.yml")
    written = normalize(yaml.safe_load(path.read_bytes()))
    # No command prints a config's values, so this one test looks inside.
    loaded = normalize(open_project(project, Job()).config.model_dump(mode="json"))
    assert without_new_keys(written, loaded) == approximately(written)


def commands_with_answers():
    """Mark as slow the commands that make a variant or run a race."""
    for line in ANSWERS:
        command, project = line.split()[:2]
        is_slow = command == "eval" or project in ("tuned", "calibrated", "shrunk")
        yield pytest.param(line, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.parametrize("line", list(commands_with_answers()))
def test_a_project_gives_the_answers_that_it_gave(line):
    answer = succeed(*shlex.split(line), "--json").json
    assert without_new_keys(ANSWERS[line], answer) == approximately(ANSWERS[line])


# gpux-cases


def replay(project):
    cases = gpux("validate", project, "--cases", "--json").json["cases"]
    return {name: case["status"] for name, case in cases.items()}


def multiply_outputs(case_file, factor):
    case = read_json(case_file)
    for tensor in case["outputs"].values():
        values = np.frombuffer(base64.b64decode(tensor["base64"]), tensor["dtype"])
        tensor["base64"] = base64.b64encode((values * factor).tobytes()).decode()
    case_file.write_text(json.dumps(case), encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("project", CASES)
def test_cases_match_until_their_outputs_change(project):
    assert replay(project) == dict.fromkeys(CASES[project], "match")
    for case_file in Path().glob("**/gpux-cases/**/*.json"):
        multiply_outputs(case_file, -1)
    assert replay(project) == dict.fromkeys(CASES[project], "differ")


@pytest.mark.parametrize("project", ["exports/plain", "exports/language"])
def test_an_exported_case_is_judged_by_its_answer(project):
    [case_file] = Path(project).glob("gpux-cases/*.json")
    multiply_outputs(case_file, 2)  # This changes every logit, but not which is the largest.
    assert replay(project) == {case_file.stem: "match"}
    case_file.write_text(json.dumps(read_json(case_file) | {"by_answer": False}), encoding="utf-8")
    assert replay(project) == {case_file.stem: "differ"}


def test_a_case_stays_with_the_config_that_it_names():
    # With the same model in both projects, only the name in a case tells whose it is.
    shutil.copy("shared/model.onnx", "shared/small.onnx")
    assert replay("shared") == {"main": "match"}
    assert replay("shared/small.yml") == {"small": "differ"}


# .gpux


@pytest.mark.parametrize("folder", ["shared/.gpux", *BUILDS.values()])
def test_the_record_of_a_built_model_loads(folder):
    path = Path(folder, "model_info.json")
    old = read_json(path)
    del old["format_version"]
    old["path"] = str(Path(old["path"]))
    assert without_new_keys(old, ModelInfo.load(path).to_dict()) == old


@pytest.mark.slow
@pytest.mark.parametrize("project", BUILDS)
def test_a_new_build_replaces_only_its_own_old_one(project):
    folder = Path(BUILDS[project]).absolute()
    records = {path: read_json(path) for path in folder.glob("*.json")}
    other_builds = set(Path.cwd().rglob("build.json")) - set(folder.glob("builds/*/build.json"))

    built = succeed("build", project, "--json").json
    assert list(built["cases"]) == CASES[project]
    new_build = Path(built["stored"]).with_name("build.json")
    assert set(Path.cwd().rglob("build.json")) == other_builds | {new_build}
    assert {path.name for path in records} == {"model_info.json", "provider_info.json"}
    for path, old in records.items():
        assert key_paths(old) - key_paths(read_json(path)) == set(), path.name


def test_an_old_build_is_used_until_it_is_damaged():
    # A build's folder is named after the machine, so ask what the name is here.
    built = Path(succeed("build", "shared/small.yml", "--no-cases", "--json").json["stored"])
    shutil.rmtree(built.parent)
    [old_build] = STORED.glob("projects/shared/.gpux/small.yml/builds/*")
    restore(old_build, built.parent)
    with GPUXRuntime("shared/small.yml", fallback=False) as runtime:
        assert runtime.infer(json.loads(ROW))["y"].tolist() == [[3, -6, 9, 12]]
        assert Path(runtime.get_provider_info()["model"]) == built

    # This model loads, so only the hash in build.json shows that it is the wrong one.
    shutil.copy("shared/b.onnx", built)
    assert succeed("run", "shared/small.yml", "-i", ROW).json == {"y": [[3, -6, 9, 12]]}


# history


@pytest.fixture
def old_runs(home):
    """Put the runs into the home, and return them by their project, the newest first."""
    restore(STORED / "home/history", home / "history")
    runs = [read_json(path) for path in sorted(home.glob("history/*.json"), reverse=True)]
    return {run["project"]: run for run in runs}


@pytest.mark.parametrize("project", METRICS)
def test_a_run_has_every_figure(project, old_runs):
    old = old_runs[project]
    assert {row["parity"]["grade"]["metric"] for row in old["targets"]} == {METRICS[project]}
    assert without_new_keys(old, succeed("history", "--show", old["id"], "--json").json) == old
    shown = succeed("history", "--show", old["id"]).out
    assert all(row["target"] in shown for row in old["targets"])


def test_the_list_of_runs_has_every_figure(old_runs):
    listed = succeed("history", "--json")
    assert listed.err == ""
    for old, new in zip(old_runs.values(), listed.json["runs"], strict=True):
        for row in old["targets"]:
            del row["processes"], row["log"]  # The list leaves these out.
        assert without_new_keys(old, new) == old


@pytest.mark.slow
@pytest.mark.parametrize(
    "project, flags",
    [("classify", []), ("generate", ["--prompt-tokens", 8, "--new-tokens", 4])],
)
def test_an_old_run_is_compared_with_a_new_one(project, flags, old_runs):
    old_row = old_runs[project]["targets"][0]
    new = succeed("bench", project, "-t", "cpu", *flags, "--runs", 3, "--warmup", 0, "--json").json
    [new_row] = new["targets"]
    assert new_row["dims"] == old_row["dims"]
    old_value = old_row["parity"]["grade"]["value"]
    assert new_row["parity"]["grade"]["value"] == approximately(old_value)

    [change] = succeed("compare", old_runs[project]["id"], new["id"], "--json").json["targets"]
    assert change["before_ms"] == old_row["median_ms"]
    assert change["after_ms"] == new_row["median_ms"]


# environments.json and hosts.json


@pytest.fixture
def old_environments(home, monkeypatch):
    """Put both files into the home, and return their environments by name.

    In place of ssh, a script notes its arguments in ssh.log and runs the command here.
    """
    script = Path("ssh.sh").absolute()
    log = shlex.quote(str(script.with_suffix(".log")))
    script.write_text(f'echo "$@" >> {log}\nfor last; do :; done\nexec sh -c "$last"\n')
    monkeypatch.setenv("GPUX_SSH", shlex.join(["sh", str(script)]))
    environments = {}
    for name in ("environments.json", "hosts.json"):
        restore(STORED / "home" / name, home / name)
        [environment] = read_json(home / name)["environments"]
        environments[environment["name"]] = environment
    return environments


def listed_environments():
    environments = succeed("env", "list", "--json").json["environments"]
    return {environment["name"]: environment for environment in environments}


def test_environments_are_listed(old_environments):
    assert old_environments["box"]["ssh"]["destination"] == "me@box.invalid"
    assert without_new_keys(old_environments, listed_environments()) == old_environments


@pytest.mark.slow
def test_environments_outlive_adding_another(old_environments):
    succeed("env", "add", "another", "--python", sys.executable)
    listed = listed_environments()
    assert listed.keys() == {"default", "side", "box", "another"}
    assert without_new_keys(old_environments, listed) == old_environments


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the other machine needs a POSIX shell")
def test_another_machine_runs_a_model_in_its_folder(old_environments):
    ssh = old_environments["box"]["ssh"]
    with serve("shared", "--provider", "cpu@box") as client:
        assert client.post("/predict", json=json.loads(ROW)).json() == {"y": [[2, -4, 6, 8]]}
    assert f" {ssh['destination']} " in Path("ssh.log").read_text()
    assert list(Path(ssh["root"]).rglob("*.onnx"))


# Exported folders


def container_flags(export):
    """Return the flags of the Dockerfile's `gpux serve`, without the address for other machines."""
    last_line = Path(export, "Dockerfile").read_text(encoding="utf-8").splitlines()[-1]
    command = json.loads(last_line.removeprefix("CMD "))
    assert command[:5] == ["gpux", "serve", "/model", "--host", "0.0.0.0"]
    assert command[5] == "--port"
    return command[7:]


def remove_the_sum_over_rows(path):
    """The stored classifier subtracts 0 times its batch's sum. Keep its answers, without that."""
    model = onnx.load(path)
    kept = [node for node in model.graph.node if node.output[0] not in ("all", "others", "leak")]
    kept[-1] = onnx.helper.make_node("Identity", ["own"], ["logits"])
    del model.graph.node[:]
    model.graph.node.extend(kept)
    onnx.save(model, path)


@pytest.mark.parametrize("sums_over_rows", [True, False])
@pytest.mark.slow
def test_an_export_passes_its_cases_and_serves_as_in_its_container(sums_over_rows):
    if not sums_over_rows:
        remove_the_sum_over_rows("exports/docker/model.onnx")
    flags = container_flags("exports/docker")
    assert "--cases" in flags
    with serve("exports/docker", *flags) as client:
        assert client.get("/health").status_code == 200
        answer = client.post("/classify", json={"text": ["a very good film", "bad"], "top": 2})
        metrics = client.get("/metrics").json()
    # Its config asks for padded batches, which a graph that computes across rows never gets.
    assert (metrics["batch_size"], metrics["pads"]) == ((1, False) if sums_over_rows else (8, True))
    expected = ANSWERS['predict classify "a very good film" bad --top 2']["predictions"]
    assert without_new_keys(expected, answer.json()["predictions"]) == approximately(expected)


@pytest.mark.slow
def test_an_export_of_a_tuned_model_serves():
    example = read_json("tuned/example.json")
    with GPUXRuntime("tuned/model.onnx") as original:
        expected = original.infer(example)["logits"].argmax()
    with serve("exports/plain", *container_flags("exports/plain")) as client:
        [prediction] = client.post("/classify", json=example).json()["predictions"]
    assert prediction["label"] == str(expected)


@pytest.mark.slow
def test_an_export_of_a_language_model_serves_with_its_template():
    shutil.rmtree("generate")  # The export must not need the original.
    request = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
    with serve("exports/language", *container_flags("exports/language")) as client:
        usage = client.post("/v1/chat/completions", json=request).json()["usage"]
    expected = ANSWERS["generate shrunk Hello --max-tokens 1"]["prompt_tokens"]
    assert usage["prompt_tokens"] == expected
    assert usage["completion_tokens"] == 1


def ray_application():
    [application] = yaml.safe_load(Path("exports/ray/serve.yaml").read_bytes())["applications"]
    return application


@pytest.mark.slow
def test_the_folder_that_serve_yaml_names_serves():
    with serve(ray_application()["args"]["folder"], "--cases") as client:
        [item] = client.post("/v1/embeddings", json={"input": "odd good film"}).json()["data"]
    [expected] = ANSWERS['predict embed "odd good film"']["predictions"]
    assert item["embedding"] == approximately(expected["embedding"])


def test_what_serve_yaml_names_is_there():
    application = ray_application()
    module_name, function_name = application["import_path"].split(":")
    # The module imports Ray, which may not be installed, so its source is read instead.
    source = Path(importlib.util.find_spec(module_name).origin).read_bytes()
    definitions = {getattr(node, "name", None): node for node in ast.parse(source).body}
    assert application["deployments"][0]["name"] in definitions
    assert function_name in definitions
    function = ast.unparse(definitions[function_name])
    assert all(repr(argument) in function for argument in application["args"])


def test_the_model_of_a_triton_repository_runs():
    # Triton reads the rest of the repository, with no gpux-tui.
    tokens = '{"input_ids": [[2, 4, 3]], "attention_mask": [[1, 1, 1]]}'
    answer = succeed("run", "exports/triton/classify/1/model.onnx", "-i", tokens).json
    assert answer == approximately({"logits": [[0.1, 1.0]]})
