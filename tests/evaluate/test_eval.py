"""eval, and the same judge in bench, build, tune and the server."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from small_models import project_with
from support import ROOT, gpux
from task_models import (
    VECTORS,
    embedder,
    embedder_model,
    pair_scorer,
    reviews,
    sentiment,
    sentiment_model,
    table_classifier,
    write_rows,
)

from gpux_tui.base.jobs import Job
from gpux_tui.engine.workload import time_slice
from gpux_tui.serve.inference.predictor import Predictor

RIVAL = "cpu:model=rival.onnx"
BOTH = ("-t", "cpu", "-t", RIVAL)


def evaluated(*arguments):
    return gpux("eval", *arguments, "--budget", 0.01, "--json")


def rival_that_loses(rows, config=""):
    """Of 200 rows, the rival gets `rows` wrong. Its logits are far from the reference's."""
    sentiment(config)
    sentiment_model("rival.onnx", odd=3)
    data = [(f"good odd {'film ' * n}", "POS") for n in range(20)] + reviews(180 - rows)
    write_rows(data + [(f"bad odd{' film' * n}", "NEG") for n in range(rows)])


@pytest.mark.slow
def test_the_digits_sample_is_evaluated_as_it_comes():
    done = gpux("eval", "digits", "-t", "cpu", "-t", "cpu:variant=int8", "--budget", 0.01)
    assert done.status == 0 and "360 rows of digits.csv: accuracy 97.5%" in done.out
    assert "✓ passes" in done.out


@pytest.mark.slow
def test_with_no_labels_the_headline_claims_no_error_rate():
    clips = ROOT / "sample_models" / "tones" / "clips"
    done = gpux("eval", "tones", "--data", clips, "--limit", 2, "--budget", 0.01)
    assert done.status == 0 and "2 rows of clips, with no labels" in done.out


@pytest.mark.slow
def test_an_unedited_copy_of_the_earlier_sample_gets_the_data(home):
    copy = Path(shutil.copytree(ROOT / "sample_models/digits", home / "samples/digits"))
    (copy / "digits.csv").unlink()
    earlier = Path(__file__).with_name("digits_of_0_1.yml").read_text()
    (copy / "gpux.yml").write_text(earlier + "# mine\n", newline="\n")
    assert "has no task" in gpux("eval", "digits").err
    (copy / "gpux.yml").write_text(earlier, newline="\n")
    assert evaluated("digits").json["count"] == 360


@pytest.mark.slow
def test_targets_stand_side_by_side_with_the_rows_that_changed():
    rival_that_loses(6)
    done = evaluated("--data", "data.csv", *BOTH, "-t", "cuda")
    found, (reference, rival, absent) = done.json, done.json["targets"]
    assert (found["metric"], found["count"], found["reference"]) == ("accuracy", 200, 1)
    assert (reference["drop"], reference["kl"], reference["passes"]) == (0, 0, True)
    assert [rival[key] for key in ("value", "drop", "agreement")] == pytest.approx(
        [0.97, 0.03, 0.97]
    )
    assert 0 < rival["drop_interval"][0] < 0.03 < rival["drop_interval"][1] < 0.07
    assert rival["kl"] > 0 and rival["median_ms"] > 0 and rival["speedup"] > 0
    assert (done.status, rival["passes"], absent["passes"], absent["value"]) == (
        1,
        False,
        False,
        None,
    )
    assert [change["line"] for change in found["changes"]] == list(range(196, 202))
    assert found["changes"][0]["answers"][RIVAL].startswith("POS")
    shown = gpux("eval", "--data", "data.csv", *BOTH, "--budget", 0.01, "--show", 2).out
    assert shown.count("bad odd") == 2 and "drops by 3.00 points, over the limit of 1" in shown


@pytest.mark.parametrize(
    ("flags", "status", "is_sure"),
    [
        (["--max-drop", "3%"], 0, False),
        (["--max-drop", "0.1"], 0, True),
        (["--min-agreement", "0.98"], 1, False),
        (["--max-drop", "10%", "--max-kl", "0.001"], 1, True),
    ],
)
@pytest.mark.slow
def test_each_limit_decides_and_doubt_is_said(flags, status, is_sure):
    rival_that_loses(6)
    done = evaluated("--data", "data.csv", "-t", RIVAL, *flags)
    assert (done.status, done.json["targets"][0]["sure"]) == (status, is_sure)
    assert ("too small to be sure" in done.err) != is_sure


def test_a_bare_number_that_would_allow_any_drop_is_refused():
    rival_that_loses(0)
    done = gpux("eval", "--data", "data.csv", "--max-drop", "1")
    assert done.status == 2 and "write 1%" in done.err


def test_without_labels_agreement_decides():
    rival_that_loses(6)
    write_rows([("bad odd", "x"), *reviews(9)], header="text,kind")
    done = evaluated("--data", "data.csv", *BOTH)
    rival = done.json["targets"][1]
    assert (done.json["metric"], done.json["reference"], rival["drop"]) == (None, None, None)
    assert (rival["agreement"], rival["passes"]) == (0.9, False)
    assert "--column label=kind" in done.err and "too small to be sure" in done.err


def test_a_target_with_no_answer_for_a_row_fails():
    rival_that_loses(0)
    write_rows([*reviews(400), ("odd", "NEG"), ("", "NEG")])
    sentiment_model("rival.onnx", odd=np.nan)
    done = evaluated("--data", "data.csv", "-t", RIVAL)
    assert "no answer for 1 row (data.csv, line 402" in done.json["targets"][0]["reason"]
    assert (done.status, done.json["count"], done.json["skipped"]) == (1, 401, 1)


