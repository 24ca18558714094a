"""A forecaster that is none of our tasks, from its own metric to a server elsewhere."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from own_tasks import client_of, forecaster
from support import gpux

from gpux_tui.base.jobs import Job
from gpux_tui.export import checking
from gpux_tui.project.project import open_project
from gpux_tui.tasks.metrics import custom


@pytest.mark.slow
@pytest.mark.usefixtures("short_races")
def test_a_forecaster_is_repaired_on_its_own_metric_and_exported(
    only, monkeypatch, tmp_path_factory
):
    monkeypatch.setattr(custom, "_MAX_RESAMPLES", 20)
    monkeypatch.setattr(checking, "_RACE_SECONDS", 0.05)
    futures, forecasts = forecaster(48, "benchmark: {runs: 5, warmup: 1}", spike=1e5)
    judged = gpux("eval", "-t", "cpu", "--budget", 0.05, "--trust", "--json").json
    [reference] = judged["targets"]
    assert judged["metric"] == "custom"
    assert reference["value"] == pytest.approx(np.abs(futures - forecasts).mean(), rel=1e-4)

    only("cpu:variant=int8-narrow")
    tuned = gpux("tune", "--goal", "size", "--max-drop", "9%", "--write", "--json").json
    assert tuned["candidates"][1]["status"] == "rejected"
    target = open_project(None, Job()).target
    assert (target.variant, target.keep) == ("int8-narrow", "b")

    export = tmp_path_factory.mktemp("far") / "export"
    exported = gpux("export", "-o", export, "--json").json
    assert {"task.py", "scaling.py", "unit.txt"} <= set(exported["files"])
    assert not [name for name in exported["files"] if name.startswith("data")]
    assert exported["commands"][0] == "gpux serve --trust"
    assert '"--trust"' in (export / "Dockerfile").read_text()
    content = Path("data/series/0.dat").read_bytes()
    shutil.rmtree("data")
    for name in ("task.py", "scaling.py", "unit.txt"):
        Path(name).unlink()
    with client_of(str(export)) as client:
        answer = client.post("/task", files={"series": content}).json()
    assert np.allclose(answer["predictions"][0]["forecast"], forecasts[0], atol=0.1)
