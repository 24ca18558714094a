"""Whatever the docs of release 0.2.0 showed to other programs still works. More may be added.

interface_of_0_2.yml lists it. The release itself passes every entry, the breaks included.
"""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from mock_hub import serving_hub
from released import paths_and_values, restore, serve, succeed
from support import GPUX, ROOT, gpux

import gpux_tui

HERE = Path(__file__).parent
INTERFACE = yaml.safe_load((HERE / "interface_of_0_2.yml").read_bytes())
ROW = {"x": [[1, 2, 3, 4]]}
DOUBLED = [[2, 4, 6, 8]]
CONFIG_START = "name: demo\nmodel: {source: model.onnx}\n"

# The entries that no longer hold, each with the words of its upgrade step in CHANGELOG.md.
ANNOUNCED_BREAKS = {
    "predict despite an unknown key": "Correct any misspelt key under `preprocessing`",
    "bench a tuned config": "expect one more for a tuned config",
    "export a quantized model that has no data": "To export a quantized model, set",
    "reranking by the model's own score": "Adjust any threshold on `/rerank`'s `relevance_score`",
}
# The entries that no longer hold, and still lack an upgrade step. This should be empty.
UNANNOUNCED_BREAKS = {
    "export for Ray with a share of a GPU": "--gpus-per-replica is refused for a config on CPU",
}
BREAKS = ANNOUNCED_BREAKS | UNANNOUNCED_BREAKS


def entries(section):
    """Return a section's entries as pytest's parameters. Those of a listed break must fail."""
    parameters = []
    for name, entry in INTERFACE[section].items():
        marks = []
        if entry.get("slow"):
            marks.append(pytest.mark.slow)
        if name in BREAKS:
            marks.append(pytest.mark.xfail(reason=BREAKS[name], raises=AssertionError, strict=True))
        parameters.append(pytest.param(entry, id=name, marks=marks))
    return parameters


def missing_keys(expected, answer):
    """Return those of an entry's `keys` that a JSON answer lacks."""
    actual = paths_and_values(answer)
    missing = []
    for parent, names in expected.items():
        for name in names.split():
            path = f"{parent}.{name}".lstrip(".")
            if path not in actual:
                missing.append(path)
    return missing


@pytest.fixture
def projects(tmp_path):
    """Put the release's projects into the current folder, with the files that entries name."""
    restore(HERE / "stored_by_0_2/projects", tmp_path)
    model = "model: {source: model.onnx}"
    files = {
        "row.json": json.dumps(ROW),
        "bad_row.csv": "p,q,r,s,t,u,v,w\n1,2,3,4,5,6,7,8\n1,2,3,4,5,6,7,eight\n",
        "score/logits.yml": f"name: logits\n{model}\ntask: score\n",
        "embed/misspelt.yml": f"name: misspelt\n{model}\ntask: embed\npreprocessing: {{padd: 1}}\n",
        "tuned/quantized.yml": f"name: quantized\n{model}\nruntime: {{gpu: {{variant: int8}}}}\n",
    }
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize("step", ANNOUNCED_BREAKS.values())
def test_the_changelog_has_the_upgrade_step_of_a_break(step):
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert step in " ".join(changelog.split())


def test_a_lost_key_or_a_changed_value_is_found():
    expected = {".": "count=2 failed", "rows[]": "label=cat score"}
    answer = {"count": 3, "failed": 0, "rows": [{"label": "cat"}]}
    assert missing_keys(expected, answer) == ["count=2", "rows[].score"]


# Commands


def refused_flags(command, options, switches):
    """Return the flags that a command refuses. With --help, it parses them and does no work."""
    arguments = [[option, "1"] for option in options if not option.startswith("--")]
    arguments += [[f"{option}=1"] for option in options if option.startswith("--")]
    arguments += [[switch] for switch in switches]
    # Parsing them one by one is slow, and only needed to name the faulty ones.
    together = [word for words in arguments for word in words]
    if gpux(*command.split(), *together, "--help").status == 0:
        return []
    return [words[0] for words in arguments if gpux(*command.split(), "--help", *words).status]


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_a_command_takes_its_flags(command):
    flags = INTERFACE["flags"][command]
    options = flags.get("options", "").split()
    switches = flags.get("switches", "").split()
    assert f" {command} " in succeed(*command.split(), "--help").out
    assert refused_flags(command, options, switches) == []