@pytest.mark.slow
def test_an_embedder_is_measured_on_pairs():
    embedder()
    embedder_model("rival.onnx", VECTORS[::-1].copy())
    texts = [text for text, _ in reviews(80)]
    write_rows(zip(texts[:40], texts[40:], strict=True), "pairs.csv", "text,text_pair")
    pairs = gpux("predict", "--data", "pairs.csv", "--json").json["predictions"]
    write_rows(
        [(*p["input"].values(), p["score"] ** 3) for p in pairs], header="text,text_pair,label"
    )
    found = evaluated("--data", "data.csv", *BOTH).json
    assert (found["metric"], found["reference"]) == ("spearman", pytest.approx(1))
    rival = found["targets"][1]
    assert rival["drop"] > 0.05 and rival["agreement"] < 0.2 and rival["kl"] is None


def test_a_scorer_takes_scores_with_decimal_commas():
    pair_scorer()
    rows = (f"good;{'bad ' * n};{9 - n},5" for n in range(1, 9))
    Path("data.csv").write_text("\n".join(["text;text_pair;label", *rows]))
    assert evaluated("--data", "data.csv").json["reference"] == pytest.approx(-1)


def test_a_table_models_labels_are_its_own_classes():
    table_classifier((1, 2, 3))
    project_with("task: classify\noutputs: {output_label: {labels: [fir, oak, ash]}}")
    write_rows([(9, 0, 0, 1), (0, 9, 0, "OAK"), (0, 0, 9, 3), (0, 0, 9, 2)], header="a,b,c,label")
    done = evaluated("--data", "data.csv")
    assert done.json["reference"] == 0.75 and "in the file's order: a, b, c" in done.err


@pytest.mark.slow
def test_subfolders_name_the_classes_if_they_can(digits):
    for folder in ("named/7", "named/1", "plain/train"):
        Path(folder).mkdir(parents=True)
        shutil.copy(digits / "example.png", folder)
    assert evaluated(digits, "--data", "named").json["reference"] == 0.5
    plain = evaluated(digits, "--data", "plain")
    assert plain.json["metric"] is None and "not named after classes" in plain.err


@pytest.mark.parametrize(("lost", "passes"), [(2, True), (3, False)])
@pytest.mark.slow
def test_eval_bench_and_build_agree_by_the_configs_data(lost, passes):
    rival_that_loses(
        lost, "evaluation: {data: data.csv, max_drop: 1%}\nbenchmark: {input: odd.txt}"
    )
    Path("odd.txt").write_text("good odd")
    assert gpux("record").status == 0  # a case whose tensors the rival moves
    assert evaluated("-t", RIVAL).json["targets"][0]["passes"] == passes
    parity = gpux("bench", *BOTH, "--runs", 2, "--json").json["targets"][1]["parity"]
    assert (parity["status"], parity["max_abs_error"]) == ("match" if passes else "differ", 3)
    assert parity["grade"]["drop"] == pytest.approx(lost / 200)
    built = gpux("build", "-p", RIVAL)
    assert (built.status == 0) == passes == Path(".gpux/model_info.json").exists()
    assert "accuracy 99.0%" in built.out if passes else "drops by 1.50 points" in built.err


@pytest.mark.slow
def test_tune_is_judged_by_the_configs_data(digits):
    found = gpux("tune", digits, "--budget", 1, "--json").json
    assert "of the 360 rows of digits.csv" in found["notes"][0]


@pytest.mark.parametrize(("mixes", "rows"), [(0, 8), (0.001, 1)])
def test_good_scores_on_the_data_do_not_let_a_model_mix_the_rows_of_a_batch(mixes, rows):
    project = sentiment("serving: {batch_size: 8}\nevaluation: {data: data.csv}", mixes=mixes)
    write_rows(reviews(200))
    predictor = Predictor(project, Job())
    predictor.close()
    assert predictor.batching.max_rows == rows


@pytest.mark.slow
def test_bench_times_a_sample_with_the_datas_lengths():
    sentiment()
    sentiment_model("rival.onnx", odd=3)
    write_rows([(f"{'odd' if n > 30 else 'good'}{' film' * n}", "POS") for n in range(40)])
    found = gpux("bench", "--data", "data.csv", *BOTH, "--budget", 0.05, "--json").json
    assert found["sample"] == "16 rows of data.csv, one at a time, sequence 4 to 41"
    assert [row["runs"] % 16 for row in found["targets"]] == [0, 0]
    assert found["targets"][1]["parity"]["status"] == "differ"  # on the long rows alone
    assert "Leave out" in gpux("bench", "--data", "data.csv", "--dim", "sequence=4").err


def test_a_slice_takes_every_input_equally_often():
    assert len(time_slice([lambda: None], 0, 4, 99, input_count=3)["samples_ns"]) == 6


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("task: clasify", 'Did you mean "classify"'),
        ("evaluation: {data: data.csv}", "evaluation needs a task"),
        ("task: embed\nevaluation: {max_drop: 5}", "Write it like 1%"),
        ("task: embed\nevaluation: {columns: {txt: a}}", 'Did you mean "text"'),
        ("task: embed\npostprocessing: {output: logit}", 'Did you mean "logits"'),
        ("task: score\npostprocessing: {pooling: cls}", "pooling has no effect"),
        ("task: embed\nevaluation: {data: absent.csv}", "absent.csv does not exist"),
    ],
)
def test_validate_checks_the_new_keys(config, words):
    sentiment()
    Path("gpux.yml").write_text(f"name: a\nmodel: {{source: model.onnx}}\n{config}")
    assert words in gpux("validate").out
