"""When predictions of any form agree, and the intervals of the user's metric."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from own_tasks import own_project

from gpux_tui.base.errors import GpuxError
from gpux_tui.compare.json_values import KeyScales, values_agree
from gpux_tui.engine import wire
from gpux_tui.inputs.rows import RowItem
from gpux_tui.tasks.metrics import custom
from gpux_tui.tasks.opening import open_task

SCALARS = st.none() | st.booleans() | st.integers(-99, 99) | st.floats(-1e9, 1e9) | st.text("ab")
JSON = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text("xy"), inner), max_leaves=8
)


def share_agreeing(actual, expected):
    scale = KeyScales(expected)
    return np.mean([values_agree(*pair, scale) for pair in zip(actual, expected, strict=True)])


@given(JSON, JSON)
@settings(max_examples=30)
def test_any_prediction_agrees_with_itself_and_not_with_a_text(value, other):
    prediction = {"a": value}
    scale = KeyScales([prediction, {"a": other}])
    assert values_agree(wire.unpack(wire.pack(prediction)), prediction, scale)
    assert not values_agree({"a": "c"}, prediction, scale)
    assert not values_agree(prediction | {"b": other}, prediction, scale)


@pytest.mark.parametrize(("mean", "spread"), [(0, 1e-4), (300, 2), (-5e6, 1e6)])
@pytest.mark.parametrize("shape", [(), (24,)])
def test_floats_are_judged_by_how_much_their_own_key_varies(mean, spread, shape):
    random = np.random.default_rng(0)
    values = random.normal(mean, spread, (100, *shape))
    confidences = random.uniform(0.97, 1, 100)

    def rows(values, confidences):
        return [
            {"v": v.tolist(), "c": c} for v, c in zip(values, confidences.tolist(), strict=True)
        ]

    expected = rows(values, confidences)
    noisy = values + random.normal(0, 0.02 * spread, values.shape)
    assert share_agreeing(rows(noisy, confidences - 0.03), expected) == 1
    assert share_agreeing(rows(values, confidences - 0.3), expected) == 0
    for spoiled in (10 * values, np.full_like(values, mean), values[::-1]):
        assert share_agreeing(rows(spoiled, confidences), expected) < 0.4


@pytest.mark.parametrize("form", [np.uint8, np.bool_, np.float32, np.ndarray.tolist])
def test_a_mask_may_change_at_its_edges_but_not_lose_a_small_object(form):
    mask = np.zeros((128, 128), int)
    mask[10:20, 10:20] = 1
    frayed = mask.copy()
    frayed[10, 10:16] = 0
    expected = [{"mask": form(mask)}]
    assert share_agreeing([{"mask": form(frayed)}], expected) == 1
    assert share_agreeing([{"mask": form(0 * mask)}], expected) == 0
    assert share_agreeing([{"mask": form(np.roll(mask, 3))}], expected) == 0


def test_a_picture_may_have_noise_but_ids_may_not():
    random = np.random.default_rng(0)
    picture = random.integers(5, 250, (32, 32)).astype(np.uint8)
    noisy = picture + random.integers(0, 3, picture.shape).astype(np.uint8)
    assert share_agreeing([{"p": noisy}, {"p": picture.T}], [{"p": picture}] * 2) == 0.5
    assert share_agreeing([{"ids": [5000, 8]}], [{"ids": [5001, 8]}]) == 0


def test_the_users_metric_gets_a_paired_interval(tmp_path):
    code = """
        def metric(predictions, rows):
            assert len(rows) > 3
            return sum(p.pop("v") - row["v"] for p, row in zip(predictions, rows)) / len(rows)

        def agrees(prediction, reference):
            return prediction["v"] > reference["v"]
    """
    task = open_task(own_project(code))
    assert task.agrees({"v": 9}, {"v": 1}, 0)
    assert not task.agrees({"v": 1}, {"v": 1}, 0)
    [metric] = task.metrics
    random = np.random.default_rng(0)
    values = random.normal(100, 10, 100)
    losses = random.normal(1, 0.5, 100)
    labels = [custom.RowLabel(RowItem({"v": 0}, tmp_path), {}) for _ in values]

    def counts(values):
        return metric.stack(
            [metric.row({"v": v}, row) for v, row in zip(values, labels, strict=False)]
        )

    with pytest.raises(GpuxError, match=r"task\.py:2: metric raised AssertionError"):
        metric.why_unmeasurable(counts(values[:3]))
    assert metric.value(counts(values)) == pytest.approx(values.mean())
    assert "task.py:2" in metric.why_unmeasurable(counts(values[:3]))
    low, high = metric.drop_interval(counts(values), counts(values - losses))
    assert (low + high) / 2 == pytest.approx(losses.mean(), abs=0.04)
    assert (high - low) / 2 == pytest.approx(1.96 * losses.std() / 10, rel=0.35)
    assert metric.drop_interval(counts(values), counts(values)) == (0, 0)


def test_one_huge_value_widens_no_other_rows_allowance():
    for shape in [(), (3,), (100,)]:
        values = np.random.default_rng(0).uniform(100, 500, (200, *shape))
        values[0] = 6e5
        expected = [{"v": value} for value in values.tolist()]
        assert share_agreeing([{"v": value * 1.001} for value in values], expected) == 1
        assert share_agreeing([{"v": value * 0} for value in values], expected) == 0


def test_each_place_in_a_short_array_has_its_own_scale():
    places = np.random.default_rng(0).normal([3e5, 0.03, 0], [1e4, 0.01, 0], (100, 3))
    expected = [{"v": place} for place in places]
    nearby = places + np.array([99, 1e-4, 1e-6])
    assert share_agreeing([{"v": place} for place in nearby], expected) == 1
    assert share_agreeing([{"v": place * [1, 2, 1]} for place in places], expected) < 0.1


def test_listed_labels_many_classes_and_extreme_numbers_are_classes():
    rows = [{"found": [], "kind": index % 50, "p": [0.9, 0.1]} for index in range(500)]
    rows[0] |= {"found": [{"label": "threat"}], "p": [0.1, 0.9]}
    assert KeyScales(rows).classes_in(rows[0]) == {
        "found.label=threat",
        "kind=0",
        "the lowest values of p[0]",
        "the highest values of p[1]",
    }


def test_an_extreme_number_that_changes_much_is_lost_though_it_stays_extreme():
    rows = [{"p": 0.01}] * 499 + [{"p": 0.99}]
    scale = KeyScales(rows)
    assert scale.kept_classes({"p": 0.7}, rows[-1]) == {"the highest values of p"}
    assert scale.kept_classes({"p": 0.02}, rows[-1]) == set()
    assert scale.kept_classes({"p": 0.0101}, rows[0]) == set()
    assert scale.kept_classes({"p": 0.9}, rows[0]) == {"the highest values of p"}


def test_a_direction_may_have_an_annotation():
    project = own_project("HIGHER_IS_BETTER: bool = False\nmetric = max")
    assert not open_task(project).metric_info().higher_is_better


def test_a_key_with_few_values_holds_classes():
    rows = [{"fraud": index == 0, "text": str(index), "p": 0.5, "unit": "g"} for index in range(50)]
    assert KeyScales(rows).classes_in(rows[0]) == {"fraud=True"}


@pytest.mark.parametrize(("seconds", "calls"), [(0, 400), (0.1, 20), (1, 8), (60, 3)])
def test_a_slow_metric_is_resampled_less_often(monkeypatch, seconds, calls):
    made = []
    monkeypatch.setattr(custom, "monotonic", lambda: seconds * len(made))
    custom._resampled(made.append, 10)
    assert len(made) == calls