def test_a_lost_flag_or_one_of_another_kind_is_found():
    refused = refused_flags("bench", ["--runs", "--gone", "--write"], ["--trust", "--budget"])
    assert refused == ["--gone=1", "--write=1", "--budget"]


def split_command(line):
    return [word.replace("<PYTHON>", sys.executable) for word in shlex.split(line)]


@pytest.mark.parametrize("entry", entries("commands"))
@pytest.mark.slow
def test_a_command_gives_its_status_keys_and_files(entry, projects):
    for line in entry.get("before", []):
        succeed(*split_command(line))
    outcome = gpux(*split_command(entry["run"]))
    assert outcome.status == entry.get("status", 0), outcome.err
    if "--json" in entry["run"] or "keys" in entry:
        assert missing_keys(entry.get("keys", {}), outcome.json) == []
    for name in entry.get("files", "").split():
        assert Path(name).exists(), name


@pytest.mark.slow
def test_pull_gives_its_keys_and_uses_the_cache_that_is_named(projects, tmp_path, monkeypatch):
    with serving_hub(tmp_path / "hub", monkeypatch) as hub:
        hub.files = {"model.onnx": Path("shared/model.onnx").read_bytes()}
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "downloads"))
        command = [*GPUX, "pull", "acme/tiny", "--revision", "main", "-o", "pulled", "--json"]
        printed = subprocess.check_output(command)
    assert missing_keys(INTERFACE["pull"], json.loads(printed)) == []
    assert list(Path("downloads").rglob("model.onnx"))
    assert succeed("run", "pulled", "-f", "row.json").json == {"y": DOUBLED}


@pytest.mark.frameworks
def test_convert_gives_its_keys():
    python = os.environ.get("GPUX_TEST_TORCH_PYTHON")
    if not python:
        pytest.skip("GPUX_TEST_TORCH_PYTHON names no Python with PyTorch")
    program = "torch.export.export(torch.nn.Linear(4, 2), (torch.ones(1, 4),))"
    script = f"import torch; torch.export.save({program}, 'model.pt2')"
    subprocess.run([python, "-c", script], check=True)
    outcome = succeed("convert", "model.pt2", "-o", "model.onnx", "--python", python, "--json")
    assert missing_keys(INTERFACE["convert"], outcome.json) == []


# gpux.yml


def schema_of(key, schema):
    """Return the part of the JSON Schema that describes a key, or None if there is none."""
    for name in key.split("."):
        if name == "NAME":
            schema = schema["additionalProperties"]["anyOf"][0]
        elif name in schema.get("properties", {}):
            schema = schema["properties"][name]
        else:
            return None
    return schema


def test_the_config_has_its_keys_and_defaults():
    whole = succeed("schema").json
    for key, expected in INTERFACE["config"].items():
        schema = schema_of(key, whole)
        assert schema is not None, key
        if "default" in expected:
            assert schema["default"] == expected["default"], key


def validate(config):
    """Return the exit status of `gpux validate`, and each diagnostic's severity and code."""
    restore(HERE / "stored_by_0_2/projects/shared/model.onnx", Path("model.onnx"))
    Path("gpux.yml").write_text(config, encoding="utf-8")
    outcome = gpux("validate", "--json")
    diagnostics = outcome.json["diagnostics"]
    return outcome.status, [f"{item['severity']} {item['code']}" for item in diagnostics]


def is_choice(key, value):
    """Return whether a key takes a value, even if that does not suit the model or the machine."""
    setting = value
    for name in reversed(key.replace("NAME", "x").split(".")):
        setting = {name: setting}
    _, problems = validate(CONFIG_START + yaml.safe_dump(setting))
    return not {"error unknown-value", "error type", "warning unknown-key"} & set(problems)


KEYS_WITH_CHOICES = [key for key, entry in INTERFACE["config"].items() if "choices" in entry]


