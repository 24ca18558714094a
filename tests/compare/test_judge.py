"""The judge, in both directions: rounding noise matches, and a spoiled output differs."""

import numpy as np
import pytest
from hypothesis import assume, given, note
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gpux_tui.compare.parity import Known, compare_outputs, unstable_outputs, worst_of
from gpux_tui.config.schema import Tolerance

pytestmark = pytest.mark.filterwarnings("error")

SHAPES = [(64,), (1, 1000), (8, 32), (200, 16), (1, 12, 96), (2, 6, 16, 16), (1, 64, 1, 1)]
# The relative error of one rounding, and the tolerance by which it is judged.
ARITHMETIC = {None: 2**-24, "tf32": 2**-11, "bf16": 2**-8}
JUDGED = st.sampled_from([(name, {}) for name in ARITHMETIC] + [(None, {"min_cosine": 0.97})])


def f32(*values):
    return np.array(values, np.float32)


def compare(actual, expected, name="y", known=None, **tolerance):
    known = {name: known or Known()}
    return compare_outputs({name: actual}, {name: expected}, Tolerance(**tolerance), (), known)


def softmax(logits):
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@st.composite
def outputs(draw):
    """Ordinary values, and a function that makes of them an output of some awkward kind."""
    shape = draw(st.sampled_from(SHAPES))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    scale = 10.0 ** draw(st.integers(-5, 6))
    channel = np.indices(shape)[1 if len(shape) == 4 else -1]
    width = channel.max() + 1
    mask = draw(st.sampled_from([-1e4, -1e9, np.finfo(np.float32).min, -np.inf]))
    masked = channel >= width * draw(st.sampled_from([0.4, 0.8]))
    loud = random.normal(10.0 ** draw(st.integers(2, 6)), 10, shape)
    boxes = random.uniform(0, 640, shape)
    offset = draw(st.sampled_from([-10, 25]))
    kinds = {
        "plain": lambda x: x * scale,
        "offset": lambda x: (x + offset) * scale,
        "sparse": lambda x: np.maximum(x, 0) * max(scale, 1e-3),
        "masked": lambda x: np.where(masked, mask, x),
        "loud channel": lambda x: np.where(channel == 1, loud, x),
        "probabilities": lambda x: 1 / (1 + np.exp(-3 * x)),
    }
    if np.prod(shape) // width >= 8:
        kinds["boxes"] = lambda x: np.where(channel < width // 2, boxes, 1 / (1 + np.exp(-3 * x)))
    if shape[-1] > 1:
        kinds["softmax"] = lambda x: softmax(3 * x)
    dress = kinds[kind := draw(st.sampled_from(sorted(kinds)))]
    note(f"{kind}, shape {shape}, scale {scale}")
    return random.standard_normal(shape), lambda x: dress(x).astype(np.float32), random


@given(outputs(), JUDGED)
def test_rounding_noise_matches(output, judged):
    (values, dress, random), (arithmetic, tolerance) = output, judged
    step = 0.02 if tolerance else ARITHMETIC[arithmetic]
    noisy = dress(values + step * random.uniform(-2, 2, values.shape))
    last_digit = np.float32(1 + ARITHMETIC[arithmetic] * random.uniform(-1, 1, values.shape))
    with np.errstate(over="ignore"):
        actual = noisy * last_digit
    found = compare(actual, dress(values), known=Known(arithmetic=arithmetic), **tolerance)
    assert (found.status, found.compared, found.reason) == ("match", True, None)


@given(outputs(), JUDGED, st.sampled_from(["shuffled", "zeroed", "constant", "unrelated"]))
def test_a_spoiled_output_differs(output, judged, how):
    (values, dress, random), (arithmetic, tolerance) = output, judged
    spoiled = {
        "shuffled": random.permutation(values.reshape(-1)).reshape(values.shape),
        "zeroed": np.zeros_like(values),
        "constant": np.full_like(values, values.mean()),
        "unrelated": random.standard_normal(values.shape),
    }[how]
    known = Known(arithmetic=arithmetic)
    assert compare(dress(spoiled), dress(values), known=known, **tolerance).status == "differ"
    zeros = np.zeros(values.shape, np.float32)
    assert compare(zeros, dress(values), known=known, **tolerance).status == "differ"


@given(outputs(), JUDGED, st.data())
def test_one_wrong_item_of_a_batch_differs(output, judged, data):
    (values, dress, _), (arithmetic, tolerance) = output, judged
    assume(values.ndim > 1 and len(values) > 1)
    spoiled = values.copy()
    spoiled[data.draw(st.integers(0, len(values) - 1))] *= -1
    known = Known(arithmetic=arithmetic)
    assert compare(dress(spoiled), dress(values), known=known, **tolerance).status == "differ"


ANY_SHAPE = arrays.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=4)


