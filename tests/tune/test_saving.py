"""A winner is saved only if it meets the limits that the config has by then."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from small_models import project_with, write_model
from support import gpux

from gpux_tui.base.errors import GpuxError
from gpux_tui.compare.scores import Scores
from gpux_tui.project.criteria import criteria_of
from gpux_tui.providers.targets import Target
from gpux_tui.tasks.fingerprint import values_key
from gpux_tui.tune.result import Candidate
from gpux_tui.tune.saving import write_candidate
from gpux_tui.tune.search_space import SearchSpace

WINNER = "cpu:variant=int8-narrow"


def dense(config):
    weights = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    write_model("(float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=weights)
    return project_with(config)


def saved_after_edit(before, after, **figures):
    criteria = [criteria_of(dense(before).config)]
    winner = Candidate(target=WINNER, status="best", criteria=criteria, **figures)
    text = Path("gpux.yml").read_text().replace(before, after)
    return yaml.safe_load(write_candidate(text, winner))


def test_a_limit_on_data_that_was_edited_is_applied_and_kept():
    grade = Scores(count=100, passes=True, agreement=0.97)
    figures = {"grade": grade, "settings": {"evaluation.min_agreement": "90%"}}
    before = "evaluation: {min_agreement: 90%}"
    saved = saved_after_edit(before, "evaluation: {min_agreement: 95%}", **figures)
    assert saved["evaluation"] == {"min_agreement": "95%"}
    assert saved["runtime"]["gpu"]["variant"] == "int8-narrow"
    with pytest.raises(GpuxError, match="now fails: it agrees on 97"):
        saved_after_edit(before, "evaluation: {min_agreement: 99%}", **figures)


@pytest.mark.parametrize("after", ["tolerance: {min_cosine: 0.9, atol: 0.1}", "", "tolerance: 3"])
def test_an_edit_that_the_search_cannot_answer_for_saves_nothing(after):
    with pytest.raises(GpuxError, match=r"[Nn]othing was saved"):
        saved_after_edit("tolerance: {min_cosine: 0.9}", after, cosine=0.95)


@pytest.mark.slow
@pytest.mark.usefixtures("short_races")
def test_a_limit_that_is_tightened_during_the_search_stops_the_winner(monkeypatch):
    def tighten(*_):
        project_with("tolerance: {min_cosine: 0.9999999}")
        return [[Target("cpu", variant="int8-narrow")]]

    dense("tolerance: {min_cosine: 0.9}")
    monkeypatch.setattr(SearchSpace, "stages", tighten)
    done = gpux("tune", "--goal", "size", "--write")
    assert done.status == 1
    assert "★ best" in done.out and "now fails: its cosine" in done.err
    assert "int8" not in Path("gpux.yml").read_text()


def test_the_key_of_an_array_follows_its_bytes_and_never_prints_it():
    class Unprintable(np.ndarray):
        def __repr__(self):
            raise AssertionError("printing a large array takes minutes")

    def key(array):
        return values_key([{"image": array.view(Unprintable)}])

    page = np.zeros((1, 3, 800, 608), np.float32)
    changed = page.copy()
    changed[0, 1, 400, 300] = 1e-30
    others = [changed, page.reshape(1, 3, 608, 800), page.view(np.int32)]
    assert key(page) == key(page.copy())
    assert len({key(each) for each in (page, *others)}) == 4