@pytest.mark.parametrize("key", KEYS_WITH_CHOICES)
def test_a_key_takes_its_choices(key):
    choices = INTERFACE["config"][key]["choices"].split()
    assert [choice for choice in choices if not is_choice(key, choice)] == []
    assert not is_choice(key, "nonsense")


@pytest.mark.parametrize("entry", entries("diagnostics"))
def test_validate_gives_its_codes(entry):
    status, problems = validate(entry.get("file") or CONFIG_START + entry["lines"])
    if "gives" in entry:
        assert entry["gives"] in problems
    else:
        assert [problem for problem in problems if not problem.startswith("info")] == []
    is_error = entry.get("gives", "").startswith("error")
    assert status == (1 if is_error else 0)


# Servers


def send(client, request):
    method, path = request["send"].split()
    arguments = {"json": request.get("json"), "headers": request.get("headers")}
    if "body" in request:
        arguments["content"] = Path(request["body"]).read_bytes()
    if "form" in request:
        arguments["files"] = {"file": Path(request["form"]).read_bytes()}
    return client.request(method, path, **arguments)


@pytest.mark.parametrize("entry", entries("servers"))
def test_a_server_gives_its_statuses_and_keys(entry, projects):
    with serve(entry["project"], "--no-watch") as client:
        for request in entry["requests"]:
            response = send(client, request)
            context = f"{request['send']} gave {response.text[:1000]}"
            assert response.status_code == request.get("status", 200), context
            if "keys" in request:
                assert missing_keys(request["keys"], response.json()) == [], context
            for word in request.get("words", "").split():
                assert word in response.text, context


@pytest.mark.slow
def test_a_server_truncates_or_refuses_what_is_too_long(projects):
    with Path("classify/gpux.yml").open("a", encoding="utf-8") as config:
        config.write("preprocessing: {max_length: 8}\n")
    with serve("classify") as client:
        response = client.post("/classify", json={"text": "good " * 20})
        assert "Gpux-Warning" in response.headers
        assert client.post("/classify", json={"text": ["good"] * 10_001}).status_code == 413
    with serve("generate") as client:
        response = client.post("/v1/completions", json={"prompt": "1 " * 300})
        assert response.status_code == 400
        assert response.json()["error"]["code"] == "context_length_exceeded"


# Environment variables. The tests of stored files cover GPUX_HOME and GPUX_SSH.


@pytest.mark.slow
def test_a_token_guards_every_route_but_the_health_checks(projects, monkeypatch):
    monkeypatch.setenv("GPUX_TOKEN", "sesame")
    with serve("shared") as client:
        for path in ("/health", "/v2/health/live", "/v2/health/ready"):
            assert client.get(path).status_code == 200
        assert client.post("/predict", json=ROW).status_code == 401
        response = client.post("/predict", json=ROW, headers={"Authorization": "Bearer sesame"})
        assert response.json() == {"y": DOUBLED}
        succeed("load", "shared", "--url", client.base_url, "--rate", 10, "--budget", 0.5)


# Python


def test_python_has_its_names_and_attributes(projects):
    assert set(INTERFACE["python"]["names"].split()) <= set(gpux_tui.__all__)
    model = gpux_tui.read_model("shared/model.onnx")
    node = model.graph.nodes[0]
    weights = node.inputs[1]
    with gpux_tui.GPUXRuntime("shared") as runtime:
        info = runtime.get_model_info()
    instances = [model, model.graph, node, weights, weights.tensor, info]
    instances.append(gpux_tui.ExecutionProvider.CPU)
    classes = INTERFACE["python"]["attributes"]
    for instance, (class_name, attributes) in zip(instances, classes.items(), strict=True):
        assert isinstance(instance, getattr(gpux_tui, class_name))
        missing = [name for name in attributes.split() if not hasattr(instance, name)]
        assert missing == [], class_name


