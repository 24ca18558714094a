"""The rule that ends a race, on seeded rounds."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from race_rows import row_of

from gpux_tui.base.student import student_t
from gpux_tui.bench.ratios import LogRatio
from gpux_tui.bench.rounds import Pace, Rounds


@pytest.fixture
def usual_rounds():
    """Here a race goes on for as long as it does for a user."""


def race(random, ratio, luck=0.008, max_rounds=16):
    """Returns whether a difference is called, and after how many rounds."""
    rounds = []
    for _ in range(max_rounds):
        disturbance = random.normal(0, 0.2) if random.random() < 0.04 else 0
        centre = math.log(ratio) + random.normal(0, luck) + disturbance
        rounds.append(random.normal(centre, 0.01, 7))
        found = LogRatio.of(rounds, 0.02)
        if found.is_settled:
            break
    return found.differs(), len(rounds)


@pytest.mark.parametrize(
    ("degrees", "risk", "t"), [(1, 0.05, 12.706), (4, 0.01, 4.604), (10_000, 0.05, 1.960)]
)
def test_students_t_agrees_with_the_tables(degrees, risk, t):
    assert student_t(degrees, risk) == pytest.approx(t, abs=1e-3)


def test_looking_after_every_round_makes_few_false_calls_and_finds_2_percent():
    random = np.random.default_rng(0)
    assert sum(race(random, 1, luck=0.015)[0] for _ in range(100)) <= 1
    assert sum(race(random, 1.02)[0] for _ in range(20)) >= 16
    assert {race(random, 2) for _ in range(10)} <= {(True, 2), (True, 3)}
    is_called, rounds = race(random, 1, max_rounds=100)
    assert (is_called, 8 < rounds < 40) == (False, True)


def takers(times_ms, pace, start_seconds=0.2, machines=None):
    """Returns the targets of each round, where each has one time, or several in turn."""
    trials = []
    for name, time_ms in times_ms.items():
        row = row_of(name, [], machine=(machines or {}).get(name))
        figures = {
            "run_seconds": np.mean(time_ms) / 1000,
            "slice_seconds": 0.025,
            "has_meter": False,
        }
        trials.append(
            SimpleNamespace(row=row, running=True, start_seconds=start_seconds, **figures)
        )
    rounds = Rounds(trials, pace)
    round_, names = rounds.first(), []
    while round_:
        rounds.plan(round_)
        for trial in round_.trials:
            time_ms = np.resize(times_ms[trial.row.target], 100)[round_.number]
            (process,) = row_of("", np.full((1, 4, 3), time_ms)).processes
            trial.row.processes.append(process.model_copy(update={"round": round_.number}))
        names.append("".join(sorted(trial.row.target for trial in round_.trials)))
        round_ = rounds.after(round_)
    return names


def test_a_settled_target_leaves_the_race_and_close_ones_go_on():
    assert takers({"a": 2, "b": 1}, Pace(3)) == ["ab", "ab"]
    names = takers({"a": 2, "b": 1, "c": 1.03, "d": 9}, Pace(3))
    assert (names[:2], set(names[2:])) == (["abcd", "abcd"], {"abc"})
    assert 4 < len(names) < 16


def test_a_large_but_unsteady_difference_gets_more_rounds_than_there_is_time_for():
    assert 3 < len(takers({"a": 1, "b": [1.5, 1.1, 1.6]}, Pace(3), start_seconds=5)) <= 6


def test_slow_loads_given_runs_one_target_and_other_machines_keep_three_rounds():
    assert len(takers({"a": 1, "b": 1}, Pace(3), start_seconds=5)) == 3
    assert len(takers({"a": 2, "b": 1}, Pace(3, runs=60))) == 3
    assert len(takers({"a": 1}, Pace(3))) == 3
    assert len(takers({"a": 2, "b": 1}, Pace(3), machines={"b": "other"})) == 3
