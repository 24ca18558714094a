"""Parity, summaries, the top-k and JSON."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gpux_tui.base.records import to_json
from gpux_tui.config.schema import OutputSection, Tolerance
from gpux_tui.data.outputs import json_ready, summarise, top_k
from gpux_tui.data.parity import compare_outputs, unstable_outputs


def f32(*values):
    return np.array(values, np.float32)


def compare(actual, expected, **tolerance):
    return compare_outputs({"y": actual}, {"y": expected}, Tolerance(**tolerance))


@given(
    arrays.arrays(
        st.sampled_from(["f2", "f4", "f8", "i8", "?"]),
        arrays.array_shapes(min_dims=0, min_side=0),
        elements={"allow_nan": False, "allow_infinity": False},
    )
)
def test_a_finite_output_matches_itself(tensor):
    assert compare(tensor, tensor.copy(), min_cosine=0.999, rtol=0).status == "match"


@pytest.mark.parametrize(
    ("actual", "expected", "reason"),
    [
        (f32(100, 0.005), f32(100, 0), None),  # small beside the output's scale
        (f32(1, 0.005), f32(1, 0), "off by up to 0.005"),
        (f32(1.005).astype("f2"), f32(1).astype("f2"), None),
        (f32(1.005), f32(1), "off by"),
        (f32(np.nan, np.inf), f32(np.nan, np.inf), "1 NaN and 1 Inf"),
        (f32(1), f32(np.nan), "finite where the reference is not"),
        (f32(1, 1), f32(1), "shape [2], not [1]"),
        (np.array([2**60 + 1]), np.array([2**60]), "1 of 1 values changed"),
        (np.array(["a"], object), np.array(["b"], object), "values changed"),
        (np.array(["a"], object), f32(1), "values changed"),
        ([f32(1), f32(2, 3)], [f32(1), f32(2, 3)], None),
        ([f32(1)], [f32(1), f32(2)], "other items"),
        ([{"cat": 0.50001}], [{"cat": 0.5}], None),
        ([{"dog": 0.5}], [{"cat": 0.5}], "y[0].keys"),
    ],
)
def test_what_is_the_same_answer(actual, expected, reason):
    found = compare(actual, expected)
    assert found.status == ("differ" if reason else "match")
    assert (reason or "") in (found.reason or "")


def test_the_figures():
    found = compare(f32([3, 4], [0, 5]), f32([4, 3], [0, 5]))
    assert (found.max_abs_error, found.top1_agreement) == (1, 0.5)
    assert (found.cosine, found.max_rel_error) == pytest.approx((49 / 50, 1 / 3))


@pytest.mark.parametrize(
    ("tolerance", "status"),
    [
        ({"min_cosine": 0.95}, "match"),
        ({"min_cosine": 0.97}, "differ"),
        ({"min_cosine": 0.95, "atol": 0.5}, "differ"),
        ({"atol": 1}, "match"),
        ({"rtol": 0.34}, "match"),
    ],
)
def test_the_configs_tolerance(tolerance, status):
    assert compare(f32(3, 4), f32(4, 3), **tolerance).status == status


def test_a_random_output_is_not_blamed_but_does_not_excuse_the_others():
    first = {"noise": f32(1), "y": f32(1), "nan": f32(np.nan)}
    assert unstable_outputs(first, {**first, "noise": f32(2)}) == {"noise"}
    del first["nan"]
    for y, status in ((f32(1), "nondeterministic"), (f32(2), "differ")):
        assert compare_outputs({"noise": f32(9), "y": y}, first, None, {"noise"}).status == status
    assert compare_outputs({}, first).reason == "noise is missing"


def test_summaries():
    wide = summarise("y", np.array([60000, 60000, np.nan], np.float16))
    assert wide.statistics == "min 6e+04  max 6e+04  mean 6e+04  std 0  1 NaN"
    assert summarise("y", np.zeros((0, 2))).statistics == "empty"
    text = summarise("y", np.array(["a"], object))
    assert (text.dtype, text.statistics, text.preview) == ("string", "", "'a'")


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        (np.log(f32([1, 6, 3])), [[("b", 0.6), ("c", 0.3)]]),
        (f32([0.1, 0.2, 0.7]), [[("c", 0.7), ("b", 0.2)]]),
        (np.array([2, 0]), [[("c", 1)], [("a", 1)]]),
        (f32([np.nan, 0, 0]), []),
    ],
)
def test_top_k(tensor, expected):
    ranked = top_k({"y": tensor}, {"y": OutputSection(labels=["a", "b", "c"])}, 2).get("y", [])
    assert [[(label, round(share, 4)) for label, share in row] for row in ranked] == expected


def test_outputs_of_every_kind_become_strict_json():
    outputs = [f32([1, 2], [3, np.nan]).T, np.array(1.5, "f2"), np.array(["é"], object), {1: 0.5}]
    written = to_json(json_ready(outputs), indent=False).decode()
    assert written == '[[[1.0,3.0],[2.0,null]],1.5,["é"],{"1":0.5}]'