def test_read_model_gives_shapes_and_weights(projects):
    model = gpux_tui.read_model(path="shared/model.onnx", dims={"batch": 8})
    [node] = model.graph.walk()
    assert node.op_type == "MatMul"
    assert list(node.outputs[0].shape) == [8, 4]
    assert list(model.with_dims(dims={"batch": 3}).graph.values["y"].shape) == [3, 4]
    dynamic = gpux_tui.read_model("shared/model.onnx")
    assert list(dynamic.graph.inputs[0].shape) == ["batch", 4]
    tensor = node.inputs[1].tensor
    assert tensor.numpy().tolist() == (2 * np.eye(4)).tolist()
    assert tensor.statistics() is not None


def test_the_runtime_takes_its_arguments(projects):
    runtime = gpux_tui.GPUXRuntime(
        model_path="shared/model.onnx",
        provider=gpux_tui.ExecutionProvider.CPU,
        fallback=False,
        copy_weights=False,
        timeout=60,
        memory_limit="2GB",
        enable_profiling=True,
    )
    assert runtime.infer(input_data=ROW)["y"].tolist() == DOUBLED
    runtime.cleanup()
    assert list(Path().glob("onnxruntime_profile*"))


def test_the_runtime_has_its_methods(projects):
    with gpux_tui.GPUXRuntime("shared/b.onnx", "cpu:threads=1") as runtime:
        runtime.load_model(model_path="shared/gpux.yml", provider="cpu")
        assert runtime.infer(np.float32(ROW["x"]))["y"].tolist() == DOUBLED
        assert asyncio.run(runtime.infer_async(input_data=ROW))["y"].tolist() == DOUBLED
        answers = runtime.batch_infer(batch_data=[ROW, ROW])
        assert [answer["y"].tolist() for answer in answers] == [DOUBLED, DOUBLED]
        timings = runtime.benchmark(input_data=ROW, num_runs=100, warmup_runs=1)
        assert missing_keys(INTERFACE["python"]["benchmark"], timings) == []
        assert missing_keys(INTERFACE["python"]["provider_info"], runtime.get_provider_info()) == []
        assert runtime.get_model_info().to_dict()["name"] == "shared"
        assert "CPUExecutionProvider" in runtime.get_available_providers()


def test_the_runtime_falls_back_to_cpu_unless_told_not_to(projects):
    with pytest.warns(RuntimeWarning), gpux_tui.GPUXRuntime("shared", "qnn") as runtime:
        assert runtime.get_provider_info()["name"] == "CPUExecutionProvider"
    with pytest.raises(gpux_tui.GpuxError):
        gpux_tui.GPUXRuntime("shared", "qnn", fallback=False)


def test_errors_are_also_pythons_own(projects):
    assert issubclass(gpux_tui.GpuxError, RuntimeError)
    with pytest.raises(FileNotFoundError) as missing_file:
        gpux_tui.GPUXRuntime("gone.onnx")
    with gpux_tui.GPUXRuntime("shared") as runtime, pytest.raises(ValueError) as bad_input:
        runtime.infer({"x": [[1]]})
    assert isinstance(missing_file.value, gpux_tui.GpuxError)
    assert isinstance(bad_input.value, gpux_tui.GpuxError)


def test_the_runtime_predicts_for_items_lists_and_files(projects):
    with gpux_tui.GPUXRuntime("classify") as runtime:
        assert runtime.predict(inputs="good film")["label"] == "POS"
        predictions = runtime.predict([("film", "good"), {"text": "bad"}], batch_size=1)
        assert [prediction["label"] for prediction in predictions] == ["POS", "NEG"]
        assert next(runtime.predict(iter(["good"])))["label"] == "POS"
        data = {"data": "classify/reviews.csv", "columns": {"text": "sentence"}, "limit": 5}
        assert {"line", "top"} <= next(runtime.predict(**data, top=2)).keys()
        assert runtime.predict(**data, output="answers.jsonl") == 5
    with gpux_tui.GPUXRuntime("embed") as runtime:
        assert runtime.predict("good film")["embedding"].shape == (8,)
    with gpux_tui.GPUXRuntime("image") as runtime:
        by_path = runtime.predict("image/example.png")
        by_bytes = runtime.predict(Path("image/example.png").read_bytes())
        assert by_bytes["score"] == by_path["score"]
        with pytest.warns(RuntimeWarning):
            assert "error" in runtime.predict(["image/example.png", b"no image"])[1]