@given(
    arrays.arrays(
        st.sampled_from(["f2", "f4", "f8", "i8", "?"]), ANY_SHAPE, elements={"allow_nan": False}
    )
)
def test_an_output_without_nan_matches_itself(tensor):
    assert compare(tensor, tensor.copy(), min_cosine=0.999, rtol=0).status == "match"


@given(st.data(), ANY_SHAPE, st.sampled_from(["f2", "f4", "f8"]), st.sampled_from([None, 0.9]))
def test_any_two_tensors_get_a_verdict_with_figures_that_are_numbers(data, shape, dtype, least):
    actual, expected = (data.draw(arrays.arrays(dtype, shape)) for _ in range(2))
    found = compare(actual, expected, "logits", min_cosine=least)
    assert found.cosine is None or -1 <= found.cosine <= 1
    assert not np.isnan([found.max_abs_error or 0, found.max_rel_error or 0]).any()
    assert (found.status == "match" and found.compared) == (found.reason is None)


@pytest.mark.parametrize(
    ("actual", "expected", "reason"),
    [
        (f32(100, 0.005), f32(100, 0), None),  # small beside the output's scale
        (f32(1, 0.005), f32(1, 0), "off by up to 0.005"),
        (f32(1.005).astype("f2"), f32(1).astype("f2"), None),
        (f32(1.005), f32(1), "off by"),
        (f32(6e-6, 1.3e-7), f32(6e-6, 0), None),  # a probability near 0
        (f32(6e-9, 2e-9), f32(6e-9, -2e-9), "off by"),
        (f32(np.nan, np.inf), f32(np.nan, np.inf), "1 NaN and 1 Inf"),
        (f32(1, 2, -np.inf), f32(1, 2, -np.inf), None),
        (f32(1, 2, np.inf), f32(1, 2, -np.inf), "1 Inf"),
        (f32(1, 2, -65504), f32(1, 2, -1e9), None),  # masked all the same
        (f32(1, 2, -3), f32(1, 2, -1e9), "off by"),
        (f32(1, 2.5, -1e9), f32(1, 2, -1e9), "off by up to 0.5"),
        (f32(0, 0.1, -1e9), f32(0, 0, -1e9), "off by up to 0.1"),
        (f32(1), f32(np.nan), "finite where the reference is not"),
        (f32(1, 1), f32(1), "shape [2], not [1]"),
        (np.array([2**60 + 1]), np.array([2**60]), "1 of 1 values changed"),
        (np.array(["a"], object), np.array(["b"], object), "values changed"),
        (np.array(["a"], object), f32(1), "values changed"),
        ([f32(1), f32(2, 3)], [f32(1), f32(2, 3)], None),
        ([f32(1)], [f32(1), f32(2)], "different items"),
        ([{"cat": 0.50001}], [{"cat": 0.5}], None),
        ([{"dog": 0.5}], [{"cat": 0.5}], "y[0].keys"),
    ],
)
def test_what_is_the_same_answer(actual, expected, reason):
    found = compare(actual, expected)
    assert found.status == ("differ" if reason else "match")
    assert (reason or "") in (found.reason or "")


def test_the_cosine_of_ordinary_vectors_is_the_usual_one_of_the_worst_row():
    expected, noise = np.random.default_rng(0).standard_normal((2, 4, 384)).astype("f4")
    actual = expected + noise * f32([0], [0.2], [0.1], [0])
    usual = actual[1] @ expected[1] / np.linalg.norm(actual[1]) / np.linalg.norm(expected[1])
    assert compare(actual, expected).cosine == pytest.approx(usual, abs=2e-4)
    assert compare(2 * expected, expected, min_cosine=0.999).status == "match"


