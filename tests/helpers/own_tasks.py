"""Small projects whose task is a Python file."""

import csv
import json
import textwrap
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient
from small_models import passing, project_with, write_model

from gpux_tui.base.jobs import Job
from gpux_tui.project.location import locate
from gpux_tui.project.trust import trusting
from gpux_tui.serve.routes import make_app
from gpux_tui.serve.service import Overrides, Service

FORECASTER = """\
import json
from pathlib import Path

import numpy as np

from scaling import level_of

UNIT = Path(__file__).with_name("unit.txt").read_text()
HIGHER_IS_BETTER = False


def preprocess(row):
    history = np.array(json.loads(Path(row["series"]).read_text()))
    row["level"] = level_of(history)
    return {"x": (history - row["level"])[None]}


def postprocess(outputs, row):
    return {"forecast": outputs["y"][0] + row["level"], "unit": UNIT}


def metric(predictions, rows):
    truth = [json.loads(row["future"]) for row in rows]
    return np.abs(np.array([p["forecast"] for p in predictions]) - truth).mean()
"""


def write_task(code, name="task.py"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(code).lstrip("\n"), encoding="utf-8")


def own_project(code, config="", port="float[N,2]"):
    """A trusted project whose model gives back its input x as y."""
    passing(port)
    write_task(code)
    return trusting(project_with(f"task: ./task.py\n{config}"), Job())


def client_of(folder=".", watch=False, on_event=print):
    """A client of a server in this process, which was started with --trust."""
    service = Service(locate(folder), Overrides(trust=True), on_event, watch)
    service.load()
    return TestClient(make_app(service), base_url="http://localhost")


def forecaster(count=40, config="", spike=0):
    """It forecasts 4 values from 16. Return each row's true future and the model's forecast.

    With a spike, its layer "b" reads one huge, unused channel, which ruins it in int8.
    """
    random = np.random.default_rng(0)
    shapes = {"first": (16, 256), "second": (256, 256), "third": (256, 256), "last": (256, 4)}
    weights = {name: random.normal(0, 0.07, shape).astype("f") for name, shape in shapes.items()}
    weights["second"][0] = 0
    nodes = """[a] h = MatMul(x, first) loud = Add(h, spike) [b] k = MatMul(loud, second)
               [c] m = MatMul(k, third) [d] y = MatMul(m, last)"""
    channel = np.eye(1, 256, dtype="f")[0] * spike
    write_model(f"(float[N,16] x) => (float[N,4] y) {{ {nodes} }}", spike=channel, **weights)
    histories = random.normal(0, 3, (count, 16)) + 20
    levels = histories.mean(1, keepdims=True)
    forecasts = np.linalg.multi_dot([histories - levels, *weights.values()]) + levels
    futures = forecasts + random.normal(0, 0.5, forecasts.shape)
    Path("data/series").mkdir(parents=True)
    with Path("data/rows.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["series", "future"])
        for index, (history, future) in enumerate(zip(histories, futures, strict=True)):
            Path(f"data/series/{index}.dat").write_text(json.dumps(history.tolist()))
            table.writerow([f"series/{index}.dat", json.dumps(future.tolist())])
    Path("unit.txt").write_text("kWh")
    write_task("def level_of(history):\n    return history.mean()\n", "scaling.py")
    write_task(FORECASTER)
    project_with(f"task: ./task.py\nevaluation: {{data: data/rows.csv}}\n{config}")
    return futures, forecasts
