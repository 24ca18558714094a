"""One step of a variant in this process, which saves starting Python."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from gpux_tui.model.reading import read_model
from gpux_tui.providers.targets import INT8_GPTQ, NEEDS_INPUTS, ROWS_GPTQ
from gpux_tui.variants import steps
from gpux_tui.variants.recipes import Ranking, Recipe

RANDOM = np.random.default_rng(0)
W, V = (RANDOM.normal(0, 0.2, (32, 32)).astype(np.float32) for _ in range(2))
X = RANDOM.random((8, 32), np.float32)
BOTH = [{"x": X, "flag": np.array(flag)} for flag in (True, False)]


def make(step, source="model.onnx", calibration=BOTH, **recipe):
    scratch = Path(tempfile.mkdtemp(dir="."))
    step, symmetric, _ = step.partition("-symmetric")
    if step == "fixed":
        recipe.setdefault("shapes", {"x": [8, 64]})
    recipe = Recipe(step=step, symmetric=bool(symmetric), **recipe)
    for index, feeds in enumerate(calibration if recipe.ranks or step in NEEDS_INPUTS else ()):
        np.savez(scratch / f"{index}.npz", *feeds.values())
    inputs = sorted(scratch.glob("*.npz"))
    if step in (INT8_GPTQ, ROWS_GPTQ) and not recipe.rounded:
        rounding = recipe.model_copy(update={"keep": [], "ranks": False, "rounds": True})
        steps.run(read_model(source), rounding, inputs, scratch / "rounded")
        recipe.rounded = str(scratch)
    steps.run(read_model(source), recipe, inputs, result := scratch / "made")
    return Ranking.model_validate_json(result.read_bytes()) if recipe.ranks else read_model(result)


def run_unfused(path, feeds):
    """Static int8 then computes in floats, and so cannot saturate on a processor without VNNI."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


def assert_close(variant, error, all_feeds=BOTH, original="model.onnx"):
    for feeds in all_feeds:
        pairs = (run_unfused(path, feeds) for path in (original, variant.path))
        for wanted, found in zip(*pairs, strict=True):
            assert np.linalg.norm(found - wanted) <= error * np.linalg.norm(wanted)


def as_run(model):
    """The graph that a session on CPU makes of a model."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(model.path.with_name("as_run.onnx"))
    onnxruntime.InferenceSession(model.path, options)
    return read_model(options.optimized_model_filepath)