def test_the_other_figures():
    found = compare(f32([3, 4], [0, 5]), f32([4, 3], [0, 5]))
    assert (found.max_abs_error, found.top1_agreement) == (1, 0.5)
    assert found.max_rel_error == pytest.approx(1 / 3)


def test_tokens_are_averaged_but_one_lost_token_differs():
    expected, noise = np.random.default_rng(0).standard_normal((2, 1, 128, 384)).astype("f4")
    actual = expected.copy()
    actual[0, 5] += 0.4 * noise[0, 5]  # a cosine of 0.93
    assert compare(actual, expected, min_cosine=0.97).status == "match"
    actual[0, 5] = noise[0, 5]
    assert compare(actual, expected, min_cosine=0.97).status == "differ"


def test_one_answer_for_every_row_differs_though_the_rows_are_much_alike():
    random = np.random.default_rng(0)
    expected = (10 * random.standard_normal(384) + random.standard_normal((4, 384))).astype("f4")
    average = np.broadcast_to(expected.mean(0), expected.shape)
    assert compare(average, expected, min_cosine=0.99).status == "differ"


def test_a_rare_detection_counts_among_thousands_of_empty_anchors():
    found = np.random.default_rng(0).uniform(0, 640, (1, 84, 2100)).astype("f4")
    found[:, 4:] /= 1e7
    missed = found.copy()
    found[0, 30, 7] = 0.9
    for layout in (np.asarray, lambda tensor: tensor.transpose(0, 2, 1)):
        assert compare(layout(missed), layout(found), known=Known(None, "bf16")).status == "differ"
        assert compare(layout(missed), layout(found), min_cosine=0.99).status == "differ"


@pytest.mark.parametrize(
    ("tolerance", "status"),
    [
        ({"min_cosine": 0.95}, "match"),
        ({"min_cosine": 0.98}, "differ"),
        ({"min_cosine": 0.95, "atol": 0.5}, "differ"),
        ({"atol": 1}, "match"),
        ({"rtol": 0.34}, "match"),
    ],
)
def test_the_configs_tolerance(tolerance, status):
    assert compare(f32(4, -3), f32(3, -4), **tolerance).status == status


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (5, 1)])
def test_single_values_have_no_cosine_and_are_judged_by_the_bounds(shape):
    actual, expected = np.full(shape, 0.95, "f4"), np.full(shape, 0.99, "f4")
    found = compare(actual, expected, min_cosine=0.9)
    assert (found.status, found.cosine, "rtol and atol" in found.reason) == ("differ", None, True)
    assert compare(actual, expected, min_cosine=0.9, atol=0.05).status == "match"


@pytest.mark.parametrize(
    ("name", "classes", "margin", "status"),
    [
        ("logits", None, 0.8, "differ"),
        ("logits", None, 0.2, "match"),
        ("y", 1000, 0.8, "differ"),
        ("y", None, 0.8, "match"),
        ("y", None, 2, "differ"),
        ("embedding", None, 2, "match"),
    ],
)
def test_another_top_class_counts_unless_it_was_a_near_tie(name, classes, margin, status):
    expected = np.random.default_rng(0).standard_normal((1, 1000)).astype("f4")
    actual = expected.copy()
    expected[0, :2], actual[0, :2] = (4 + margin, 4), (4, 4 + margin)
    found = compare(actual, expected, name, Known(classes=classes), min_cosine=0.99)
    assert (found.status, found.top1_agreement) == (status, 0)


