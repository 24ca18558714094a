"""Spoiled models fail under the default limits, and those that differ by rounding pass."""

import csv
from pathlib import Path

import misjudged_models
import numpy as np
import onnx
import pytest
from judging_in_process import OTHER, evaluate, evaluate_file, evaluator_of
from small_models import project_with, write_model
from support import gpux
from task_models import write_rows

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.project.project import open_project
from gpux_tui.providers.targets import Target
from gpux_tui.variants.samples import Samples, row_key

ROW_COUNTS = {"rare_class": 1250, "swapped_labels": 400, "only_spam_is_labelled": 650}
LINEAR = "(float[N,{0}] x) => (float[N,{1}] y) {{ y = MatMul(x, w) }}"


def project_of(case):
    """It has only the first rows, to save time. benchmarks/judging.py takes all, on many seeds."""
    case(Path.cwd(), np.random.default_rng(0))
    lines = Path("data.csv").read_text().splitlines(keepends=True)
    Path("data.csv").write_text("".join(lines[: 1 + ROW_COUNTS.get(case.__name__, 250)]))
    return open_project(".", Job())


def regressor(features, labels=None):
    write_model(LINEAR.format(1, 1), w=np.ones((1, 1), "f4"))
    if labels is None:
        write_rows(np.c_[features], header="x")
    else:
        write_rows(np.c_[features, labels], header="x,label")
    return project_with("task: score\nevaluation: {data: data.csv}")


@pytest.mark.parametrize("case", misjudged_models.CASES, ids=lambda case: case.__name__)
def test_the_close_model_passes_and_the_spoiled_one_fails(case):
    evaluator = evaluator_of(project_of(case))
    close = evaluate_file(evaluator, "close.onnx")
    assert close.passes, close.reason
    assert close.sure == (case is not misjudged_models.repeated_rows)
    assert not evaluate_file(evaluator, "wrong.onnx").passes
    has_bad_labels = case.__name__ in ("swapped_labels", "only_spam_is_labelled")
    assert bool(evaluator.warnings()) == has_bad_labels
    assert ("look swapped" in str(evaluator.warnings())) == (case.__name__ == "swapped_labels")


def test_eval_names_the_lost_class_and_gives_the_results_by_class():
    project_of(misjudged_models.rare_class)
    done = gpux("eval", "-t", "cpu:model=wrong.onnx", "--budget", 0.01, "--json")
    [wrong] = done.json["targets"]
    assert (done.status, wrong["drop"]) == (1, pytest.approx(0.008))
    assert wrong["reason"].startswith('it loses "fraud" in 10 of 10 cases (such as data.csv, line ')
    assert wrong["classes"] == [
        {"label": "fraud", "count": 10, "reference": 1, "value": 0},
        {"label": "ok", "count": 1240, "reference": 1, "value": 1},
    ]


@pytest.mark.slow
def test_tune_keeps_the_frauds():
    project_of(misjudged_models.rare_class)
    # Calibration on these rows clips the risk of every fraud.
    Path("calibration").mkdir()
    for index in range(8):
        np.save(f"calibration/{index}.npy", np.float32([[0.1, 0.01 * index]]))
    config = Path("gpux.yml")
    runtime = "runtime: {calibration: calibration, gpu: {variant: int8-minmax}}\n"
    config.write_text(config.read_text() + runtime)
    assert 'loses "fraud"' in gpux("eval", "--budget", 0.01).out
    assert gpux("tune", "--budget", 10, "--write").status == 0
    after = gpux("eval", "--budget", 0.01, "--json").json["targets"][-1]
    assert [of_class["value"] for of_class in after["classes"]] == [1, 1]


def test_both_halves_of_a_search_get_the_rare_class_and_no_copy_is_in_both():
    evaluator = evaluator_of(project_of(misjudged_models.rare_class))
    searched, held_out = evaluator.split("data.csv")
    frauds = [part.expected.labels.count(frozenset([1])) for part in (searched, held_out)]
    assert frauds == [5, 5]
    searched_keys, held_keys = ({row_key(row.item) for row in p.rows} for p in (searched, held_out))
    assert len(searched_keys) + len(held_keys) == evaluator.distinct_count < evaluator.count
    assert held_keys.isdisjoint(Samples(evaluator.task.project, Target("cpu")).row_keys())


