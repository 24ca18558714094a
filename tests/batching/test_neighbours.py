"""A row's answer never depends on the other rows in its batch."""

import asyncio
import contextlib
from pathlib import Path

import numpy as np
import pytest
from misjudged_models import loud_neighbour
from small_models import project_with, write_model
from support import gpux
from task_models import write_rows

from gpux_tui.base.jobs import Job
from gpux_tui.project.project import open_project
from gpux_tui.serve.inference.predictor import Predictor

# Ordinary rows hardly move the sum of the batch's excess over 500, and an outlier does.
QUIET_UNTIL_AN_OUTLIER = """(float[N,2] x) => (float[N,2] y) {
    over = Sub(x, limit) excess = Relu(over) sideways = Transpose(excess)
    total = MatMul(sideways, excess) shift = MatMul(x, total) y = Add(x, shift) }"""


def int8_project(serving=""):
    loud_neighbour(Path.cwd(), np.random.default_rng(0))
    with Path("gpux.yml").open("a") as config:
        config.write(f"runtime: {{gpu: {{backend: cpu, variant: int8-narrow}}}}\n{serving}\n")
    return open_project(".", Job())


@pytest.mark.slow
def test_predict_gives_each_row_of_a_dynamic_int8_model_what_it_gets_alone():
    int8_project()
    done = gpux("predict", "--data", "data.csv", "-o", "usual.npy")
    assert "one at a time (the model quantizes" in done.err
    gpux("predict", "--data", "data.csv", "-o", "alone.npy", "--batch-size", 1)
    np.testing.assert_array_equal(np.load("usual.npy"), np.load("alone.npy"))


@pytest.mark.parametrize("rule", ["trial", "equal", "padded"])
async def test_one_clients_outlier_changes_no_other_clients_answer(rule):
    project = int8_project(f"serving: {{batch_size: 8, batching: {rule}, timeout: 60}}")
    rows = np.loadtxt("data.csv", np.float32, delimiter=",", skiprows=1)[497:504, None]
    predictor = Predictor(project, Job(on_warning=(warnings := []).append))
    predictor.start()
    try:
        alone = [await predictor.predict({"x": row}) for row in rows]
        together = await asyncio.gather(*(predictor.predict({"x": row}) for row in rows))
    finally:
        await predictor.retire()
    assert warnings[0].startswith("Batching is off: the model quantizes")
    np.testing.assert_array_equal([y["logits"] for y in together], [y["logits"] for y in alone])


def test_the_trial_finds_mixing_that_only_an_outlier_shows():
    write_model(QUIET_UNTIL_AN_OUTLIER, limit=np.float32(500))
    project = project_with("task: classify\nserving: {batch_size: 8}\ntolerance: {atol: 1.0e+30}")
    with contextlib.closing(Predictor(project, Job())) as predictor:
        assert predictor.batching.max_rows == 1

    rows = [(number % 7 + 1, 4.5) for number in range(40)]
    rows[21] = (9999, 0)
    done = gpux("predict", "--data", write_rows(rows, header="a,b"), "--json")
    assert "depends on the others in its batch" in done.err
    labels = [prediction["label"] for prediction in done.json["predictions"]]
    assert labels == ["0" if a > b else "1" for a, b in rows]
