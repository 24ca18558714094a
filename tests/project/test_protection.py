"""No output replaces a file that the command or its project reads."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import get_type_hints

import numpy as np
import onnx
import pytest
import typer
from race_rows import result_of, steady
from runnable_models import configure, node, opened, save, scaler
from support import GPUX, gpux

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.records import to_json
from gpux_tui.cli import app
from gpux_tui.model.reading import read_model
from gpux_tui.project.protection import protect, protect_config
from gpux_tui.ui.panes.explorer import saving
from gpux_tui.ui.panes.explorer.survey import Survey

ROW = '{"x": [[1, 2, 3, 4]]}'
JSON_FILES = ("tokenizer.json", "bench.json", "calibration/a/1.json", "tuning/1.json")
READ = (
    *("model.onnx", "weights.data", "gpux.yml", "small.onnx", "raced.onnx", *JSON_FILES),
    *("other.yml", "other.onnx", "broken.gpux.yml", "gpux-cases/1.json", "gpux-cases/o.yml/1.json"),
)
# Each flag that names a file to write: the rest of its command, and the files that this reads.
WRITERS = {
    ("run", "--output"): ("-f given.json -p cpu:model=typed.onnx", "given.json", "typed.onnx"),
    ("bench", "--output"): ("-i given.json -t cpu:model=typed.onnx", "given.json", "typed.onnx"),
    ("profile", "--trace"): ("-i @given.json -t cpu:model=typed.onnx", "given.json", "typed.onnx"),
    ("predict", "--output"): (
        ". given.json -t cpu:model=typed.onnx",
        "given.json",
        "typed.onnx",
    ),
    ("eval", "--output"): (
        "--data given.json -t cpu:model=typed.onnx",
        "given.json",
        "typed.onnx",
    ),
    ("tune", "--output"): ("--inputs given.json", "given.json"),
    ("compare", "--output"): ("model.onnx typed.onnx", "typed.onnx"),
    ("extract", "--output"): ("",),
    ("optimize", "--output"): ("-t cpu:model=typed.onnx", "typed.onnx"),
}
# convert and history are tested below, and the others take no folder that holds anything.
OTHER_WRITERS = {
    ("history", "--output"),
    ("export", "--output"),
    ("convert", "--output"),
    ("pull", "--output"),
}


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path):
    model = save(
        "model.onnx", [node("MatMul", ["x", "w"], ["y"])], w=np.eye(4, dtype=np.float32) * 2
    )
    external = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0}
    onnx.save(onnx.load(model), model, **external)
    for name in ("small", "raced", "other", "typed"):
        scaler(f"{name}.onnx")
    for name in (*JSON_FILES, "given.json", *READ[-2:]):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(ROW)
    Path("other.yml").write_text("name: other\nmodel: {source: other.onnx}")
    Path("broken.gpux.yml").write_text("model: [")
    configure(
        model,
        task="classify",
        runtime={"gpu": {"model": "small.onnx"}, "calibration": "calibration"},
        benchmark={"input": "bench.json", "targets": ["cpu:model=raced.onnx"]},
        tuning={"inputs": "tuning"},
    )
    return opened(tmp_path)


def output_flags(command, name=""):
    for inner_name, inner in getattr(command, "commands", {}).items():
        yield from output_flags(inner, f"{name} {inner_name}".strip())
    types = get_type_hints(command.callback) if command.callback else {}
    for option in (each for each in command.params if each.param_type_name == "option"):
        if types.get(option.name) in (Path, Path | None) or "--output" in option.opts:
            yield name, option.opts[0]


def test_every_flag_that_names_an_output_is_walked():
    assert set(output_flags(typer.main.get_command(app))) == {*WRITERS, *OTHER_WRITERS}


@pytest.mark.parametrize(("command", "flag"), WRITERS)
@pytest.mark.slow
def test_a_command_refuses_each_file_that_is_read(project, command, flag, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)  # the refusal comes before any work
    arguments, *its_own = WRITERS[command, flag]
    alias = Path("alias.onnx" if command in ("extract", "optimize") else "alias.json")
    before = contents()
    for name in (*READ, *its_own):
        assert gpux(command, *arguments.split(), flag, name).status == 1, name
        alias.hardlink_to(name)  # with a suffix that the command writes
        assert "cannot be overwritten" in gpux(command, *arguments.split(), flag, alias).err, name
        alias.unlink()
    assert contents() == before


def test_a_report_of_a_past_run_replaces_neither_that_run_nor_the_projects_files(project):
    Path("run.json").write_bytes(to_json(result_of(steady("cpu", 1))))
    before = contents()
    for name in ("run.json", "tokenizer.json", "bench.json"):
        assert "cannot be overwritten" in gpux("history", "--show", "run.json", "-o", name).err, (
            name
        )
    assert contents() == before


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
@pytest.mark.parametrize("name", ["link", "here/model.onnx", "new/../model.onnx", "./model.onnx"])
def test_a_file_is_known_by_any_name(project, name):
    Path("link").symlink_to("model.onnx")
    Path("here").symlink_to(".")
    with pytest.raises(GpuxError, match="is the model itself"):
        protect(Path(name), project)


@pytest.mark.parametrize("command", ["extract", "optimize"])
def test_the_weights_of_an_output_replace_nothing(project, command):
    before = contents()
    assert "where the weights of" in gpux(command, "-o", "weights").err
    assert contents() == before


def test_the_project_in_the_outputs_folder_is_protected_too(project, digits):
    with pytest.raises(GpuxError, match=r"a model of gpux\.yml"):
        protect(digits / "model.onnx", project)


def test_an_earlier_output_is_replaced_whatever_text_is_given(project):
    for name in ("out.json", "notes.yml"):
        Path(name).write_text("{}")
        protect(Path(name), project, inputs=[ROW, "long " * 999, "a\0b", "@", "-"], targets=["?:"])
    assert gpux("profile", "--trace", "out.json").status == 0
    assert "scale" in Path("out.json").read_text()


def test_a_folder_is_refused_before_the_work(project):
    assert "is a folder" in gpux("profile", "--trace", "tuning").err


def test_the_file_on_stdin_is_an_input(project):
    with Path("given.json").open() as stdin:
        command = [*GPUX, "run", "-f", "-", "-o", "given.json"]
        done = subprocess.run(command, stdin=stdin, capture_output=True, text=True)
    assert "an input of this command" in done.stderr
    assert Path("given.json").read_text() == ROW


def test_force_does_not_override_the_guard(project):
    with zipfile.ZipFile("m.data", "w") as archive:
        for name in ("m/data.pkl", "m/constants.pkl"):
            archive.writestr(name, "")
    shutil.copy("m.data", "m.pt")
    before = contents()
    for arguments in ("m.pt -o m.pt", "m.pt -o gpux.yml", "m.data -o m --external-data"):
        assert "cannot be overwritten" in gpux("convert", *arguments.split(), "--force").err
    assert contents() == before


def test_init_does_not_replace_its_model():
    model = scaler("gpux.yml")
    assert "the model itself" in gpux("init", model, "--force").err
    assert read_model(model).node_count == 1


def test_settings_are_not_saved_in_the_config_of_another_model():
    bare = opened(scaler("a.onnx"))
    protect_config(bare)
    configure(bare.model.path)
    protect_config(bare)
    configure(scaler("b.onnx"))
    with pytest.raises(GpuxError, match=r"names b\.onnx"):
        protect_config(bare)


@pytest.mark.parametrize("name", ["gpux.yml", "weights", "new/../model.onnx"])
def test_the_model_pane_replaces_nothing(project, name):
    before = contents()
    with pytest.raises(GpuxError, match="exists"):
        saving.export(Survey(project.model), 0, ["", "", name])
    assert contents() == before


def test_a_trace_replaces_no_model_even_one_that_no_project_names():
    other = scaler("elsewhere/other.onnx")
    before = other.read_bytes()
    done = gpux("profile", scaler("bare/m.onnx"), "--trace", other)
    assert (done.status, "cannot be overwritten" in done.err) == (1, True)
    assert other.read_bytes() == before


def test_a_config_above_the_output_protects_its_model(monkeypatch):
    used = scaler("outer/models/used.onnx")
    Path("outer/gpux.yml").write_text("name: outer\nmodel: {source: models/used.onnx}\n")
    before = used.read_bytes()
    monkeypatch.chdir(used.parent)
    assert gpux("optimize", scaler("new.onnx", 3), "-o", "used.onnx").status == 1
    assert used.read_bytes() == before
