"""A forecaster with a task file, through the commands, the server and the Python class."""

import base64
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from own_tasks import FORECASTER, client_of, forecaster, own_project, write_task
from PIL import Image
from small_models import passing
from support import gpux, wait_until
from task_models import sentiment, write_rows

from gpux_tui import GPUXRuntime
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.inputs.sources import from_typed
from gpux_tui.project.project import open_project
from gpux_tui.project.trust import trusting
from gpux_tui.serve.samples import project_sample
from gpux_tui.tasks.opening import open_task


def trusted():
    return trusting(open_project(None, Job()), Job())


def feeds_of(project, data):
    task = open_task(project)
    rows = task.open_data(DataRequest(data), Job()).rows()
    return [task.preprocess(row.item, Job())[0].feeds for row in rows]


def test_predict_answers_each_good_row_with_files_beside_the_data():
    _, forecasts = forecaster(14)
    Path("data/series/3.dat").unlink()
    done = gpux("predict", "--data", "data/rows.csv", "--trust", "--json")
    rows = done.json["predictions"]
    assert (done.status, done.json["failed"]) == (1, 1)
    assert "task.py:13: preprocess raised FileNotFoundError" in rows.pop(3)["error"]
    assert np.allclose([row["forecast"] for row in rows], np.delete(forecasts, 3, 0), atol=1e-3)
    assert (rows[0]["unit"], rows[0]["input"]["series"]) == ("kWh", "series/0.dat")


def test_the_python_class_needs_consent_and_takes_rows():
    _, forecasts = forecaster(2)
    row = {"series": Path("data/series/1.dat")}
    with GPUXRuntime(".") as runtime, pytest.raises(GpuxError, match="trust=True"):
        runtime.predict(row)
    with GPUXRuntime(".", trust=True) as runtime:
        assert np.allclose(runtime.predict(row)["forecast"], forecasts[1], atol=1e-3)
        assert len(runtime.predict([row, row])) == 2
        assert runtime.predict(data="data/rows.csv", output="out.parquet") == 2
    assert np.allclose(pq.read_table("out.parquet")["forecast"].to_pylist(), forecasts, atol=1e-3)


def test_rows_come_from_folders_parquet_and_single_inputs():
    code = """
        def preprocess(row):
            content = row.get("blob") or open(row["file"], "rb").read()
            return {"x": [[len(content), len(row.get("label", ""))]]}
    """
    project = own_project(code, "evaluation: {columns: {blob: audio}}")
    write_task("abc", "sounds/a.wav")
    write_task("abcd", "sounds/dog/b.wav")
    pq.write_table(pa.table({"audio": [b"\0\1"], "label": ["x"]}), "rows.parquet")
    assert [each["x"].tolist() for each in feeds_of(project, "sounds")] == [[[3, 0]], [[4, 3]]]
    assert feeds_of(project, "rows.parquet")[0]["x"].tolist() == [[2, 1]]
    # Tensors that fit the model go to it as they are, and all else is a row.
    for typed in ("sounds/a.wav", '{"file": "sounds/a.wav"}', '{"x": [[3, 0]]}'):
        assert from_typed(project, typed)["x"].tolist() == [[3, 0]]


def test_an_empty_file_does_what_the_config_says():
    sentiment()
    write_task("")
    Path("gpux.yml").write_text(Path("gpux.yml").read_text().replace("classify", "./task.py"))
    write_rows([("good good", "pos")])
    with GPUXRuntime(".", trust=True) as runtime:
        [logits] = runtime.infer(feeds_of(trusted(), "data.csv")[0])["logits"]
        for given in ("good good", {"text": "good good", "id": 7}):
            assert runtime.predict(given)["logits"].tolist() == logits.tolist()
    assert logits[1] > logits[0]


STARTERS = {
    "float[N,2]": ("id,a,it's \\,label\n7,1,2,0", [[1, 2]]),
    "float[1,2]": ("user_id,a,b\n7,.5,007", [[0.5, 7]]),
    "int64[1,T,2]": ('window,label\n"[[1, 2], [3, 4]]",0', [[[1, 2], [3, 4]]]),
    "float[N,3,1,W]": ("picture,label\nred.png,0", [[[[1, 1]], [[0, 0]], [[0, 0]]]]),
}