@pytest.mark.slow
def test_a_variant_is_not_judged_on_the_rows_that_calibrated_it_or_their_copies():
    features = np.random.default_rng(0).uniform(10, 100, 80).round(2)
    regressor(np.tile(features, 2))
    targets = ("-t", "cpu", "-t", "auto:variant=int8-minmax")
    done = gpux("eval", *targets, "--budget", 0.01, "--json").json
    counts = [(target["count"], target["calibrated"]) for target in done["targets"]]
    assert counts == [(160, 0), (120, 40)]
    assert any("without the 40 that calibrated it" in note for note in done["notes"])


@pytest.mark.slow
def test_an_export_is_not_judged_on_the_rows_that_calibrated_it():
    regressor(np.arange(100, 20, -1))  # The first row calibrates, so nothing is clipped.
    config = Path("gpux.yml")
    config.write_text(config.read_text() + "\nruntime: {gpu: {variant: int8-minmax}}\n")
    done = gpux("export", "-o", "out")
    assert done.status == 0, done.err
    assert "on 60 rows" in Path("out/REPORT.md").read_text()


def test_calibration_sees_every_class_of_data_whose_classes_take_turns():
    project = regressor(np.arange(200), np.arange(200) % 4)
    seen = Samples(project, Target("cpu")).row_keys()
    assert {x % 4 for x in range(200) if row_key({"x": x}) in seen} == {0, 1, 2, 3}


def test_copies_of_an_easy_row_do_not_outweigh_the_others():
    evaluator = evaluator_of(regressor(np.r_[np.zeros(1000), np.arange(1, 101)]))
    scores = evaluate(evaluator, lambda feeds: {"y": np.where(feeds["x"] % 10 == 5, 0, feeds["x"])})
    assert scores.agreement > 0.99
    assert scores.reason.startswith("with copies of a row counted once, it agrees on 91.1%")


def test_a_regressor_whose_highest_scores_are_clipped_fails_without_labels():
    features = np.random.default_rng(0).lognormal(size=1000).round(4)
    evaluator = evaluator_of(regressor(features))
    limit = np.percentile(features, 98.8)
    scores = evaluate(evaluator, lambda feeds: {"y": feeds["x"].clip(max=limit)})
    assert scores.agreement > 0.98
    assert 'loses "the highest scores"' in scores.reason


def test_a_regressor_that_gives_its_cheap_prices_away_fails():
    features = np.random.default_rng(0).lognormal(sigma=2, size=300).round(4) + 0.01
    evaluator = evaluator_of(regressor(features))
    assert evaluate(evaluator, lambda feeds: {"y": feeds["x"] * 1.01}).passes
    assert not evaluate(evaluator, lambda feeds: {"y": feeds["x"] * (feeds["x"] > 0.4)}).passes


def test_a_smaller_error_does_not_excuse_other_answers():
    features = np.arange(100.0)
    evaluator = evaluator_of(regressor(features, features + 10))
    scores = evaluate(evaluator, lambda feeds: {"y": feeds["x"] + 9})
    assert scores.loss < -0.8 and "which its rmse does not show" in scores.reason


def test_embeddings_of_another_length_fail():
    project_of(misjudged_models.constant_embedding)
    config = Path("gpux.yml")
    config.write_text(config.read_text().replace("normalize: true", "normalize: false"))
    evaluator = evaluator_of(open_project(".", Job()))
    table = onnx.numpy_helper.to_array(onnx.load("model.onnx").graph.initializer[0])
    for factor, passes in ((1.05, True), (100, False)):
        scaled = factor * table
        scores = evaluate(evaluator, lambda f, t=scaled: {"last_hidden_state": t[f["input_ids"]]})
        assert scores.passes == passes


