"""A search reuses an earlier screening only while all that decided it is the same."""

import json
import os
import time
from pathlib import Path

import numpy as np
import pytest
from runnable_models import opened
from small_models import project_with, write_model
from support import gpux
from task_models import reviews, sentiment, sentiment_model, write_rows

from gpux_tui.accuracy.limits import Limits
from gpux_tui.base.jobs import Job
from gpux_tui.compare.scores import ACCURACY, Scores
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import parse_target
from gpux_tui.tune.memo import Memo
from gpux_tui.tune.options import TuneOptions, apply_options
from gpux_tui.tune.result import Candidate, Screening
from gpux_tui.tune.tuning_data import TuningData

INT8 = parse_target("cpu:variant=int8-narrow")
ON_DATA = "evaluation: {data: data.csv}"
SEARCH_ROWS = 40
DAY = 24 * 3600


def open_memo(goal="latency", providers=("cpu",), **options):
    options = TuneOptions(**options)
    project = apply_options(opened("."), options, Job())
    states = [ProviderState(name=n, env="default", status="ready", reason="") for n in providers]
    return Memo(project, TuningData.gather(project, options, 600, Job()), goal, Machine([], states))


def keep(memo, **figures):
    candidate = Candidate(target=str(INT8), status="accepted", speedup=2, **figures)
    memo.keep(Screening(candidate=candidate, load_seconds=3))


def scores(drop, count=SEARCH_ROWS):
    interval = (drop - 0.02, drop + 0.02)
    figures = {"value": 1 - drop, "drop": drop, "drop_interval": interval, "agreement": 1 - drop}
    return Scores(metric_info=ACCURACY, count=count, passes=True, **figures)


def dense(config=""):
    weights = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    write_model("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=weights)
    project_with(config)


@pytest.fixture
def classifier():
    write_rows(reviews(2 * SEARCH_ROWS))
    sentiment(ON_DATA)


def swap_good_and_bad():
    tokenizer = json.loads(Path("tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["good"], vocabulary["bad"] = vocabulary["bad"], vocabulary["good"]
    Path("tokenizer.json").write_text(json.dumps(tokenizer))


def test_a_screening_is_recalled_for_its_own_target_goal_shape_and_machine():
    dense()
    assert open_memo().recall(INT8) is None
    keep(open_memo())
    found = open_memo(budget=5).recall(INT8)
    assert (found.candidate.speedup, found.candidate.reused, found.load_seconds) == (2, True, 3)
    assert open_memo().recall(parse_target("cpu:variant=int8-narrow,threads=1")) is None
    assert open_memo("throughput").recall(INT8) is None
    assert open_memo(dims={"N": 7}).recall(INT8) is None
    assert open_memo(min_cosine=0.5).recall(INT8) is None
    assert open_memo(providers=("cpu", "cuda")).recall(INT8) is None


def test_an_old_or_damaged_screening_is_not_recalled(home):
    dense()
    keep(memo := open_memo())
    [file] = home.glob("cache/searches/*/*.json")
    for days, is_recalled in ((6, True), (8, False)):
        os.utime(file, (time.time() - days * DAY,) * 2)
        assert (memo.recall(INT8) is not None) == is_recalled
    file.write_text("{")
    assert memo.recall(INT8) is None


@pytest.mark.parametrize(
    ("change", "is_recalled"),
    [
        (lambda: sentiment(f"{ON_DATA}\nserving: {{port: 9000}}\ndescription: New."), True),
        (lambda: sentiment(f"{ON_DATA}\ntolerance: {{min_cosine: 0.5}}"), False),
        (lambda: sentiment(f"{ON_DATA}\npostprocessing: {{activation: sigmoid}}"), False),
        (lambda: sentiment_model(odd=1), False),
        (lambda: write_rows([(text, "POS") for text, _ in reviews(2 * SEARCH_ROWS)]), False),
        (swap_good_and_bad, False),
    ],
    ids=["serving", "tolerance", "postprocessing", "model", "labels", "tokenizer"],
)
@pytest.mark.slow
def test_scores_last_until_something_that_decides_them_changes(classifier, change, is_recalled):
    keep(open_memo(), grade=scores(0))
    change()
    assert (open_memo().recall(INT8) is not None) == is_recalled


def test_recalled_scores_are_held_to_the_new_limit(classifier):
    keep(open_memo(), grade=scores(0.05), confirmation=scores(0.15))

    def recalled(max_drop):
        return open_memo(limits=Limits(max_drop)).recall(INT8).candidate

    strict, loose = recalled(0.01), recalled(0.1)
    assert strict.status == "rejected"
    assert "drops by 5.00 points, over the limit of 1" in strict.reason
    assert (loose.status, loose.reason, loose.confirmation.passes) == ("accepted", None, False)


def test_scores_that_were_cut_short_serve_only_a_limit_that_they_rule_out(classifier):
    keep(open_memo(), grade=scores(0.5, count=SEARCH_ROWS // 2))
    assert open_memo(limits=Limits(0.4)).recall(INT8).candidate.status == "rejected"
    assert open_memo(limits=Limits(0.6)).recall(INT8) is None


def tuned():
    """Run `tune`, and return its one candidate besides the original."""
    [_, candidate] = gpux("tune", "--goal", "size", "--json").json["candidates"]
    return candidate


@pytest.mark.slow
def test_tune_judges_again_after_the_tolerance_has_changed(only):
    only(str(INT8))
    dense("tolerance: {min_cosine: 0.9}")
    assert [tuned()["reused"] for _ in range(2)] == [False, True]
    project_with("tolerance: {min_cosine: 0.9999999}")
    candidate = tuned()
    assert (candidate["reused"], candidate["status"]) == (False, "rejected")


@pytest.mark.slow
def test_tune_judges_again_after_the_tokenizer_has_changed(classifier, only):
    sentiment_model("rival.onnx")
    only("cpu:model=rival.onnx")
    first, second = tuned(), tuned()
    assert (first["reused"], second["reused"], second["grade"]["value"]) == (False, True, 1)
    swap_good_and_bad()
    candidate = tuned()
    assert not candidate["reused"]
    assert candidate["grade"]["value"] < 0.5
