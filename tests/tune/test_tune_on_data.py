"""A search that is judged on data. Its goal is size where the outcome must not rest on timing."""

from pathlib import Path

import pytest
import yaml
from runnable_models import opened
from support import gpux
from task_models import reviews, ruined_classifier, sentiment, sentiment_model, write_rows

from gpux_tui.accuracy.limits import Limits
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.providers.targets import Target
from gpux_tui.session.planning import make_plan
from gpux_tui.tasks.opening import task_of
from gpux_tui.tune.options import TuneOptions, apply_options
from gpux_tui.tune.report import conclusion, describe
from gpux_tui.tune.search import search
from gpux_tui.tune.tuning_data import TuningData
from gpux_tui.variants.samples import calibration_rows

DATA = DataRequest("data.csv")
NARROW = "cpu:variant=int8-narrow"


def gathered(project, budget=600):
    options = TuneOptions(request=DATA)
    return TuningData.gather(apply_options(project, options, Job()), options, budget, Job())


@pytest.mark.slow
@pytest.mark.usefixtures("short_races")
def test_one_ruined_layer_is_kept_and_saved_with_the_limit(only):
    ruined_classifier()
    only(NARROW)
    found = gpux(
        "tune", "--data", "data.csv", "--max-drop", "2%", "--goal", "size", "--write", "--json"
    ).json
    best, (original, ruined, *_) = found["best"], found["candidates"]
    assert (best["target"], best["drop"], best["agreement"]) == (f"{NARROW},keep=b", 0, 1)
    assert ruined["size_bytes"] < best["size_bytes"] < 0.7 * original["size_bytes"]
    assert (ruined["status"], ruined["grade"]["count"]) == ("rejected", 32)  # and no more
    assert (best["confirmation"]["count"], found["rows"]) == (
        100,
        {"given": 200, "search": 100, "held_out": 100},
    )
    saved = yaml.safe_load(Path("gpux.yml").read_text())
    assert saved["runtime"]["gpu"] == {"backend": "cpu", "variant": "int8-narrow", "keep": ["b"]}
    assert saved["evaluation"] == {"data": "./data.csv", "max_drop": "2%"}
    graded = gpux("eval", "--budget", 0.01, "--json").json["targets"][1]
    assert (graded["target"], graded["passes"]) == (best["target"], True)


@pytest.mark.slow
@pytest.mark.usefixtures("short_races")
def test_a_second_search_reuses_what_it_can_under_another_limit(only):
    project = ruined_classifier()
    only(NARROW)

    def tried(drop):
        options = TuneOptions(goal="size", request=DATA, limits=Limits(drop))
        found = search(project, options, Job())
        return [(each.reused, each.status) for each in found.candidates[1:]], found

    assert tried(0.01)[0] == [(False, "rejected"), (False, "best")]
    outcomes, found = tried(0.02)
    assert outcomes == [(True, "rejected"), (True, "best")]
    assert "reaches past the limit of 2.00" in " ".join(describe(found.best, found))
    assert tried(0.99)[0] == [(False, "best")]  # its grade had been cut short
    with Path("data.csv").open("a") as file:
        file.write("1,1,1,1,1,1,1,1,0\n")
    assert tried(0.99)[0] == [(False, "best")]


def test_held_out_rows_are_unseen_by_the_search_and_the_calibration():
    tuning_data = gathered(project := ruined_classifier())
    held, searched = (
        {row.line for row in evaluator.rows}
        for evaluator in (tuning_data.held_out, tuning_data.evaluator)
    )
    calibrated = {row.line for row in calibration_rows(task_of(project), "data.csv")}
    assert (len(held), len(searched), len(calibrated)) == (100, 100, 50)
    assert held.isdisjoint(searched | calibrated)
    assert "at most 1 point. These are the default limits" in tuning_data.notes[1]


@pytest.mark.parametrize(
    ("count", "budget", "words"),
    [
        (12, 600, "12 of the 12 rows of data.csv: too few to hold any out"),
        (200, 1e-6, "32 of the 200 rows"),
    ],
)
def test_the_notes_say_how_many_rows_were_used(count, budget, words):
    assert words in gathered(ruined_classifier(count), budget).notes[0]


@pytest.mark.slow
@pytest.mark.usefixtures("short_races")
def test_a_leader_that_fails_on_the_held_out_rows_does_not_win(only):
    project, rows = sentiment(), reviews(200)
    write_rows(rows)
    for row in gathered(project).held_out.rows[:10]:
        rows[row.line - 2] = ("bad odd", "NEG")
    write_rows(rows)
    sentiment_model("rival.onnx", odd=3)
    with Path("model.onnx").open("ab") as file:  # a doc_string, which makes the original larger
        file.write(b"\x32\x7f" + b" " * 127)
    only("cpu:model=rival.onnx")
    found = search(opened("."), TuneOptions(goal="size", request=DATA), Job())
    rival = found.candidates[1]
    assert (found.best.target, rival.status, rival.grade.passes) == ("cpu", "rejected", True)
    assert rival.reason.startswith("on the held-out rows, its accuracy drops")
    assert "1 leader failed on the held-out rows" in " ".join(found.notes)


def test_too_short_a_budget_is_announced_and_claims_nothing():
    warnings = []
    job = Job(on_warning=warnings.append)
    found = search(ruined_classifier(), TuneOptions(budget=0.01, request=DATA), job)
    assert conclusion(found).startswith("No other config was tried")
    assert "best" not in [each.status for each in found.candidates]
    assert sum("not likely to end within its budget" in text for text in warnings) == 1


def test_the_limit_is_saved_though_the_config_stays():
    ruined_classifier()
    gpux("tune", "--data", "data.csv", "--min-agreement", "99.5%", "--budget", 1, "--write")
    saved = yaml.safe_load(Path("gpux.yml").read_text())
    assert (saved["evaluation"]["min_agreement"], "runtime" in saved) == ("99.5%", False)


def test_a_variant_that_would_not_fit_in_memory_is_not_made(only, monkeypatch, home):
    monkeypatch.setattr("gpux_tui.engine.machine.hardware._system_memory", lambda: (2**34, 2**20))
    only(NARROW)
    found = search(ruined_classifier(), TuneOptions(request=DATA), Job())
    assert "of memory, and 1 MB is free" in found.candidates[1].reason
    assert not list(home.glob("cache/variants/*"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (
            ("--data", "data.csv", "--min-cosine", 0.9),
            "either on data or by comparing output tensors",
        ),
        (("--max-drop", "1%"), "There is no data"),
        (("--goal", "small"), "cpu, memory or size"),
    ],
)
def test_flags_that_cannot_be_meant_are_refused(flags, words):
    ruined_classifier(4)
    done = gpux("tune", *flags)
    assert (done.status, words in done.err) == (1, True)


def test_static_int8_calibrates_on_the_configs_data_and_follows_its_changes():
    def made(count):
        project = ruined_classifier(count, "evaluation: {data: data.csv}")
        return make_plan(project, Target("cpu", variant="int8-minmax"), Job()).artifact

    assert made(8) == made(8) != made(12)
