"""Dynamic int8 with a scale for each row, and its weights as GPTQ rounds them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import W, make, run_unfused
from small_models import write_model

from gpux_tui.variants.gptq import round_to_channel_scales

PORTS = "(float[rows,32] x) => (float[rows,32] y)"
LAYERS = ["y = MatMul(x, w)", "y = Gemm<transB=1>(x, w, b)"]


def row_errors(variant, x):
    [expected], [actual] = (run_unfused(path, {"x": x}) for path in ("model.onnx", variant.path))
    return np.linalg.norm(actual - expected, axis=1) / (np.linalg.norm(expected, axis=1) + 1e-9)


def correlated_rows(seed):
    mixing = np.random.default_rng(0).normal(size=(3, 32))
    return (np.random.default_rng(seed).normal(size=(200, 3)) @ mixing).astype("f")


@pytest.mark.parametrize(("layer", "opset"), [(LAYERS[0], 13), (LAYERS[1], 21)])
def test_one_huge_row_does_not_spoil_the_others(layer, opset):
    write_model(f"{PORTS} {{ {layer} }}", opset=opset, w=W, b=W[0] / 10)
    x = np.random.default_rng(0).normal(size=(6, 32)).astype("f")
    x[0] *= 1000
    x[1] = 0
    assert row_errors(make("int8-narrow"), x).max() > 0.5
    assert row_errors(make("int8-rows", narrow=True), x).max() < 0.03


@pytest.mark.parametrize("layer", LAYERS)
def test_gptq_loses_less_on_other_inputs_of_the_same_kind(layer):
    write_model(f"{PORTS} {{ {layer} }}", w=W, b=W[0])
    rounded = make("int8-rows-gptq", calibration=[{"x": correlated_rows(1)}], narrow=True)
    nearest = make("int8-rows", narrow=True)
    x = correlated_rows(2)
    assert row_errors(rounded, x).mean() < 0.7 * row_errors(nearest, x).mean()


@settings(derandomize=True, max_examples=20)
@given(st.integers(0, 999), st.sampled_from([64, 127]))
def test_a_quantizer_finds_the_scales_of_rounded_weights_again(seed, max_level):
    weight = np.random.default_rng(seed).normal(size=(32, 5)).astype("f")
    weight[:, 0] = 0
    x = correlated_rows(seed)
    levels, scales = round_to_channel_scales(weight, x.T @ x, max_level)
    assert list(np.abs(levels).max(axis=0)) == [0, *[max_level] * 4]
    np.testing.assert_allclose(np.abs(levels * scales).max(0), np.abs(weight).max(0), rtol=1e-6)


@pytest.mark.parametrize(("step", "size"), [("int8-weights", 16), ("int4", 32)])
def test_a_block_is_for_the_variant_and_not_for_the_layers_that_it_keeps(step, size):
    write_model(f"{PORTS} {{ [a] y = MatMul(x, w) }}", w=W)
    variant = make(step, block=16, keep=["a"] if step == "int4" else [])
    [node] = variant.graph.nodes
    assert (node.attributes["bits"], node.attributes["block_size"]) == (8, size)
