import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpux_tui.compare.scores import PERPLEXITY, Scores
from gpux_tui.tasks.metrics.accuracy import Accuracy
from gpux_tui.tasks.metrics.custom import custom_info
from gpux_tui.tasks.metrics.errors import MeanAbsoluteError, RootMeanSquaredError
from gpux_tui.tasks.metrics.f1 import MacroF1
from gpux_tui.tasks.metrics.intervals import share_interval
from gpux_tui.tasks.metrics.neighbours import NeighbourAgreement
from gpux_tui.tasks.metrics.score_scale import ScoreScale
from gpux_tui.tasks.metrics.spearman import Spearman
from gpux_tui.tune.report import _describe_accuracy
from gpux_tui.tune.result import Candidate

ACCURACY = Accuracy(int)
SPEARMAN = Spearman(float)
MACRO_F1 = MacroF1(lambda number: frozenset([number]))
RMSE = RootMeanSquaredError(float)
MAE = MeanAbsoluteError(float)


def counts(metric, predictions, labels):
    if metric in (ACCURACY, MACRO_F1):
        labels = [frozenset([label]) for label in labels]
    return metric.stack([metric.row(*pair) for pair in zip(predictions, labels, strict=True)])


def ranks(values):
    return [sum(v < each for v in values) + (values.count(each) - 1) / 2 for each in values]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=2, max_size=30))
def test_spearman_is_the_correlation_of_ranks_with_ties_shared(pairs):
    x, y = map(list, zip(*pairs, strict=True))
    is_flat = len(set(x)) == 1 or len(set(y)) == 1
    expected = 0 if is_flat else np.corrcoef(ranks(x), ranks(y))[0, 1]
    assert SPEARMAN.value(counts(SPEARMAN, x, y)) == pytest.approx(expected, abs=1e-9)


def test_wilsons_interval_for_eight_of_ten():
    assert share_interval(np.arange(10) < 8) == pytest.approx((0.490, 0.943), abs=1e-3)


@pytest.mark.parametrize(("count", "lost", "won"), [(50, 0.02, 0), (400, 0.03, 0.01)])
def test_the_interval_of_a_drop_holds_the_true_one_and_is_paired(count, lost, won):
    random, labels, intervals = np.random.default_rng(0), np.ones(count), []
    for _ in range(400):
        kind = random.choice(4, count, p=[lost, won, 0.5, 0.5 - lost - won])
        before = counts(ACCURACY, np.isin(kind, [0, 2]), labels)
        after = counts(ACCURACY, np.isin(kind, [1, 2]), labels)
        intervals.append(ACCURACY.drop_interval(before, after))
    low, high = np.transpose(intervals)
    assert np.mean((low <= lost - won) & (lost - won <= high)) > 0.93
    assert np.mean(high - low) < 0.45 * 2 * 1.96 * np.sqrt(0.5 / count)  # that of two samples


def test_a_drop_in_spearman_is_paired():
    random = np.random.default_rng(0)
    labels = random.normal(size=300)
    reference = labels + random.normal(size=300)
    noisy = reference + 0.1 * random.normal(size=300)
    unrelated = random.normal(size=300)
    reference, noisy, unrelated = (
        counts(SPEARMAN, s, labels) for s in (reference, noisy, unrelated)
    )
    assert SPEARMAN.drop_interval(reference, reference) == (0, 0)
    paired = np.ptp(SPEARMAN.drop_interval(reference, noisy))
    assert 0 < paired < np.ptp(SPEARMAN.interval(reference)) / 4
    assert SPEARMAN.drop_interval(reference, unrelated)[0] > 0.4


@pytest.mark.parametrize("metric", [ACCURACY, SPEARMAN, MACRO_F1, RMSE, MAE])
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(1, 3)), min_size=1))
def test_a_weight_counts_as_copies_of_its_row(metric, rows):
    predictions, labels, weights = zip(*rows, strict=True)
    once = counts(metric, predictions, labels)
    copied = np.repeat(once, weights, axis=0)
    assert metric.total(once, np.array(weights)) == pytest.approx(metric.value(copied), abs=1e-9)


def test_scores_carry_their_metrics_direction_through_json():
    worse = Scores(metric_info=PERPLEXITY, count=9, value=22, drop=-2, passes=False)
    stored = Scores.model_validate_json(worse.model_dump_json())
    assert (stored.metric, stored.loss) == ("perplexity", pytest.approx(0.1))
    assert PERPLEXITY.worst_allowed(20, 0.1) == pytest.approx(22)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_macro_f1_is_the_mean_over_the_classes_that_occur(pairs):
    predictions, labels = zip(*pairs, strict=True)
    of_classes = [
        2 * pairs.count((each, each)) / (predictions.count(each) + labels.count(each))
        for each in {*predictions, *labels}
    ]
    value = MACRO_F1.value(counts(MACRO_F1, predictions, labels))
    assert value == pytest.approx(np.mean(of_classes))


def neighbours_kept(actual, expected):
    agreement = NeighbourAgreement(lambda vector: [vector], lambda *_: 1.0)
    for pair in zip(actual, expected, strict=True):
        agreement.add(*pair)
    assert len(agreement.shares()) == len(expected)
    return np.mean(agreement.shares())


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 1, 30]), st.integers(40, 150))
def test_neighbours_survive_rounding_and_nothing_else_whatever_the_offset(seed, offset, count):
    random = np.random.default_rng(seed)
    vectors = offset + random.normal(size=(count, 32))
    assert neighbours_kept(vectors + random.normal(0, 0.01, vectors.shape), vectors) == 1
    assert neighbours_kept(random.permutation(vectors), vectors) < 0.5
    assert neighbours_kept(np.ones_like(vectors), vectors) < 0.5


def test_copies_of_a_text_are_not_its_neighbours_and_every_row_of_long_data_is_searched():
    random = np.random.default_rng(0)
    expected, unrelated = np.repeat(random.normal(size=(2, 60, 8)), 18, axis=1)
    assert neighbours_kept(unrelated, expected) < 0.5
    assert neighbours_kept(expected, expected) == 1


@given(st.floats(1e4, 1e30), st.integers(1, 15))
def test_huge_scores_do_not_widen_the_tolerance_of_the_others(huge, count):
    scores = np.r_[np.arange(100.0), huge * np.arange(1, count + 1)]
    scale = ScoreScale.of_unbounded(scores)
    assert scale.tolerance(50) == pytest.approx(0.05 * 99)
    assert scale.tolerance(huge) > 0.04 * huge


def test_one_score_alone_has_a_tolerance():
    assert ScoreScale.of_bounded(np.array([0.3]), usual_range=5).tolerance(0.3) == 0.25
    assert ScoreScale.of_unbounded(np.array([200.0])).tolerance(200) == 10


@pytest.mark.parametrize(
    ("info", "value", "change"), [(RMSE.info, 11, "+10.0%"), (custom_info(True), 9, "-10.0%")]
)
def test_a_relative_worsening_is_worded_as_one_in_either_direction(info, value, change):
    scores = Scores(metric_info=info, count=9, value=value, drop=10 - value, passes=True)
    assert change in scores.summary
    candidate = Candidate(target="cpu", status="best", grade=scores)
    assert _describe_accuracy(candidate) == f"{info.name} 10.00% worse"
