"""Finding a project, and noticing that its files change."""

import queue
import shutil
import sys
import threading
from pathlib import Path

import pytest
from small_models import passing, project_with

from gpux_tui.base.errors import MissingFile
from gpux_tui.base.files import write_atomically
from gpux_tui.base.jobs import Job
from gpux_tui.project.location import locate, locate_or_sample
from gpux_tui.project.project import open_project
from gpux_tui.project.watcher import Watcher


def test_every_way_to_name_a_project(digits, monkeypatch):
    folder = digits.rename("elsewhere").absolute()
    for name in ("elsewhere", "elsewhere/gpux.yml", "elsewhere/model.onnx", "Digits"):
        assert locate(name).config_path == folder / "gpux.yml"
    monkeypatch.chdir(folder)
    assert locate(None) == locate("digits") == locate_or_sample(None)
    other = Path(shutil.copy("gpux.yml", "other.yml")).absolute()
    assert locate("digits", "other.yml").config_path == other


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("digit", None, 'no project "digit". Did you mean "digits"'),
        ("modle.onnx", None, 'Did you mean "model.onnx"'),
        ("digits", "absent.yml", "no file absent.yml"),
        ("..", None, "gpux init MODEL"),
    ],
)
def test_a_wrong_name_never_opens_the_project_here(digits, monkeypatch, name, config, message):
    monkeypatch.chdir(digits)
    with pytest.raises(MissingFile, match=message):
        locate(name, config)


def test_a_sample_is_copied_once_and_then_is_the_users(home):
    config = locate_or_sample(None).config_path
    assert config.is_relative_to(home)
    config.write_text("edited")
    assert locate("digits").config_path.read_text() == "edited"


def test_a_pulled_model_goes_by_its_repository(home):
    config = home / "models/mini/gpux.yml"
    write_atomically(config, b"name: mini\nmetadata: {repository: org/Mini}")
    assert locate("org/mini").config_path == locate("mini").config_path == config


def test_a_bare_model_is_a_project_and_writes_nothing():
    model = passing("float[N,3]")
    assert open_project(None, Job()).dims() == {"N": 1}
    assert list(Path.cwd().iterdir()) == [model]


def test_a_model_does_not_take_the_config_of_its_neighbour(digits):
    location = locate(str(shutil.copy(digits / "model.onnx", digits / "small.onnx")))
    assert (location.is_bare, location.config_path.name) == (True, "small.gpux.yml")


def test_where_sizes_come_from():
    passing("float[batch,a,b,c]")
    project = project_with(
        "runtime: {batch_size: 2}\ninputs: {x: {shape: [-1, 3, 4, 4]}}\n"
        "benchmark: {dims: {b: [5, 9], c: 5}}"
    )
    assert project.dims({"c": 6}) == {"batch": 2, "a": 3, "b": 5, "c": 6}


def test_unknown_keys_are_warned_of_when_a_project_opens():
    passing("float[1]")
    project_with("servng: {}")
    warnings = []
    open_project(None, Job(None, warnings.append))
    assert ['Did you mean "serving"' in warning for warning in warnings] == [True]


@pytest.fixture
def watch():
    """Starts watching a project, and gives a function that waits for the next change."""
    stop, found, threads = threading.Event(), queue.Queue(), []

    def start(project):
        watcher = Watcher(project.location)
        watcher.read()

        def follow():
            for snapshot in watcher.snapshots(stop):
                found.put([file.name for file in snapshot.changed])

        threads.append(threading.Thread(target=follow))
        threads[-1].start()
        return lambda: found.get(timeout=30)

    yield start
    stop.set()
    for thread in threads:
        thread.join()


def test_saves_by_rename_deletion_and_return_are_all_seen(digits, watch):
    next_change, config = watch(open_project("digits", Job())), digits / "gpux.yml"
    (digits / "unrelated.txt").touch()
    for number in range(3):
        write_atomically(config, b"#" * number)
        assert next_change() == ["gpux.yml"]
    for change in (config.unlink, config.touch):
        change()
        assert next_change() == ["gpux.yml"]


@pytest.mark.slow
def test_external_data_is_watched_also_after_its_folder_is_replaced(awkward, watch):
    folder = Path(shutil.copytree(awkward["external_data"].parent, "models"))
    next_change = watch(open_project("models/external_data.onnx", Job()))
    folder.rename("old")
    assert "external_data.onnx.data" in next_change()
    Path("old").rename(folder)
    assert "external_data.onnx.data" in next_change()
    (folder / "external_data.onnx.data").write_bytes(b"new")
    assert next_change() == ["external_data.onnx.data"]


@pytest.mark.skipif(sys.platform == "win32", reason="symlinks need a privilege")
def test_a_linked_config_is_watched_where_it_lies(digits, watch):
    real = (digits / "gpux.yml").rename(digits.parent / "real.yml")
    (digits / "gpux.yml").symlink_to(real)
    next_change = watch(open_project("digits", Job()))
    write_atomically(real, b"new")
    assert next_change() == ["gpux.yml"]