def test_a_regressor_is_measured_by_rmse_unless_another_metric_is_named():
    random = np.random.default_rng(0)
    features = random.uniform(0, 100, 200).round(2)
    labels = features + random.normal(0, 2, 200).round(2)
    project = regressor(features, labels)
    errors = features + 0.5 - labels

    def shifted(metric):
        return evaluate(evaluator_of(project, metric=metric), lambda f: {"y": f["x"] + 0.5})

    rmse = shifted(None)
    assert (rmse.metric, rmse.value) == ("rmse", pytest.approx(np.sqrt(np.mean(errors**2))))
    assert rmse.reason.startswith("its rmse rises by")
    assert shifted("mae").value == pytest.approx(np.abs(errors).mean())
    with pytest.raises(InputError, match="Choose from: rmse, mae, spearman"):
        shifted("accuracy")


def test_labels_that_are_the_models_own_answers_do_not_fail_a_close_model():
    features = np.arange(100) / 4
    evaluator = evaluator_of(regressor(features, features))
    assert evaluate(evaluator, lambda feeds: {"y": feeds["x"] * 1.0001}).passes
    assert not evaluate(evaluator, lambda feeds: {"y": feeds["x"] * 1.2}).passes


def test_labels_in_another_unit_are_doubted_and_excuse_nothing():
    features = np.arange(100) / 4
    evaluator = evaluator_of(regressor(features, features * 1000))
    assert "Check their column and their unit" in evaluator.warnings()[0]
    scores = evaluate(evaluator, lambda feeds: {"y": feeds["x"] * 2})
    assert scores.loss < 0 and "that the labels cannot check" in scores.reason


def test_the_config_refuses_a_metric_of_another_task():
    regressor(np.arange(5))
    config = Path("gpux.yml")
    config.write_text(config.read_text().replace("data.csv", "data.csv, metric: f1"))
    done = gpux("validate")
    assert done.status != 0 and "Choose from: spearman, rmse, mae" in done.out + done.err


NAMES = ["rude", "spam", "off topic"]
FEATURES = [[1, 1, -1], [-1, -1, -1], [-1, -1, 1], [1, -1, -1]]


def multi_label(header, cells):
    graph = "(float[N,3] x) => (float[N,3] y) { h = MatMul(x, w) y = Sigmoid(h) }"
    write_model(graph, w=4 * np.eye(3, dtype="f4"))
    with Path("data.csv").open("w", newline="") as file:
        rows = [[str(x), *row] for x, row in zip(FEATURES, cells, strict=True)]
        csv.writer(file).writerows([["x", *header], *rows])
    return project_with(f"task: classify\noutputs: {{y: {{labels: {NAMES}}}}}")


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        (["label"], [["rude;spam"], [""], ["off topic"], ["spam"]]),
        (["label"], [["Rude, spam"], ["[]"], ["['off topic']"], ["1"]]),
        (["label"], [["[0 1]"], [" "], ["[2]"], ["spam|"]]),
        (["label"], [["[1, 1, 0]"], ["[0, 0, 0]"], ["[0, 0, 1]"], ["[0, 1, 0]"]]),
        (["off_topic", "rude", "spam"], [[0, 1, 1], [0, 0, 0], [1, 0, ""], [0, 0, "TRUE"]]),
    ],
)
def test_a_multi_label_model_is_measured_by_f1_however_its_labels_are_written(header, cells):
    evaluator = evaluator_of(multi_label(header, cells), "data.csv")
    assert evaluator.expected.labels == [{0, 1}, set(), {2}, {1}]
    scores = evaluator.scores["cpu"]
    assert (scores.metric, scores.value) == ("f1", 0.75)


def test_a_multi_label_model_predicts_its_labels_and_refuses_an_unknown_one():
    project = multi_label(["label"], [["rude;spma"], [""], [""], [""]])
    assert gpux("predict", "--data", "data.csv", "-o", "out.csv").status == 0
    with Path("out.csv").open() as file:
        predicted = [row["labels"] for row in csv.DictReader(file)]
    assert predicted == ["rude;spam", "", "off topic", "rude"]
    with pytest.raises(InputError, match='line 2: the label "spma"'):
        evaluator_of(project, "data.csv")


def test_a_changed_embedding_says_how_many_neighbours_it_finds():
    evaluator = evaluator_of(project_of(misjudged_models.other_neighbours))
    evaluate_file(evaluator, "wrong.onnx")
    change = evaluator.disagreements({"wrong": evaluator.answers[OTHER]})[0]
    assert "% of its neighbours; cosine 0.99" in change.answers["wrong"]