@pytest.mark.parametrize("port", STARTERS)
def test_the_starter_works_for_the_model_and_its_data(port):
    data, expected = STARTERS[port]
    passing(port)
    Image.new("RGB", (8, 4), "red").save("red.png")
    Path("data.csv").write_text(data)
    assert gpux("init", "model.onnx", "--task", "task.py", "--data", "data.csv").status == 0
    with GPUXRuntime(".", trust=True) as runtime:
        [prediction] = runtime.predict(data="data.csv")
    assert prediction["y"].tolist() == expected[0]


def test_the_starter_takes_a_lone_image_whatever_its_column_is_named():
    passing("float[N,3,1,1]")
    Image.new("RGB", (1, 1), "red").save("red.png")
    Path("data.csv").write_text("picture\nred.png")
    gpux("init", "model.onnx", "--task", "task.py", "--data", "data.csv")
    with GPUXRuntime(".", trust=True) as runtime:
        assert runtime.predict("red.png")["y"].ravel().tolist() == [1, 0, 0]


def test_no_key_of_an_answer_replaces_another_or_marks_its_row_as_bad():
    own_project(
        """
        def preprocess(row):
            return {"x": [[1, 2]]}

        def postprocess(outputs, row):
            return {"predicted_a": 1, "a": 2, "error": 3}
        """
    )
    Path("data.csv").write_text("a\n0")
    assert gpux("predict", "--data", "data.csv", "-o", "out.csv", "--trust").status == 0
    header, row = Path("out.csv").read_text().splitlines()
    assert header == "a,predicted_a,predicted_predicted_a,predicted_error,error"
    assert row == "0,1,2,3,"


def test_init_names_a_task_and_overwrites_no_file():
    passing("float[N,2]")
    Path("data.csv").write_text("a,b,label\n1,2,0")
    assert "--task" in gpux("init", "model.onnx", "--data", "data.csv").err
    assert '"classify"' in gpux("init", "model.onnx", "--task", "clasify").err
    assert gpux("init", "model.onnx", "--task", "generate").status == 1
    assert gpux("init", "model.onnx", "--task", "a.py", "--data", "none.csv").status == 1
    assert {file.name for file in Path.cwd().iterdir()} == {"model.onnx", "data.csv"}

    gpux("init", "model.onnx")
    Path("gpux.yml").write_text(Path("gpux.yml").read_text() + "# mine\n")
    assert gpux("init", "--task", "classify", "--data", "data.csv").status == 0
    config = open_project(None, Job()).config
    assert (config.task, config.evaluation.data) == ("classify", "./data.csv")
    assert "# mine" in Path("gpux.yml").read_text()

    write_task("# mine")
    assert "--force" in gpux("init", "model.onnx", "--task", "task.py").err
    assert gpux("init", "model.onnx", "--task", "task.py", "--force").status == 0
    assert Path("task.py").read_text() == "# mine"


@pytest.mark.slow
def test_a_server_takes_files_but_no_paths_and_follows_saves():
    _, forecasts = forecaster(2)
    content = Path("data/series/0.dat").read_bytes()
    sent = {"series": {"name": "../../a.dat", "base64": base64.b64encode(content).decode()}}
    [call, _] = project_sample(trusted(), DataRequest(), Job()).calls
    events = []
    with client_of(watch=True, on_event=events.append) as client:
        for form in ({"json": sent}, {"files": {"series": content}}, {"content": call.body}):
            [prediction] = client.post("/task", **form).json()["predictions"]
            assert np.allclose(prediction["forecast"], forecasts[0], atol=1e-3)
        assert len(client.post("/task", json=[sent] * 9).json()["predictions"]) == 9
        assert "/task" in client.get("/openapi.json").json()["paths"]

        here = Path.cwd()
        for name in ("data/series/0.dat", here / "unit.txt", here / "none", "a/../b", "file:a"):
            refused = client.post("/task", json={"series": str(name)})
            assert refused.status_code == 400
            assert "names a file or a URL" in refused.text
        for body in (b"", b"[]", b"[1]", b'{"a": {"base64": "?"}}'):
            assert client.post("/task", content=body).status_code == 400
        assert "task.py:13: preprocess raised KeyError" in client.post("/task", json={}).text

        write_task("raise ValueError('half written')")
        wait_until(lambda: any("task.py:1" in event.message for event in events))
        assert client.post("/task", json=sent).json()["predictions"][0]["unit"] == "kWh"
        write_task(FORECASTER.replace(": UNIT", ": 'MWh'"))
        wait_until(lambda: any(event.event == "reloaded" for event in events))
        assert client.post("/task", json=sent).json()["predictions"][0]["unit"] == "MWh"