@pytest.mark.parametrize(("top", "status"), [(0.55, "match"), (0.7, "differ")])
def test_the_top_class_of_probabilities_counts_whatever_the_bounds(top, status):
    assert compare(f32([1 - top, top]), f32([top, 1 - top]), atol=1).status == status


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ({"y": np.zeros((0, 4), "f4")}, "y is empty"),
        ({"y": []}, "y is empty"),
        ({"y": np.full((1, 10), 0.1, "f4")}, "y is constant"),
        ({"y": f32(0, 6e-8, 0)}, "y is constant"),
        ({"y": f32(-np.inf, -np.inf)}, "y is constant"),
        ({"y": np.zeros((1, 8, 8), "i8")}, "y is constant"),
        ({"count": np.array([0]), "y": np.zeros((1, 100, 4), "f4")}, "y is constant"),
        ({"count": np.array([3]), "y": np.zeros((1, 100, 4), "f4")}, None),
        ({"y": np.zeros((0, 4), "f4"), "z": f32(1, 2)}, None),
        ({"label": np.array([0, 0])}, None),
        ({"y": f32(0.5)}, None),
    ],
)
def test_empty_and_constant_outputs_prove_nothing(answer, reason):
    found = compare_outputs(answer, answer)
    assert (found.status, found.compared, found.reason) == ("match", reason is None, reason)
    assert worst_of([found, compare(f32(1, 2), f32(1, 2))]).compared


def test_a_constant_output_that_changes_differs():
    assert compare(f32(2, 2), f32(1, 1)).status == "differ"
    assert compare(f32(1, 1), f32(0, 0), min_cosine=0.9).status == "differ"


def test_a_random_output_is_not_blamed_but_does_not_excuse_the_others():
    first = {"noise": f32(1), "y": f32(1), "nan": f32(np.nan)}
    assert unstable_outputs(first, {**first, "noise": f32(2)}) == {"noise"}
    del first["nan"]
    for y, status in ((f32(1), "nondeterministic"), (f32(2), "differ")):
        found = compare_outputs({"noise": f32(9), "y": y}, first, None, {"noise"})
        assert (found.status, found.compared) == (status, True)
    assert not compare_outputs(first, first, None, {"noise", "y"}).compared
    assert compare_outputs({}, first).reason == "noise is missing"


@pytest.mark.parametrize(
    ("actual", "expected", "status"),
    [
        ([2.0, 2.01], [2.01, 2.0], "match"),
        ([100.5, 101, 102, 101.5], [100, 101.3, 102, 101], "match"),
        ([-10, -10], [-12, -8], "differ"),
    ],
)
def test_a_short_row_of_near_ties_is_not_judged_by_its_tiny_gaps(actual, expected, status):
    assert compare(f32(actual), f32(expected), "logits", min_cosine=0.97).status == status


def detections(rows, top_score=1.0):
    random = np.random.default_rng(0)
    columns = [random.uniform(0, 640, (rows, 4)), top_score * random.random((rows, 1))]
    return np.hstack([*columns, random.integers(1, 80, (rows, 1))]).astype("f4")[None]


@pytest.mark.parametrize("judged", [{"min_cosine": 0.97}, {"known": Known(None, "tf32")}])
@pytest.mark.parametrize(
    ("expected", "factors", "shifts"),
    [
        (detections(300, top_score=0.02), [1, 1, 1, 1, 0, 1], 0),
        (detections(1), [1, 1, 1, 1, 0, 1], 0),
        (detections(300), [0.5, 0.5, 0.5, 0.5, 1, 1], 0),
        (detections(300), 1, [0, 0, 0, 0, 0, 1]),
        (detections(300).transpose(0, 2, 1), [[0.5]] * 4 + [[1]] * 2, 0),
        (f32([25000, 0.41]), [1, 0], 0),
        (280 + 20 * np.sin(np.arange(96, dtype="f4"))[None], 1, 150),
    ],
)
def test_values_with_a_meaning_keep_their_size(expected, factors, shifts, judged):
    actual = (expected * factors + shifts).astype("f4")
    assert compare(actual, expected, **judged).status == "differ"


def test_a_cosine_does_not_fail_what_is_only_the_rounding_of_a_sigmoid():
    expected = np.exp(np.random.default_rng(0).uniform(-20, -12, (1, 1, 32, 32))).astype("f4")
    rounded = np.round(expected * 2**22) / 2**22
    assert compare(rounded, expected, min_cosine=0.9999).status == "match"


@pytest.mark.parametrize("padding", [[0, 0, 0, 0, 0, -1], [0]])
def test_rows_of_padding_prove_nothing(padding):
    padded = np.tile(f32(*padding), (100, 1))
    assert not compare(padded, padded).compared
