"""Both directions of the rule: damage is found, and noise raises few alarms."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpux_tui.accuracy.classes import binomial_tail
from gpux_tui.accuracy.label_checks import doubt_about_classes
from gpux_tui.accuracy.limits import Limits
from gpux_tui.accuracy.row_choice import keys_to_hold_out, search_order
from gpux_tui.accuracy.row_scores import PairedRows, row_scores
from gpux_tui.accuracy.tally import Tally
from gpux_tui.datasets.dataset import Row
from gpux_tui.tasks.metrics.accuracy import Accuracy
from gpux_tui.tasks.metrics.marks import Mark, RowMarks

USUAL = Limits(max_drop=0.01)
SEEDS = st.integers(0, 2**32 - 1)
few_examples = settings(max_examples=6)


def marks(number):
    return None if number is None else frozenset([Mark(str(number))])


def row_marks(actual, expected, labels):
    return [RowMarks(*map(marks, row)) for row in zip(actual, expected, labels, strict=True)]


def tally(actual, expected, labels):
    counts = [None if b is None else (float(a == b),) for a, b in zip(actual, labels, strict=True)]
    shares = list(np.equal(actual, expected).astype(float))
    rows = row_marks(actual, expected, labels)
    return Tally(Accuracy(int), shares, [None] * len(rows), counts, rows)


def verdict(actual, expected, labels, limits=USUAL):
    places = [f"row {index}" for index in range(len(labels))]
    rows = PairedRows(tally(actual, expected, labels), tally(expected, expected, labels), places)
    return limits.judge(row_scores(rows, range(len(labels)), trusts_labels=True))


def noisy_pair(random, labels, class_count, noise):
    """Two models whose margins differ by noise. Some classes are much harder than others."""
    margins = random.normal(1.5, 0.7, class_count)[labels] + random.normal(size=len(labels))
    bias = random.normal(0, noise / 2, class_count)[labels]
    moved = margins + bias + random.normal(0, noise, len(labels))
    look_alike = (labels + 1) % class_count
    return np.where(moved > 0, labels, look_alike), np.where(margins > 0, labels, look_alike)


@pytest.mark.parametrize("rows_of_a_class", [2, 8])
def test_noise_seldom_spoils_one_of_a_thousand_classes(rows_of_a_class):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(1000), rows_of_a_class)
    scores = verdict(*noisy_pair(random, labels, 1000, noise=0.2), labels)
    assert scores.agreement < 0.985
    assert scores.passes, scores.reason


@few_examples
@given(SEEDS, st.integers(2, 200), st.integers(8, 19), st.booleans())
def test_a_lost_class_is_named_though_the_figure_is_within_its_limit(seed, count, size, labelled):
    random = np.random.default_rng(seed)
    expected = np.r_[random.integers(1, count, 2000), np.zeros(size, int)]
    actual = np.where(expected == 0, random.integers(1, count, len(expected)), expected)
    if labelled:
        scores = verdict(actual, expected, expected)
    else:
        scores = verdict(actual, expected, [None] * len(expected), Limits(min_agreement=0.98))
    assert scores.reason == f'it loses "0" in {size} of {size} cases (such as row 2000)'
    assert scores.sure


def test_a_class_may_lose_a_little_but_not_half_unless_the_limits_allow_that():
    expected = np.r_[np.zeros(40, int), np.ones(4000, int)]

    def losing(count, limits=USUAL):
        return verdict(np.r_[np.ones(count, int), expected[count:]], expected, expected, limits)

    assert losing(10).passes
    assert not losing(20).passes
    assert losing(20, Limits(max_drop=0.3)).passes


def test_a_rare_class_may_not_be_flooded_with_false_alarms():
    expected = np.r_[np.zeros(30, int), np.ones(4000, int)]
    actual = np.r_[np.zeros(65, int), np.ones(3965, int)]
    assert verdict(actual, expected, expected).reason.startswith('it wrongly adds "0" in 35 of 65')


@few_examples
@given(SEEDS)
def test_changes_that_cancel_out_fail_but_a_real_gain_passes(seed):
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, 1000)
    order = random.permutation(1000)
    expected = np.where(order < 200, 1 - labels, labels)
    other_mistakes = np.where((order >= 100) & (order < 300), 1 - labels, labels)
    scores = verdict(other_mistakes, expected, labels)
    assert scores.drop == 0 and "only 80.0% of the labelled rows" in scores.reason
    assert verdict(other_mistakes, expected, labels, Limits(0.01, min_agreement=0.75)).passes
    assert verdict(labels, expected, labels).passes


def test_a_few_labels_do_not_vouch_for_the_other_rows():
    expected = np.arange(1000) % 2
    labels = [*expected[:50], *[None] * 950]
    actual = np.where(np.arange(1000) >= 920, 1 - expected, expected)
    assert "950 rows that the labels cannot check" in verdict(actual, expected, labels).reason


@few_examples
@given(SEEDS, st.sampled_from([2, 10, 300]))
def test_labels_are_doubted_if_they_are_numbered_differently_and_not_otherwise(seed, count):
    random = np.random.default_rng(seed)
    labels = random.integers(0, count, 600)
    expected = np.where(random.random(600) < 0.8, labels, random.integers(0, count, 600))
    assert doubt_about_classes(row_marks(expected, expected, labels)) is None
    assert doubt_about_classes(row_marks(expected, expected, (labels + 1) % count))


@given(st.integers(0, 30), st.integers(0, 30), st.floats(0.01, 0.99))
def test_the_binomial_tail(hits, more, chance):
    count = hits + more
    terms = [
        math.comb(count, k) * chance**k * (1 - chance) ** (count - k) for k in range(count + 1)
    ]
    assert binomial_tail(hits, count, chance) == pytest.approx(sum(terms[hits:]))


@given(st.lists(st.integers(0, 5), max_size=60))
def test_half_of_each_group_is_held_out(groups):
    held = keys_to_hold_out({str(key): group for key, group in enumerate(groups)}, calibrated=())
    assert len(held) == len(groups) // 2
    for group in set(groups):
        count = sum(groups[int(key)] == group for key in held)
        assert abs(count - groups.count(group) / 2) <= 0.5


def test_a_search_that_uses_few_rows_still_gets_the_rare_class():
    rows = [Row(str(n), None, label="fraud" if n % 125 == 0 else "ok") for n in range(5000)]
    ordered = search_order(rows)
    assert sorted(row.place for row in ordered) == sorted(row.place for row in rows)
    assert 20 <= sum(row.label == "fraud" for row in ordered[:128]) <= 23
