"""`convert`. The tests marked `frameworks` run the real exporters."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
import typer
from support import ROOT
from typer.testing import CliRunner

from gpux_tui.base.errors import Cancelled, GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.cli.advice import in_flags
from gpux_tui.cli.convert import convert as convert_command
from gpux_tui.importers import exporters, formats, frameworks
from gpux_tui.importers.case_checks import check_onnx
from gpux_tui.importers.conversion import ConvertRequest
from gpux_tui.importers.convert import convert_model
from gpux_tui.importers.formats import detect_format
from gpux_tui.importers.shape_options import read_shapes

DIGITS = ROOT / "sample_models/digits/model.onnx"

TORCH_MODELS = """
import torch
from torch import nn
from torch.export import Dim, export, save

class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(50, 32), nn.Linear(32, 16)

    def forward(self, ids, mask):
        scores = self.head(self.words(ids) * mask.unsqueeze(-1))
        return {"linear": scores.softmax(-1), "pooled": scores.mean(1)}

class Pairs(nn.Module):
    def forward(self, x, scale: int):
        return x.reshape(-1, 2).sum(1) * scale

torch.manual_seed(0)
sizes = {0: Dim("b", max=8), 1: Dim("s", max=6)}
ids, mask = torch.randint(50, (2, 6)), torch.ones(2, 6, dtype=torch.int64)
text = Text().eval()
save(export(text, (ids,), {"mask": mask}, dynamic_shapes=(sizes, sizes)), "text.pt2")
save(export(Pairs(), (torch.randn(8), 3), dynamic_shapes=({0: 2 * Dim("n")}, None)), "pairs.pt2")
save(export(nn.Dropout().train(), (torch.randn(4, 64),)), "training.pt2")
torch.jit.script(text).save("text.pt")
image = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5))
torch.jit.trace(image.eval(), torch.randn(1, 3, 8, 8)).save("image.pt")
torch.save(text.state_dict(), "weights.pt")
"""

TENSORFLOW_MODELS = """
import keras

keras.utils.set_random_seed(0)
layers = keras.layers
image = keras.Sequential([
    keras.Input((None, None, 3), name="image"),
    layers.Conv2D(64, 3, activation="relu"),
    layers.GlobalAveragePooling2D(),
    layers.Dropout(0.5),
    layers.Dense(5),
])
image.save("image.keras")
image.save("image.h5")
image.export("saved")
right, left = keras.Input((4,), name="right"), keras.Input((3,), name="left")
score = layers.Dense(2)(layers.Concatenate()([left, right]))
keras.Model({"right": right, "left": left}, {"score": score}).save("pair.keras")
"""


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUX_HOME", str(tmp_path / "home"))


@pytest.fixture
def output(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "model.onnx"


def archive(path, *members):
    with zipfile.ZipFile(path, "w") as file:
        for member in members:
            file.writestr(member, "")
    return path


@pytest.fixture
def script(tmp_path):
    return archive(tmp_path / "m.pt", "m/data.pkl", "m/constants.pkl")


@pytest.fixture
def python_with_torch_as(tmp_path, monkeypatch):
    """Our own Python, with a module named torch that misbehaves when it is imported."""

    def make(source):
        (tmp_path / "site").mkdir()
        (tmp_path / "site" / "torch.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
        return sys.executable

    return make


def shapes_in(path):
    graph = onnx.load(path).graph
    return {
        value.name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.output)
    }


def run_command(*arguments):
    app = typer.Typer()
    app.command()(convert_command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("members", "name"),
    [
        (["m/archive_format", "m/models/model.json"], "pt2"),
        (["serialized_exported_program.json", "version"], "pt2"),
        (["m/data.pkl", "m/constants.pkl"], "torchscript"),
        (["config.json", "metadata.json", "model.weights.h5"], "keras"),
    ],
)
def test_a_format_is_told_by_content(tmp_path, members, name):
    assert detect_format(archive(tmp_path / "model.bin", *members)).name == name


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model.pt2", b"PK\x03\x04 cut", "not in a format that can be converted"),
        ("empty.keras", b"", "not in a format that can be converted"),
        ("old.pth", b"\x80\x02\x8a\x0a", "state_dict"),
        ("model.safetensors", b"{}", "torch.export.save"),
        ("model.weights.h5", b"\x89HDF", "model.save"),
        ("model.onnx", b"\x08\x08", "does not need to be converted"),
        ("saved_model.pb", b"\x08\x01", "Name its folder"),
    ],
)
def test_other_files_are_explained(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(GpuxError, match=words):
        detect_format(tmp_path / name)


def test_a_state_dict_a_missing_file_and_a_plain_folder_are_explained(tmp_path):
    with pytest.raises(GpuxError, match="state_dict"):
        detect_format(archive(tmp_path / "weights.pt", "weights/data.pkl"))
    with pytest.raises(GpuxError, match=r'Did you mean "weights\.pt"'):
        detect_format(tmp_path / "weight.pt")
    with pytest.raises(GpuxError, match=r"no saved_model\.pb"):
        detect_format(tmp_path)


def test_shapes_take_sizes_names_and_types():
    assert read_shapes(["a=batchx3x8", "b=batch,max_length:int64", "c=:bool", "d=index,"]) == {
        "a": {"shape": ["batch", 3, 8], "dtype": None},
        "b": {"shape": ["batch", "max_length"], "dtype": "int64"},
        "c": {"shape": [], "dtype": "bool"},
        "d": {"shape": ["index"], "dtype": None},
    }


@pytest.mark.parametrize("text", ["1x3", "=1", "a=", "a=1xx3", "a=0", "a=-1x3", "a=1xmax_length"])
def test_a_bad_shape_is_refused(text):
    with pytest.raises(GpuxError, match="Cannot read the shape"):
        read_shapes([text])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shapes": ["a=1:flaot32"]}, 'Did you mean "float32"'),
        ({"shapes": ["a=1", "a=2"]}, "two shapes"),
        ({"dims": ["batch=many"]}, "--dim sequence=128"),
        ({"python": sys.executable, "install": True}, "Leave out --install"),
        ({"python": sys.executable}, "it lacks torch"),
        ({"python": "no-such-python"}, "There is no file"),
    ],
)
def test_bad_options_write_nothing(script, output, options, words):
    with pytest.raises(GpuxError) as caught:
        convert_model(ConvertRequest(script, output, **options), Job())
    assert words in in_flags(str(caught.value))
    assert not list(output.parent.iterdir())


def test_without_a_framework_both_ways_to_get_one_are_named(script, output, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    with pytest.raises(GpuxError) as caught:
        convert_model(ConvertRequest(script, output), Job())
    assert "--python, or create one with --install" in in_flags(str(caught.value))
    assert "--" not in str(caught.value)


def test_nothing_is_overwritten_unasked(script, output):
    output.write_text("mine")
    with pytest.raises(GpuxError, match="--force"):
        convert_model(ConvertRequest(script, output), Job())
    data = output.rename(output.with_name("model.onnx.data"))
    with pytest.raises(GpuxError, match=r"onnx\.data exists"):
        convert_model(ConvertRequest(script, output, external_data=True), Job())
    with pytest.raises(GpuxError, match="is the source"):
        convert_model(ConvertRequest(script, script, force=True), Job())
    assert data.read_text() == "mine"


@pytest.mark.parametrize(
    ("torch", "words"),
    [
        ("raise ImportError('libtorch is missing')", "Cannot load m.pt: libtorch is missing"),
        ("import os; os.write(2, b'out of memory'); os._exit(9)", "result: out of memory"),
    ],
)
def test_a_failed_export_keeps_the_old_file(script, output, python_with_torch_as, torch, words):
    python_with_torch_as(torch)
    output.write_text("mine")
    with pytest.raises(GpuxError, match=words):
        convert_model(ConvertRequest(script, output, force=True), Job())
    assert [path.read_text() for path in output.parent.iterdir()] == ["mine"]


def test_the_warning_precedes_a_load_that_can_be_cancelled(script, output, python_with_torch_as):
    python = python_with_torch_as("import time; time.sleep(600)")
    heard = []

    def cancel_on_load(text, _fraction):
        if "loading" in text:
            heard.append(text)
            job.cancel()

    job = Job(cancel_on_load, heard.append)
    with pytest.raises(Cancelled):
        convert_model(ConvertRequest(script, output, python), job)
    assert "can run code" in heard[0]
    assert "loading" in heard[1]
    assert not list(output.parent.iterdir())


def test_a_neighbour_of_the_script_hides_no_module(tmp_path):
    folder = shutil.copytree(exporters.__path__[0], tmp_path / "exporters")
    (folder / "numpy.py").write_text("raise SystemExit('hidden')")
    copy = folder / "boot.py"
    ended = subprocess.run([sys.executable, copy, tmp_path], capture_output=True, text=True)
    assert "request.json" in ended.stderr.splitlines()[-1]


def test_a_failed_install_leaves_no_environment(script, output, monkeypatch):
    def fail(folder, _packages, _job):
        (folder / "half").touch()
        raise GpuxError("Installing failed.")

    monkeypatch.setattr(frameworks, "build_python", fail)
    with pytest.raises(GpuxError, match="Installing failed"):
        convert_model(ConvertRequest(script, output, install=True), Job())
    cache = frameworks.environment_folder(formats.PYTORCH).parent
    assert not [path for path in cache.iterdir() if path.is_dir()]


def test_the_check_tells_wrong_answers_from_a_failed_run(tmp_path):
    for number, width in enumerate([8, 9]):
        case = {
            "input:image": np.ones((1, 1, 8, width), "f"),
            "output:logits": np.ones((1, 10), "f"),
        }
        np.savez(tmp_path / f"case{number}.npz", **case)
    checks = check_onnx(DIGITS, tmp_path, [{"width": 8}, {"width": 9}], Job())
    assert [(c.dims["width"], c.status) for c in checks] == [(8, "differ"), (9, "failed")]


def saved_models(variable, source, folder):
    python = os.environ.get(variable) or pytest.skip(f"{variable} is not set")
    (folder / "make.py").write_text(source)
    subprocess.run([python, "make.py"], cwd=folder, check=True)
    return lambda name, output, **options: ConvertRequest(folder / name, output, python, **options)


@pytest.fixture(scope="module")
def torch_request(tmp_path_factory):
    return saved_models("GPUX_TEST_TORCH_PYTHON", TORCH_MODELS, tmp_path_factory.mktemp("torch"))


@pytest.fixture(scope="module")
def tf_request(tmp_path_factory):
    return saved_models("GPUX_TEST_TF_PYTHON", TENSORFLOW_MODELS, tmp_path_factory.mktemp("tf"))


@pytest.mark.frameworks
class TestPyTorch:
    def test_a_program_keeps_its_dimensions_and_source_lines(self, torch_request, output):
        done = convert_model(torch_request("text.pt2", output, external_data=True), Job())
        assert [(check.dims, check.status) for check in done.checks] == [
            ({"batch": 2, "sequence": 6}, "match"),
            ({"batch": 4, "sequence": 3}, "match"),
        ]
        assert shapes_in(output) == {
            "ids": ["batch", "sequence"],
            "mask": ["batch", "sequence"],
            "linear": ["batch", "sequence", 16],
            "pooled": ["batch", 16],
        }
        assert sorted(output.parent.iterdir()) == [output, done.external_data]
        assert b"make.py" in output.read_bytes()

    def test_a_derived_dimension_takes_the_name_given(self, torch_request, output):
        done = convert_model(torch_request("pairs.pt2", output, shapes=["x=pairs"]), Job())
        assert [check.dims for check in done.checks] == [{"pairs": 4}, {"pairs": 8}]
        assert shapes_in(output) == {"x": ["2*pairs"], "output": ["pairs"]}

    def test_a_model_that_differs_is_written_only_on_request(self, torch_request, output):
        request = torch_request("training.pt2", output)
        with pytest.raises(GpuxError, match=r"differs from torch.*evaluation mode"):
            convert_model(request, Job())
        assert not list(output.parent.iterdir())
        result = run_command(request.source, "-o", output, "--python", request.python, "--keep")
        assert result.exit_code == 1
        assert "does not match" in result.output
        assert output.exists()

    def test_torchscript_from_the_command_line(self, torch_request, output):
        request = torch_request("text.pt", output)
        output.write_text("old")
        result = run_command(
            *(request.source, "-o", output, "--python", request.python, "--force", "--json"),
            *("--shape", "mask=batch,tokens:int64", "--shape", "ids=batchxtokens:int64"),
            *("--dim", "tokens=5"),
        )
        checks = json.loads(result.stdout)["checks"]
        assert [(c["dims"]["tokens"], c["status"]) for c in checks] == [(5, "match"), (10, "match")]
        assert shapes_in(output)["linear"] == ["batch", "tokens", 16]
        assert b"make.py" in output.read_bytes()

    def test_a_dimension_that_could_not_be_varied_is_named(self, torch_request, output):
        warnings = []
        request = torch_request(
            "image.pt", output, shapes=["input=batchx3xheightx8"], dims=["height=8"]
        )
        done = convert_model(request, Job(on_warning=warnings.append))
        assert done.checks[1].dims == {"batch": 4, "height": 8}
        assert "only at height=8" in warnings[-1]

    @pytest.mark.parametrize(
        ("name", "shapes", "words"),
        [
            ("weights.pt", [], "state_dict"),
            ("text.pt", [], "none was given for: ids, mask"),
            ("image.pt", ["input=1x5x8x8"], "does not run in torch.*3 channels"),
            ("text.pt2", ["ids=batch"], r"declares as int64 \[\?, \?\]"),
        ],
    )
    def test_mistakes_are_explained(self, torch_request, output, name, shapes, words):
        with pytest.raises(GpuxError, match=words):
            convert_model(torch_request(name, output, shapes=shapes), Job())


@pytest.mark.frameworks
class TestTensorFlow:
    @pytest.mark.parametrize(
        ("name", "external", "result"),
        [
            ("saved", False, "output_0"),
            ("saved", True, "output_0"),
            ("image.keras", True, "output"),
            ("image.h5", False, "output"),
        ],
    )
    def test_each_format_matches_at_two_sizes(self, tf_request, output, name, external, result):
        done = convert_model(tf_request(name, output, external_data=external), Job())
        assert [check.status for check in done.checks] == ["match", "match"]
        assert shapes_in(output) == {"image": ["batch", "height", "width", 3], result: ["batch", 5]}
        assert len(list(output.parent.iterdir())) == 1 + external

    def test_named_inputs_and_outputs_keep_their_names(self, tf_request, output):
        request = tf_request("pair.keras", output, shapes=["left=rowsx3", "right=rowsx4"])
        assert {check.status for check in convert_model(request, Job()).checks} == {"match"}
        assert shapes_in(output) == {
            "left": ["rows", 3],
            "right": ["rows", 4],
            "score": ["rows", 2],
        }
